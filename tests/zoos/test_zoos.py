"""Full-size models of torchvision and timm. `make test-torchvision` runs this folder."""

import pytest
from architectures import check_architecture

from conformance.models.zoos import ARCHITECTURES


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda entry: entry.name)
def test_matches_eager(architecture):
    check_architecture(architecture)
