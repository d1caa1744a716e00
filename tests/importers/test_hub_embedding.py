"""sentence-transformers checkpoints, on tiny ones in local folders."""

import json

import pytest
import safetensors.torch
import torch
import transformers as tf

import torchferry
from tests.support.oracle import assert_matches
from torchferry.errors import UnsupportedError, UsageError
from torchferry.importers.load import load
from torchferry.programs.llm.command_line import LanguageModel

WIDTH = 8
SIZES = {
    "vocab_size": 30,
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "max_position_embeddings": 40,
    "initializer_range": 0.5,
}
# Of the tokens that are not padding, as [token, depth].
POOLINGS = {
    "cls": lambda x: x[0],
    "max": lambda x: x.amax(0),
    "mean": lambda x: x.mean(0),
    "mean_sqrt_len_tokens": lambda x: x.sum(0) / len(x) ** 0.5,
    "weightedmean": lambda x: torch.arange(1.0, len(x) + 1) @ x / sum(range(len(x) + 1)),
    "lasttoken": lambda x: x[-1],
}
IDS = torch.tensor([[3, 9, 4, 17, 22, 8, 5]])
MASKS = [torch.tensor([mask]) for mask in ([1] * 7, [1] * 4 + [0] * 3, [0] * 2 + [1] * 5)]
MEAN = ("Pooling", {"pooling_mode": "mean"})


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    return tf.BertModel(tf.BertConfig(**SIZES), add_pooling_layer=False).eval()


def checkpoint(folder, encoder, modules, **files):
    """Each module is its kind, its settings, and perhaps its weights."""
    encoder.save_pretrained(folder)
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for at, (kind, settings, *weights) in enumerate(modules, 1):
        own = folder / f"{at}_{kind}"
        path = kind if "." in kind else f"sentence_transformers.models.{kind}"
        listed.append({"path": own.name, "type": path})
        if settings:
            own.mkdir()
            (own / "config.json").write_text(json.dumps(settings))
        for tensors in weights:
            safetensors.torch.save_file(tensors, own / "model.safetensors")
    for name, content in {**files, "modules": listed}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return f"hf:{folder}"


def pooled(encoder, mask, modes):
    tokens = encoder(IDS, mask).last_hidden_state[mask.bool()]
    return torch.cat([POOLINGS[mode](tokens) for mode in modes])[None]


@torch.no_grad()
def test_the_embedding_goes_through_every_module(encoder, tmp_path):
    modes = list(reversed(POOLINGS))
    weight, bias, scale = torch.randn(12, 6 * WIDTH) / 9, torch.randn(12), torch.randn(12)
    modules = [
        ("Pooling", {"pooling_mode": modes}),
        (
            "Dense",
            {"in_features": 6 * WIDTH, "out_features": 12},
            {"linear.weight": weight, "linear.bias": bias},
        ),
        ("Dropout", {"dropout": 0.5}),
        ("LayerNorm", {"dimension": 12}, {"norm.weight": scale, "norm.bias": bias}),
        ("Normalize", {}),
    ]
    files = {
        "sentence_bert_config": {"max_seq_length": 9, "do_lower_case": False},
        "config_sentence_transformers": {"truncate_dim": 10, "prompts": {"query": "q: "}},
    }
    lib = torchferry.compile(checkpoint(tmp_path, encoder, modules, **files))
    for mask in MASKS:
        dense = (pooled(encoder, mask, modes) @ weight.T + bias).tanh()
        normed = torch.nn.functional.layer_norm(dense, [12], scale, bias)
        found = lib(IDS, mask)
        assert list(found) == ["last_hidden_state", "embedding"]
        assert_matches(found.embedding, (normed / normed.norm())[:, :10])
    with pytest.raises(torchferry.InputError, match="n must be from 1 to 9"):
        lib(*[torch.ones(1, 10, dtype=torch.int64)] * 2)


@pytest.mark.parametrize(
    ("flags", "modes"),
    [
        ({"mean_tokens": True, "cls_token": True, "max_tokens": False}, ["cls", "mean"]),
        ({"lasttoken": True, "weightedmean_tokens": True}, ["weightedmean", "lasttoken"]),
        ({"max_tokens": False}, ["mean"]),
    ],
)
@torch.no_grad()
def test_older_files_have_a_flag_for_each_pooling(encoder, flags, modes, tmp_path):
    settings = {f"pooling_mode_{name}": flag for name, flag in flags.items()}
    source = load(checkpoint(tmp_path, encoder, [("Pooling", settings)]))
    assert_matches(source.model(IDS, MASKS[1]).embedding, pooled(encoder, MASKS[1], modes))


@torch.no_grad()
def test_an_embedder_on_a_causal_model_is_no_language_model(tmp_path):
    model = tf.LlamaForCausalLM(tf.LlamaConfig(**SIZES)).eval()
    reference = checkpoint(tmp_path, model, [("Pooling", {"pooling_mode": "lasttoken"})])
    assert LanguageModel().name_of(str(tmp_path)) is None
    found = load(reference).model(IDS, MASKS[1]).embedding
    assert_matches(found, pooled(model.model, MASKS[1], ["lasttoken"]))


DENSE = {"in_features": WIDTH, "out_features": 2}
PROMPTS = {"prompts": {"query": "q: "}}


@pytest.mark.parametrize(
    ("modules", "files", "name"),
    [
        ([("LSTM", {}), MEAN], {}, "module sentence_transformers.models.LSTM"),
        ([MEAN, ("own.Normalize", {})], {}, "module own.Normalize"),
        ([("Pooling", {"pooling_mode": "median"})], {}, "mode median"),
        ([MEAN, ("Dense", DENSE | {"activation_function": "own.ReLU"})], {}, "own.ReLU"),
        ([MEAN, ("Normalize", {"module_input_name": "token_embeddings"})], {}, "input_name"),
        ([MEAN], {"sentence_bert_config": {"config_args": {"a": 1}}}, "config_args"),
        (
            [MEAN],
            {"config_sentence_transformers": PROMPTS | {"default_prompt_name": "query"}},
            "default_prompt_name",
        ),
        (
            [("Pooling", {"include_prompt": False})],
            {"config_sentence_transformers": PROMPTS},
            "include_prompt",
        ),
    ],
)
def test_what_is_not_followed_is_refused_by_name(encoder, modules, files, name, tmp_path):
    with pytest.raises(UnsupportedError, match=name):
        load(checkpoint(tmp_path, encoder, modules, **files))


@pytest.mark.parametrize("weights", [[], [{"linear.weight": torch.ones(2, WIDTH)}]])
def test_a_module_without_its_weights_is_refused(encoder, weights, tmp_path):
    with pytest.raises(UsageError, match=r"lacks the weights|linear\.bias"):
        load(checkpoint(tmp_path, encoder, [MEAN, ("Dense", DENSE, *weights)]))
