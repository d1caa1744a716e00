"""Gives each step to the GPU, with its shaders, or to the CPU, with a reason."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torchferry.backends.gpu.shader import Declined, Shader, ShaderMaker
from torchferry.codegen.steps import Step
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.nodes import Chain, Check, NewKey, Node, SetSize
from torchferry.ir.value import Value
from torchferry.plan.arena import aligned
from torchferry.plan.plan import MethodPlan

_LEFT_TO_THE_CPU: dict[type[Node], str] = {
    Check: "only the CPU can end a call with an error",
    SetSize: "the CPU needs a size that comes from data, to dispatch what follows",
    NewKey: "random numbers are drawn on the CPU",
    Chain: "these convolutions are joined for the CPU's cache",
}


@dataclass(frozen=True)
class Task:
    step: Step
    shaders: tuple[Shader, ...] = ()
    declined: str = ""

    @property
    def kind(self) -> str:
        return " and ".join(dict.fromkeys(shader.kind for shader in self.shaders))

    @property
    def marked_step(self) -> Step:
        return replace(self.step, offloaded=self.kind, declined=self.declined)


def caches_of(node: Node | None) -> tuple[Value, ...]:
    return (node.key_cache, node.value_cache) if isinstance(node, CachedAttention) else ()


def _obstacle(shaders: Sequence[Shader], limit: int | None) -> str:
    if not shaders:
        return "it has nothing to compute"
    sizes = (aligned(value.most_bytes) for shader in shaders for value in shader.pointers)
    return "a tensor is over max_buffer_bytes" if limit and max(sizes, default=0) > limit else ""


def assign(step: Step, method: MethodPlan, limit: int | None, shaders_for: ShaderMaker) -> Task:
    """`limit` is the most bytes in one buffer."""
    if step.node is None:
        return Task(step, declined="the CPU decides what runs next, and when the state changes")
    if reason := _LEFT_TO_THE_CPU.get(type(step.node)):
        return Task(step, declined=reason)
    try:
        shaders = tuple(shaders_for(step.node, method.graph.symbols))
    except Declined as declined:
        return Task(step, declined=str(declined))
    launched = tuple(
        replace(one, places=method.places)
        for one in shaders
        if all(count.most > 0 for count in one.groups)
    )
    obstacle = _obstacle(launched, limit)
    return Task(step, declined=obstacle) if obstacle else Task(step, launched)
