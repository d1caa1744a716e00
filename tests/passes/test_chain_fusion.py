import pytest
import torch
from torch import nn

from tests.support.ir import kernels_of, lowered, nodes_of, optimized
from torchferry.ir.nodes import Chain
from torchferry.kernels import depthwise
from torchferry.kernels.library import REFERENCE, TUNED

IMAGE = torch.randn(1, 8, 16, 16)
EXPAND, PROJECT = nn.Conv2d(8, 16, 1), nn.Conv2d(16, 8, 1)
MIDDLE = nn.Conv2d(16, 16, 3, padding=1, groups=16)


def stages(model, image=IMAGE, kernels=TUNED):
    return [
        list(node.stages) for node in nodes_of(optimized(lowered(model, image), kernels), Chain)
    ]


def test_an_inverted_bottleneck_stores_only_its_last_result():
    graph = optimized(lowered(lambda x: PROJECT(MIDDLE(EXPAND(x).relu()).relu()), IMAGE))
    assert kernels_of(graph) == {"expand-depthwise-project chain": 1}
    assert max(node.output.count.most for node in graph.nodes) == IMAGE.numel()


def test_a_result_that_is_read_elsewhere_ends_the_chain():
    def model(x):
        wide = EXPAND(x)
        return PROJECT(MIDDLE(wide)), wide

    assert stages(model) == [["depthwise", "project"]]


def test_only_a_pointwise_convolution_is_chained_after():
    assert stages(nn.Sequential(EXPAND, MIDDLE, nn.Conv2d(16, 8, 2))) == [["expand", "depthwise"]]


def test_a_small_image_and_a_dilated_filter_are_not_chained():
    assert not stages(nn.Sequential(EXPAND, MIDDLE, PROJECT), IMAGE[:, :, :13])
    assert not stages(
        nn.Sequential(EXPAND, nn.Conv2d(16, 16, 3, dilation=2, groups=16), PROJECT),
        torch.randn(1, 8, 20, 20),
    )


@pytest.mark.parametrize("kernels", [REFERENCE, TUNED.without(depthwise.select_chain)])
def test_a_library_without_the_kernel_gets_no_chain(kernels):
    assert not stages(nn.Sequential(EXPAND, MIDDLE, PROJECT), kernels=kernels)
