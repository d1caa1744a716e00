"""The interface of a generated package."""

import copy
import gc
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import torchferry
from tests.support.wheels import AWKWARD_TEXT, LABELS, Toolbox, assert_matches, perceptron

X, OFFSET = torch.linspace(-3, 2, 28).reshape(7, 4).cos(), torch.tensor([0.1, -0.4, 0.2])


def test_inputs_go_by_position_or_by_name(toolbox):
    model, eager = toolbox.load(), Toolbox()(X, OFFSET)
    for outputs in (
        model(X, OFFSET),
        model(X, offset=OFFSET),
        model(offset=OFFSET, x=X),
        model.forward(X, OFFSET),
    ):
        assert_matches(outputs[0], eager["scores"])
        assert_matches(outputs[1], eager["index"])


def test_outputs_answer_by_position_attribute_and_key(toolbox):
    outputs = toolbox.load()(X, OFFSET)
    scores, index = outputs
    assert isinstance(outputs, tuple)
    assert scores is outputs.scores is outputs["scores"]
    assert index is outputs.index is outputs["index"] is outputs[-1]
    assert copy.deepcopy(outputs).scores.tolist() == scores.tolist()
    with pytest.raises(KeyError, match="scores, index"):
        outputs["logits"]


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((X,), {}, r"expected 2 inputs \(x, offset\), got 1"),
        ((X, OFFSET, X), {}, r"expected 2 inputs \(x, offset\), got 3"),
        ((), {"x": X}, "not given input 'offset'"),
        ((X, OFFSET), {"x": X}, "input 'x' twice"),
        ((X,), {"shift": OFFSET}, "no input named 'shift'"),
    ],
)
def test_wrong_arguments(toolbox, args, kwargs, cause):
    with pytest.raises(toolbox.Error, match=f"forward.*{cause}") as caught:
        toolbox.load()(*args, **kwargs)
    assert isinstance(caught.value, TypeError)
    assert isinstance(caught.value, ValueError)


def test_an_output_is_shared_with_numpy_and_outlives_all_else(toolbox):
    with toolbox.load() as model:
        tensor = model.accumulate([1, 2, 3])
        values = np.asarray(tensor)
        values[0] = 9
        assert tensor.tolist() == [9, 3, 4]
        del tensor
        later = [model.accumulate([5, 5, 5]) for _ in range(10)]
    gc.collect()
    assert values.tolist() == [9, 3, 4]
    assert later[0].tolist() == [7, 8, 9]


def test_each_load_has_its_own_state_until_reset(toolbox):
    first, second = toolbox.load(), toolbox.load()
    totals = [first.accumulate([1, 2, 3]).tolist() for _ in range(3)]
    assert totals == [[2, 3, 4], [3, 5, 7], [4, 7, 10]]
    assert second.accumulate([1, 1, 1]).tolist() == [2, 2, 2]
    first.reset()
    assert first.accumulate([0, 0, 0]).tolist() == [1, 1, 1]


def test_use_after_close_is_an_error(toolbox):
    with toolbox.load() as model:
        accumulate = model.accumulate
    model.close()
    for use in (lambda: model(X, OFFSET), lambda: accumulate([1, 2, 3]), model.reset):
        with pytest.raises(toolbox.Error, match="closed"):
            use()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_closing_or_dropping_a_model_unmaps_its_weights(filed, filed_library, tmp_path):
    weights = tmp_path / "weights"
    weights.write_bytes(filed_library.weights_file.read_bytes())

    def mapped():
        return os.fsencode(weights) in Path("/proc/self/maps").read_bytes()

    model = filed.load(weights=weights)
    with pytest.raises(ValueError, match="float32") as _kept_traceback:
        model(np.zeros((3, 4), np.float32))
    assert mapped()
    model.close()
    assert not mapped()
    model = filed.load(weights=weights)
    assert mapped()
    del model
    assert not mapped()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loads_share_the_packaged_weights(filed):
    weights = os.fsencode(Path(filed.__file__).with_name("weights.bin"))
    with filed.load(), filed.load():
        assert Path("/proc/self/maps").read_bytes().count(weights) == 1


def test_a_call_lets_other_threads_run(toolbox):
    model, rows = toolbox.load(threads=1), np.ones((100, 4), np.float32)
    model(rows, [0, 0, 0])  # The first call with a shape also releases the GIL to measure it.
    main_thread_ran, seen = [], []

    def call_until_the_main_thread_runs():
        for _ in range(100_000):
            model(rows, [0, 0, 0])
            if main_thread_ran:
                return seen.append(True)

    # With no forced switches, only a call that releases the GIL can let the main thread go on.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=call_until_the_main_thread_runs)
        worker.start()
        main_thread_ran.append(True)
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen


@pytest.mark.parametrize("threads", [-1, 257, 2**32 + 1, 1.5, "2"])
def test_a_bad_thread_count_is_refused(toolbox, threads):
    with pytest.raises(ValueError, match="threads: expected an integer from 0 to 256"):
        toolbox.load(threads=threads)


def test_labels_signature_and_docstring_keep_the_users_text(filed, filed_library):
    model = filed.load()
    assert model.labels == LABELS
    assert model.signature == filed_library.signature
    assert model.signature["description"] == AWKWARD_TEXT
    assert AWKWARD_TEXT.replace("\r\0 \ud800", r"\r\x00 \ud800") in filed.__doc__


def test_weights_from_another_path(filed, filed_library, tmp_path):
    weights = tmp_path / "poids é.bin"
    weights.write_bytes(filed_library.weights_file.read_bytes())
    assert_matches(filed.load(weights=weights)(X[:2]), perceptron()(X[:2]))


def test_bad_weights_are_refused(filed, filed_library, tmp_path):
    good = filed_library.weights_file.read_bytes()
    other = torchferry.compile(perceptron(48), (X[:2],), name="filed", weights="file")
    contents = {
        "truncated": good[:-1],
        "empty": b"",
        "zeros": bytes(len(good)),
        "foreign": other.weights_file.read_bytes(),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for name in (*contents, "missing", ".", "null\0"):
        with pytest.raises(filed.Error, match="weights"):
            filed.load(weights=tmp_path / name)


def test_embedded_weights_cannot_be_replaced(toolbox, filed_library):
    with pytest.raises(ValueError, match="embedded"):
        toolbox.load(weights=filed_library.weights_file)


def test_benchmark_needs_no_inputs_and_leaves_the_state_alone(toolbox):
    with toolbox.load(threads=2) as model, toolbox.load() as untouched:
        timing = model.benchmark(seconds=0)
        assert (timing.calls, timing.median_ms > 0, timing.isa in str(timing)) == (1, True, True)
        model.benchmark([1, 2, 3], method="accumulate", seconds=0.01)
        assert model.accumulate([1, 1, 1]).tolist() == untouched.accumulate([1, 1, 1]).tolist()
        for method in model.signature["methods"]:
            assert model.benchmark(method=method["name"], seconds=0).calls == 1
        with pytest.raises(toolbox.Error, match="no method is named 'fly'"):
            model.benchmark(method="fly")
