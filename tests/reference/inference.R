# Makes inference.csv and inference.json, the data and the expected values of tests/test_inference*.py.
# Run it from this folder: Rscript inference.R
suppressMessages({
  library(brglm2); library(sandwich); library(nnet); library(car); library(survey)
  library(survival); library(numDeriv); library(jsonlite)
})

set.seed(20)
n <- 240
d <- data.frame(
  x = round(rnorm(n), 3), u = round(exp(rnorm(n, 1, 0.5)), 3), s = rbinom(n, 1, 0.4),
  g = sample(c("a", "b", "c"), n, TRUE), o = round(rnorm(n, 0, 0.5), 2),
  f = sample(1:3, n, TRUE), w = round(runif(n, 0.5, 4), 2), m = sample(1:6, n, TRUE),
  site = sample(1:40, n, TRUE), set = rep(1:60, each = 4)
)
eta <- with(d, -1 + 0.8 * x + 0.5 * log(u) + 0.7 * (g == "b") + 0.4 * s + 0.4 * x * (g == "c"))
d$y <- rbinom(n, 1, plogis(eta))
d$events <- rbinom(n, d$m, plogis(eta))
gumbel <- function() -log(-log(runif(n)))
d$k <- c("p", "q", "r")[max.col(cbind(gumbel(), eta + gumbel(), 0.6 * d$s - eta / 2 + gumbel()))]
d$chosen <- as.integer(ave(eta + gumbel(), d$set, FUN = function(v) v == max(v)))
d$apart <- ifelse(d$g == "c", 0L, d$y)  # no events at one level
d$set_weight <- 1 + d$set %% 3
write.csv(d, "inference.csv", row.names = FALSE, quote = FALSE)
d$g <- factor(d$g); d$k <- factor(d$k)
repeated <- d[rep(seq_len(n), d$f), ]

tight <- glm.control(epsilon = 1e-14, maxit = 200)
logit <- function(formula, data = d, link = "logit") {
  # A second fit from the optimum makes the stored weights those of the optimum.
  first <- do.call(glm, list(formula, binomial(link), data, control = tight))
  do.call(glm, list(formula, binomial(link), data, control = tight, start = coef(first)))
}
se <- function(V) unname(sqrt(diag(V)))
sandwiches <- function(fit, cluster) list(
  model = se(vcov(fit)), HC0 = se(vcovHC(fit, "HC0")), HC1 = se(vcovHC(fit, "HC1")),
  HC3 = se(vcovHC(fit, "HC3")), cluster = se(vcovCL(fit, cluster = cluster, type = "HC0"))
)
described <- function(fit, cluster) list(
  estimate = unname(coef(fit)), errors = sandwiches(fit, cluster), deviance = fit$deviance,
  null_deviance = fit$null.deviance, aic = AIC(fit), bic = BIC(fit),
  log_likelihood = as.numeric(logLik(fit))
)
influence <- function(fit) list(
  deviance_residual = unname(residuals(fit, "deviance")),
  pearson_residual = unname(residuals(fit, "pearson")), leverage = unname(hatvalues(fit)),
  cooks_distance = unname(cooks.distance(fit))
)

# General tools for a log-likelihood that is given row by row.
maximise <- function(f, start) {
  b <- optim(start, f, method = "BFGS", control = list(fnscale = -1, reltol = 1e-14, maxit = 2000))$par
  for (i in 1:2) b <- b - solve(hessian(f, b), grad(f, b))
  b
}
held_at <- function(f, b, at, value) {
  whole <- function(rest) replace(replace(b, -at, rest), at, value)
  f(whole(maximise(function(rest) f(whole(rest)), b[-at])))
}
profile_limits <- function(f, b, errors) t(sapply(seq_along(b), function(j) sapply(c(-1, 1), function(side) {
  uniroot(function(v) 2 * (f(b) - held_at(f, b, j, v)) - qchisq(0.95, 1),
          sort(b[j] + side * c(0.3, 6) * errors[j]), tol = 1e-10)$root
})))
by_rows <- function(rows, b, cluster) {
  bread <- solve(-hessian(function(b) sum(rows(b)), b))
  scores <- jacobian(rows, b)
  around <- function(s) bread %*% crossprod(s) %*% bread
  # HC3 sums the squared one-step changes from deleting each row.
  changes <- t(sapply(seq_len(n), function(i) {
    solve(solve(bread) + hessian(function(b) rows(b)[i], b), scores[i, ])
  }))
  G <- length(unique(cluster))
  list(estimate = b, V = bread, errors = list(
    model = se(bread), HC0 = se(around(scores)), HC1 = se(around(scores) * n / (n - length(b))),
    HC3 = se(crossprod(changes)), cluster = se(around(rowsum(scores, cluster)) * G / (G - 1))
  ), cooks_distance = rowSums(changes %*% solve(bread) * changes) / length(b))
}
delta <- function(f, b, V) {
  J <- jacobian(f, b)
  list(estimate = unname(f(b)), std_error = se(J %*% V %*% t(J)))
}
set <- function(name, value, data = d) {
  data[[name]] <- if (is.factor(data[[name]])) factor(rep(value, n), levels(data[[name]])) else value
  data
}
# `p(b, data)` gives a column for each class. Results are by class, then by variable.
effects <- function(p, b, V, numbers, levels, weights = rep(1, n)) delta(function(b) {
  mean_p <- function(data) colSums(as.matrix(p(b, data)) * weights) / sum(weights)
  slope <- function(v, h) (mean_p(set(v, d[[v]] + h)) - mean_p(set(v, d[[v]] - h))) / (2 * h)
  slopes <- lapply(numbers, function(v) (4 * slope(v, 1e-3) - slope(v, 2e-3)) / 3)
  changes <- unlist(lapply(names(levels), function(v) lapply(levels[[v]][-1], function(level) {
    mean_p(set(v, level)) - mean_p(set(v, levels[[v]][1]))
  })), recursive = FALSE)
  as.vector(do.call(rbind, c(slopes, changes)))
}, b, V)
g_and_s <- list(g = c("a", "b", "c"), s = 0:1)

