"""`dispersion=`, against the closed forms of a linear model with known variances."""

import jax
import numpy as np
import pytest
from scipy import stats
from support import assert_same, irls, simulate

import jaxglm as jg

X, Y = simulate("gaussian")
DATA, WEIGHTS = {"a": X[:, 1], "b": X[:, 2], "c": X[:, 3], "y": Y}, np.linspace(0.5, 2, len(Y))


def test_a_linear_model_with_known_variances(tmp_path):
    m = jg.glm("y ~ a + b + c", DATA, "gaussian", weights=WEIGHTS, dispersion=4)
    cov = np.linalg.inv(X.T * WEIGHTS / 4 @ X)
    coef, se = cov @ (X.T * WEIGHTS / 4) @ Y, np.sqrt(np.diag(cov))
    loglik = stats.norm.logpdf(Y, X @ coef, np.sqrt(4 / WEIGHTS)).sum()
    m.save(tmp_path / "m.glm")
    jg.load(tmp_path / "m.glm").save(tmp_path / "m.glm")
    for each in (m, jg.load(tmp_path / "m.glm")):
        assert_same(each.table()[["se", "p"]].T, [se, 2 * stats.norm.sf(np.abs(coef / se))])
        assert_same([each.loglik, each.aic], [loglik, 8 - 2 * loglik])
        assert "Dispersion 4 (given)" in each.summary()
    assert_same(m.anova()["statistic"], (coef / se)[1:] ** 2)
    assert_same(
        m.confint(method="profile", names="a").loc["a"],
        stats.norm(coef[1], se[1]).ppf([0.025, 0.975]),
    )


def test_it_scales_the_errors_and_tests_of_a_poisson_model():
    X, y = simulate("poisson")
    small, large = (jg.fit(X[:, :k], y, "poisson", dispersion=3) for k in (3, 4))
    assert_same(large.se, irls("poisson", X, y)[1] * 3**0.5)
    assert_same(jg.lr_test(small, large).statistic, (small.deviance - large.deviance) / 3)


def test_the_evidence_of_a_normal_prior_and_its_derivative(x64):
    prior = jg.Prior(lambda coef: jax.scipy.stats.norm.logpdf(coef).sum())

    def evidence(dispersion):
        return jg.fit(
            X, Y, "gaussian", penalty=prior, dispersion=dispersion, degenerate="flag"
        ).log_evidence

    cov = X @ X.T + 2 * np.eye(len(Y))
    solved = np.linalg.solve(cov, Y)
    expected = (
        stats.multivariate_normal(cov=cov).logpdf(Y),
        (solved @ solved - np.trace(np.linalg.inv(cov))) / 2,
    )
    assert_same(jax.value_and_grad(evidence)(2.0), expected)


def test_a_batch_has_one_each():
    fits = jg.fit_many(X, Y, "gaussian", dispersion=jg.batched([1.0, 4.0, -1.0]))
    assert_same(fits.se[:2], np.outer([1, 2], np.sqrt(np.diag(np.linalg.inv(X.T @ X)))))
    assert fits.status[2] == jg.Status.INVALID_INPUT


@pytest.mark.parametrize(("value", "words"), [(0, "positive"), (WEIGHTS, "go in `weights`")])
def test_bad_values(value, words):
    with pytest.raises(ValueError, match=words):
        jg.fit(X, Y, "gaussian", dispersion=value)
