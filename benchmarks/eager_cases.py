"""What benchmarks/eager.py times. It runs unchanged on either torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import eager_networks as networks
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Tensors = dict[str, Tensor]
Step = Callable[[], list[Tensor]]
"""Does the timed work once, and returns tensors that must be the same on both torches."""


class Case(Protocol):
    title: str

    def tensors(self) -> Tensors:
        """The weights and data, which PyTorch makes for both."""

    def step(self, tensors: Tensors) -> Step: ...


@dataclass(frozen=True)
class Inference:
    title: str
    network: Callable[[], nn.Module]
    batch: Callable[[], Tensor]

    def tensors(self) -> Tensors:
        """Uncalibrated, the batch norms would shrink the output to nothing."""
        model = self.network()
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = None
                nn.init.uniform_(module.bias, 0, 1)
        with torch.no_grad():
            model(torch.cat([self.batch() for _ in range(2)]))
        return {**model.state_dict(), "batch": self.batch()}

    def loaded(self, tensors: Tensors) -> tuple[nn.Module, Tensor]:
        model, state = self.network(), dict(tensors)
        batch = state.pop("batch")
        model.load_state_dict(state)
        return model, batch

    def step(self, tensors: Tensors) -> Step:
        model, batch = self.loaded(tensors)
        model.eval()
        return torch.no_grad()(lambda: [model(batch)])


@dataclass(frozen=True)
class Training(Inference):
    optimizer: Callable[..., torch.optim.Optimizer]

    def step(self, tensors: Tensors) -> Step:
        """The losses of two steps without dropout are compared; the second needs every gradient."""
        model, batch = self.loaded(tensors)
        optimizer, targets = self.optimizer(model.parameters()), torch.arange(len(batch))

        def train() -> Tensor:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(batch), targets)
            loss.backward()
            optimizer.step()
            return loss.detach()

        for module in model.modules():
            module.training = not isinstance(module, nn.Dropout | nn.MultiheadAttention)
        losses = [train(), train()]
        model.train()
        return lambda: (train(), losses)[1]


@dataclass(frozen=True)
class Bayesian:
    """Pyro is imported late, so that the other cases' processes do without it."""

    title: str
    model: str
    method: str

    def tensors(self) -> Tensors:
        import eager_pyro

        return eager_pyro.DATA[self.model]()

    def step(self, tensors: Tensors) -> Step:
        import eager_pyro

        return getattr(eager_pyro, self.method)(partial(getattr(eager_pyro, self.model), **tensors))


def _images(count: int) -> Callable[[], Tensor]:
    return lambda: torch.randn(count, 3, 224, 224)


def _tokens(count: int, length: int) -> Callable[[], Tensor]:
    return lambda: torch.randint(networks.CLASSES, (count, length))


_SGD, _ADAM = partial(torch.optim.SGD, lr=1e-4, momentum=0.9), partial(torch.optim.Adam, lr=1e-4)
CASES: dict[str, Case] = {
    "resnet": Inference("ResNet-18, batch 1", networks.resnet18, _images(1)),
    "resnet-step": Training("ResNet-18, SGD, batch 4", networks.resnet18, _images(4), _SGD),
    "mobilenet": Inference("MobileNetV3-L, batch 1", networks.mobilenet_v3_large, _images(1)),
    "mobilenet-step": Training(
        "MobileNetV3-L, SGD, batch 4", networks.mobilenet_v3_large, _images(4), _SGD
    ),
    "transformer": Inference("Transformer, 128 tokens", networks.Transformer, _tokens(1, 128)),
    "transformer-step": Training(
        "Transformer, Adam, 8 x 64 tokens", networks.Transformer, _tokens(8, 64), _ADAM
    ),
    "svi-schools": Bayesian("SVI step, eight schools", "schools", "svi"),
    "svi-logistic": Bayesian("SVI step, logistic regression", "logistic", "svi"),
    "svi-mixture": Bayesian("SVI step, enumerated mixture", "mixture", "enumerating_svi"),
    "gradient-schools": Bayesian("NUTS gradient, eight schools", "schools", "gradient"),
    "gradient-logistic": Bayesian("NUTS gradient, logistic regression", "logistic", "gradient"),
    "nuts-schools": Bayesian("NUTS chain, eight schools", "schools", "nuts"),
    "nuts-logistic": Bayesian("NUTS chain, logistic regression", "logistic", "nuts"),
}


def load(path: Path, threads: int) -> Callable[[Any], list[np.ndarray]]:
    """The file is named after its case."""
    torch.set_num_threads(threads)
    step = CASES[path.stem].step(torch.load(path))
    return lambda _inputs: [tensor.numpy() for tensor in step()]
