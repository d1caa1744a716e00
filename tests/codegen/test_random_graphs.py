"""Seeded random programs over odd and dynamic sizes, against eager."""

import contextlib
import random

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_runs_like

STEPS = 24
MOST_ELEMENTS = 40_000


def written_in_place(x, axis):
    x = x.clone()
    x.select(axis, 0).mul_(0.5)
    x.transpose(0, axis)[::2] += 1
    return x


def view_step(choose, x, fixed):
    axis, other = choose.randrange(x.dim()), choose.randrange(x.dim())
    order = choose.sample(range(x.dim()), x.dim())
    steps = [
        lambda x: x.permute(order),
        lambda x: x.flatten(min(axis, other), max(axis, other)),
        lambda x: x.unsqueeze(axis).expand(*x.shape[:axis], 3, *x.shape[axis:]),
        lambda x: x.flip(axis),
        lambda x: x.select(axis, -1),
        lambda x: torch.cat([x, x.tanh()], axis),
        lambda x: F.pad(x, (0, 0) * (x.dim() - 1 - axis) + (1, 2)),
        lambda x: x.transpose(axis, other).reshape(x.shape),
    ]
    if fixed[axis]:
        factor = choose.choice([n for n in range(1, x.shape[axis] + 1) if x.shape[axis] % n == 0])
        steps += [
            lambda x: x.unflatten(axis, (factor, -1)),
            lambda x: x.transpose(0, axis)[factor // 2 :: 2],
            lambda x: x.unfold(axis, factor, 2),
        ]
    if fixed[axis] and fixed[0]:
        steps.append(lambda x: written_in_place(x, axis))
    return choose.choice(steps)


def arithmetic_step(choose, x, fixed):
    axis = choose.randrange(x.dim())
    shape = [
        n if is_fixed and choose.random() < 0.5 else 1
        for n, is_fixed in zip(x.shape, fixed, strict=True)
    ]
    constant = torch.randn(shape)
    return choose.choice(
        [
            lambda x: x * constant,
            lambda x: x + constant,
            lambda x: x.clamp(-1, 2),
            F.leaky_relu,
            F.silu,
            lambda x: x.mean(axis),
            lambda x: x.amax(axis, keepdim=True) * 0.5 + x,
            lambda x: x.softmax(axis) + x,
            lambda x: x.cumsum(axis) / x.shape[axis],
        ]
    )


def product_step(choose, x, fixed):
    width = choose.choice([1, 5, 16, 19])
    steps = [lambda x: x @ x.transpose(-1, -2) / x.shape[-1]]
    if fixed[-1]:
        matrix, bias = torch.randn(width, x.shape[-1]) / x.shape[-1] ** 0.5, torch.randn(width)
        steps += [lambda x: F.linear(x, matrix, bias), lambda x: F.linear(x, matrix) @ matrix + x]
        if x.dim() > 1:
            steps.append(lambda x: F.scaled_dot_product_attention(x.tanh(), x.tanh(), x))
    if x.dim() in (3, 4) and fixed[1]:
        channels, convolve = x.shape[1], F.conv1d if x.dim() == 3 else F.conv2d
        groups, taps = choose.choice([1, channels]), [choose.choice([1, 3])] * (x.dim() - 2)
        weight = torch.randn(channels if groups > 1 else width, channels // groups, *taps)
        weight /= weight[0].numel() ** 0.5
        steps += [lambda x: convolve(x, weight, padding=taps[0] // 2, groups=groups)] * 4
    return choose.choice(steps)


def random_program(seed, shapes):
    """Grows a program on inputs of two shapes at once, which shows the sizes that are fixed."""
    choose, steps = random.Random(seed), []
    values = [[torch.randn(shape)] for shape in shapes]
    while len(steps) < STEPS:
        source = max(0, len(steps) - choose.choice([0, 0, 0, 1, 3]))
        small, large = (column[source] for column in values)
        peers = [
            number
            for number, pair in enumerate(zip(*values, strict=True))
            if [x.shape for x in pair] == [small.shape, large.shape] and number != source
        ]
        if peers and choose.random() < 0.3:
            step, sources = torch.add, [source, choose.choice(peers)]
        else:
            fixed = [a == b for a, b in zip(small.shape, large.shape, strict=True)]
            family = choose.choice([view_step, arithmetic_step, product_step])
            step, sources = family(choose, small, fixed), [source]
        with contextlib.suppress(IndexError):  # a step that needs more dimensions
            results = [step(*(column[number] for number in sources)) for column in values]
            if 1 <= results[1].dim() <= 5 and results[1].numel() <= MOST_ELEMENTS:
                steps.append((step, sources))
                for column, result in zip(values, results, strict=True):
                    column.append(result)
    read = {number for _, sources in steps for number in sources}

    def program(x):
        computed = [x]
        for step, sources in steps:
            computed.append(step(*(computed[number] for number in sources)))
        return [value for number, value in enumerate(computed) if number not in read]

    return program


@pytest.mark.parametrize("seed", range(8))
def test_random_program(seed):
    choose = random.Random(seed)
    shape = [choose.choice([1, 2]), choose.choice([3, 17]), 6, 5]
    axis = choose.choice([0, 2, 3]) if seed % 2 else None

    def sized(n):
        return [n if number == axis else extent for number, extent in enumerate(shape)]

    program = random_program(seed, [sized(4), sized(11)])
    dims = None if axis is None else ({axis: Dim.DYNAMIC(max=11)},)
    lib = torchferry.compile(program, (torch.randn(sized(4)),), dynamic_shapes=dims)
    for n in (2, 7, 11):
        assert_runs_like(lib, program, torch.randn(sized(n)))
