"""Runs a language model in torchferry or llama.cpp, in an environment that has either.

As a program it serves one engine: requests come pickled on standard input, and replies go pickled
to standard output.
"""

import os
import pickle
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


class Torchferry:
    """Through the binding alone, as a wheel does."""

    def __init__(self, path: Path, threads: int) -> None:
        from adapters import LIBRARY_NAME, weights_beside

        from torchferry.bindings.python.native import NativeLibrary

        model = NativeLibrary(path, LIBRARY_NAME).open_model(weights_beside(path))
        self.session = model.session(threads)
        self.version = self.session.isa

    def logits(self, ids: Sequence[int], start: int) -> NDArray[np.float32]:
        """Of the token that follows `ids`, which follow the first `start` in the cache."""
        inputs = np.array(ids, np.int64), np.array(start, np.int64)
        return np.asarray(self.session.run("forward", inputs)[0]).reshape(-1)


class Llama:
    """Through its C interface, with its defaults but for the threads and the context."""

    def __init__(self, path: Path, threads: int, context: int) -> None:
        import llama_cpp

        self._api = api = llama_cpp
        api.llama_backend_init()
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        settings = api.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = context, threads, threads
        self._context = model and api.llama_init_from_model(model, settings)
        if not self._context:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self.version = f"{api.__version__}, {api.llama_print_system_info().decode()}"

    def logits(self, ids: Sequence[int], start: int) -> NDArray[np.float32]:
        api = self._api
        if not start:
            api.llama_memory_clear(api.llama_get_memory(self._context), False)
        tokens = (api.llama_token * len(ids))(*ids)
        if status := api.llama_decode(self._context, api.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError(f"llama_decode failed with {status}")
        logits = api.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._vocabulary,)).copy()


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # llama.cpp prints from native code
    kind, *arguments = pickle.load(sys.stdin.buffer)
    engine = globals()[kind](*arguments)
    pickle.dump(engine.version, replies)
    replies.flush()
    while sys.stdin.buffer.peek():
        prompt, rest = pickle.load(sys.stdin.buffer)
        started = time.perf_counter()
        logits = [engine.logits(prompt, 0)]
        prefilled = time.perf_counter()
        logits += [engine.logits([token], at) for at, token in enumerate(rest, len(prompt))]
        seconds = prefilled - started, time.perf_counter() - prefilled
        pickle.dump((*seconds, np.stack(logits).tobytes()), replies)
        replies.flush()


if __name__ == "__main__":
    main()
