"""Breaks the compiler inside a worker of the conformance run, a different way for each operator."""

import os
import signal
import threading

from conformance.outcomes import Outcome, Settings, Verdict


def _raises(error):
    def lowering(*_arguments):
        raise error

    return lowering


def check_broken(name):
    import torch

    from conformance import checking, samples
    from torchferry.ir.scalar import load
    from torchferry.lower.table import LOWERINGS, Refusal

    def remembers_the_traced_answer(b, x):
        (sample,) = samples.choose("cos", torch.float32, 1)
        answer = b.constant(sample.traced[0].cos().numpy())
        return b.map(b.shape, lambda at: load(answer, at))

    def drops_alpha(b, left, right, _alpha):
        return adds(b, left, right, 1)

    adds = LOWERINGS["aten.add.Tensor"]
    overload, lowering = {
        "add": ("add.Tensor", drops_alpha),
        "cos": ("cos.default", remembers_the_traced_answer),
        "tan": ("tan.default", _raises(KeyError("a slip"))),
        "exp": ("exp.default", _raises(Refusal("a *good* | reason"))),
    }[name]
    LOWERINGS[f"aten.{overload}"] = lowering
    return checking.check(name, Settings(samples=1 if name == "cos" else 5))


def check_unruly(name):
    if name == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "hangs":
        threading.Event().wait()
    return Outcome(name, Verdict.passed)
