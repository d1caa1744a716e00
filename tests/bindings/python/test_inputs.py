"""What a model takes as an input, and what it refuses."""

import array
import ctypes
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.wheels import Toolbox, assert_matches
from torchferry.bindings.python.elements import DTYPES
from torchferry.bindings.python.tensor import Tensor, view_of

IMAGE = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2)
TORCH_IMAGE = torch.from_numpy(IMAGE)
ONES = dict.fromkeys(["f32", "f64", "i8", "i16", "i32", "i64", "u8", "flag"], (1, 1))


@pytest.fixture(scope="module")
def model(toolbox):
    with toolbox.load(threads=2) as opened:
        yield opened


def shaped(raw) -> memoryview:
    return memoryview(raw).cast("f", IMAGE.shape)


def misaligned() -> np.ndarray:
    return np.frombuffer(b"\0" + IMAGE.tobytes(), np.float32, offset=1).reshape(IMAGE.shape)


def nested_in_itself() -> list:
    rows: list = []
    rows += [rows] * 10
    return rows


ACCEPTED = {
    "numpy": IMAGE,
    "numpy, Fortran order": np.asfortranarray(IMAGE),
    "numpy, transposed": IMAGE.transpose(0, 1, 3, 2),
    "numpy, negative strides": IMAGE[:, ::-1, :, ::-1],
    "numpy, broadcast and read-only": np.broadcast_to(IMAGE[0, 1, 0], IMAGE.shape),
    "numpy, misaligned": misaligned(),
    "torch": TORCH_IMAGE,
    "torch, channels last": TORCH_IMAGE.contiguous(memory_format=torch.channels_last),
    "torch, storage offset": torch.arange(48.0).reshape(2, 3, 2, 4)[1:, :, :, 1::2],
    "torch, needs a gradient": torch.nn.Parameter(TORCH_IMAGE),
    "torch, lazily negated": torch.complex(TORCH_IMAGE, TORCH_IMAGE).conj().imag,
    "memoryview": shaped(bytearray(IMAGE.tobytes())),
    "memoryview of bytes": shaped(IMAGE.tobytes()),
    "memoryview of a part of bytes": shaped(memoryview(bytes(4) + IMAGE.tobytes())[4:]),
    "memoryview, read-only": shaped(bytearray(IMAGE.tobytes())).toreadonly(),
    "memoryview, strided": memoryview(IMAGE[:, ::-1].transpose(0, 1, 3, 2)),
    "list": IMAGE.tolist(),
    "list of integers": IMAGE.astype(int).tolist(),
    "tuples, ranges and numpy scalars": ([[range(2), (np.float32(2), np.int64(3))]] * 3,),
}


@pytest.mark.parametrize("value", ACCEPTED.values(), ids=ACCEPTED)
def test_every_layout_is_read_in_index_order(model, value):
    expected = np.array(value.tolist() if hasattr(value, "tolist") else value) * 2
    assert model.twice(value).tolist() == expected.tolist()


def test_arrays_are_not_copied():
    strided = IMAGE[:, ::-1]
    assert view_of(strided, "float32", IMAGE.shape)[0] == strided.ctypes.data
    for value in (TORCH_IMAGE.transpose(1, 2), memoryview(IMAGE)):
        assert view_of(value, "float32", IMAGE.shape)[0] == IMAGE.ctypes.data


def test_flat_buffers(model):
    reversed_bytes = memoryview(array.array("f", [3, 2, 1]).tobytes()).cast("f")[::-1]
    rows = torch.eye(4)
    eager = Toolbox()(rows, torch.tensor([1.0, 2.0, 3.0]))["scores"]
    for offset in (array.array("f", [1, 2, 3]), reversed_bytes, (ctypes.c_float * 3)(1, 2, 3)):
        assert_matches(model(rows, offset).scores, eager)


def test_a_pillow_picture_is_read_as_rows_of_pixels():
    picture = Image.frombytes("RGB", (2, 1), bytes(range(6)))
    address, dtype, shape, _, _owner = view_of(picture, "uint8", (1, 2, 3))
    assert (dtype, shape, ctypes.string_at(address, 6)) == ("uint8", (1, 2, 3), bytes(range(6)))


