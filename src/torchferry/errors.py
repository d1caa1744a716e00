"""The errors that torchferry raises."""


class Error(Exception):
    """Base of every torchferry error."""


class UsageError(Error, ValueError):
    """A wrong option, or a model or file that cannot be read."""


class InputError(UsageError):
    """The arguments of a call do not fit the compiled model's signature."""


class UnsupportedError(Error):
    """The program holds something that torchferry refuses to compile."""


class MismatchError(Error):
    """A compiled library does not give eager PyTorch's answer."""


class BuildError(Error):
    """Compiling or linking failed, or the result breaks a platform's rules."""


class EmulatorError(Error):
    """A library for another platform cannot be run on this machine."""
