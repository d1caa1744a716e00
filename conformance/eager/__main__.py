"""python -m conformance.eager [NAME...]"""

import argparse
import collections
import sys

from conformance.eager import caches, measuring
from conformance.eager.outcomes import SAMPLES, Outcome, Verdict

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
    return parser


def _show(outcome: Outcome, dtype: str, options: argparse.Namespace) -> None:
    gaps = [] if options.quiet else [f"gap: {gap}" for gap in outcome.gaps]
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
    site = None if options.real else caches.installed()
    is_success = True
    for dtype in options.dtype or DTYPES[:1]:
        outcomes = []
        for outcome in measuring.measure(names, site, dtype, options.samples):
            outcomes.append(outcome)
            _show(outcome, dtype, options)
        counts = collections.Counter(outcome.verdict for outcome in outcomes)
        print(f"{dtype}:", ", ".join(f"{counts[v]} {v.value}" for v in Verdict if counts[v]))
        is_success &= not counts[Verdict.wrong]
    return 0 if is_success else 1


if __name__ == "__main__":
    sys.exit(main())
