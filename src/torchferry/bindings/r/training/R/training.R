# For a model that trains. step() and steps_taken() are compiled methods.

training_members <- list(
  set_learning_rate = function(handle) {
    function(learning_rate) {
      if (is.numeric(learning_rate) && length(learning_rate) == 1L) {
        learning_rate <- rep(learning_rate, model_signature$training$groups)
      }
      run_method(handle, model_signature$methods$set_learning_rate, list(learning_rate))
    }
  },
  save = function(handle) function(path) save_checkpoint(handle, path),
  restore = function(handle) function(path) restore_checkpoint(handle, path)
)

save_checkpoint <- function(handle, path) {
  destination <- link_target(native_path(path))
  if (dir.exists(destination)) fail("cannot write '", path, "': it is a folder")
  checkpoint <- call_state_save(handle)
  folder <- dirname(destination)
  partial <- tempfile(".", folder, ".partial")
  on.exit(unlink(partial, expand = FALSE))
  cause <- .Call(C_write_new_file, partial, checkpoint, file.mode(destination))
  if (is.null(cause)) {
    cause <- tryCatch(file.rename(partial, destination), warning = conditionMessage)
  }
  if (!isTRUE(cause)) fail("cannot write '", path, "': ", cause)
  .Call(C_flush_folder, folder)
  invisible(path)
}

restore_checkpoint <- function(handle, path) {
  source <- native_path(path)
  if (!file.exists(source)) fail("cannot read '", path, "': there is no such file")
  if (dir.exists(source)) fail("cannot read '", path, "': it is a folder")
  # By its full path, a file is not taken for "stdin" or "clipboard".
  checkpoint <- tryCatch(
    readBin(normalizePath(source), "raw", file.size(source)),
    warning = function(condition) fail("cannot read '", path, "': ", conditionMessage(condition))
  )
  tryCatch(
    call_state_restore(handle, checkpoint = checkpoint, needs_state = FALSE),
    torchferry_input_error = function(condition) refuse(path, ": ", conditionMessage(condition))
  )
  invisible()
}

# A name that the locale cannot spell goes to the system as UTF-8, not as R's <U+00E9>.
native_path <- function(path) {
  if (!is_string(path) || !nzchar(path)) refuse("path: expected the path of a file")
  if (Encoding(path) != "unknown" && .Platform$OS.type == "unix") {
    native <- iconv(enc2utf8(path), "UTF-8", "")
    path <- rawToChar(charToRaw(if (is.na(native)) enc2utf8(path) else native))
  }
  path.expand(path)
}

# A link goes on pointing at the checkpoint, also if that does not exist yet.
link_target <- function(path) {
  place <- path
  for (hop in 1:40) {
    target <- Sys.readlink(place)
    if (is.na(target) || !nzchar(target)) {
      return(place)
    }
    place <- if (startsWith(target, "/")) target else paste0(dirname(place), "/", target)
  }
  fail("cannot write '", path, "': its links go round in a circle")
}
