# For a model that draws random numbers. A compiled method of the same name keeps the name.

random_members <- list(
  seed = function(handle) {
    function(seed = NULL) {
      if (is.null(seed)) seed <- seed_from_r()
      needs_state <- model_signature$state_bytes > 0 && !state_is_cache
      call_random_seed(handle, seed = seed, needs_state = needs_state)
      handle$is_seeded <- TRUE
      invisible()
    }
  },
  initial_seed = function(handle) {
    function() {
      digits <- as.vector(call_random_initial_seed(handle, int64 = "character"))
      if (as.numeric(digits) < 2^53) as.numeric(digits) else digits
    }
  }
)
random_members <- random_members[setdiff(names(random_members), names(model_signature$methods))]
