"""Random programs of views, in-place writes and autograd behave as they do on PyTorch."""

import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.eager import assert_same, seeded

VIEWS = {
    "select": lambda x, i, j: x.select(i % x.dim(), j % x.shape[i % x.dim()]),
    "slice": lambda x, i, j: x[..., i % 2 :: 1 + j % 2],
    "narrow": lambda x, i, j: x.narrow(0, i % len(x), 1),
    "transpose": lambda x, i, j: x.transpose(i % x.dim(), j % x.dim()),
    "view": lambda x, i, j: x.view(-1),
    "reshape": lambda x, i, j: x.reshape(1 + i % 3, -1),
    "unsqueeze": lambda x, i, j: x.unsqueeze(i % (x.dim() + 1)),
    "squeeze": lambda x, i, j: x.squeeze(),
    "expand": lambda x, i, j: x.expand(2, *x.shape),
    "diagonal": lambda x, i, j: x.diagonal(i % 3 - 1),
    "unfold": lambda x, i, j: x.unfold(-1, 2, 1),
    "unbind": lambda x, i, j: x.unbind(0)[i % len(x)],
    "detach": lambda x, i, j: x.detach(),
    "data": lambda x, i, j: x.data,
}
FUNCTIONS = {
    "clone": lambda x, y, i: x.clone(),
    "add": lambda x, y, i: x + y,
    "mul": lambda x, y, i: x * y,
    "scale": lambda x, y, i: x * 0.5,
    "sin": lambda x, y, i: x.sin(),
    "exp": lambda x, y, i: x.sin().exp(),
    "sum": lambda x, y, i: x.sum(-1),
    "index": lambda x, y, i: x[torch.tensor([0, i % len(x), 0])],
    "cat": lambda x, y, i: torch.cat([x, y]),
    "where": lambda x, y, i: torch.where(x > 0.123, x, y),
}
WRITES = {
    "add_": lambda x, y, i: x.add_(y),
    "mul_": lambda x, y, i: x.mul_(y),
    "scale_": lambda x, y, i: x.mul_(0.5),
    "sin_": lambda x, y, i: x.sin_(),
    "exp_": lambda x, y, i: x.sin_().exp_(),
    "copy_": lambda x, y, i: x.copy_(y),
    "zero_": lambda x, y, i: x.zero_(),
    "masked_fill_": lambda x, y, i: x.masked_fill_(y > 0.123, 2.0),
    "set_row": lambda x, y, i: x.__setitem__(i % len(x), y[0]),
    "set_rows": lambda x, y, i: x.__setitem__(torch.tensor([i % len(x)]), y[:1]),
    "accumulate": lambda x, y, i: x.index_put_((torch.tensor([0, 0]),), y[0], accumulate=True),
}
SMALL = st.integers(0, 11)
NAMES = st.sampled_from([*VIEWS, *FUNCTIONS, *WRITES, *WRITES])
STEPS = st.tuples(NAMES, SMALL, SMALL, SMALL, st.integers(0, 11).map(lambda n: n < 11))


def run(program):
    leaves = [seeded(3, 4, seed=n, dtype="float64", requires_grad=True) for n in range(2)]
    tensors = [*leaves, seeded(3, 4, dtype="float64"), leaves[0] * 1, leaves[1] + 1]
    refused = None
    for at, (name, back, i, j, with_grad) in enumerate(program):
        x = tensors[-1 - back % len(tensors)]
        if not x.dim() or not x.numel():
            continue
        is_expanded = any(n > 1 and not step for n, step in zip(x.shape, x.stride(), strict=True))
        if name in WRITES and (is_expanded or any(step[0] == "unfold" for step in program[:at])):
            continue  # what a write to overlapping elements leaves is undefined
        try:
            # A copy, since PyTorch refuses some operands that overlap the target.
            y = tensors[j % len(tensors)].reshape(-1)
            y = torch.cat([y, x.detach().reshape(-1)])[: x.numel()].view(x.shape)
            if name in VIEWS:
                tensors.append(VIEWS[name](x, i, j))
            elif name in FUNCTIONS:
                with torch.set_grad_enabled(with_grad):
                    tensors.append(FUNCTIONS[name](x, y, i))
            else:
                # PyTorch mistakes some views for leaves until it is asked for their history.
                x.grad_fn  # noqa: B018
                with torch.set_grad_enabled(with_grad):
                    WRITES[name](x, y, i)
        except (RuntimeError, IndexError):
            refused = at
            break
    seen = {"refused": refused, "values": [x.detach().clone() for x in tensors]}
    if refused is not None:
        return seen
    try:
        seen["tracked"] = [(x.requires_grad, x.is_leaf) for x in tensors]
        loss = sum((x * seeded(*x.shape, seed=7, dtype="float64")).sum() for x in tensors)
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        seen["first"] = [grad.detach().contiguous() for grad in first]
        (sum((grad * leaf).sum() for grad, leaf in zip(first, leaves, strict=True))).backward()
        seen["second"] = [leaf.grad for leaf in leaves]
    except RuntimeError as error:
        seen["stale"] = "inplace" in str(error)
    return seen


@example([("unbind", 2, 0, 0, True), ("set_rows", 3, 0, 0, True)])
@settings(max_examples=400)
@given(st.lists(STEPS, min_size=1, max_size=10))
def test_a_random_program_gives_pytorchs_values_gradients_and_refusals(program):
    assert_same(run, program)
