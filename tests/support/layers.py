"""A model with every kind of product that XNNPACK or Accelerate may be given."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import torchferry
from tests.support.oracle import randomise_norms

ON_BACKEND = 2


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 40, (3, 5), 2, 1), nn.BatchNorm2d(40), nn.ReLU())
        self.first = nn.Conv2d(32, 48, 3, padding=1)
        self.second = nn.Conv2d(48, 48, 1)
        self.third = nn.Conv2d(48, 48, 1, bias=False)
        self.grouped = nn.Conv2d(32, 38, (3, 2), (2, 1), (2, 1), (1, 2), groups=2)
        self.strided = nn.Conv2d(48, 70, 1, stride=2)
        self.deep = nn.Conv2d(32, 17, 6, padding=3)
        self.on_a_slice = nn.Conv2d(24, 64, 1)
        self.on_a_crop = nn.Conv2d(48, 20, 3)
        self.depthwise = nn.Sequential(nn.Conv2d(32, 32, 3, 2, 1, groups=32), nn.ReLU6())
        self.dilated_depthwise = nn.Conv2d(3, 3, (2, 3), padding=2, dilation=2, groups=3)
        self.wide = nn.Linear(41, 1100)
        self.back = nn.Linear(1100, 41)
        self.on_columns = nn.Linear(33, 200)
        self.batch_of_weights = nn.Parameter(torch.randn(2, 41, 180))

    def forward(self, image, colours, tokens):
        """Images come and go channels-last, so that each layer is one step with its epilogue."""
        image, colours = image.permute(0, 3, 1, 2), colours.permute(0, 3, 1, 2)
        first = F.silu(self.first(image))
        images = {
            "stem": self.stem(colours),
            "residual, overwritten": self.strided(F.relu(self.third(first) + self.second(first))),
            "grouped": F.hardtanh(self.grouped(image), -0.5, 0.25),
            "deep": self.deep(image),
            "slice": self.on_a_slice(first[:, 5:29]),
            "crop": self.on_a_crop(F.pad(first[:, :, 1:, :-1], (0, 2, 1, 0))),
            "depthwise": self.depthwise(image),
            "dilated depthwise": self.dilated_depthwise(colours),
        }
        return {
            **{name: result.permute(0, 2, 3, 1) for name, result in images.items()},
            "residual": F.relu(self.back(F.gelu(self.wide(tokens))) + tokens),
            "columns": self.on_columns(tokens[:, 8:]),
            "batch": tokens.expand(2, -1, -1) @ self.batch_of_weights,
            "computed": tokens @ tokens.flip(0).T,
        }


def inputs(images=2, height=13, width=14, rows=45):
    image, colours = (torch.randn(images, height, width, channels) for channels in (32, 3))
    return image, colours, torch.randn(rows, 41)


def compiled(backend):
    torch.manual_seed(1)
    model = randomise_norms(Layers()).requires_grad_(False)
    sizes = {
        0: Dim("images", max=3),
        1: Dim("height", min=8, max=24),
        2: Dim("width", min=8, max=24),
    }
    dynamic_shapes = (sizes, sizes, {0: Dim("rows", max=80)})
    lib = torchferry.compile(
        model, inputs(), name="layers", dynamic_shapes=dynamic_shapes, backend=backend
    )
    return model, lib


def spoilt(arguments):
    """With a NaN and both infinities in each."""
    for tensor in arguments:
        flat = tensor.view(-1)
        flat[[7, len(flat) // 2, -3]] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    return arguments


def steps_on_backend(runners):
    return list(runners).count(ON_BACKEND)
