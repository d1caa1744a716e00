import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_matches, assert_runs_like, randomise_norms


def test_image_model_with_dynamic_batch_height_and_width():
    model = randomise_norms(
        nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1),
            nn.BatchNorm2d(16),
            nn.Hardswish(),
            nn.Conv2d(16, 16, 3, 1, 1, groups=16),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 24, 3, 1, 1),
            nn.GroupNorm(4, 24),
            nn.Upsample(scale_factor=2),
            nn.Conv2d(24, 5, 1),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
        )
    )
    dims = {0: Dim("batch", min=1, max=4), 2: Dim.AUTO(min=8, max=64), 3: Dim.AUTO(min=8, max=64)}
    lib = torchferry.compile(model, (torch.randn(2, 3, 20, 24),), dynamic_shapes=(dims,))
    for shape in [(1, 3, 8, 8), (3, 3, 17, 63), (4, 3, 64, 64)]:
        assert_runs_like(lib, model, torch.randn(shape))


def test_views_reductions_and_numbers_that_follow_two_sizes():
    def model(x, y):
        rows, columns = x.shape[:2]
        joined = torch.cat([x, y], 1)
        return {
            "reshaped": joined.transpose(0, 1).reshape(-1, 6).softmax(0).view(-1, rows, 2, 3),
            "product": x @ y.transpose(1, 2) @ y / columns**0.5,
            "reduced": (x.mean(1), x.var((0, 1)), x.flatten(1).cumsum(1), x.argmax(1)),
            "sliced": (x[:, -1], joined[:, 1:], x.flip(1), F.pad(x, (0, 0, 1, 2))),
            "made": torch.arange(columns) * rows,
            "size": rows * columns + 1,
        }

    rows, columns = Dim("rows", min=1, max=5), Dim("columns", min=1, max=90)
    lib = torchferry.compile(
        model,
        (torch.randn(3, 7, 6), torch.randn(3, 4, 6)),
        dynamic_shapes={"x": {0: rows, 1: columns}, "y": {0: rows}},
    )
    assert lib.signature["methods"][0]["inputs"][0]["shape"] == ["rows", "columns", 6]
    for r, c in [(2, 1), (1, 2), (5, 90), (4, 17)]:
        assert_runs_like(lib, model, torch.randn(r, c, 6), torch.randn(r, 4, 6))


def test_empty_inputs():
    linear = nn.Linear(4, 3)

    def model(x):
        return linear(x).relu(), x.sum(0), x.t() @ x

    lib = torchferry.compile(model, (torch.randn(5, 4),), dynamic_shapes=({0: Dim("n", max=9)},))
    assert_runs_like(lib, model, torch.randn(0, 4))


def test_derived_sizes():
    half = Dim("half", min=1, max=8)
    lib = torchferry.compile(
        lambda x, y: x[::2] + y[1:],
        (torch.randn(6), torch.randn(4)),
        dynamic_shapes=({0: 2 * half}, {0: half + 1}),
    )
    assert lib(torch.arange(4.0), torch.arange(3.0)).tolist() == [1, 4]
    with pytest.raises(torchferry.InputError, match=r"x: expected float32\[2 \* half\]"):
        lib(torch.ones(5), torch.ones(3))
    with pytest.raises(torchferry.InputError, match=r"y: expected .* half is 2 in x"):
        lib(torch.ones(4), torch.ones(4))


def test_a_size_that_shrinks_as_another_grows():
    def model(x, y):
        return torch.cat([x, y]) * torch.arange(7)

    dims = {0: Dim.AUTO(max=5)}
    lib = torchferry.compile(model, (torch.randn(3), torch.randn(4)), dynamic_shapes=(dims, dims))
    assert_runs_like(lib, model, torch.randn(5), torch.randn(2))
    with pytest.raises(torchferry.InputError, match="y: expected"):
        lib(torch.randn(5), torch.randn(3))


class BranchOnParity(nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] % 2 == 0 else x - 1


