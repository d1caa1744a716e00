"""A language model whose next logits are a row of a table, so that tests can dictate its words."""

import torch

from torchferry.api.pipeline import Recipe, build
from torchferry.artifact.options import Options
from torchferry.capture.export import Method, capture
from torchferry.check.eager import EagerChecker
from torchferry.lower import DECOMPOSITIONS
from torchferry.programs.llm.compile import extensions
from torchferry.programs.llm.session import LlmSession


class Scripted(torch.nn.Module):
    """The logits after n tokens are `rows[n - 1]`, plus `echo` at a checksum of the cache."""

    def __init__(self, vocabulary, context):
        super().__init__()
        self.register_buffer("rows", torch.zeros(context, vocabulary))
        self.register_buffer("echo", torch.zeros(()))
        self.register_buffer("cache", torch.zeros(context, dtype=torch.int64))
        self.register_buffer("tokens_run", torch.zeros((), dtype=torch.int64))

    def forward(self, ids, start):
        context, vocabulary = self.rows.shape
        places, end = torch.arange(context), start + ids.shape[0]
        self.cache.index_copy_(0, start + torch.arange(ids.shape[0]), ids)
        self.tokens_run += ids.shape[0]
        checksum = (self.cache * (places + 1) * (places < end)).sum() % vocabulary
        row = self.rows.index_select(0, end[None] - 1)[0]
        return row + self.echo * (torch.arange(vocabulary) == checksum)

    def script(self, rows, echo):
        self.rows.copy_(rows)
        self.echo.copy_(echo)
        return echo + 0

    def work(self):
        return self.tokens_run + 0


def compile_scripted(vocabulary, context, chunk, eos=(), text=None, name="scripted", **more):
    model = Scripted(vocabulary, context)
    n = torch.export.Dim("n", min=1, max=chunk)
    methods = {
        "forward": Method((torch.tensor([1, 2]), torch.tensor(0)), None, ({0: n}, None)),
        "script": Method((torch.randn(context, vocabulary), torch.tensor(1.0))),
        "work": Method(()),
    }
    captured = capture(model, methods, DECOMPOSITIONS)
    facts = {"context": context, "chunk": chunk, "vocabulary": vocabulary, "eos": list(eos), **more}
    recipe = Recipe(
        methods=captured,
        extensions=extensions(facts, text),
        checker=EagerChecker(captured),
        session=LlmSession,
    )
    return build(recipe, Options(name=name, weights="file"))
