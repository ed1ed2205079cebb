"""Class folders as they really come, and the layouts that must not pass for them."""

import json
import unicodedata
from pathlib import Path

import pytest
from user_files import (
    class_folders,
    counts,
    evaluate,
    finetune,
    photo,
    refusal,
    run,
    totals,
    understood,
    warnings_in,
    write,
)

pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "Testing"),
        ("training_set", "validation_set", "test_set"),
        ("train/train", "valid/valid", "test/test"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
        ("archive/pets/train", "archive/pets/val", "archive/pets/test"),
        ("Train Data/images", "Val Data/images", "Test Data/images"),
        ("trainset", "valset", "testset"),
    ],
)
def test_splits(folders):
    for size, folder in zip((5, 3, 1), folders, strict=True):
        class_folders(f"d/{folder}", cat=size, dog=size + 1)
    report = understood("d")
    assert (report["layout"], report["task"]) == ("class folders", "classify")
    assert counts(report) == {"cat": (5, 3, 1), "dog": (6, 4, 2)}
    assert not report["unused"] and not report["warnings"]


@pytest.mark.parametrize(
    "names",
    [
        ("train", "car", "bus"),
        ("valid", "invalid"),
        ("mask", "no_mask"),
        ("with_mask", "without_mask"),
        ("bullet_train", "test_tube"),
        ("cat_images", "dog_images"),
        ("label", "bottle", "cap"),
        ("A", "a", "B", "b"),
    ],
)
def test_fair_names_stay_classes(names):
    class_folders("d", **dict.fromkeys(names, 5))
    report = understood("d")
    assert totals(report) == dict.fromkeys(names, 5) and not report["warnings"]


@pytest.mark.parametrize(
    "names", [("train2017", "val2017"), ("train", "test"), ("skin_images_1", "skin_images_2")]
)
def test_a_layouts_names_are_no_classes(names):
    class_folders("d", **dict.fromkeys(names, 5))
    assert "--task classify" in refusal("d")
    assert totals(understood("d", "--task", "classify")) == dict.fromkeys(names, 5)


def test_what_is_left_out_is_listed():
    class_folders("d/train", cat=5, dog=5)
    class_folders("d/test", unknown=4)
    class_folders("d", extra=3)
    write("d/train/cat/scan.dcm", "")
    write("d/README.md", "")
    report = understood("d")
    assert totals(report) == {"cat": 5, "dog": 5}
    unused = {row["path"]: (row["images"], row["files"]) for row in report["unused"]}
    assert unused == {"extra/": (3, 0), "test/": (4, 0), "train/": (0, 1), "README.md": (0, 1)}
    assert ["3 in extra/" in warning for warning in report["warnings"]] == [True]
    assert "unused: 3 images in extra/" in run("data", "d").stdout


def test_one_folder_around_the_classes():
    class_folders("d/flowers", rose=5, tulip=6)
    assert totals(understood("d")) == {"rose": 5, "tulip": 6}
    class_folders("one", rose=5)
    assert totals(understood("one")) == {"rose": 5}


def test_classes_a_level_down_draw_a_warning():
    for fold in "fold1", "fold2":
        class_folders(f"d/{fold}", cat=3, dog=3)
    assert "such as cat" in understood("d")["warnings"][0]


def test_spellings_of_a_name_are_one_class():
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    class_folders("d/train", **{"Cat": 5, composed: 6})
    class_folders("d/val", **{"cat": 2, decomposed: 3})
    assert counts(understood("d")) == {"Cat": (5, 2, 0), composed: (6, 3, 0)}
    finetune("d", "--epochs", 1)
    class_folders("e", **{"CAT": 2, decomposed.upper(): 4})
    assert {row["label"]: row["count"] for row in evaluate("e")["classes"]} == {
        "Cat": 2,
        composed: 4,
    }
    finetune("e", "--epochs", 1, model="tuned", output="again")
    assert json.loads(Path("again/config.json").read_text())["label_names"] == ["Cat", composed]


COCO = json.dumps({"images": [{"file_name": "0.png"}], "annotations": [{"bbox": [1, 2, 3, 4]}]})
VOC = "<annotation><object><name>cat</name><bndbox></bndbox></object></annotation>"


@pytest.mark.parametrize(
    ("images", "annotation", "text", "named"),
    [
        (("train2017", "val2017"), "annotations/instances_train2017.json", COCO, "'categories'"),
        (("images",), "annotations.xml", '<annotations><image><box xtl="1"/>', "CVAT's own"),
        ((".",), "0.json", '{"shapes": [{"points": []}]}', "0.json, line 1: a shape has no"),
        (("images",), "labels.csv", "file,xmin,ymin,xmax,ymax,class\n0.png,3,4,9,9,a\n", "boxes"),
        (
            ("train",),
            "train.csv",
            "ImageId,ClassId,EncodedPixels\n0.png,3,5 2 9 4\n",
            "run lengths",
        ),
    ],
)
def test_annotations_of_other_forms_are_refused_by_name(images, annotation, text, named):
    for folder in images:
        for i in range(3):
            photo(f"d/{folder}/{i}.png")
    write(f"d/{annotation}", text)
    assert named in refusal("d")


def test_boxes_beside_class_folders():
    class_folders("d", cat=5, dog=5)
    write("d/cat/0.xml", VOC)
    report = understood("d")
    assert totals(report) == {"cat": 5, "dog": 5} and "VOC's boxes" in report["warnings"][0]


def test_eval_never_scores_training_images_unsaid():
    class_folders("d/train", cat=10, dog=10)
    class_folders("d/test", cat=3, dog=3)
    finetune("d", "--epochs", 1)
    found = [evaluate("d", *options) for options in ([], ["--split", "val"], ["--split", "train"])]
    assert [(each["split"], each["count"]) for each in found] == [
        ("test", 6),
        ("val", 4),
        ("train", 16),
    ]
    assert "training split" in found[2]["warnings"][0]
    assert "no test images" in run("eval", "tuned", "d/train", "--split", "test", status=1).stderr
    Path("d/test").rename("elsewhere")
    assert "training split" in warnings_in(run("eval", "tuned", "d", "-q"))[0]


def test_imagenets_folders_by_index_or_wordnet_id(download):
    class_folders("ids", n01440764=1, n03417042=2)
    class_folders("numbers", **{"0": 1, "569": 2})
    for data in "ids", "numbers":
        report = evaluate(data, "--size", 32, model=download("timm/resnet18.a1_in1k"))
        found = {row["label"].split(",")[0]: row["count"] for row in report["classes"]}
        assert (found["tench"], found["garbage truck"]) == (1, 2)
