"""Puts a photograph in place of a made-up picture.

On noise, a vision model has no clear answer, and its activations have none of their usual outliers.
"""

import torch
from torch import Tensor, fx

from torchferry import vision
from torchferry.aten import AtenMethod

_LEAST_SIDE = 32
_MOST_CORRELATION_OF_NOISE = 0.2


def _is_noise(planes: Tensor) -> bool:
    """Or flat. Takes [..., height, width]."""
    centred = planes.double() - planes.double().mean((-2, -1), keepdim=True)
    along = (centred[..., 1:] * centred[..., :-1]).sum()
    return bool(along <= _MOST_CORRELATION_OF_NOISE * centred.square().sum())


def _bounded(method: AtenMethod, size: int | torch.SymInt, wanted: int) -> int | None:
    bounds = None if isinstance(size, int) else method.sizes.get(size.node.expr)
    return min(max(wanted, bounds.least), bounds.most) if bounds else None


def _pixels(method: AtenMethod, node: fx.Node, example: Tensor) -> Tensor:
    """Like uint8 [..., height, width, 3 or 4], and at the photograph's own size if that may be."""
    sizes, sides = node.meta["val"].shape[-3:-1], list(example.shape[-3:-1])
    if len(method.inputs) == 1 and not method.guards and str(sizes[0]) != str(sizes[1]):
        wanted = vision.photograph().shape
        sides = [
            _bounded(method, n, w) or own for n, w, own in zip(sizes, wanted, sides, strict=False)
        ]
    photo = vision.photograph(*sides)
    opaque = torch.nn.functional.pad(photo, (0, example.shape[-1] - 3), value=255)
    return opaque.expand(*example.shape[:-3], -1, -1, -1).contiguous()


def _planes(example: Tensor) -> Tensor:
    """Like [..., 3, height, width]. How the model wants it scaled is not known, so each plane gets
    the example's own numbers, arranged as the photograph."""
    photo = vision.photograph(*example.shape[-2:]).permute(2, 0, 1)
    if example.min() == example.max():
        levels = photo / 255 if example.is_floating_point() else photo
        return levels.to(example.dtype).expand_as(example).contiguous()
    ranks = photo.flatten(1).argsort(stable=True).argsort()
    return (
        example.flatten(-2)
        .sort()
        .values.gather(-1, ranks.expand_as(example.flatten(-2)))
        .reshape(example.shape)
    )


def natural_calls(method: AtenMethod, examples: list[Tensor]) -> list[list[Tensor]]:
    """The calls to judge a method on: the examples, the same with photographs, or both."""
    preprocesses = any("resize_pixels" in str(node.target) for node in method.graph.nodes)
    call, is_made_up = list(examples), False
    for at, (node, x) in enumerate(zip(method.inputs.values(), examples, strict=True)):
        if x.dim() not in (3, 4) or not x.numel():
            continue
        is_bytes = x.dtype == torch.uint8
        if (
            is_bytes
            and x.shape[-1] in (3, 4)
            and (preprocesses or min(x.shape[-3:-1]) >= _LEAST_SIDE)
        ):
            is_stock = torch.equal(x.flatten(), vision.Preprocess.example().flatten())
            if (is_fake := is_stock or _is_noise(x.movedim(-1, -3))) or preprocesses:
                call[at], is_made_up = _pixels(method, node, x), is_made_up or is_fake
        elif (
            x.shape[-3] == 3
            and min(x.shape[-2:]) >= _LEAST_SIDE
            and (is_bytes or x.is_floating_point())
            and _is_noise(x)
        ):
            call[at], is_made_up = _planes(x), True
    if all(new is old for new, old in zip(call, examples, strict=True)):
        return [examples]
    return [call] if is_made_up else [examples, call]
