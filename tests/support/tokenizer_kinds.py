"""Tokenizers set up as each model family's are, and libraries that hold them."""

import json
import random
from functools import cache

import torch
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import decoders as de
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.support import needs
from torchferry.artifact.artifact import Artifact, optimized
from torchferry.artifact.options import Options
from torchferry.capture.export import Method, capture
from torchferry.lower import DECOMPOSITIONS
from torchferry.programs.llm.tokenizer import build
from torchferry.programs.llm.tokenizer.compare import Compiled

MARK = "\u2581"
FRAGMENTS = [
    *"abdelmrstvLSE0127 '.,!<>|_=\n\r\t\0\x0b\x1c\x85\xa0\u2003\u3000\u200b\ufeff\ufffd",
    *("  ", "   ", " \n", "\r\n", "'s", "'T", "'re", "'VE", "'ll", "'\u017f", " the", "123"),
    *"\xe9\xbd\u0663\u2167\u4f60\U0001f469\u0120\u2581",
    *"\u0301\u0307\u0323\u0345\u0344\u212b\u0958\u1112\u1161\u11ab\uac00\u0b47\u0b3e",
    "<0x41>",
]
_LETTERS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


@cache
def _trained(has_fallback):
    """On text that is not split into words, so that any misplaced split changes the ids."""
    generator = random.Random(0)
    corpus = ["".join(generator.choices(FRAGMENTS, k=4)) for _ in range(4000)]
    tokenizer, alphabet = Tokenizer(models.BPE()), []
    if has_fallback:
        corpus = [line.replace(" ", MARK).replace("\u4f60", "") for line in corpus]
    else:
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
        alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), [tuple(pair) for pair in model["merges"]]


def _bpe(spellings, merges, **options):
    vocabulary = {spelling: number for number, spelling in enumerate(dict.fromkeys(spellings))}
    return Tokenizer(models.BPE(vocabulary, merges, **options))


def _special(*spellings, normalized=False, **flags):
    return [AddedToken(one, special=True, normalized=normalized, **flags) for one in spellings]


def _around(tokenizer, template):
    tokens = [(word, tokenizer.token_to_id(word)) for word in template.split() if word != "$A"]
    return post.TemplateProcessing(single=template, special_tokens=tokens)


def byte_level(*steps, ignore_merges=False, **options):
    spellings, merges = _trained(False)
    # Without some merges, only ignore_merges reaches their tokens.
    merges = merges[::2] if ignore_merges else merges
    tokenizer = _bpe(spellings, merges, ignore_merges=ignore_merges)
    last = pre.ByteLevel(**{"add_prefix_space": False, **options})
    tokenizer.pre_tokenizer, tokenizer.decoder = pre.Sequence([*steps, last]), de.ByteLevel()
    tokenizer.add_tokens(_special("<s>", "</s>"))
    return tokenizer


def with_fallback(byte_values=range(256), strips=True, fuse_unk=True):
    spellings, merges = _trained(True)
    first = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in byte_values)]
    options = {"unk_token": "<unk>", "fuse_unk": fuse_unk, "byte_fallback": True}
    tokenizer = _bpe(first + spellings, merges, **options)
    steps = [de.Replace(MARK, " "), de.ByteFallback(), de.Fuse()]
    tokenizer.decoder = de.Sequence(steps + [de.Strip(" ", 1, 0)] * strips)
    tokenizer.add_tokens(_special("<unk>", "<s>", "</s>"))
    tokenizer.post_processor = _around(tokenizer, "<s> $A")
    return tokenizer


def _flagged():
    """Every flag, raw and normalised, with spellings that overlap."""
    return [
        *_special("<l>", lstrip=True),
        *_special("<r>", "<r>>", rstrip=True),
        *_special("<n>", normalized=True),
        AddedToken("<b>", lstrip=True, rstrip=True, normalized=True),
        AddedToken("sev", single_word=True, normalized=False),
        AddedToken("<s", normalized=False),
        AddedToken("s> e\u0301", normalized=True),
    ]


def _phi2():
    tokenizer = byte_level()
    runs = [" " * count for count in range(31, 1, -1)] + ["\t" * count for count in range(9, 1, -1)]
    tokenizer.add_tokens([AddedToken(run, normalized=True) for run in runs])
    return tokenizer


def _llama3():
    split = pre.Split(Regex(_LETTERS + r"\p{N}{1,3}" + _REST), "isolated")
    tokenizer = byte_level(split, ignore_merges=True, use_regex=False)
    tokenizer.add_tokens(_special("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"))
    tokenizer.post_processor = post.Sequence([post.ByteLevel(), _around(tokenizer, "<s> $A")])
    return tokenizer


