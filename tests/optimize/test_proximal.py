"""Lasso steps against soft thresholding and against solutions that are planted."""

import numpy as np
import pytest
from drivers import both_drivers
from known_problems import criteria, definite, evaluation, normal
from support import assert_same

from jaxglm.optimize import newton
from jaxglm.optimize.bfgs import BFGS
from jaxglm.optimize.proximal import AbsoluteValues, l1_increment, proximal_step
from jaxglm.runtime.arrays import namespace
from jaxglm.runtime.control_flow import loop

SIZE = 20
MATRIX = definite(SIZE)
STRENGTHS = np.append(0, np.linspace(0.5, 2, SIZE - 1))
BEST = normal(SIZE) * (np.arange(SIZE) % 5 < 3)
SLOPE = STRENGTHS * np.where(BEST == 0, 0.9 * np.cos(np.arange(SIZE)), np.sign(BEST))
"""Any concave function with this score at `BEST` has its lasso solution there."""


def assert_solves(params, expected=BEST):
    assert_same(params, expected, 1e-8, 0)  # so the zeros must be exact


@both_drivers
def test_a_diagonal_information_gives_soft_thresholding(run):
    curvatures, score = np.geomspace(0.1, 10, SIZE), 2 * normal(SIZE)
    expected = np.sign(score) * np.maximum(np.abs(score) - STRENGTHS, 0) / curvatures
    assert 3 < np.count_nonzero(expected) < SIZE - 3
    assert_solves(run(proximal_step, np.diag(curvatures), score, 0 * score, STRENGTHS), expected)


@both_drivers
@pytest.mark.parametrize(
    "start", [0 * BEST, -BEST, normal(SIZE, seed=1)], ids=["zero", "wrong signs", "dense"]
)
def test_one_step_solves_a_quadratic(run, start):
    score = SLOPE - MATRIX @ (start - BEST)
    assert_solves(start + run(proximal_step, MATRIX, score, start, STRENGTHS))


@both_drivers
def test_repeated_columns_share_their_coefficient(run):
    information, ones = np.ones((SIZE, SIZE)), np.ones(SIZE)
    step = run(proximal_step, information, 3 * ones, 0 * ones, ones)
    assert (step >= 0).all()
    assert_same(step.sum(), 2)


@both_drivers
def test_an_indefinite_information_gives_nan(run):
    assert np.isnan(run(proximal_step, -MATRIX, SLOPE, BEST, STRENGTHS)).any()


@both_drivers
def test_the_increment_of_the_penalty_keeps_its_digits(run):
    strengths = np.array([1.0, 2, 3])
    assert run(l1_increment, np.array([1.0, 0, -1]), np.array([-3.0, -1, 1]), strengths) == 0
    tiny = run(l1_increment, np.array([1e8, -1e8, 1e8]), np.full(3, 1e-12), strengths)
    assert_same(tiny, 2e-12, 1e-14, 0)


def curved(params):
    """A concave function that is not quadratic, and has the score `SLOPE` at `BEST`."""
    xp, away = namespace(params), params - BEST
    merit = SLOPE @ away - away @ MATRIX @ away / 2 - xp.sum(xp.exp(away) - away)
    score = SLOPE - MATRIX @ away - xp.expm1(away)
    return evaluation(params, merit, score, MATRIX + xp.diag(xp.exp(away)))


@both_drivers
def test_proximal_newton(run):
    limits = criteria(nonsmooth=AbsoluteValues(STRENGTHS))
    found = run(lambda start: newton.maximise(curved, start, limits), np.full(SIZE, 3.0))
    assert found.converged
    assert_solves(found.params)


@both_drivers
def test_proximal_bfgs_needs_the_information_only_once(run):
    def steps(start):
        first = curved(start)
        move = proximal_step(first.information, first.score, start, STRENGTHS)
        return loop(
            lambda state: state.running(1e-20),
            lambda state: state.after(curved(state.trial).score, AbsoluteValues(STRENGTHS)),
            BFGS.of(start, first.score, first.information, move),
        )

    found = run(steps, np.zeros(SIZE))
    assert not found.stopped
    assert_solves(found.trial)
