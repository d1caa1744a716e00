"""A package's `Tensor` as a number and as a sequence, against PyTorch's own."""

import json
import math
import operator

import numpy as np
import pytest
import torch

from tests.support.wheels import interpreter, run, unpack
from torchferry.bindings.python.tensor import Tensor

CUBE = torch.arange(24).view(2, 3, 4) - 7
ROW = torch.tensor([0.1, -2.5, 0.0, 3.0])
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


def ours(value):
    if not isinstance(value, torch.Tensor):
        return value
    return Tensor(value.tolist(), value.shape, str(value.dtype).removeprefix("torch."))


def assert_same(found, expected):
    assert (found.shape, f"torch.{found.dtype}") == (expected.shape, str(expected.dtype))
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_one_element_is_a_number(shape):
    no, one, half = Tensor([0], shape, "bool"), Tensor([1], shape, "int64"), ours(torch.tensor(2.5))
    assert (bool(no), bool(one), int(half), float(one)) == (False, True, 2, 1.0)
    assert one == 1
    assert not one != 1  # noqa: SIM202
    assert ("ab"[one], {1: "found"}[one], list(range(one))) == ("b", "found", [0])
    assert (f"{half:.2f} {half} {one:03d}", complex(half)) == ("2.50 2.5 001", 2.5)
    assert (round(half), math.floor(half), math.ceil(half), math.trunc(-half)) == (2, 2, 3, -2)
    assert bytes(one) == (1).to_bytes(8, "little")
    with pytest.raises(TypeError, match="expected an integer"):
        "abc"[half]


@pytest.mark.parametrize("size", [0, 2])
@pytest.mark.parametrize("use", [bool, int, float, operator.index, round, hash, "{:d}".format])
def test_no_other_count_is(size, use):
    with pytest.raises((TypeError, ValueError), match="expected one element"):
        use(Tensor([1] * size, [size], "int64"))


@pytest.mark.parametrize("name", [*COMPARISONS, "add", "sub", "mul", "truediv", "floordiv", "mod"])
def test_operators_broadcast_as_eager(name):
    function, column = getattr(operator, name), torch.tensor([[2.0], [0.1], [-4.0]])
    pairs = [(ROW, 0.1), (ROW, column), (ROW.double(), 0.1), (ROW[:0], column), (2, column)]
    pairs += [(CUBE.float(), column), (CUBE.to(torch.uint8), 2.0)]
    if name in COMPARISONS:
        pairs += [(ROW.half(), 0.1), (ROW.bfloat16(), 0.1), (ROW, 1e300), (CUBE, 2)]
    elif name != "truediv":
        pairs += [(CUBE, -3), (CUBE, torch.tensor([[2], [3], [-5]]))]
    for a, b in pairs:
        assert_same(function(ours(a), ours(b)), function(a, b))


def test_masks_signs_and_powers():
    row, cube = ours(ROW), ours(CUBE)
    assert_same((row > 0) & ~(row == 3) | (row < -1), (ROW > 0) & ~(ROW == 3) | (ROW < -1))
    assert_same(abs(-row) ** 2, abs(-ROW) ** 2)
    assert_same(~cube ^ 5 << cube[1, 0], ~CUBE ^ 5 << CUBE[1, 0])
    assert_same(divmod(cube, 5)[1], CUBE % 5)
    assert ((row > 0).any(), (row > 0).all(), (row == ROW.tolist()).all()) == (True, False, True)


def test_integers_neither_wrap_nor_lose_digits():
    assert sum(Tensor([200, 100], [2], "uint8")).item() == 300
    assert sum(ours(ROW) > 0).item() == 2
    assert (Tensor([2**40 + 1], [], "int64") / 1).item() == 2**40 + 1
    with pytest.raises(ValueError, match="range of int64"):
        Tensor([2**62], [], "int64") * 2


def test_other_operands(toolbox):
    row = ours(ROW)
    for same in ROW, ROW.numpy(), toolbox.Tensor(ROW.tolist(), [4], "float32"):
        assert (row == same).tolist() == [True] * 4
    assert (np.float32(2) * row).tolist() == (ROW * 2).tolist()
    assert (row == "text", row != None) == (False, True)  # noqa: E711
    with pytest.raises(ValueError, match="do not broadcast"):
        operator.add(row, [1, 2])


@pytest.mark.parametrize(
    "key",
    [
        *(0, -1, (1, 2), (1, -1, 3), slice(1, None), (slice(None), slice(0, 3, 2)), slice(2, 1)),
        *(..., (..., 1), (None, 0, ..., None), (), [1, 0, 1], (0, slice(None), [3, 0])),
        *(torch.tensor(1), torch.tensor([1]), torch.tensor([False, True]), np.int64(1)),
    ],
    ids=repr,
)
def test_indexing_as_eager(key):
    for dtype in torch.int16, torch.bfloat16:
        assert_same(ours(CUBE.to(dtype))[ours(key)], CUBE.to(dtype)[key])


@pytest.mark.parametrize("key", [2, -3, (0, 0, 0, 0), [True], ([0], [0]), 1.0, True, "a", [[0]]])
def test_wrong_indices(key):
    with pytest.raises((IndexError, TypeError)):
        ours(CUBE)[key]


def test_it_is_a_sequence_of_its_rows():
    row, cube = ours(ROW), ours(CUBE)
    assert (len(cube), [each.tolist() for each in cube]) == (2, CUBE.tolist())
    assert list(reversed(row)) == list(row[::-1]) == [3, 0, -2.5, 0.1]
    assert (max(row), sorted(row)[0], max(range(4), key=row.__getitem__)) == (3, -2.5, 3)
    assert [x in row for x in (0.1, 0.2, "a", row[1])] == [True, False, False, True]
    assert [x in cube for x in (16, [1, 2, 3, 4], [1, 2, 3, 9], [1])] == [True, True, False, False]
    assert_same(Tensor([cube[1], cube[0]], CUBE.shape, "int64"), CUBE.flip(0))
    assert np.array(list(row)).tolist() == np.asarray(row).tolist() == ROW.tolist()
    for use in len, iter:
        with pytest.raises(TypeError, match="no length"):
            use(row[0])


def test_outputs_on_the_oldest_python(toolbox_wheel, toolbox, tmp_path):
    program = (
        "import toolbox; m = toolbox.load(); out = m([[1, 2, 3, 4]], [0, 0, 0]);"
        "row = out.scores[0]; best = row[out.index];"
        "print(int(bool(best == max(row))), int(out.index), (row - best).tolist(), sep=',')"
    )
    printed = run(interpreter("3.9"), "-c", program, cwd=unpack(toolbox_wheel, tmp_path))
    scores = np.asarray(toolbox.load()([[1, 2, 3, 4]], [0, 0, 0]).scores)[0]
    assert json.loads(f"[{printed}]") == [1, scores.argmax(), (scores - scores.max()).tolist()]
