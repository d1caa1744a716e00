"""Labels must number the classes, however the model ends."""

import pytest
import torch
from torch import nn

import torchferry
from torchferry import UsageError, vision
from torchferry.capture.export import Method, capture
from torchferry.check.labels import as_labels, check_count
from torchferry.lower import DECOMPOSITIONS


class Ending(nn.Module):
    """Seven classes for each of five rows."""

    def __init__(self, end):
        super().__init__()
        self.linear, self.end = nn.Linear(4, 7), end

    def forward(self, x):
        return self.end(self.linear(x), x)


def among_all_boxes(scores, _):
    best = scores.flatten().topk(3)
    return {"scores": best.values, "labels": best.indices % 7}


@pytest.mark.parametrize(
    ("end", "counts"),
    [
        (lambda y, x: y.softmax(-1), [7]),
        (lambda y, x: y[None], [7]),
        (lambda y, x: y.T.reshape(1, 7, 5, 1), [7]),
        (lambda y, x: {"logits": y, "features": x}, [7]),
        (lambda y, x: y > 0, [7]),
        (lambda y, x: y[:, :1].sigmoid(), [1, 2]),
        (lambda y, x: vision.TopK(3)(y), [7]),
        (lambda y, x: tuple(y.topk(2)), [7]),
        (lambda y, x: y.argmax(1).int(), [7]),
        (lambda y, x: y[0].argmax() + 1, [8]),
        (lambda y, x: vision.SelectBoxes(0)(x, y[:, 1:]), [6]),
        (among_all_boxes, [7]),
    ],
)
def test_only_the_number_of_classes_passes(end, counts):
    call = Method((torch.randn(5, 4),))
    method = capture(Ending(end).eval(), {"forward": call}, DECOMPOSITIONS)[0].aten

    def passes(count):
        try:
            check_count(["name"] * count, [method])
        except UsageError:
            return False
        return True

    assert list(filter(passes, range(1, 40))) == counts


def test_compile_and_compile_training_refuse_a_heading():
    model, x, labels = nn.Linear(4, 3).eval(), torch.randn(4, 4), ["name", "ant", "bee", "cat"]
    message = "4 labels, from 'name' to 'cat', but forward's output has 3 classes"
    with pytest.raises(UsageError, match=message):
        torchferry.compile(model, (x,), labels=labels)
    optimizer, batch = torch.optim.SGD(model.parameters(), 0.1), (x, torch.tensor([0, 1, 2, 0]))
    with pytest.raises(UsageError, match=message):
        torchferry.compile_training(model, nn.CrossEntropyLoss(), optimizer, batch, labels=labels)


def test_labels_must_have_an_order():
    for unordered in {"ant", "bee"}, frozenset(["ant", "bee"]):
        with pytest.raises(UsageError, match="has no order"):
            torchferry.compile(nn.Linear(4, 2), (torch.randn(1, 4),), labels=unordered)
    assert as_labels({"bee": 0, "ant": 1}.keys()) == ["bee", "ant"]
