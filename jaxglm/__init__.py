"""Generalized linear models on JAX."""
