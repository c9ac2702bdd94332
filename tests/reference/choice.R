# Writes choice.json: mlogit's fits of data/yogurt.csv. Run it from this folder.
suppressMessages(library(mlogit))
wide <- read.csv("../../data/yogurt.csv")
wide$size <- wide$id %% 5  # stands in for a characteristic of the household
long <- reshape(wide, direction = "long", varying = 2:9, timevar = "brand", idvar = "trip")
long$choice <- long$choice == long$brand
long <- long[order(long$trip, long$brand), ]
indexed <- function(rows) dfidx(rows, idx = c("trip", "brand"))

# Unequal choice sets: on every third trip, a brand that was not bought is off the shelf.
off <- !long$choice & long$trip %% 3 == 0 & as.integer(factor(long$brand)) == 1 + long$trip %% 4
nests <- list(light = c("hiland", "weight"), rich = c("dannon", "yoplait"))
tight <- list(tol = 1e-14, ftol = 1e-14, steptol = 1e-14)
fit <- function(formula, rows, ...) do.call(mlogit, c(list(formula, indexed(rows), ...), tight))
fits <- list(
  interaction = fit(choice ~ price + feat | size, long),
  unequal = fit(choice ~ price + feat, long[!off, ]),
  nested = fit(choice ~ price + feat, long, nests = nests),
  nested_unequal = fit(choice ~ price + feat, long[!off, ], nests = nests)
)

numbers <- function(values) paste0("[", paste(sprintf("%.12g", values), collapse = ", "), "]")
entry <- function(name) {
  model <- fits[[name]]
  # For a nested logit mlogit's standard errors are from the outer product of the scores.
  sprintf(
    ' "%s": {\n  "terms": ["%s"],\n  "estimates": %s,\n  "std_errors": %s,\n  "log_likelihood": %.12g,\n  "first_trips": %s\n }',
    name, paste(names(coef(model)), collapse = '", "'), numbers(coef(model)),
    numbers(sqrt(diag(vcov(model)))), logLik(model),
    numbers(t(fitted(model, outcome = FALSE)[1:3, ]))
  )
}
writeLines(c("{", paste(sapply(names(fits), entry), collapse = ",\n"), "}"), "choice.json")
