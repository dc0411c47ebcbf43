"""Rows that are not independent: estimating equations, matched sets and random intercepts."""

from jaxglm.correlated._conditional_logit import conditional_logit
from jaxglm.correlated._gee import gee
from jaxglm.correlated._glmm import glmm

__all__ = ["conditional_logit", "gee", "glmm"]
