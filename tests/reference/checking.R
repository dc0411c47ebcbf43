# Writes tests/reference/checking.json, R's answers for tests/test_diagnostics.py. Run from the
# repository root, with car, jsonlite and statmod installed:
#     Rscript tests/reference/checking.R

load_data <- function(name) {
  read.csv(file.path("tests", "data", paste0(name, ".csv")), stringsAsFactors = TRUE)
}
firms <- load_data("ornstein")
firms$size <- factor(ifelse(firms$assets > 1500, "large", "small"))
cats <- load_data("cats")
snails <- load_data("snails")
tight <- glm.control(epsilon = 1e-14, maxit = 200)

# The score test, with the rows' own variance where that exceeds the model's.
link_test <- function(fit) {
  square <- fit$linear.predictors^2
  dispersion <- summary(fit)$dispersion
  left <- lm.wfit(model.matrix(fit), square, fit$weights)$residuals
  own <- sum((fit$weights * fit$residuals * left)^2) / sum(dispersion * fit$weights * left^2)
  statmod::glm.scoretest(fit, square, dispersion) / sqrt(max(own, 1))
}

diagnostics <- function(fit) {
  fit <- update(fit, start = coef(fit)) # so that the working weights are those of the maximum
  rows <- round(seq(1, nobs(fit), length.out = 12))
  kinds <- c("response", "working", "pearson", "deviance")
  each <- c(sapply(kinds, residuals, object = fit, simplify = FALSE), list(
    standardised = rstandard(fit), standardised_pearson = rstandard(fit, type = "pearson"),
    leverage = hatvalues(fit), cooks_distance = cooks.distance(fit)
  ))
  c(lapply(each, function(values) unname(values[rows])), list(
    rows = rows - 1, dfbetas = unname(dfbetas(fit)[rows, ]),
    vif = unname(as.matrix(car::vif(fit, type = "terms"))[, 1]),
    link = link_test(fit),
    null_loglik = c(logLik(update(fit, . ~ 1, start = NULL)))
  ))
}

gamma <- glm(hwt ~ bwt + sex, Gamma("log"), cats, weights = bwt, control = tight)
line <- lm(hwt ~ bwt + sex, cats, weights = bwt)
new <- data.frame(bwt = c(2.5, 40), sex = c("F", "M"))
values <- list(
  poisson = diagnostics(glm(interlocks ~ log(assets) + nation * size, poisson(), firms, control = tight)),
  logit = diagnostics(glm(cbind(deaths, n - deaths) ~ exposure + rel_hum, binomial(), snails, control = tight)),
  gamma = diagnostics(gamma),
  gamma_quantile = unname(statmod::qres.gamma(gamma, summary(gamma)$dispersion)[1:12]),
  prediction = unname(predict(line, new, interval = "prediction", level = 0.9, weights = new$bwt)),
  r_squared = summary(line)$r.squared
)
lines <- sprintf('"%s": %s', names(values), vapply(values, jsonlite::toJSON, "", digits = NA, auto_unbox = TRUE))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tests/reference/checking.json")
