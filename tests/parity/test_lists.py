"""Lists of labels as competitions, data frames and spreadsheets write them."""

import pytest
from user_files import class_folders, counts, photo, refusal, totals, understood, write

pytestmark = pytest.mark.usefixtures("in_scratch")

# Twelve images: eight cats and four dogs.
NAMES = ["cat", "cat", "dog"] * 4
ONE = ("classify", {"cat": 8, "dog": 4})
NUMBERED = ("classify", {"0": 8, "1": 4})
PETS = ("multi-label", {"cat": 8, "dog": 4, "pet": 12})


def rows(form, count=12):
    return "".join(
        form.format(i=i, name=name, k=int(name == "dog"), n=int(name == "cat"), back=11 - i) + "\n"
        for i, name in enumerate(NAMES[:count])
    )


def images(folder, count=12, name="{}.png"):
    for i in range(count):
        photo(f"{folder}/{name.format(i)}")


@pytest.mark.parametrize(
    ("head", "form", "expected"),
    [
        ("image,label,category\n", "{i}.png,{k},{name}", ONE),
        ("image,class_id,class_name\n", "{i}.png,{k},{name}", ONE),
        ("", "{i}.png,{k},{name}", ONE),
        ("", "{i},{i}.png,{name}", ONE),
        ("", "{i},{i}.png,{k}", NUMBERED),
        ("No.,File,Animal\n", "{i},{i}.png,{name}", ONE),
        ("Unnamed: 0,id,label\n", "{back},{i},{name}", ONE),
        ("label,id\n", "{k},{i}", NUMBERED),
        ("file,animal,notes\n", '{i}.png,{name},"seen on day {i}, blurred"', ONE),
        ("file,width,height,label\n", "{i}.png,32,32,{name}", ONE),
        ("Pets, June 2024\nby,the,shelter,staff\n\nfile,label\n", "{i}.png,{name}", ONE),
        ("Pets, June\nfile;label\n", "{i}.png;{name}", ONE),
        ("Taken after cover.jpg\nfile,label\n", "{i}.png,{name}", ONE),
        ("0.png,is the first\n\nfile,label\n", "{i}.png,{name}", ONE),
        ("Pets\n", "{i}.png,{name}", ONE),
        ("file,label\n", "C:\\Users\\me\\d\\{i}.png,{name}", ONE),
        ("file,cat,tag\n", "{i}.png,{n},{k}", ("classify", {"cat": 8, "tag": 4})),
        ("file,cat,dog,notes\n", "{i}.png,{n},{k},fine", ONE),
        ("file,cat,dog,pet\n", "{i}.png,{n},{k},x", PETS),
        ("file,label\n", "{i}.png,{name}\n{i}.png,pet", PETS),
        ("file,labels\n", '{i}.png,"{name}, pet"', PETS),
        ("file,cat,dog\n", "{i}.png,{n},{k}", ONE),
        ("file,label,size\n,,px\n", "{i}.png,{name},32", ONE),
        ("", "{i}.png,{name},{back},seen on day {i}", ONE),
        ("file,labels\n", "{i}.png,{name},pet", PETS),
        ("file,labels\n", "{i}.png,\"['{name}', 'pet']\"", PETS),
        ("file,label\n", "{i}.png,tabby {name}", ("classify", {"tabby cat": 8, "tabby dog": 4})),
        ("Id,Target\n", "{i},{k} 7", ("multi-label", {"0": 8, "1": 4, "7": 12})),
    ],
)
def test_shapes_of_list(head, form, expected):
    images("d")
    write("d/list.csv", head + rows(form))
    for data in "d/list.csv", "d":
        report = understood(data)
        assert (report["task"], totals(report)) == expected
        assert not report["warnings"] and not report["unused"]


@pytest.mark.parametrize("folder", ["train", "train_images", "train/train", "images", "pics/all"])
@pytest.mark.parametrize("name", ["train.csv", "labels.csv", "trainLabels.csv"])
@pytest.mark.parametrize("ending", ["", ".png"])
def test_kaggle(folder, name, ending):
    images(f"d/{folder}")
    images("d/test", 5)
    write(f"d/{name}", "id,label\n" + rows("{i}" + ending + ",{name}"))
    write("d/test.csv", "id\n" + rows("{i}" + ending, 5))
    write("d/sample_submission.csv", "id,label\n" + rows("{i}" + ending + ",cat", 5))
    report = understood("d")
    assert counts(report) == {"cat": (8, 0, 0), "dog": (4, 0, 0)}
    assert {row["path"]: row["images"] for row in report["unused"] if row["images"]} == {"test/": 5}
    assert not report["warnings"]


def test_a_missing_training_image_is_not_taken_from_the_test_folder():
    images("d/train", 11)
    images("d/test")
    write("d/train.csv", "id,label\n" + rows("{i},{name}"))
    assert "row 13: there is no file 11" in refusal("d")
    assert totals(understood("d", "--skip-bad")) == {"cat": 8, "dog": 3}


@pytest.mark.parametrize("ending", ["", ".png"])
def test_a_missing_first_image_is_no_title(ending):
    images("d")
    write("d/train.csv", f"id,label\ngone{ending},cat\n" + rows("{i}" + ending + ",{name}"))
    assert "row 2: there is no file" in refusal("d")


