# Writes classes.json: glmnet's penalised multinomials. Run from the repository's root.

library(glmnet)
set.seed(1)
X <- round(matrix(rnorm(240), 80, 3), 2)
logits <- X %*% matrix(c(1, 0, 0.5, -1, 1, 0, 0, -1, 0.2, 0.3, 0.2, -1), 3, 4)
y <- apply(logits - log(rexp(320)), 1, which.max) - 1
strengths <- c(0.1, 0.03, 0.004)
fitted <- function(alpha, factors = c(1, 1, 1)) {
  found <- glmnet(
    X, y, "multinomial", alpha = alpha, lambda = strengths, penalty.factor = factors,
    standardize = FALSE, thresh = 1e-22, maxit = 1e7
  )
  lapply(strengths, function(s) unname(sapply(coef(found, s), as.numeric)))
}
jsonlite::write_json(
  list(
    X = X, y = y, strengths = strengths, ridge = fitted(0), net = fitted(0.5), lasso = fitted(1),
    first_free = fitted(0.5, c(0, 1, 2)),
    largest = glmnet(X, y, "multinomial", standardize = FALSE, thresh = 1e-22)$lambda[1]
  ),
  "tests/reference/classes.json", digits = 10, auto_unbox = TRUE
)
