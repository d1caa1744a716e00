"""In place of torchvision's registration with `torch.onnx`, which this build lacks."""


def _register_custom_op() -> None:
    pass
