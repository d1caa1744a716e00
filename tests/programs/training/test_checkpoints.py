"""Saving, restoring and failing, here, in a wheel and on iOS."""

import base64
import errno
import json
import math
import os
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import torchferry
from tests.support.oracle import assert_matches
from tests.support.source import Call, run_calls
from tests.support.training import compile_tiny, eager_step, saved, tiny, tiny_batch
from tests.support.wheels import run, unpack
from torchferry.bindings.python.tensor import Tensor
from torchferry.check.rng_replay import library_rng
from torchferry.halves import as_array
from torchferry.programs.training.capture.training_setup import TrainingSetup
from torchferry.programs.training.checkpoint_layout import Layout

BAD_VALUE = 2
HERE = Path(__file__).parent
VERSION_1 = HERE / "version-1.safetensors"
"""Written by the first release. Never write it again."""


@pytest.fixture(scope="module")
def lib():
    return compile_tiny()


@pytest.fixture
def session(lib):
    with lib.session() as opened:
        opened.seed(0)
        steps(opened, range(2))
        yield opened


@pytest.fixture
def path(tmp_path):
    return tmp_path / "état 1.safetensors"


def steps(session, numbers):
    return [session.step(*tiny_batch(number)) for number in numbers]


def in_eager(count):
    """The losses, the model and the optimiser."""
    model, loss_fn, optimizer = tiny()
    with library_rng():
        losses = [eager_step(model, loss_fn, optimizer, *tiny_batch(n)) for n in range(count)]
    return losses, model.eval(), optimizer


def test_restoring_resumes_exactly(lib, session, path):
    session.seed(2**63 - 1)
    session.set_learning_rate(0.3)
    steps(session, [2])
    session.save(path)
    resumed = lib.session(threads=2)
    resumed.restore(str(path))
    assert resumed.steps_taken() == 3
    assert steps(resumed, range(3, 8)) == steps(session, range(3, 8))
    assert saved(resumed) == saved(session)


def contents_of(checkpoint):
    """All of the state: the tensors' bytes, and what the header holds."""
    end = 8 + int.from_bytes(checkpoint[:8], "little")
    metadata = json.loads(checkpoint[8:end])["__metadata__"]
    return checkpoint[end:], {key: text for key, text in metadata.items() if "/" in key}


def test_a_checkpoint_of_version_1_is_restored(session):
    session.restore(VERSION_1)
    assert contents_of(saved(session)) == contents_of(VERSION_1.read_bytes())
    losses, model, _ = in_eager(6)
    assert_matches(steps(session, range(3, 6)), losses[3:])
    x, _ = tiny_batch(9)
    assert_matches(session(x), model(x))


def with_checksum(contents):
    start = contents.index(b'"crc32":"') + 9
    before, after = contents[:start], contents[start + 8 :]
    return b"%s%08x%s" % (before, zlib.crc32(before + after), after)


def test_the_format_is_as_the_manual_says(lib, session, path):
    session.save(path)
    contents = path.read_bytes()
    assert contents == with_checksum(contents)
    assert lib.signature["training"]["checkpoint"] == {"version": 2, "bytes": len(contents)}
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    assert (metadata["torchferry"], metadata["optimizer"]) == ("2", "Adam")
    assert (metadata["betas"], metadata["amsgrad"]) == ("[[0.9,0.999]]", "[false]")
    assert metadata["training/steps"] == "I64[] AgAAAAAAAAA="

    _, model, optimizer = in_eager(2)
    kind, data = metadata["training/exp_avg_sq/4.weight"].split()
    slot = torch.frombuffer(bytearray(base64.b64decode(data)), dtype=torch.float32)
    assert kind == "F32[2,5]"
    assert_matches(slot.view(2, 5), optimizer.state[model[4].weight]["exp_avg_sq"])
    loaded = tiny()[0]
    left = loaded.load_state_dict(safetensors.torch.load_file(path), strict=False)
    assert (left.missing_keys, left.unexpected_keys) == (["0.weight", "0.bias"], [])
    assert_matches(loaded.state_dict(), model.state_dict())


