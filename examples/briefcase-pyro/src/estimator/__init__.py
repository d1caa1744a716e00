"""A Toga app that estimates a quantity from repeated measurements."""
