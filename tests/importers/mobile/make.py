"""Writes the files beside it. It needs a PyTorch built with XNNPACK, such as 2.7.1."""

import io
import json
import zipfile
from pathlib import Path

import torch
from torch import nn
from torch.utils.mobile_optimizer import optimize_for_mobile

FOLDER = Path(__file__).parent


class EveryOperator(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, (2, 1), 1), nn.BatchNorm2d(4), nn.ReLU())
        self.depthwise = nn.Sequential(
            nn.Conv2d(4, 4, 3, 1, 2, 2, 4, False), nn.Hardtanh(-0.2, 0.3)
        )
        self.up = nn.ConvTranspose2d(4, 6, 3, (2, 3), (1, 0), (1, 2), 2, dilation=(1, 2))
        self.line = nn.Conv1d(6, 3, 3, 2, 1)
        self.head = nn.Sequential(
            nn.Linear(3, 5),
            nn.ReLU(),
            nn.Dropout(),
            nn.Linear(5, 4, False),
            nn.Hardtanh(-0.05, 0.1),
        )
        for statistic in (self.stem[1].running_mean, self.stem[1].running_var):
            statistic.uniform_(0.2, 0.6)

    def forward(self, x):
        stem = self.stem(x)
        image = self.up(torch.relu(self.depthwise(stem) + stem))
        line = nn.functional.hardswish(self.line(image.flatten(2)) * 9)
        # Weights that come from the input are packed on every call.
        late = nn.functional.conv2d(x, x[0, :, None, :2], None, 1, 1, 1, 2)
        late = nn.functional.conv_transpose2d(late, x[0, :, None, 2:], None, 2)
        late = nn.functional.linear(late, late[0, 0, :2]).mean(2)
        return image, line, self.head(line.transpose(1, 2)), late


def save_zip(data, name):
    """Without the debug records, which quote the paths of the sources."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(FOLDER / name, "w") as new:
        for entry in old.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                new.writestr(entry, old.read(entry))


def main():
    torch.manual_seed(0)
    model, x = EveryOperator().eval(), torch.randn(2, 2, 4, 2)
    scripted = optimize_for_mobile(torch.jit.script(model))
    traced = optimize_for_mobile(torch.jit.trace(model, torch.randn(1, 2, 4, 2)))
    for operator in ("linear", "conv2d", "conv2d_transpose"):
        assert f"prepacked::{operator}_clamp_prepack" in str(scripted.graph)
    save_zip(scripted._save_to_buffer_for_lite_interpreter(), "scripted.ptl")
    save_zip(traced.save_to_buffer(), "traced.pt")
    flat = traced._save_to_buffer_for_lite_interpreter(_use_flatbuffer=True)
    (FOLDER / "flatbuffer.ptl").write_bytes(flat)

    outputs = scripted(x)
    torch.testing.assert_close((traced(x), model(x)), (outputs, outputs))
    rounded = [tensor.double().round(decimals=7).tolist() for tensor in (x, *outputs)]
    expected = {"input": rounded[0], "outputs": rounded[1:]}
    (FOLDER / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
