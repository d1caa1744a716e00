"""Choosing tokens, and keeping track of the cache, on a model with no tokenizer."""

import ctypes
import inspect
import signal
import threading
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import torchferry
from tests.support.scripted_llm import Scripted, compile_scripted
from torchferry import InputError
from torchferry.bindings.python.native import NativeSession

VOCABULARY, CONTEXT, CHUNK, EOS = 2503, 24, 4, (2501, 2502)
BLANK = torch.zeros(CONTEXT, VOCABULARY)
PROMPT = [5, 9, 2, 77, 1200, 8, 8, 31, 600, 4]
OBSERVER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)


@pytest.fixture(scope="module")
def lib():
    return compile_scripted(VOCABULARY, CONTEXT, CHUNK, EOS)


@pytest.fixture
def session(lib):
    """Its every token depends on all that its cache holds."""
    with lib.session() as opened:
        opened.script(BLANK, 1.0)
        yield opened


def eager(ids, count):
    model, ids = Scripted(VOCABULARY, CONTEXT), list(ids)
    model.echo += 1
    for _ in range(count):
        ids.append(int(model(torch.tensor(ids), torch.tensor(0)).argmax()))
    return ids[-count:]


def test_a_prompt_is_read_in_chunks_from_where_it_differs_from_the_cache(session):
    first = session.generate_ids(PROMPT, 3)
    longer = [*PROMPT, *first, 40, 41]
    assert (first, first.reused_tokens) == (eager(PROMPT, 3), 0)
    work = 12
    for prompt, reused in [(longer, 12), (longer, 14), ([*PROMPT[:3], 0], 3), ([1, 9, 2], 0)]:
        new = session.generate_ids(np.array(prompt, np.int32), 2)
        assert new == eager(prompt, 2)
        assert (new.prompt_tokens, new.reused_tokens) == (len(prompt), reused)
        work += len(prompt) - reused + 1
    assert session.work() == work


def test_a_direct_call_and_a_reset_leave_nothing_to_reuse(session):
    for spoil in (lambda: session(torch.tensor([3, 3]), torch.tensor(1)), session.reset):
        session.generate_ids(PROMPT, 1)
        spoil()
        session.script(BLANK, 1.0)
        new = session.generate_ids(PROMPT, 2)
        assert (new, new.reused_tokens) == (eager(PROMPT, 2), 0)


def test_why_it_ends(session, lib):
    for count, most, made, reason in [
        (10, 0, 0, "max_tokens"),
        (10, 14, 14, "max_tokens"),
        (10, None, 14, "context"),
        (CONTEXT, 5, 0, "context"),
    ]:
        new = session.generate_ids((PROMPT * 3)[:count], most, stop_at_eos=False)
        assert (len(new), new.finish_reason) == (made, reason)
    rows = BLANK.clone()
    rows[2, EOS[1]] = 1
    lib.script(rows, 0.0)
    new = lib.generate_ids([7])
    assert (new, new.finish_reason) == ([0, 0, EOS[1]], "eos")
    assert lib.generate_ids([7], 4, stop_at_eos=False) == [0, 0, EOS[1], 0]


def close_logits():
    """Forty that differ only in their last bits, around a boundary between digits."""
    logits = torch.randn(VOCABULARY) - 20
    bits = torch.arange(40, dtype=torch.int32) * 3 + (0x40000800 - 20)
    logits[torch.randperm(VOCABULARY)[:40]] = bits.view(torch.float32)
    return logits


def penalized_logits():
    logits = torch.full([VOCABULARY], -30.0)
    logits[[5, 9, 8, 100, 101]] = torch.tensor([1.5, -0.5, 2.0, 0.5, -0.5])
    return logits


