"""A small Phi on Metal, generating through the library's own procedures."""

from dataclasses import replace

import numpy as np
import pytest

import torchferry
from tests.support.llm_models import greedy, tiny
from tests.support.metal.runs import (
    BOTH,
    COPYING,
    ON_CPU,
    ON_GPU,
    QUIET_ABOUT_THIS_MACHINE,
    WRAPPING,
    assert_fell_back,
    assert_like_eager,
    assert_on_metal,
    call,
    kinds_on_cpu,
    run,
    run_with_weights,
    self_test_buffers,
    with_each_shader_wrong,
)

PROMPT = [(37 * at + 5) % 211 for at in range(11)]
CHUNK, COUNT, CAP = 8, 12, 1 << 17
RUNS = COUNT + 1
"""The prompt takes two."""
pytestmark = [pytest.mark.slow, QUIET_ABOUT_THIS_MACHINE]


def compiled(model, quantize=None):
    return torchferry.compile_llm(
        model, 80, quantize, backend="metal", chunk=CHUNK, max_buffer_bytes=CAP, weights="file"
    )


@pytest.fixture(scope="module")
def model():
    return tiny("phi", seed=1, hidden_size=80)


@pytest.fixture(scope="module")
def lib(model):
    return compiled(model)


@pytest.fixture(scope="module")
def expected(model):
    tokens = greedy(model, PROMPT, COUNT)
    assert len(set(tokens)) > COUNT // 2
    return tokens


def generation(switches=None, **first):
    """`switches` maps the number of a run of the model to the back end that is asked for then."""
    greedily = (COUNT, 0.0, 0, 1.0, 1.0, 0, 0, np.zeros(0, np.uint8), np.zeros(0, np.int64))
    nexts = (
        call(0, method="llm.next", switches_to=(switches or {}).get(n, "")) for n in range(RUNS)
    )
    return [call(PROMPT, *greedily, method="llm.start_ids", **first), *nexts]


def tokens_of(result):
    return [int(outputs[0]) for outputs in result.outputs[-COUNT:]]


def used_the_gpu(result):
    return [ON_GPU in runners["forward"] for runners in result.runners_after[-RUNS:]]


@BOTH
def test_phi_gives_transformers_tokens_in_buffers_smaller_than_its_weights(lib, expected, target):
    assert lib.weights_file.stat().st_size > 3 * CAP
    result = run(lib, generation(), target)
    assert_on_metal(result)
    assert tokens_of(result) == expected
    assert result.usage.largest_buffer <= CAP
    assert kinds_on_cpu(lib, result) == {"check"}
    assert result.usage.command_buffers == self_test_buffers(lib, target) + RUNS


@BOTH
@pytest.mark.parametrize("failing", [1, 6], ids=["prefill", "decode"])
def test_a_failure_in_mid_generation_changes_no_token(lib, expected, target, failing):
    number = self_test_buffers(lib, target) + failing + 1
    result = run(lib, generation(), target, fails_command_buffer=number)
    assert_fell_back(result, "did not complete a command buffer")
    assert used_the_gpu(result) == [at < failing for at in range(RUNS)]
    assert tokens_of(result) == expected


def test_the_iphones_library_gives_them_too_through_a_failure(lib, expected):
    number = self_test_buffers(lib, WRAPPING) + 5
    result = run(lib, generation(), "ios-arm64", fails_command_buffer=number)
    assert used_the_gpu(result) == [at < 4 for at in range(RUNS)]
    assert result.usage.bytes_wrapped > 3 * CAP >= 3 * result.usage.largest_buffer
    assert tokens_of(result) == expected


@BOTH
def test_metal_can_be_switched_on_again(lib, expected, target):
    first_run = self_test_buffers(lib, target) + 1
    calls = generation({5: "metal", 8: "cpu", 10: "metal"})
    result = run(lib, calls, target, fails_command_buffer=first_run + 3)
    assert_on_metal(result)
    assert used_the_gpu(result) == [at not in (3, 4, 8, 9) for at in range(RUNS)]
    assert tokens_of(result) == expected
    probes = 2 * 2 * (target == WRAPPING)  # two for each time that it wraps memory again
    expected_count = first_run - 1 + RUNS - 3 + probes
    assert result.usage.command_buffers == expected_count, "one self-test is enough"


@BOTH
def test_a_self_test_in_mid_generation_leaves_the_cache_alone(lib, expected, target):
    result = run(lib, generation({4: "metal"}), target, fails_command_buffer=1)
    assert used_the_gpu(result) == [at >= 4 for at in range(RUNS)]
    assert tokens_of(result) == expected


