"""Traces a step of training: forward, loss, backward and the update."""
