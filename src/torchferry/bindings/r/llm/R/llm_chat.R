# The roles and contents of a chat, in any of the forms that man/llm.Rd lists.
read_chat <- function(messages) {
  messages <- message_list(messages)
  places <- sprintf("messages[[%d]]", seq_along(messages))
  role_of <- function(message, place) {
    if (!is.list(message) || !identical(sort(names(message)), c("content", "role"))) {
      refuse(place, ": expected list(role = , content = ), with nothing else")
    }
    role <- text_of(utf8_bytes(message$role, paste0(place, "$role")))
    if (!role %in% role_values) {
      refuse(place, ": expected one of the roles ", listed(role_values), ", got '", role, "'")
    }
    role
  }
  content_of <- function(message, place) utf8_bytes(message$content, paste0(place, "$content"))
  list(
    roles = as.character(Map(role_of, messages, places)),
    contents = Map(content_of, messages, places)
  )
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
