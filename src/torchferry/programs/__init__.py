"""The kinds of program. Each traces in its own way, and hands `api.pipeline.build` a recipe."""
