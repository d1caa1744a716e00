"""`hf:` sources, on tiny checkpoints in local folders."""

import json
import sys

import pytest
import torch
import transformers as tf

import torchferry
from tests.support.oracle import assert_matches
from torchferry.errors import UnsupportedError, UsageError
from torchferry.importers.load import load

TEXT = {
    "vocab_size": 30,
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "max_position_embeddings": 40,
}
RESNET = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]}


def checkpoint(model, folder, **edits):
    model.save_pretrained(folder)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | edits))
    return f"hf:{folder}"


def test_an_image_classifier_has_its_labels_and_becomes_float32(tmp_path):
    config = tf.ResNetConfig(**RESNET, id2label={1: "dog", 0: "cat"})
    model = tf.ResNetForImageClassification(config).to(torch.bfloat16)
    source = load(checkpoint(model, tmp_path / "Tiny-ResNet.v2"))
    assert (source.name, source.labels) == ("tiny_resnet_v2", ("cat", "dog"))
    assert str(tmp_path) not in source.description
    assert [tuple(arg.shape) for arg in source.args] == [(1, 3, 224, 224)]
    expected = model.float().eval()(*source.args).logits
    assert torch.equal(source.model(*source.args).logits, expected)


@pytest.mark.parametrize(
    ("processor", "size"),
    [
        ({"size": 48}, (48, 48)),
        ({"size": {"shortest_edge": 64}}, (64, 64)),
        ({"size": {"shortest_edge": 64}, "crop_size": {"height": 40, "width": 56}}, (40, 56)),
        ({"size": 64, "crop_size": 32, "do_center_crop": False}, (64, 64)),
    ],
)
def test_a_convolutional_network_takes_its_processors_size(processor, size, tmp_path):
    reference = checkpoint(tf.ResNetForImageClassification(tf.ResNetConfig(**RESNET)), tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    assert load(reference).args[0].shape == (1, 3, *size)


def test_a_vision_transformer_takes_its_configured_size(tmp_path):
    config = tf.ViTConfig(**TEXT, image_size=32, patch_size=16, num_channels=1)
    source = load(checkpoint(tf.ViTForImageClassification(config), tmp_path))
    assert source.args[0].shape == (1, 1, 32, 32)


@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        (tf.BertModel, 40),
        (tf.BertForTokenClassification, 40),
        (tf.RobertaForSequenceClassification, 38),
        (tf.MPNetModel, 38),
    ],
)
def test_a_text_model_runs_up_to_its_limit_and_no_further(kind, limit, tmp_path):
    source = load(checkpoint(kind(kind.config_class(**TEXT)), tmp_path))
    assert type(source.model) is kind
    assert not source.model.training
    assert len(source.labels) == (2 if "For" in kind.__name__ else 0)
    assert {(axes[1].min, axes[1].max) for axes in source.dynamic_shapes} == {(1, limit)}

    def run(length):
        source.model(torch.full((1, length), 5), torch.ones(1, length, dtype=torch.long))

    run(limit)
    with pytest.raises((IndexError, RuntimeError)):
        run(limit + 1)


def test_the_text_example_is_padded_varied_and_repeatable(tmp_path):
    reference = checkpoint(tf.RobertaModel(tf.RobertaConfig(**TEXT)), tmp_path)
    ids, mask, types = load(reference).args
    assert types.unique().tolist() == [0, 1]
    assert (mask[0, 0], mask[0, -1]) == (1, 0)
    assert torch.equal(ids == tf.RobertaConfig().pad_token_id, mask == 0)
    assert len(ids.unique()) > 5
    assert torch.equal(ids, load(reference).args[0])


def test_the_mask_comes_second_whatever_the_models_own_order(tmp_path, monkeypatch):
    model, forward = tf.BertModel(tf.BertConfig(**TEXT)).eval(), tf.BertModel.forward

    def reordered(self, input_ids, token_type_ids=None, attention_mask=None):
        return forward(self, input_ids, attention_mask, token_type_ids)

    monkeypatch.setattr(tf.BertModel, "forward", reordered)
    source = load(checkpoint(model, tmp_path))
    assert torch.equal(source.model(*source.args)[0], forward(model, *source.args)[0])


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "when", "ferry", "leaves", "at", "nine"]


def lively(kind):
    torch.manual_seed(0)
    return kind(kind.config_class(**TEXT, initializer_range=0.5)).eval()


@torch.no_grad()
@pytest.mark.newest_torch
def test_a_pair_gets_its_token_types(tmp_path):
    model = lively(tf.BertForQuestionAnswering)
    tokenizer = tf.BertTokenizer(vocab={word: at for at, word in enumerate(WORDS)})
    tokenizer.save_pretrained(tmp_path)
    lib = torchferry.compile(checkpoint(model, tmp_path))
    pair = tokenizer("when ferry", "ferry leaves at nine", return_tensors="pt")
    assert_matches(lib(**pair), model(**pair))
    unmarked = model(pair.input_ids, pair.attention_mask)
    assert (lib(**pair).start_logits - unmarked.start_logits).abs().max() > 0.01
    assert not lib.signature.get("labels")
    with pytest.raises(torchferry.InputError, match="token_type_ids is missing"):
        lib(pair.input_ids, pair.attention_mask)


