"""Training steps: forward, backward and the optimiser's update."""