out <- list(source = paste(R.version.string, "with brglm2, sandwich, nnet, car, survey and survival"))

main <- y ~ x + log(u) + g + s
plain <- logit(main)
X <- model.matrix(plain)
log_lik <- function(b, X, y = d$y) sum(dbinom(y, 1, plogis(X %*% b), log = TRUE))
out$plain <- c(described(plain, d$site), influence(plain), list(
  vif = unname(vif(plain)), profile = profile_limits(function(b) log_lik(b, X), coef(plain), se(vcov(plain)))
))
out$frequency <- described(logit(main, repeated), repeated$site)
out$offset <- described(logit(update(main, ~ . + offset(o))), d$site)
trials <- logit(update(main, cbind(events, m - events) ~ .))
out$trials <- c(described(trials, d$site), influence(trials))
out$no_intercept <- described(logit(y ~ 0 + x + s), d$site)

surveyed <- function(formula, ids) {
  design <- svydesign(ids, weights = ~w, data = d)
  first <- svyglm(formula, design, family = quasibinomial, control = tight)
  do.call(svyglm, list(formula, design, family = quasibinomial, control = tight, start = coef(first)))
}
weighted <- surveyed(main, ~1)
out$sampling <- list(
  estimate = unname(coef(weighted)), model = se(vcov(weighted)), cluster = se(vcov(surveyed(main, ~site))),
  overall = as.numeric(regTermTest(weighted, ~ x + log(u) + g + s, df = Inf)$chisq)
)

crossed_formula <- y ~ x + log(u) + g + s + x:g
crossed <- logit(crossed_formula)
robust_wald <- function(fit, pattern) {
  at <- grep(pattern, names(coef(fit)))
  b <- coef(fit)[at]
  as.numeric(b %*% solve(vcovHC(fit, "HC1")[at, at], b))
}
hypothesis <- linearHypothesis(plain, c("gb = gc", "x + 2 * s = 1"))
out$tests <- list(
  ratio = Anova(crossed)[["LR Chisq"]], df = Anova(crossed)$Df,
  wald = c(robust_wald(plain, "^x$"), robust_wald(crossed, "log"), robust_wald(plain, "^g"),
           robust_wald(crossed, "^s"), robust_wald(crossed, ":")),
  joint = hypothesis$Chisq[2], contrast = unlist(deltaMethod(plain, "gb - gc")[1:2], use.names = FALSE),
  nested = anova(logit(y ~ I(x + s)), plain)$Deviance[2],
  separated = suppressWarnings(Anova(glm(apart ~ x + g, binomial, d, control = tight))[["LR Chisq"]])
)
others <- d$g != "c"
limit <- logit(apart ~ x + g, droplevels(d[others, ]))
out$separated <- list(
  profile = profile_limits(function(b) log_lik(b, model.matrix(limit), d$y[others]), coef(limit), se(vcov(limit))),
  HC0 = se(vcovHC(limit, "HC0")),
  effects = effects(function(b, data) plogis(b[1] + b[2] * data$x + b[3] * (data$g == "b")) * (data$g != "c"),
                    coef(limit), vcov(limit), "x", g_and_s["g"])
)

