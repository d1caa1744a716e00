from dataclasses import replace

import torch
from torch import nn
from torch.export import Dim

from tests.support.ir import graph_of, lowered, mapped, optimized, tensor


def test_a_graph_reads_as_its_nodes_in_order():
    x = tensor("x", 2, 3)
    doubled = mapped("doubled", x, lambda a: a * 2)
    graph = graph_of([x], [doubled, mapped("y", doubled.output, lambda a: -a)])
    assert str(graph).splitlines() == [
        "graph forward(x: float32[2, 3]):",
        "    doubled: float32[2, 3] = Map(body=mul(x[i0<2>, i1<3>], 2.0:float32))",
        "    y: float32[2, 3] = Map(body=neg(doubled[i0<2>, i1<3>]))",
        "    return y",
    ]
    repeated = str(replace(graph, is_repeated=True, invariant_count=1))
    assert repeated.splitlines()[2] == "    repeats start here"


def test_sizes_kernels_regions_and_origins_are_shown_alike_each_time():
    layer = nn.Linear(4, 5)

    def model(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (layer(x[:, 1:]).relu(),)).sort()[0]

    sizes = ({0: Dim("rows", min=2, max=9)},)
    first, second = (
        str(optimized(lowered(model, torch.randn(3, 5), dynamic_shapes=sizes))) for _ in range(2)
    )
    assert first == second
    assert "0x" not in first
    for part in (
        "size 2 <= rows <= 9",
        "kernel=<matmul: tf_run_matmul>",
        "epilogue=Epilogue(low=0.0)",
        "offset=1)",
        "const float32[",
        "function=tf_sort",
        "\n        graph ",
        "# aten.sin",
    ):
        assert part in first, first
