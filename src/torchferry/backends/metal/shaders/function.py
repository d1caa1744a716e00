"""Builds a shader from a template of msl/, and the source from the shaders."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import resources

import jinja2

from torchferry.backends.gpu.shader import Declined, Shader, countable
from torchferry.backends.metal.shaders.expressions import MetalWriter, literal, metal_type
from torchferry.codegen.kernel import NAME
from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Size, Symbol, as_shape
from torchferry.ir.scalar import Const
from torchferry.ir.value import Value, View
from torchferry.kernels.microkernels import indented
from torchferry.kernels.tiling import PANEL

MOST_OPERANDS = 30
"""Metal has 31 buffer slots, and the sizes are in the first."""
_FOLDER = resources.files("torchferry.backends.metal") / "msl"
# A name that is an absolute path, as a weight format's is, takes the folder's place.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(lambda name: (_FOLDER / f"{name}.metal.jinja").read_text("utf-8")),
    undefined=jinja2.StrictUndefined,
)
_PLACES = {
    "group": "uint3 group [[threadgroup_position_in_grid]]",
    "member": "uint member [[thread_index_in_threadgroup]]",
}
_SIMD_PLACES = """#if TF_SIMD
uint simd_member [[thread_index_in_simdgroup]],
uint simd_group [[simdgroup_index_in_threadgroup]],
uint simd_width [[threads_per_simdgroup]],
#endif"""


@dataclass(frozen=True, kw_only=True)
class MetalShader(Shader):
    positions: tuple[str, ...]
    """The parameters after the buffers, which tell a thread where it is."""
    body: tuple[str, ...]

    @cached_property
    def text(self) -> str:
        names = {value: f"p{number}" for number, value in enumerate(self.pointers)}
        parameters, copies = ["constant long *sizes [[buffer(0)]],"], []
        for number, (first, *others) in enumerate(self.bindings, 1):
            parameters.append(f"{self.pointers[first]}{names[first]} [[buffer({number})]],")
            for other in others:
                pointer = self.pointers[other]
                copies.append(f"{pointer}{names[other]} = ({pointer}){names[first]};")
        heading = [f"kernel void {NAME}(", *parameters, *self.positions]
        return indented([*heading, *copies, *self.body, "}"])


class Function:
    """What is declared here opens the function, so a template sees it by name."""

    def __init__(self, symbols: Sequence[Symbol], *written: Value) -> None:
        self.writer, self.written = MetalWriter(symbols), written
        self.types: dict[Value, str] = {}

    def integers(self, **sizes: Size) -> None:
        for name, size in sizes.items():
            self.writer.line(f"const int {name} = {self.writer.index(countable(Index.of(size)))};")

    def floats(self, **numbers: float) -> None:
        for name, number in numbers.items():
            self.writer.line(f"const float {name} = {literal(Const(number, DType.float32))};")

    def pointers(self, **views: View | Value | None) -> None:
        for name, view in views.items():
            if view is None:
                continue
            view = View.of(view) if isinstance(view, Value) else view
            start = self.writer.pointer(view.value)
            if view.offset != 0:
                start += f" + ({self.writer.index(view.offset)})"
            self.writer.line(f"{self._pointer_type(view.value)}{name} = {start};")

    def statements(self, write: Callable[[MetalWriter], str]) -> str:
        """What `write` emits and then returns, for a template to put in a block of its own."""
        start = len(self.writer.lines)
        with self.writer.block():
            self.writer.line(write(self.writer))
        lines = self.writer.lines[start + 1 : -1]
        del self.writer.lines[start:]
        return "\n".join(lines)

    def _pointer_type(self, value: Value) -> str:
        element = self.types.get(value) or metal_type(value.dtype)
        return f"device {'const ' * (value not in self.written)}{element} *"

    def shader(
        self,
        template: str,
        kind: str,
        groups: Sequence[Size],
        threads: int,
        terms: Size,
        **values: object,
    ) -> Shader:
        body = _TEMPLATES.get_template(template).render(values, threads=threads, PANEL=PANEL)
        body = re.sub(r"^\s+", "", body, flags=re.MULTILINE)
        if len(self.writer.operands) > MOST_OPERANDS:
            raise Declined(f"it has more tensors than the {MOST_OPERANDS} that a shader can take")
        for value in self.writer.operands:
            countable(value.count)
        simd_places = _SIMD_PLACES.splitlines() if "simd_group" in body else []
        across, down, deep = as_shape((*groups, 1, 1)[:3])
        return MetalShader(
            positions=(*simd_places, f"{_PLACES['group']},", f"{_PLACES['member']}) {{"),
            body=(*self.writer.lines, *body.splitlines()),
            pointers={value: self._pointer_type(value) for value in self.writer.operands},
            written=self.written,
            groups=(across, down, deep),
            threads=(threads, 1, 1),
            terms=Index.of(terms),
            kind=kind,
        )


def source(texts: Iterable[str]) -> str:
    """Text number i becomes the function kernel{i}. TF_SIMD must be defined before it all."""
    functions = (text.replace(NAME, f"kernel{number}") for number, text in enumerate(texts))
    shared = ((_FOLDER / f"{name}.metal").read_text("utf-8") for name in ("subnormals", "prelude"))
    return "\n".join([*shared, *functions])
