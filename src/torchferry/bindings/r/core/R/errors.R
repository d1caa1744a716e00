fail <- function(..., class = NULL) {
  stop(errorCondition(paste0(...), class = c(class, "torchferry_error")))
}

refuse <- function(...) {
  fail(..., class = "torchferry_input_error")
}

# Passes on what a routine returned, unless that is a failure of the library.
checked <- function(result) {
  status <- attr(result, "status")
  if (is.null(status)) {
    return(result)
  }
  if (status == tf_status[["no_backend"]]) fail(result, class = "torchferry_backend_error")
  is_about_input <- status %in% tf_status[c("bad_argument", "bad_value")]
  if (is_about_input) refuse(result) else fail(result)
}

listed <- function(items) {
  paste(items, collapse = ", ")
}

kind_of <- function(value) {
  if (is.object(value)) class(value)[1L] else typeof(value)
}

is_string <- function(value) {
  is.character(value) && length(value) == 1L && !is.na(value)
}
