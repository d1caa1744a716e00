"""`classify` and `detect` against transformers' processors: in a library, a wheel and the examples.

The photograph is scikit-image's "chelsea", a cat by Stefan van der Walt (CC0).
"""

import importlib
import json
import re
import runpy
import sys

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from skimage import data

import torchferry
from tests.support import ROOT
from tests.support.oracle import assert_matches, randomise_norms
from tests.support.wheels import unpack
from torchferry.cli.app import run_command
from torchferry.cli.model import Model
from torchferry.formats import input_files
from torchferry.importers.hub import processors
from torchferry.importers.load import load

pytestmark = pytest.mark.slow

CAT = Image.fromarray(data.chelsea())
LABELS = {index: f"kind{index}" for index in range(10)}
# The settings in microsoft/resnet-50's preprocessor_config.json.
PROCESSOR = tf.ConvNextImageProcessorPil(
    size={"shortest_edge": 224},
    crop_pct=0.875,
    resample=Image.Resampling.BICUBIC,
    image_mean=[0.485, 0.456, 0.406],
    image_std=[0.229, 0.224, 0.225],
    do_convert_rgb=True,
)


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return f"hf:{folder}"


def pixels_of(picture):
    return torch.from_numpy(np.array(picture))


@torch.no_grad()
def best_five(network, picture, processor=PROCESSOR):
    return tuple(network(**processor(picture, return_tensors="pt")).logits[0].softmax(0).topk(5))


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    config = tf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], id2label=LABELS)
    return randomise_norms(tf.ResNetForImageClassification(config))


@pytest.fixture(scope="module")
def lib(network, tmp_path_factory):
    reference = saved(tmp_path_factory.mktemp("checkpoint"), network, PROCESSOR)
    return torchferry.compile(reference, name="ferry_resnet")


@pytest.fixture(scope="module")
def package(lib, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = lib.package("wheel", out=folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(unpack(wheel, folder / "site"))
        yield importlib.import_module("ferry_resnet")


@pytest.mark.parametrize("form", ["landscape", "portrait", "transparent"])
def test_the_same_bytes_give_the_same_answer_through_every_binding(lib, package, network, form):
    faded = Image.merge("RGBA", (*CAT.split(), Image.linear_gradient("L").resize(CAT.size)))
    picture = {"landscape": CAT, "portrait": CAT.rotate(90, expand=True)}.get(form, faded)
    pixels = pixels_of(picture)
    ranking = lib.session().run("classify", pixels)
    assert_matches(tuple(ranking), best_five(network, picture))
    raw = picture.tobytes()
    with package.load() as model:
        shaped = package.Tensor(raw, pixels.shape, "uint8"), memoryview(raw).cast("B", pixels.shape)
        for given in (*shaped, picture):
            found = model.classify(given)
            assert found.probabilities.tolist() == ranking.probabilities.tolist()
            assert found.classes.tolist() == ranking.classes.tolist()


def test_the_briefcase_example(package, network):
    logic = runpy.run_path(ROOT / "examples/briefcase/src/classifier/classify.py")
    classifier, grey = logic["Classifier"](), CAT.convert("L")
    probabilities, classes = best_five(network, grey)
    labels, found = zip(*classifier.classify(grey), strict=True)
    assert list(labels) == [LABELS[index] for index in classes[:3].tolist()]
    assert_matches(torch.tensor(found), probabilities[:3])
    assert len(classifier.classify(CAT.resize((5000, 50)))) == 3


def test_the_demo(package, network, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "resnet_50", package)
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "cat.ppm")])
    for script in ("save_photograph.py", "classify.py"):
        runpy.run_path(str(ROOT / "examples/demo" / script), run_name="__main__")
    probabilities, classes = best_five(network, CAT)
    assert f"{probabilities[0]:.1%}  kind{classes[0]}" in capsys.readouterr().out


def test_run_prints_an_images_labels(lib, network, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Model, "compile", lambda *_: lib)
    CAT.save(path := tmp_path / "cat", format="PNG")
    assert run_command(["run", "hf:compiled", str(path)]) == 0
    printed = re.findall(r"^kind(\d) +([\d.]+)$", capsys.readouterr().out, re.MULTILINE)
    found = torch.tensor([float(p) for _, p in printed]), torch.tensor([int(n) for n, _ in printed])
    assert_matches(found, best_five(network, CAT))
    assert run_command(["run", "hf:compiled", str(path), "--method", "forward"]) == 2
    assert "is an image, but pixel_values is float32[1,3,224,224]" in capsys.readouterr().err


def test_image_files_are_read_as_a_viewer_shows_them(tmp_path):
    path, turned = tmp_path / "picture.png", Image.Exif()
    turned[0x0112] = 6  # orientation: a quarter turn clockwise
    CAT.save(path, exif=turned)
    assert np.array_equal(input_files.read(path).content, np.rot90(CAT, -1))
    Image.fromarray(np.full((2, 2), 0x8000, np.uint16)).save(path)
    assert input_files.read(path).content[0, 0].tolist() == [128] * 3
    Image.new("LA", (2, 2), (9, 0)).save(path)
    for channels, pixel in ((3, [255] * 3), (4, [9, 9, 9, 0])):
        entry = {"name": "x", "dtype": "uint8", "shape": [2, 2, channels]}
        assert input_files.arrange([input_files.read(path)], [entry])[0][0, 0].tolist() == pixel
    CAT.save(path)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(torchferry.UsageError, match="not a readable image"):
        input_files.read(path)


