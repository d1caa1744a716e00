"""Makes the files that workers load. What does not depend on torchferry is kept between runs."""

import pickle
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch
import transformers
from adapters import LIBRARY_NAME, weights_beside
from models import MODELS, noise, tokens
from runtimes import OURS, RUNTIMES, Failure, process_environment
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workers import Job
from workloads import Workload

import torchferry
from torchferry.check.tolerance import Sample
from torchferry.errors import in_brief
from torchferry.targets import host


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def install(lib: torchferry.Library, folder: Path) -> Path:
    """Copy the files that a wheel would hold, and return the library's path."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    path = Path(shutil.copy(lib.build(), folder / host().library_file(LIBRARY_NAME)))
    if lib.weights_file:
        shutil.copy(lib.weights_file, weights_beside(path))
    return path


class Prepared:
    """One model, in its part of the work folder."""

    def __init__(self, model: str, work: Path) -> None:
        self.model, self.case = model, MODELS[model]()
        name = re.sub(r"\W", "-", model)
        self._folder = work / f"{name}-transformers-{transformers.__version__}"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._libraries: dict[bool, torchferry.Library] = {}
        self._files: dict[tuple[str, bool], Path | Failure] = {}

    def library(self, is_dynamic: bool) -> torchferry.Library:
        if is_dynamic not in self._libraries:
            say(f"Compiling {self.model}{', dynamic' * is_dynamic}")
            shapes = self.case.dynamic_shapes if is_dynamic else None
            self._libraries[is_dynamic] = torchferry.compile(
                self.case.model, self.case.args, name=LIBRARY_NAME, dynamic_shapes=shapes
            )
        return self._libraries[is_dynamic]

    def job(self, runtime: str, workload: Workload) -> Job | Failure:
        key = runtime, workload.is_dynamic
        if key not in self._files:
            try:
                self._files[key] = self._file(*key)
            except Failure as failure:
                self._files[key] = failure
            except torchferry.Error as error:
                self._files[key] = Failure(in_brief(error, most_lines=1))
        file = self._files[key]
        if isinstance(file, Failure):
            return file
        return Job(RUNTIMES[runtime], file, self.call(workload)[0])

    def call(self, workload: Workload) -> tuple[Sample, int]:
        """Inputs other than the traced ones, eager's answer, and the FLOPs of direct methods."""
        path = self._folder / f"call-{workload.length or 'static'}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(self._run_eager(workload)))
        inputs, outputs, flops = pickle.loads(path.read_bytes())
        return Sample("forward", inputs, outputs), flops

    @torch.no_grad()
    def _run_eager(self, workload: Workload) -> tuple[object, ...]:
        torch.manual_seed(1)
        example, model = self.case.args[0], self.case.model
        length = workload.length or example.shape[1]
        args = (noise(),) if example.is_floating_point() else tokens(length, length * 3 // 4)
        outputs = {name: y.numpy() for name, y in model(*args).items()}
        # The counter does not see the products inside the fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model(*args)
        return [x.numpy() for x in args], outputs, counter.get_total_flops()

    def _file(self, key: str, is_dynamic: bool) -> Path:
        runtime, shapes = RUNTIMES[key], "dynamic" if is_dynamic else "static"
        if runtime is OURS:
            return install(self.library(is_dynamic), self._folder / f"{key}-{shapes}")
        folder = self._folder / f"{key}-{runtime.distribution.version}-{shapes}"
        path = folder / pkgutil.resolve_name(runtime.adapter).file
        log, status_file = folder / "log.txt", folder / "status.txt"
        # A refusal is kept too, until its folder is deleted; being killed by a signal is not.
        if not status_file.exists() or int(status_file.read_text()) < 0:
            say(f"Converting {self.model}{', dynamic,' * is_dynamic} for {runtime.name}")
            shutil.rmtree(folder, ignore_errors=True)  # with any cache that a runtime left there
            folder.mkdir()
            script = Path(__file__).with_name("convert.py")
            command = [runtime.python, script, key, self.model, path] + ["--dynamic"] * is_dynamic
            with log.open("w") as file:
                done = subprocess.run(command, stdout=file, stderr=file, env=process_environment())
            status_file.write_text(str(done.returncode))
        if status := int(status_file.read_text()):
            raise Failure(f"converting: {Failure.of_process(status, log.read_text())}")
        return path