def test_any_damage_is_refused(session, path):
    before, good = saved(session), VERSION_1.read_bytes()
    flipped = [good[:n] + bytes([good[n] ^ 1 << n % 8]) + good[n + 1 :] for n in range(len(good))]
    for bad in (*flipped, *(good[:n] for n in range(len(good))), good + b"\0", good * 2):
        with pytest.raises(torchferry.InputError, match=r"damaged|cut short"):
            session.run_flat("state.restore", [torch.tensor(list(bad), dtype=torch.uint8)])
    for bad in (b"", good[:-1], with_checksum(good[:-4]), with_checksum(good + b"\0")):
        path.write_bytes(bad)
        with pytest.raises(torchferry.InputError, match=r"état 1.*cut short"):
            session.restore(path)
    assert saved(session) == before


def test_foreign_files_are_refused(session, path):
    before, good = saved(session), VERSION_1.read_bytes()
    torch.save(tiny()[0].state_dict(), path)
    foreign = [
        (path.read_bytes(), "no checkpoint of torchferry's"),
        (safetensors.torch.save(tiny()[0].state_dict()), "no checkpoint of torchferry's"),
    ]
    for old, new, cause in [
        (b'"torchferry":"1"', b'"torchferry":"3"', "a later release"),
        (b'"model":"', b'"model":"0', "its tensors differ"),
        (b'"frozen":"', b'"frozen":"0', "the frozen weights differ"),
        (b'"Adam"', b'"AdamW"', "not trained with Adam"),
        (b'4.bias\\":0', b'4.bias\\":1', "other parameter groups"),
        (b"exp_avg_sq/4.bias", b"exp_avg_sq/5.bias", "keeps other state"),
    ]:
        foreign.append((with_checksum(good.replace(old, new)), cause))
    for contents, cause in foreign:
        path.write_bytes(contents)
        with pytest.raises(torchferry.InputError, match=cause):
            session.restore(path)
    with pytest.raises(FileNotFoundError):
        session.restore(path.with_name("absent"))
    assert saved(session) == before


def test_a_library_with_other_options_refuses_the_checkpoint(session, path):
    model, loss_fn, optimizer = tiny()
    optimizer.param_groups[0]["betas"] = 0.5, 0.9
    other = torchferry.compile_training(model, loss_fn, optimizer, tiny_batch(99)).session()
    before = saved(other)
    session.save(path)
    with pytest.raises(torchferry.InputError, match=r"another betas: .* \[\[0.5,0.9\]\]"):
        other.restore(path)
    assert saved(other) == before

    good = saved(session)
    for option in ("amsgrad", "decoupled_weight_decay", "eps", "maximize", "weight_decay"):
        key = f'"{option}":"['.encode()
        path.write_bytes(with_checksum(good.replace(key, key + b"1")))
        with pytest.raises(torchferry.InputError, match=f"another {option}:"):
            session.restore(path)


def test_equal_options_are_equal_however_they_are_spelt():
    def table(**options):
        model, loss_fn, optimizer = tiny()
        optimizer.param_groups[0].update(options)
        setup = TrainingSetup(model, loss_fn, optimizer)
        return Layout(setup, {name: as_array(x) for name, x in setup.state.items()}).table()

    spelt = table(weight_decay=0.0, betas=[np.float64(0.9), 0.999], amsgrad=0, lr=1, foreach=True)
    assert table() == spelt != table(weight_decay=0.1)


def test_frozen_weights_identify_a_model_and_trained_ones_do_not():
    def table(nudged):
        model, loss_fn, optimizer = tiny()
        model.state_dict()[nudged].view(-1)[-1] += 1e-6
        setup = TrainingSetup(model, loss_fn, optimizer)
        return Layout(setup, {name: as_array(x) for name, x in setup.state.items()}).table()

    assert table("4.bias") == table("2.running_mean") != table("0.bias")


