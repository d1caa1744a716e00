"""Checkpoints and pickles, exchanged with real PyTorch."""

import argparse
import copy
import io
import os
import pickle
import zipfile
from collections import Counter, OrderedDict

import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, on_ours, raised_on_ours, seeded

DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64
complex64 complex128"""
FORMATS = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


def saved(value, is_zip=True, **options):
    torch.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip, **options)
    return file.getvalue()


def loaded(data, **options):
    return torch.load(io.BytesIO(data), **options)


def everything():
    base = torch.arange(24.0).reshape(2, 3, 4)
    named = torch.ones(2, requires_grad=True)
    named.label = "mine"
    return {
        "dtypes": [base.to(getattr(torch, name)) for name in DTYPES.split()],
        "views": [base, base[1, :, ::2], base.permute(2, 0, 1), base[0, 0, 1].expand(2, 2)],
        "small": [torch.tensor(2.5), torch.zeros(0, 3), torch.zeros(0, dtype=torch.int32)],
        "parameters": [torch.nn.Parameter(base + 1), torch.nn.Parameter(base + 2, False)],
        "named": named,
        "plain": [
            torch.Size([2]),
            torch.device("cpu"),
            torch.int8,
            {1},
            b"\xff",
            1j,
            Counter("aa"),
        ],
    }


def observed(value):
    value["views"][0].add_(1)  # its views must follow
    return {
        **value,
        "plain": repr(value["plain"]),
        "places": [(each.stride(), each.storage_offset()) for each in value["views"]],
        "classes": [type(each).__name__ for each in value["parameters"]],
        "label": value["named"].label,
    }


@FORMATS
def test_pytorchs_checkpoint_loads(is_zip):
    value = everything()
    if not is_zip:  # PyTorch cannot read these back itself
        del value["dtypes"][2:5]
    assert_same(lambda data: observed(loaded(data)), saved(value, is_zip))


def test_pytorch_loads_our_checkpoint():
    ours = observed(loaded(on_ours(lambda: saved(everything()))))
    expected = observed(everything())
    for key in "plain", "places", "classes", "label":
        assert ours.pop(key) == expected.pop(key)
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)
    assert [each.requires_grad for each in ours["parameters"]] == [True, False]


def test_pickles_and_the_legacy_format_go_both_ways():
    x = seeded(3, 4).T
    assert_same(pickle.loads, pickle.dumps([x, torch.nn.Parameter(x)]))
    assert torch.equal(pickle.loads(on_ours(lambda x: pickle.dumps(x), x)), x)
    assert torch.equal(loaded(on_ours(saved, x, False)), x)


def test_lazily_conjugated_views_load_with_their_values():
    z = torch.tensor([1 + 2j, 3 - 1j]).conj()
    assert_same(lambda data: loaded(data).tolist(), saved(z))
    assert_same(lambda data: loaded(data).tolist(), saved(z.imag))


def network():
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))


def step(model, optimizer, x):
    optimizer.zero_grad()
    model(x)[:, :2].sub(x[:, :2]).pow(2).sum().backward()
    optimizer.step()


def resumed(data, x):
    checkpoint, model = loaded(data), network()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    assert checkpoint["model"]._metadata["1"] == {"version": 2}
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    step(model, optimizer, x)
    return dict(model.state_dict())


def test_training_resumes_on_the_other_torch():
    def started(x):
        model = network()
        step(model, optimizer := torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), x)
        return saved({"model": model.state_dict(), "optimizer": optimizer.state_dict()})

    x = seeded(5, 3)
    assert_same(resumed, started(x), x)
    assert_same(resumed, on_ours(started, x), x)


@FORMATS
def test_a_whole_module_needs_trust(is_zip):
    x = seeded(5, 3)
    for data in saved(network(), is_zip), on_ours(lambda: saved(network(), is_zip)):
        assert_same(lambda data: loaded(data, weights_only=False).eval()(x), data)
        assert_same_error(loaded, data)


def test_safe_globals_allow_a_class_while_they_last():
    def load(data):
        with torch.serialization.safe_globals([argparse.Namespace]):
            value = loaded(data).rate
        with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace"):
            loaded(data)
        return value

    assert_same(load, saved(argparse.Namespace(rate=torch.ones(2))))


def edited(data, change):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(".pkl") else old.read(name))
    return file.getvalue()


def test_a_gpu_checkpoint_needs_map_location():
    data = edited(saved(seeded(3)), lambda text: text.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0"))
    assert "map_location" in raised_on_ours(loaded, data).message
    for where in "cpu", torch.device("cpu"), {"cuda:0": "cpu"}, lambda storage, _: storage:
        assert_same(loaded, data, map_location=where)


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def test_weights_only_runs_no_code(tmp_path):
    data = saved(Call(os.mkdir, (str(tmp_path / "made"),)))
    assert "Unsupported global" in raised_on_ours(loaded, data).message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "value",
    [
        Call(torch.Tensor, (10,)),
        Call(bytearray, (10,)),
        Call(*torch.ones(2).__reduce_ex__(2), (None, {"_dtype": torch.float64})),
        Call(*torch.ones(2).__reduce_ex__(2), None, None, iter([(0, 5.0)])),
        Call(OrderedDict, (), {"update": torch.Tensor}),
    ],
)
def test_weights_only_refuses_to_misuse_what_it_allows(value):
    assert "Weights only load failed" in raised_on_ours(loaded, saved(value)).message


def test_a_tensors_attributes_cannot_change_its_dtype():
    x = torch.ones(2)
    x._dtype = torch.float64
    assert on_ours(lambda data: str(loaded(data).dtype), saved(x)) == "torch.float32"


@pytest.mark.parametrize(
    "place",
    [(1, (4,), (1,)), (0, (3,), (2,)), (-1, (2,), (1,)), (3, (2,), (-1,)), (0, (5,), (2**62,))],
)
def test_a_view_outside_its_storage_is_refused(place):
    rebuild, (storage, *_) = torch.ones(4).__reduce_ex__(2)
    data = saved(Call(rebuild, (storage, *place, False, OrderedDict())))
    assert "stride" in assert_same_error(loaded, data).message


@FORMATS
def test_no_truncated_checkpoint_loads(is_zip):
    def load_each(data):
        for length in range(0, len(data), 7):
            with pytest.raises(
                (RuntimeError, pickle.UnpicklingError, EOFError), match="checkpoint"
            ):
                loaded(data[:length])

    on_ours(load_each, saved({"a": seeded(9), "b": seeded(2)}, is_zip))


def test_damaged_and_foreign_files_are_named():
    data = saved(x := seeded(9))
    flipped = data.replace(x.numpy().tobytes(), (-x).numpy().tobytes())
    assert "damaged" in raised_on_ours(loaded, flipped).message
    assert "not a PyTorch checkpoint" in raised_on_ours(loaded, b"<html>404</html>").message
    sparse = raised_on_ours(loaded, saved(x.to_sparse()))
    assert "_rebuild_sparse_tensor is not implemented" in sparse.message


def test_a_failed_save_leaves_the_old_file(tmp_path):
    def fail_twice(path):
        from unittest import mock

        torch.save(torch.ones(2), path)
        with pytest.raises((pickle.PicklingError, AttributeError)):
            torch.save([torch.zeros(2), lambda: 0], path)
        full = mock.patch("zipfile._ZipWriteFile.write", side_effect=OSError("disk full"))
        with full, pytest.raises(OSError, match="disk full"):
            torch.save(torch.zeros(2), path)

    on_ours(fail_twice, path := tmp_path / "model.pt")
    assert list(tmp_path.iterdir()) == [path]
    assert torch.load(path).tolist() == [1, 1]


def test_a_mapped_checkpoint_is_private(tmp_path):
    def change(path):
        value = torch.load(path, mmap=True)
        return value[1].add_(1), value[1].untyped_storage().nbytes(), torch.load(path)

    on_ours(lambda path: torch.save([torch.ones(3), torch.ones(5)], path), tmp_path / "a.pt")
    assert_same(change, tmp_path / "a.pt")


def test_a_deep_copy_keeps_sharing_gradients_and_classes():
    def copies():
        class Tagged(torch.Tensor):
            def new_empty(self, size):
                return torch.empty(size).as_subclass(Tagged)

        base, leaf = torch.arange(6.0), torch.ones(2, requires_grad=True)
        tagged = torch.ones(1).as_subclass(Tagged)
        leaf.grad, tagged.tags = torch.full((2,), 3.0), ["a"]
        whole, part, new_leaf, new = copy.deepcopy([base, base[1::2], leaf, tagged])
        whole.mul_(2), new.tags.append("b"), new_leaf.grad.add_(1)
        return base, part, new_leaf, leaf.grad, new_leaf.grad, type(new).__name__, tagged.tags

    assert_same(copies)
    assert_same_error(lambda x: copy.deepcopy(x * 2), seeded(2, requires_grad=True))


def test_safetensors_go_both_ways(tmp_path):
    def write(path):
        from safetensors.torch import save_file

        save_file({"a": seeded(2, 3), "b": seeded(4).bfloat16()}, path)

    def read(path):
        from safetensors.torch import load_file

        return dict(sorted(load_file(path).items()))

    write(tmp_path / "real"), on_ours(write, tmp_path / "ours")
    assert (tmp_path / "real").read_bytes() == (tmp_path / "ours").read_bytes()
    assert_same(read, tmp_path / "real")
