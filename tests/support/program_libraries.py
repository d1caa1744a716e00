"""One small library of each special kind, for the tests of every binding."""

from functools import cache

import pyro
import pyro.distributions as dist
import torch
from torch import nn
from torch.export import Dim

import torchferry
from tests.support import llm_models
from tests.support.pyro import linear
from tests.support.tokenizer_kinds import byte_level, wrapped

AWKWARD_SITE = "gr\xf6\xdfe \"'$x}\\ %s 猫"
AWKWARD_PARAM = 'μ "of" $it'
CONTEXT, CHUNK = 64, 8
_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
GRID_MEANS = 10 * torch.arange(6.0).view(2, 3)


def _model(x, wall, y=None):
    pyro.sample(AWKWARD_SITE, dist.Normal(GRID_MEANS, 1.0).to_event(2))
    linear.model(x, wall, y)


def _guide(x, wall, y=None):
    loc = pyro.param(AWKWARD_PARAM, GRID_MEANS + 1)
    pyro.sample(AWKWARD_SITE, dist.Normal(loc, 1.0).to_event(2))
    linear.guide(x, wall, y)


@cache
def pyro_library():
    """`linear.model` and its guide, with a 2 x 3 site that keeps its prior around GRID_MEANS.

    It takes `linear.data(columns=3)` with up to 100 rows.
    """
    rows = {0: Dim("n", min=0, max=100)}
    example = tuple(linear.data(seed=0, rows=7, columns=3))
    return torchferry.compile_pyro(_model, example, "bayes", (rows, None, rows), _guide)


def training_batch(seed, rows=8):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(rows, 4, generator=generator)
    return inputs, inputs[:, :3].argmax(1)


@cache
def training_library():
    """It has dropout and two parameter groups, and takes a `training_batch` of 8 rows."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Dropout(0.2), nn.Linear(16, 3))
    groups = [{"params": model[0].parameters()}, {"params": model[3].parameters(), "lr": 0.02}]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    example = training_batch(0)
    return torchferry.compile_training(model, nn.CrossEntropyLoss(), optimizer, example, "learner")


@cache
def language_library(quantize=None):
    """A random Llama with a byte-level tokenizer, whose tokens include parts of characters."""
    tokenizer = wrapped(byte_level(), _TEMPLATE)
    sizes = {"vocab_size": len(tokenizer), "num_hidden_layers": 1}
    model = llm_models.tiny("llama", eos_token_id=tokenizer.eos_token_id, **sizes)
    defaults = {"top_k": 2000, "top_p": 0.98, "repetition_penalty": 1.1, "max_new_tokens": 40}
    vars(model.generation_config).update(defaults, stop_strings=["never"])
    return torchferry.compile_llm(
        model, CONTEXT, quantize, name="talker", tokenizer=tokenizer, chunk=CHUNK
    )
