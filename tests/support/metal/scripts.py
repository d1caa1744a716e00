"""Scripts of calls to Metal, for metal_player.c to make against the simulated device."""

import enum
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.needs import runner_or_skip
from tests.support.platforms import IDLE_SESSION
from torchferry.backends import BACKENDS
from torchferry.emulate import Call
from torchferry.emulate.metal import Simulation
from torchferry.runtime import RUNTIME
from torchferry.runtime.modules import collect
from torchferry.targets import TARGETS
from torchferry.toolchain import build_library

Action = enum.IntEnum(
    "Action", "DEVICE CLASS SELECTOR PUSH POP SEND DISPATCH COPY MAP UNMAP KEEP", start=0
)
PAGE = 16384
READ, READ_WRITE = 1, 3
PRELUDE = "#include <metal_stdlib>\nusing namespace metal;\n"


def build_player(target_name, folder):
    target = TARGETS[target_name]
    sources = {
        name: collect(RUNTIME)[name] for name in ("torchferry.h", "os.h", "posix.h")
    } | IDLE_SESSION
    sources["player.c"] = Path(__file__).with_name("metal_player.c").read_text("utf-8")
    library = folder / target.library_file("player")
    build_library(
        "player", sources, target, library, extra_imports=BACKENDS["metal"].imports(target)
    )
    return runner_or_skip(target), library


@dataclass(frozen=True)
class Value:
    base: int
    addend: int = 0

    def __add__(self, addend):
        return Value(self.base, self.addend + addend)


_DATA, _OUTPUT = Value(1), Value(2)


class Script:
    """Starts with a pool, a device and a queue. `play` releases what `own` was given."""

    def __init__(self):
        self._steps, self._data, self._owned, self._shown = [], b"", [], []
        self.pool = self.do(Action.PUSH)
        self.device = self.own(self.do(Action.DEVICE))
        self.queue = self.own(self.send(self.device, "newCommandQueue"))

    def do(self, action, *arguments):
        values = [self._value(each) for each in (*arguments, *[0] * (8 - len(arguments)))]
        self._steps.append([action, *(n for each in values for n in (each.base, each.addend))])
        return Value(2 + len(self._steps))

    def _value(self, given):
        if isinstance(given, Value):
            return given
        if isinstance(given, int):
            return Value(0, given)
        start = len(self._data)
        self._data += given.encode() + b"\0" if isinstance(given, str) else given.tobytes()
        return _DATA + start

    def send(self, receiver, selector, *arguments):
        action = Action.DISPATCH if selector.startswith("dispatch") else Action.SEND
        return self.do(action, receiver, self.do(Action.SELECTOR, selector), *arguments)

    def own(self, value):
        self._owned.append(value)
        return value

    def release(self, value):
        self._owned.remove(value)
        self.send(value, "release")

    def string(self, text):
        return self.send(self.do(Action.CLASS, "NSString"), "stringWithUTF8String:", text)

    def options(self):
        return self.own(self.send(self.do(Action.CLASS, "MTLCompileOptions"), "new"))

    def library(self, source, options=None):
        if options is None:
            options = self.options()
            self.send(options, "setFastMathEnabled:", 0)
        text = self.string(PRELUDE + source)
        return self.own(
            self.send(self.device, "newLibraryWithSource:options:error:", text, options)
        )

    def pipeline(self, library, name):
        function = self.own(self.send(library, "newFunctionWithName:", self.string(name)))
        selector = "newComputePipelineStateWithFunction:error:"
        return self.own(self.send(self.device, selector, function))

    def buffer(self, array, options=0):
        made = self.send(self.device, "newBufferWithLength:options:", array.nbytes, options)
        self.do(Action.COPY, self.send(made, "contents"), array, array.nbytes)
        return self.own(made)

    def wrap(self, memory, length):
        selector = "newBufferWithBytesNoCopy:length:options:deallocator:"
        return self.own(self.send(self.device, selector, memory, length))

    def begin(self):
        self.commands = self.send(self.queue, "commandBuffer")
        self.encoder = self.send(self.commands, "computeCommandEncoder")

    def dispatch(self, pipeline, *bound, groups=(1, 1, 1), threads=(64, 1, 1)):
        """Each of `bound` is a buffer, a buffer and an offset, or an array for setBytes."""
        self.send(self.encoder, "setComputePipelineState:", pipeline)
        for index, each in enumerate(bound):
            if isinstance(each, np.ndarray):
                self.send(self.encoder, "setBytes:length:atIndex:", each, each.nbytes, index)
            else:
                buffer, offset = each if isinstance(each, tuple) else (each, 0)
                self.send(self.encoder, "setBuffer:offset:atIndex:", buffer, offset, index)
        self.send(self.encoder, "dispatchThreadgroups:threadsPerThreadgroup:", *groups, *threads)

    def commit(self):
        self.send(self.encoder, "endEncoding")
        self.send(self.commands, "commit")

    def wait(self):
        self.send(self.commands, "waitUntilCompleted")

    def run(self, *arguments, **sizes):
        self.begin()
        self.dispatch(*arguments, **sizes)
        self.commit()
        self.wait()

    def show(self, buffer, count, dtype=np.float32):
        """`play` will return what the buffer holds now."""
        place = self._place(count, dtype)
        self.do(Action.COPY, place, self.send(buffer, "contents"), count * dtype().nbytes)

    def show_number(self, value):
        self.do(Action.KEEP, self._place(1, np.int64), value)

    def _place(self, count, dtype):
        start = sum(size for _, size, _ in self._shown)
        self._shown.append((start, count * dtype().nbytes, dtype))
        return _OUTPUT + start

    def play(self, player, device=None):
        for value in self._owned:
            self.send(value, "release")
        self.do(Action.POP, self.pool)
        runner, library = player
        inputs = [np.array(self._steps, np.int64), np.frombuffer(self._data, np.uint8)]
        result = runner.run(library, "player", [Call("play", inputs)], stand_in=Simulation(device))
        self.usage, output = result.usage, result.outputs[0][0]
        return [output[start : start + size].view(dtype) for start, size, dtype in self._shown]
