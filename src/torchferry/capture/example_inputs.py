"""Stand-ins for inputs of which only the type and shape are known, or only another size."""

from collections.abc import Sequence

import torch


def seeded(dtype: torch.dtype, shape: Sequence[int], generator: torch.Generator) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(tuple(shape), dtype=dtype, generator=generator)
    # Only 0 and 1 are valid as any index or mask; a mask must let something through.
    values = torch.randint(2, tuple(shape), generator=generator)
    values.view(-1)[:1] = 1
    return values.to(dtype)


def resized(example: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A copy, cut short or repeated along each axis."""
    for axis, extent in enumerate(shape):
        if extent != example.shape[axis]:
            example = example.index_select(axis, torch.arange(extent) % example.shape[axis])
    return example.clone()


def is_mask(tensor: torch.Tensor) -> bool:
    return bool(tensor.dim() and tensor.numel() and ((tensor == 0) | (tensor == 1)).all())


def with_padding(tensor: torch.Tensor) -> torch.Tensor:
    """A mask whose first row ends early, as a padded batch's does. Anything else is left."""
    if not is_mask(tensor):
        return tensor
    rows = tensor.clone().view(-1, tensor.shape[-1])
    rows[0, (rows.shape[1] + 1) // 2 :] = not rows[0, 0]
    return rows.view(tensor.shape)
