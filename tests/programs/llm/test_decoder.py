"""Each architecture against transformers, in small seeded configurations."""

import functools
import itertools

import numpy as np
import pytest
import torch
import transformers

import torchferry
from tests.support.llm_models import VOCABULARY, greedy, tiny
from tests.support.needs import tool
from tests.support.oracle import assert_matches
from tests.support.source import STRICT, Call, run, run_calls
from torchferry import InputError, MismatchError, UnsupportedError, UsageError

pytestmark = pytest.mark.slow

CONTEXT, CHUNK = 160, 50
KINDS = ["llama", "phi", "phi3", "qwen2"]
SMALL_BUFFER = 2**16
IDS = torch.randint(VOCABULARY, (CONTEXT,), generator=torch.Generator().manual_seed(1))


@functools.cache
def compiled(kind):
    model = tiny(kind)
    return model, torchferry.compile_llm(model, CONTEXT, chunk=CHUNK)


def logits_in_calls(session, ends, start=0):
    spans = itertools.pairwise([start, *ends])
    return torch.stack([session(IDS[first:end], torch.tensor(first)) for first, end in spans])


@torch.no_grad()
def expected_at(model, ends):
    return model(IDS[None]).logits[0, [end - 1 for end in ends]]


@pytest.mark.parametrize("kind", KINDS)
def test_64_greedy_tokens_equal_transformers(kind):
    model, lib = compiled(kind)
    prompt = IDS[:61].tolist()
    expected = greedy(model, prompt)
    assert len(set(expected)) > 12, "the model is too dull to show a fault"
    assert lib.generate_ids(prompt, max_tokens=64) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_any_division_into_chunks_up_to_a_full_context(kind):
    """They cross the windows' ends and the cache's strips, and leave partial tiles."""
    model, lib = compiled(kind)
    for lengths in ([1, 2, 50, 10, 1, 1, 7, 49, 7, 31, 1], [37, 1, 32, 1, 3, 4, 5, 27, 50]):
        ends = list(itertools.accumulate(lengths))
        single, expected = logits_in_calls(lib.session(), ends), expected_at(model, ends)
        assert_matches(single, expected)
        assert_matches(logits_in_calls(lib.session(portable=True), ends), expected)
        assert torch.equal(logits_in_calls(lib.session(threads=3), ends), single)


def test_going_back_ignores_what_the_cache_holds_further_on():
    model, lib = compiled("qwen2")
    session = lib.session()
    logits_in_calls(session, [40])
    session(IDS[:CHUNK].flip(0), torch.tensor(40))
    assert_matches(logits_in_calls(session, [41, 47], 40), expected_at(model, [41, 47]))


@pytest.mark.parametrize("start", [-1, CONTEXT - 2, 2**63 - 1, -(2**63)])
def test_a_call_outside_the_context_is_refused(start):
    model, lib = compiled("llama")
    session = lib.session()
    logits_in_calls(session, [9])
    with pytest.raises(InputError, match=f"3 tokens from position {start} do not fit"):
        session(IDS[:3], torch.tensor(start))
    assert_matches(logits_in_calls(session, [12], 9), expected_at(model, [12]))


@pytest.mark.newest_torch
def test_the_model_is_left_as_it_was():
    model, fresh = compiled("phi3")[0], tiny("phi3")
    assert model.config.to_dict() == fresh.config.to_dict()
    ids = IDS.repeat(2)[None, :200]  # far enough for the long frequencies
    with torch.no_grad():
        assert torch.equal(model(ids).logits, fresh(ids).logits)


def test_tied_embeddings_are_stored_once_and_the_cache_not_at_all():
    model, lib = compiled("llama")
    table = 4 * model.get_input_embeddings().weight.numel()
    assert lib.signature["weights"]["bytes"] < 4 * model.num_parameters() + table // 2


def test_other_processors():
    _, lib = compiled("qwen2")
    calls = [(IDS[first:end], torch.tensor(first)) for first, end in [(0, 50), (50, 90), (90, 91)]]
    assert lib.verify("linux-arm64", inputs=calls).isa == "neon"
    assert lib.verify("linux-x86_64", cpu="Haswell", inputs=calls).isa == "avx2"


def test_the_systems_compilers(tmp_path):
    model, lib = compiled("qwen2")
    folder = lib.package("source", out=tmp_path / "dist")[0]
    (work := tmp_path / "work").mkdir()
    call = Call(lib, "forward", (IDS[:CHUNK], torch.tensor(0)))
    (result,) = run_calls([call], [folder], work, compiler="gcc")
    assert_matches(torch.tensor(result.outputs[0]), expected_at(model, [CHUNK])[0])
    for name, text in lib.sources.items():
        (tmp_path / name).write_text(text)
    for compiler in ("clang-19", "aarch64-linux-gnu-gcc"):
        units = tmp_path.glob("kv_attention*.c")
        run(tool(compiler), *STRICT.split(), "-fsyntax-only", *units, cwd=tmp_path)


