"""python -m conformance.models [NAME...]"""

import argparse
import sys
from collections.abc import Sequence

from conformance import pages, workers
from conformance.models.catalogue import CATALOGUE, IN_CI, Measured, measure
from conformance.outcomes import Outcome

_MOST_SECONDS = 3600
"""Enough to download a checkpoint too."""


def page(outcomes: Sequence[Outcome]) -> str:
    tasks = list(dict.fromkeys(entry.task for entry in CATALOGUE.values()))
    rows = [(CATALOGUE[outcome.name], outcome) for outcome in outcomes]
    rows.sort(key=lambda row: tasks.index(row[0].task))
    return pages.render("models.md", rows=rows, in_ci=len(IN_CI))


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m conformance.models",
        description="Compare models with eager. A full run writes docs/reference/models.md.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CATALOGUE))
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in CATALOGUE]:
        parser.error(f"no model {unknown[0]!r}; there are {', '.join(CATALOGUE)}")
    outcomes = []
    for outcome in workers.run(measure, names or list(CATALOGUE), seconds=_MOST_SECONDS):
        error = f", error {outcome.error:.1e}" if isinstance(outcome, Measured) else ""
        print(f"{outcome}{error}", flush=True)
        outcomes.append(outcome)
    if not names:
        (pages.DOCS / "reference/models.md").write_text(page(outcomes), "utf-8")
    return 0 if all(isinstance(outcome, Measured) for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
