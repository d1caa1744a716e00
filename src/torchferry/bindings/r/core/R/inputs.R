# From the arguments of a call to the bytes that the library reads.

# What each can hold.
dtypes <- c(
  float32 = "numbers up to about 3.4e38 in size",
  float64 = "numbers",
  int8 = "whole numbers from -128 to 127",
  int16 = "whole numbers from -32768 to 32767",
  int32 = "whole numbers from -2147483648 to 2147483647",
  int64 = "whole numbers, which beyond 2^53 must come as digits in text or as integer64",
  uint8 = "whole numbers from 0 to 255",
  bool = "TRUE, FALSE, 1 or 0",
  float16 = "numbers up to 65504 in size",
  bfloat16 = "numbers up to about 3.39e38 in size"
)

# As with match.arg, the whole list of choices, which is the default, stands for its first.
enum_number <- function(choice, place, values) {
  is_default <- length(choice) == length(values) && setequal(choice, values)
  if (!is_default && !is_string(choice)) refuse(place, ": expected one of ", listed(values))
  enum_numbers(choice[[1L]], place, values)
}

enum_numbers <- function(choices, place, values) {
  if (!all(choices %in% values)) refuse(place, ": expected one of ", listed(values))
  match(choices, values) - 1L
}

# The name of each argument: its own, or else the first of `known` that is left.
argument_names <- function(arguments, known, complain, what) {
  given <- names_or_blanks(arguments)
  is_named <- nzchar(given)
  for (name in setdiff(given[is_named], known)) complain("no ", what, " is named '", name, "'")
  for (name in given[is_named & duplicated(given)]) complain("'", name, "' is given twice")
  replace(given, !is_named, setdiff(known, given)[seq_len(sum(!is_named))])
}

# Orders the arguments as the method's inputs.
match_inputs <- function(method, arguments) {
  wanted <- as.character(names(method$inputs))
  if (holds_inputs(arguments, wanted)) arguments <- as.list(arguments[[1L]])
  complain <- function(...) refuse(method$name, "(", listed(wanted), "): ", ...)
  given <- argument_names(arguments, wanted, complain, "input")
  if (length(given) != length(wanted)) {
    inputs <- ngettext(length(wanted), " input", " inputs")
    complain("expected ", length(wanted), inputs, ", got ", length(given))
  }
  arguments[match(wanted, given)]
}

names_or_blanks <- function(values) {
  if (is.null(names(values))) character(length(values)) else names(values)
}

# Whether the only argument is a list of the inputs, or a data frame with a column for each.
holds_inputs <- function(arguments, wanted) {
  if (length(arguments) != 1L || any(nzchar(names(arguments)))) {
    return(FALSE)
  }
  only <- arguments[[1L]]
  if (is.data.frame(only)) length(wanted) > 1L else is.list(only) && !is.object(only)
}

pack_input <- function(value, input) {
  rank <- length(input$shape)
  if (is.data.frame(value)) {
    bytes <- pack_columns(value, input)
    widths <- vapply(value, function(column) c(dim_or_length(column), 1)[2L], 0)
    shape <- c(nrow(value), sum(widths))
    if (rank == 1L && shape[2L] == 1L) shape <- shape[1L]
  } else {
    bytes <- pack_values(value, input$dtype, input$name)
    shape <- dim_or_length(value)
    if (rank == 0L && identical(shape, 1L)) shape <- NULL
  }
  list(bytes, tf_dtype[[input$dtype]], as.double(shape))
}

# From the data itself, whatever methods its class has.
dim_or_length <- function(value) {
  shape <- attr(value, "dim", exact = TRUE)
  if (is.null(shape)) length(unclass(value)) else shape
}

# One column after another is how R lays out a matrix.
pack_columns <- function(frame, input) {
  pack_column <- function(column, name) {
    place <- paste0(input$name, ", column '", name, "'")
    bytes <- pack_values(column, input$dtype, place)
    shape <- dim_or_length(column)
    if (length(shape) > 2L || shape[1L] != nrow(frame)) {
      refuse(place, ": expected a vector or a matrix with ", nrow(frame), " rows")
    }
    bytes
  }
  c(raw(), unlist(Map(pack_column, frame, names(frame)), use.names = FALSE))
}

pack_values <- function(values, dtype, place) {
  if (is.factor(values)) {
    refuse(
      place, ": expected numbers, got a factor; encode it as it was encoded for training. ",
      "Codes count from 0, as in as.integer(f) - 1L"
    )
  }
  is_digits <- is.character(values) && dtype == "int64"
  is_numbers <- is.numeric(values) || is.logical(values) || is.raw(values)
  if (!is.atomic(values) || !(is_numbers || is_digits)) {
    refuse(place, ": expected numbers, got ", kind_of(values))
  }
  packed <- .Call(C_pack_values, values, tf_dtype[[dtype]])
  if (!is.raw(packed)) refuse_element(values, packed, dtype, place)
  packed
}

refuse_element <- function(values, position, dtype, place) {
  index <- listed(sprintf("%.0f", arrayInd(position, dim_or_length(values))))
  value <- .subset2(values, position)
  if (inherits(values, "integer64")) {
    refuse(place, ": the integer64 at [", index, "] is NA, or outside the range of ", dtype)
  }
  if (is.na(value) && !is.nan(value)) {
    refuse(place, ": NA at [", index, "]; the model cannot take missing values")
  }
  shown <- as.character(value)
  if (is.double(value) && !identical(as.double(shown), value)) shown <- sprintf("%.17g", value)
  refuse(place, ": ", shown, " at [", index, "] does not fit ", dtype, ": ", dtypes[[dtype]])
}
