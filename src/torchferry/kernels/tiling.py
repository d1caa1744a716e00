"""Sizes that the compiler and the C drivers must agree on, and the packing that follows them."""

import numpy as np
from numpy.typing import NDArray

PANEL = 16
MOST_TILE_ROWS = 6
MOST_TILE_PANELS = 4
BLOCK_ROWS = 204
BLOCK_QUERIES = 48
SLIDING_PIXELS = 168
WINOGRAD_DEPTH = 32
WINOGRAD_COLUMNS = 32
PANEL_LAYOUT = f"panels{PANEL}"


def header() -> str:
    sizes = {
        "PANEL": PANEL,
        "MOST_TILE_ROWS": MOST_TILE_ROWS,
        "MOST_TILE_PANELS": MOST_TILE_PANELS,
        "BLOCK_ROWS": BLOCK_ROWS,
        "BLOCK_QUERIES": BLOCK_QUERIES,
        "SLIDING_PIXELS": SLIDING_PIXELS,
        "WINOGRAD_DEPTH": WINOGRAD_DEPTH,
        "WINOGRAD_COLUMNS": WINOGRAD_COLUMNS,
    }
    return "".join(f"#define TF_{name} {size}\n" for name, size in sizes.items())


def pack_panels(matrices: NDArray[np.generic]) -> NDArray[np.generic]:
    """Turn [..., depth, columns] into [..., panel, depth, PANEL], the order that tiles read."""
    *groups, depth, columns = matrices.shape
    panels = -(-columns // PANEL)
    packed = np.zeros((*groups, panels, depth, PANEL), matrices.dtype)
    for panel in range(panels):
        part = matrices[..., panel * PANEL : (panel + 1) * PANEL]
        packed[..., panel, :, : part.shape[-1]] = part
    return packed
