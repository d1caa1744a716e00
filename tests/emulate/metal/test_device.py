"""The simulated Metal device runs what is right, and fails as it is told to."""

import numpy as np
import pytest

from tests.support.metal.bench import SIMD_SOURCE, TWO_GROUPS, Bench, X
from tests.support.metal.scripts import PAGE, READ, READ_WRITE, Action, Script, build_player
from torchferry.emulate.metal import Device


@pytest.fixture(scope="module")
def player(tmp_path_factory):
    return build_player("ios-sim-x86_64", tmp_path_factory.mktemp("player"))


@pytest.fixture(scope="module", params=["ios-sim-x86_64", "ios-arm64"])
def either_player(request, tmp_path_factory):
    return build_player(request.param, tmp_path_factory.mktemp("player"))


def test_shaders_run_with_barriers_and_tables(either_player):
    bench = Bench()
    for name in ("twice", "reverse", "look_up", "same_value", "subnormal", "unwritten"):
        bench.apply(name)
    bench.apply("device_barrier", groups=(1, 1, 1))
    doubled, flipped, table, flag, tiny, garbage, ordered = bench.play(either_player)
    assert doubled.tolist() == (2 * X).tolist()
    assert flipped.tolist() == X.reshape(2, 64)[:, ::-1].ravel().tolist()
    assert table.tolist() == (5 + X % 64 % 3).tolist()
    assert (flag[0], ordered[0]) == (1, 1)
    assert not tiny.any()
    assert np.isnan(garbage).all()
    usage = bench.usage
    assert (usage.command_buffers, usage.dispatches, usage.largest_buffer) == (7, 7, 512)
    assert (usage.bytes_allocated, usage.bytes_wrapped) == (1024, 0)


def test_positions_have_three_axes(either_player):
    bench = Bench("""kernel void places(device float *y [[buffer(0)]],
        uint3 at [[thread_position_in_grid]], uint3 group [[threadgroup_position_in_grid]],
        uint own [[thread_index_in_threadgroup]]) {
        y[(at.z * 6 + at.y) * 2 + at.x] = 1000 * group.z + 100 * group.y + own; }""")
    bench.run(bench.kernel("places"), bench.y, groups=(1, 2, 3), threads=(2, 3, 2))
    bench.show(bench.y, 72)
    z, y, x = np.indices((6, 6, 2)).reshape(3, -1)
    expected = 1000 * (z // 2) + 100 * (y // 3) + (z % 2 * 3 + y % 3) * 2 + x
    assert bench.play(either_player)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("width", [8, 32])
def test_simd_groups_have_the_devices_width(width, player):
    bench = Bench(SIMD_SOURCE)
    bench.apply("sums", groups=(1, 1, 1), threads=(100, 1, 1))
    groups = np.split(X[:100], range(width, 100, width))
    expected = [each.sum() + 10000 * each.max() for each in groups for _ in each]
    assert bench.play(player, Device(simd_width=width))[0][:100].tolist() == expected


def test_halves_round_as_numpy_does(either_player):
    bench = Bench("""kernel void rounded(device const float *x [[buffer(0)]],
        device float *y [[buffer(1)]], uint i [[thread_position_in_grid]])
        { y[i] = half(x[i]); }""")
    rng = np.random.default_rng(0)
    values = (rng.normal(size=1024) * 2.0 ** rng.integers(-27, 18, 1024)).astype(np.float32)
    values[:8] = [np.inf, np.nan, 65519, 65520, 2049, 2051, 2**-25, 2**-14 - 2**-26]
    out = bench.buffer(values)
    bench.run(bench.kernel("rounded"), values, out, groups=(16, 1, 1))
    bench.show(out, 1024)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(bench.play(either_player)[0], values.astype(np.float16))


def test_results_are_there_only_after_waiting(player):
    bench = Bench()
    bench.begin()
    bench.dispatch(bench.kernel(), X, bench.y, **TWO_GROUPS)
    for step in (bench.commit, bench.wait):
        step()
        bench.show(bench.y, 128)
        bench.show_number(bench.send(bench.commands, "status"))
    early, committed, late, completed = bench.play(player)
    assert (early.max(), committed[0], late.max(), completed[0]) == (0, 2, 254, 4)


def test_a_command_buffer_fails_halfway(player):
    bench = Bench()
    for _ in range(3):
        bench.begin()
        for _ in range(3):
            bench.dispatch(bench.kernel("in_place"), bench.x, **TWO_GROUPS)
        bench.commit()
        bench.wait()
        bench.show_number(bench.send(bench.commands, "status"))
        bench.show_number(bench.send(bench.commands, "error"))
    bench.show(bench.x, 128)
    *numbers, x = bench.play(player, Device(fails_command_buffer=2))
    assert [status[0] for status in numbers[::2]] == [4, 5, 4]
    assert [error[0] != 0 for error in numbers[1::2]] == [False, True, False]
    assert x.tolist() == (X * np.repeat([2**8, 2**7], 64)).tolist()


def test_only_the_chosen_shader_is_corrupted(player):
    bench = Bench()
    bench.apply("twice")
    bench.apply("same_value")
    right, wrong = bench.play(player, Device(corrupts="same_value"))
    assert right.tolist() == (2 * X).tolist()
    assert wrong[0] not in (0, 1)
    assert wrong[1:].tolist() == right[1:].tolist()


def test_memory_is_wrapped_without_a_copy(either_player):
    bench = Bench()
    memory = bench.do(Action.MAP, PAGE, READ_WRITE)
    wrapped = bench.wrap(memory, PAGE)
    bench.do(Action.COPY, memory, X, X.nbytes)
    bench.run(bench.kernel("in_place"), wrapped, **TWO_GROUPS)
    bench.show(wrapped, 128)
    assert bench.play(either_player)[0].tolist() == (2 * X).tolist()
    assert bench.usage.bytes_wrapped == PAGE


@pytest.mark.parametrize(
    ("fault", "length", "seen"),
    [(None, PAGE, 3), ("empty", 0, 0), ("blank", PAGE, 0), ("stale", PAGE, 1)],
)
def test_a_no_copy_buffer_may_not_be_its_memory(player, fault, length, seen):
    bench = Bench()
    memory = bench.do(Action.MAP, PAGE, READ_WRITE)
    bench.do(Action.COPY, memory, X, X.nbytes)
    wrapped = bench.wrap(memory, PAGE)
    bench.do(Action.COPY, memory, 3 * X, X.nbytes)
    bench.run(bench.kernel(), wrapped, bench.y, **TWO_GROUPS)
    bench.show_number(bench.send(wrapped, "length"))
    bench.show(bench.y, 128)
    told, doubled = bench.play(player, Device(no_copy_fault=fault))
    assert (told[0], doubled.tolist()) == (length, (2 * seen * X).tolist())


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (Device(), [True, True, True, True]),
        (Device(is_present=False), [False, False, False, False]),
        (Device(refuses="newCommandQueue"), [True, False, True, True]),
        (Device(allows_no_copy=False), [True, True, False, True]),
        (Device(family=6), [True, True, True, False]),
    ],
)
def test_a_device_gives_only_what_it_has(device, expected, player):
    script = Script()
    wrapped = script.wrap(script.do(Action.MAP, PAGE, READ), PAGE)
    for value in (script.device, script.queue, wrapped):
        script.show_number(value)
    script.show_number(script.send(script.device, "supportsFamily:", 1007))
    *objects, answer = script.play(player, device)
    assert [each[0] != 0 for each in objects] + [answer[0] & 255 != 0] == expected
