"""Full-size models against eager, on inputs other than the traced ones.

The photograph is scikit-image's "chelsea", a cat by Stefan van der Walt (CC0).
"""

import pytest
import torch
import torch.nn.functional as F
import transformers
from models import mobilenet_v2
from skimage import data

import torchferry
from tests.support import needs
from tests.support.ir import compiled_graphs, kernels_of
from tests.support.oracle import assert_matches, assert_runs_like
from torchferry.formats import read_library

pytestmark = pytest.mark.slow


def photograph(mean, deviation):
    pixels = torch.from_numpy(data.chelsea()).permute(2, 0, 1)[None] / 255
    square = F.interpolate(pixels[..., 75:375], 224, mode="bilinear", antialias=True)
    return (square - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(deviation).view(-1, 1, 1)


@pytest.mark.parametrize(
    ("identifier", "mean", "deviation", "storage"),
    [
        ("microsoft/resnet-50", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], "embedded"),
        ("google/vit-base-patch16-224", [0.5], [0.5], "file"),
    ],
)
@torch.no_grad()
def test_pretrained_classifiers(identifier, mean, deviation, storage):
    lib = torchferry.compile(f"hf:{needs.hub_model(identifier)}")
    model = transformers.AutoModelForImageClassification.from_pretrained(identifier).eval()
    session, cat = lib.session(threads=2), photograph(mean, deviation)
    for pixels in (torch.randn(1, 3, 224, 224), cat):
        assert_matches(session(pixels), model(pixels))
    assert "cat" in lib.signature["labels"][session(cat).logits.argmax()]
    assert lib.signature["weights"]["storage"] == storage

    processor = transformers.AutoImageProcessor.from_pretrained(identifier, backend="pil")
    for picture in (data.chelsea(), data.chelsea().swapaxes(0, 1)):
        best = model(**processor(picture, return_tensors="pt")).logits[0].softmax(0).topk(5)
        assert_matches(tuple(session.run("classify", torch.from_numpy(picture))), tuple(best))


def test_mobilenet_v2():
    case = mobilenet_v2()
    with compiled_graphs() as graphs:
        lib = torchferry.compile(case.model, case.args)
    inputs = torch.randn(1, 3, 224, 224), photograph([0.5], [0.5])
    for pixels in inputs:
        assert_runs_like(lib, case.model, pixels)
    first, second = (lib(pixels).logits for pixels in inputs)
    assert (first - second).abs().max() > 0.1 * first.abs().max(), "the model ignores its input"
    assert kernels_of(*graphs)["expand-depthwise-project chain"] == 13
    assert kernels_of(*graphs)["depthwise convolution"] == 4
    assert read_library(lib.build("ios-arm64")).machine_code_bytes <= 250_000


@torch.no_grad()
def test_minilm_at_any_length_with_padding():
    identifier = "sentence-transformers/all-MiniLM-L6-v2"
    session = torchferry.compile(f"hf:{needs.hub_model(identifier)}").session(threads=2)
    model = transformers.AutoModel.from_pretrained(identifier).eval()

    def expected(ids, mask):
        """As the model's card computes it."""
        tokens = model(ids, mask).last_hidden_state
        return tokens, torch.nn.functional.normalize(tokens[mask.bool()].mean(0, keepdim=True))

    for length in (1, 2, 3, 15, 16, 17, 47, 49, 128, 205, 255, 256):
        ids = torch.randint(0, 30522, (1, length))
        mask = (torch.arange(length) <= length * 2 // 3).long()[None]
        assert_matches(session(ids, mask).to_tuple(), expected(ids, mask), f"length {length}")
    sentences = ["A cat sat on the mat.", "The ferry leaves the harbour at dawn, rain or shine."]
    batch = transformers.AutoTokenizer.from_pretrained(identifier)(
        sentences, padding=True, return_tensors="pt"
    )
    for ids, mask in zip(batch.input_ids[:, None], batch.attention_mask[:, None], strict=True):
        found = session(input_ids=ids, attention_mask=mask)
        assert_matches((found.last_hidden_state, found.embedding), expected(ids, mask))
    with pytest.raises(torchferry.InputError, match="n must be from 1 to 256"):
        session(*[torch.ones(1, 257, dtype=torch.int64)] * 2)
