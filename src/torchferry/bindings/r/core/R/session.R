# A handle is an environment that owns one session of the library and knows how to open another,
# because a session does not survive saveRDS().

new_handle <- function(threads, weights, int64, backend = NULL, backend_library = NULL) {
  # With the namespace as its parent, reading a saved handle loads this package.
  handle <- new.env(parent = topenv())
  handle$threads <- threads
  handle$weights <- weights
  handle$int64 <- int64
  handle$backend <- backend
  handle$backend_library <- backend_library
  handle$build_hash <- build_hash
  handle$is_closed <- FALSE
  handle$is_running <- FALSE
  open_session(handle)
  handle
}

open_session <- function(handle) {
  if (.Call(C_build_hash) != build_hash) {
    fail(
      "the compiled code of the package ", package_name, " is from another build. If it was ",
      "reinstalled while it was loaded, restart R; if not, install it with R CMD INSTALL --preclean"
    )
  }
  path <- handle$weights
  if (is.null(path)) {
    path <- file.path(getNamespaceInfo(topenv(), "path"), "extdata", "weights.bin")
  }
  threads <- if (is.null(handle$threads)) 0L else handle$threads
  handle$session <- checked(.Call(C_open_session, path, threads, !is.null(handle$backend)))
  handle$is_running <- FALSE
  handle$is_seeded <- FALSE
  reg.finalizer(handle$session, release_session)
  start_backend(handle)
}

release_session <- function(session) {
  .Call(C_close_session, session)
}

is_open <- function(handle) {
  .Call(C_is_open, handle$session)
}

# R may run handlers and callbacks whenever a running model looks for an interrupt.
check_idle <- function(handle) {
  if (handle$is_running && is_open(handle)) {
    fail("the model is in the middle of another call")
  }
}

# The generator counts: a copy that began it again would repeat its numbers.
keeps_state <- function() {
  model_signature$state_bytes > 0 || has_rng_state
}

# Why the handle cannot be used, or NULL.
obstacle <- function(handle, needs_state = TRUE) {
  if (handle$is_closed) {
    "the model is closed"
  } else if (handle$build_hash != build_hash) {
    paste0("the model comes from another build of the package ", package_name, "; use load_model()")
  } else if (needs_state && keeps_state() && !is_open(handle)) {
    paste0(
      "the model keeps state between calls, and saving it or sending it to another process ",
      "left that state behind; call its reset() to start from the initial state",
      other_ways_to_resume
    )
  }
}

live_session <- function(handle, needs_state = TRUE) {
  check_idle(handle)
  why_not <- obstacle(handle, needs_state)
  if (!is.null(why_not)) fail(why_not)
  if (!is_open(handle)) open_session(handle)
  handle$session
}

reset_session <- function(handle) {
  .Call(C_reset_session, live_session(handle, needs_state = FALSE))
  invisible()
}

close_session <- function(handle) {
  check_idle(handle)
  handle$is_closed <- TRUE
  invisible(release_session(handle$session))
}

# `entry` describes a method or a procedure. `int64` is as for load_model(); an output that no
# double holds is NULL. With `as_raw`, a vector of uint8 comes as bytes.
run_packed <- function(handle, entry, inputs, int64, as_raw, progress = NULL, needs_state = TRUE) {
  force(inputs)
  force(progress)
  keeps_session <- is_open(handle)
  session <- live_session(handle, needs_state)
  on.exit({
    handle$is_running <- FALSE
    # After a failure, a session that was opened for this call must not pass for the lost one.
    if (!keeps_session) release_session(session)
    if (handle$may_fall_back && is_open(handle)) report_fallback(handle)
  })
  handle$is_running <- TRUE
  outputs <- checked(.Call(
    C_run_method, session, entry$name, inputs, length(entry$outputs),
    int64 == "character", as_raw, progress
  ))
  keeps_session <- TRUE
  outputs
}

# For the generated call_*(), which put `values` in order. The rest is as for `run_packed`.
run_procedure <- function(handle, name, values, int64 = "double", ...) {
  procedure <- model_signature$procedures[[name]]
  if (length(values) != length(procedure$inputs)) {
    refuse(name, ": expected ", length(procedure$inputs), " arrays in all, got ", length(values))
  }
  inputs <- Map(pack_input, values, procedure$inputs)
  outputs <- run_packed(handle, procedure, inputs, int64, as_raw = TRUE, ...)
  names(outputs) <- names_of(procedure$outputs)
  for (name in names(Filter(is.null, outputs))) {
    fail(name, ": this output is beyond 2^53, where doubles skip whole numbers")
  }
  outputs
}

names_of <- function(arguments) {
  vapply(arguments, function(argument) argument$name, "")
}

# So that set.seed() decides.
seed_from_r <- function() {
  sample.int(.Machine$integer.max, 1L)
}

run_method <- function(handle, method, arguments) {
  values <- match_columns(handle, match_inputs(method, arguments), method$inputs)
  inputs <- Map(pack_input, values, method$inputs)
  outputs <- run_packed(handle, method, inputs, handle$int64, as_raw = FALSE)
  names(outputs) <- names(method$outputs)
  for (name in names(Filter(is.null, outputs))) {
    fail(
      name, ": the model ran, but this output is beyond 2^53, where doubles skip whole numbers; ",
      "use load_model(int64 = \"character\")"
    )
  }
  if (length(outputs) > 1L) outputs else if (length(outputs)) outputs[[1L]] else invisible()
}
