# Writes tests/reference/inference.json, R's answers for tests/test_inference.py and
# tests/test_robust.py. Run from the repository root, with car, jsonlite, MASS, pscl, sandwich and
# statmod installed:
#     Rscript tests/reference/inference.R

library(sandwich)
firms <- read.csv(file.path("tests", "data", "ornstein.csv"), stringsAsFactors = TRUE)
firms$size <- factor(ifelse(firms$assets > 1500, "large", "small"))
firms$batch <- (seq_len(nrow(firms)) - 1) %% 7
tight <- glm.control(epsilon = 1e-14, maxit = 200)
full <- interlocks ~ log(assets) + nation * size
sums <- list(nation = "contr.sum", size = "contr.sum")
rows <- function(table, statistic, p) list(statistic = c(na.omit(table[[statistic]])), p = c(na.omit(table[[p]])))

# The exact roots; R's confint interpolates them.
profiled <- function(fit, j, critical) {
  X <- model.matrix(fit)
  excess <- function(value) {
    held <- glm.fit(X[, -j], fit$y, offset = value * X[, j], family = family(fit), control = tight)
    (held$deviance - fit$deviance) / summary(fit)$dispersion - critical^2
  }
  ends <- coef(fit)[j] + c(-3, 3) * sqrt(vcov(fit)[j, j])
  sapply(ends, function(end) uniroot(excess, sort(c(coef(fit)[j], end)), tol = 1e-13)$root)
}

tests <- function(family, critical) {
  fit <- glm(full, family, firms, control = tight)
  coded <- update(fit, contrasts = sums, family = family)
  small <- update(fit, . ~ log(assets), family = family)
  list(
    lr1 = rows(anova(fit, test = "LRT"), "Deviance", "Pr(>Chi)"),
    score1 = rows(anova(fit, test = "Rao"), "Rao", "Pr(>Chi)"),
    lr2 = rows(car::Anova(fit), "LR Chisq", "Pr(>Chisq)"),
    wald2 = rows(car::Anova(fit, test = "Wald"), "Chisq", "Pr(>Chisq)"),
    lr3 = rows(car::Anova(coded, type = 3), "LR Chisq", "Pr(>Chisq)"),
    wald3 = rows(car::Anova(coded, type = 3, test = "Wald")[-1, ], "Chisq", "Pr(>Chisq)"),
    compare_lr = rows(anova(small, fit, test = "LRT"), "Deviance", "Pr(>Chi)"),
    compare_score = rows(anova(small, fit, test = "Rao"), "Rao", "Pr(>Chi)"),
    profile = t(sapply(1:9, profiled, fit = fit, critical = critical))
  )
}

linear <- function() {
  fit <- lm(full, firms)
  tables <- list(anova(fit), car::Anova(fit), car::Anova(lm(full, firms, contrasts = sums), type = 3)[-1, ])
  lapply(tables, function(table) c(rows(table, "F value", "Pr(>F)"), list(sum_sq = head(table[["Sum Sq"]], -1))))
}

robust <- function(fit, types = c("HC0", "HC1", "HC2", "HC3")) {
  clustered <- function(ways, type) sqrt(diag(vcovCL(fit, cluster = firms[ways], type = type)))
  c(
    sapply(types, function(type) unname(sqrt(diag(vcovHC(fit, type = type)))), simplify = FALSE),
    list(
      plain = sqrt(diag(sandwich(fit))),
      one_way = clustered("sector", "HC0"),
      one_way_HC1 = clustered("sector", "HC1"),
      two_way = clustered(c("sector", "batch"), "HC0")
    )
  )
}

counts <- glm(full, poisson(), firms, control = tight)
tweedie <- glm(full, statmod::tweedie(1.4, 0), firms, control = tight)
inflated <- function(formula) pscl::zeroinfl(formula, firms, control = pscl::zeroinfl.control(reltol = 1e-15))
overdispersed <- function(formula) MASS::glm.nb(formula, firms, control = glm.control(1e-13, 200))
ratio <- function(fit, formulas, refit) sapply(formulas, function(f) 2 * c(logLik(fit) - logLik(refit(f))))
zip <- inflated(interlocks ~ log(assets) | log(assets))
ratio_se <- car::deltaMethod(setNames(coef(counts), letters[1:9]), "a / b", vcov(counts))
p <- c(0.01, 0.04, NA, 0.03, 0.005, 0.6, 0.04)

values <- list(
  poisson = tests(poisson(), qnorm(0.975)),
  tweedie = tests(statmod::tweedie(1.4, 0), qt(0.975, 239)),
  linear = linear(),
  negative_binomial = ratio(overdispersed(interlocks ~ log(assets)), list(interlocks ~ 1), overdispersed),
  zero_inflated = ratio(zip, list(interlocks ~ 1 | log(assets), interlocks ~ log(assets) | 1), inflated),
  delta = c(ratio_se$Estimate, ratio_se$SE),
  adjusted = sapply(c("holm", "BH", "BY"), p.adjust, p = p, simplify = FALSE),
  robust_poisson = robust(counts),
  robust_tweedie = robust(tweedie),
  robust_zero_inflated = robust(zip, character()),
  robust_wald2 = rows(car::Anova(counts, test = "Wald", vcov. = vcovHC(counts, "HC3")), "Chisq", "Pr(>Chisq)")
)
lines <- sprintf('"%s": %s', names(values), vapply(values, jsonlite::toJSON, "", digits = NA, na = "null", auto_unbox = TRUE))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tests/reference/inference.json")
