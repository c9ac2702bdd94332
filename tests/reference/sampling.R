# Makes sampling.csv, sampling_imputed.csv and sampling.json: the data and the expected values of
# tests/sampling. Run it from this folder: Rscript sampling.R
suppressMessages({
  library(survey); library(mitools); library(mice); library(sandwich); library(nnet)
  library(survival); library(numDeriv); library(jsonlite)
})

set.seed(31)
psus <- data.frame(stratum = rep(1:12, times = rep(2:4, 4)))
psus$psu <- sequence(rep(2:4, 4))
psus$unit <- seq_len(nrow(psus))
n <- 10 * nrow(psus)
d <- psus[rep(psus$unit, each = 10), ]
rownames(d) <- NULL
d$x <- round(rnorm(n) + rnorm(nrow(psus), 0, 0.5)[d$unit], 2)
d$z <- round(rnorm(n) + 0.5 * d$x, 2)
d$g <- sample(c("a", "b", "c"), n, TRUE)
d$w <- round(runif(n, 20, 60) * (1 + d$stratum %% 3), 1)
d$N <- c(5, 40, 4, 9, 3, 100, 8, 12, 6, 30, 7, 20)[d$stratum]
d$year <- sample(1:9, n, TRUE)
d$third <- sample(1:15, n, TRUE)
d$few <- sample(1:3, n, TRUE)
d$set <- rep(seq_len(n / 5), each = 5)
eta <- with(d, -0.4 + 0.7 * x - 0.4 * z + 0.6 * (g == "b") + rnorm(nrow(psus), 0, 0.6)[unit])
d$y <- rbinom(n, 1, plogis(eta))
d$k <- cut(eta + rlogis(n), c(-Inf, -0.8, 0.7, Inf), c("p", "q", "r"))
write.csv(d, "sampling.csv", row.names = FALSE, quote = FALSE)

tight <- glm.control(epsilon = 1e-14, maxit = 100)
main <- y ~ x + z + g
se <- function(V) unname(sqrt(diag(V)))
out <- list()

# Clusters in several ways
plain <- glm(main, binomial, d, control = tight)
ways <- function(by, fit = plain, ...) unname(vcovCL(fit, by, type = "HC0", multi0 = FALSE, ...))
out$clusters <- list(
  two = ways(~ unit + year), three = ways(~ unit + year + third, fix = TRUE),
  negative = min(eigen(ways(~ few + year))$values), repaired = ways(~ few + year, fix = TRUE)
)

