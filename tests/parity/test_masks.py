"""Masks as Pillow and labelling tools save them, judged by each class's count of pixels."""

import numpy as np
import pytest
from PIL import Image, ImageFilter
from user_files import (
    NETWORK,
    counts,
    evaluate,
    finetune,
    photo,
    refusal,
    run,
    save,
    totals,
    understood,
    warnings_in,
    write,
)

pytestmark = pytest.mark.usefixtures("in_scratch")

CLASSES = np.zeros((32, 32), np.uint8)
CLASSES[8:24, 8:24] = 1
CLASSES[:8, :16] = 2
BINARY = (CLASSES == 1).astype(np.uint8)
THREE = np.bincount(CLASSES.ravel()).tolist()
TWO = np.bincount(BINARY.ravel()).tolist()
COLOURS = np.array([[0, 0, 0], [200, 30, 30], [30, 30, 200]], np.uint8)
VOC = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]], np.uint8)


def pairs(mask, image="d/images/{}.png", name="d/masks/{}.png", count=5, **options):
    for i in range(count):
        photo(image.format(i))
        save(name.format(i), mask(i) if callable(mask) else mask, **options)


def pixels(*options):
    """Each class's pixels in one mask, as training and evaluation see them."""
    finetune("d", "--epochs", 1, "--fit", "stretch", "--overwrite", *options)
    report = evaluate("d", *options)
    return {row["label"]: row["count"] / report["count"] for row in report["classes"]}


def named(names, values):
    return dict(zip(names.split(), values, strict=True))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{s}/{i}.jpg", "labels/{s}/{i}.png"),
        ("images/{s}/{i}.jpg", "annotations/{s}/{i}.png"),
        ("img_dir/{s}/{i}.jpg", "ann_dir/{s}/{i}.png"),
        ("{s}/Image/{i}.jpg", "{s}/Mask/{i}.bmp"),
        ("{s}/images/{i}.jpg", "{s}/masks/{i}_mask.png"),
        ("{s}/images/img_{i}.jpg", "{s}/masks/mask_{i}.png"),
        ("{s}/{i}.jpg", "{s}_masks/{i}_mask.gif"),
        ("{s}/{i}.png", "{s}annot/{i}.png"),
        ("{s}/{i}.png", "{s}_labels/{i}_L.png"),
        ("{s}/{i}_sat.jpg", "{s}/{i}_mask.png"),
        ("{s}/patient{i}/scan.png", "{s}/patient{i}/scan_mask.png"),
        ("{s}/case{i}/images/a.png", "{s}/case{i}/masks/a.png"),
        ("images/{s}/{s}{i}.jpg", "masks/{s}{i}.png"),
        ("set_of_masks/images/{s}/{i}.jpg", "set_of_masks/ground_truth/{s}/{i}.webp"),
        ("images/{s}/{i}.jpg", "annotations/trimaps/{s}/{i}.png"),
        ("leftImg8bit/{s}/ulm/{i}_leftImg8bit.png", "gtFine/{s}/ulm/{i}_gtFine_labelIds.png"),
        ("Skin_{s}_Input/{i}.jpg", "Skin_{s}_GroundTruth/{i}_segmentation.png"),
    ],
)
def test_where_masks_lie(image, mask):
    for split, count in ("train", 4), ("val", 3), ("test", 2):
        for i in range(count):
            photo("d/" + image.format(s=split, i=i), size=(32 + i, 32))
            values = np.zeros((32, 32 + i), np.uint8)
            values[8:24, 8:24] = 255 * (i > 0)
            save("d/" + mask.format(s=split, i=i), values, lossless=True)
    # Each image has a size of its own, so reading them all shows that each has its own mask.
    report = understood("d", "--skip-bad")
    assert (report["layout"], report["task"]) == ("masks", "segment")
    assert counts(report) == {"0": (4, 3, 2), "1": (3, 2, 1)}
    assert not report["unused"] and not report["warnings"]


