# Writes tests/reference/values.json, R's answers for tests/test_against_r.py. Run from the
# repository root, with car, jsonlite, numDeriv, statmod and survival installed:
#     Rscript tests/reference/make.R

source("tests/reference/links.R")
source("tests/reference/values.R")

load_data <- function(name) {
  read.csv(file.path("tests", "data", paste0(name, ".csv")), stringsAsFactors = TRUE)
}
air <- transform(load_data("airquality"), quarter = day %% 4)
cats <- load_data("cats")
cowles <- load_data("cowles")
lung <- load_data("lung")
ornstein <- load_data("ornstein")
ships <- load_data("ships")
snails <- load_data("snails")
titanic <- read.csv(file.path("examples", "data", "titanic.csv"), stringsAsFactors = TRUE)

reference <- function(...) glm_values(tight_glm(...))

observed <- function(...) {
  fit <- tight_glm(...)
  glm_values(fit, observed_cov(fit))
}

# Each row as often as its count says, with the first copies in front.
repeated <- function(data, counts) {
  rows <- seq_len(nrow(data))
  data[c(rows, rep(rows, data[[counts]] - 1)), ]
}

# glm() ties its rank tolerance to epsilon and finds no aliasing at 1e-14. So a default fit names
# the aliased columns, and the numbers are those of the model without them.
aliased <- function(formula, reduced, family, data) {
  full <- glm(formula, family, data)
  fit <- tight_glm(reduced, family, data)
  stopifnot(all.equal(na.omit(coef(full)), coef(fit), check.attributes = FALSE, tolerance = 1e-6))
  names <- formulaic_names(names(coef(full)), full$xlevels)
  c(glm_values(fit), list(aliased = I(names[is.na(coef(full))])))
}

# glm()'s null deviance supposes that one intercept gives every row the same mean.
survival_by_period <- function() {
  family <- binomial(repeated_logit(snails$exposure))
  fit <- tight_glm(cbind(n - deaths, deaths) ~ species + rel_hum + temp, family, snails)
  fit$null.deviance <- deviance(tight_glm(cbind(n - deaths, deaths) ~ 1, family, snails))
  glm_values(fit)
}

# survreg() estimates log(1 / shape), so the shape's standard error is by the delta method.
weibull <- function(formula, data) {
  control <- survival::survreg.control(rel.tolerance = 1e-14, maxiter = 200)
  fit <- survival::survreg(formula, data, dist = "weibull", control = control, model = TRUE)
  kept <- seq_along(coef(fit))
  link <- predict(fit, type = "lp", se.fit = TRUE)
  rows <- nrow(fit$y)
  c(
    wald_values(coef(fit), vcov(fit)[kept, kept], Inf, formulaic_names(names(coef(fit)), fit$xlevels)),
    list(
      scalars = list(loglik = fit$loglik[2], aic = AIC(fit), bic = AIC(fit, k = log(rows)), nobs = rows),
      extra = list(shape = c(1, sqrt(vcov(fit)["Log(scale)", "Log(scale)"])) / fit$scale),
      rows = as.numeric(rownames(model.frame(fit))[ROWS]) - 1,
      prediction = prediction_values(link$fit, link$se.fit, Inf, exp)
    )
  )
}

volunteer <- volunteer ~ sex + neuroticism + extraversion
heart <- hwt ~ sex + bwt
ozone <- ozone ~ solar_r + wind + temp
interlocks <- interlocks ~ nation + log(assets)
deaths <- cbind(deaths, n - deaths) ~ species + exposure + rel_hum + temp
incidents <- incidents ~ type + year + period + offset(log(service))

values <- list(
  gaussian = reference(hwt ~ sex * bwt, gaussian(), cats),
  gaussian_log = reference(heart, gaussian("log"), cats),
  gaussian_inverse = reference(heart, gaussian("inverse"), cats),
  binomial = reference(volunteer, binomial(), cowles),
  binomial_probit = reference(volunteer, binomial("probit"), cowles),
  binomial_cloglog = reference(volunteer, binomial("cloglog"), cowles),
  binomial_loglog = reference(volunteer, binomial(loglog), cowles),
  binomial_cauchit = reference(volunteer, binomial("cauchit"), cowles),
  binomial_log = reference(volunteer, binomial("log"), cowles, start = c(-1, 0, 0, 0)),
  poisson = reference(interlocks, poisson(), ornstein),
  poisson_identity = reference(interlocks ~ nation + assets, poisson("identity"), ornstein, start = c(10, 0, 0, 0, 0)),
  poisson_sqrt = reference(ozone, poisson("sqrt"), air),
  poisson_softplus = reference(interlocks, poisson(softplus), ornstein),
  gamma = reference(heart, Gamma(), cats),
  gamma_power = reference(heart, Gamma(power(1 / 3)), cats),
  inverse_gaussian = reference(heart, inverse.gaussian(), cats),
  quasipoisson = reference(interlocks, quasipoisson(), ornstein),
  quasibinomial = reference(deaths, quasibinomial(), snails),
  gaussian_weights = reference(heart, gaussian(), cats, weights = "bwt"),
  gamma_weights = reference(heart, Gamma("log"), cats, weights = "bwt"),
  inverse_gaussian_weights = reference(heart, inverse.gaussian("log"), cats, weights = "bwt"),
  poisson_weights = reference(ozone, poisson(), air, weights = "month"),
  zero_weights = reference(ozone, Gamma("log"), subset(air, quarter > 0), weights = "quarter"),
  gamma_frequencies = reference(ozone, Gamma("log"), repeated(air, "month")),
  binomial_frequencies = reference(deaths, binomial(), repeated(snails, "exposure")),
  grouped = reference(deaths, binomial(), snails),
  grouped_weights = reference(deaths, binomial(), snails, weights = "exposure"),
  rates = reference(incidents, poisson(), ships),
  gaussian_offset = reference(ozone ~ solar_r + wind + offset(temp), gaussian(), air),
  missing_rows = reference(ozone, gaussian(), air),
  no_intercept = reference(volunteer ~ 0 + neuroticism + extraversion, binomial(), cowles),
  no_intercept_gaussian = reference(hwt ~ 0 + sex + bwt, gaussian(), cats),
  no_intercept_rates = reference(incidents ~ 0 + year + period + offset(log(service)), poisson(), ships),
  observed_probit = observed(volunteer, binomial("probit"), cowles),
  observed_gamma = observed(ozone, Gamma("log"), air),
  aliased = aliased(ozone ~ wind + temp + I(wind + temp) + solar_r, ozone ~ wind + temp + solar_r, poisson(), air),
  titanic = reference(survived ~ sex + age + passenger_class, binomial(), titanic),
  link_with_column = survival_by_period(),
  weibull = weibull(survival::Surv(time, died) ~ sex + age + ph_ecog, lung)
)

# One case to a line keeps the file small and its changes readable.
as_json <- function(case) jsonlite::toJSON(case, digits = NA, auto_unbox = TRUE, na = "null")
lines <- sprintf('"%s": %s', names(values), vapply(values, as_json, ""))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tests/reference/values.json")
