"""Promotion, subscripts, construction, subclasses and the NumPy bridge."""

import itertools
import operator
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.eager import assert_same, assert_same_error, on_ours, raised_on_ours, seeded

DTYPES = "bool uint8 int8 int32 int64 float16 bfloat16 float32 float64 complex64"


def attempt(function, *args):
    try:
        return function(*args)
    except (RuntimeError, TypeError, IndexError, ValueError):
        return "refused"


@pytest.mark.parametrize("name", ["add", "mul", "truediv", "floordiv", "mod", "pow", "eq", "imul"])
def test_operands_of_any_two_types_promote_as_in_pytorch(name):
    def program():
        kinds = [getattr(torch, each) for each in DTYPES.split()]
        operands = [torch.tensor(data).to(kind) for kind in kinds for data in ([3, 1], 2)]
        results = {}
        for a, b in itertools.product(operands, [*operands, True, 2, 0.5, np.float64(2)]):
            has = {getattr(it, "dtype", None) for it in (a, b)}
            if torch.complex64 in has and has & {torch.float16, torch.bfloat16}:
                continue  # complex32
            if name == "pow" and torch.result_type(a, b) == torch.bool:
                continue
            results[repr((a.dtype, a.dim(), b))] = attempt(getattr(operator, name), a.clone(), b)
        return results

    assert_same(program)


ITEMS = st.one_of(
    st.integers(-3, 2),
    st.builds(slice, *[st.none() | st.integers(-4, 4)] * 2, st.none() | st.integers(1, 2)),
    st.sampled_from([None, ..., True, [0, 1], [[1], [0]], [True, False, True], "0-d", "mask"]),
)


@given(st.lists(ITEMS, max_size=4).filter(lambda items: items.count(...) < 2))
def test_a_subscript_reads_writes_and_differentiates_as_in_pytorch(items):
    def program():
        x = seeded(3, 3, 3, requires_grad=True)
        made = {"0-d": torch.tensor(1), "mask": seeded(3, 3) > 0}
        index = tuple(made[it] if isinstance(it, str) else it for it in items)
        read = attempt(x.__getitem__, index)
        if isinstance(read, str):
            return read
        y, value = x * 1, seeded(requires_grad=True)
        y[index] = value
        ((y * y).sum() + (read * seeded(*read.shape)).sum()).backward()
        return read.contiguous(), read._base is x, y, x.grad, value.grad

    assert_same(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda: torch.tensor([[1, 2.5], [True, 4]]),
        lambda: torch.tensor([np.float64(1), 2.0]),
        lambda: torch.tensor([torch.tensor(1), torch.tensor([2.0])]),
        lambda: torch.tensor([[], []]),
        lambda: torch.tensor(range(3)),
        lambda: torch.tensor([np.arange(2), np.arange(2)]),
        lambda: torch.tensor([2**63 - 1, -1]),
        lambda: torch.tensor([1.7, -1.7], dtype=torch.int16),
        lambda: torch.tensor(np.arange(6.0).reshape(2, 3).T),
        lambda: torch.tensor([1 / 3, float("nan"), 3e38]).bfloat16().float(),
        lambda: (torch.Tensor([1, 2]), torch.Tensor(2, 3).shape, torch.LongTensor([1.5])),
        lambda: (isinstance(seeded(1), torch.FloatTensor), seeded(1).type(torch.IntTensor).type()),
        lambda: (torch.arange(0, 1, 0.1), torch.arange(5, 0, -2), torch.arange(2.5)),
        lambda: [repr(torch.finfo(it)) for it in (torch.float32, torch.bfloat16, torch.half)],
        lambda: (repr((1,) + seeded(2, 3).shape[1:] + (4,)), seeded(2, 3).shape[:1].numel()),  # noqa: RUF005
        lambda: (f"{seeded():.3f}", [0, 1, 2][torch.tensor(1)], 2 in torch.arange(3)),
        lambda: seeded(2, 3).sum(axis=1, keepdims=True),
        lambda: torch.add(seeded(2), 1, out=torch.empty(0)),
        lambda: seeded(2, 3, 4, 5).to(memory_format=torch.channels_last).exp().stride(),
        lambda: seeded(3).expand(2, 3).double().stride(),
        lambda: (seeded(4, 5)[1:, 2].storage_offset(), seeded(3)[None].stride()),
        lambda: torch.full((2_000_000, 2), 0.1).sum(0),
        lambda: (seeded(3) * np.arange(3.0), np.exp(seeded(3)), np.float32(2) * seeded(3)),
        lambda: torch.tensor([0.1], dtype=torch.bfloat16) == 0.1,
        lambda: torch.ones(3, dtype=torch.uint8) * -1,
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_it_gives_what_pytorch_gives(program):
    assert_same(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda: torch.tensor([[1, 2], [3]]),
        lambda: torch.tensor("text"),
        lambda: torch.tensor([300], dtype=torch.uint8),
        lambda: torch.from_numpy(np.arange(3)[::-1]),
        lambda: torch.exp(1.0),
        lambda: seeded(2) + seeded(3),
        lambda: seeded(2) + "text",
        lambda: seeded(2)[::-1],
        lambda: seeded(2)[torch.tensor([2])],
        lambda: seeded(2)[torch.tensor([0.0])],
        lambda: seeded(2, 3).t().view(-1),
        lambda: seeded(4).view(-2, 2),
        lambda: seeded(4).as_strided((5,), (1,)),
        lambda: torch.arange(3).div_(2),
        lambda: torch.arange(3) // 0,
        lambda: bool(seeded(2)),
        lambda: seeded(2).sum(1),
    ],
)
def test_it_refuses_what_pytorch_refuses(program):
    assert_same_error(program)


