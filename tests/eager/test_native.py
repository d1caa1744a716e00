"""The loader of the native library, and the threads that calls share."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

from tests.support.eager import on_ours, raised_on_ours, site
from torchferry import targets
from torchferry.eager import native
from torchferry.eager.native.families import Family

PRODUCT = "(torch.ones(200, 200) @ torch.ones(200, 200)).sum().item() == 200**3"


def run(code, folder=None, **variables):
    environment = {**os.environ, "PYTHONPATH": str(folder or site()), **variables}
    command = [sys.executable, "-c", f"import os, sys, torch\n{code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_follow_the_environment_and_start_again_in_a_forked_child():
    code = f"""
assert torch.get_num_threads() == 3 and {PRODUCT}
if not os.fork():
    is_right = {PRODUCT}
    torch.set_num_threads(2)
    os._exit(int(not (is_right and {PRODUCT})))
sys.exit(os.wait()[1] != 0)
"""
    done = run(code, OMP_NUM_THREADS="3")
    assert done.returncode == 0, done.stderr


def test_python_threads_may_call_at_once():
    def multiply_at_once():
        from concurrent.futures import ThreadPoolExecutor

        def is_right(number):
            torch.set_num_threads(1 + number % 3)
            size = 100 + number
            product = torch.full((size, size), float(number)) @ torch.ones(size, size)
            return bool((product == size * number).all())

        before = torch.get_num_threads()
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(is_right, range(100)))
        torch.set_num_threads(before)
        return all(results)

    assert on_ours(multiply_at_once)


def test_an_array_of_another_type_never_reaches_the_library():
    def call_with_integers():
        array = torch.ones(1, dtype=torch.int64).numpy()
        torch._native.call("contract_float32", array, array, array, None, array)

    assert "must be an array of float32" in raised_on_ours(call_with_integers).trace


def test_the_library_is_found_through_a_framework_marker(tmp_path):
    shutil.copytree(site() / "torch", tmp_path / "torch")
    library = tmp_path / "torch" / native.library_file(targets.host())
    moved = library.rename(tmp_path / "moved")
    assert f"Tried:\n  {library.with_suffix('.fwork')}" in run(PRODUCT, tmp_path).stderr
    library.with_suffix(".fwork").write_text(f"{moved}\n")
    done = run(f"assert {PRODUCT}", tmp_path)
    assert done.returncode == 0, done.stderr


def test_an_entry_cannot_take_what_a_word_does_not_hold():
    with pytest.raises(ValueError, match="cannot take 'float by'"):
        Family("scaling", "TF_ENTRY void scale(float *out, float by) {}").entries()
