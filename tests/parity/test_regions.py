"""The connected regions of a mask, against SciPy; and the warning of objects that are too small."""

import ctypes as c
import json

import numpy as np
import pytest
from binding import DEVICE, call, command
from PIL import Image
from scipy import ndimage
from user_files import NETWORK, finetune, photo, run, save, warnings_in, write

pytestmark = pytest.mark.usefixtures("in_scratch")

REGION = np.dtype([("index", np.uintp), ("area", np.uintp), ("box", np.intc, 4)])


def regions_of(mask, capacity):
    mask = np.ascontiguousarray(mask, np.int32)
    found, count = np.zeros(capacity + 1, REGION), c.c_size_t()
    call("mask_regions", mask, mask.shape[1], mask.shape[0], found, capacity, c.byref(count))
    assert found[-1]["area"] == 0
    return [(int(r["index"]), int(r["area"]), r["box"].tolist()) for r in found[:-1]], count.value


def scipy_regions(mask):
    found = []
    for index in np.unique(mask[mask >= 0]):
        labels = ndimage.label(mask == index, np.ones((3, 3)))[0]
        areas = np.bincount(labels.ravel())[1:]
        for area, (y, x) in zip(areas, ndimage.find_objects(labels), strict=True):
            found.append((int(index), int(area), [x.start, y.start, x.stop, y.stop]))
    return found


def comb():
    """Teeth that meet only in the last row."""
    mask = np.zeros((300, 4001), int)
    mask[:, ::2] = mask[-1] = 1
    return mask


random = np.random.default_rng(0)
MASKS = {
    "one pixel": np.array([[4]]),
    "no class": np.full((3, 5), -1),
    "row": random.integers(0, 2, (1, 99)),
    "column": random.integers(0, 2, (99, 1)),
    "chequers": np.indices((40, 41)).sum(0) % 2,
    "noise": random.integers(-1, 3, (150, 211)),
    "blobs": np.digitize(ndimage.gaussian_filter(random.normal(size=(400, 500)), 3), [0, 0.1]),
    "comb": comb(),
}


@pytest.mark.parametrize("name", MASKS)
def test_regions_are_scipys_with_the_largest_first(name):
    expected = scipy_regions(MASKS[name])
    found, count = regions_of(MASKS[name], len(expected))
    assert count == len(expected) and sorted(found) == sorted(expected)
    assert [r[1] for r in found] == sorted((r[1] for r in expected), reverse=True)
    assert regions_of(MASKS[name], count // 2) == (found[: count // 2], count)


def scratched(size, thickness, names="background\nscratch\nstain\n"):
    for i in range(5):
        mask = np.zeros(size[::-1], np.uint8)
        mask[10 + i : 10 + i + thickness] = 1
        mask[size[1] // 2 :, : size[0] // 2] = 2
        save(f"d/masks/{i}.png", mask)
        save(f"d/images/{i}.png", (np.eye(3)[mask] * 255).astype(np.uint8))
    write("d/classes.txt", names)


@pytest.mark.parametrize("first", ["background", "road"])
def test_predict_lists_the_regions_of_its_mask_but_for_the_background(first):
    scratched((64, 64), 12, f"{first}\nscratch\nstain\n")
    finetune("d", "--epochs", 15, "--lr", 0.01)
    (answer,) = command("predict", "tuned", "d/images/0.png", "-o", "out")
    mask = np.array(Image.open(answer["mask"])).astype(int)
    assert {0, 2} <= set(mask.ravel())
    expected = [r for r in scipy_regions(mask) if r[0] or first == "road"]
    assert sorted((r["index"], r["area"], r["box"]) for r in answer["regions"]) == sorted(expected)
    text = run("predict", "tuned", "d/images/0.png", "--device", DEVICE).stdout
    best = answer["regions"][0]
    words = [best["area"], "pixels in", *best["box"], best["label"]]
    assert " ".join(map(str, words)) in " ".join(text.split())


def shrinking_warnings(*options):
    words = ["finetune", NETWORK, "d", "-o", "tuned", "--epochs", 1, "--device", DEVICE, *options]
    return [line for line in warnings_in(run(*words)) if "shrinking" in line]


def test_a_thin_class_that_shrinking_destroys_is_named():
    scratched((640, 480), 3)
    (warning,) = shrinking_warnings("--size", "64x48")
    assert "640x480" in warning and "64x48" in warning and "--tile" in warning
    assert "'scratch' goes from about 3 pixels across to 0.3;" in warning and "stain" not in warning


@pytest.mark.parametrize(
    ("size", "thickness", "options"),
    [
        ((640, 480), 40, ["--size", "64x48"]),
        ((64, 48), 1, []),
        ((128, 96), 2, ["--tile", "32", "--batch", "64"]),
    ],
)
def test_objects_that_survive_or_are_not_shrunk_draw_no_warning(size, thickness, options):
    scratched(size, thickness)
    assert not shrinking_warnings(*options)


def test_boxes_that_become_a_few_pixels_are_named():
    for i in range(5):
        photo(f"d/{i}.png", size=(640, 640))
        shapes = [
            {"label": label, "shape_type": "rectangle", "points": [[9, 9], [9 + side, 209]]}
            for label, side in (("hair", 20), ("plate", 300))
        ]
        write(f"d/{i}.json", json.dumps({"shapes": shapes}))
    (warning,) = shrinking_warnings("--size", 64)
    assert "'hair' goes from about 20 pixels across to 2.0;" in warning
