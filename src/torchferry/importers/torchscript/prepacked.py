"""The operators of optimize_for_mobile, defined in TorchScript for a PyTorch without XNNPACK.

A packed layer is saved as a tuple of its plain weights and options, so nothing needs unpacking.
"""

_THEIRS, _OURS = "__torch__.torch.classes.xnnpack", "__torch__.torchferry_prepacked"
ENTRY = f"code/{_OURS.replace('.', '/')}.py"

_LAYER = """
class {kind}:
  state : {state}
  def __init__(self: {ours}.{kind}, state: {state}) -> NoneType:
    self.state = state
    return None
  def __getstate__(self: {ours}.{kind}) -> {state}:
    return self.state
  def __setstate__(self: {ours}.{kind}, state: {state}) -> NoneType:
    self.state = state
    return None
def {operator}_clamp_prepack({parameters}) -> {ours}.{kind}:
  return {ours}.{kind}(({names}))
def {operator}_clamp_run(x: Tensor, layer: {ours}.{kind}) -> Tensor:
  {names} = layer.state
  y = {formula}
  if low is not None or high is not None:
    y = torch.clamp(y, low, high)
  return y
"""


def _layer(kind: str, operator: str, options: str, formula: str) -> str:
    fields = [
        ("weight", "Tensor", ""),
        ("bias", "Optional[Tensor]", "=None" * (not options)),
        *((name, "int" if name == "groups" else "List[int]", "") for name in options.split()),
        *((name, "Optional[number]", "=None") for name in ("low", "high")),
    ]
    return _LAYER.format(
        ours=_OURS,
        kind=kind,
        operator=operator,
        formula=formula,
        state=f"Tuple[{', '.join(annotation for _, annotation, _ in fields)}]",
        names=", ".join(name for name, _, _ in fields),
        parameters=", ".join("{}: {}{}".format(*field) for field in fields),
    )


CODE = (
    _layer("LinearOpContext", "linear", "", "torch.linear(x, weight, bias)")
    + _layer(
        "Conv2dOpContext",
        "conv2d",
        "stride padding dilation groups",
        "torch.conv2d(x, weight, bias, stride, padding, dilation, groups)",
    )
    + _layer(
        "TransposeConv2dOpContext",
        "conv2d_transpose",
        "stride padding extra dilation groups",
        "torch.conv_transpose2d(x, weight, bias, stride, padding, extra, groups, dilation)",
    )
).lstrip()


def redirect_code(code: str) -> str:
    return code.replace(_THEIRS, _OURS).replace("ops.prepacked.", f"{_OURS}.")


def redirect_pickle(data: bytes) -> bytes:
    """A pickle names a class on lines of their own, with no length to keep right."""
    return data.replace(f"c{_THEIRS}\n".encode(), f"c{_OURS}\n".encode())
