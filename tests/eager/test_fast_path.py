"""Transformers in inference, where PyTorch's values are not those of training."""

import pytest
import torch

from tests.support.eager import assert_same, raised_on_ours, seeded

pytestmark = [pytest.mark.newest_torch, pytest.mark.filterwarnings("ignore::UserWarning")]

PADDINGS = {
    "none": None,
    "at the end": torch.arange(5) >= torch.tensor([[4], [2], [3]]),
    "of a whole sequence": torch.arange(5) >= torch.tensor([[5], [0], [3]]),
    "with gaps": torch.tensor([[0, 1, 0, 0, 1], [0, 0, 0, 0, 0], [1, 1, 0, 0, 0]]).bool(),
    "with gaps, and whole": torch.tensor([[0, 1, 0, 0, 1], [1] * 5, [1, 1, 0, 0, 0]]).bool(),
}
MASKS = None, torch.ones(5, 5).triu(1).bool(), seeded(5, 5).triu(1), seeded(6, 5, 5) > 1


@pytest.mark.parametrize("padding", PADDINGS.values(), ids=PADDINGS)
def test_an_encoder(padding):
    def encode(x, padding, masks):
        results = []
        for options, mask_check in (
            ({}, True),
            ({"activation": "gelu"}, False),
            ({"norm_first": True}, True),
        ):
            layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
            model = torch.nn.TransformerEncoder(layer, 2, mask_check=mask_check).eval()
            with torch.no_grad():
                results += [model(x, mask, padding) for mask in masks]
                model.layers[0].linear1.register_forward_hook(lambda *_: None)
                results.append(model(x, None, padding))
            results.append(model(x, None, padding))
        return [each.contiguous() for each in results]

    assert_same(encode, seeded(3, 5, 8), padding, MASKS)


@pytest.mark.parametrize("padding", PADDINGS.values(), ids=PADDINGS)
def test_self_attention(padding):
    def attend(x, padding, masks):
        attention = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval()
        options = {}, {"need_weights": False}, {"average_attn_weights": False}
        with torch.inference_mode():
            return [
                attention(x, x, x, padding, attn_mask=mask, **each)
                for mask in masks
                for each in options
            ]

    assert_same(attend, seeded(3, 5, 8), padding, MASKS)


def test_padding_is_zero_unless_the_path_is_off():
    def encode(x, padding):
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 1).eval().requires_grad_(False)
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            slow = model(x, src_key_padding_mask=padding)
        finally:
            torch.backends.mha.set_fastpath_enabled(True)
        return slow[padding], model(x, src_key_padding_mask=padding)[padding]

    slow, fast = assert_same(encode, seeded(3, 5, 8), PADDINGS["at the end"])
    assert slow.all() and not fast.any()


def test_a_hook_cannot_mistake_a_nested_tensor_for_a_plain_one():
    def encode(x, padding):
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 1).eval().requires_grad_(False)
        model.layers[0].register_forward_hook(lambda _, __, output: torch.mean(output, 1))
        model(x, src_key_padding_mask=padding)

    raised = raised_on_ours(encode, seeded(3, 5, 8), PADDINGS["at the end"])
    assert raised.is_refusal and "mean of a nested tensor" in raised.message
