# Writes random_effects.json: simulated rows, and R's fits to them. Run it in this folder.
suppressMessages({library(lme4); library(glmmTMB); library(ordinal); library(jsonlite)})
set.seed(3)
n <- 480
d <- data.frame(x = round(rnorm(n), 2), clinic = sample(1:40, n, TRUE, (1:40)^0.8))
d$region <- (d$clinic - 1) %/% 4
d$item <- sample(letters[1:12], n, TRUE)
d$g <- sample(c("a", "b", "c"), n, TRUE)
d$w <- sample(1:3, n, TRUE)
d$v <- round(rnorm(n, 0, 0.3), 2)
eta <- 0.8 * d$x + 0.5 * (d$g == "b") + rnorm(40)[d$clinic] + rnorm(10)[d$region + 1] +
  rnorm(40, 0, 0.9)[d$clinic] * d$x + rnorm(12, 0, 0.7)[factor(d$item)]
d$y <- rbinom(n, 1, plogis(eta))
d$k <- findInterval(eta + rlogis(n), c(-0.7, 0.9))
d$count <- rpois(n, exp(eta / 3))
d$events <- rbinom(n, d$w, plogis(eta))

of <- function(estimates, errors, deviations, fit) {
  list(estimates = unname(estimates), errors = unname(errors), deviations = unname(deviations), loglik = c(logLik(fit)))
}
exact <- function(formula, link = "logit", ...) {
  fit <- glmer(formula, d, binomial(link), nAGQ = 25, ...)
  of(fixef(fit), sqrt(diag(as.matrix(vcov(fit)))), as.data.frame(VarCorr(fit))$sdcor, fit)
}
laplace <- function(formula, family = binomial) {
  fit <- glmmTMB(formula, d, family)
  blocks <- VarCorr(fit)$cond
  correlations <- lapply(blocks, function(b) attr(b, "correlation")[upper.tri(b)])
  deviations <- unlist(c(lapply(blocks, attr, "stddev"), correlations))
  c(of(fixef(fit)$cond, sqrt(diag(vcov(fit)$cond)), deviations, fit), list(modes = ranef(fit)$cond[[1]][, 1]))
}
ordinal <- clmm(factor(k) ~ x + g + (1 | clinic), data = transform(d, clinic = factor(clinic)), nAGQ = 25)
slopes_first <- c(3:5, 1:2)
one <- glmmTMB(y ~ x + (1 | clinic), d, binomial)
fits <- list(
  logit = exact(y ~ x + g + (1 | clinic)),
  probit = exact(y ~ x + g + (1 | clinic), "probit"),
  cloglog = exact(y ~ x + g + (1 | clinic), "cloglog"),
  offset = exact(y ~ x + g + offset(v) + (1 | clinic)),
  trials = exact(cbind(events, w - events) ~ x + g + (1 | clinic)),
  without_g = exact(y ~ x + (1 | clinic)),
  plain = list(loglik = c(logLik(glm(y ~ x + g, binomial, d)))),
  ordinal = of(coef(ordinal)[slopes_first], sqrt(diag(vcov(ordinal)))[slopes_first], ordinal$ST$clinic[1], ordinal),
  crossed = laplace(y ~ x + g + (1 | item) + (1 + x | clinic)),
  three_factors = laplace(y ~ x + (1 | region) + (1 | item) + (1 | clinic)),
  nested = laplace(y ~ x + g + (1 | region) + (1 | clinic)),
  poisson = laplace(count ~ x + (1 | item) + (1 | clinic), poisson),
  profile = unname(confint(one, method = "uniroot")[, 1:2])
)
write_json(list(rows = d, fits = fits), "random_effects.json", digits = 10, dataframe = "columns", auto_unbox = TRUE)