def test_pascal_voc():
    mask = Image.fromarray(CLASSES)
    mask.putpalette(VOC.ravel().tolist())
    pairs(mask, "d/JPEGImages/{}.jpg", "d/SegmentationClass/{}.png")
    pairs(BINARY, "d/JPEGImages/{}.jpg", "d/SegmentationObject/{}.png", count=6)
    write("d/Annotations/0.xml", "<annotation><bndbox/></annotation>")
    write("d/ImageSets/Segmentation/train.txt", "0\n2\n4\n")
    write("d/ImageSets/Segmentation/val.txt", "1\r\n3\r\n")
    assert counts(understood("d")) == dict.fromkeys("012", (3, 2, 0))


def test_two_kinds_of_mask():
    pairs(CLASSES, name="d/labels/{}.png")
    pairs(BINARY, name="d/annotations/{}.png")
    assert "--labels" in refusal("d")
    assert len(understood("d", "--labels", "labels")["classes"]) == 3
    assert len(understood("d", "--labels", "annotations")["classes"]) == 2


def test_masks_in_class_folders():
    for name in "benign", "malignant":
        pairs(BINARY, f"d/{name}/{{}}.png", f"d/{name}/{{}}_mask.png")
    assert totals(understood("d")) == {"0": 10, "1": 10}
    assert totals(understood("d", "--task", "classify")) == {"benign": 5, "malignant": 5}


def test_masks_under_any_name_are_no_class():
    pairs(BINARY, "d/x/{}.jpg", "d/y/{}.png")
    assert "--labels y" in refusal("d")
    assert totals(understood("d", "--labels", "y")) == {"0": 5, "1": 5}
    assert totals(understood("d", "--task", "classify")) == {"x": 5, "y": 5}


def test_data_for_anomaly_detection(data):
    assert understood(data / "tiles")["task"] == "anomaly"
    assert "anomaly detection" in refusal(data / "tiles", "--task", "segment")


def test_masks_that_match_no_image():
    pairs(BINARY, name="d/masks/other{}.png")
    assert "has a mask of its name" in refusal("d")


def test_all_masks_decide():
    write("d/classes.txt", "good\ndefect\n")
    pairs(
        lambda i: BINARY * np.uint8(255 * (i >= 40)), "d/images/{:02}.png", "d/masks/{:02}.png", 50
    )
    assert pixels()["defect"] == TWO[1] / 5


def palette_of_its_own(i):
    order = np.roll([0, 1, 2], i)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[CLASSES])
    image.putpalette(COLOURS[order].ravel().tolist())
    return image


def one_bit_or_eight(i):
    return Image.fromarray(BINARY * 255).convert("1" if i % 2 else "L")


@pytest.mark.parametrize(
    ("mask", "legend", "expected"),
    [
        (np.array([0, 128, 255], np.uint8)[CLASSES], None, named("0 128 255", THREE)),
        (np.array([0, 100, 200], np.uint8)[CLASSES], "a\nb\nc", named("a b c", THREE)),
        (np.array([0, 128, 255], np.uint8)[CLASSES], "a\nb", named("a b", THREE[:2])),
        (np.array([0, 200, 100], np.uint8)[CLASSES], "0 a\n200 b\n100 c", named("a b c", THREE)),
        (BINARY * np.uint16(65535), None, named("0 65535", TWO)),
        (CLASSES + 1, "a\nb\nc", named("a b c", THREE)),
        (CLASSES, "1x\n2x\n3x", named("1x 2x 3x", THREE)),
        (BINARY * 255, "crack", named("background crack", TWO)),
        (one_bit_or_eight, None, named("0 1", TWO)),
        (COLOURS[CLASSES], None, named("0 #c81e1e #1e1ec8", THREE)),
        (COLOURS[BINARY], "good\nbad", named("good bad", TWO)),
        (COLOURS[CLASSES], "b #c81e1e\nc 30 30 200\n0 0 0 a", named("a b c", THREE)),
        (VOC[CLASSES], "a\nb\nc", named("a b c", THREE)),
        (palette_of_its_own, None, named("0 #c81e1e #1e1ec8", THREE)),
    ],
)
def test_what_masks_hold(mask, legend, expected):
    pairs(mask)
    if legend:
        write("d/classes.txt", legend)
    assert pixels() == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("class_dict.csv", "name,r,g,b\na, 0, 0, 0\nb, 200, 30, 30\nc, 30, 30, 200\n"),
        ("labelmap.txt", "# label:color_rgb:parts\na:0,0,0::\nb:200,30,30::\nc:30,30,200::\n"),
    ],
)
def test_tables_of_colours(name, text):
    pairs(COLOURS[CLASSES])
    write(f"d/{name}", text)
    assert pixels() == named("a b c", THREE)


