# What users call. NAMESPACE registers the methods for the model's class.

load_model <- function(threads = NULL, weights = NULL, int64 = "double", backend = NULL,
                       backend_library = NULL, columns = NULL) {
  columns <- checked_columns(columns)
  if (!is.null(threads) && !(is.numeric(threads) && isTRUE(threads %in% 1:tf_max_threads))) {
    refuse("threads: expected NULL or a whole number from 1 to ", tf_max_threads)
  }
  if (!is.null(weights)) {
    if (!is_string(weights)) refuse("weights: expected NULL or the path of a file")
    weights <- normalizePath(weights, mustWork = FALSE)
  }
  if (!is_string(int64) || !int64 %in% c("double", "character")) {
    refuse("int64: expected \"double\" or \"character\"")
  }
  if (is.null(backend) && !is.null(backend_library)) {
    backend <- c(model_signature[["backend"]], "cpu")[1L]
  }
  if (!is.null(backend)) backend_library <- checked_choice(backend, backend_library)
  handle <- new_handle(threads, weights, int64, backend, backend_library)
  handle$columns <- columns
  handle$earlier_columns <- list()
  structure(list(handle = handle), class = model_class)
}

handle_of <- function(model) {
  .subset2(model, "handle")
}

predict_model <- function(object, ..., method = NULL) {
  methods <- model_signature$methods
  if (is.null(method)) method <- names(methods)[1L]
  if (!is_string(method) || !method %in% names(methods)) {
    refuse("method: expected the name of one of the model's methods: ", listed(names(methods)))
  }
  arguments <- without_newdata(list(...), names(methods[[method]]$inputs))
  run_method(handle_of(object), methods[[method]], arguments)
}

# R's usual name for the data stands for the first input. Alone, it may also hold them all.
without_newdata <- function(arguments, wanted) {
  is_newdata <- names(arguments) == "newdata"
  if (any(is_newdata) && length(wanted) && !"newdata" %in% wanted) {
    names(arguments)[is_newdata] <- if (length(arguments) == 1L) "" else wanted[1L]
  }
  arguments
}

# torchferry lets no method take one of these names.
members <- list(
  reset = function(handle) function() reset_session(handle),
  close = function(handle) function() close_session(handle),
  labels = function(handle) class_labels,
  signature = function(handle) {
    c(model_signature, list(description = model_description, labels = class_labels))
  },
  isa = function(handle) .Call(C_session_isa, live_session(handle)),
  backend = function(handle) backend_of(handle)$name,
  backend_notice = function(handle) backend_of(handle)$notice,
  use_backend = function(handle) function(name, library = NULL) use_backend(handle, name, library)
)

model_member <- function(x, name) {
  handle <- handle_of(x)
  if (name %in% names(members)) {
    return(members[[name]](handle))
  }
  added <- extension_members()[[name]]
  if (!is.null(added)) {
    return(added(handle))
  }
  method <- model_signature$methods[[name]]
  if (is.null(method)) {
    refuse("the model has no '", name, "'; it has ", listed(member_names(x)))
  }
  function(...) run_method(handle, method, list(...))
}

member_names <- function(x, pattern = "") {
  names <- c(names(model_signature$methods), names(extension_members()), names(members))
  grep(pattern, unique(names), value = TRUE)
}

model_labels <- function(object, ...) {
  class_labels
}

close_model <- function(con, ...) {
  close_session(handle_of(con))
}

print_model <- function(x, ...) {
  writeLines(paste0("<", package_name, " model>"))
  writeLines(model_summary)
  why_not <- obstacle(handle_of(x), needs_state = !state_is_cache)
  if (!is.null(why_not)) writeLines(strwrap(paste0("Not usable: ", why_not, ".")))
  invisible(x)
}
