"""Plans the self-test: for each distinct shader, one step that has it, on made-up operands."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from torchferry.backends.gpu.partition import Task, caches_of
from torchferry.backends.gpu.self_test_sizes import Sizes, sizes_to_try, valid_sizes
from torchferry.ir.dtype import HALVES, DType
from torchferry.ir.kv_attention import STRIP, CachedAttention
from torchferry.ir.nodes import Attention, Matmul, Node, QuantizeInput
from torchferry.ir.value import Value
from torchferry.plan.arena import ALIGNMENT, aligned
from torchferry.plan.plan import MethodPlan, Place, Plan

_EXACT, _HALF, _QUANTIZED = 1e-3, 1e-2, 3e-2
"""Tolerances. In the last two, a last bit can tip a rounding to 16 or 8 bits."""
_WIDE, _NARROW = 16.0, 1.5
_SAMPLED_WEIGHTS = 4096


@dataclass(frozen=True)
class Tensor:
    """As tf_gpu_tensor."""

    place: Place
    bytes: int
    dtype: DType
    is_written: bool
    drawn: int
    compared: int
    first_position: int


@dataclass(frozen=True)
class Trial:
    subject: str
    method: int
    steps: tuple[int, ...]
    tensors: tuple[Tensor, ...]
    sizes: tuple[int, ...]
    widest: float
    tolerance: float
    tries_subnormals: bool


def _tolerance(node: Node) -> float:
    if isinstance(node, Matmul) and node.quantization:
        return _QUANTIZED
    is_half = any(value.dtype in HALVES for value in (node.output, *caches_of(node)))
    return _HALF if is_half else _EXACT


def _first_position(node: Node, value: Value, sizes: Sizes) -> int:
    """Past the first strip of a cache, if there is room."""
    if not isinstance(node, CachedAttention) or value is not node.positions.value:
        return -1
    return min(STRIP + 3, (node.value_cache.shape[1] - value.count).evaluate(sizes))


def _tensors(method: MethodPlan, nodes: Sequence[Node], sizes: Sizes) -> Iterator[Tensor]:
    """Values that share a place share a tensor. Only the last node's results are compared."""
    last = nodes[-1]
    results = (last.output, *caches_of(last))
    written = {value for node in nodes for value in node.outputs}
    sharing: dict[Place, list[Value]] = {}
    for node in nodes:
        for value in (*node.reads(), *node.outputs):
            if value.data is None:
                sharing.setdefault(method.places[value], []).append(value)
    for place, values in sharing.items():
        stored = [value for value in values if value.most_bytes] or values
        main = next((value for value in stored if value in results), stored[0])
        used = max(value.count.evaluate(sizes) * value.dtype.bytes for value in values)
        yield Tensor(
            place,
            max(ALIGNMENT, *(aligned(value.most_bytes) for value in values)),
            main.dtype,
            is_written=written.issuperset(stored),
            drawn=max(used // main.dtype.bytes, 0),
            compared=max(main.count.evaluate(sizes), 0) if main in results else 0,
            first_position=_first_position(last, main, sizes),
        )


def _blank_weights(node: Node) -> int:
    """Weights of zero, as in a new adapter, would hide a shader's mistakes."""
    constants = (value.data for value in node.reads() if value.data is not None)
    return sum(not data.flat[:_SAMPLED_WEIGHTS].any() for data in constants)


def _chains(tasks: Sequence[Task]) -> list[dict[int, Node]]:
    """The steps to try together, best first. Quantized input can only come from quantizing."""
    nodes = {at: task.step.node for at, task in enumerate(tasks) if task.step.node}
    quantizers = {n.output: at for at, n in nodes.items() if isinstance(n, QuantizeInput)}
    chains = [
        {step: nodes[step] for step in (*(quantizers[v] for v in n.reads() if v in quantizers), at)}
        for at, n in nodes.items()
        if not isinstance(n, QuantizeInput)
    ]
    tried = (chain for chain in chains if any(tasks[step].shaders for step in chain))
    return sorted(tried, key=lambda chain: _blank_weights(chain[max(chain)]))


def _subject(method: MethodPlan, task: Task, step: int) -> str:
    origins = task.step.node.origins if task.step.node else ()
    where = f", from {origins[-1].operator} {origins[-1].line}".rstrip() if origins else ""
    return f"step {step} of {method.graph.name} ({task.kind or task.step.kind}{where})"


def _trial(
    number: int, method: MethodPlan, tasks: Sequence[Task], chain: Mapping[int, Node], sizes: Sizes
) -> Trial:
    step = max(chain)
    return Trial(
        _subject(method, tasks[step], step),
        number,
        tuple(chain),
        tuple(_tensors(method, list(chain.values()), sizes)),
        tuple(sizes[symbol.name] for symbol in method.graph.symbols),
        # Large scores would leave attention with one key.
        _NARROW if isinstance(chain[step], Attention | CachedAttention) else _WIDE,
        _tolerance(chain[step]),
        # The others would be slow, and they use the same functions for it.
        not isinstance(chain[step], Matmul | Attention | CachedAttention),
    )


def _if_tested(task: Task, tested: set[str]) -> Task:
    if all(shader.text in tested for shader in task.shaders):
        return task
    return replace(task, shaders=(), declined="no sizes were found to self-test its shader with")


def choose_trials(
    plan: Plan, tasks: Sequence[Sequence[Task]]
) -> tuple[list[list[Task]], list[Trial]]:
    """Also returns the tasks, with those that cannot be tested left to the CPU."""
    tested: set[str] = set()
    trials: list[Trial] = []
    for number, (method, own) in enumerate(zip(plan.methods, tasks, strict=True)):
        valid = valid_sizes(method.graph)
        for chain in _chains(own):
            shaders = [shader for step in chain for shader in own[step].shaders]
            if tested.issuperset(shader.text for shader in shaders):
                continue
            for sizes in sizes_to_try(chain[max(chain)], shaders, valid):
                trials.append(_trial(number, method, own, chain, sizes))
                tested.update(shader.text for shader in shaders)
    return [[_if_tested(task, tested) for task in own] for own in tasks], trials
