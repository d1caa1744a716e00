# What fitting a Pyro model gives: plain lists, which outlive the model and can be saved.

fit_class <- paste0(model_class, "_fit")
printed_variables <- 20L
# In the order of pyro.summarize's table.
statistic_names <- c(
  "mean", "sd", "q5", "median", "q95", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"
)

named <- function(values, names) {
  names(values) <- as.character(names)
  values
}

new_fit <- function(handle, sites, ...) {
  fields <- list(samples = named(sites, pyro_facts$sites), ..., warnings = character())
  structure(fields, class = fit_class, threads = handle$threads, weights = handle$weights)
}

is_fit <- function(value, algorithm) {
  inherits(value, fit_class) && identical(value$algorithm, algorithm)
}

# Outputs go by position, since a site may have the name of any other.
nuts_fit <- function(handle, outputs, seed, columns) {
  stats <- outputs[4:10]
  new_fit(
    handle, outputs[-(1:10)],
    algorithm = "nuts", seed = seed, columns = columns,
    stats = stats, divergences = sum(stats$diverging),
    last_position = outputs[[1L]], last_step_size = outputs[[2L]], inverse_mass = outputs[[3L]]
  )
}

svi_fit <- function(handle, outputs, seed, columns, guide) {
  sites <- seq_along(pyro_facts$sites) + if (guide == "traced") 2L else 4L
  params <- switch(guide,
    traced = named(outputs[-c(1:2, sites)], pyro_facts$params),
    normal = list(loc = outputs[[3L]], scale = as.vector(outputs[[4L]])),
    multivariate = list(loc = outputs[[3L]], scale_tril = outputs[[4L]]),
    delta = list(loc = outputs[[3L]])
  )
  new_fit(
    handle, outputs[sites],
    algorithm = "svi", seed = seed, columns = columns, guide = guide, params = params,
    losses = outputs[[1L]], state = outputs[[2L]]
  )
}

with_own_session <- function(fit, use) {
  handle <- new_handle(attr(fit, "threads"), attr(fit, "weights"), "double")
  on.exit(close_session(handle))
  use(handle)
}

predict_from_fit <- function(object, ..., seed = NULL, progress = FALSE) {
  arguments <- list(...)
  with_own_session(object, function(handle) {
    predict_sites(handle, object, arguments, seed, NULL, progress)
  })
}

# "w[1,1]", "w[2,1]" and so on, in the order of R's own elements.
variable_names <- function(site, draws) {
  shape <- dim(draws)[-(1:2)]
  if (!length(shape)) {
    return(site)
  }
  if (any(shape == 0L)) {
    return(character())
  }
  indices <- do.call(paste, c(expand.grid(lapply(shape, seq_len)), sep = ","))
  paste0(site, "[", indices, "]")
}

# Chain by draw by variable.
stacked <- function(samples) {
  variables <- unlist(Map(variable_names, names(samples), samples, USE.NAMES = FALSE))
  array(
    as.double(unlist(samples, use.names = FALSE)),
    c(dim(samples[[1L]])[1:2], length(variables)),
    list(chain = NULL, iteration = NULL, variable = variables)
  )
}

fit_as_array <- function(x, ...) {
  aperm(stacked(x$samples), c(2L, 1L, 3L))
}

# Draw by variable, chain after chain.
fit_as_matrix <- function(x, ...) {
  draws <- fit_as_array(x)
  matrix(draws, prod(dim(draws)[1:2]), dimnames = list(NULL, dimnames(draws)$variable))
}

summarize_draws <- function(fit, draws) {
  table <- with_own_session(fit, function(handle) {
    run_procedure(handle, "pyro.summarize", list(draws))$table
  })
  colnames(table) <- statistic_names
  # Independent draws would pass R-hat, however bad the guide.
  if (is_fit(fit, "svi")) table <- table[, statistic_names != "r_hat", drop = FALSE]
  data.frame(variable = as.character(dimnames(draws)$variable), table)
}

summarize_fit <- function(object, sites = NULL, ...) {
  known <- names(object$samples)
  if (is.null(sites)) sites <- known
  if (!is.character(sites) || !length(sites) || !all(sites %in% known)) {
    refuse("sites: expected some of ", listed(known))
  }
  summarize_draws(object, stacked(object$samples[match(sites, known)]))
}

print_fit <- function(x, digits = 3L, ...) {
  draws <- stacked(x$samples)
  shape <- dim(draws)
  how <- if (is_fit(x, "nuts")) {
    paste0("NUTS, with ", x$divergences, ngettext(x$divergences, " divergence", " divergences"))
  } else {
    paste("SVI, with the", x$guide, "guide")
  }
  writeLines(sprintf("<%s fit: %d x %d draws by %s>", package_name, shape[1L], shape[2L], how))
  table <- summarize_draws(x, draws[, , seq_len(min(shape[3L], printed_variables)), drop = FALSE])
  table[c("ess_bulk", "ess_tail")] <- round(table[c("ess_bulk", "ess_tail")])
  if (is_fit(x, "nuts")) table$r_hat <- sprintf("%.3f", table$r_hat)
  print(table, digits = digits, row.names = FALSE)
  if (shape[3L] > printed_variables) {
    writeLines(paste("... and", shape[3L] - printed_variables, "more in summary()"))
  }
  invisible(x)
}