binary_p <- function(formula, offset = 0) function(b, data) plogis(model.matrix(formula, data) %*% b + offset)
with_offset <- logit(update(crossed_formula, ~ . + offset(o)))
survey_crossed <- surveyed(crossed_formula, ~1)
risk <- function(b, level) mean(binary_p(crossed_formula)(b, set("g", level)))
out$effects <- list(
  plain = effects(binary_p(crossed_formula), coef(crossed), vcov(crossed), c("x", "u"), g_and_s),
  offset = effects(binary_p(crossed_formula, d$o), coef(with_offset), vcov(with_offset), c("x", "u"), g_and_s),
  sampling = effects(binary_p(crossed_formula), coef(survey_crossed), vcov(survey_crossed), c("x", "u"), g_and_s, d$w),
  risks = delta(function(b) sapply(c("a", "b", "c"), risk, b = b), coef(crossed), vcov(crossed)),
  log_ratios = delta(function(b) log(sapply(c("b", "c"), risk, b = b) / risk(b, "a")), coef(crossed), vcov(crossed)),
  curve = delta(function(b) sapply(c(1, 5), function(v) mean(binary_p(crossed_formula)(b, set("u", v)))),
                coef(crossed), vcov(crossed))
)
link <- predict(plain, d[1:5, ], se.fit = TRUE)
out$predicted <- list(
  std_error = unname(predict(plain, d[1:5, ], type = "response", se.fit = TRUE)$se.fit),
  limits = unname(plogis(link$fit + outer(link$se.fit, qnorm(c(0.025, 0.975)))))
)

Z <- model.matrix(~ x + g, d)
class_p <- function(b, data) prop.table(exp(cbind(0, model.matrix(~ x + g, data) %*% matrix(b, 4))), 1)
observed <- cbind(seq_len(n), as.integer(d$k))
class_rows <- function(b) log(prop.table(exp(cbind(0, Z %*% matrix(b, 4))), 1)[observed])
net <- multinom(k ~ x + g, d, trace = FALSE, reltol = 1e-15, maxit = 1000)
classes <- by_rows(class_rows, maximise(function(b) sum(class_rows(b)), as.vector(t(coef(net)))), d$site)
out$multinomial <- c(classes, list(
  ratio = Anova(net)[["LR Chisq"]],
  profile = profile_limits(function(b) sum(class_rows(b)), classes$estimate, classes$errors$model),
  effects = effects(class_p, classes$estimate, classes$V, "x", g_and_s["g"]),
  predicted = delta(function(b) as.vector(t(class_p(b, d[1:3, ]))), classes$estimate, classes$V)
))

rising_p <- function(b, X) {
  below <- plogis(outer(-drop(X[, -1] %*% b[1:3]), b[4:5], "+"))
  cbind(below, 1) - cbind(0, below)
}
rising_rows <- function(b) log(rising_p(b, Z)[observed])
ordered <- MASS::polr(k ~ x + g, d)
rising <- by_rows(rising_rows, maximise(function(b) sum(rising_rows(b)), unname(c(coef(ordered), ordered$zeta))), d$site)
out$ordinal <- c(rising, list(effects = effects(
  function(b, data) rising_p(b, model.matrix(~ x + g, data)), rising$estimate, rising$V, "x", g_and_s["g"]
)))
probit_rows <- function(b) pnorm((2 * d$y - 1) * drop(Z %*% b), log.p = TRUE)
out$probit <- by_rows(probit_rows, unname(coef(logit(y ~ x + g, link = "probit"))), d$site)

matched <- function(cluster) coxph(
  Surv(rep(1, n), chosen) ~ x + g + strata(set), d, cluster = cluster, ties = "breslow",
  control = coxph.control(eps = 1e-12, toler.chol = 1e-14)
)
out$conditional <- list(
  HC0 = se(vcov(matched(d$set))), cluster = se(vcov(matched((d$set + 1) %/% 2)) * 30 / 29),
  ratio = drop1(clogit(chosen ~ x + g + strata(set), d), ~ x + g, test = "Chisq")$LRT[-1]
)

firth <- function(formula, data) {
  fit <- glm(formula, binomial, data, method = "brglmFit", type = "AS_mean", epsilon = 1e-12, maxit = 1000)
  list(estimate = unname(coef(fit)), std_error = se(vcov(fit)))
}
penalised <- function(b) {
  p <- drop(plogis(Z %*% b))
  log_lik(b, Z, d$apart) + determinant(crossprod(Z * sqrt(p * (1 - p))))$modulus[1] / 2
}
apart <- firth(apart ~ x + g, d)
penalised_ratio <- function(at) 2 * (penalised(apart$estimate) - held_at(penalised, apart$estimate, at, 0))
bias_reduced <- brmultinom(k ~ x + g, d, type = "AS_mean", epsilon = 1e-12, maxit = 1000)
out$firth <- list(
  apart = c(apart, list(
    profile = profile_limits(penalised, apart$estimate, apart$std_error),
    p_value = pchisq(sapply(1:4, penalised_ratio), 1, lower.tail = FALSE),
    terms = c(penalised_ratio(2), penalised_ratio(3:4)), overall = penalised_ratio(2:4)
  )),
  frequency = firth(y ~ x + g, repeated), trials = firth(cbind(events, m - events) ~ x + g, d),
  offset = firth(y ~ x + g + offset(o), d),
  multinomial = list(estimate = as.vector(t(coef(bias_reduced))), std_error = se(vcov(bias_reduced)))
)

for (name in c("multinomial", "ordinal", "probit")) out[[name]]$V <- NULL
write_json(out, "inference.json", digits = I(12), auto_unbox = TRUE)
