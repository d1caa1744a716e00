# Between R's strings and the UTF-8 that the library reads and writes.

# Raw bytes pass as they are, and the library checks them.
utf8_bytes <- function(text, place) {
  if (is.raw(text)) {
    return(as.vector(text))
  }
  if (is.factor(text)) text <- as.character(text)
  if (is.atomic(text) && length(text) == 1L && is.na(text)) refuse(place, ": expected text, got NA")
  if (!is.character(text)) refuse(place, ": expected text, got ", kind_of(text))
  if (length(text) != 1L) refuse(place, ": expected one string, got ", length(text))
  text <- as_utf8(text)
  if (!validUTF8(text)) {
    refuse(place, ": not valid UTF-8; declare its encoding with Encoding(), or use iconv()")
  }
  charToRaw(text)
}

# Not enc2utf8(), which spells out what it cannot convert as "<e9>". R reads "latin1" as CP1252 too.
as_utf8 <- function(text) {
  sources <- switch(Encoding(text),
    latin1 = c("CP1252", "latin1"),
    unknown = if (!l10n_info()[["UTF-8"]]) ""
  )
  for (source in sources) {
    converted <- iconv(text, source, "UTF-8")
    if (!is.na(converted)) {
      return(converted)
    }
  }
  text # UTF-8 already, or bytes that mean nothing in this locale, as in "C"
}

# No R string holds a zero, so that becomes U+FFFD.
text_of <- function(bytes) {
  is_zero <- bytes == 0
  if (any(is_zero)) {
    widths <- 1L + 2L * is_zero
    bytes <- rep(bytes, widths)
    bytes[rep(is_zero, widths)] <- as.raw(c(0xef, 0xbf, 0xbd))
  }
  text <- rawToChar(bytes)
  Encoding(text) <- "UTF-8"
  text
}

# The bytes of some texts, one after another, and where each ends.
joined <- function(texts, places) {
  bytes <- Map(utf8_bytes, unname(texts), places, USE.NAMES = FALSE)
  list(c(raw(), unlist(bytes)), cumsum(as.double(lengths(bytes))))
}

# The roles, contents and ends of a chat, in any of the forms that man/llm.Rd lists.
chat_inputs <- function(messages) {
  roles <- as.character(tokenizer_facts()$roles)
  messages <- message_list(messages)
  places <- sprintf("messages[[%d]]", seq_along(messages))
  role_number <- function(message, place) {
    if (!is.list(message) || !identical(sort(names(message)), c("content", "role"))) {
      refuse(place, ": expected list(role = , content = ), with nothing else")
    }
    role <- text_of(utf8_bytes(message$role, paste0(place, "$role")))
    if (!role %in% roles) {
      refuse(place, ": expected one of the roles ", listed(roles), ", got '", role, "'")
    }
    match(role, roles) - 1L
  }
  numbers <- as.integer(Map(role_number, messages, places))
  c(list(numbers), joined(lapply(messages, `[[`, "content"), sprintf("%s$content", places)))
}

message_list <- function(messages) {
  as_messages <- function(roles, contents) {
    lapply(seq_along(roles), function(at) list(role = roles[[at]], content = contents[[at]]))
  }
  if (is.data.frame(messages)) {
    if (!identical(sort(names(messages)), c("content", "role"))) {
      refuse("messages: expected the columns role and content, and no other")
    }
    as_messages(messages$role, messages$content)
  } else if (is.list(messages)) {
    messages
  } else if (is.character(messages) && !is.null(names(messages))) {
    as_messages(names(messages), messages)
  } else if (is.atomic(messages) && length(messages) == 1L) {
    as_messages("user", messages)
  } else {
    refuse(
      "messages: expected one string, strings named by their roles, a data frame, or a list of ",
      "list(role = , content = )"
    )
  }
}

tokenizer_facts <- function() {
  facts <- model_signature[["text"]]
  if (is.null(facts)) refuse("the model was compiled without a tokenizer; use generate_ids()")
  facts
}
