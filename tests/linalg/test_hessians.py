"""Each type of Hessian against the same matrix written out."""

import jax
import numpy as np
import pytest
from drivers import both_drivers, under_jit
from known_problems import as_arrow, factor_design, normal
from scipy import linalg
from support import assert_same

from jaxglm.linalg import hessian
from jaxglm.linalg.low_rank import written_out

MATRIX = factor_design().T @ factor_design()
IDENTITY = np.eye(len(MATRIX))
each_type = pytest.mark.parametrize("stored", [lambda a: a, as_arrow], ids=["dense", "arrow"])


@both_drivers
@each_type
def test_arithmetic(run, stored):
    def results(matrix, vector):
        shifted = hessian.plus_diagonal(matrix + matrix, vector)
        operator = written_out(hessian.as_operator(matrix))
        return matrix @ vector, matrix.diagonal(), matrix.sum(), shifted @ IDENTITY, operator

    vector = normal(7)
    expected = MATRIX @ vector, np.diag(MATRIX), MATRIX.sum(), 2 * MATRIX + np.diag(vector), MATRIX
    jax.tree.map(assert_same, run(results, stored(MATRIX), vector), expected)


def factorised(matrix, right):
    factors = hessian.factorise(matrix)
    inverse = written_out(factors.inverse())
    return factors.solve(right), factors.logdet(), inverse, factors.inverse().diagonal()


@both_drivers
@each_type
def test_factorisation(run, stored):
    right, inverse = normal(7, 2), linalg.inv(MATRIX)
    expected = inverse @ right, np.log(linalg.det(MATRIX)), inverse, np.diag(inverse)
    jax.tree.map(assert_same, run(factorised, stored(MATRIX), right), expected)


@both_drivers
@each_type
@pytest.mark.parametrize("index", [2, 6], ids=["in the block", "in the corner"])
def test_an_indefinite_hessian_has_no_log_determinant(run, stored, index):
    matrix = MATRIX.copy()
    matrix[index, index] = -1
    assert np.isnan(run(factorised, stored(matrix), normal(7, 2))[1])


@each_type
def test_gradient_through_the_factorisation(stored):
    X, right = factor_design(), normal(7)

    def total(weights):
        factors = hessian.factorise(stored((X.T * weights) @ X))
        return factors.logdet() + right @ factors.solve(right)

    leverages = np.diag(X @ linalg.solve(MATRIX, X.T))
    expected = leverages - (X @ linalg.solve(MATRIX, right)) ** 2
    assert_same(under_jit(jax.grad(total), np.ones(len(X))), expected)


@both_drivers
@each_type
def test_inverse_with_parameters_held(run, stored):
    held = np.array([0, 0, 1, 0, 0, 1, 0], bool)
    expected = linalg.pinv(MATRIX * np.outer(~held, ~held))
    assert_same(written_out(run(hessian.inverse_among, stored(MATRIX), held)), expected)


@both_drivers
@each_type
def test_whitening(run, stored):
    def results(matrix):
        curvatures, basis = hessian.whiten(matrix)
        along = hessian.along(basis, matrix)
        inverse = hessian.from_basis(basis, hessian.factorise(along).inverse())
        return curvatures, basis @ IDENTITY, along @ IDENTITY, written_out(inverse)

    curvatures, basis, along, inverse = run(results, stored(MATRIX))
    assert_same(np.prod(curvatures), linalg.det(MATRIX))
    assert_same(basis.T @ MATRIX @ basis, IDENTITY)
    assert_same(along, IDENTITY)
    assert_same(inverse, linalg.inv(MATRIX))


@each_type
def test_tangent_of_the_inverse(stored):
    def tangent(matrix, change):
        inverse = hessian.factorise(matrix).inverse()
        return jax.jvp(written_out, (inverse,), (hessian.inverse_change(inverse, change),))[1]

    X, inverse = factor_design(), linalg.inv(MATRIX)
    change = X.T * normal(len(X), seed=1) @ X
    assert_same(under_jit(tangent, stored(MATRIX), stored(change)), -inverse @ change @ inverse)
