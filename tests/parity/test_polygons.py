"""Polygons as users' tools save them. Each image shows the mask that pycocotools or Pillow draws,
and a segmenter that repeats what it is shown is right only where whet has drawn the same."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from user_files import evaluate, finetune, refusal, save, totals, understood, write

pytestmark = pytest.mark.usefixtures("in_scratch")

WIDTH, HEIGHT = 320, 240
CLASSES = ["background", "dent", "scratch"]
SEGMENT = ["--task", "segment"]
ARROW = [20.3, 30.1, 180.6, 12.4, 120.2, 100.7, 200.9, 210.2, 10.5, 190.8, 70.4, 110.3]
PAST_THE_EDGE = [230.2, -20, 350, 90.6, 215.7, 150.3]
# pycocotools snaps corners to a fifth of a pixel, and Pillow counts a shape's outline in. So they
# may differ from whet along the edges, by these shares of a class.
COCO_IOU, PILLOW_IOU = 0.995, 0.93


def scored(*options, data="d"):
    """Each class's row, for a model that answers with each pixel's brightest channel."""
    weight = numpy_helper.from_array(np.eye(3, dtype="f").reshape(3, 3, 1, 1), "weight")
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3, "h", "w"]) for name in "xy"
    )
    node = helper.make_node("Conv", ["x", "weight"], ["y"])
    model = helper.make_model(
        helper.make_graph([node], "echo", [x], [y], [weight]),
        opset_imports=[helper.make_opsetid("", 13)],
    )
    entries = {
        "whet": {"format_version": 1, "task": "segment"},
        "labels": CLASSES,
        "preprocessing": {"width": WIDTH, "height": HEIGHT, "fit": "stretch"},
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in entries.items()})
    Path("echo.onnx").write_bytes(model.SerializeToString())
    report = evaluate(data, "--split", "train", *options, model="echo.onnx")
    return {row["label"]: row for row in report["classes"]}


def worst_iou(*options):
    return min(row["iou"] for row in scored(*options).values())


def show(path, mask, **options):
    save(path, (np.eye(3)[mask] * 255).astype(np.uint8), **options)


def filled(*polygons):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(list(polygons), HEIGHT, WIDTH)))


def two_shapes():
    return filled(ARROW) * 2 + filled(PAST_THE_EDGE)


def compressed(mask):
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return rle | {"counts": rle["counts"].decode()}


def uncompressed(mask):
    edges = np.flatnonzero(np.diff(np.r_[0, mask.T.ravel().astype(int), 2]))
    return {"size": list(mask.shape), "counts": np.diff(np.r_[0, edges]).tolist()}


def write_coco(*annotations, size=(WIDTH, HEIGHT), names=("scratch", "dent")):
    """Each is a category's place in `names`, a segmentation, and perhaps more fields."""
    file = {
        "images": [{"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}],
        "categories": [{"id": 7 * i, "name": name} for i, name in enumerate(names)],
        "annotations": [
            {"image_id": 1, "category_id": 7 * i, "bbox": [4, 8, 50, 60], "segmentation": shape}
            | dict(*more)
            for i, shape, *more in annotations
        ],
    }
    write("d/annotations.json", json.dumps(file, indent=1))


def shape(label, kind, *numbers):
    return {"label": label, "shape_type": kind, "points": np.reshape(numbers, (-1, 2)).tolist()}


def write_labelme(path, *shapes, **more):
    file = {"shapes": shapes, "imagePath": Path(path).stem + ".png", "imageData": None}
    file |= {"imageWidth": WIDTH, "imageHeight": HEIGHT}
    write(path, json.dumps(file | more, indent=1))


def test_coco_polygons_are_filled_as_pycocotools_fills_them():
    island = [250, 200, 300, 200, 280, 230]
    show("d/a.png", filled(ARROW, island) * 2 + filled(PAST_THE_EDGE))
    write_coco((0, [ARROW, island]), (1, [PAST_THE_EDGE]))
    assert worst_iou(*SEGMENT) > COCO_IOU
    assert list(totals(understood("d", *SEGMENT))) == ["background", "scratch", "dent"]


@pytest.mark.parametrize("encode", [compressed, uncompressed])
@pytest.mark.parametrize("scale", [1, 2])
def test_run_lengths_give_the_very_mask(encode, scale):
    mask = np.random.default_rng(0).integers(0, 3, (HEIGHT // scale, WIDTH // scale))
    mask[:, 30:70], mask[0, 0] = 2, 1
    show("d/a.png", mask.repeat(scale, 0).repeat(scale, 1))
    write_coco((0, encode(mask == 2), {"bbox": []}), (1, encode(mask == 1)), size=mask.shape[::-1])
    assert worst_iou(*SEGMENT) == 1


def test_crowds_and_bare_boxes_are_ignored_under_the_other_shapes():
    crowd = np.zeros((HEIGHT, WIDTH), bool)
    crowd[150:] = True
    mask = two_shapes()
    show("d/a.png", mask)
    write_coco(
        (0, compressed(mask == 2)),
        (1, compressed(mask == 1)),
        (0, uncompressed(crowd), {"iscrowd": 1}),
        (1, []),
    )
    crowd[8:68, 4:54] = True
    expected = [((mask == 0) & ~crowd).sum(), (mask == 1).sum(), (mask == 2).sum()]
    assert [row["count"] for row in scored(*SEGMENT).values()] == expected
    assert "no polygon" in understood("d", *SEGMENT)["warnings"][0]


@pytest.mark.parametrize("as_stored", [False, True])
def test_polygons_follow_a_photo_that_exif_turns(as_stored):
    exif = Image.Exif()
    exif[0x112] = 6
    show("d/a.png", np.rot90(two_shapes()), exif=exif)
    polygons = [np.reshape(each, (-1, 2)) for each in (ARROW, PAST_THE_EDGE)]
    if as_stored:
        polygons = [np.c_[each[:, 1], WIDTH - each[:, 0]] for each in polygons]
    size = (HEIGHT, WIDTH) if as_stored else (WIDTH, HEIGHT)
    write_coco(*((i, [each.ravel().tolist()]) for i, each in enumerate(polygons)), size=size)
    assert worst_iou(*SEGMENT) > COCO_IOU


def yolo_line(number, polygon):
    return " ".join(map(str, [number, *(np.reshape(polygon, (-1, 2)) / (WIDTH, HEIGHT)).ravel()]))


def test_yolo_polygons_and_an_image_without_objects():
    show("d/train/images/a.png", two_shapes())
    show("d/train/images/empty.png", np.zeros((HEIGHT, WIDTH), int))
    show("d/val/images/b.png", two_shapes())
    for path in ("d/train/labels/a.txt", "d/val/labels/b.txt"):
        write(path, yolo_line(1, ARROW) + "\n" + yolo_line(0, PAST_THE_EDGE))
    write("d/data.yaml", "train: train/images\nval: val/images\nnames: [dent, scratch]\n")
    assert worst_iou(*SEGMENT) > COCO_IOU
    assert totals(understood("d", *SEGMENT)) == {"background": 3, "dent": 2, "scratch": 2}
    report = understood("d")
    assert report["task"] == "detect" and any("--task segment" in s for s in report["summary"])


def test_boxes_come_first_and_the_summary_points_to_polygons():
    show("d/a.png", two_shapes())
    write_coco((0, [ARROW]))
    report = understood("d")
    assert report["task"] == "detect" and any("--task segment" in s for s in report["summary"])
    write_coco((0, []))
    assert not any("--task segment" in line for line in understood("d")["summary"])
    assert "no polygons" in refusal("d", *SEGMENT)


@pytest.mark.parametrize(
    ("kind", "numbers", "draw"),
    [
        ("polygon", ARROW, lambda pen: pen.polygon(ARROW, 2)),
        (None, ARROW, lambda pen: pen.polygon(ARROW, 2)),
        ("rectangle", [200, 220, 40, 30], lambda pen: pen.rectangle([40, 30, 200, 220], 2)),
        ("circle", [100, 120, 160, 200], lambda pen: pen.ellipse([0, 20, 200, 220], 2)),
        ("line", [20, 50, 200, 50], lambda pen: pen.line([20, 49, 200, 49], 2, 10)),
        (
            "linestrip",
            [20, 50, 150, 50, 150, 230],
            lambda pen: [
                pen.line(each, 2, 10) for each in ([20, 49, 150, 49], [149, 50, 149, 230])
            ],
        ),
    ],
)
def test_labelme_shapes_are_drawn_as_pillow_draws_them(kind, numbers, draw):
    mask = Image.fromarray(filled(PAST_THE_EDGE)).copy()
    draw(ImageDraw.Draw(mask))
    show("d/a.png", np.array(mask))
    shapes = shape("scratch", kind, *numbers), shape("dent", "polygon", *PAST_THE_EDGE)
    write_labelme("d/a.json", *shapes, imageData="A" * (2 << 20))
    assert worst_iou() > PILLOW_IOU


def test_later_shapes_cover_earlier_ones():
    mask = np.full((HEIGHT, WIDTH), 2)
    mask[20:40, 10:90], mask[100:150, 100:200] = 0, 1
    show("d/a.png", mask)
    whole = shape("scratch", "rectangle", 0, 0, WIDTH, HEIGHT)
    dent = shape("dent", "polygon", 100, 100, 200, 100, 200, 150, 100, 150)
    write_labelme("d/a.json", whole, shape("_background_", "rectangle", 10, 20, 90, 40), dent)
    assert worst_iou() == 1
    write_labelme("d/a.json", dent, whole)
    assert "dent in a.png" in understood("d")["warnings"][0]


def labelme_folder(count=6):
    for i in range(count):
        show(f"d/images/{i}.png", filled(ARROW) * 2)
        write_labelme(
            f"d/annotations/{i}.json",
            shape("scratch", "polygon", *ARROW),
            imagePath=f"..\\old\\{i}.png",
        )
    show("d/images/good.png", np.zeros((HEIGHT, WIDTH), int))
    write("d/settings.json", '{"camera": 3}')


def test_labelme_means_segmentation_unless_boxes_are_asked_for_or_are_all_there_is():
    labelme_folder()
    report = understood("d")
    assert (report["layout"], report["task"]) == ("LabelMe", "segment")
    assert totals(report) == {"background": 7, "scratch": 6}
    report = understood("d", "--task", "detect")
    assert report["task"] == "detect" and totals(report) == {"scratch": 6}
    show("e/a.png", two_shapes())
    write_labelme("e/a.json", shape("dent", "rectangle", 1, 2, 30, 40))
    assert understood("e")["task"] == "detect"
    assert understood("e", *SEGMENT)["task"] == "segment"


def test_a_run_learns_from_polygons_and_notices_when_one_has_moved():
    labelme_folder()
    done = finetune("d", "--epochs", 60, "--lr", 0.01, "--no-crop", "--no-flip", "--json")
    assert max(json.loads(line)["miou"] for line in done.stdout.splitlines()) > 0.6
    write_labelme("d/annotations/2.json", shape("scratch", "polygon", *ARROW[2:]))
    assert "2.png has changed" in finetune("d", "--resume", status=1).stderr


@pytest.mark.parametrize(
    ("segmentation", "reason"),
    [
        ([ARROW[:-1]], "11 numbers"),
        ([[1, 2, "x", 4, 5, 6]], "is not a number"),
        ([[1, 2, 1e300, 4, 5, 6]], "is not a number"),
        ({"counts": [5, 5]}, "a 'size'"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, 5]}, "add up to 10 pixels"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, -5]}, "a run of -5"),
        ({"size": [HEIGHT, WIDTH], "counts": "0P"}, "damaged"),
        ({"size": [HEIGHT, WIDTH], "counts": "o" * 40}, "damaged"),
        ({"size": [10, 100], "counts": [0, 1000]}, "the RLE is 100x10"),
    ],
)
def test_a_bad_segmentation_is_named_with_its_line(segmentation, reason):
    show("d/a.png", two_shapes())
    write_coco((0, segmentation))
    message = refusal("d", *SEGMENT)
    assert "annotations.json, line" in message and reason in message


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "line 1: the JSON is cut short"),
        ('{"shapes": [\n{"label": "a", "points": [[1, 2, 3]]}]}', "line 2: a point must be two"),
        ('{"shapes": [\n\n{"points": [[1, 2]]}]}', "line 3: a shape has no 'label'"),
        (json.dumps({"shapes": [shape("a", "circle", 1, 2)]}), "line 1: a circle has too few"),
        (json.dumps({"shapes": [shape("a", "mask", 1, 2)]}), "line 1: whet cannot read a shape"),
    ],
)
def test_a_bad_labelme_file_is_named_and_its_image_is_not_taken_for_empty(text, reason):
    labelme_folder()
    write("d/annotations/3.json", text)
    assert f"3.json, {reason}" in refusal("d")
    assert totals(understood("d", "--skip-bad")) == {"background": 6, "scratch": 5}
