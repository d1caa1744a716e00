"""A loop of nothing but multiply-adds, which finds the processor's limit."""

from torchferry.kernels.isa import Isa
from torchferry.kernels.microkernels import indented
from torchferry.kernels.tiling import PANEL


def flops_per_round(isa: Isa) -> int:
    return 2 * isa.matmul_rows * isa.matmul_panels * PANEL


def peak_unit(isa: Isa) -> str:
    """Exports `peak_api(rounds, numbers)`. It has as many independent sums as a tile has."""
    sums = [f"sum{number}" for number in range(flops_per_round(isa) // 2 // isa.lanes)]
    lines = [
        "TF_EXPORT TF_TARGET void peak_api(int64_t rounds, float *numbers) {",
        f"const {isa.vector} step = {isa.splat.format('numbers[0]')};",
        *(
            f"{isa.vector} {name} = {isa.load.format(f'numbers + {n}')};"
            for n, name in enumerate(sums)
        ),
        "ONE_STEP_AT_A_TIME",
        "for (; rounds; rounds--) {",
        *(f"{name} = {isa.fma.format(name, 'step', name)};" for name in sums),
        "}",
        *(f"{isa.store.format(f'numbers + {n}', name)};" for n, name in enumerate(sums)),
        "}",
    ]
    return isa.vector_unit(indented(lines))
