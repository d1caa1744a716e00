"""A back end of opt_einsum for logarithms, with which Pyro sums out enumerated sites in a check.

Pyro's own multiplies exponentials, which underflow where the data are far from the latents.
"""

import math

import torch
from pyro.ops.einsum.util import Tensordot
from torch import Tensor


def transpose(operand: Tensor, axes: tuple[int, ...]) -> Tensor:
    return operand.permute(*axes)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    inputs, output = equation.split("->")
    summed = "".join(sorted(set(inputs) - set(output) - {","}))
    joint = torch.zeros((), dtype=operands[0].dtype)
    for own, operand in zip(inputs.split(","), operands, strict=True):
        ordered = operand.permute([own.index(x) for x in output + summed if x in own])
        joint = joint + ordered[tuple(slice(None) if x in own else None for x in output + summed)]
    if not summed:
        return joint
    joint = joint.flatten(len(output))
    is_impossible = (joint == -math.inf).all(-1)  # logsumexp's gradient would be NaN
    mass = joint.masked_fill(is_impossible[..., None], 0).logsumexp(-1)
    return mass.masked_fill(is_impossible, -math.inf)


tensordot = Tensordot(einsum)
