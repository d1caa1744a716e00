"""The object that `load` returns for a language model."""

from .llm import Language
from .model import Model
from .native import NativeSession


class LanguageModel(Language, Model):
    """A language model with its own cache and threads: see `generate` and `chat`."""

    def _native_session(self) -> NativeSession:
        return self._session
