"""python -m conformance [NAME...]"""

import argparse
import os
import sys
from collections import Counter

from conformance import pages, report, workers
from conformance.outcomes import OPERATORS, Settings
from torchferry import emulate, targets
from torchferry.errors import Error

_DTYPES = "float32 float64 int8 int16 int32 int64 uint8 bool"


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _target(name: str) -> str:
    try:
        found = targets.resolve(name)
        if len(found) != 1:
            raise argparse.ArgumentTypeError(f"name one of {', '.join(t.name for t in found)}")
        emulate.runner(found[0])
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return name


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m conformance",
        description="Compare with eager on PyTorch's op_db. "
        "A full run with the default settings writes docs/reference/conformance.md.",
    )
    usual = Settings()
    parser.add_argument("names", nargs="*", metavar="NAME", help="as in conformance/operators.txt")
    parser.add_argument("--target", type=_target, default=usual.target)
    parser.add_argument("--dtype", choices=_DTYPES.split(), default=usual.dtype)
    parser.add_argument("--samples", type=_positive, default=usual.samples, help="per operator")
    parser.add_argument("--jobs", type=_positive, help="default: 1, or every core for a full run")
    return parser


def main() -> int:
    options = _parser().parse_args()
    settings = Settings(options.target, options.dtype, options.samples)
    jobs = options.jobs or (1 if options.names else os.cpu_count() or 1)
    outcomes = []
    for outcome in workers.run(workers.operator_check(settings), options.names or OPERATORS, jobs):
        print(outcome, flush=True)
        outcomes.append(outcome)
    counts = Counter(sorted(outcome.verdict for outcome in outcomes))
    print(", ".join(f"{count} {verdict.name}" for verdict, count in counts.items()))
    is_full = not options.names and settings == Settings()
    if is_full:
        (pages.DOCS / "reference/conformance.md").write_text(report.page(outcomes), "utf-8")
    return 0 if report.is_success(outcomes, is_full) else 1


if __name__ == "__main__":
    sys.exit(main())
