"""Ridges that are too large for a Hessian matrix: with many columns, or many classes."""
