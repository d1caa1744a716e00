"""Records what the cache lacks, and replays it."""

import fnmatch
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from conformance.eager import caches
from conformance.eager.outcomes import SAMPLES, Outcome, Verdict
from conformance.eager.worker import Worker, WorkerDied

HEADLINE = (Path(__file__).parents[1] / "operators.txt").read_text().split()


def _all_names() -> list[str]:
    path = caches.recordings() / "names.txt"
    if not path.exists():
        with closing(Worker()) as recorder:
            path.write_text("\n".join(recorder.call("conformance.eager.recording:names")))
    return path.read_text().split()


def select(patterns: Sequence[str]) -> list[str]:
    """The entries of op_db that match. A name also stands for its variants."""
    known, chosen = _all_names(), []
    for pattern in patterns:
        found = fnmatch.filter(known, pattern) + fnmatch.filter(known, f"{pattern}.*")
        found = found or fnmatch.filter(known, f"nn.functional.{pattern}")
        found = found or fnmatch.filter(known, f"nn.functional.{pattern}.*")
        if not found:
            raise LookupError(f"op_db has no {pattern}")
        chosen += found
    return list(dict.fromkeys(chosen))


def measure(
    names: Sequence[str], site: Path | None, dtype: str = "float32", samples: int = SAMPLES
) -> Iterator[Outcome]:
    """Of the torch in `site`; with None, of PyTorch itself."""
    folder = caches.recordings()
    with closing(Worker()) as recorder, closing(Worker(site)) as replayer:
        for name in names:
            path = folder / f"{name}-{dtype}-{samples}.pickle"
            if not path.exists():
                recorder.call("conformance.eager.recording:record", name, dtype, samples, path)
            try:
                yield replayer.call("conformance.eager.replaying:replay", name, path)
            except WorkerDied as error:
                yield Outcome(name, Verdict.wrong, (str(error),))