def test_a_bfloat16_folder_in_small_buffers(tmp_path):
    model = tiny("llama", vocab_size=700, num_hidden_layers=3, eos_token_id=[5, 3]).bfloat16()
    model.save_pretrained(folder := tmp_path / "My model")
    options = {"chunk": 16, "max_buffer_bytes": SMALL_BUFFER, "weights": "file"}
    lib = torchferry.compile_llm(folder, CONTEXT, **options)
    assert lib.signature["state_bytes"] > SMALL_BUFFER >= lib.signature["largest_buffer_bytes"]
    assert lib.signature["llm"]["eos"] == [3, 5]
    assert str(tmp_path) not in str(lib.signature)
    wide = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    stored = np.count_nonzero(np.fromfile(lib.weights_file, np.uint32))  # segments are padded
    assert stored < 1.01 * wide.num_parameters(), "the split table is stored twice"
    prompt = list(range(3, 700, 17))
    assert lib.generate_ids(prompt, max_tokens=64, stop_at_eos=False) == greedy(wide, prompt)


def test_a_quantized_build_keeps_its_cache_in_float16():
    """With weights that float16 holds exactly, the cache is all that is rounded."""
    model = tiny("phi")
    for weight in model.parameters():
        weight.data = weight.data.half().float()
    lib = torchferry.compile_llm(model, CONTEXT, "f16", chunk=CHUNK)
    assert 2 * lib.signature["state_bytes"] == compiled("phi")[1].signature["state_bytes"]
    ends = [50, 51, 54, 100, 150, 159, 160]
    expected = expected_at(model, ends)
    for session in (lib.session(threads=2), lib.session(portable=True)):
        error = (logits_in_calls(session, ends) - expected).norm() / expected.norm()
        assert 1e-5 < error < 4 * 2**-11


def test_bfloat16_weights_in_int8_with_the_loss_measured_on_centred_logits():
    model = tiny("phi", num_hidden_layers=1, vocab_size=600)
    model.lm_head.bias.data.fill_(1024)  # it changes no probability, and must hide no error
    options = {"chunk": 12, "max_buffer_bytes": 2 * SMALL_BUFFER}
    lib = torchferry.compile_llm(model.bfloat16(), 24, "int8", **options)
    assert lib.signature["weights"]["bytes"] < 2 * model.num_parameters()
    ends = [12, 13, 23, 24]
    expected = expected_at(model.float(), ends) - 1024
    error = (logits_in_calls(lib.session(), ends) - 1024 - expected).norm() / expected.norm()
    assert error < 0.05
    assert error / 2 < lib.losses[0].error < 2 * error


def test_a_model_that_mixes_tokens_outside_attention_fails_the_check():
    model = tiny("llama", num_hidden_layers=1)
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, result: result.cumsum(1))
    with pytest.raises(MismatchError, match="attention over a cache does not capture"):
        torchferry.compile_llm(model, CONTEXT)


@pytest.mark.parametrize(
    ("kind", "changes", "complaint"),
    [
        ("gemma2", {"head_dim": 16}, "a soft cap on its scores"),
        ("bloom", {}, "arithmetic of its own on the mask"),
        ("llama", {"is_causal": False}, "neither causal nor a sliding window"),
    ],
)
def test_attention_that_the_kernel_lacks_is_refused_by_name(kind, changes, complaint):
    with pytest.raises(UnsupportedError, match=complaint):
        torchferry.compile_llm(tiny(kind, num_key_value_heads=2, num_hidden_layers=1, **changes))


@pytest.mark.parametrize(
    ("kind", "options", "complaint"),
    [
        ("gpt2", {"context": 257}, "256 at most: that is its max_position_embeddings"),
        ("phi3", {"context": 161}, "160 at most: past that, longrope changes its frequencies"),
        ("llama", {"context": 1}, "context must be a whole number, 2 or more"),
        ("llama", {"chunk": 8.0}, "chunk must be a whole number"),
        ("llama", {"quantize": "int3"}, "quantize='int3' is not supported"),
        ("llama", {"max_buffer_bytes": 0}, "max_buffer_bytes must be"),
    ],
)
def test_bad_options(kind, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        torchferry.compile_llm(tiny(kind), **options)


def test_what_is_no_language_model(tmp_path):
    with pytest.raises(UsageError, match="not Linear"):
        torchferry.compile_llm(torch.nn.Linear(2, 2))
    with pytest.raises(UnsupportedError, match="LlamaModel, not a causal language model"):
        torchferry.compile_llm(tiny("llama").model)
    with pytest.raises(UsageError, match="is no folder"):
        torchferry.compile_llm(tmp_path / "missing")
