"""Full-size models of torchvision and timm."""

import pytest

from conformance.models.zoos import ARCHITECTURES
from tests.support.architectures import check_architecture


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda entry: entry.name)
def test_matches_eager(architecture):
    check_architecture(architecture)
