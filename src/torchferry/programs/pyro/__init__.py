"""Pyro models, with the samplers that fit them."""
