# Writes mgcv_terms.json to standard output: mgcv's fits of each kind of smooth to R's `quakes` data.
library(mgcv)
table <- transform(quakes, zone = cut(lat, c(-40, -24, -18, 0), labels = c("south", "center", "north")))
new_rows <- rbind(table[seq(1, 1000, by = 100), ], transform(table[1:2, ], depth = c(0, 800), long = c(160, 192)))
formulas <- list(
  "s(depth, by=zone) + zone" = ~ zone + s(depth, by = zone, bs = "cr"),
  "s(depth, by=mag)" = ~ s(depth, by = mag, bs = "cr"),
  "s(depth, basis='ps', k=12) + s(long)" = ~ s(depth, bs = "ps", k = 12) + s(long, bs = "cr"),
  "s(long, basis='cc', k=8)" = ~ s(long, bs = "cc", k = 8),
  "s(depth) + s(mag) + ti(depth, mag)" = ~ s(depth, bs = "cr") + s(mag, bs = "cr") + ti(depth, mag),
  "te(depth, long, basis='ps', k=(5, 6))" = ~ te(depth, long, bs = "ps", k = c(5, 6)),
  "te(depth, long, basis=('cr', 'cc'))" = ~ te(depth, long, bs = c("cr", "cc")),
  "te(depth, long, mag, k=3)" = ~ te(depth, long, mag, k = 3),
  "s(mag) + re(zone)" = ~ s(mag, bs = "cr") + s(zone, bs = "re")
)
as_list <- function(values) sprintf("[%s]", paste(signif(values, 7), collapse = ", "))
entries <- sapply(names(formulas), function(name) {
  fit <- gam(update(formulas[[name]], stations ~ .), poisson, table, method = "REML")
  link <- predict(fit, new_rows, se.fit = TRUE)
  terms <- predict(fit, new_rows, type = "terms", se.fit = TRUE)
  last <- ncol(terms$fit)
  sprintf(
    ' "%s": {"edf": %s, "link": %s, "link_std_error": %s, "last_term": %s, "last_term_std_error": %s}',
    name, as_list(summary(fit)$edf), as_list(link$fit), as_list(link$se.fit), as_list(terms$fit[, last]),
    as_list(terms$se.fit[, last])
  )
})
cat("{\n", paste(entries, collapse = ",\n"), "\n}\n", sep = "")
