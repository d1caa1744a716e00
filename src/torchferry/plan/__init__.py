"""From a graph to places in memory."""

from pathlib import Path

from torchferry.ir.graph import Program
from torchferry.plan.plan import Plan, lay_out
from torchferry.plan.verify import verify_plan


def make_plan(
    program: Program, weights_file: Path, limit: int | None = None, keeps_inputs: bool = False
) -> Plan:
    """Also writes the weights. No buffer may have over `limit` bytes.

    With `keeps_inputs`, nothing overwrites a staged input, so that a method can start again.
    """
    plan = lay_out(program, weights_file, limit, keeps_inputs)
    verify_plan(plan)
    return plan
