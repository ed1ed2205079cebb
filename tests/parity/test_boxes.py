"""Boxes as users' tools save them. A detector that is told the right boxes scores 1 only where whet
has read those."""

import json
import shutil
from pathlib import Path

import box_files
import numpy as np
import pytest
from box_files import NAMES, OBJECTS, SIZE, WITH_SPLITS, WITHOUT_SPLITS, coco, voc, yolo
from box_reader import pixels_showing, save_reader
from PIL import Image, ImageOps
from user_files import (
    counts,
    evaluate,
    finetune,
    photo,
    refusal,
    run,
    save,
    totals,
    understood,
    write,
)

pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return save_reader(NAMES, tmp_path_factory.mktemp("reader") / "reader.onnx")


def show(path, objects, orientation=1):
    """Saves a 128x96 picture that shows the objects, at twice their size, once it is upright."""
    upright = Image.fromarray(
        pixels_showing([(c, 4, *(2 * x for x in box)) for c, *box in objects])[:96]
    )
    exif = Image.Exif()
    exif[0x112] = orientation
    undo = {
        3: Image.Transpose.ROTATE_180,
        6: Image.Transpose.ROTATE_90,
        7: Image.Transpose.TRANSVERSE,
    }
    save(
        path,
        upright.transpose(undo[orientation]) if orientation > 1 else upright,
        format="PNG",
        exif=exif,
    )
    assert np.array_equal(ImageOps.exif_transpose(Image.open(path)), upright)


def score(reader, *options, data="d"):
    return evaluate(data, "--precision", "f32", *options, model=reader)["map"]


@pytest.mark.parametrize("layout", WITH_SPLITS + WITHOUT_SPLITS)
def test_each_tools_export_gives_the_same_boxes(layout, reader):
    layout()
    report = understood("d")
    assert report["task"] == "detect" and "7 boxes" in report["summary"]
    assert totals(report) == {"bolt": 3, "hex nut": 3} and report["train"] + report["val"] == 6
    if layout in WITH_SPLITS:
        assert (
            counts(report) == {"bolt": (2, 1, 0), "hex nut": (2, 1, 0)} and not report["warnings"]
        )
    for path in [p for p in Path("d").rglob("*") if p.suffix.lower() == ".jpg"]:
        show(path, box_files.EVERY_IMAGE[path.stem.split("_")[0]])
    assert score(reader) == 1 and score(reader, "--split", "train") == 1


def test_a_file_may_be_given_in_place_of_its_directory(monkeypatch):
    box_files.coco_itself()
    assert understood("d/annotations/instances_train2017.json")["layout"] == "COCO"
    monkeypatch.chdir("d/annotations")
    assert totals(understood("instances_val2017.json")) == {"bolt": 1, "hex nut": 1}
    box_files.roboflow_yolo()
    shutil.move("d/data.yaml", "data.yaml")
    write("data.yaml", Path("data.yaml").read_text().replace("../", "") + "path: d\n")
    assert counts(understood("data.yaml")) == {"bolt": (2, 1, 0), "hex nut": (2, 1, 0)}


@pytest.mark.parametrize("as_stored", [False, True])
def test_boxes_follow_an_exif_turn(as_stored, reader):
    objects = OBJECTS["train"]["a"]
    stored = {
        3: [(c, 64 - x1, 48 - y1, 64 - x0, 48 - y0) for c, x0, y0, x1, y1 in objects],
        6: [(c, y0, 64 - x1, y1, 64 - x0) for c, x0, y0, x1, y1 in objects],
        7: [(c, 48 - y1, 64 - x1, 48 - y0, 64 - x0) for c, x0, y0, x1, y1 in objects],
    }
    for turn in stored:
        show(f"d/{turn}.png", objects, turn)
        size = SIZE[::-1] if as_stored and turn > 4 else SIZE
        write(f"d/{turn}.xml", voc(stored[turn] if as_stored else objects, size=size))
    assert score(reader) == 1
    assert any(
        "EXIF" in line and ("stored" in line) == as_stored for line in understood("d")["summary"]
    )


def test_crowds_edges_and_boxes_of_no_area(reader):
    found = [(0, 40, 30, 64, 48), (1, 2, 2, 12, 12), (1, 14, 2, 22, 12)]
    file = coco(
        {"a": [(0, 40, 30, 90, 70), (1, 0, 0, 30, 20), (0, 5, 5, 5, 9), (1, 40, 2, 60, 20)]},
        "{}.png".format,
    )
    file["annotations"][1]["iscrowd"] = 1
    file["annotations"][3] |= {"bbox": [], "segmentation": [[40, 2, 60, 2, 50, 20]]}
    show("d/a.png", [*found, (1, 40, 2, 60, 20)])
    write("d/boxes.json", json.dumps(file, indent=1))
    assert score(reader) == 1
    assert (
        "no area" in understood("d")["warnings"][0]
        and "boxes.json, line" in understood("d")["warnings"][0]
    )
    write(
        "e/a.xml",
        voc(found[:1]).replace(
            "</annotation>", voc(found[1:], more="<difficult>1</difficult>").split("\n", 2)[2]
        ),
    )
    show("e/a.png", found[:2])
    assert score(reader, data="e") == 1 and any(
        "2 difficult" in line for line in understood("e")["summary"]
    )


def replace(path, old, new):
    text = Path(path).read_text()
    assert old in text
    write(path, text.replace(old, new, 1))


TRAIN_JSON = "d/annotations/instances_Train.json"
BOMB = '<!DOCTYPE a [<!ENTITY b "c">]><annotation>'


