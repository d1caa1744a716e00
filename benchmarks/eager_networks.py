"""Networks in plain `torch.nn`, which run on either torch. The first two are torchvision's."""

from torch import Tensor, nn

CLASSES = 1000


def _convolution(
    inputs: int,
    outputs: int,
    size: int,
    stride: int = 1,
    activation: type[nn.Module] | None = None,
    groups: int = 1,
) -> nn.Module:
    layers = [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    ]
    return nn.Sequential(*layers, *([activation(inplace=True)] if activation else []))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            _convolution(inputs, outputs, 3, stride, nn.ReLU), _convolution(outputs, outputs, 3)
        )
        self.shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        out = self.body(x)
        out += self.shortcut(x)
        return out.relu_()


def resnet18() -> nn.Module:
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    return nn.Sequential(
        _convolution(3, 64, 7, 2, nn.ReLU),
        nn.MaxPool2d(3, 2, 1),
        *map(BasicBlock, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, CLASSES),
    )


class SqueezeExcitation(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed = (channels // 4 + 7) // 8 * 8
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, squeezed, 1),
            nn.ReLU(),
            nn.Conv2d(squeezed, channels, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.gate(x) * x


class InvertedResidual(nn.Module):
    def __init__(
        self,
        inputs: int,
        size: int,
        expanded: int,
        outputs: int,
        excites: bool,
        activation: type[nn.Module],
        stride: int,
    ) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *([_convolution(inputs, expanded, 1, 1, activation)] if expanded != inputs else []),
            _convolution(expanded, expanded, size, stride, activation, groups=expanded),
            *([SqueezeExcitation(expanded)] if excites else []),
            _convolution(expanded, outputs, 1),
        )
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        out = self.body(x)
        if self.has_shortcut:
            out += x
        return out


def mobilenet_v3_large() -> nn.Module:
    relu, swish = nn.ReLU, nn.Hardswish
    blocks = [
        (16, 3, 16, 16, False, relu, 1),
        (16, 3, 64, 24, False, relu, 2),
        (24, 3, 72, 24, False, relu, 1),
        (24, 5, 72, 40, True, relu, 2),
        (40, 5, 120, 40, True, relu, 1),
        (40, 5, 120, 40, True, relu, 1),
        (40, 3, 240, 80, False, swish, 2),
        (80, 3, 200, 80, False, swish, 1),
        (80, 3, 184, 80, False, swish, 1),
        (80, 3, 184, 80, False, swish, 1),
        (80, 3, 480, 112, True, swish, 1),
        (112, 3, 672, 112, True, swish, 1),
        (112, 5, 672, 160, True, swish, 2),
        (160, 5, 960, 160, True, swish, 1),
        (160, 5, 960, 160, True, swish, 1),
    ]
    return nn.Sequential(
        _convolution(3, 16, 3, 2, swish),
        *(InvertedResidual(*block) for block in blocks),
        _convolution(160, 960, 1, 1, swish),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(960, 1280),
        swish(inplace=True),
        nn.Dropout(0.2, inplace=True),
        nn.Linear(1280, CLASSES),
    )


class Transformer(nn.Module):
    """Classifies sequences of tokens, with four layers of width 256."""

    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(256, 4, 1024, activation="gelu", batch_first=True)
        self.embedding = nn.Embedding(CLASSES, 256)
        self.encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
        self.head = nn.Linear(256, CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.encoder(self.embedding(tokens)).mean(1))