def test_roboflow():
    for split, count in ("train", 12), ("valid", 6), ("test", 3):
        images(f"d/{split}", count)
        write(f"d/{split}/_classes.csv", "filename, cat, dog\n" + rows("{i}.png, {n}, {k}", count))
    report = understood("d")
    assert report["task"] == "classify"
    assert counts(report) == {"cat": (8, 4, 2), "dog": (4, 2, 1)}


def test_splits_by_column_or_by_folder():
    images("a")
    splits = ["train"] * 6 + ["valid"] * 3 + ["test"] * 3
    lines = rows("{i}.png,{name}").splitlines()
    write("a/all.csv", "file,label,set\n" + "".join(map("{},{}\n".format, lines, splits)))
    for i, split in enumerate(splits):
        photo(f"b/{split}/{i}.png")
    write("b/all.csv", "".join(map("{1}/{0}\n".format, lines, splits)))
    for data in "a", "b":
        assert counts(understood(data)) == {"cat": (4, 2, 2), "dog": (2, 1, 1)}


def test_doubt_is_named_with_the_option_that_settles_it():
    images("d")
    write("d/a.csv", "file,animal,coat\n" + rows("{i}.png,{name},shade {i}"))
    assert "'animal', 'coat'" in refusal("d") and "--labels" in refusal("d")
    for column in "animal", "2":
        assert totals(understood("d", "--labels", column)) == ONE[1]
    assert "no column 'size'" in refusal("d", "--labels", "size")

    write("d/a.csv", "file,grade\n" + rows("{i}.png,{k}.5"))
    report = understood("d")
    assert report["task"] == "regress" and "--task classify" in report["summary"][1]
    assert totals(understood("d", "--task", "classify")) == {"0.5": 8, "1.5": 4}

    write("d/a.csv", "file,label\n" + rows('{i}.png,"{name}, a {name}"'))
    report = understood("d")
    assert len(report["classes"]) == 2 and "--task multi-label" in report["warnings"][0]
    assert len(understood("d", "--task", "multi-label")["classes"]) == 4

    write("d/a.csv", "file,label\n" + rows('{i}.png,"{name}, tame"'))
    assert "--task classify" in understood("d")["warnings"][0]
    assert totals(understood("d", "--task", "classify")) == {"cat, tame": 8, "dog, tame": 4}
    write("d/a.csv", "file,cat,dog\n" + rows("{i}.png,{n},{k}").replace(",0", ",-1"))
    assert totals(understood("d")) == ONE[1]
    write("d/a.csv", "file,label\n" + rows("{i}.png,{name}").replace("dog", "NA"))
    assert "without a label" in understood("d")["warnings"][0]

    write("d/a.csv", "file,years\n" + rows("{i}.png,{i}7"))
    assert "regression" in understood("d")["warnings"][0]
    write("d/a.csv", "file,cat,dog,fox\n" + rows("{i}.png,{n},{k},0"))
    assert "left out: fox" in understood("d")["warnings"][0]

    write("d/a.csv", rows("{i}.png,{n},{k}"))
    assert "no header" in refusal("d")
    write("d/a.csv", rows("{back},{i},{name}"))
    assert "could name the images" in refusal("d")


def test_repeated_rows():
    images("d", 24)
    plain = "".join(f"{i}.png,{NAMES[i % 12]}\n" for i in range(24))
    write("d/train.csv", plain + "0.png,dog\n")
    report = understood("d")
    assert report["task"] == "classify" and "another label: 0.png" in report["warnings"][0]
    write("d/train.csv", plain)
    write("d/val.csv", "1.png,cat\n2.png,dog\n")
    assert "too high" in understood("d")["warnings"][0]


@pytest.mark.parametrize(
    ("encoding", "name"), [("CP1252", "été"), ("UTF-16", "été"), ("SHIFT_JIS", "猫")]
)
def test_encodings(encoding, name):
    images("d")
    write("d/train.csv", "file,label\n" + rows("{i}.png,{name}").replace("cat", name), encoding)
    assert "--encoding" in refusal("d")
    assert totals(understood("d", "--encoding", encoding)) == {name: 8, "dog": 4}
    assert "is unknown" in refusal("d", "--encoding", "runes")


def test_a_list_beside_class_folders():
    class_folders("d", first=6, second=6)
    paths = [f"{folder}/{i}.png" for folder in ("first", "second") for i in range(6)]
    folders = {"first": 6, "second": 6}
    write("d/class_dict.csv", "index,class\n0,first\n1,second\n")
    write("d/labels.csv", "file,label\n" + "".join(f"{path},{len(path)}\n" for path in paths))
    report = understood("d")
    assert totals(report) == folders and not report["warnings"]
    write("d/labels.csv", "file,label\n" + "".join(map("{},{}\n".format, paths, NAMES)))
    assert totals(understood("d")) == ONE[1]
    write(
        "d/labels.csv",
        "file,lens,light\n" + "".join(f"{path},{len(path)} mm,low\n" for path in paths),
    )
    report = understood("d")
    assert totals(report) == folders and "--labels" in report["warnings"][0]