@pytest.mark.parametrize("through_file", [False, True])
def test_sizes_that_would_take_another_branch_are_refused(through_file, tmp_path):
    example, dims = (torch.randn(6),), ({0: Dim.DYNAMIC(max=20)},)
    if through_file:
        program = torch.export.export(BranchOnParity(), example, dynamic_shapes=dims)
        torch.export.save(program, tmp_path / "parity.pt2")
        lib = torchferry.compile(tmp_path / "parity.pt2")
    else:
        lib = torchferry.compile(BranchOnParity(), example, dynamic_shapes=dims)
    assert lib(torch.zeros(4)).tolist() == [1] * 4
    with pytest.raises(torchferry.InputError, match=r"== 0, as tracing assumed; got n = 5 in x"):
        lib(torch.zeros(5))


def test_a_branch_on_size_one_is_found_at_build_time():
    def model(x):
        return x * 2 if x.shape[0] == 1 else x

    with pytest.raises(torchferry.MismatchError, match=r"(?s)at n = 1.*min=2"):
        torchferry.compile(model, (torch.ones(3),), dynamic_shapes=({0: Dim("n", min=1, max=9)},))


def test_a_branch_on_all_sizes_being_one_is_found():
    dims = ({0: Dim("a", min=1, max=9), 1: Dim("b", min=1, max=9)},)
    with pytest.raises(torchferry.MismatchError, match="at a = 1, b = 1"):
        torchferry.compile(
            lambda x: x * (2 if x.numel() == 1 else 3), (torch.ones(3, 4),), dynamic_shapes=dims
        )


@pytest.mark.filterwarnings("ignore:the library refuses n = 1")
@pytest.mark.parametrize("model", [lambda x: x[1], lambda x: x[:2] * 2, lambda x: x.squeeze(0)])
def test_sizes_that_export_takes_for_granted_are_refused(model):
    lib = torchferry.compile(model, (torch.ones(4),), dynamic_shapes=({0: Dim("n", min=1, max=9)},))
    assert_runs_like(lib, model, torch.randn(3))
    with pytest.raises(torchferry.InputError, match="got n = 1 in x"):
        lib(torch.ones(1))


@pytest.mark.parametrize(
    ("model", "dim", "message"),
    [
        (torch.nn.ReLU(), Dim("n"), "dimension 0 of input needs an upper bound"),
        (torch.nn.Linear(4, 2), Dim.AUTO(max=9), "asked to be dynamic, but tracing fixed it at 4"),
        (torch.nn.Linear(4, 2), Dim("n", max=9), "specialized it to be a constant"),
    ],
)
def test_sizes_that_cannot_be_dynamic(model, dim, message):
    with pytest.raises(torchferry.UnsupportedError, match=message):
        torchferry.compile(model, (torch.ones(4),), dynamic_shapes=({0: dim},))


def test_an_example_of_size_one():
    with pytest.raises(torchferry.UsageError, match="must be 2 or larger"):
        torchferry.compile(nn.ReLU(), (torch.ones(1),), dynamic_shapes=({0: Dim("n", max=9)},))


def test_narrowed_ranges_are_announced():
    example, dims = (torch.ones(6),), ({0: Dim.DYNAMIC(max=20)},)
    with pytest.warns(UserWarning, match="dimension 0 of x to the range from 2 to 9"):
        torchferry.compile(lambda x: x if x.shape[0] < 10 else -x, example, dynamic_shapes=dims)
    dims = ({0: Dim("n", min=1, max=9)},)
    with pytest.warns(UserWarning, match="refuses n = 1, unlike eager"):
        torchferry.compile(lambda x: x.squeeze(0), example, dynamic_shapes=dims)


def test_a_saved_program_with_keywords_takes_its_whole_range(tmp_path):
    class Model(nn.Linear):
        def forward(self, x, y):
            return super().forward(x).relu() + y[:, :3]

    model, n = Model(4, 3), Dim("n", min=1, max=8)
    kwargs = {"y": torch.randn(2, 4), "x": torch.randn(2, 4)}
    program = torch.export.export(model, (), kwargs, dynamic_shapes={"x": {0: n}, "y": {0: n}})
    torch.export.save(program, tmp_path / "keywords.pt2")
    lib = torchferry.compile(tmp_path / "keywords.pt2")
    for rows in (1, 8):
        x, y = torch.randn(2, rows, 4)
        assert_matches(lib(x=x, y=y), model(x, y))
