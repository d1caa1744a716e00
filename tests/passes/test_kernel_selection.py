from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.ir import kernels_of, lowered, nodes_of, optimized, program_of
from torchferry.codegen import generate
from torchferry.ir.kernel import Kernel
from torchferry.ir.nodes import KernelCall, Softmax
from torchferry.kernels import INTERFACE, winograd
from torchferry.kernels.library import REFERENCE, TUNED
from torchferry.plan import make_plan
from torchferry.runtime.modules import CModule


def sources_and_scratch(graph, kernels, folder):
    plan = make_plan(program_of(graph), folder / "weights")
    return generate(plan, "model", "{}", True, kernels).sources, plan.scratch_bytes


@pytest.fixture(scope="module")
def graph():
    counting = nn.Conv2d(16, 16, 3)
    nn.init.ones_(counting.weight)
    layers = [
        nn.Conv2d(16, 16, 3),
        nn.Conv2d(16, 16, 3, stride=2),
        counting,
        nn.Conv2d(16, 16, 3, groups=16),
        nn.Conv2d(16, 16, 3, dilation=2, groups=16),
        nn.Softmax(-1),
        nn.LayerNorm(8),
        lambda x: F.scaled_dot_product_attention(x, x, x),
        nn.Linear(8, 8),
    ]
    return lowered(lambda x: [layer(x) for layer in layers], torch.randn(1, 16, 8, 8))


@pytest.mark.parametrize(
    ("kernels", "convolutions"),
    [
        (TUNED, "winograd matmul matmul sliding depthwise"),
        (TUNED.without(winograd.select), "matmul matmul matmul sliding depthwise"),
        (REFERENCE, "matmul matmul matmul depthwise depthwise"),
    ],
)
def test_each_node_gets_the_first_kernel_that_suits_it(graph, kernels, convolutions):
    chosen = [node.kernel.function for node in nodes_of(optimized(graph, kernels), KernelCall)]
    assert " ".join(chosen) == f"{convolutions} softmax layer_norm attention matmul"


def test_a_library_has_the_c_of_the_chosen_kernels_alone(graph, tmp_path):
    tuned, plain, small = (
        sources_and_scratch(optimized(one, kernels), kernels, tmp_path)[0].keys()
        for one, kernels in (
            (graph, TUNED),
            (graph, REFERENCE),
            (lowered(torch.sin, torch.ones(3)), TUNED),
        )
    )
    own = {"winograd.c", "sliding.c", "depthwise.c", "attention.c", "matmul.c"}
    assert own <= tuned
    assert own.isdisjoint(plain | small)
    assert {name for name in tuned if "reference" in name} == set()


def test_a_new_kernel_needs_only_its_selector_and_its_c(graph, tmp_path):
    files = {"wide.h": "void tf_run_wide(const tf_launch *, const tf_rows *, int);", "wide.c": ""}
    module = CModule("wide", generated=files, needs=[INTERFACE], header="wide.h")
    kernel = Kernel("wide softmax", "wide", module, arguments=[7], scratch_bytes=1 << 24)
    selectors = (lambda node: kernel if isinstance(node, Softmax) else None, *TUNED.selectors)
    kernels = replace(TUNED, selectors=selectors)
    graph = optimized(graph, kernels)
    sources, scratch_bytes = sources_and_scratch(graph, kernels, tmp_path)
    assert (kernels_of(graph)["wide softmax"], scratch_bytes) == (1, 1 << 24)
    assert "wide.c" in sources
    assert '#include "wide.h"' in sources["model_kernels.h"]
    assert "tf_run_wide(launch, &rows, 7);" in sources["model_kernels.h"]