def test_a_write_through_a_conjugate_is_refused_and_not_lost():
    for write in (lambda z: z.mul_(2), lambda z: z[0].zero_(), lambda z: z.real.add_(1)):
        raised = raised_on_ours(lambda write: write((seeded(2) + 1j).conj()), write)
        assert "read-only" in raised.message
    assert_same(lambda: (seeded(2) + 1j).conj().resolve_conj().mul_(2))


def test_numpy_shares_memory_both_ways():
    def program():
        array = np.zeros((4, 3), np.float32)
        tensor = torch.from_numpy(array[1:, ::2])
        tensor += 1
        tensor.numpy()[0] = 5
        torch.as_tensor(array)[0, 1] = 7
        torch.tensor(array).zero_()
        return array, tensor.storage_offset(), np.from_dlpack(tensor)

    assert_same(program)


def test_overflow_is_silent_and_numpys_own_settings_stay():
    def program():
        with warnings.catch_warnings(), np.errstate(all="raise"):
            warnings.simplefilter("error")
            x = torch.zeros(1, requires_grad=True)
            (x.log() / x).backward()
            return np.geterr()["divide"], x.grad.isinf().item() or x.grad.isnan().item()

    assert on_ours(program) == ("raise", True)


def test_subclasses_and_other_overriders_are_called():
    def program():
        calls = []

        class Logged(torch.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                calls.append(func.__name__.strip("_"))
                return super().__torch_function__(func, types, args, kwargs)

        class Duck:
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return func.__name__.strip("_")

        plain = seeded(2, 2, requires_grad=True)
        ducks = torch.mul(plain, Duck()), torch.cat([plain, Duck()])
        x = plain.as_subclass(Logged)
        results = [torch.exp(x), plain + x, x[0], torch.stack([plain, x]), *x.max(0)]
        seen = list(calls)
        results[0].sum().backward()
        parameter = torch.nn.Parameter(seeded(2))
        kinds = [type(it).__name__ for it in (*results, parameter, parameter * 2, parameter.data)]
        return ducks, seen, kinds, plain.grad

    assert_same(program)
