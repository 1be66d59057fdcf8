"""Describe the largest dark region of each image in 24 numbers, and give each class a coarse label."""

from pathlib import Path

import cv2
import h5py
import numpy as np

from pycaffe_lite.data.sources import open_source
from pycaffe_lite.formats.atomic import atomic_path

FEATURES = 24


def describe(image: np.ndarray) -> np.ndarray:
    """`image` is grey, dark on white. Sizes are given as logarithms, since they span a hundredfold."""
    dark = (image < image.mean()).astype(np.uint8) if np.ptp(image) else np.ones_like(image)
    # Dilating first keeps an animal in one piece where its outline is faint.
    _, regions = cv2.connectedComponents(cv2.dilate(dark, np.ones((3, 3), np.uint8)))
    mask = (regions == np.bincount(regions[dark > 0]).argmax()).astype(np.uint8)
    outline = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=len)
    body = mask & dark
    moments, shades = cv2.moments(body, True), image[body > 0] / 255

    area, perimeter = moments["m00"], cv2.arcLength(outline, True) + 1
    filled, convex = cv2.contourArea(outline) + 1, cv2.contourArea(cv2.convexHull(outline)) + 1
    box = np.prod(cv2.boundingRect(outline)[2:])
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / area
    minor, major = 4 * np.sqrt(np.linalg.eigvalsh(covariance) + 1 / 12)  # A pixel has a spread of its own.
    sizes = [*sorted(image.shape), major, minor, area, filled, convex, perimeter]
    ratios = [area / box, area / convex, area / filled, filled / perimeter**2, np.sqrt(1 - (minor / major) ** 2)]
    intensities = [shades.min(), shades.mean(), shades.max(), shades.std()]
    invariants = np.log(np.abs(cv2.HuMoments(moments).ravel()) + 1e-20)
    return np.array([*np.log(sizes), *ratios, *intensities, *invariants], np.float32)


def coarse_labels(class_names: list[str]) -> np.ndarray:
    """A class belongs to the group that its name gives, up to the first underscore."""
    return np.unique([name.partition("_")[0] for name in class_names], return_inverse=True)[1]


def write_features(files: dict[Path, Path], class_names: list[str]) -> None:
    """Write each database's HDF5 file, row for row. All are standardised by the statistics of the first."""
    groups, statistics = coarse_labels(class_names), None
    for database, path in files.items():
        source = open_source(database, channels=1)
        features, labels = np.empty((source.records, FEATURES), np.float32), np.empty(source.records, np.float32)
        for row in range(source.records):
            (image,), (label,) = source.read([row])
            features[row], labels[row] = describe(image[..., 0]), groups[label] if label >= 0 else -1
        source.close()
        statistics = statistics or (features.mean(axis=0), features.std(axis=0) + 1e-6)
        with atomic_path(path) as temporary, h5py.File(temporary, "w") as file:
            file["data"], file["label"] = (features - statistics[0]) / statistics[1], labels
