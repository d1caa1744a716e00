"""A loader's workers without processes, which iOS cannot start.

Like processes, each has its own dataset and random states, and their batches alternate.
"""

from __future__ import annotations

import copy
import random
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter, _DatasetKind

from ._utils.worker import CURRENT, WorkerInfo

_RandomStates = tuple[Any, Any, Any]


def _random_states() -> _RandomStates:
    return torch.get_rng_state(), random.getstate(), np.random.get_state()


def _restore(states: _RandomStates) -> None:
    torch.set_rng_state(states[0])
    random.setstate(states[1])
    np.random.set_state(states[2])


class _Worker:
    def __init__(self, info: WorkerInfo) -> None:
        self.info = info
        self.fetcher: Any = None
        self._states: _RandomStates | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        outer, token = _random_states(), CURRENT.set(self.info)
        try:
            if self._states:
                _restore(self._states)
            else:
                torch.manual_seed(self.info.seed)
                random.seed(self.info.seed)
                np.random.seed(divmod(self.info.seed, 2**32))
            yield
        finally:
            self._states = _random_states()
            CURRENT.reset(token)
            _restore(outer)


class WorkersTakingTurns(_BaseDataLoaderIter):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._workers = [
            _Worker(WorkerInfo(n, self._num_workers, int(self._base_seed) + n, self._copy(loader)))
            for n in range(self._num_workers)
        ]
        if loader.worker_init_fn:
            for worker in self._workers:
                with worker.turn():
                    loader.worker_init_fn(worker.info.id)
        self._start_epoch()

    def _copy(self, loader: Any) -> Any:
        """Only as deep as is likely to matter, since a map-style dataset may hold all its data."""
        if self._dataset_kind == _DatasetKind.Iterable:
            with suppress(TypeError):  # it holds an open file, say
                return copy.deepcopy(self._dataset)
        elif not loader.worker_init_fn:
            return self._dataset
        return copy.copy(self._dataset)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        super()._reset(loader, first_iter)
        self._start_epoch()

    def _start_epoch(self) -> None:
        self._waiting = deque(self._workers)
        for worker in self._workers:
            with worker.turn():
                worker.fetcher = _DatasetKind.create_fetcher(
                    self._dataset_kind,
                    worker.info.dataset,
                    self._auto_collation,
                    self._collate_fn,
                    self._drop_last,
                )

    def _next_data(self) -> Any:
        while self._waiting:
            index, worker = next(self._sampler_iter), self._waiting[0]
            self._waiting.rotate(-1)
            try:
                with worker.turn():
                    return worker.fetcher.fetch(index)
            except StopIteration:
                if self._dataset_kind != _DatasetKind.Iterable:
                    raise
                self._waiting.pop()
        raise StopIteration