def test_a_failed_save_keeps_the_old_file(session, path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*état 1"):
        patch.setattr(os, "fsync", full)
        session.save(path)
    with pytest.raises(FileNotFoundError, match="absent/state"):
        session.save(path.with_name("absent") / "state")
    assert [(one, one.read_bytes()) for one in path.parent.iterdir()] == [(path, b"old")]


def test_saving_keeps_links_and_permissions(session, path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    session.save(link)
    assert link.is_symlink() and path.read_bytes() == saved(session)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failed_step_changes_nothing(session):
    before, (x, y) = saved(session), tiny_batch(2)
    for inputs, targets, cause in [
        (x, y + 2, "targets: expected an index from 0 to 1"),
        (x, y - 2, "targets: expected an index from 0 to 1"),
        (x * math.nan, y, "the loss is not finite"),
        (x, torch.full_like(y, -100), "the loss is not finite"),
        (x[:5], y, "inputs"),
        (x, y.float(), "targets"),
    ]:
        with pytest.raises(torchferry.InputError, match=cause):
            session.step(inputs, targets)
        assert saved(session) == before


def test_a_wheel_trains_without_torch_or_numpy(lib, session, path):
    site = unpack(lib.package("wheel", out=path.parent)[0], path.parent / "site")
    request = {
        "site": str(site),
        "restore": str(VERSION_1),
        "save": str(path),
        "batches": [[one.tolist() for one in tiny_batch(number)] for number in range(3, 6)],
    }
    script = HERE / "use_wheel.py"
    report = json.loads(run(sys.executable, "-I", "-S", "-B", script, input=json.dumps(request)))
    losses, model, _ = in_eager(6)
    assert_matches(torch.tensor(report["losses"]), torch.stack(losses[3:]))
    assert_matches(torch.tensor(report["scores"]), model(tiny_batch(3)[0][:1]))
    assert report["steps"] == [6, 7, 0, 6]
    assert "no checkpoint of torchferry's" in report["refusal"]
    session.restore(path)
    assert session.steps_taken() == 6


def test_the_c_interface_as_the_manual_gives_it(lib, session, tmp_path):
    """From the source package, by gcc with every warning an error."""
    file, (x, y) = np.frombuffer(VERSION_1.read_bytes(), np.uint8), tiny_batch(3)
    calls = [
        ("state.restore", [file]),
        ("state.restore", [file[:-1]]),
        ("step", [x, y + 2]),
        ("set_learning_rate", [np.array(-1.0)]),
        ("state.save", []),
        ("random.seed", [np.array(5)]),
        ("step", [x, y]),
    ]
    folder = lib.package("source", out=tmp_path)[0]
    quickly = "-DCMAKE_BUILD_TYPE=Debug"
    results = run_calls([Call(lib, *call) for call in calls], [folder], tmp_path / "app", quickly)
    assert [result.status for result in results] == [0, BAD_VALUE, BAD_VALUE, BAD_VALUE, 0, 0, 0]
    session.restore(VERSION_1)
    assert results[4].outputs[0].tobytes() == saved(session)
    session.seed(5)
    assert_matches(torch.from_numpy(results[6].outputs[0]), session.step(x, y))


@pytest.mark.parametrize("target", ["ios-arm64", "android-armv7"])
def test_a_short_run_on_other_targets(lib, target):
    batches = [tiny_batch(number) for number in range(10)]
    assert lib.verify(target, inputs=batches, method="step").error < 1e-5


def test_the_only_element_of_a_tensor():
    assert Tensor([2.5], [1, 1], "float32").item() == 2.5
    with pytest.raises(ValueError, match=r"one element, got the shape \[2\]"):
        Tensor([1, 2], [2], "int64").item()
