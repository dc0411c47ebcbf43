# Links that R lacks.

new_link <- function(name, linkfun, linkinv, mu.eta) {
  structure(
    list(linkfun = linkfun, linkinv = linkinv, mu.eta = mu.eta, valideta = function(eta) TRUE, name = name),
    class = "link-glm"
  )
}

loglog <- new_link(
  "loglog", function(mu) -log(-log(mu)), function(eta) exp(-exp(-eta)), function(eta) exp(-eta - exp(-eta))
)

softplus <- new_link("softplus", function(mu) mu + log1p(-exp(-mu)), function(eta) log1p(exp(eta)), plogis)

# The chance of surviving `periods` periods, each with probability plogis(eta).
repeated_logit <- function(periods) {
  new_link(
    "repeated logit",
    function(mu) qlogis(mu^(1 / periods)),
    function(eta) plogis(eta)^periods,
    function(eta) periods * plogis(eta)^periods * plogis(-eta)
  )
}
