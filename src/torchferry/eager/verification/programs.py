"""Ordinary PyTorch code which, between them, reaches every entry of the native library.

Sizes are odd, so that vector loops have remainders. Each program returns what it has computed.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, linalg, nn, special
from torch.nn import functional

_ACTIVATIONS = """
    relu hardtanh leaky_relu elu gelu silu mish hardswish hardsigmoid sigmoid tanh logsigmoid
    softplus softshrink hardshrink
"""
_OF_ANY_NUMBER = """
    erf erfc erfcx log_ndtr gammaln digamma airy_ai bessel_j0 bessel_j1 i0 i1 i0e i1e
"""
_OF_POSITIVE_NUMBERS = """
    gammaln bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0
    scaled_modified_bessel_k1
"""
_POLYNOMIALS = """
    chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v chebyshev_polynomial_w
    hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p
"""


def _normal(*shape: int, seed: int = 0) -> Tensor:
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return torch.from_numpy(values).to(torch.get_default_dtype())


def _both_ways(function: Callable[..., Any], *inputs: Tensor) -> list[Tensor]:
    """Its result, and the gradients of its inputs and parameters."""
    leaves = [one.detach().requires_grad_() for one in inputs]
    parameters = list(function.parameters()) if isinstance(function, nn.Module) else []
    for seed, parameter in enumerate(parameters):
        parameter.data = _normal(*parameter.shape, seed=seed) / 4
    result = function(*leaves)
    result = result[0] if isinstance(result, tuple) else result
    gradients = torch.autograd.grad(result, leaves + parameters, _normal(*result.shape, seed=1))
    return [result.detach(), *gradients]


def products() -> list[Any]:
    return [
        _both_ways(torch.matmul, _normal(67, 83), _normal(83, 71)),  # large enough for Accelerate
        _both_ways(nn.Linear(131, 65), _normal(33, 131)),
        _both_ways(torch.matmul, _normal(3, 1, 19, 37), _normal(2, 21, 37).mT),
        _both_ways(nn.Linear(301, 45), _normal(1, 301)),
        _both_ways(torch.matmul, _normal(45, 301), _normal(301)),
        _both_ways(torch.bmm, _normal(50, 3, 5), _normal(50, 5, 2)),
    ]


def convolutions() -> list[Any]:
    layers = (
        nn.Conv2d(6, 19, 3, padding=1),
        nn.Conv2d(6, 17, 1),
        nn.Conv2d(6, 4, (3, 2), stride=2, dilation=(1, 2), groups=2),
        nn.Conv2d(6, 6, 3, padding=1, groups=6),
        nn.Conv2d(6, 6, 5, stride=2, padding=2, groups=6),
        nn.ConvTranspose2d(6, 5, 3, stride=2),
    )
    return [
        *(_both_ways(layer, image) for layer in layers for image in _images(6)),
        *(_both_ways(nn.Conv2d(21, 21, 3, padding=1, groups=21), x) for x in _images(21)),
        _both_ways(nn.Conv1d(3, 5, 4), _normal(2, 3, 37)),
        _both_ways(nn.Conv3d(2, 3, 2), _normal(1, 2, 4, 5, 6)),
    ]


def _images(channels: int) -> tuple[Tensor, Tensor]:
    image = _normal(2, channels, 9, 11)
    return image, image.contiguous(memory_format=torch.channels_last)


def attention() -> list[Any]:
    inputs = _normal(2, 3, 21, 20), _normal(2, 3, 35, 20), _normal(2, 3, 35, 20, seed=1)
    options: list[dict[str, Any]] = [{}, {"is_causal": True}, {"attn_mask": _normal(21, 35) > -1}]
    attend = functional.scaled_dot_product_attention
    return [_both_ways(functools.partial(attend, **one), *inputs) for one in options]


def layers() -> list[Any]:
    chosen = (
        nn.BatchNorm2d(18),
        nn.BatchNorm2d(18).eval(),
        nn.GroupNorm(3, 18),
        nn.LayerNorm([9, 11]),
        nn.RMSNorm(11),
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(3, 2, 1),
        nn.AdaptiveAvgPool2d((4, 3)),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        *(kind(dim) for kind in (nn.Softmax, nn.LogSoftmax) for dim in (1, 3)),
    )
    return [_both_ways(layer, image) for layer in chosen for image in _images(18)]


def activations() -> list[Any]:
    functions = [getattr(functional, name) for name in _ACTIVATIONS.split()]
    functions.append(functools.partial(functional.gelu, approximate="tanh"))
    functions.append(nn.Threshold(0.5, -1))
    return [_both_ways(function, 3 * _normal(75)) for function in functions]


def recurrent_layers() -> list[Any]:
    chosen = (
        nn.LSTM(5, 19, bidirectional=True),
        nn.GRU(5, 19),
        nn.RNN(5, 19),
        nn.RNN(5, 19, nonlinearity="relu"),
    )
    return [_both_ways(layer, _normal(4, 3, 5)) for layer in chosen]


def special_functions() -> list[Any]:
    x = 3 * _normal(75)
    positive, other, share = x.abs(), _normal(75, seed=1).abs(), x.sigmoid()
    return [
        *(getattr(special, name)(x) for name in _OF_ANY_NUMBER.split()),
        *(getattr(special, name)(positive) for name in _OF_POSITIVE_NUMBERS.split()),
        *(getattr(special, name)(x / 3, 5) for name in _POLYNOMIALS.split()),
        special.erfinv(2 * share - 1),
        special.ndtri(share),
        special.polygamma(2, positive),
        special.zeta(1.5 + other, positive),
        special.gammainc(other, positive),
        special.gammaincc(other, positive),
    ]


def linear_algebra() -> list[Any]:
    square, targets = _normal(3, 13, 13), _normal(2, 3, 13, 5)
    definite = square @ square.mT + torch.eye(13)
    return [
        _both_ways(lambda matrix: linalg.cholesky(matrix + matrix.mT), definite),
        _both_ways(linalg.solve, square, targets),
        *linalg.lu(_normal(2, 9, 7)),
        linalg.ldl_solve(*linalg.ldl_factor(square + square.mT), targets[0]),
    ]


def samplers() -> list[Any]:
    torch.manual_seed(0)
    positive, share = 0.1 + 20 * _normal(75) ** 2, _normal(75).sigmoid()
    fills = "uniform_ normal_ log_normal_ exponential_ cauchy_"
    return [
        *(getattr(torch.empty(size), name)() for name in fills.split() for size in (7, 701)),
        torch.empty(75).geometric_(0.3),
        torch.bernoulli(share),
        functional.dropout(positive),
        torch.randint(1000, (75,)),
        torch.randint(2**40, (75,)),
        torch.randperm(75),
        torch.multinomial(positive.view(3, 25), 9, replacement=True),
        torch.poisson(positive),
        torch.binomial(10 * positive.ceil(), share),
        _both_ways(lambda shape: torch.distributions.Gamma(shape, 1).rsample(), positive),
        _both_ways(lambda shape: torch.distributions.Dirichlet(shape).rsample(), positive),
    ]


LIKE_PYTORCH = (
    products,
    convolutions,
    attention,
    layers,
    activations,
    recurrent_layers,
    linear_algebra,
)
"""Those whose results PyTorch can check. Its Airy and Bessel functions have too few digits."""


def run_all() -> None:
    for dtype in (torch.float32, torch.float64):
        torch.set_default_dtype(dtype)
        for program in (*LIKE_PYTORCH, special_functions, samplers):
            program()
