"""The steps of a tokenizer.json, read as the options that our C has. The rest is refused."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn

from torchferry.errors import UnsupportedError

Json = dict[str, Any]
MARK = "\u2581"

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PATTERNS = {_GPT2: "TF_GPT2", _LLAMA3: "TF_LLAMA3", _LLAMA3.replace("{1,3}", ""): "TF_QWEN2"}
_PREFIXES = {"never": "TF_PREFIX_NONE", "first": "TF_PREFIX_FIRST", "always": "TF_PREFIX_PIECES"}
_MODEL_KEYS = {"type", "vocab", "merges", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges"}


@dataclass
class Pipeline:
    """Strings are the names of C constants."""

    has_fallback: bool
    composes: bool = False
    prepends_mark: bool = False
    marks_spaces: bool = False
    digits: str = "TF_DIGITS_STAY"
    pattern: str = "TF_NO_PATTERN"
    prefix: str = "TF_PREFIX_NONE"
    has_metaspace: bool = False
    strips_space: bool = False
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()


def refuse(what: str) -> NoReturn:
    raise UnsupportedError(
        f"the tokenizer cannot be compiled: it has {what}. Byte-level BPE and BPE with byte "
        "fallback can be, as GPT-2, Llama, Phi, Qwen2 and Gemma set them up"
    )


class _Steps:
    """One stage's steps, which have to be taken in order, and to the last."""

    def __init__(self, stage: str, step: Json | None) -> None:
        self._stage, self._rest = stage, _flat(step)

    def take(self, kind: str, **options: Any) -> Json:
        """The next step if it is as described; otherwise an empty one."""
        wanted = {"type": kind, **options}
        fits = self._rest and all(self._rest[0].get(key) == wanted[key] for key in wanted)
        return self._rest.pop(0) if fits else {}

    def need(self, kind: str, **options: Any) -> Json:
        step = self.take(kind, **options)
        if not step:
            self.finish()
            refuse(f"no {kind} {self._stage}")
        return step

    def finish(self) -> None:
        for step in self._rest:
            options = json.dumps({k: v for k, v in step.items() if k != "type"}, ensure_ascii=False)
            refuse(f"the {self._stage} {step['type']} {options[:300]}".removesuffix(" {}"))


def _flat(step: Json | None) -> list[Json]:
    if step is None or step["type"] != "Sequence":
        return [step] if step else []
    inner = next(value for value in step.values() if isinstance(value, list))
    return [leaf for one in inner for leaf in _flat(one)]


def read(document: Json) -> Pipeline:
    model = document["model"]
    if model["type"] != "BPE":
        refuse(f"a {model['type']} model")
    for option, value in model.items():
        if value and option not in _MODEL_KEYS:
            refuse(f"the BPE option {option}={value!r}")
    pipeline = Pipeline(model["byte_fallback"])
    if pipeline.has_fallback and model["ignore_merges"]:
        refuse("the BPE option ignore_merges together with byte_fallback")

    stages = {
        "normalizer": _normalizer,
        "pre_tokenizer": _metaspace if pipeline.has_fallback else _byte_level,
        "post_processor": _post_processor,
        "decoder": _decoder,
    }
    for stage, reader in stages.items():
        steps = _Steps(stage.replace("_", "-"), document[stage])
        reader(steps, pipeline)
        steps.finish()
    return pipeline


def _normalizer(steps: _Steps, pipeline: Pipeline) -> None:
    pipeline.composes = bool(steps.take("NFC"))
    if pipeline.has_fallback:
        pipeline.prepends_mark = bool(steps.take("Prepend", prepend=MARK))
        pipeline.marks_spaces = bool(steps.take("Replace", pattern={"String": " "}, content=MARK))


def _metaspace(steps: _Steps, pipeline: Pipeline) -> None:
    if pipeline.marks_spaces:  # Gemma's, which finds no space left to split at
        steps.take("Split", pattern={"String": " "}, invert=False)
    if step := steps.take("Metaspace", replacement=MARK):
        pipeline.has_metaspace, pipeline.prefix = True, _PREFIXES[step["prepend_scheme"]]
        pipeline.pattern = "TF_METASPACE" if step["split"] else "TF_NO_PATTERN"


def _byte_level(steps: _Steps, pipeline: Pipeline) -> None:
    if step := steps.take("Digits"):
        pipeline.digits = "TF_DIGITS_APART" if step["individual_digits"] else "TF_DIGITS_TOGETHER"
    if split := steps.take("Split", behavior="Isolated", invert=False):
        if split["pattern"].get("Regex") not in _PATTERNS:
            refuse(f"a Split by the pattern {next(iter(split['pattern'].values()))}")
        pipeline.pattern = _PATTERNS[split["pattern"]["Regex"]]
    step = steps.need("ByteLevel", **({"use_regex": False} if split else {}))
    if step["use_regex"]:
        pipeline.pattern = "TF_GPT2"
    if step["add_prefix_space"]:
        pipeline.prefix = "TF_PREFIX_WORDS" if split else "TF_PREFIX_PIECES"


def _post_processor(steps: _Steps, pipeline: Pipeline) -> None:
    steps.take("ByteLevel")  # it changes only offsets
    if step := steps.take("TemplateProcessing"):
        sides: list[list[int]] = [[]]
        for item in step["single"]:
            if "Sequence" in item:
                sides.append([])
            else:
                sides[-1] += step["special_tokens"][item["SpecialToken"]["id"]]["ids"]
        if len(sides) != 2:
            refuse("a TemplateProcessing that does not hold the text just once")
        pipeline.opening, pipeline.closing = map(tuple, sides)
    steps.take("ByteLevel")


def _decoder(steps: _Steps, pipeline: Pipeline) -> None:
    if not pipeline.has_fallback:
        steps.need("ByteLevel")
        return
    steps.need("Replace", pattern={"String": MARK}, content=" ")
    steps.need("ByteFallback")
    if steps.take("Fuse"):
        pipeline.strips_space = bool(steps.take("Strip", content=" ", start=1, stop=0))
