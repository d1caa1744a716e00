"""Core ATen, and the products and norms that models seldom call."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support.oracle import assert_runs_like, compile_and_compare
from torchferry.lower import DECOMPOSITIONS
from torchferry.lower.table import LOWERINGS

aten = torch.ops.aten
ALL = [True, True, True]


def test_products_with_an_addend():
    def model(left, right, addend, weight):
        scales = {"beta": -2, "alpha": 3}
        unusable = addend * math.nan
        return {
            "addmv": torch.addmv(addend[:, 0], left[0], right[0, :, 0], **scales),
            "addmv, broadcast": torch.addmv(addend[0, 0], left[0], right[0, :, 0]),
            "addmv, beta=0": torch.addmv(unusable[:, 0], left[0], right[0, :, 0], beta=0),
            "addbmm": torch.addbmm(addend, left, right, **scales),
            "addbmm, beta=0": torch.addbmm(unusable[0], left, right, beta=0),
            "addbmm, integers": torch.addbmm(addend.long(), left.long(), right.long(), **scales),
            "bilinear": F.bilinear(
                left, addend.expand(left.shape[0], 5, 19), weight, addend[0, :2]
            ),
        }

    def arguments(batch):
        shapes = (batch, 5, 7), (batch, 7, 19), (5, 19), (2, 7, 19)
        return tuple(torch.randn(shape) * 3 for shape in shapes)

    shapes = (*[{0: torch.export.Dim("n", min=1, max=4)}] * 2, None, None)
    lib = torchferry.compile(model, arguments(3), dynamic_shapes=shapes)
    for batch in (1, 4):
        assert_runs_like(lib, model, *arguments(batch))


def test_batch_statistics_at_any_batch_size():
    def model(x, mean, variance, weight):
        mean, variance = mean.clone(), variance.clone()
        first = F.batch_norm(x, mean, variance, weight, None, True, 0.3, 0.1)
        second = F.instance_norm(x, mean, variance, None, weight, True, 0.6)
        third = aten._native_batch_norm_legit(x, weight, weight, mean, variance, True, 0.2, 0.1)
        return first, second, third, mean, variance

    def arguments(batch):
        return torch.randn(batch, 3, 5) + 2, torch.randn(3), torch.rand(3), torch.randn(3)

    shapes = ({0: torch.export.Dim("n", min=1, max=9)}, None, None, None)
    lib = torchferry.compile(model, arguments(4), dynamic_shapes=shapes)
    for batch in (1, 2, 9):
        assert_runs_like(lib, model, *arguments(batch))


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(3), nn.Dropout()], ids=str)
def test_layers_in_training_mode_are_still_refused(layer):
    with pytest.raises(torchferry.UnsupportedError, match=r"model\.eval\(\)"):
        torchferry.compile(layer, (torch.randn(4, 3),))


def _norm_gradients(x, gradient, weight):
    _, mean, factor = aten.native_group_norm(x, weight, weight, 2, 4, 30, 2, 0.1)
    group = aten.native_group_norm_backward(gradient, x, mean, factor, weight, 2, 4, 30, 2, ALL)
    row = x[0, 0, 0]
    _, mean, factor = aten.native_layer_norm(x, [6], row, row, 0.1)
    return group, aten.native_layer_norm_backward(gradient, x, [6], mean, factor, row, row, ALL)


def _embedding_gradients(x, gradient, weight):
    indices = x[..., 0].abs().long().clamp(max=3)
    return [aten.embedding_dense_backward(gradient, indices, 5, 1, by) for by in (False, True)]


def _sizes(x, gradient, weight):
    part = _dense(x)[1, :, 1:]
    facts = aten.sym_numel(part), aten.sym_size(part, 1), aten.sym_stride(part, 0)
    return x * sum(facts) + aten.sym_storage_offset(part) + aten.sym_is_contiguous(part)


def _dense(x):
    return x.clone(memory_format=torch.contiguous_format)


def _batch_norm(x, gradient, weight):
    running = weight.clone(), weight.abs()
    return aten._native_batch_norm_legit(x, weight, None, *running, True, 0.2, 0.1), running


# Each has no row in the table of lowerings, so a call has to show that it compiles.
INDIRECT = {
    "native_group_norm_backward native_layer_norm_backward": _norm_gradients,
    "embedding_dense_backward": _embedding_gradients,
    "sym_numel sym_size.int sym_stride.int sym_storage_offset sym_is_contiguous": _sizes,
    "_native_batch_norm_legit": _batch_norm,
    "_local_scalar_dense": lambda x, g, w: x * w[0].item(),
    "_fft_r2c _fft_c2r": lambda x, g, w: torch.fft.irfft(torch.fft.rfft(x)[..., 1:]),
    "adaptive_avg_pool1d": lambda x, g, w: aten.adaptive_avg_pool1d(x[0], [4]),
    "avg_pool1d": lambda x, g, w: aten.avg_pool1d(x[0], [3], [2], [1], True, False),
    "as_strided": lambda x, g, w: _dense(x).as_strided((3, 4), (7, 2), 5),
    "atan2.out": lambda x, g, w: torch.atan2(x, g, out=torch.empty_like(x)),
    "fill.Scalar": lambda x, g, w: x + aten.fill(g, 2),
    "var.dim": lambda x, g, w: aten.var.dim(x, [1], False, True),
    "resize_": lambda x, g, w: _dense(x).resize_(3, 7),
}


def test_core_operators_that_are_rewritten_before_lowering():
    def model(*args):
        return {names: function(*args) for names, function in INDIRECT.items()}

    compile_and_compare(model, lambda: (*(torch.randn(2, 2, 4, 5, 6) * 2), torch.randn(4)))


def _core_operators():
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace == "aten":
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(aten, packet), overload or "default")
            if torch.Tag.core in operator.tags:
                yield name, str(operator)


def test_every_core_operator_is_covered():
    core = dict(_core_operators())
    assert len(core) > 180
    called = {name for names in INDIRECT for name in names.split()}
    tabled = {name for name, key in core.items() if key in LOWERINGS or DECOMPOSITIONS.get(key)}
    assert not core.keys() - tabled - called


def test_dropout_that_draws_nothing():
    def model(x):
        return aten.native_dropout(x, 0.5, False), aten.native_dropout(x, 0.0, True)

    compile_and_compare(model, lambda: (torch.randn(4, 5),))
