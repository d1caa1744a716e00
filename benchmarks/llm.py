"""Times a language model beside a natively built llama.cpp, and prints Markdown tables.

Every engine reads the same prompt, then the text's next tokens one at a time. They take turns, and
the logits of every turn are checked against transformers'.
"""

import argparse
import contextlib
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from subprocess import PIPE

import llm_subject
import numpy as np
import torch
from adapters import weights_beside
from llm_engines import Torchferry
from preparing import say
from read_rate import ReadRate
from results import threads_text
from runtimes import ROOT, Failure, process_environment

from torchferry.bench import profile

PREFILL, DECODE = 128, 64
PEER_OF = {"int8": "Q8_0", "int4": "Q4_0"}
MOST_DIVERGENCE = {"int8": 0.02, "int4": 0.5}
"""In nats a token from float32, for an engine and its peer. A wrong model is several nats off."""
HERE = Path(__file__).parent


@dataclass
class Contender:
    name: str
    mode: str
    python: Path
    engine: str
    path: Path
    weights: Path
    prefill: list[float] = field(default_factory=list)
    decode: list[float] = field(default_factory=list)
    """Tokens a second, in each turn."""
    divergence: float = 0


class Worker:
    """It is stopped between requests, because idle threads spin for a while."""

    def __init__(self, contender: Contender, threads: int, stack: contextlib.ExitStack) -> None:
        self._log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        command = contender.python, HERE / "llm_engines.py"
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": self._log}
        self._process = stack.enter_context(
            subprocess.Popen(command, **pipes, env=process_environment())
        )
        stack.callback(self._process.kill)
        context = [llm_subject.CONTEXT] if contender.engine == "Llama" else []
        self.version = self.ask((contender.engine, contender.path, threads, *context))

    def ask(self, request: object) -> object:
        process = self._process
        process.send_signal(signal.SIGCONT)
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            status = process.wait()
            self._log.seek(0)
            raise Failure.of_process(status, self._log.read()) from None
        process.send_signal(signal.SIGSTOP)
        return reply


def convert_for_llama(model: torch.nn.Module, python: Path, work: Path) -> None:
    if all((work / f"{kind}.gguf").exists() for kind in PEER_OF.values()):
        return
    say("Converting for llama.cpp")
    with tempfile.TemporaryDirectory(dir=work) as name:
        folder = Path(name)
        (folder / "config.json").write_text(model.config.to_json_string(use_diff=False))
        np.savez(folder / "weights.npz", **{k: v.numpy() for k, v in model.named_parameters()})
        command = python, HERE / "llm_gguf.py", folder
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Failure.of_process(done.returncode, done.stderr)
        for kind in PEER_OF.values():
            (folder / f"{kind}.gguf").replace(work / f"{kind}.gguf")


def checked_divergence(contender: Contender, logits: bytes, exact: torch.Tensor) -> float:
    own = torch.frombuffer(bytearray(logits), dtype=torch.float32).view_as(exact).log_softmax(1)
    divergence = float((exact.exp() * (exact - own)).sum(1).mean())
    if not divergence <= MOST_DIVERGENCE[contender.mode]:
        raise Failure(f"{contender.name} is wrong: it is {divergence:.3f} nats from float32")
    return divergence


def race(
    contenders: list[Contender],
    ids: list[int],
    exact: torch.Tensor,
    memory: ReadRate,
    threads: int,
    turns: int,
) -> float:
    """Fills in the contenders' figures, and returns the memory's read rate."""
    rates = []
    with contextlib.ExitStack() as stack:
        order = [(one, Worker(one, threads, stack)) for one in contenders]
        say("; ".join(dict.fromkeys(f"{one.engine}: {worker.version}" for one, worker in order)))
        for turn in range(1 + turns):  # the first only warms up
            for one, worker in order:
                prefill, decode, logits = worker.ask((ids[:PREFILL], ids[PREFILL:]))
                one.divergence = checked_divergence(one, logits, exact)
                one.prefill += [PREFILL / prefill] * bool(turn)
                one.decode += [DECODE / decode] * bool(turn)
            rates.append(memory.measure(threads))
            order = order[1:] + order[:1]
    return median(rates)