@pytest.mark.parametrize(
    ("logits", "options"),
    [
        (lambda: torch.randn(VOCABULARY) * 4, {"temperature": 0.8}),
        (lambda: torch.randn(VOCABULARY) - 9, {"temperature": 2.0, "top_k": 12}),
        (lambda: torch.randn(VOCABULARY) * 3, {"temperature": 0.9, "top_p": 0.5}),
        (lambda: torch.randn(VOCABULARY), {"temperature": 1.0, "top_k": 30, "top_p": 0.6}),
        (lambda: torch.randn(VOCABULARY).round(), {"temperature": 1.0, "top_k": 5}),
        (lambda: -torch.arange(VOCABULARY) / 200, {"temperature": 1.0, "top_k": 100}),
        (lambda: torch.arange(VOCABULARY) / 200, {"temperature": 1.0, "top_k": 70, "top_p": 0.9}),
        (close_logits, {"temperature": 1.0, "top_k": 35}),
        (close_logits, {"temperature": 1.0, "top_p": 0.91}),
        (penalized_logits, {"temperature": 1.0, "repetition_penalty": 2.0, "top_k": 5}),
        (penalized_logits, {"temperature": 1.0, "repetition_penalty": 2.0, "top_p": 0.0}),
    ],
)
def test_draws_follow_transformers(session, logits, options):
    scores, draws = logits(), 1000
    session.script(scores.expand(CONTEXT, -1), 0.0)
    processors = transformers.LogitsProcessorList(
        kind(options[name])
        for name, kind in {
            "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
            "temperature": transformers.TemperatureLogitsWarper,
            "top_k": transformers.TopKLogitsWarper,
            "top_p": transformers.TopPLogitsWarper,
        }.items()
        if name in options
    )
    expected = draws * processors(torch.tensor([PROMPT]), scores[None].double())[0].softmax(0)
    each = 1 if "repetition_penalty" in options else 10  # a penalty changes the next draw
    drawn = [
        token
        for seed in range(draws // each)
        for token in session.generate_ids(PROMPT, each, seed=seed, stop_at_eos=False, **options)
    ]
    counts = torch.tensor(drawn).bincount(minlength=VOCABULARY)
    is_common = expected >= 10
    assert not counts[expected == 0].any()
    assert counts[is_common].all()
    found, wanted = (
        torch.cat([x[is_common], x[~is_common].sum()[None]]) for x in (counts, expected)
    )
    assert ((found - wanted).abs() <= 4 * wanted.sqrt()).all()


def test_top_p_keeps_only_as_many_ties_as_it_needs(session):
    session.script(BLANK, 0.0)
    options = {"temperature": 1, "top_p": 3.5 / VOCABULARY}
    assert len(Counter(x for _ in range(5) for x in session.generate_ids([0], 20, **options))) == 4


def test_the_penalty_covers_new_tokens_and_survives_extreme_logits(session):
    session.script(-torch.arange(1.0, VOCABULARY + 1).expand(CONTEXT, -1), 0.0)
    assert session.generate_ids([1], 4, repetition_penalty=100) == [0, 2, 3, 4]
    rows = BLANK - 3e38
    rows[:, 6] = 3e38
    session.script(rows, 0.0)
    for temperature in (1e-300, 1e-30, 1, 1e30):
        options = {"temperature": temperature, "repetition_penalty": 1e-30, "top_p": 0.9}
        assert session.generate_ids([6, 2], 3, **options) == [6, 6, 6]


def test_seeds(session):
    def draw(**options):
        return session.generate_ids([1], 8, temperature=1, stop_at_eos=False, **options)

    session.seed(0)
    first, second = draw(), draw()
    assert draw(seed=3) == draw(seed=3) != draw(seed=4)
    assert first != second
    assert len(set(first)) > 4
    session.seed(session.initial_seed())
    assert [draw(), draw()] == [first, second]


def test_without_a_seed_each_generation_draws_anew_and_records_its_seed(lib):
    def draw(**options):
        with lib.session() as session:
            return session.generate_ids([1], 8, stop_at_eos=False, **options)

    first, second = draw(temperature=1), draw(temperature=1)
    assert first != second
    again = draw(temperature=1, seed=first.seed)
    assert (again, again.seed) == (first, first.seed)
    assert draw().seed is None


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([], {}, "the prompt is empty"),
        ([1] * 25, {}, "has 25 tokens, but the context holds 24"),
        ([1, VOCABULARY], {}, "token id 2503, at position 1, is out of range: expected 0 to 2502"),
        ([-1], {}, "token id -1"),
        ([2**70], {}, "ids: expected values in the range"),
        ([1.5], {}, "ids: expected integers"),
        ([[1]], {}, r"ids: expected int64\[n\]"),
        ("text", {}, "ids: expected"),
        ([1], {"max_tokens": -1}, "max_tokens"),
        ([1], {"max_tokens": 2.5}, "max_tokens"),
        ([1], {"temperature": -0.1}, "temperature"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_k": -1}, "top_k"),
        ([1], {"top_p": 1.1}, "top_p"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty"),
        ([1], {"seed": "x"}, "seed"),
        ([1], {"stop": "x"}, "no tokenizer"),
        ([1], {"topk": 1}, "no option is named 'topk'"),
    ],
)
def test_bad_input_changes_nothing(session, ids, options, message):
    expected = session.generate_ids(PROMPT, 2)
    with pytest.raises(InputError, match=message):
        session.generate_ids(ids, **options)
    again = session.generate_ids(PROMPT, 2)
    assert (again, again.reused_tokens) == (expected, len(PROMPT) - 1)


def test_dir_and_help_show_what_a_library_can_do(lib):
    assert {"generate", "chat", "cancel", "seed", "forward", "verify"} <= set(dir(lib))
    assert [name for name in dir(lib) if not hasattr(lib, name)] == []
    assert str(inspect.signature(lib.decode)).count("= False") == 1
    assert "= 64" in str(inspect.signature(lib.generate))


def test_text_needs_a_tokenizer(lib):
    for call in (lib.generate, lib.encode, lib.decode, lib.chat):
        with pytest.raises(InputError, match="without a tokenizer"):
            call("x")


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_finite_are_an_error(session, value, temperature):
    rows = BLANK.clone()
    rows[11, -1] = float(value)
    session.script(rows, 1.0)
    with pytest.raises(torchferry.Error, match="logits after 12 tokens are not finite"):
        session.generate_ids(PROMPT, 5, temperature=temperature, stop_at_eos=False)
    new = session.generate_ids(PROMPT, 2)
    assert (new, new.reused_tokens) == (eager(PROMPT, 2), 0)


@pytest.mark.parametrize("by_signal", [False, True])
def test_cancelling_inside_the_second_chunk(session, by_signal, monkeypatch):
    chunks, was_cancelled, cancel = [], threading.Event(), NativeSession.cancel
    monkeypatch.setattr(NativeSession, "cancel", lambda it: (cancel(it), was_cancelled.set()))

    @OBSERVER
    def observer(_, step):
        chunks.extend([step] * (step == 0))
        if step == 0 and len(chunks) == 2:
            if by_signal:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            else:
                threading.Thread(target=session.cancel).start()
            was_cancelled.wait(30)

    session._native.observe(observer)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        new = session.generate_ids(PROMPT, 2)
        assert (by_signal, new, new.finish_reason) == (False, [], "cancelled")
    except KeyboardInterrupt:
        assert by_signal
    finally:
        signal.signal(signal.SIGINT, usual)
    assert len(chunks) == 2
    new = session.generate_ids(PROMPT, 2)
    assert (new, new.reused_tokens) == (eager(PROMPT, 2), CHUNK)


@pytest.mark.parametrize("has_begun", [False, True])
def test_ctrl_c_while_a_chunks_thread_starts(session, has_begun, monkeypatch):
    start, cancel = threading.Thread.start, NativeSession.cancel
    is_running, was_cancelled = threading.Event(), threading.Event()
    observer = OBSERVER(lambda *_: (is_running.set(), was_cancelled.wait(30), None)[-1])

    def interrupted(thread):
        if has_begun:
            start(thread)
            is_running.wait(30)
        raise KeyboardInterrupt

    session._native.observe(observer)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted)
        patch.setattr(NativeSession, "cancel", lambda it: (cancel(it), was_cancelled.set()))
        session.generate_ids(PROMPT, 2)
    assert was_cancelled.is_set() == has_begun
    session._native.observe(None)
    assert session.generate_ids(PROMPT, 2) == eager(PROMPT, 2)
