"""Builds a model of Phi-2's shape with random weights, fills its context, and prints the memory.

The library runs in a fresh process without torch. Linux only.
"""

import argparse
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from python_package import write_package

NAME = "phi2_shaped"
CONTEXT = 2048
NEW_TOKENS = 64
PHI_2 = {
    "vocab_size": 51200,
    "hidden_size": 2560,
    "intermediate_size": 10240,
    "num_attention_heads": 32,
    "max_position_embeddings": CONTEXT,
    "partial_rotary_factor": 0.4,
}


def show(what: str, size: int) -> None:
    print(f"{what}: {size / 1e6:,.0f} MB", flush=True)


def generate(site: str, weights: str, threads: int) -> None:
    sys.path.insert(0, site)
    speaker = import_module(NAME).load(threads, weights=weights)
    prompt = random.Random(0).choices(range(PHI_2["vocab_size"]), k=CONTEXT - NEW_TOKENS)
    began = time.perf_counter()
    speaker.generate_ids(prompt, max_tokens=1, stop_at_eos=False)
    prefilled = time.perf_counter()
    ids = speaker.generate_ids(prompt, max_tokens=None, stop_at_eos=False)
    ended = time.perf_counter()
    assert (len(ids), ids.finish_reason) == (NEW_TOKENS, "context")
    assert "torch" not in sys.modules
    print(f"prefill of {len(prompt):,} tokens: {len(prompt) / (prefilled - began):.1f} a second")
    print(f"decoding up to {CONTEXT:,}: {len(ids) / (ended - prefilled):.1f} a second")
    memory = Path("/proc/self/smaps_rollup").read_text()
    dirty = 1024 * int(re.findall(r"Private_Dirty:\s+(\d+)", memory)[0])
    show("private dirty memory at a full context, with Python's", dirty)


def build(layers: int, quantize: str):
    import torch
    import transformers

    import torchferry

    torch.manual_seed(0)
    config = transformers.PhiConfig(num_hidden_layers=layers, **PHI_2)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    print(f"{model.num_parameters():,} parameters in {layers} layers, to {quantize}", flush=True)
    began = time.perf_counter()

    def say(message: str) -> None:
        print(f"{time.perf_counter() - began:5.0f} s  {message}", file=sys.stderr)

    lib = torchferry.compile_llm(model, CONTEXT, quantize, name=NAME, weights="file", progress=say)
    print(f"build time: {time.perf_counter() - began:.0f} s")
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    show("build's peak memory, with the bfloat16 model", peak)
    return lib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--quantize", choices=["int4", "int8"], default="int4")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        generate(*options.run, options.threads)
        return
    lib = build(options.layers, options.quantize)
    show("weights", lib.signature["weights"]["bytes"])
    show("KV cache", lib.signature["state_bytes"])
    show("working memory", lib.signature["arena_bytes"])
    show("largest buffer", lib.signature["largest_buffer_bytes"])
    with lib.weights_file.open("rb") as file:
        os.fsync(file.fileno())  # or the pages just written would count as the reader's dirty ones
    with tempfile.TemporaryDirectory() as site:
        write_package(lib, lib.build(), Path(site))
        files = ["--run", site, lib.weights_file]
        subprocess.run(
            [sys.executable, __file__, f"--threads={options.threads}", *files], check=True
        )


if __name__ == "__main__":
    main()
