# A handle remembers the back end that was asked for, so that a session opened anew has it too.

# Returns the library's path in full. A bare name is left for the system to look up.
checked_choice <- function(name, library) {
  if (!is_string(name)) refuse("backend: expected the name of a back end")
  if (is.null(library)) {
    return(NULL)
  }
  if (!is_string(library)) refuse("backend_library: expected NULL or the path of a file")
  normalizePath(library, mustWork = FALSE)
}

read_backend <- function(session) {
  both <- .Call(C_session_backend, session)
  list(name = both[[1L]], notice = if (nzchar(both[[2L]])) both[[2L]])
}

backend_of <- function(handle) {
  read_backend(live_session(handle))
}

is_offloading <- function(handle) {
  read_backend(handle$session)$name != "cpu"
}

report_fallback <- function(handle) {
  handle$may_fall_back <- is_offloading(handle)
  notice <- read_backend(handle$session)$notice
  if (!is.null(notice)) {
    message <- paste0(package_name, ": ", notice)
    warning(warningCondition(message, class = "torchferry_fallback_warning"))
  }
}

start_backend <- function(handle) {
  if (!is.null(handle$backend)) {
    outcome <- .Call(C_use_backend, handle$session, handle$backend, handle$backend_library)
    if (!is.null(outcome)) release_session(handle$session)
    checked(outcome)
  }
  report_fallback(handle)
}

use_backend <- function(handle, name, library) {
  library <- checked_choice(name, library)
  if (is.null(library)) library <- handle$backend_library
  outcome <- .Call(C_use_backend, live_session(handle), name, library)
  handle$may_fall_back <- is_offloading(handle)
  checked(outcome)
  handle$backend <- name
  handle$backend_library <- library
  invisible()
}
