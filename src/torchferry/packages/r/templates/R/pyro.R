# For a Pyro model. The options follow the dots, so that no name of the data matches one in part.

pyro_members <- list(
  nuts = function(handle) {
    function(..., warmup = 500, draws = 1000, chains = 4, seed = NULL, target_accept = 0.8,
             max_depth = 10, dense_mass = NULL, start = NULL, progress = FALSE) {
      data <- fitted_data(handle, match_data("nuts", list(...)), start)
      start <- nuts_start(start)
      if (is.null(dense_mass)) dense_mass <- isTRUE(dim(start$inverse_mass)[2L] > 1L)
      if (is.null(seed)) seed <- seed_from_r()
      options <- list(warmup, draws, chains, seed, target_accept, max_depth, dense_mass)
      outputs <- run_watched(handle, "pyro.nuts", c(options, start, data$values), progress)
      fit <- nuts_fit(handle, outputs, seed, data$columns)
      moves <- fit$stats[c("energy", "tree_depth", "diverging")]
      latents <- fit$samples[seq_along(pyro_facts$latents)]
      diagnosed(handle, fit, "pyro.diagnose", c(list(max_depth), moves, latents))
    }
  },
  svi = function(handle) {
    function(..., steps = NULL, lr = NULL, final_lr = NULL, particles = 1, draws = 1000,
             seed = NULL, guide = NULL, start = NULL, progress = FALSE) {
      data <- fitted_data(handle, match_data("svi", list(...)), start)
      guide <- chosen_guide(guide, start)
      is_adam <- !is.null(steps) || !is.null(lr) || !is.null(final_lr)
      if (is.numeric(lr) && isTRUE(lr == 0)) refuse("lr: expected a number above 0")
      if (is.null(steps)) steps <- 2000
      if (is.null(lr)) lr <- if (is_adam) 0.01 else 0 # which asks for the optimum
      if (is.null(final_lr)) final_lr <- lr
      if (is.null(seed)) seed <- seed_from_r()
      state <- if (is.null(start)) double() else start$state
      options <- list(steps, lr, final_lr, particles, draws, seed, state)
      name <- if (guide == "traced") "pyro.svi_traced" else "pyro.svi"
      if (guide != "traced") {
        options <- c(options, match(guide, automatic_guides) - 1L, pyro_facts$init_scale)
      }
      outputs <- run_watched(handle, name, c(options, data$values), progress)
      fit <- svi_fit(handle, outputs, seed, data$columns, guide)
      if (is_adam) diagnosed(handle, fit, "pyro.diagnose_adam", list(fit$losses)) else fit
    }
  },
  predict = function(handle) {
    function(..., seed = NULL, draws = NULL, progress = FALSE) {
      arguments <- list(...)
      if (!length(arguments) || !names_or_blanks(arguments)[1L] %in% c("", "fit")) {
        refuse("predict: the first argument is a fit, or NULL for the prior")
      }
      predict_sites(handle, arguments[[1L]], arguments[-1L], seed, draws, progress)
    }
  }
)

pyro_facts <- model_signature$pyro
automatic_guides <- c("normal", "multivariate", "delta") # as pyro.svi numbers them
data_inputs <- model_signature$procedures$pyro.origin$inputs
data_names <- vapply(data_inputs, `[[`, "", "name")

# The values of the data that are `needed`. The others may be given too, and are left out.
match_data <- function(call, arguments, needed = data_names) {
  names_them <- length(arguments) == 1L && all(needed %in% names(arguments[[1L]]))
  if (holds_inputs(arguments, if (names_them) data_names else needed)) {
    arguments <- as.list(arguments[[1L]])
  }
  given <- names_or_blanks(arguments)
  is_named <- nzchar(given)
  complain <- function(...) refuse(call, "(", listed(data_names), "): ", ...)
  for (name in setdiff(given[is_named], data_names)) {
    complain("no input or option is named '", name, "'")
  }
  for (name in given[is_named & duplicated(given)]) complain("'", name, "' is given twice")
  if (length(given) > length(data_names)) {
    complain("expected no more inputs than those, got ", length(given))
  }
  given[!is_named] <- setdiff(data_names, given)[seq_len(sum(!is_named))]
  values <- arguments[match(needed, given)]
  for (name in needed[vapply(values, is.null, NA)]) complain("'", name, "' is missing")
  named(values, needed)
}

# By input: those of a fit, and for the rest those that the model was loaded with.
known_columns <- function(handle, fit) {
  recorded <- if (inherits(fit, fit_class)) fit[["columns"]]
  utils::modifyList(declared_columns(handle, data_inputs), as.list(recorded))
}

