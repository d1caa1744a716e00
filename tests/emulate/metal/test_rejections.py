"""Each rejection of the simulated Metal device fires."""

import numpy as np
import pytest

from tests.support.metal.bench import SIMD_SOURCE, SOURCE, Bench, X
from tests.support.metal.scripts import PAGE, READ, READ_WRITE, Action, Script, build_player
from torchferry.emulate.metal import Device, ViolationError
from torchferry.errors import BuildError, UsageError


@pytest.fixture(scope="module")
def player(tmp_path_factory):
    return build_player("ios-sim-x86_64", tmp_path_factory.mktemp("player"))


@pytest.fixture(scope="module")
def arm_player(tmp_path_factory):
    return build_player("ios-arm64", tmp_path_factory.mktemp("player"))


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        ("no_barrier", "race: it writes what another thread reads .* threadgroup variable"),
        ("no_second_barrier", "race: it reads what another thread writes"),
        ("wrong_flags", r"race: it reads what another thread writes at byte 4 of buffer"),
        ("other_group", r"race: it reads .* buffer\(1\)"),
        ("different_values", "race: two threads write different values"),
        ("some_leave", "divergent barrier"),
        ("two_barriers", "divergent barrier"),
        ("read_after", r"thread 63: out-of-range read at byte 512 of buffer\(0\), which has 512"),
        ("read_before", r"out-of-range read at byte -4 of buffer\(0\)"),
        ("write_after", r"out-of-range write at byte 512 of buffer\(1\)"),
        ("shared_after", "out-of-range write at byte 256 of a threadgroup variable"),
        ("constant_after", "out-of-range read at byte 12 of a constant variable"),
        ("private_after", "index is out of range"),
        ("misaligned", "misaligned access at byte 2"),
        ("casts_const_away", "write through a read-only pointer"),
        ("overflow", "signed overflow"),
        ("divide", "division by zero"),
    ],
)
def test_a_wrong_shader_is_caught(kernel, complaint, player):
    bench = Bench()
    bench.apply(kernel, groups=(1 if kernel == "wrong_flags" else 2, 1, 1))
    with pytest.raises(ViolationError, match=f"{kernel}.*{complaint}"):
        bench.play(player)


def test_a_simd_operation_needs_every_lane(player):
    bench = Bench(SIMD_SOURCE)
    bench.apply("some_lanes")
    with pytest.raises(ViolationError, match="divergent SIMD-group operation"):
        bench.play(player)


def _in_turn(*steps):
    return lambda bench: [step(bench) for step in steps]


def _sends(receiver, selector, *arguments):
    return lambda bench: bench.send(getattr(bench, receiver), selector, *arguments)


def _with_option(selector, value):
    def misuse(bench):
        options = bench.options()
        bench.send(options, selector, value)
        bench.library(SOURCE, options)

    return misuse


def _writes_read_only_memory(bench):
    bench.run(bench.kernel(), bench.x, bench.wrap(bench.do(Action.MAP, PAGE, READ), PAGE))


def _unmaps_wrapped_memory(bench):
    memory = bench.do(Action.MAP, 2 * PAGE, READ)
    wrapped = bench.wrap(memory, 2 * PAGE)
    bench.do(Action.UNMAP, memory + PAGE, PAGE)
    bench.run(bench.kernel(), wrapped, bench.y)


def _wraps_a_page_twice(bench):
    memory = bench.do(Action.MAP, PAGE, READ_WRITE)
    bench.run(bench.kernel(), bench.wrap(memory, PAGE), (bench.wrap(memory, PAGE), 252))


def _keeps_an_autoreleased_object(bench):
    pool = bench.do(Action.PUSH)
    commands = bench.send(bench.queue, "commandBuffer")
    bench.do(Action.POP, pool)
    bench.send(commands, "commit")


