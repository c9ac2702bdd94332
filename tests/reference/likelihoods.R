# Writes likelihoods.json: simulated rows, and R's fits to them. Run it in this folder.
suppressMessages({library(glmnet); library(MASS); library(survival); library(jsonlite)})
set.seed(1)
n <- 240
d <- data.frame(x = round(rnorm(n), 2), noise = round(rnorm(n), 2))
d$z <- round(100 + 20 * (d$x + rnorm(n)))
d$g <- sample(c("a", "b", "c"), n, TRUE)
d$w <- sample(1:3, n, TRUE)
d$set <- rep(1:60, 4)
eta <- d$x - (d$z - 100) / 40 + 0.8 * (d$g == "b")
d$y <- rbinom(n, 1, plogis(eta))
d$k <- findInterval(eta + rlogis(n), c(-0.5, 1))
d$count <- rpois(n, d$w * exp(eta / 3))

terms <- ~ x + noise + z + g
X <- model.matrix(terms, d)[, -1]
tight <- glm.control(epsilon = 1e-14, maxit = 100)
of <- function(outcome) update(terms, paste(outcome, "~ ."))
plain <- function(fit, estimates = coef(fit)) {
  list(estimates = unname(estimates), errors = unname(sqrt(diag(vcov(fit)))), loglik = c(logLik(fit)))
}
shrunk <- function(y, ...) {
  b <- coef(glmnet(X, y, thresh = 1e-22, maxit = 1e8, ...))
  if (is.list(b)) unname(unlist(lapply(b, as.numeric))) else as.numeric(b)
}
glmnet.control(epsnr = 1e-14, mxitnr = 200, fdev = 0)
ordinal <- polr(of("factor(k)"), d, Hess = TRUE, control = list(reltol = 1e-15))
path <- glmnet(X, d$y, family = "binomial", nlambda = 12, thresh = 1e-22)
fits <- list(
  probit = plain(glm(of("y"), binomial("probit"), d, control = tight)),
  cloglog = plain(glm(of("y"), binomial("cloglog"), d, control = tight)),
  cauchit = plain(glm(of("y"), binomial("cauchit"), d, control = tight)),
  poisson = plain(glm(of("count"), poisson, d, offset = log(w), control = tight)),
  ordinal = plain(ordinal, c(coef(ordinal), ordinal$zeta)),
  conditional = plain(clogit(y ~ x + noise + z + g + strata(set), d, eps = 1e-11)),
  lasso = shrunk(d$y, family = "binomial", lambda = 0.03),
  ridge = shrunk(d$y, family = "binomial", alpha = 0, lambda = 0.1),
  elastic_net = shrunk(d$y, family = "binomial", alpha = 0.3, lambda = 0.08, weights = d$w),
  raw = shrunk(d$y, family = "binomial", lambda = 0.02, standardize = FALSE),
  # glmnet scales its penalty factors to a mean of 1.
  exempt = shrunk(d$y, family = "binomial", lambda = 0.05 * 3 / 5, penalty.factor = c(1, 1, 1, 0, 0)),
  bounded = shrunk(d$y, family = "binomial", lambda = 0.005, upper.limits = c(0.5, Inf, Inf, Inf, Inf)),
  probit_lasso = shrunk(d$y, family = binomial("probit"), lambda = 0.04),
  multinomial_lasso = shrunk(factor(d$k), family = "multinomial", lambda = 0.02),
  multinomial_ridge = shrunk(factor(d$k), family = "multinomial", alpha = 0, lambda = 0.05),
  path = list(strengths = path$lambda, estimates = unname(t(as.matrix(coef(path)))))
)
source <- paste(R.version.string, "with glmnet", packageVersion("glmnet"))
write_json(list(source = source, rows = as.list(d), fits = fits), "likelihoods.json", digits = 12, auto_unbox = TRUE)