def _qwen2(**options):
    split = pre.Split(Regex(_LETTERS + r"\p{N}" + _REST), "isolated")
    tokenizer = byte_level(split, use_regex=False, **options)
    tokenizer.normalizer = norm.NFC()
    tokenizer.add_tokens([*_special("<|im_start|>", "<|im_end|>"), "<tool_call>"])
    return tokenizer


def _llama2():
    tokenizer = with_fallback()
    tokenizer.normalizer = norm.Sequence([norm.Prepend(MARK), norm.Replace(" ", MARK)])
    return tokenizer


def _phi3():
    tokenizer = _llama2()
    turns = _special("<|system|>", "<|user|>", "<|assistant|>", "<|end|>", rstrip=True)
    tokenizer.add_tokens([*turns, *_special("<n>", normalized=True)])
    return tokenizer


def _gemma():
    tokenizer = with_fallback(strips=False)
    tokenizer.normalizer = norm.Replace(" ", MARK)
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    return tokenizer


def _metaspace(scheme, split, **options):
    tokenizer = with_fallback(**options)
    tokenizer.pre_tokenizer = pre.Metaspace(MARK, scheme, split)
    return _with_flags(tokenizer)


def _with_flags(tokenizer):
    tokenizer.add_tokens(_flagged())
    tokenizer.post_processor = _around(tokenizer, "<s> <s> $A </s>")
    return tokenizer


def wrapped(backend, chat_template=None):
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=chat_template
    )


REAL = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
TRAINED = {
    "phi2": _phi2,
    "llama3": _llama3,
    "qwen2": _qwen2,
    "llama2": _llama2,
    "phi3": _phi3,
    "gemma": _gemma,
    "metaspace-first": lambda: _metaspace("first", False),
    "metaspace-unknown": lambda: _metaspace("always", True, byte_values=range(200), strips=False),
    "prefixed-digits": lambda: _with_flags(byte_level(pre.Digits(), add_prefix_space=True)),
    "prefixed-words": lambda: _with_flags(_qwen2(add_prefix_space=True)),
}


# Each behaves as its family's does. The last has role markers that are not special.
TEMPLATES = {
    "llama3": """{% set day = strftime_now('%d %b') if strftime_now is defined else '26 Jul' %}
{% set has_system = messages[0].role == 'system' %}
{{ bos_token }}<|start_header_id|>system<|end_header_id|>

Today: {{ day }}

{{ messages[0].content | trim if has_system }}<|eot_id|>
{%- for turn in (messages[1:] if has_system else messages) %}
<|start_header_id|>{{ turn.role }}<|end_header_id|>

{{ turn.content | trim }}<|eot_id|>
{%- endfor %}
{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' if add_generation_prompt }}""",
    "qwen2": """{% if messages[0].role != 'system' %}
<|im_start|>system
Be "brief"??/ 100% \\ caf\xe9 */<|im_end|>
{% endif %}
{% for turn in messages %}
<|im_start|>{{ turn.role }}
{{ turn.content }}<|im_end|>
{% endfor %}
{{ '<|im_start|>assistant\\n' if add_generation_prompt }}""",
    "llama2": """{% set has_system = messages[0].role == 'system' %}
{% for turn in (messages[1:] if has_system else messages) %}
{% if turn.role != loop.cycle('user', 'assistant') %}{{ raise_exception('Take turns') }}{% endif %}
{% set rules = '<<SYS>>\\n' ~ messages[0].content ~ '\\n<</SYS>>\\n\\n' %}
{% set said = ((rules if has_system and loop.first else '') ~ turn.content).strip() %}
{{ '<s>[INST] ' ~ said ~ ' [/INST]' if turn.role == 'user' else ' ' ~ said ~ ' </s>' }}
{%- endfor %}""",
    "phi3": """{% for turn in messages if turn.content or turn.role != 'system' %}
<|{{ turn.role }}|>
{{ turn.content }}<|end|>
{% endfor %}
{{ '<|assistant|>\\n' if add_generation_prompt else eos_token }}""",
    "prefixed-digits": "{% for m in messages %}<b>{{ m.role }} {{ m.content }}{% endfor %}",
}


@cache
def _program():
    call = Method((torch.zeros(1),))
    return optimized(
        [capture(torch.nn.ReLU(), {"forward": call}, DECOMPOSITIONS)[0].aten], Options()
    )


def artifact_of(extension):
    return Artifact(_program(), Options(name="tokenizer"), extensions=[extension])


def compiled(extension):
    return Compiled(artifact_of(extension).session().run_flat)


@cache
def kind(name):
    """The real tokenizer, its extension and its library."""
    if name in REAL:
        real = AutoTokenizer.from_pretrained(needs.hub_model(REAL[name]))
    else:
        real = wrapped(TRAINED[name](), TEMPLATES.get(name))
    extension = build.extension(real)
    return real, extension, compiled(extension)
