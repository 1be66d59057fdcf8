import numpy as np
import pytest
from google.protobuf.text_format import Parse

from pycaffe_lite.data.transform import Transform
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.blobs import write_blob
from pycaffe_lite.proto import caffe_pb2

TRAIN, TEST = caffe_pb2.TRAIN, caffe_pb2.TEST
NOISE = np.random.default_rng(0).integers(1, 255, (8, 10, 3), np.uint8)
SQUARE = np.ascontiguousarray(NOISE[:, :8, :1])
STILL = {
    "min_scaling_factor": 1,
    "max_scaling_factor": 1,
    "angle_interval": 360,
    "max_shearing_ratio": 0,
    "max_perspective_ratio": 0,
}


def run(text, image, count=1, phase=TRAIN, compact=False):
    transform = Transform(Parse(text, caffe_pb2.TransformationParameter()), phase, image, 1, compact)
    batch = transform([image] * count)
    assert (batch.shape[1:], batch.dtype, batch.flags.c_contiguous) == (transform.shape, np.float32, True)
    assert count == 1 or transform.is_random == (len(distinct(batch)) > 1)
    return batch.transpose(0, 2, 3, 1)


def multiscale(size=8, **settings):
    return f"multiscale: true crop_size: {size} " + " ".join(
        f"{key}: {value}" for key, value in (STILL | settings).items()
    )


def distinct(images):
    return {np.asarray(image, np.float32).tobytes() for image in images}


def spots(batch):
    """The centre (y, x) of the ink in each picture, from the picture's middle."""
    ink = 255 - batch[..., 0]
    return np.einsum("nyx,ayx->na", ink, np.indices(ink.shape[1:]) - (ink.shape[1] - 1) / 2) / ink.sum((1, 2))[:, None]


def dot(y=0, x=0):
    image = np.full((40, 40, 1), 255, np.uint8)
    image[18 + y : 22 + y, 18 + x : 22 + x] = 0
    return image


def test_caffe_crops_anywhere_and_mirrors_the_mean_with_the_image(tmp_path):
    mean = np.random.default_rng(1).integers(0, 99, NOISE.shape).astype(np.float32)
    write_blob(tmp_path / "mean", mean.transpose(2, 0, 1))
    text = f'crop_size: 7 mirror: true scale: 0.5 mean_file: "{tmp_path.as_posix()}/mean"'
    whole = (NOISE - mean) / 2
    crops = [whole[y : y + 7, x : x + 7][:, ::step] for y in range(2) for x in range(4) for step in (1, -1)]
    assert distinct(run(text, NOISE, 300)) == distinct(crops)
    assert distinct(run(text, NOISE, 50, TEST)) == distinct(crops[2:4])


def test_compact_takes_five_crops_and_the_centre_of_the_mean(tmp_path):
    mean = np.arange(3 * 6 * 6, dtype=np.float32).reshape(6, 6, 3)
    write_blob(tmp_path / "mean", mean.transpose(2, 0, 1))
    text = f'crop_size: 4 mean_file: "{tmp_path.as_posix()}/mean"'
    crops = [NOISE[y : y + 4, x : x + 4] - mean[1:5, 1:5] for y, x in ((0, 0), (0, 6), (4, 0), (4, 6), (2, 3))]
    assert distinct(run(text, NOISE, 99, compact=True)) == distinct(crops)
    assert distinct(run(text, NOISE, 9, TEST, compact=True)) == distinct(crops[4:])


def test_compact_pads_a_small_image():
    expected = np.pad(NOISE, ((2, 2), (1, 1), (0, 0)), constant_values=9)
    np.testing.assert_array_equal(run("crop_size: 12 warp_fillval: 9", NOISE, compact=True)[0], expected)


def test_pad_then_crop():
    padded = np.pad(NOISE, ((1, 1), (1, 1), (0, 0))) - np.array([1, 2, 3])
    crops = [padded[y : y + 8, x : x + 10][:, ::step] for y in range(3) for x in range(3) for step in (1, -1)]
    assert distinct(run("pad: 1 mirror: true mean_value: [1, 2, 3]", NOISE, 300)) == distinct(crops)
    assert distinct(run("pad: 1", NOISE, 9, TEST)) == distinct([NOISE])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [SQUARE]),
        ({"mirror": True}, [SQUARE, SQUARE[::-1], SQUARE[:, ::-1], SQUARE[::-1, ::-1]]),
        ({"mirror": True, "vertical_mirror": False}, [SQUARE, SQUARE[:, ::-1]]),
        ({"angle_interval": 90}, [np.rot90(SQUARE, turns) for turns in range(4)]),
        ({"angle_interval": 90, "max_rotation_angle": 100}, [np.rot90(SQUARE, turns) for turns in (-1, 0, 1)]),
    ],
)
def test_flips_and_quarter_turns_are_exact_in_test_too(settings, expected):
    assert distinct(run(multiscale(**settings), SQUARE, 60, TEST).round()) == distinct(expected)


