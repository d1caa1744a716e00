import pytest
import torch

import torchferry
from torchferry.artifact.session import Session


def test_a_library_that_is_right_only_in_unused_memory_is_refused(monkeypatch):
    """As one would be whose kernel reads the arena before it writes there."""
    run_flat = Session.run_flat

    def right_at_first(session, method, inputs):
        is_used, session.is_used = "is_used" in vars(session), True
        return [output + is_used for output in run_flat(session, method, inputs)]

    monkeypatch.setattr(Session, "run_flat", right_at_first)
    with pytest.raises(torchferry.MismatchError, match="on a second call"):
        torchferry.compile(torch.nn.ReLU(), (torch.randn(2),))
