from dataclasses import replace

import numpy as np

from tests.support.ir import graph_of, mapped, tensor
from torchferry.passes.widen_constants import widen_constants


def test_a_constant_gets_data_of_its_own_type_once_for_all_its_readers():
    constant = replace(tensor("w", 3), data=np.array([1, 0.5, -2], np.float16))
    nodes = [replace(mapped(name, constant), output=tensor(name, 3)) for name in "ab"]
    (first,), (second,) = (node.reads() for node in widen_constants(graph_of([], nodes)).nodes)
    assert first is second
    assert (first.data.dtype, first.data.tolist()) == (np.float32, [1, 0.5, -2])