def test_scaling_crops_or_pads_at_random():
    crops = [SQUARE[y : y + 4, x : x + 4] for y in range(5) for x in range(5)]
    assert distinct(run(multiscale(4, min_scaling_factor=2, max_scaling_factor=2), SQUARE, 400)) == distinct(crops)
    padded = [np.pad(SQUARE, ((y, 2 - y), (x, 2 - x), (0, 0)), constant_values=255) for y in range(3) for x in range(3)]
    assert distinct(run(multiscale(10, min_scaling_factor=0.8, max_scaling_factor=0.8), SQUARE, 200)) == distinct(
        padded
    )


@pytest.mark.parametrize(
    ("settings", "image", "reach"),
    [
        ({"max_translation_ratio": 0.25}, dot(), [10, 10]),
        ({"max_shearing_ratio": 0.5}, dot(x=10), [5, 0]),
        ({"angle_interval": 1, "max_rotation_angle": 30}, dot(x=10), [5, 1.34]),
        ({"keep_aspect_ratio": True, "max_stretch_factor": 1.0, "max_scaling_factor": 1.25}, dot(), [5, 5]),
    ],
)
def test_each_motion_reaches_its_limit_and_no_further(settings, image, reach):
    moved = spots(run(multiscale(40, interpolation="LINEAR", **settings), image, 1500)) - spots(image[None])
    np.testing.assert_allclose(np.abs(moved).max(axis=0), reach, atol=0.5)


def test_perspective_moves_corners_within_the_ratio():
    batch = run(multiscale(40, max_perspective_ratio=0.1), np.zeros((40, 40, 1), np.uint8), 200)
    assert batch[:, 5:-5, 5:-5].max() == 0
    assert batch[:, 3, 3].max() > 200


def test_resize_stretches_or_keeps_the_aspect_ratio():
    bar = np.zeros((8, 16, 1), np.uint8)
    assert run("resize: true crop_size: 32", bar, 2).max() == 0
    assert run("keep_aspect_ratio: true crop_size: 8", bar, 2)[0, :, :, 0].tolist() == [
        [level] * 8 for level in (255, 255, 0, 0, 0, 0, 255, 255)
    ]


def test_thin_lines_of_a_large_image_do_not_alias():
    stripes = np.zeros((400, 400, 1), np.uint8)
    stripes[:, ::2] = 200
    middle = run(multiscale(48, angle_interval=1), stripes, 20)[:, 12:-12, 12:-12]
    assert np.abs(middle - 100).max() <= 2


def test_contrast_stays_in_its_range_half_the_time():
    text = multiscale(contrast_adjustment=True, min_contrast=0.5, max_contrast=0.7, max_brightness_shift=2)
    levels = run(text, np.full_like(SQUARE, 100), 2000)[:, 0, 0, 0]
    assert 0.45 < np.mean(levels == 100) < 0.55
    assert set(levels) == {*range(48, 73), 100}


def test_filters_and_jpeg():
    assert len(distinct(run(multiscale(smooth_filtering=True), SQUARE, 99))) == 1 + 3
    assert (
        len(distinct(run(multiscale(smooth_filtering=True, smooth_filter="BOX", max_smooth_size=5), SQUARE, 99)))
        == 1 + 2
    )
    batch = run(multiscale(jpeg_compression=True, min_jpeg_quality=80, max_jpeg_quality=81), SQUARE, 99)
    assert len(distinct(batch)) == 1 + 2
    assert np.abs(batch - SQUARE).mean() < 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("crop_size: 9", "8 x 10 .* smaller than the crop of 9 x 9"),
        ("multiscale: true", "Add crop_size"),
        ("mean_value: [1, 2]", "2 mean_value"),
        ('mean_value: 1 mean_file: "m"', "both mean_file and mean_value"),
        (multiscale(angle_interval=0), "use 360"),
        (multiscale(min_scaling_factor=2), "above max_scaling_factor"),
        (multiscale(max_shearing_ratio="nan"), "max_shearing_ratio is nan"),
    ],
)
def test_bad_settings(text, message):
    with pytest.raises(CaffeError, match=message):
        run(text, NOISE)


def test_a_mean_of_the_wrong_size_gives_both_sizes(tmp_path):
    write_blob(tmp_path / "mean", np.zeros((3, 9, 9)))
    with pytest.raises(CaffeError, match="is 3 x 9 x 9, but the images are 3 x 8 x 10"):
        run(f'crop_size: 4 mean_file: "{tmp_path.as_posix()}/mean"', NOISE)
