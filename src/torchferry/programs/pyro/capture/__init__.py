"""Pyro models and guides as ATen graphs. Its modules import Pyro, which is optional."""
