"""`--input`: what it accepts, and the examples that it makes."""

import pytest
import torch

from torchferry.cli.input_specs import Bounds, InputSpec, make_examples, parse
from torchferry.errors import UsageError


@pytest.mark.parametrize(
    ("text", "dtype", "shape"),
    [
        ("float32[1,3,224,224]", "float32", (1, 3, 224, 224)),
        ("  Float32 [ 1 , 3 ] ", "float32", (1, 3)),
        ("torch.long(4,)", "int64", (4,)),
        ("f64[]", "float64", ()),
        ("1x3x224x224", None, (1, 3, 224, 224)),
        ("1 X 3 X 8", None, (1, 3, 8)),
        ("1\u00d73*8", None, (1, 3, 8)),
        ("1 3 8", None, (1, 3, 8)),
        ("1, 3, 8", None, (1, 3, 8)),
        ("(16,)", None, (16,)),
        ("16", None, (16,)),
        ("torch.Size([1, 3])", None, (1, 3)),
        ("'f32[1x3]'", "float32", (1, 3)),
        ("FP16:1x3", "float16", (1, 3)),
        ("half 1 3", "float16", (1, 3)),
        ("1x3xbf16", "bfloat16", (1, 3)),
        ("[1,3] long", "int64", (1, 3)),
        ("n<=8x3x32 <= max <= 64xn", None, ("n", 3, "max", "n")),
        ("f32[x <= 8]", "float32", ("x",)),
        ("u8[2]", "uint8", (2,)),
        ("INT64[1, N <= 512]", "int64", (1, "n")),
    ],
)
def test_spellings(text, dtype, shape):
    assert parse([text]).inputs == (InputSpec(dtype, shape),)


def test_a_size_is_bounded_once_and_shared():
    specs = parse(["int64[1,n]", "bool[n<=512, 32<=h<=64]"])
    assert specs.sizes == {"n": Bounds(1, 512), "h": Bounds(32, 64)}
    (ids, mask), (ids_axes, mask_axes) = make_examples(specs, ())
    assert ids.shape[1] == mask.shape[0] > 1
    assert 32 <= mask.shape[1] <= 64
    assert ids_axes[1] is mask_axes[0]
    assert (mask_axes[1].min, mask_axes[1].max) == (32, 64)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("float32", "upper bound|write it as"),
        ("f32[1,3", "write it as"),
        ("1x3x", "is not a size"),
        ("complex64[2]", "type must be one of"),
        ("float32[-1,3]", "'-1' is not a size"),
        ("float32[1,,3]", "'' is not a size"),
        ("float32[1.5]", "is not a size"),
        ("float32[n<8]", "is not a size"),
        ("float32[n]", "needs an upper bound"),
        ("float32[n<=1]", "must be above 1"),
        ("float32[9<=n<=4]", "must be above 9"),
        ("float32[n<=4,n<=5]", "other bounds"),
        ("float32[100000,100000]", "more than"),
        ("pixels.npy", "after MODEL"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(UsageError, match=message):
        parse([text])


def test_examples_are_seeded_and_leave_the_global_generator_alone():
    specs, state = parse(["float32[4]", "float32[4]", "int64[50]"]), torch.get_rng_state()
    args, dynamic_shapes = make_examples(specs, ())
    assert dynamic_shapes is None
    assert not torch.equal(args[0], args[1])
    assert set(args[2].tolist()) == {0, 1}
    torch.testing.assert_close(args, make_examples(specs, ())[0], rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


def test_integers_come_from_the_models_own_example():
    (ids,), _ = make_examples(parse(["int32[1,5]"]), [torch.tensor([[7, 90, 3]])])
    assert (ids.dtype, ids.tolist()) == (torch.int32, [[7, 90, 3, 7, 90]])


def test_a_missing_type_is_that_of_the_models_own_example():
    args, _ = make_examples(parse(["1x5", "2"]), [torch.tensor([[7]])])
    assert [x.dtype for x in args] == [torch.int64, torch.float32]