@pytest.mark.parametrize(
    "processor",
    [
        tf.ViTImageProcessorPil(size={"height": 48, "width": 64}),
        tf.BitImageProcessorPil(size={"shortest_edge": 70}, crop_size={"height": 64, "width": 51}),
        tf.ConvNextImageProcessorPil(size={"shortest_edge": 384}, do_normalize=False),
    ],
    ids=lambda processor: type(processor).__name__,
)
def test_other_processors_are_followed(network, processor, tmp_path):
    source = load(saved(tmp_path, network, processor))
    assert list(source.methods) == ["classify"]
    with torch.no_grad():
        ranking = source.model.classify(pixels_of(CAT))
    assert_matches(tuple(ranking), best_five(network, CAT, processor))


def test_a_processor_that_does_more_gives_no_method(network, tmp_path):
    assert not load(saved(tmp_path, network)).methods
    swaps_colours = tf.MobileViTImageProcessorPil(size={"shortest_edge": 288})
    with pytest.warns(UserWarning, match="no classify method.*more than resize"):
        assert not load(saved(tmp_path, swaps_colours)).methods


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"size": {"shortest_edge": 64, "longest_edge": 900}}, "longest_edge"),
        ({"do_resize": False}, "do_resize"),
        ({"do_pad": True, "pad_size": {"height": 64, "width": 64}}, "pad_size"),
    ],
)
def test_a_setting_that_is_not_followed_is_named(network, settings, name, tmp_path):
    sizes = {"size": {"shortest_edge": 64}, "crop_size": {"height": 48, "width": 48}}
    with pytest.warns(UserWarning, match=f"no classify method.*{name}"):
        assert not load(
            saved(tmp_path, network, tf.BitImageProcessorPil(**sizes | settings))
        ).methods


@torch.no_grad()
def test_the_processors_size_comes_before_the_configured_one(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 70}
    sizes |= {"patch_size": 14, "num_labels": 9}
    processor = tf.BitImageProcessorPil(size={"shortest_edge": 32}, crop_size=28)
    model = tf.Dinov2ForImageClassification(tf.Dinov2Config(**sizes)).eval()
    source = load(saved(tmp_path, model, processor))
    assert source.args[0].shape == (1, 3, 28, 28)
    assert_matches(tuple(source.model.classify(pixels_of(CAT))), best_five(model, CAT, processor))
    with pytest.warns(UserWarning, match=r"no classify method.*takes \[1, 3, 70, 70\]"):
        source = load(saved(tmp_path, tf.ViTForImageClassification(tf.ViTConfig(**sizes))))
    assert source.args[0].shape == (1, 3, 70, 70)


def test_a_processors_own_code_never_runs(network, tmp_path):
    reference, marker = saved(tmp_path, network), tmp_path / "marker"
    (tmp_path / "own.py").write_text(f"import os\nos.mkdir({str(marker)!r})\n")
    fields = {**PROCESSOR.to_dict(), "auto_map": {"AutoImageProcessor": "own.Processor"}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(fields))
    with pytest.warns(UserWarning, match="no classify method.*its own Python code"):
        assert not load(reference).methods
    assert not marker.exists()


EDGES = {"shortest_edge": 64, "longest_edge": 107}


@pytest.mark.parametrize(
    "processor",
    [
        tf.DetrImageProcessorPil(size=EDGES),
        tf.YolosImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 112}),
        tf.DetrImageProcessorPil(size={"max_height": 49, "max_width": 107}),
        tf.DetrImageProcessorPil(size={"height": 32, "width": 48}),
    ],
)
def test_a_detectors_picture_gets_the_processors_size(processor):
    prepare = processors.as_module(processor, may_vary=True)
    nearly_right = [(64, 64), (64, 107), (108, 40), (40, 108), (113, 48), (48, 113)]
    for sides in [*nearly_right, *np.random.default_rng(0).integers(40, 200, (80, 2))]:
        picture = CAT.resize(tuple(sides))
        expected = processor(picture, return_tensors="pt").pixel_values
        assert_matches(prepare(pixels_of(picture)), expected, str(sides))


def yolos():
    layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = tf.YolosConfig(
        **layers, hidden_size=8, image_size=[32, 48], num_detection_tokens=12, num_labels=2
    )
    return tf.YolosForObjectDetection(config), tf.YolosImageProcessorPil(size=EDGES)


def detr():
    backbone = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic")
    layers = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in layers.items()}
    config = tf.DetrConfig(**sizes, backbone_config=backbone, d_model=16, num_queries=12)
    return tf.DetrForObjectDetection(config), tf.DetrImageProcessorPil(size=EDGES)


@pytest.mark.parametrize("kind", [yolos, detr])
@torch.no_grad()
def test_a_detector_gives_the_processors_boxes(kind, tmp_path):
    torch.manual_seed(1)
    model, processor = kind()
    for parameter in model.eval().parameters():
        parameter.normal_(0, 0.7)
    [*model.class_labels_classifier.parameters()][-1][-1] = -20  # the bias of "no object"
    session = torchferry.compile(saved(tmp_path, model, processor)).session()
    for picture in (CAT, CAT.resize((100, 333)), CAT.resize((640, 100))):
        output, sides = model(**processor(picture, return_tensors="pt")), picture.size[::-1]
        (expected,) = processor.post_process_object_detection(output, target_sizes=[sides])
        order = expected["scores"].argsort(descending=True)
        assert len(order) > 1
        found = session.run("detect", pixels_of(picture))
        assert_matches(
            tuple(found), tuple(expected[key][order] for key in ("boxes", "scores", "labels"))
        )
    with pytest.raises(torchferry.InputError, match="too thin"):
        session.run("detect", pixels_of(CAT.resize((4000, 1))))
