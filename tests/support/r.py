"""Installing R packages, and running R programs against them."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from tests.support import needs

# Sent by columns, so that R's own `array` decides which element is where.
_PRELUDE = """
options(warn = 2)
emit <- function(x) {
  shape <- if (is.null(dim(x))) length(x) else dim(x)
  digits <- sub("Inf", "Infinity", sprintf("%.17g", as.double(x)))
  cat("[[", toString(shape), "], [", toString(digits), "]]\\n")
}
error_of <- function(call) tryCatch({ call; "no error" }, torchferry_error = conditionMessage)
refusal_of <- function(call) {
  tryCatch({ call; "no error" }, torchferry_input_error = conditionMessage)
}
"""
# What R CMD check asks of the help pages, at a tenth of its cost.
HELP_CHECKS = """
    for (check in list(tools::undoc, tools::codoc, tools::checkDocFiles, tools::checkS3methods))
      writeLines(format(check(package)))
    for (page in tools::Rd_db(package)) {
      writeLines(as.character(tools::checkRd(page, def_enc = TRUE)))
      tools::Rd2ex(page, example <- tempfile())
      if (file.exists(example)) capture.output(source(example))
    }
"""


def r(*arguments: object, library: Path, cwd: Path | None = None, **variables: str) -> str:
    """Run R with the packages of `library`, and no repository but an empty local one."""
    program = needs.r_with_headers()
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        (home / "src" / "contrib").mkdir(parents=True)
        (home / "src" / "contrib" / "PACKAGES").touch()
        (home / "profile").write_text(f'options(repos = c(CRAN = "{home.as_uri()}"))\n')
        settings = {"R_LIBS": str(library), "R_PROFILE_USER": str(home / "profile")}
        done = subprocess.run(
            [program, *map(str, arguments)],
            env={**os.environ, "LC_ALL": "C.UTF-8", "LANGUAGE": "en", **settings, **variables},
            cwd=cwd or home,
            capture_output=True,
            encoding="utf-8",
            timeout=900,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(packages: Sequence[Path], library: Path, **variables: str) -> Path:
    library.mkdir(parents=True, exist_ok=True)
    r("CMD", "INSTALL", f"--library={library}", *packages, library=library, **variables)
    return library


def run_program(program: str, library: Path, **variables: str) -> str:
    """What `program` prints. It can call `emit`, `error_of` and `refusal_of`."""
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch) / "program.R"
        script.write_text(_PRELUDE + program, encoding="utf-8")
        return r("--no-echo", "--no-restore", f"--file={script}", library=library, **variables)


def run_with_packages(program: str, packages: Sequence[Path], scratch: Path) -> str:
    """Install folders or tarballs under `scratch`, and return what `program` prints."""
    return run_program(program, install(packages, scratch / "r-library"))


def as_r(tensor: torch.Tensor) -> str:
    """R source for an array of doubles with the same element at each index."""
    by_columns = tensor.permute(*reversed(range(tensor.dim()))).flatten().double().tolist()
    digits = ", ".join(map(float.hex, by_columns)).replace("inf", "Inf").replace("nan", "NaN")
    return f"array(c({digits}), c({', '.join(map(str, tensor.shape))}))".replace(", ", ",\n")


def emitted(printed: str) -> list[torch.Tensor]:
    """The arrays that a program passed to `emit`, as doubles."""
    return [
        torch.tensor(values, dtype=torch.float64)
        .view(shape[::-1])
        .permute(*reversed(range(len(shape))))
        for shape, values in map(json.loads, printed.splitlines())
    ]