def speed_table(contenders: list[Contender], threads: int, read_rate: float) -> list[str]:
    lines = [
        f"On {threads_text(threads)}, which read memory at {read_rate / 1e9:.1f} GB/s:\n",
        "| | MB | KL divergence | Prefill, tokens/s | Decode, tokens/s | Share of the read rate |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    peers = {one.mode: one for one in contenders if one.engine == "Llama"}
    for one in contenders:
        size, peer = one.weights.stat().st_size, peers.get(one.mode, one)
        cells = [one.name, f"{size / 1e6:.0f}", f"{one.divergence:.4f}"]
        for own, theirs in ((one.prefill, peer.prefill), (one.decode, peer.decode)):
            ratio = f" ({median(own) / median(theirs):.2f}x)" * (peer is not one)
            cells.append(f"{median(own):.0f}{ratio}")
        lines.append(f"| {' | '.join(cells)} | {size * median(one.decode) / read_rate:.0%} |")
    return [*lines, ""]


def profile_table(one: Contender, ids: list[int], threads: int) -> list[str]:
    """The layers' like steps are added up."""
    engine = Torchferry(one.path, threads)
    facts = pickle.loads(llm_subject.facts_beside(one.path).read_bytes())
    columns = []
    for tokens, start in ((ids[:PREFILL], 0), (ids[PREFILL : PREFILL + 1], PREFILL)):
        run = lambda tokens=tokens, start=start: engine.logits(tokens, start)  # noqa: E731
        columns.append(seconds := Counter())
        for step in profile.profile(engine.session, run, facts, {"n": len(tokens)}, 1).steps:
            seconds[step.kernel, step.operators[:50], step.result] += step.seconds
    prefill, decode = columns
    return [
        f"Steps of {one.name} on {threads_text(threads)}:\n",
        "| Kernel | Operators | Result | Prefill, ms | A token, ms |",
        "|---|---|---|--:|--:|",
        *(
            f"| {' | '.join(key)} | {seconds * 1e3:.2f} | {decode[key] * 1e3:.3f} |"
            for key, seconds in prefill.most_common()
        ),
        "",
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    llm_subject.add_options(parser)
    parser.add_argument("--threads", action="append", type=int, help="default: 1 and 2")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--profile", action="store_true", help="time each step as well")
    parser.add_argument("--alone", action="store_true", help="leave llama.cpp out")
    environment = ROOT / ".tools" / "llama"
    parser.add_argument("--llama", type=Path, default=environment, metavar="ENVIRONMENT")
    options = parser.parse_args()
    options.threads = options.threads or [1, 2]
    if min(options.turns, *options.threads) < 1:
        parser.error("turns and threads must be 1 or more")
    if not options.alone and not (options.llama / "bin" / "python").exists():
        parser.error(f"{options.llama} holds no llama.cpp; run `make bench-llm`, or give --alone")
    return options


def contenders_of(libraries: dict[str, Path], options: argparse.Namespace) -> list[Contender]:
    python, contenders = options.llama / "bin" / "python", []
    for mode, path in libraries.items():
        ours = Path(sys.executable), "Torchferry", path, weights_beside(path)
        contenders.append(Contender(f"torchferry {mode}", mode, *ours))
        if not options.alone:
            file = options.work / f"{PEER_OF[mode]}.gguf"
            contenders.append(
                Contender(f"llama.cpp {file.stem}", mode, python, "Llama", file, file)
            )
    return contenders


def main() -> None:
    options = parse_options()
    libraries = {mode: llm_subject.built_library(mode, options) for mode in PEER_OF}
    torch.set_num_threads(1)  # or its idle threads would spin while the workers are timed
    model, ids = llm_subject.eager_model(), llm_subject.text_ids()[: PREFILL + DECODE]
    exact = model(torch.tensor([ids]), logits_to_keep=1 + DECODE).logits[0].log_softmax(1)
    if not options.alone:
        convert_for_llama(model, options.llama / "bin" / "python", options.work)
    memory = ReadRate(options.work)
    lines = [f"{llm_subject.MODEL}: a prompt of {PREFILL} tokens, then {DECODE} more.\n"]
    for threads in options.threads:
        contenders = contenders_of(libraries, options)
        read_rate = race(contenders, ids, exact, memory, threads, options.turns)
        lines += speed_table(contenders, threads, read_rate)
        for one in contenders:
            if options.profile and one.engine == "Torchferry":
                lines += profile_table(one, ids, threads)
    print(report := "\n".join(lines))
    (options.work / "results.md").write_text(report)


if __name__ == "__main__":
    main()