REFUSED = {
    "float64": (IMAGE.astype(np.float64), r"float32\[1, 3, 2, 2\], got float64"),
    "int32 of the same width": (IMAGE.view(np.int32), "got int32"),
    "float16": (IMAGE.astype(np.float16), "got float16"),
    "objects": (IMAGE.astype(object), "got elements of type"),
    "big-endian": (IMAGE.astype(">f4"), "got big-endian float32"),
    "big-endian buffer": (memoryview(IMAGE.astype(">f4")), "got big-endian float32"),
    "bfloat16": (TORCH_IMAGE.bfloat16(), "got bfloat16"),
    "meta tensor": (TORCH_IMAGE.to("meta"), "on the CPU"),
    "sparse tensor": (TORCH_IMAGE.to_sparse(), "dense"),
    "missing axis": (IMAGE[0], r"got float32\[3, 2, 2\]"),
    "permuted shape": (IMAGE.reshape(1, 2, 2, 3), r"expected float32\[1, 3, 2, 2\], got"),
    "flat": (array.array("f", range(12)), r'Tensor\(data, \[1, 3, 2, 2\], "float32"\)'),
    "raw bytes": (IMAGE.tobytes(), r'Tensor\(data, \[1, 3, 2, 2\], "float32"\)'),
    "text": ("1 2 3", "got str"),
    "none": (None, "got NoneType"),
    "number": (1.0, r"got float32\[\]"),
    "short row": ([[[[1, 2], [3]]] * 3], "ragged"),
    "number for a row": ([[[[1, 2], 3]] * 3], "ragged"),
    "row for a number": ([[[[1, 2], [3, [4]]]] * 3], "ragged"),
    "text in a list": ([[[[1, 2], [3, "4"]]] * 3], "got str"),
    "arrays in a list": ([[[[np.ones(1)] * 2] * 2] * 3], "got ndarray"),
    "complex": ([[[[1, 2], [3, 4j]]] * 3], "got complex"),
    "list that holds itself": (nested_in_itself(), "nested at most 16"),
}


