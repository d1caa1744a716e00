"""Speech models, on a synthetic voice: a gliding pitch with its harmonics, and a little noise."""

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
from conformance.models.text import length, token_ids

_RATE = 16_000


def _voice(count: int) -> torch.Tensor:
    time = torch.arange(count) / _RATE
    phase = 2 * torch.pi * (140 * time + 6 * torch.sin(5 * time))
    harmonics = torch.arange(1, 20)[:, None]
    tone = (torch.sin(harmonics * phase) / harmonics).sum(0)
    return tone * torch.cos(9 * time) ** 2 + 0.02 * torch.randn(count)


def _spectrograms(model: Any, checkpoint: str | None) -> Calls:
    config = model.config
    shape = (1, config.num_mel_bins, 2 * config.max_source_positions)
    extractor = transformers.WhisperFeatureExtractor(feature_size=config.num_mel_bins)
    heard = extractor(_voice(3 * _RATE).numpy(), sampling_rate=_RATE, return_tensors="pt")
    voice = heard.input_features[..., : shape[2]].contiguous()

    def inputs(features: torch.Tensor, tokens: int) -> Inputs:
        ids = token_ids(config.vocab_size, tokens)[:1]
        return {"input_features": features, "decoder_input_ids": ids}

    return Calls(
        inputs(torch.randn(shape), 6),
        [inputs(voice, tokens) for tokens in (6, 1, 40)],
        "synthetic voice; 1 to 40 tokens",
        {"input_features": None, "decoder_input_ids": length("n")},
    )


def _waveforms(_model: Any, _checkpoint: str | None) -> Calls:
    return Calls(
        {"input_values": torch.randn(1, 4000)},
        [{"input_values": _voice(count)[None]} for count in (4000, 1001, 2 * _RATE)],
        "synthetic voice, 0.06 to 2 seconds",
        {"input_values": {1: torch.export.Dim.DYNAMIC(min=1000, max=2 * _RATE)}},
    )


_WHISPER = Transformers(
    "WhisperForConditionalGeneration",
    {
        "vocab_size": 99,
        "num_mel_bins": 20,
        "max_source_positions": 50,
        "begin_suppress_tokens": None,
        **{f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "decoder_start")},
        **ENCODER_AND_DECODER,
    },
)
_WAV2VEC = Transformers(
    "Wav2Vec2ForCTC",
    {
        "conv_dim": [16, 16, 16],
        "conv_kernel": [10, 8, 4],
        "conv_stride": [5, 8, 4],
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 4,
        **ENCODER,
    },
)

ARCHITECTURES = (
    _WHISPER.entry("Whisper", "speech", _spectrograms, "openai/whisper-tiny"),
    _WAV2VEC.entry("wav2vec 2.0", "speech", _waveforms, "facebook/wav2vec2-base-960h"),
)
