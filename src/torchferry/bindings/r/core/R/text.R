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
joined_texts <- function(texts, place) {
  if (is.raw(texts)) texts <- list(texts)
  if (!is.atomic(texts) && !is.list(texts)) refuse(place, ": expected text, got ", kind_of(texts))
  places <- sprintf("%s[%d]", place, seq_along(texts))
  bytes <- Map(utf8_bytes, unname(as.list(texts)), places, USE.NAMES = FALSE)
  list(c(raw(), unlist(bytes)), cumsum(as.double(lengths(bytes))))
}

split_texts <- function(bytes, ends) {
  owners <- rep(seq_along(ends), diff(c(0, as.double(ends))))
  unname(vapply(split(bytes, factor(owners, seq_along(ends))), text_of, ""))
}
