# For a language model. Its cache only saves time, so none of this needs the state of a saved model.

llm_members <- list(
  generate = function(handle) {
    function(text, max_tokens = 64, ...) {
      tokenizer_facts()
      prompt <- list(utf8_bytes(text, "text"), TRUE, TRUE)
      if (missing(max_tokens)) max_tokens <- checkpoints_limit(max_tokens)
      generate(handle, "llm.start_text", prompt, max_tokens, list(...))
    }
  },
  chat = function(handle) {
    function(messages, max_tokens = Inf, ...) {
      if (missing(max_tokens)) max_tokens <- checkpoints_limit(max_tokens)
      generate(handle, "llm.start_chat", c(chat_inputs(messages), TRUE), max_tokens, list(...))
    }
  },
  generate_ids = function(handle) {
    function(ids, max_tokens = 32, ...) {
      if (missing(max_tokens)) max_tokens <- checkpoints_limit(max_tokens)
      generate(handle, "llm.start_ids", list(ids), max_tokens, list(...))
    }
  },
  encode = function(handle) {
    function(text, add_special_tokens = TRUE, split_special_tokens = FALSE) {
      inputs <- list(
        utf8_bytes(text, "text"), flag(add_special_tokens, "add_special_tokens"),
        !flag(split_special_tokens, "split_special_tokens")
      )
      as.integer(run_tokenizer(handle, "text.encode", inputs))
    }
  },
  encode_chat = function(handle) {
    function(messages, add_generation_prompt = TRUE) {
      inputs <- c(chat_inputs(messages), flag(add_generation_prompt, "add_generation_prompt"))
      as.integer(run_tokenizer(handle, "text.chat", inputs))
    }
  },
  decode = function(handle) {
    function(ids, skip_special_tokens = FALSE, raw = FALSE) {
      inputs <- list(ids, flag(skip_special_tokens, "skip_special_tokens"))
      bytes <- run_tokenizer(handle, "text.decode", inputs)
      if (flag(raw, "raw")) bytes else text_of(bytes)
    }
  }
)

# Up to stop_at_eos, in the order of the procedures' inputs.
generation_defaults <- function() {
  stated <- model_signature$llm$defaults
  c(
    stated[c("temperature", "top_k", "top_p", "repetition_penalty")],
    list(seed = NULL, stop_at_eos = TRUE, stop = stated$stop, stream = FALSE)
  )
}

checkpoints_limit <- function(otherwise) {
  stated <- model_signature$llm$defaults$max_tokens
  if (is.null(stated)) otherwise else stated
}

finish_reasons <- c("eos", "stop", "max_tokens", "context")

flag <- function(value, name) {
  if (!isTRUE(value) && !isFALSE(value)) refuse(name, ": expected TRUE or FALSE")
  isTRUE(value)
}

run_tokenizer <- function(handle, name, values) {
  tokenizer_facts()
  run_procedure(handle, name, values, "raw", needs_state = FALSE)[[1L]]
}

generation_options <- function(given) {
  known <- names(generation_defaults())
  names <- names_or_blanks(given)
  for (name in setdiff(names, known)) {
    fault <- if (nzchar(name)) paste0("no option is named '", name, "'") else "options need names"
    refuse(fault, "; there are ", listed(known))
  }
  for (name in names[duplicated(names)]) refuse("'", name, "' is given twice")
  given <- Filter(Negate(is.null), given)
  replace(generation_defaults(), names(given), given)
}

option_inputs <- function(handle, max_tokens, options) {
  if (is.null(max_tokens) || identical(max_tokens, Inf)) max_tokens <- model_signature$llm$context
  if (is.null(options$seed)) {
    # With -1, the model's own generator decides. A greedy run leaves R's alone.
    is_greedy <- is.numeric(options$temperature) && isTRUE(options$temperature == 0)
    is_seeded <- isTRUE(handle$is_seeded) && is_open(handle)
    options$seed <- if (is_greedy || is_seeded) -1 else seed_from_r()
  }
  stops <- options[["stop"]]
  if (is.raw(stops)) stops <- list(stops)
  if (!is.atomic(stops) && !is.list(stops)) refuse("stop: expected text, got ", kind_of(stops))
  places <- sprintf("stop[%d]", seq_along(stops))
  c(list(max_tokens), options[1:6], joined(as.list(stops), places))
}

show_piece <- function(piece) {
  cat(piece)
  utils::flush.console()
}

generate <- function(handle, procedure, prompt, max_tokens, options) {
  options <- generation_options(options)
  stream <- options$stream
  if (!is.function(stream) && !isTRUE(stream) && !isFALSE(stream)) {
    refuse("stream: expected TRUE, FALSE or a function")
  }
  inputs <- c(prompt, option_inputs(handle, max_tokens, options))
  started <- run_procedure(handle, procedure, inputs, needs_state = FALSE)
  on_piece <- if (isTRUE(stream)) show_piece else if (is.function(stream)) stream
  counts <- lapply(started[c("prompt_tokens", "reused_tokens")], as.integer)
  seed <- if (is.null(options$seed)) started$seed else options$seed
  if (is.numeric(seed) && seed < 0) seed <- NULL
  generation <- structure(
    c(read_generation(handle, started$generation, on_piece), counts, list(seed = seed)),
    class = paste0(model_class, "_generation")
  )
  if (isTRUE(stream)) cat("\n")
  if (isFALSE(stream)) generation else invisible(generation)
}

read_generation <- function(handle, number, on_piece) {
  procedure <- model_signature$procedures$llm.next
  request <- list(pack_input(number, procedure$inputs[[1L]]))
  ids <- integer()
  pieces <- character()
  reason <- character()
  while (!length(reason)) {
    step <- run_packed(handle, procedure, request, "raw")
    names(step) <- c("id", "reason", "bytes")
    if (step$id >= 0) ids[length(ids) + 1L] <- as.integer(step$id)
    reason <- finish_reasons[step$reason]
    if (!length(step$bytes)) next
    pieces[length(pieces) + 1L] <- piece <- text_of(step$bytes)
    if (!is.null(on_piece) && isFALSE(on_piece(piece)) && !length(reason)) reason <- "cancelled"
  }
  list(text = paste(pieces, collapse = ""), ids = ids, finish_reason = reason)
}

generation_text <- function(x, ...) {
  x$text
}

print_generation <- function(x, ...) {
  if (model_signature$llm$has_tokenizer) cat(x$text, "\n", sep = "") else print(x$ids)
  count <- length(x$ids)
  cat("<", count, ngettext(count, " token", " tokens"), "; ", x$finish_reason, ">\n", sep = "")
  invisible(x)
}
