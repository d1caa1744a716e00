"""python -m conformance.eager [NAME...]"""

import argparse
import sys

from conformance.eager import caches, measuring, report
from conformance.eager.outcomes import LEAST_PASSING, SAMPLES, Outcome, Verdict

DTYPES = ("float32", "float64", "int64", "uint8", "bool", "float16", "bfloat16", "complex64")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m conformance.eager")
    add = parser.add_argument
    add("names", nargs="*", help="entries of op_db, or patterns; by default operators.txt")
    add("--dtype", action="append", choices=DTYPES, help="may be repeated; by default float32")
    add("--samples", type=int, default=SAMPLES, help="the most for each operator")
    add("-q", "--quiet", action="store_true", help="show only what is wrong")
    add("-v", "--verbose", action="store_true", help="also show the first traceback")
    add("--real", action="store_true", help="replay on PyTorch itself, to check the recordings")
    add("--page", action="store_true", help="run every dtype, and write the manual's page")
    return parser


def _show(outcome: Outcome, dtype: str, options: argparse.Namespace) -> None:
    gaps = [] if options.quiet else [f"gap: {gap}" for gap in outcome.gaps.values()]
    if outcome.verdict == Verdict.wrong or (not options.quiet and (outcome.reasons or gaps)):
        lines = [f"{outcome.verdict.value} {outcome.name} {dtype}", *outcome.reasons, *gaps]
        print("\n    ".join(lines), flush=True)
        if options.verbose and outcome.trace:
            print(outcome.trace)


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        names = measuring.select(options.names) if options.names else measuring.HEADLINE
    except LookupError as error:
        parser.error(str(error))
    if options.page and (
        options.names or options.dtype or options.real or options.samples != SAMPLES
    ):
        parser.error("--page is for a full run")
    site = None if options.real else caches.installed()
    by_dtype: dict[str, list[Outcome]] = {}
    for dtype in DTYPES if options.page else options.dtype or DTYPES[:1]:
        outcomes = by_dtype[dtype] = []
        for outcome in measuring.measure(names, site, dtype, options.samples):
            outcomes.append(outcome)
            _show(outcome, dtype, options)
        counts = report.counts(outcomes).items()
        print(f"{dtype}:", ", ".join(f"{n} {verdict}" for verdict, n in counts if n), flush=True)
    if options.page:
        report.PAGE.write_text(report.page(by_dtype), "utf-8")
        if report.counts(by_dtype["float32"])["passed"] < LEAST_PASSING:
            return 1
    return int(any(report.counts(outcomes)["wrong"] for outcomes in by_dtype.values()))


if __name__ == "__main__":
    sys.exit(main())
