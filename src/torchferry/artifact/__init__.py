"""The compiled result: its options, C, weights, description and sessions."""
