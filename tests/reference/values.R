# What is recorded of a fit, under the names that tests/test_against_r.py reads.

ROWS <- 1:6 # the rows whose fitted values and predictions are kept

# glm() stops on the deviance, which is flat at the optimum, and takes the covariance from the
# weights of the iterate before the last. Restarting until the coefficients stand still mends both.
tight_glm <- function(formula, family, data, start = NULL, weights = NULL) {
  data$.weights <- if (is.null(weights)) 1 else data[[weights]]
  control <- glm.control(epsilon = 1e-14, maxit = 500)
  fit <- glm(formula, family, data, weights = .weights, start = start, control = control)
  for (restart in 1:100) {
    before <- coef(fit)
    fit <- glm(formula, family, data, weights = .weights, start = before, control = control)
    if (max(abs(coef(fit) - before) / sqrt(diag(vcov(fit)))) < 1e-12) {
      return(fit)
    }
  }
  stop("the coefficients did not settle")
}

# R's "sexmale:age" is formulaic's "sex[T.male]:age"; a factor with every level has no "T.".
formulaic_names <- function(names, xlevels) {
  rename <- function(part) {
    for (factor in names(xlevels)) {
      columns <- paste0(factor, xlevels[[factor]])
      if (part %in% columns) {
        mark <- if (columns[1] %in% names) "" else "T."
        return(sprintf("%s[%s%s]", factor, mark, xlevels[[factor]][match(part, columns)]))
      }
    }
    if (part == "(Intercept)") "Intercept" else part
  }
  vapply(strsplit(names, ":"), function(parts) paste(sapply(parts, rename), collapse = ":"), "")
}

estimates_dispersion <- function(fit) !fit$family$family %in% c("binomial", "poisson")

# With precision weights dividing the dispersion, which is deviance / n. logLik() agrees except for
# a weighted Gamma or inverse Gaussian fit.
log_likelihood <- function(fit) {
  y <- fit$y
  mu <- fitted(fit)
  dispersion <- deviance(fit) / nobs(fit) / fit$prior.weights
  value <- switch(fit$family$family,
    Gamma = sum(dgamma(y, shape = 1 / dispersion, scale = mu * dispersion, log = TRUE)),
    inverse.gaussian = sum(statmod::dinvgauss(y, mu, dispersion = dispersion, log = TRUE)),
    as.numeric(logLik(fit))
  )
  if (all(fit$prior.weights == 1)) stopifnot(isTRUE(all.equal(value, as.numeric(logLik(fit)))))
  value
}

# The covariance from the observed information: the score's derivative in eta, by Richardson
# extrapolation, which is good to about ten digits.
observed_cov <- function(fit) {
  family <- fit$family
  score <- function(eta) {
    mu <- family$linkinv(eta)
    fit$prior.weights * (fit$y - mu) * family$mu.eta(eta) / family$variance(mu)
  }
  slope <- numDeriv::jacobian(function(shift) score(fit$linear.predictors + shift), 0)
  X <- model.matrix(fit)
  summary(fit)$dispersion * solve(crossprod(X, -drop(slope) * X))
}

# The table with 95% and 90% Wald intervals, a Wald test that the last two coefficients are zero, and
# the contrast between them. `df` is Inf for a normal reference.
wald_values <- function(coef, cov, df, names) {
  se <- sqrt(diag(cov))
  reach <- function(level) qt((1 + level) / 2, df) * se
  last <- tail(seq_along(coef), 2)
  R <- diag(length(coef))[last, ]
  test <- function(R, kind) {
    car::linearHypothesis(NULL, R, coef. = coef, vcov. = cov, error.df = df, test = kind, suppress.vcov.msg = TRUE)[2, ]
  }
  difference <- R[1, ] - R[2, ]
  estimate <- sum(difference * coef)
  error <- sqrt(drop(difference %*% cov %*% difference))
  list(
    names = names, coef = coef, se = se, cov = cov, p = 2 * pt(-abs(coef / se), df),
    lower = coef - reach(0.95), upper = coef + reach(0.95),
    lower_90 = coef - reach(0.9), upper_90 = coef + reach(0.9),
    wald = list(
      hypothesis = paste(names[last], "= 0", collapse = ", "), df = 2,
      statistic = test(R, "Chisq")$Chisq,
      p = if (is.finite(df)) test(R, "F")$`Pr(>F)` else test(R, "Chisq")$`Pr(>Chisq)`
    ),
    contrast = list(
      expression = paste(names[last], collapse = " - "), estimate = estimate, se = error,
      statistic = estimate / error, p = 2 * pt(-abs(estimate / error), df)
    )
  )
}

# Intervals are made on the link scale. A decreasing link swaps their ends.
prediction_values <- function(eta, se, df, linkinv) {
  ends <- lapply(c(-1, 1), function(side) linkinv(eta + side * qt(0.975, df) * se))
  list(
    link = eta[ROWS], estimate = linkinv(eta)[ROWS],
    lower = do.call(pmin, ends)[ROWS], upper = do.call(pmax, ends)[ROWS]
  )
}

# `rows` gives the place in the data file, from 0, of each kept prediction.
glm_values <- function(fit, cov = vcov(fit)) {
  df <- if (estimates_dispersion(fit)) df.residual(fit) else Inf
  X <- model.matrix(fit)
  loglik <- log_likelihood(fit)
  parameters <- fit$rank + estimates_dispersion(fit)
  se_link <- sqrt(rowSums((X %*% cov) * X))
  c(
    wald_values(coef(fit), cov, df, formulaic_names(colnames(X), fit$xlevels)),
    list(
      scalars = list(
        deviance = deviance(fit), null_deviance = fit$null.deviance,
        dispersion = summary(fit)$dispersion, df_resid = df.residual(fit), nobs = nobs(fit),
        loglik = loglik, aic = 2 * parameters - 2 * loglik,
        bic = log(nobs(fit)) * parameters - 2 * loglik
      ),
      rows = as.numeric(rownames(X)[ROWS]) - 1,
      prediction = prediction_values(fit$linear.predictors, se_link, df, fit$family$linkinv)
    )
  )
}
