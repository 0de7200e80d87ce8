"""Which of two models' detections on one photo are the same object, and how alike they are."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from vitcheck.inference.predictions import Objects
from vitcheck.metrics.average_precision import box_areas

Rows = NDArray[np.intp]
Values = NDArray[np.float64]

MIN_IOU = 0.5
_VISIBLE = 0.5
"""ultralytics draws a keypoint from this confidence on."""
_KEYPOINT_SIGMA = 0.067
"""The mean of COCO's, which are known for the 17 points of a person only."""
_MASK_SAMPLES = (np.arange(56) + 0.5) / 56


def box_iou(first: NDArray[np.floating], second: NDArray[np.floating]) -> Values:
    """`(..., 4), (..., 4) -> (...)`. Equal boxes give 1 even with no area, and NaN gives 0."""
    starts = np.maximum(first[..., :2], second[..., :2])
    ends = np.minimum(first[..., 2:], second[..., 2:])
    with np.errstate(invalid="ignore"):
        both = box_areas(np.concatenate([starts, ends], -1))
        iou = np.nan_to_num(both / (box_areas(first) + box_areas(second) - both))
        return np.where((np.abs(first - second) < 0.01).all(-1), 1, iou)


def pair(first: Objects, second: Objects, *, any_class: bool = False) -> tuple[Rows, Rows]:
    """The rows of the same objects in each. One detection has at most one partner."""
    from scipy.optimize import linear_sum_assignment

    iou = box_iou(first.boxes[:, None], second.boxes[None])
    allowed = (iou >= MIN_IOU) & (any_class | (first.classes[:, None] == second.classes))
    # Among duplicates, the confident go together.
    gain = allowed * iou * np.nan_to_num(np.outer(first.confidences, second.confidences))
    rows, columns = linear_sum_assignment(gain, maximize=True)
    kept = allowed[rows, columns]
    return rows[kept], columns[kept]


def likeness(first: Objects, second: Objects) -> Values:
    """Row by row, the least of the boxes' IoU, the masks' IoU and the keypoints' similarity."""
    alike = box_iou(first.boxes, second.boxes)
    if first.masks is not None and second.masks is not None:
        rows = zip(first.masks, first.boxes, second.masks, second.boxes, strict=True)
        alike = np.minimum(alike, [_mask_iou(*row) for row in rows])
    if first.keypoints is not None and second.keypoints is not None:
        alike = np.minimum(alike, _keypoint_similarity(first, first.keypoints, second.keypoints))
    return alike


def _mask_iou(
    first: NDArray[np.bool_],
    first_box: NDArray[np.float32],
    second: NDArray[np.bool_],
    second_box: NDArray[np.float32],
) -> float:
    """Each mask fills its own box, so both are read at the same points of the photo."""
    start = np.minimum(first_box[:2], second_box[:2])
    points = start + _MASK_SAMPLES[:, None] * (np.maximum(first_box[2:], second_box[2:]) - start)

    def read(mask: NDArray[np.bool_], box: NDArray[np.float32]) -> NDArray[np.bool_]:
        sides = mask.shape[::-1]
        cells = np.floor((points - box[:2]) / (box[2:] - box[:2]).clip(1e-6) * sides)
        x, y = (cells.clip(-1, sides) + 1).astype(int).T
        return np.asarray(np.pad(mask, 1)[np.ix_(y, x)])

    one, other = read(first, first_box), read(second, second_box)
    either = int((one | other).sum())
    return int((one & other).sum()) / either if either else 1


def _keypoint_similarity(
    objects: Objects, first: NDArray[np.float32], second: NDArray[np.float32]
) -> Values:
    """COCO's OKS over the points that either sees. One that the other does not see counts as 0."""
    if first.shape != second.shape:
        return np.zeros(len(first))
    squares = np.square(first[..., :2] - second[..., :2]).sum(-1)
    area = 0.53 * box_areas(objects.boxes).clip(1)[:, None]  # a body's share of its box
    near = np.nan_to_num(np.exp(-squares / (2 * area * (2 * _KEYPOINT_SIGMA) ** 2)))
    seen = np.fmax(first[..., 2], second[..., 2]) >= _VISIBLE
    kept = np.minimum(first[..., 2], second[..., 2]) >= _VISIBLE / 2
    return np.where(seen.any(1), (near * seen * kept).sum(1) / seen.sum(1).clip(1), 1)