@BOTH
def test_a_refused_call_and_a_reset_treat_the_cache_as_the_cpu_does(lib, target):
    calls = [
        call(PROMPT[:5], 0),
        call([7, 9999], 1, may_fail=True),
        call([7, 8], 79, may_fail=True),
        call([9], 5),
        call([9], 6, resets=True),
    ]
    result = run(lib, calls, target)
    assert_on_metal(result)
    assert result.outputs[1:3] == [[], []]
    on_cpu = lib.session(backend="cpu")
    for at in (0, 3, 4):
        if calls[at].resets:
            on_cpu.reset()
        assert_like_eager(replace(result, outputs=[result.outputs[at]]), on_cpu, [calls[at]])


def forked_at(at, calls):
    return [replace(one, forks=number == at) for number, one in enumerate(calls)]


@pytest.mark.parametrize(("target", "at"), [(WRAPPING, 5), (WRAPPING, 0), (COPYING, 0)])
def test_a_forked_child_generates_on_the_cpu(lib, expected, target, at):
    result = run(lib, forked_at(at, generation()), target)
    assert_fell_back(result, "a forked process cannot use its parent's GPU")
    assert tokens_of(result) == expected


@pytest.mark.parametrize("switches", [{}, {4: "cpu"}], ids=["fallback", "switch"])
def test_a_child_without_its_cache_fails_until_it_is_reset(lib, expected, switches):
    calls = forked_at(5, generation(switches))
    with pytest.raises(torchferry.BackendError, match="forked from: reset the session"):
        run(lib, calls)
    refused = [replace(one, may_fail=True) for one in (*calls[5:7], call([9], 13))]
    result = run(lib, [*calls[:5], *refused, *generation(resets=True)])
    assert result.outputs[5:8] == [[], [], []]
    assert tokens_of(result) == expected


def test_a_child_that_resets_first_has_lost_nothing(lib, expected):
    result = run(lib, [*generation()[:5], *generation(forks=True, resets=True)])
    assert_fell_back(result, "forked")
    assert tokens_of(result) == expected


def test_a_child_does_not_open_metal_anew(lib, expected):
    with pytest.raises(torchferry.BackendError, match="a forked process"):
        run(lib, generation(forks=True, switches_to="metal"))
    result = run(lib, [replace(one, session=1) for one in generation(forks=True)])
    assert_fell_back(result, "forked")
    assert tokens_of(result) == expected


@BOTH
def test_two_sessions_keep_their_own_caches_and_back_ends(model, lib, expected, target):
    other = [replace(one, session=1) for one in generation()]
    other[0] = replace(other[0], inputs=[np.array(PROMPT[::-1]), *other[0].inputs[1:]])
    calls = [one for pair in zip(generation(), other, strict=True) for one in pair]
    result = run(lib, calls, target, fails_command_buffer=self_test_buffers(lib, target) + 9)
    assert_on_metal(result)
    assert set(result.runners_after[-2]["forward"]) == {ON_CPU}
    assert tokens_of(replace(result, outputs=result.outputs[::2])) == expected
    assert tokens_of(replace(result, outputs=result.outputs[1::2])) == greedy(
        model, PROMPT[::-1], COUNT
    )


@pytest.mark.parametrize(
    ("offset", "is_lent", "is_wrapped"),
    [(4160, False, True), (72, False, False), (3, False, True), (0, True, False), (3, True, False)],
)
def test_weights_may_lie_anywhere(lib, expected, tmp_path, offset, is_lent, is_wrapped):
    """At an odd offset the model has a copy of its own, which sessions wrap."""
    weights, archive = lib.weights_file.read_bytes(), tmp_path / "archive"
    archive.write_bytes(bytes(offset) + weights)
    result = run_with_weights(
        lib, generation(), WRAPPING, archive, weights_offset=offset, lends_weights=is_lent
    )
    assert_on_metal(result)
    assert tokens_of(result) == expected
    assert (result.usage.bytes_wrapped > 3 * CAP) == is_wrapped


@pytest.mark.parametrize("quantize", ["int8", "int4"])
def test_quantized_phi_gives_the_tokens_of_its_cpu_kernels(model, quantize):
    lib = compiled(model, quantize)
    expected = lib.session(backend="cpu").generate_ids(PROMPT, max_tokens=COUNT, temperature=0)
    result = run(lib, generation())
    assert_on_metal(result)
    assert kinds_on_cpu(lib, result) == {"check"}
    assert tokens_of(result) == expected
    failed = run(lib, generation(), fails_command_buffer=result.usage.command_buffers - 5)
    assert set(failed.runners["forward"]) == {ON_CPU}
    assert tokens_of(failed) == expected
    with_each_shader_wrong(lib)


def test_any_one_wrong_shader_gives_a_reported_fallback(lib, expected):
    for result in with_each_shader_wrong(lib, generation()):
        assert tokens_of(result) == expected
