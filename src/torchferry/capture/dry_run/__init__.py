"""Runs a method in eager before tracing, to find its side effects and what its Python reads."""
