"""The steps of a compiled library, each with its kernel and its back end's verdict."""


def steps_of(lib):
    """Of all its methods."""
    return [step for method in lib._artifact.facts.values() for step in method.steps]