@pytest.mark.parametrize(("value", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_input_is_named_and_the_model_stays_usable(toolbox, model, value, cause):
    with pytest.raises(toolbox.Error, match=cause) as caught:
        model.twice(value)
    assert isinstance(caught.value, ValueError)
    assert str(caught.value).startswith("image: ")
    assert model.twice(IMAGE).tolist() == (IMAGE * 2).tolist()


def test_lists_keep_each_types_full_range(model):
    lowest = [-3.0e38, -1.0e300, -(2**7), -(2**15), -(2**31), -(2**63), 0, False]
    highest = [0.5, 0.1, 2**7 - 2, 2**15 - 2, 2**31 - 2, 2**63 - 2, 254, np.True_]
    lists = [list(pair) for pair in zip(lowest, highest, strict=True)]
    dtypes = [name for name in DTYPES if "float16" not in name]
    tensors = [
        torch.from_numpy(np.array(pair, dtype)) for pair, dtype in zip(lists, dtypes, strict=True)
    ]
    eager = [tensor.tolist() for tensor in Toolbox().every_type(*tensors)]
    for inputs in (lists, tensors, [memoryview(tensor.numpy()) for tensor in tensors]):
        outputs = model.every_type(*inputs)
        assert [output.tolist() for output in outputs] == eager
        assert [output.dtype for output in outputs] == dtypes
        assert [np.asarray(output).dtype.name for output in outputs] == dtypes


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("f32", 1e39), ("f64", 10**400), ("i8", 128), ("i8", -129), ("i16", 2**15)],
        *[("i32", 2**31), ("i64", 2**63), ("u8", -1), ("u8", np.int64(256)), ("flag", 2)],
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_number_out_of_range_is_refused(model, name, value):
    with pytest.raises(ValueError, match=f"{name}: expected values in the range .* flat index 1"):
        model.every_type(**{**ONES, name: [0, value]})


@pytest.mark.parametrize("name", ["i64", "u8", "flag"])
def test_floats_are_not_rounded_to_integers(model, name):
    with pytest.raises(ValueError, match=f"{name}: expected .*, got float"):
        model.every_type(**{**ONES, name: [0, 1.0]})


def test_a_wider_or_narrower_integer_buffer_is_refused(model):
    with pytest.raises(ValueError, match=r"i32: expected int32\[2\], got int64\[2\]"):
        model.every_type(**{**ONES, "i32": array.array("q", [1, 2])})
    with pytest.raises(ValueError, match=r"i64: expected int64\[2\], got int32\[2\]"):
        model.every_type(**{**ONES, "i64": array.array("i", [1, 2])})


@pytest.mark.parametrize(
    ("scalar", "empty"),
    [
        (1.5, []),
        (np.float32(1.5), np.zeros((0, 3), np.float32)),
        (np.array(1.5, np.float32), memoryview(np.zeros((0, 3), np.float32))),
        (torch.tensor(1.5), torch.zeros(0, 3)),
        (ctypes.c_float(1.5), Tensor(b"", (0, 3), "float32")),
    ],
)
def test_rank_zero_and_no_elements(model, scalar, empty):
    tripled, nothing = model.extremes(scalar, empty)
    assert (tripled.shape, tripled.tolist(), np.asarray(tripled).shape) == ((), 4.5, ())
    assert (nothing.shape, nothing.tolist(), np.asarray(nothing).shape) == ((0, 3), [], (0, 3))


def test_a_size_past_its_bound_is_refused(model):
    with pytest.raises(ValueError, match=r"x: .*got float32\[101, 4\]; n must be from 1 to 100"):
        model(np.zeros((101, 4), np.float32), [0, 0, 0])


@pytest.mark.parametrize("index", [10, -1, 2**32])
def test_an_index_out_of_range_is_refused(model, index):
    with pytest.raises(ValueError, match=str(index)):
        model.lookup([[0, 1, 2], [3, 4, index]])
    ids = torch.tensor([[9, 0, 7], [7, 8, 1]])
    assert_matches(model.lookup(ids), Toolbox().lookup(ids))


@pytest.mark.parametrize(
    "data",
    [
        IMAGE.tobytes(),
        array.array("f", range(12)),
        range(12),
        IMAGE.tolist(),
        np.asfortranarray(IMAGE),
    ],
    ids=lambda data: type(data).__name__,
)
def test_tensor_gives_data_a_shape(model, data):
    assert model.twice(Tensor(data, (1, 3, 2, 2), "float32")).tolist() == (IMAGE * 2).tolist()


@pytest.mark.parametrize(
    ("data", "shape", "dtype", "cause"),
    [
        (bytes(7), [2], "float32", r"expected 2 elements \(8 bytes\)"),
        ([1, 2, 3], [2], "int64", "got 3"),
        (array.array("i", [1, 2]), [2], "float32", "got int32"),
        (array.array("B", range(8)), [2], "float32", "got uint8"),
        (memoryview(np.zeros(8, np.uint8)), [2], "float32", "got uint8"),
        (b"\0\2", [2], "bool", "0 and 1"),
        ([1.5], [1], "int64", "expected integers"),
        ([1], [-1, -1], "int64", "negative"),
        ([1], [1], "uint16", "dtype: expected one of"),
        ("ab", [2], "uint8", "got str"),
    ],
)
def test_tensor_refuses_data_that_does_not_fit(data, shape, dtype, cause):
    with pytest.raises(ValueError, match=cause):
        Tensor(data, shape, dtype)


@pytest.mark.parametrize("shape", [(), (3,), (2, 0, 3), (0, 2), (2, 1, 3)])
def test_tensor_agrees_with_numpy_and_survives_pickling(shape):
    values = np.arange(np.prod(shape, dtype=int), dtype=np.int16).reshape(shape)
    tensor = pickle.loads(pickle.dumps(Tensor(values, shape, "int16")))
    assert (tensor.shape, tensor.dtype, tensor.tolist()) == (shape, "int16", values.tolist())
    assert tensor.data.tolist() == values.ravel().tolist()
