"""Gives each step to the GPU, with its shaders, or to the CPU, with a reason."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torchferry.backends.metal.shaders import Shader, shaders_for
from torchferry.codegen.steps import Step
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.nodes import Node
from torchferry.ir.value import Value
from torchferry.plan.arena import aligned
from torchferry.plan.plan import MethodPlan, Plan


@dataclass(frozen=True)
class Task:
    step: Step
    shaders: tuple[Shader, ...] = ()
    declined: str = ""

    @property
    def kind(self) -> str:
        return " and ".join(dict.fromkeys(shader.kind for shader in self.shaders))


def caches_of(node: Node | None) -> tuple[Value, ...]:
    return (node.key_cache, node.value_cache) if isinstance(node, CachedAttention) else ()


def _obstacle(shaders: Sequence[Shader], limit: int | None) -> str:
    if not shaders:
        return "it has nothing to compute"
    sizes = (aligned(value.most_bytes) for shader in shaders for value in shader.pointers)
    return "a tensor is over max_buffer_bytes" if limit and max(sizes, default=0) > limit else ""


def _task(step: Step, method: MethodPlan, limit: int | None) -> Task:
    if step.node is None:
        return Task(step, declined="the CPU decides what runs next, and when the state changes")
    shaders = shaders_for(step.node, method.graph.symbols)
    if isinstance(shaders, str):
        return Task(step, declined=shaders)
    launched = tuple(
        replace(one, places=method.places)
        for one in shaders
        if all(count.most > 0 for count in one.groups)
    )
    obstacle = _obstacle(launched, limit)
    return Task(step, declined=obstacle) if obstacle else Task(step, launched)


def assign(plan: Plan, method: MethodPlan, steps: Sequence[Step]) -> list[Task]:
    return [_task(step, method, plan.buffer_limit) for step in steps]
