"""Uses the installed `toolbox` and `filed` as an app would, and reports what they gave."""

import array
import ctypes
import json
import sys
from concurrent.futures import ThreadPoolExecutor

request = json.load(sys.stdin)
sys.path.insert(0, request["site"])

import filed  # noqa: E402
import toolbox  # noqa: E402


def results_by_kind_of_input():
    rows = request["rows"]
    flat = array.array("f", [number for row in rows for number in row])
    inputs = {
        "list": rows,
        "tensor": filed.Tensor(flat, (2, 4), "float32"),
        "other package's tensor": toolbox.Tensor(flat.tobytes(), (2, 4), "float32"),
        "memoryview": memoryview(flat).cast("B").cast("f", (2, 4)),
        "read-only": memoryview(flat.tobytes()).cast("f", (2, 4)),
        "ctypes": (ctypes.c_float * 4 * 2).from_buffer(flat),
    }
    with filed.load() as model:
        return {kind: model(value).tolist() for kind, value in inputs.items()}


def results_of_threads(models):
    """Each thread calls its model with every length in turn, so that they meet in the caches."""
    batch, offset = request["batch"], request["offset"]

    def work(model):
        return [model(batch[: n + 1], offset=offset).scores.tolist() for n in range(len(batch))]

    with ThreadPoolExecutor(len(models)) as pool:
        return list(pool.map(work, models))


def total_after_counting_in_threads():
    with toolbox.load(threads=2) as model:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(model.accumulate, [[1, 2, 3]] * 400))
        return model.accumulate([0, 0, 0]).tolist()


def endings_of_calls_that_race_with_close():
    def work(model):
        expected = None
        try:
            while True:
                found = model(request["batch"], request["offset"]).scores.tolist()
                expected = expected or found
                assert found == expected
        except toolbox.Error as error:
            return str(error)

    endings = set()
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            model = toolbox.load(threads=2)
            futures = [pool.submit(work, model) for _ in range(2)]
            model(request["batch"], request["offset"])
            model.close()
            endings.update(future.result() for future in futures)
    return sorted(endings)


def refusal():
    try:
        toolbox.load().lookup([[0, 1, 2], [3, 4, 10]])
    except ValueError as error:
        return str(error)


shared = toolbox.load(threads=2)
report = {
    "inputs": results_by_kind_of_input(),
    "threads": results_of_threads([shared, shared, toolbox.load(1), toolbox.load(2)]),
    "total": total_after_counting_in_threads(),
    "endings": endings_of_calls_that_race_with_close(),
    "refusal": refusal(),
    "labels": filed.load().labels,
    "version": list(sys.version_info[:2]),
    "gil": getattr(sys, "_is_gil_enabled", lambda: True)(),
}
json.dump(report, sys.stdout)