# The first data with named columns decide their order, for this fit and whatever follows from it.
fitted_data <- function(handle, values, start) {
  columns <- known_columns(handle, start)
  for (name in names(values)) {
    if (is.null(columns[[name]])) columns[[name]] <- column_names(values[[name]])
    values[[name]] <- in_column_order(values[[name]], name, columns[[name]])
    if (name %in% pyro_facts$codes) warn_of_codes(values[[name]], name)
  }
  list(values = values, columns = columns)
}

# The data may merely lack the first group, so this cannot be an error.
warn_of_codes <- function(codes, name) {
  if (is.numeric(codes) && length(codes) && isTRUE(min(codes) == 1)) {
    text <- paste0(name, ": no code is 0. The model counts from 0, so code 1 is its second group")
    warning(warningCondition(text, class = "torchferry_codes_warning"))
  }
}

predicted_data <- function(handle, values, fit) {
  columns <- known_columns(handle, fit)
  Map(function(value, name) {
    if (!is.null(columns[[name]])) {
      return(in_column_order(value, name, columns[[name]]))
    }
    remedy <- paste0("Fit to named columns, or set fit$columns$", name)
    if (!is.null(fit)) refuse_unmatched_frame(value, name, remedy)
    value
  }, values, names(values))
}

diagnosed <- function(handle, fit, procedure, inputs) {
  text <- run_procedure(handle, procedure, inputs, "raw")$warnings
  fit$warnings <- strsplit(rawToChar(text[text != 0]), "\n", fixed = TRUE)[[1L]]
  for (one in fit$warnings) warning(warningCondition(one, class = "torchferry_convergence_warning"))
  fit
}

run_watched <- function(handle, name, values, progress) {
  if (isTRUE(progress)) {
    bar <- utils::txtProgressBar(style = 3L, file = stderr())
    on.exit(close(bar))
    progress <- function(done) utils::setTxtProgressBar(bar, done)
  }
  if (isFALSE(progress)) progress <- NULL
  if (!is.null(progress) && !is.function(progress)) {
    refuse("progress: expected TRUE, FALSE or a function")
  }
  outputs <- run_procedure(handle, name, values, progress = progress)
  if (!is.null(progress)) progress(1)
  outputs
}

nuts_start <- function(start) {
  if (is_fit(start, "nuts")) {
    return(start[c("last_position", "last_step_size", "inverse_mass")])
  }
  if (is.null(start)) start <- matrix(0, 0L, 0L)
  if (!is.numeric(start) && !is.logical(start)) {
    refuse("start: expected a fit from this model's nuts(), or unconstrained values")
  }
  if (length(dim(start)) < 2L) dim(start) <- c(1L, length(start))
  list(start, double(), inverse_mass = array(0, c(0L, 0L, 0L)))
}

chosen_guide <- function(guide, start) {
  if (!is.null(start) && !is_fit(start, "svi")) {
    refuse("start: expected a fit from this model's svi()")
  }
  if (is.null(guide)) guide <- if (is.null(start)) pyro_facts$guide else start$guide
  choices <- union(automatic_guides, pyro_facts$guide)
  if (!is_string(guide) || !guide %in% choices) refuse("guide: expected one of ", listed(choices))
  if (!is.null(start) && start$guide != guide) {
    refuse("start: its guide is '", start$guide, "', not '", guide, "'")
  }
  guide
}

predict_sites <- function(handle, fit, arguments, seed, draws, progress) {
  prior <- model_signature$procedures[["pyro.prior"]]
  if (is.null(prior)) fail("this model cannot predict; compile_pyro gave the reason in a warning")
  needed <- names_of(prior$inputs)
  if (!"newdata" %in% data_names) arguments <- without_newdata(arguments, data_names)
  data <- predicted_data(handle, match_data("predict", arguments, needed), fit)
  if (is.null(seed)) seed <- seed_from_r()
  if (is.null(fit)) {
    inputs <- c(list(seed, if (is.null(draws)) 1000 else draws), data)
    drawn <- run_watched(handle, "pyro.predict_prior", inputs, progress)
    return(structure(named(drawn, pyro_facts$prior), seed = seed))
  }
  if (!is.null(draws)) refuse("draws: it is for the prior; a fit gives one for each of its own")
  inputs <- c(list(seed), latent_draws(fit), data)
  sites <- pyro_facts$conditional
  drawn <- if (length(sites)) run_watched(handle, "pyro.predict", inputs, progress) else list()
  structure(named(drawn, sites), seed = seed)
}

latent_draws <- function(fit) {
  samples <- if (inherits(fit, fit_class)) fit$samples else fit
  if (!is.list(samples) || is.object(samples)) {
    refuse("fit: expected a fit of this model, its samples or NULL, got ", kind_of(samples))
  }
  lapply(pyro_facts$latents, function(site) {
    at <- match(site, names(samples))
    if (is.na(at)) refuse("fit: it has no draws of site '", site, "'")
    pack_values(samples[[at]], "float64", site) # so that a complaint has the site's own name
    samples[[at]]
  })
}
