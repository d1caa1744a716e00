"""The operators behind `torchferry.vision`, and torchvision's NMS and RoIAlign."""

from collections.abc import Sequence

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Index, Shape, Size, as_shape, axes_of, clamped, maximum, minimum
from torchferry.ir.scalar import Const, Expr, apply, load, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, as_expr, scalar
from torchferry.lower.operators import resampling
from torchferry.lower.operators.views import permute
from torchferry.lower.routines import BOXES, PIXELS
from torchferry.lower.table import Refusal, lowers

_PILLOW_WEIGHT_BITS = 22
_FARTHEST_CORNER = 2**20
"""In pixels. The work for a region grows with its size, even outside the image."""


def _only_if(holds: Expr, size: Index) -> Expr:
    return where(holds, position(size), 0)


@lowers("torchferry::resize_pixels")
def resize_pixels(
    b: Builder, pixels: Value, size: Sequence[Size], _crop: object, kind: str, ignores_alpha: bool
) -> Value:
    """Pillow's arithmetic, for only the pixels that the crop keeps."""
    height, width, channels = pixels.shape
    if pixels.dtype != DType.uint8:
        raise Refusal("the pixels must be uint8")
    for small, large in ((1, height), (1, width), (3, channels), (channels, 4)):
        b.require_at_most(small, large)
    shorter = maximum(minimum(height, width), 1)
    resized = size if len(size) == 2 else [side * size[0] // shorter for side in (height, width)]
    unit = Const(2**_PILLOW_WEIGHT_BITS, DType.float64)

    def taps_along(axis: int) -> resampling.Taps:
        old, kept = pixels.shape[axis], b.shape[axis]
        b.require_at_most(kept, size[axis % len(size)])
        stretch = resampling.AxisResize(old, maximum(resized[axis], kept))
        crop = (stretch.new - kept) // 2, kept
        taps = resampling.antialiasing_taps(
            b, stretch, resampling.ANTIALIASING[kind], DType.float64, crop
        )
        return resampling.in_fixed_point(b, taps, unit)

    down, across = taps_along(0), taps_along(1)
    options = _PILLOW_WEIGHT_BITS, ignores_alpha

    def resized_across(x: Value, runs: Expr) -> Value:
        length, taps = across.weights.shape
        return b.routine(
            PIXELS.function("tf_resize_across"),
            [across.first, across.counts, across.weights, x],
            [(DType.uint8, (x.shape[0], length, 3))],
            [_only_if(runs, x.shape[1]), x.shape[2], _only_if(runs, length), taps, *options],
            length * taps * 3,
            shared=3,
        )[0]

    def resized_down(x: Value, runs: Expr) -> Value:
        length, taps = down.weights.shape
        return b.routine(
            PIXELS.function("tf_resize_down"),
            [x, down.first, down.counts, down.weights],
            [(DType.uint8, (length, x.shape[1], 3))],
            [_only_if(runs, x.shape[1]), x.shape[2], *options],
            x.shape[1] * taps,
            shared=1,
        )[0]

    # Each pass rounds, so their order shows. The two that are not wanted run on no pixels.
    is_tall = position(height - resized[0]) > position(maximum(2 * (width - resized[1]), 0))
    tall = resized_across(resized_down(pixels, is_tall), is_tall)
    wide = resized_down(resized_across(pixels, ~is_tall), ~is_tall)
    return b.map(b.shape, lambda at: where(is_tall, load(tall, at), load(wide, at)))


@lowers("torchferry::nms", "torchvision::nms", sets_sizes=True)
def nms(
    b: Builder,
    boxes: Value,
    scores: Value,
    threshold: Scalar,
    classes: Value | None = None,
    limit: Size | None = None,
) -> Value:
    if boxes.dtype not in FLOATS:
        raise Refusal("the boxes must be floats")
    count = boxes.shape[0]
    classes = classes or b.map([count], lambda _: position(0))
    b.require_equal(boxes.shape[1], 4)
    for each in (scores, classes):
        b.require_equal(each.shape[0], count)
    most = count if limit is None else minimum(count, limit)
    inputs = zip((boxes, scores, classes), (DType.float64, DType.float64, DType.int64), strict=True)
    order, found = b.routine(
        BOXES.function("tf_suppress_boxes"),
        [b.converted(x, dtype) for x, dtype in inputs],
        [(DType.int64, (1, count)), (DType.int64, (1,))],
        [count, most, as_expr(threshold), boxes.dtype == DType.float64],
        count * most,
        shared=3,
    )
    kept = b.size_from_data(b.only_element(found), 0, most.most)
    return b.map([kept], lambda at: load(order, (Index.of(0), *at)))


@lowers("torchferry::roi_align", "torchvision::roi_align", keeps_whole=True)
def roi_align(
    b: Builder,
    x: Value,
    regions: Value,
    scale: Scalar,
    rows: Size,
    columns: Size,
    samples: Size,
    is_aligned: bool,
) -> Value:
    if x.dtype not in FLOATS or regions.dtype != x.dtype:
        raise Refusal("the input and the boxes must be floats of one type")
    images, channels, height, width = x.shape
    count = regions.shape[0]
    b.require_equal(regions.shape[1], 5)
    b.require_positive(height, width)

    def corner(row: Index, column: Index) -> Expr:
        place = load(regions, (row, column)) * scalar(scale, x.dtype)
        return place - 0.5 if is_aligned else place

    def field(at: Shape) -> Expr:
        row, column = at
        side = corner(*at) - corner(row, clamped(column - 2, regions.shape[1]))
        side = side if is_aligned else apply("max", side, 1)
        number = where(position(column) < 3, corner(*at), side)
        return where(position(column) < 1, load(regions, at), number).to(DType.float64)

    row, column = axes_of(as_shape([count, 4]))
    image = load(regions, (row, Index.of(0)))
    holds = (image > -1) & (image < scalar(images, x.dtype))
    message = "expected an image's number from 0 to \2, got \1"
    b.check((count,), holds, message, image, position(images - 1))
    holds = apply("abs", corner(row, column + 1)) <= _FARTHEST_CORNER
    message = f"expected the corners of box \1 to be numbers within {_FARTHEST_CORNER} pixels"
    b.check(as_shape([count, 4]), holds, message, position(row))
    (bins,) = b.routine(
        BOXES.function("tf_align_region"),
        [permute(b, x, (0, 2, 3, 1)), b.map(regions.shape, field)],
        [(DType.float64, (count, rows, columns, channels))],
        [height, width, channels, rows, columns, samples, x.dtype == DType.float64],
        channels * rows * columns * 16,
        shared=1,
    )
    return b.converted(permute(b, bins, (0, 3, 1, 2)), x.dtype)
