"""A picture of what a net will see."""

import math

import numpy as np

from pycaffe_lite.data.image_feed import ImageFeed
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.images import opencv, with_channels

_CELL, _GAP, _CAPTION, _MARGIN = 96, 2, 16, 10
_PAPER, _INK = (226, 222, 218), (40, 40, 40)
_CELLS_ACROSS = 14
_MAX_PICTURES = 5000


def contact_sheet(feed: ImageFeed, count: int = 16, variations: int = 6) -> np.ndarray:
    """Draw `count` records from across the source: each original, then `variations` draws of it, as BGR."""
    variations = variations if feed.is_random else 1
    if min(count, feed.records) * variations > _MAX_PICTURES:
        raise CaffeError(f"A contact sheet holds at most {_MAX_PICTURES:,} pictures. Ask for fewer.")
    draws = np.linspace(0, feed.records, min(count, feed.records), endpoint=False).astype(np.int64)
    strips = [_strip(feed, draw, variations) for draw in draws.tolist()]
    across = min(max(_CELLS_ACROSS // (variations + 1), 1), len(strips))
    height, width = (side + _MARGIN for side in strips[0].shape[:2])
    sheet = _paper(math.ceil(len(strips) / across) * height + _MARGIN, across * width + _MARGIN)
    for at, strip in enumerate(strips):
        _paste(sheet, strip, _MARGIN + at // across * height, _MARGIN + at % across * width)
    return sheet


def _strip(feed: ImageFeed, draw: int, variations: int) -> np.ndarray:
    position = feed.order.positions(np.array([draw]))[0]
    original, label, pictures = feed.pictures(position, draw + feed.records * np.arange(variations))
    strip = _paper(_CAPTION + _CELL, (variations + 1) * (_CELL + _GAP) + _GAP)
    for at, picture in enumerate([original, *pictures]):
        cell = _fit(picture)
        left = at * (_CELL + _GAP) + (2 * _GAP if at else 0)
        _paste(strip, cell, _CAPTION + (_CELL - cell.shape[0]) // 2, left + (_CELL - cell.shape[1]) // 2)

    caption = f"{original.shape[1]}x{original.shape[0]}  {feed.names(draw, 1)[0]}"
    if feed.labelled:
        caption = f"[{label}]  {caption}"
    cv2 = opencv()
    text = caption.encode("ascii", "replace").decode()
    cv2.putText(strip, text, (0, _CAPTION - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _INK, 1, cv2.LINE_AA)
    return strip


def _fit(picture: np.ndarray) -> np.ndarray:
    """Scale a picture to a cell. Small ones keep their pixels visible."""
    cv2 = opencv()
    picture = picture[:, :, : 3 if picture.shape[2] >= 3 else 1]
    if picture.dtype != np.uint8:
        picture = cv2.normalize(np.ascontiguousarray(picture), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    zoom = _CELL / max(picture.shape[:2])
    size = [max(round(side * zoom), 1) for side in picture.shape[1::-1]]
    return with_channels(cv2.resize(picture, size, interpolation=cv2.INTER_NEAREST if zoom > 1 else cv2.INTER_AREA), 3)


def _paper(height: int, width: int) -> np.ndarray:
    return np.full((height, width, 3), _PAPER, np.uint8)


def _paste(sheet: np.ndarray, picture: np.ndarray, top: int, left: int) -> None:
    sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
