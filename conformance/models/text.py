"""Text models, at dynamic lengths and with padded batches."""

from typing import Any

import torch
import transformers

from conformance.models.architecture import (
    ENCODER,
    ENCODER_AND_DECODER,
    Calls,
    Inputs,
    Transformers,
)

_MOST_TOKENS = 64
_SENTENCES = [
    "The ferry leaves the harbour at dawn, rain or shine, and is back before the shops close.",
    "A cat sat on the mat.",
]
_REPLIES = ["Die Fähre legt im Morgengrauen ab.", "Eine Katze saß auf der Matte."]


def token_ids(vocabulary: int, length: int) -> torch.Tensor:
    """Two rows, clear of the special tokens at the start."""
    return torch.randint(5, vocabulary, (2, length))


def _padded(model: Any, length: int, used: int) -> Inputs:
    mask = torch.arange(length) < torch.tensor([[length], [used]])
    ids = token_ids(model.config.vocab_size, length)
    pad = getattr(model.config, "pad_token_id", None) or 0
    return {"input_ids": ids.masked_fill(~mask, pad), "attention_mask": mask.long()}


def _tokenized(checkpoint: str, sentences: list[str]) -> Inputs:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(checkpoint)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(sentences, padding=True, padding_side="right", return_tensors="pt")
    return {name: batch[name] for name in ("input_ids", "attention_mask")}


def length(name: str) -> dict[int, Any]:
    return {1: torch.export.Dim(name, min=1, max=_MOST_TOKENS)}


def _sentences(model: Any, checkpoint: str | None) -> Calls:
    others = [_padded(model, *sizes) for sizes in ((11, 4), (1, 1), (_MOST_TOKENS, 37))]
    others += [_tokenized(checkpoint, _SENTENCES)] if checkpoint else []
    text = f"{'sentences; ' * bool(checkpoint)}1 to {_MOST_TOKENS} tokens, padded"
    return Calls(_padded(model, 11, 9), others, text, dict.fromkeys(others[0], length("n")))


def _sentences_and_replies(model: Any, checkpoint: str | None) -> Calls:
    source, vocabulary = _sentences(model, checkpoint), model.config.vocab_size
    replies = [token_ids(vocabulary, count) for count in (6, 23, 1)]
    replies += [_tokenized(checkpoint, _REPLIES)["input_ids"]] if checkpoint else []
    pairs = zip(source.others, replies, strict=True)
    return Calls(
        source.traced | {"decoder_input_ids": token_ids(vocabulary, 6)},
        [inputs | {"decoder_input_ids": reply} for inputs, reply in pairs],
        source.text,
        source.dynamic_shapes | {"decoder_input_ids": length("m")},
    )


_WORDS = {"vocab_size": 99}
_SPECIAL = {"bos_token_id": 1, "eos_token_id": 2}
_SMALL = ENCODER | _WORDS
_BERT = Transformers("BertModel", _SMALL)
_DISTILBERT = Transformers(
    "DistilBertForSequenceClassification",
    {"dim": 32, "hidden_dim": 56, "n_heads": 4, "n_layers": 2, **_WORDS},
)
_ROBERTA = Transformers("RobertaForMaskedLM", _SMALL)
_MPNET = Transformers("MPNetModel", _SMALL)
_ALBERT = Transformers("AlbertForQuestionAnswering", {"embedding_size": 16, **_SMALL})
_DEBERTA = Transformers(
    "DebertaV2ForTokenClassification",
    _SMALL
    | {"num_hidden_layers": 1, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
    | {"position_buckets": 16},
)
_GPT2 = Transformers(
    "GPT2LMHeadModel", {"n_embd": 32, "n_head": 4, "n_layer": 2, **_WORDS, **_SPECIAL}
)
_LLAMA = Transformers("LlamaForCausalLM", {"num_key_value_heads": 2, **_SMALL})
_T5 = Transformers(
    "T5ForConditionalGeneration",
    {"d_model": 32, "d_kv": 8, "d_ff": 56, "num_heads": 4, "num_layers": 1, **_WORDS},
)
_BART = Transformers("BartModel", ENCODER_AND_DECODER | _WORDS)

ARCHITECTURES = (
    _BERT.entry("BERT", "text", _sentences, "google-bert/bert-base-uncased"),
    _DISTILBERT.entry(
        "DistilBERT",
        "text",
        _sentences,
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ),
    _ROBERTA.entry("RoBERTa", "text", _sentences, "FacebookAI/roberta-base"),
    _MPNET.entry("MPNet", "text", _sentences, "sentence-transformers/all-mpnet-base-v2"),
    _ALBERT.entry("ALBERT", "text", _sentences),
    _DEBERTA.entry("DeBERTa V2", "text", _sentences),
    _GPT2.entry("GPT-2", "text", _sentences, "openai-community/gpt2"),
    _LLAMA.entry("Llama", "text", _sentences, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    _T5.entry("T5", "text", _sentences_and_replies, "google-t5/t5-small"),
    _BART.entry("BART", "text", _sentences_and_replies, "facebook/bart-large-mnli"),
)