@pytest.mark.parametrize(
    ("layout", "path", "old", "new", "named"),
    [
        (
            "cvat_coco",
            TRAIN_JSON,
            '"category_id": 1',
            '"category_id": 9',
            "line 3 (byte 22): an annotation has the category_id 9",
        ),
        ("cvat_coco", TRAIN_JSON, '"image_id": 0', '"image_id": "x"', "image_id x"),
        ("cvat_coco", TRAIN_JSON, "    4,", "    NaN,", "line 8"),
        ("cvat_coco", TRAIN_JSON, "    4,", "", "four numbers"),
        ("cvat_coco", TRAIN_JSON, '"area": 352,', '"area": 352', "line 14"),
        ("cvat_coco", TRAIN_JSON, "\n}", "", "cut short"),
        ("cvat_coco", TRAIN_JSON, "b.jpg", "z.jpg", "no image 'z.jpg'"),
        ("cvat_coco", TRAIN_JSON, '"width": 64', '"width": 90', "for an image of 90x48"),
        (
            "roboflow_voc",
            "d/train/a.xml",
            "<xmin>30",
            "<xmin>3,5",
            "a.xml, line 4: <xmin> holds '3,5'",
        ),
        ("roboflow_voc", "d/train/a.xml", "</name>", "", "a.xml, line 3"),
        ("roboflow_voc", "d/train/b.xml", "<ymax>36</ymax>", "", "no <ymax>"),
        ("roboflow_voc", "d/train/b.xml", "<annotation>", BOMB, "entity"),
        ("roboflow_voc", "d/train/b.xml", "<size>", "<a>" * 99, "deep"),
        (
            "roboflow_yolo",
            "d/train/labels/a.txt",
            "\n1",
            "\n2",
            "a.txt, line 2: d/data.yaml names no class 2",
        ),
        ("roboflow_yolo", "d/train/labels/b.txt", "0.5", "24", "pixels"),
        ("roboflow_yolo", "d/train/labels/b.txt", " 0.5", "", "4 numbers"),
        ("roboflow_yolo", "d/train/labels/b.txt", "0.5", "0,5", "'0,5' is not a number"),
        ("roboflow_yolo", "d/data.yaml", "'hex nut']", "", "data.yaml, line"),
        ("roboflow_yolo", "d/data.yaml", "../train/images", "../pictures", "not there"),
    ],
)
def test_a_bad_file_is_named_with_its_line(layout, path, old, new, named):
    getattr(box_files, layout)()
    replace(path, old, new)
    assert named in refusal("d")


def test_a_bad_image_may_be_skipped_and_a_bad_test_split_is_left_out():
    box_files.roboflow_yolo()
    write("d/train/labels/b.txt", "nonsense")
    write("d/train/images/c.jpg", "nonsense")
    done = run("data", "d", "--skip-bad", "--json")
    assert json.loads(done.stdout)["train"] == 2 and done.stderr.count("skipped:") == 2
    shutil.move("d/train", "d/test")
    shutil.copytree("d/valid", "d/train")
    assert "test split is left out" in understood("d")["warnings"][0]


def test_doubts_are_warned_of():
    box_files.cvat_voc()
    write("d/ImageSets/Main/val.txt", "a\nd\ne")
    assert "flatters" in understood("d")["warnings"][0]
    for stem in "abc":
        Path(f"d/Annotations/{stem}.xml").unlink()
    assert "none of the 4 training images" in refusal("d")
    shutil.rmtree("d")
    box_files.label_studio_yolo()
    for stem in ["a", "b", "c", "empty"]:
        Path(f"d/labels/{stem}.txt").unlink()
    Path("d/classes.txt").unlink()
    warnings = " ".join(understood("d")["warnings"])
    assert "4 of the 6" in warnings and "by number" in warnings


def test_two_sets_of_annotations_need_a_choice():
    box_files.label_studio_coco()
    shutil.copy("d/result.json", "d/older.json")
    assert "--labels" in refusal("d")
    assert "7 boxes" in understood("d", "--labels", "result")["summary"]
    write("d/older.json", json.dumps(coco({"a": [(0, 0.1, 0.1, 0.5, 0.5)]})))
    assert "not in shares" in refusal("d", "--labels", "older")


def test_the_task_settles_what_the_files_leave_open():
    for name, label in zip(NAMES, (0, 1), strict=True):
        for i in range(3):
            photo(f"d/{name}/{i}.jpg", size=SIZE)
            write(f"d/{name}/{i}.xml", voc([(label, 1, 1, 20, 20)]))
    assert (
        understood("d")["task"] == "classify" and "--task detect" in understood("d")["warnings"][0]
    )
    assert totals(understood("d", "--task", "detect")) == {"bolt": 3, "hex nut": 3}
    photo("e/a/0.jpg")
    assert "has no boxes" in refusal("e", "--task", "detect")


def test_a_run_does_not_resume_with_other_boxes():
    box_files.roboflow_yolo()
    finetune("d", "--epochs", 1)
    write("d/train/labels/b.txt", yolo([(1, 11, 12, 42, 36)]))
    assert "b.jpg has changed" in finetune("d", "--epochs", 2, "--resume", status=1).stderr


def test_bccd(data):
    report = understood(data / "bccd")
    assert (report["train"], report["val"], report["test"]) == (205, 87, 72)
    boxes = sum(file.read_text().count("<object>") for file in data.glob("bccd/Annotations/*"))
    assert f"{boxes - 2} boxes" in report["summary"] and "BloodImage_00338" in report["warnings"][0]