_DISPATCH = "dispatchThreadgroups:threadsPerThreadgroup:"
_MISUSES = {
    "Managed storage": lambda b: b.buffer(X, options=16),
    "only Shared storage": lambda b: b.buffer(X, options=32),
    "maxBufferLength is 268435456": _sends("device", "newBufferWithLength:options:", 2**28 + 1),
    "a buffer of no bytes": _sends("device", "newBufferWithLength:options:", 0),
    "length 100 must be whole pages": lambda b: b.wrap(b.do(Action.MAP, PAGE, READ), 100),
    "address .*40 and .* whole pages": lambda b: b.wrap(b.do(Action.MAP, PAGE, READ) + 64, 4096),
    "not mapped": _unmaps_wrapped_memory,
    r"buffer\(1\), which is read-only memory": _writes_read_only_memory,
    r"buffer\(0\) and buffer\(1\) are aliases": lambda b: b.run(b.kernel(), b.x, b.x),
    "look_up: .* are aliases": lambda b: b.run(b.kernel("look_up"), b.x, b.x),
    "aliases of the same memory": _wraps_a_page_twice,
    "offset 512 is outside": lambda b: b.run(b.kernel(), (b.x, 512), b.y),
    "2, is not a multiple of 4": lambda b: b.run(b.kernel(), (b.x, 2), b.y),
    "4, is not a multiple of 256": lambda b: b.run(b.kernel("fixed"), (b.x, 4), b.y),
    "no room for one element": lambda b: b.run(b.kernel(), np.zeros(3, np.uint8), b.y),
    "setBytes takes from 1 to 4096": lambda b: b.run(b.kernel(), np.zeros(1025, np.float32)),
    "buffer index 31": lambda b: b.run(b.kernel(), *[b.x] * 32),
    r"nothing bound to buffer\(1\)": lambda b: b.run(b.kernel(), b.x),
    "too many threads in a group, 1056": lambda b: b.apply("twice", threads=(33, 32, 1)),
    "is empty or too large": lambda b: b.apply("twice", groups=(1, 0, 1)),
    "fast math left on": _with_option("setFastMathEnabled:", 1),
    "compiled with fast math": _with_option("setMathMode:", 0),
    "no kernel called absent": lambda b: b.kernel("absent"),
    "no pipeline state": _in_turn(Bench.begin, _sends("encoder", _DISPATCH, *[1] * 6)),
    "commit while an encoder has not ended": _in_turn(Bench.begin, _sends("commands", "commit")),
    "computeCommandEncoder while an encoder": _in_turn(
        Bench.begin, _sends("commands", "computeCommandEncoder")
    ),
    "already committed": _in_turn(Bench.begin, Bench.commit, _sends("commands", "commit")),
    "on an encoder that has ended": _in_turn(Bench.begin, Bench.commit, Bench.commit),
    "released without endEncoding": Bench.begin,
    "the command buffer is not committed": _in_turn(Bench.begin, Bench.wait),
    "64 are not committed": _in_turn(*[_sends("queue", "commandBuffer")] * 65),
    "use after release: contents": _in_turn(lambda b: b.release(b.x), _sends("x", "contents")),
    "use after release: setBuffer": _in_turn(lambda b: b.release(b.x), lambda b: b.apply("twice")),
    "use after release: commit": _keeps_an_autoreleased_object,
    "released more often": _in_turn(lambda b: b.apply("twice"), _sends("commands", "release")),
    "given a MTLBuffer for a MTLComputePipelineState": lambda b: b.run(b.x),
    "given nil for a MTLComputePipelineState": lambda b: b.run(0),
    "unknown selector newQueue for MTLDevice": _sends("device", "newQueue"),
    "unknown selector commit for MTLBuffer": _sends("x", "commit"),
    "unknown class MTLDevice": lambda b: b.do(Action.CLASS, "MTLDevice"),
    "did not come from sel_registerName": lambda b: b.do(Action.SEND, b.x, "contents"),
    "leaked 1 MTLBuffer": _sends("x", "retain"),
    "leaked .*1 MTLCommandBuffer": _in_turn(Bench.begin, Bench.commit),
    "not the innermost": lambda b: b.do(Action.PUSH),
    "leaked .*1 autorelease pool": lambda b: setattr(b, "pool", b.do(Action.PUSH)),
    "no pool in place": _in_turn(lambda b: b.do(Action.POP, b.pool), Bench.begin),
}


@pytest.mark.parametrize("complaint", _MISUSES)
def test_misuse_is_rejected(complaint, player):
    bench = Bench()
    _MISUSES[complaint](bench)
    with pytest.raises(ViolationError, match=complaint):
        bench.play(player)


_LONGS = "kernel void sized(constant long *sizes [[buffer(0)]]) {}"


@pytest.mark.parametrize(
    ("device", "misuse", "complaint"),
    [
        (Device(ios=17), _with_option("setMathMode:", 0), "setMathMode: is too new for iOS 17"),
        (Device(ios=13), _with_option("setLanguageVersion:", 0x20003), "no language version 2.3"),
        (Device(ios=13), lambda b: b.library(_LONGS), "needs language version 2.3"),
        (Device(family=3), lambda b: b.kernel("large"), "16400 bytes of threadgroup memory"),
        (Device(family=6), lambda b: b.library(SIMD_SOURCE), "undeclared identifier 'simd_sum'"),
        (Device(max_threads=32), lambda b: b.apply("twice"), "the pipeline allows 32"),
    ],
)
def test_an_older_device_allows_less(device, misuse, complaint, player):
    bench = Bench()
    misuse(bench)
    with pytest.raises(ViolationError, match=complaint):
        bench.play(player, device)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda b: b.wrap(b.do(Action.MAP, PAGE, READ), 4096), "whole pages of 16384"),
        (_writes_read_only_memory, "read-only memory"),
        (_unmaps_wrapped_memory, "not mapped"),
        (lambda b: b.apply("no_barrier"), "race"),
    ],
)
def test_arm_is_as_strict(misuse, complaint, arm_player):
    bench = Bench()
    misuse(bench)
    with pytest.raises(ViolationError, match=complaint):
        bench.play(arm_player)


def test_the_contents_of_a_released_buffer_are_gone(player):
    bench = Bench()
    contents = bench.send(bench.x, "contents")
    bench.release(bench.x)
    bench.do(Action.COPY, contents, X, 4)
    with pytest.raises(BuildError, match="crashed"):
        bench.play(player)


def test_an_impossible_device_is_refused(player):
    with pytest.raises(UsageError, match="max_threads"):
        Script().play(player, Device(max_threads=2048))
