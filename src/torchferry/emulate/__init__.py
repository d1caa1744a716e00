"""Runs a library for any target on this machine: the very bytes that ship, in a subprocess."""

from torchferry.emulate.protocol import Block, BlockResult, Call, Result
from torchferry.emulate.runners import Runner, runner
from torchferry.emulate.stand_in import StandIn

__all__ = ["Block", "BlockResult", "Call", "Result", "Runner", "StandIn", "runner"]
