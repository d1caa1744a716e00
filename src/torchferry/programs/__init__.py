"""The kinds of program besides a plain model, each with its capture, C, check and session."""