def test_colours_that_the_names_do_not_explain():
    pairs(COLOURS[CLASSES])
    write("d/classes.txt", "a\nb\nc\n")
    assert "#c81e1e" in refusal("d")


@pytest.mark.parametrize("ending", ["png", "jpg"])
@pytest.mark.parametrize("thin", [False, True])
def test_soft_edges_are_cut_at_the_middle(ending, thin):
    shape = np.eye(32, dtype=np.uint8) + np.eye(32, k=1, dtype=np.uint8) if thin else BINARY
    shape = Image.fromarray(np.roll(shape, 3, 1) * 255).rotate(20, Image.Resampling.BILINEAR)
    pairs(shape.filter(ImageFilter.GaussianBlur(0.3 if thin else 1)), name=f"d/masks/{{}}.{ending}")
    stored = np.asarray(Image.open(f"d/masks/0.{ending}"))
    assert len(np.unique(stored)) > 20
    found = pixels()
    assert len(found) == 2 and sum(found.values()) == stored.size
    # A thin line's brightest pixel is short of white, and so its middle is a little lower.
    assert (stored >= 128).sum() <= list(found.values())[1] <= (stored >= 116).sum()


def test_soft_edges_between_colours_are_left_out():
    pairs(Image.fromarray(COLOURS[CLASSES]).filter(ImageFilter.GaussianBlur(0.7)))
    stored = np.asarray(Image.open("d/masks/0.png"), int)
    near = [(np.abs(stored - colour).max(2) <= 24).sum() for colour in COLOURS]
    assert pixels() == named("0 #c81e1e #1e1ec8", near)


def test_what_is_no_mask():
    pairs(np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8))
    assert "not masks" in refusal("d")
    pairs(CLASSES, "e/images/{}.png", "e/masks/{}.jpg")
    assert "lossy" in refusal("e")


def tagged(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


def test_exif_turns():
    wide = np.hstack([BINARY, 0 * BINARY])
    for i in range(5):
        photo(f"d/images/{i}.jpg", size=(64, 32), exif=tagged(6))
        save(f"d/masks/{i}.png", np.rot90(wide, -1).copy())
    assert not understood("d")["warnings"]
    save("d/masks/3.png", wide, exif=tagged(6))
    assert not understood("d", "--skip-bad")["warnings"]
    save("d/masks/3.png", wide)
    assert "masks/3.png fits" in refusal("d") and "EXIF" in refusal("d")
    photo("d/images/3.jpg", size=(64, 32), exif=tagged(3))
    assert "EXIF turn of their images: masks/3.png." in understood("d")["warnings"][0]


def test_a_masks_own_exif_turn_is_followed():
    """The same pixels, stored upright or turned, must give the same score."""
    image = np.dstack([CLASSES * 100] * 3)
    for i in range(5):
        save(f"d/images/{i}.png", image)
        save(f"d/masks/{i}.png", CLASSES)
        save(f"e/images/{i}.png", np.rot90(image).copy(), exif=tagged(6))
        save(f"e/masks/{i}.png", np.rot90(CLASSES).copy(), exif=tagged(6))
    finetune("d", "--epochs", 3)
    assert evaluate("d")["loss"] == evaluate("e")["loss"]


def test_a_new_segmenter_takes_the_masks_size_whatever_else_is_given():
    pairs(BINARY)
    done = run("finetune", NETWORK, "d", "-o", "tuned", "--epochs", 1, "--mean", 100)
    assert "the model takes 32x32" in done.stderr


def test_all_pixels_ignored():
    write("d/classes.txt", "a\nb\nc\n")
    pairs(np.full((32, 32), 255, np.uint8))
    done = finetune("d", "--epochs", 1, status=1)
    assert "all pixels of the masks are ignored" in warnings_in(done)[0]
    assert "rate" not in done.stderr.splitlines()[-1]