# Strata and PSUs
surveyed <- function(design, formula = main) {
  fit <- svyglm(formula, design, family = quasibinomial, control = tight)
  list(estimate = unname(coef(fit)), std_error = se(vcov(fit)), df = degf(fit$survey.design))
}
designed <- function(data = d, ...) svydesign(data = data, weights = ~w, nest = TRUE, ...)
full <- designed(ids = ~psu, strata = ~stratum)
holed <- transform(d, z = ifelse(unit %in% c(1, 7) | seq_len(n) %% 9 == 0, NA, z))
merged <- transform(d, psu = ifelse(stratum %in% c(2, 5), 1, psu))
lonely <- function(rule) {
  old <- options(survey.lonely.psu = rule)
  on.exit(options(old))
  surveyed(designed(merged, ids = ~psu, strata = ~stratum))
}
out$designs <- list(
  full = surveyed(full),
  no_strata = surveyed(designed(ids = ~unit)),
  no_psus = surveyed(designed(ids = ~1, strata = ~stratum)),
  fpc = surveyed(designed(ids = ~psu, strata = ~stratum, fpc = ~N)),
  fractions = surveyed(designed(transform(d, f = 1 / N), ids = ~psu, strata = ~stratum, fpc = ~f)),
  filtered = surveyed(subset(full, x > 0.4 & stratum != 3 & unit != 10)),
  filtered_rows = surveyed(subset(designed(ids = ~1, strata = ~stratum), x > 0.4)),
  missing = surveyed(designed(holed, ids = ~psu, strata = ~stratum)),
  unweighted = surveyed(svydesign(~psu, strata = ~stratum, weights = rep(1, n), data = d, nest = TRUE)),
  centre = lonely("adjust"), certainty = lonely("certainty")
)
fit <- svyglm(main, full, family = quasibinomial, control = tight)
test <- regTermTest(fit, ~g, df = degf(full))
out$test_of_g <- list(statistic = c(test$Ftest), p_value = c(test$p))
ordered_fit <- svyolr(k ~ x + g, full, control = list(reltol = 1e-15, maxit = 1000))
out$ordinal <- list(estimate = unname(coef(ordered_fit)), std_error = se(vcov(ordered_fit)))
# A conditional logit is a Cox model with one stratum for each set. Each set here has one event.
sets <- transform(d, w = ave(w, set, FUN = function(v) v[1]), time = 1)
sets$chosen <- as.integer(ave(sets$z + sets$y + seq_len(n) / 1e6, sets$set, FUN = rank) == 5)
matched <- svycoxph(
  Surv(time, chosen) ~ x + g + strata(set), designed(sets, ids = ~psu, strata = ~stratum),
  method = "breslow"
)
out$conditional <- list(
  chosen = sets$chosen, estimate = unname(coef(matched)), std_error = se(vcov(matched))
)

# Adjusted risks of the levels of g, with their covariance by the delta method
risks <- function(fit, data, w = rep(1, nrow(data))) {
  at <- function(b) sapply(c("a", "b", "c"), function(level) {
    X <- model.matrix(main, transform(data, g = factor(level, c("a", "b", "c"))))
    weighted.mean(plogis(X %*% b), w)
  })
  slope <- function(b) weighted.mean(b[2] * dlogis(model.matrix(main, data) %*% b), w)
  of <- function(b) {
    r <- at(b)
    c(risk = r[[2]], difference = r[[2]] - r[[1]], log_ratio = log(r[[2]] / r[[1]]), slope = slope(b),
      contrast = b[[4]] - b[[5]], quotient = b[[2]] / b[[3]])
  }
  J <- jacobian(of, coef(fit))
  list(estimate = of(coef(fit)), variance = diag(J %*% vcov(fit) %*% t(J)))
}
of_design <- risks(fit, d, d$w)
out$risks <- Map(function(e, v) list(estimate = e, std_error = sqrt(v)), of_design$estimate, of_design$variance)

# Replicate weights. Their factors are stored for each PSU.
pairs <- designed(transform(d, stratum = (unit + 1) %/% 2), ids = ~unit, strata = ~stratum)
replicated <- function(design, rows = rep(TRUE, n)) {
  factors <- as.matrix(weights(design, "analysis")) / d$w
  # svyglm would take a column named g for a variable of its own.
  names(design$variables)[names(design$variables) == "g"] <- "level"
  c(surveyed(design[rows, ], y ~ x + z + level), list(factors = factors[!duplicated(d$unit), ]))
}
given <- function(factors, ...) {
  suppressWarnings(svrepdesign(data = d, weights = ~w, repweights = factors * d$w, ...))
}
stratified <- as.svrepdesign(full, "JKn")
H <- hadamard(38) * 2 - 1
differences <- 1 + (H[d$unit + 1, ] - H[d$unit + 2, ]) / 2^1.5
dropped <- outer(d$unit, 1:18, function(unit, pair) 1 + (unit == 2 * pair) - (unit == 2 * pair - 1))
out$replicates <- list(
  jk1 = replicated(as.svrepdesign(designed(ids = ~unit), "JK1")),
  jkn = replicated(stratified),
  jkn_filtered = replicated(stratified, d$x > -0.5),
  jk2 = replicated(given(dropped, type = "JK2")),
  brr = replicated(as.svrepdesign(pairs, "BRR")),
  fay = replicated(as.svrepdesign(pairs, "Fay", fay.rho = 0.3)),
  bootstrap = replicated(as.svrepdesign(full, "subbootstrap", replicates = 25)),
  differences = replicated(given(differences, type = "successive-difference")),
  mse = replicated(given(differences, type = "successive-difference", mse = TRUE)),
  scale = replicated(given(differences, type = "other", scale = 0.07, rscales = 1))
)
out$replicates$jkn_filtered$factors <- out$replicates$mse$factors <- out$replicates$scale$factors <- NULL
classes <- withReplicates(as.svrepdesign(pairs, "Fay", fay.rho = 0.3), function(weights, data) {
  data$w <- weights / mean(weights)
  c(t(coef(multinom(k ~ x, data, w, trace = FALSE, reltol = 1e-15, maxit = 1000))))
})
out$multinomial <- list(estimate = c(coef(classes)), std_error = se(vcov(classes)))

