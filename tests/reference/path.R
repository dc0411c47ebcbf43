# Writes path.json: glmnet's cross-validated elastic net. Run from the repository's root.

library(glmnet)
d <- read.csv("tests/data/cowles.csv")
X <- cbind(d$sex == "male", d$extraversion, d$neuroticism)
row <- seq_len(nrow(d)) - 1
found <- cv.glmnet(
  X, d$volunteer == "yes", family = "binomial", alpha = 0.5, standardize = FALSE, thresh = 1e-20,
  weights = 1 + row %% 3, offset = cos(row) / 5, foldid = 1 + row %% 7 %% 4,
  lambda = 0.6 * 0.6^(0:11)
)
largest <- glmnet(
  X, d$volunteer == "yes", "binomial", alpha = 0.5, standardize = FALSE, thresh = 1e-20,
  weights = 1 + row %% 3, offset = cos(row) / 5
)$lambda[1]
jsonlite::write_json(
  list(
    largest = largest, strengths = found$lambda, coef = t(as.matrix(coef(found$glmnet.fit))),
    deviance = deviance(found$glmnet.fit), cv_loss = found$cvm, cv_se = found$cvsd,
    best = found$lambda.min, one_se = found$lambda.1se
  ),
  "tests/reference/path.json", digits = 12, auto_unbox = TRUE
)
