"""A catalogue of architectures, each in a small seeded form and, where it can be had, trained."""
