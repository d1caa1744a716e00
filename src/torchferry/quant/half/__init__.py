"""16-bit floats for weights and KV caches."""
