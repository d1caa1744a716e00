"""The language model and the text that are measured, and the libraries that are built of it.

opticks.txt is the start of Query 31 of Isaac Newton's Opticks (fourth edition, 1730), which is in
the public domain.
"""

import argparse
import pickle
import shutil
from pathlib import Path

import torch
import transformers
from adapters import LIBRARY_NAME, weights_beside
from preparing import say
from runtimes import ROOT

import torchferry

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 2048


def add_options(parser: argparse.ArgumentParser) -> None:
    work = ROOT / "build" / "bench-llm"
    parser.add_argument("--work", type=Path, default=work, metavar="FOLDER")
    parser.add_argument("--reuse", action="store_true", help="keep the libraries of the last run")


def eager_model() -> transformers.PreTrainedModel:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    return model.eval().requires_grad_(False)


def text_ids() -> list[int]:
    text = Path(__file__).with_name("opticks.txt").read_text("utf-8")
    return transformers.AutoTokenizer.from_pretrained(MODEL)(text)["input_ids"]


def facts_beside(library: Path) -> Path:
    return library.with_suffix(".steps")


def built_library(quantize: str, options: argparse.Namespace) -> Path:
    """With its weights and the facts of its steps beside it."""
    path = options.work / f"{quantize}.so"
    if options.reuse and path.exists():
        return path
    say(f"Building {quantize}")
    lib = torchferry.compile_llm(
        f"hf:{MODEL}", CONTEXT, quantize, name=LIBRARY_NAME, tokenizer=False, weights="file"
    )
    options.work.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # it is written last, and stands for all three
    shutil.copyfile(lib.weights_file, weights_beside(path))
    facts_beside(path).write_bytes(pickle.dumps(lib._artifact.facts["forward"].steps))
    shutil.copyfile(lib.build(), path)
    return path
