"""Timing and profiling a library."""