# The model of docs/survey-tutorial.md
people <- read.csv("../../data/nhanes2.csv")
nhanes <- svydesign(~psuid, strata = ~stratid, weights = ~finalwgt, data = people, nest = TRUE)
out$tutorial <- surveyed(nhanes, highbp ~ diabetes + factor(race) + factor(region))

# Imputations
gaps <- transform(d[c("y", "x", "z", "g")], g = factor(g))
for (name in c("x", "g")) gaps[[name]][sample(n, 70)] <- NA
gaps$y[sample(n, 15)] <- NA
imputed <- mice(gaps, m = 5, seed = 4, printFlag = FALSE)
write.csv(complete(imputed, "long", include = TRUE), "sampling_imputed.csv", row.names = FALSE, quote = FALSE)
copies <- lapply(complete(imputed, "all"), cbind, d[c("stratum", "psu", "w")])
each <- function(formula) as.mira(lapply(copies, function(copy) glm(formula, binomial, copy, control = tight)))
figures <- function(p) list(estimate = p$estimate, std_error = sqrt(p$t), df = p$df, fmi = p$fmi)
joint <- function(larger, smaller, ...) {
  result <- D1(larger, smaller, ...)$result
  list(statistic = result[1], df = result[2], df_denominator = result[3], p_value = result[4])
}
scalars <- function(parts, df) {
  sapply(names(parts[[1]]$estimate), simplify = FALSE, function(name) {
    place <- match(name, names(parts[[1]]$estimate))
    p <- pool.scalar(sapply(parts, function(p) p$estimate[place]), sapply(parts, function(p) p$variance[place]), df + 1, 1)
    list(estimate = p$qbar, std_error = sqrt(p$t), df = p$df)
  })
}
fits <- each(main)
out$pooled <- list(
  coefficients = figures(pool(fits)$pooled),
  covariance = unname(vcov(MIcombine(fits$analyses))),
  test_of_g = joint(fits, each(y ~ x + z)),
  test_of_all = joint(fits, each(y ~ 1)),
  test_of_x_by_g = joint(each(y ~ x * g + z), fits),
  quantities = scalars(Map(risks, fits$analyses, copies), n - 5)
)
design_fits <- function(formula) lapply(copies, function(copy) {
  svyglm(formula, designed(copy, ids = ~psu, strata = ~stratum), family = quasibinomial, control = tight)
})
fits <- design_fits(main)
out$pooled_design <- list(
  coefficients = figures(pool(as.mira(fits), dfcom = degf(full))$pooled),
  covariance = unname(vcov(MIcombine(fits))),
  test_of_g = joint(as.mira(fits), as.mira(design_fits(y ~ x + z)), dfcom = degf(full)),
  quantities = scalars(Map(risks, fits, copies, list(d$w)), degf(full))
)

write_json(out, "sampling.json", digits = I(12), auto_unbox = TRUE)
