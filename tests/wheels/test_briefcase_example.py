"""The example app's logic, run against a host wheel with ResNet-50's signature."""

import runpy

import pytest
import torch
import transformers
from PIL import Image
from skimage import data
from wheels.support import REPOSITORY, assert_matches, unpack

import torchferry

LABELS = [f"class {index}" for index in range(10)]
# The settings in microsoft/resnet-50's preprocessor_config.json.
PROCESSOR = transformers.ConvNextImageProcessorPil(
    size={"shortest_edge": 224},
    crop_pct=0.875,
    resample=Image.Resampling.BICUBIC,
    image_mean=[0.485, 0.456, 0.406],
    image_std=[0.229, 0.224, 0.225],
)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 2, 8, stride=8), torch.nn.Flatten(), torch.nn.Linear(1568, 10)
    return torch.nn.Sequential(*layers).eval()


@pytest.fixture(scope="module")
def logic(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    example = (torch.randn(1, 3, 224, 224),)
    library = torchferry.compile(network, example, name="ferry_resnet", labels=LABELS)
    (wheel,) = library.package("wheel", out=folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(unpack(wheel, folder / "site"))
        return runpy.run_path(REPOSITORY / "examples/briefcase/src/classifier/classify.py")


@pytest.mark.parametrize("form", ["landscape", "portrait", "grey"])
def test_the_app_ranks_a_photograph_as_transformers_and_eager_do(logic, network, form):
    cat = Image.fromarray(data.chelsea())  # By Stefan van der Walt, CC0.
    forms = {"landscape": cat, "portrait": cat.rotate(90, expand=True), "grey": cat.convert("L")}
    pixels = PROCESSOR(forms[form].convert("RGB"), return_tensors="pt").pixel_values
    assert_matches(logic["to_pixels"](forms[form]), pixels)

    best = network(pixels)[0].softmax(0).topk(3)
    labels, probabilities = zip(*logic["Classifier"]().classify(forms[form]), strict=True)
    assert list(labels) == [LABELS[index] for index in best.indices]
    assert_matches(probabilities, best.values)