@pytest.mark.parametrize(
    ("kind", "types", "count"),
    [
        (tf.BertForSequenceClassification, 2, 3),
        (tf.RoFormerForSequenceClassification, 2, 3),
        (tf.RoFormerModel, 2, 3),
        (tf.RobertaForSequenceClassification, 1, 2),
        (tf.MPNetModel, 2, 2),
    ],
)
def test_token_types_are_an_input_where_the_model_has_them(kind, types, count, tmp_path):
    model = kind(kind.config_class(**TEXT, type_vocab_size=types)).eval()
    source = load(checkpoint(model, tmp_path))
    assert len(source.args) == count
    named = dict(zip(("input_ids", "attention_mask", "token_type_ids"), source.args, strict=False))
    assert torch.equal(source.model(*source.args)[0], model(**named)[0])


def test_a_model_that_needs_further_inputs_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="needs bbox"):
        load(checkpoint(lively(tf.LayoutLMForTokenClassification), tmp_path))


def test_a_class_name_may_have_for_in_it(tmp_path):
    sizes = {"depths": [1], "hidden_sizes": [8], "patch_sizes": [7], "strides": [4], "padding": [2]}
    model = tf.PoolFormerForImageClassification(tf.PoolFormerConfig(**sizes, num_encoder_blocks=1))
    source = load(checkpoint(model, tmp_path))
    assert torch.equal(source.model(*source.args).logits, model.eval()(*source.args).logits)


def test_a_pretraining_checkpoint_gives_its_encoder_without_a_random_pooler(tmp_path):
    model = tf.RobertaForMaskedLM(tf.RobertaConfig(**TEXT)).eval()
    with pytest.warns(UserWarning, match="no pooler_output"):
        source = load(checkpoint(model, tmp_path))
    output = source.model(*source.args)
    assert list(output) == ["last_hidden_state"]
    assert torch.equal(output[0], model.roberta(*source.args)[0])


@pytest.mark.parametrize(
    ("edits", "weight"),
    [
        ({"architectures": ["BertForSequenceClassification"]}, "classifier.weight"),
        ({"num_hidden_layers": 2}, "encoder.layer.1"),
        ({"vocab_size": 31}, "word_embeddings"),
    ],
)
def test_random_weights_are_refused(edits, weight, tmp_path):
    with pytest.raises(UsageError, match=f"would be random.*{weight}"):
        load(checkpoint(tf.BertModel(tf.BertConfig(**TEXT)), tmp_path, **edits))


@pytest.mark.parametrize(
    ("model_type", "architecture"),
    [
        ("gpt2", "GPT2LMHeadModel"),
        ("bart", "BartForSequenceClassification"),
        ("bert", "BertForMultipleChoice"),
        ("bert", "BertLMHeadModel"),
        ("vit", "ViTModel"),
    ],
)
def test_other_kinds_of_model_are_refused_by_name(model_type, architecture, tmp_path):
    config = {"model_type": model_type, "architectures": [architecture]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UnsupportedError, match=f"is a {architecture}.*file.py:factory"):
        load(f"hf:{tmp_path}")


def test_a_checkpoints_own_code_never_runs(tmp_path):
    marker, model = tmp_path / "marker", tf.BertModel(tf.BertConfig(**TEXT))
    (tmp_path / "own.py").write_text(f"import os\nos.mkdir({str(marker)!r})\n")
    auto_map = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    with pytest.raises(UnsupportedError, match="its own Python code"):
        load(checkpoint(model, tmp_path, model_type="own", auto_map=auto_map))
    with pytest.raises(UnsupportedError, match="its own Python code"):
        load(checkpoint(model, tmp_path, auto_map=auto_map))
    with pytest.raises(UnsupportedError, match="its own Python code"):
        load(checkpoint(model, tmp_path, auto_map={"AutoModel": "own.RobertaModel"}))
    taken_in = {"AutoConfig": "own.BertConfig", "AutoModel": "own.BertModel"}
    assert type(load(checkpoint(model, tmp_path, auto_map=taken_in)).model) is tf.BertModel
    assert not marker.exists()


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation_internal"])
def test_a_checkpoint_cannot_choose_a_kernel_from_the_hub(key, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = tf.BertModel(tf.BertConfig(**TEXT))
    source = load(checkpoint(model, tmp_path, **{key: "nobody/nothing"}))
    assert source.model.config._attn_implementation == "sdpa"


def test_unreadable_checkpoints_are_usage_errors(tmp_path):
    with pytest.raises(UsageError, match="needs a model ID"):
        load("hf:")
    with pytest.raises(UsageError, match="no such folder"):
        load(f"hf:{tmp_path}/absent")
    with pytest.raises(UsageError, match=r"no config\.json"):
        load(f"hf:{tmp_path}")
    reference = checkpoint(tf.BertModel(tf.BertConfig(**TEXT)), tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"short")
    with pytest.raises(UsageError, match="cannot be loaded"):
        load(reference)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(UsageError, match=r"cannot be loaded.*JSON"):
        load(reference)


def test_an_unknown_id_is_a_usage_error(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UsageError, match=r"hf:nobody/nothing: .*no such model"):
        load("hf:nobody/nothing")


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UsageError, match=r"pip install .*\[hub\]"):
        load("hf:microsoft/resnet-50")
