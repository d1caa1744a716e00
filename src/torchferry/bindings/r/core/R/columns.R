# Named columns are matched by name. A model has no names for its features, so they come from
# load_model(columns =), or from the data of a fit.

# Of a data frame, or of an array's last axis.
column_names <- function(value) {
  if (is.data.frame(value)) {
    return(names(value))
  }
  rank <- length(attr(value, "dim", exact = TRUE))
  if (rank > 1L) unname(dimnames(value)[[rank]])
}

checked_columns <- function(columns) {
  is_names <- function(it) is.character(it) && length(it) && !anyNA(it) && !anyDuplicated(it)
  inputs <- unlist(lapply(model_signature$methods, function(method) names(method$inputs)))
  is_by_input <- is.list(columns) && all(names_or_blanks(columns) %in% inputs) &&
    all(vapply(columns, is_names, NA))
  if (!is.null(columns) && !is_names(columns) && !is_by_input) {
    refuse("columns: expected distinct names, or a list of them named by the model's inputs")
  }
  if (is.list(columns)) lapply(columns, unname) else unname(columns)
}

# By input. Names without a list are for the first that is a matrix, or else for the first.
declared_columns <- function(handle, inputs) {
  if (!is.character(handle$columns) || !length(inputs)) {
    return(as.list(handle$columns))
  }
  at <- which.max(vapply(inputs, function(input) length(input$shape) == 2L, NA))
  structure(list(handle$columns), names = inputs[[at]]$name)
}

# Further columns are left out. An array without names is taken as it is.
in_column_order <- function(value, place, wanted) {
  given <- column_names(value)
  if (is.null(given) || identical(given, wanted)) {
    return(value)
  }
  for (name in wanted) {
    if (sum(given %in% name) != 1L || sum(wanted %in% name) != 1L) {
      refuse(place, ": expected one column named '", name, "'; the columns are ", listed(wanted))
    }
  }
  columns_at(value, match(wanted, given))
}

columns_at <- function(value, positions) {
  if (is.data.frame(value)) {
    return(as.data.frame(value)[positions])
  }
  leading <- lapply(utils::head(dim(value), -1L), seq_len)
  do.call(`[`, c(list(value), leading, list(positions, drop = FALSE)))
}

refuse_unmatched_frame <- function(value, place, remedy) {
  if (is.data.frame(value) && length(value) > 1L) {
    refuse(
      place, ": there are no names to match this data frame's columns with. ", remedy,
      "; or pass as.matrix() of it, if its columns are in the model's order"
    )
  }
}

# Two orders of the same names cannot both be right.
refuse_second_order <- function(handle, value, place) {
  given <- column_names(value)
  if (is.null(given)) {
    return()
  }
  for (earlier in handle$earlier_columns) {
    if (identical(sort(given), sort(earlier)) && !identical(given, earlier)) {
      refuse(
        place, ": an earlier call had these columns in the order ", listed(earlier),
        ". Give the model's order in load_model(columns =), or unname() the matrix"
      )
    }
  }
  handle$earlier_columns[[place]] <- given
}

# `values` are in the order of `inputs`.
match_columns <- function(handle, values, inputs) {
  declared <- declared_columns(handle, inputs)
  Map(function(value, input) {
    wanted <- declared[[input$name]]
    if (is.null(wanted)) {
      refuse_unmatched_frame(value, input$name, "Give them in load_model(columns =)")
      refuse_second_order(handle, value, input$name)
      return(value)
    }
    if (length(input$shape) == 1L && is.null(dim(value)) && !is.null(names(value))) {
      return(in_column_order(t(value), input$name, wanted)[1L, ])
    }
    in_column_order(value, input$name, wanted)
  }, values, inputs)
}
