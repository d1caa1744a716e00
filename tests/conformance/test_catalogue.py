"""Every architecture in docs/reference/models.md that needs only transformers, small and seeded."""

import pytest
import torch

import torchferry
from conformance.models.catalogue import IN_CI
from tests.support.architectures import check_architecture

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", IN_CI)
def test_small_form_matches_eager(name):
    check_architecture(IN_CI[name])


def test_a_named_size_that_export_cannot_prove_gets_advice():
    model, calls = IN_CI["wav2vec 2.0"].build(is_trained=False)
    shapes = {"input_values": {1: torch.export.Dim("n", min=1000, max=8000)}}
    with pytest.raises(torchferry.UnsupportedError, match=r"Dim\.DYNAMIC\(min="):
        torchferry.compile(model, (), calls.traced, dynamic_shapes=shapes)
