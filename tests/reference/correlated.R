# Simulates tests/data/visits.csv, and writes R's answers on it to tests/reference/correlated.json.
# Run from the repository root, with jsonlite, geepack, lme4 and survival installed:
#     Rscript tests/reference/correlated.R

library(geepack)
library(lme4)
library(survival)

set.seed(1)
subjects <- 50
visits <- expand.grid(week = 1:6, id = 1:subjects)
own <- rnorm(subjects, sd = 0.8)[visits$id]
drift <- c(replicate(subjects, arima.sim(list(ar = 0.6), 6, sd = 0.5)))
rows <- nrow(visits)
visits <- within(visits, {
  dose <- round(rnorm(rows), 2)
  arm <- c("control", "treated")[id %% 2 + 1]
  eta <- 0.5 * dose + 0.6 * (arm == "treated") + own - 0.3
  score <- round(eta + drift + rnorm(rows, sd = 0.5), 2)
  cured <- rbinom(rows, 1, plogis(eta + drift))
  days <- sample(3:9, rows, TRUE)
  count <- rpois(rows, days * exp(eta - 1))
  good <- rbinom(rows, days, plogis(eta))
  rm(eta)
})
# Gaps, unequal groups and two groups of one row. The file's rows are in no order.
visits <- subset(visits, ifelse(id > 2, runif(rows) < 0.85, week == 3))
write.csv(visits[sample(nrow(visits)), ], "tests/data/visits.csv", row.names = FALSE, quote = FALSE)

answer <- function(coef, cov, ...) list(coef = unname(coef), se = unname(sqrt(diag(as.matrix(cov)))), ...)

by_gee <- function(formula, family, corstr) {
  # geepack numbers an unstructured matrix by position in the group unless it is told the pairs.
  zcor <- NULL
  if (corstr == "unstructured") {
    pairs <- function(weeks) if (length(weeks) > 1) combn(weeks, 2, paste, collapse = ":")
    zcor <- 1 * outer(unlist(lapply(split(visits$week, visits$id), pairs)), pairs(1:6), "==")
    corstr <- "userdefined"
  }
  fit <- eval(bquote(geeglm(.(formula), .(family), visits,
    id = id, waves = .(if (corstr == "ar1") quote(week)), corstr = .(corstr), zcor = .(zcor), control = geese.control(1e-12, 200)
  )))
  criteria <- QIC(fit)
  answer(coef(fit), vcov(fit),
    correlation = unname(fit$geese$alpha), dispersion = unname(fit$geese$gamma),
    model_se = sqrt(diag(fit$geese$vbeta.naiv)), qic = criteria[["QIC"]], cic = criteria[["CIC"]]
  )
}

by_lme4 <- function(fit, ...) {
  effects <- ranef(fit)$id
  answer(fixef(fit), vcov(fit),
    group_sd = attr(VarCorr(fit)$id, "stddev")[[1]], loglik = c(logLik(fit)), aic = AIC(fit),
    modes = effects[, 1], mode_sd = sqrt(c(attr(effects, "postVar"))), ...
  )
}
tight <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-10))
by_glmer <- function(formula, family, nodes) do.call(glmer, list(formula, quote(visits), family, tight, nAGQ = nodes))
binary <- by_glmer(cured ~ dose + arm + (1 | id), binomial, 25)
linear <- lmer(score ~ dose + arm + (1 | id), visits, REML = FALSE, control = lmerControl("bobyqa"))

matched <- clogit(cured ~ dose + score + strata(id), visits, control = coxph.control(eps = 1e-11))
without_score <- clogit(cured ~ dose + strata(id), visits)

structures <- c("independence", "exchangeable", "ar1", "unstructured")
answers <- list(
  gee = list(
    binomial = sapply(structures, by_gee, formula = cured ~ dose + arm, family = binomial(), simplify = FALSE),
    gaussian = sapply(structures, by_gee, formula = score ~ dose + arm, family = gaussian(), simplify = FALSE),
    trials = sapply(structures, by_gee, formula = cbind(good, days - good) ~ dose + arm, family = binomial(), simplify = FALSE)
  ),
  glmm = list(
    binary = by_lme4(binary, ratios = drop1(binary, test = "Chisq")$LRT[-1]),
    cloglog = by_lme4(by_glmer(cbind(good, days - good) ~ dose + arm + (1 | id), binomial("cloglog"), 1)),
    linear = by_lme4(linear, dispersion = sigma(linear)^2)
  ),
  matched = answer(coef(matched), vcov(matched),
    loglik = matched$loglik[2], null_loglik = matched$loglik[1],
    ratio = 2 * (matched$loglik[2] - without_score$loglik[2])
  )
)
jsonlite::write_json(answers, "tests/reference/correlated.json", digits = 12, auto_unbox = TRUE)
