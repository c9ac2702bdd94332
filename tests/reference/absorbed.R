# Makes absorbed.csv and absorbed.json: the data and the expected values of tests/absorbed.
# Run it from this folder: Rscript absorbed.R
suppressMessages({library(fixest); library(alpaca); library(jsonlite)})

set.seed(17)
d <- expand.grid(year = 1:7, person = 1:70)
own <- rnorm(70)
d$firm <- sample(1:9, nrow(d), TRUE)
d$x <- round(rnorm(nrow(d)) + own[d$person] / 2, 2)
d$b <- rbinom(nrow(d), 1, 0.4)
d$y <- rbinom(nrow(d), 1, plogis(0.8 * d$x - 0.6 * d$b + own[d$person] + d$year / 10))
write.csv(d, "absorbed.csv", row.names = FALSE)

three <- fixest::feglm(y ~ x + b | person + firm + year, d, binomial(), glm.tol = 1e-12, fixef.tol = 1e-10)
by_two <- vcov(three, cluster = ~ person + firm, ssc = ssc(K.adj = FALSE, G.df = "conventional"))
results <- list(three = list(
  estimate = coef(three), std_error = sqrt(diag(by_two)), n_rows = nobs(three),
  log_likelihood = as.numeric(logLik(three)), rows = obs(three) - 1, fitted = fitted(three)
))

control <- feglmControl(dev.tol = 1e-13, center.tol = 1e-12)
for (link in c("logit", "probit")) for (factors in c("person", "person + year")) {
  fit <- alpaca::feglm(as.formula(paste("y ~ x + b |", factors)), d, binomial(link), control = control)
  corrected <- biasCorr(fit)
  # alpaca averages effects over all rows, but their bias over the rows that it kept. Here the bias
  # is brought to all rows too, in which those of one outcome have none.
  at_corrected <- corrected; class(at_corrected) <- "feglm"
  before <- getAPEs(at_corrected)$delta
  kept <- fit$nobs[["nobs"]] / nrow(d)
  results[[paste(link, factors)]] <- list(
    estimate = coef(corrected), std_error = sqrt(diag(vcov(corrected))),
    effects = before + kept * (getAPEs(corrected)$delta - before)
  )
}
write_json(results, "absorbed.json", digits = 12, auto_unbox = TRUE)
