# Writes subgroups.json, the values for subgroups and for partial proportional odds.
# Run it in this folder: Rscript subgroups.R
suppressMessages({library(ordinal); library(VGAM); library(survey); library(jsonlite)})
d <- read.csv("inference.csv")
d$k <- ordered(d$k)
# Four classes, so that a class has a cutpoint on either side that is not the first or the last.
d$four <- ordered(ifelse(d$k == "r" & d$y == 1, "s", as.character(d$k)))
exact <- clm.control(gradTol = 1e-10)

# Partial proportional odds. clm adds nominal effects to the cutpoints, so their sign is the other.
partial <- clm(four ~ x + log(u), nominal = ~ s + g, data = d, control = exact)
plain <- clm(four ~ x + log(u) + s + g, data = d, control = exact)
only_s <- clm(four ~ x + log(u) + g, nominal = ~ s, data = d, control = exact)
sign <- ifelse(grepl("\\|.*\\.(s|gb|gc)$", names(coef(partial))), -1, 1)
by_vgam <- vglm(four ~ x + log(u) + s + g, cumulative(parallel = FALSE ~ 1 + s + g), data = d, epsilon = 1e-12)
stopifnot(abs(logLik(by_vgam) - logLik(partial)) < 1e-7)

# A score test, from the scores and the expected information that VGAM has for each row of the smaller fit.
by_cutpoint <- function(terms) {
  varying <- as.formula(paste("FALSE ~", paste(c(1, terms), collapse = " + ")))
  suppressWarnings(vglm(four ~ x + log(u) + s + g, cumulative(parallel = varying), data = d, epsilon = 1e-13, maxit = 200))
}
score_test <- function(terms, given = NULL) {
  smaller <- by_cutpoint(given)
  of_rows <- weights(smaller, type = "working", deriv.arg = TRUE)
  information <- m2a(of_rows$weights, M = 3)
  # The larger model's design has a line for each cutpoint of each row.
  X <- model.matrix(smaller, type = "lm")
  term_of <- c("1", "x", "log(u)", "s", "g", "g")
  larger <- do.call(cbind, lapply(seq_along(term_of), function(j) {
    kronecker(X[, j], if (term_of[j] %in% c("1", terms, given)) diag(3) else rep(1, 3))
  }))
  U <- crossprod(larger, c(t(of_rows$deriv)))
  I <- crossprod(larger, as.matrix(Matrix::bdiag(asplit(information, 3))) %*% larger)
  sum(U * solve(I, U))
}
all_terms <- c("x", "log(u)", "s", "g")
scores <- c(unname(sapply(all_terms, score_test)), score_test(all_terms))

# Adjusted risks in a clustered sample, by the delta method of svycontrast.
design <- svydesign(~site, weights = ~w, data = d)
fit <- svyglm(y ~ x + g * s, design, family = quasibinomial, epsilon = 1e-12)
risk <- function(b, rows, ...) {
  X <- model.matrix(delete.response(terms(fit)), transform(rows, ...), xlev = fit$xlevels)
  weighted.mean(plogis(X %*% b), rows$w)
}
delta <- function(f) {
  b <- coef(fit)
  slopes <- sapply(seq_along(b), function(j) {
    step <- 1e-5 * (seq_along(b) == j)
    (f(b + step) - f(b - step)) / 2e-5
  })
  c(f(b), sqrt(slopes %*% vcov(fit) %*% slopes))
}
among <- function(level) d[d$s == level, ]
change <- function(b, rows, ...) risk(b, rows, g = "b", ...) - risk(b, rows, g = "a", ...)
ratio <- function(b, rows) log(risk(b, rows, g = "b") / risk(b, rows, g = "a"))
against_neither <- function(b) c(risk(b, d, g = "b", s = 0), risk(b, d, g = "a", s = 1), risk(b, d, g = "b", s = 1)) / risk(b, d, g = "a", s = 0)
of_odds <- svycontrast(fit, list(
  reri = quote(exp(gb + s + `gb:s`) - exp(gb) - exp(s) + 1),
  attributable = quote((exp(gb + s + `gb:s`) - exp(gb) - exp(s) + 1) / exp(gb + s + `gb:s`)),
  log_synergy = quote(log((exp(gb + s + `gb:s`) - 1) / (exp(gb) + exp(s) - 2)))
))

write_json(list(
  partial = list(
    names = names(coef(partial)), estimate = unname(coef(partial) * sign),
    std_error = unname(sqrt(diag(vcov(partial)))), log_likelihood = partial$logLik,
    probabilities = unname(fitted(by_vgam)[1:5, ]),
    against_plain = anova(plain, partial)$LR.stat[2], against_s = anova(only_s, partial)$LR.stat[2]
  ),
  scores = scores,
  score_given_s = score_test("g", given = "s"),
  scale = anova(plain, clm(four ~ x + log(u) + s + g, scale = ~ x, data = d, control = exact))$LR.stat[2],
  survey = list(
    df = degf(design),
    by = rbind(delta(function(b) change(b, among(0))), delta(function(b) change(b, among(1)))),
    at = delta(function(b) change(b, d, x = 1, s = 1)),
    difference = delta(function(b) change(b, among(1)) - change(b, among(0))),
    log_ratio = delta(function(b) ratio(b, among(1)) - ratio(b, among(0))),
    reri = delta(function(b) sum(against_neither(b) * c(-1, -1, 1)) + 1),
    of_odds = unname(cbind(coef(of_odds), SE(of_odds)))
  )
), "subgroups.json", digits = NA, auto_unbox = TRUE)
