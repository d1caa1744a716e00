"""Comparison with eager PyTorch, written apart from the product's own."""

import numpy as np
import torch
from torch.utils import _pytree as pytree

import torchferry


def assert_matches(got, expected, label=""):
    got_leaves, got_spec = pytree.tree_flatten_with_path(got)
    expected_leaves, expected_spec = pytree.tree_flatten(expected)
    assert got_spec == expected_spec
    for (path, ours), theirs in zip(got_leaves, expected_leaves, strict=True):
        where = f"{label}{pytree.keystr(path)}"
        if not isinstance(theirs, torch.Tensor):
            assert (type(ours), ours) == (type(theirs), theirs), where
            continue
        ours, theirs = ours.numpy(), theirs.numpy(force=True)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        if theirs.dtype.kind in "fc":
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * largest, err_msg=where)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=where)


def assert_runs_like(lib, model, /, *args, **kwargs):
    """On the fastest kernels and the portable ones; the thread count may not change a bit."""
    with torch.no_grad():
        expected = model(*args, **kwargs)
    single = lib.session(threads=1)(*args, **kwargs)
    assert_matches(single, expected, "one thread")
    assert_matches(lib.session(portable=True)(*args, **kwargs), expected, "portable")
    shared = lib.session(threads=3)(*args, **kwargs)
    torch.testing.assert_close(shared, single, rtol=0, atol=0, equal_nan=True)


def compile_and_compare(model, make_args, **options):
    """Trace on one draw of the arguments, and compare on another."""
    lib = torchferry.compile(model, make_args(), **options)
    assert_runs_like(lib, model, *make_args())
    return lib


def assert_right_on_other_processors(lib):
    """Those whose kernels this machine may never choose."""
    assert lib.verify("linux-arm64").isa == "neon"
    assert lib.verify("android-armv7").isa == "neon"
    assert lib.verify("linux-x86_64", cpu="Haswell").isa == "avx2"


class Each(torch.nn.ModuleList):
    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self, inputs, strict=True)]


def randomise_norms(model):
    """Fresh norms are the identity, and would hide a dropped statistic."""
    for module in model.modules():
        if "Norm" in type(module).__name__:
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                if tensor.is_floating_point():
                    low = 0.5 if name in ("weight", "running_var") else -1
                    tensor.data.uniform_(low, 1.5)
    return model.eval()
