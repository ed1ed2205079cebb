"""Writes the same boxes as each labelling tool exports them."""

import json

from user_files import photo, write

NAMES = ["bolt", "hex nut"]
SIZE = (64, 48)
# By split and image: each object's class and corners.
OBJECTS = {
    "train": {
        "a": [(0, 4, 8, 20, 30), (1, 30, 6, 60, 24)],
        "b": [(1, 10, 12, 42, 36)],
        "c": [(0, 32, 24, 64, 48)],
        "empty": [],
    },
    "val": {"d": [(0, 8, 6, 24, 18), (0, 40, 24, 56, 42)], "e": [(1, 16, 12, 48, 36)]},
}


def coco(images, name=lambda stem: f"{stem}.jpg", ids=(3, 7), first=(), size=SIZE):
    boxes = [(i, *each) for i, objects in enumerate(images.values()) for each in objects]
    return {
        "annotations": [
            {"id": k + 1, "image_id": i, "category_id": ids[c], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            | {"area": (x1 - x0) * (y1 - y0), "iscrowd": 0, "segmentation": []}
            for k, (i, c, x0, y0, x1, y1) in enumerate(boxes)
        ],
        "images": [
            {"id": i, "file_name": name(stem), "width": size[0], "height": size[1]}
            for i, stem in enumerate(images)
        ],
        "categories": [*first]
        + [{"id": i, "name": n, "supercategory": "parts"} for i, n in zip(ids, NAMES, strict=True)],
    }


def yolo(objects):
    lines = [
        (c, (x0 + x1) / 128, (y0 + y1) / 96, (x1 - x0) / 64, (y1 - y0) / 48)
        for c, x0, y0, x1, y1 in objects
    ]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def voc(objects, filename="old name.jpg", more="", size=SIZE):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    each = [
        f"<object><name>{NAMES[c]}</name>{more}<bndbox>{box.format(*b)}</bndbox></object>\n"
        for c, *b in objects
    ]
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>\n<filename>{filename}</filename>{sides}\n{''.join(each)}</annotation>\n"


def images(pattern, folders=None):
    """Makes the photos, and gives each one's split, as its folder is called, stem and objects."""
    for split, stems in OBJECTS.items():
        for stem, objects in stems.items():
            folder = (folders or {}).get(split, split)
            photo(pattern.format(split=folder, stem=stem), size=SIZE)
            yield folder, stem, objects


def coco_itself():
    list(images("d/{split}2017/{stem}.jpg"))
    for split, stems in OBJECTS.items():
        write(f"d/annotations/instances_{split}2017.json", json.dumps(coco(stems)))
        write(
            f"d/annotations/captions_{split}2017.json",
            json.dumps(coco(stems) | {"annotations": []}),
        )


def roboflow_coco():
    list(images("d/{split}/{stem}_jpg.rf.1.jpg", {"val": "valid"}))
    heading = [{"id": 0, "name": "parts", "supercategory": "none"}]
    for folder, stems in zip(["train", "valid"], OBJECTS.values(), strict=True):
        file = coco(stems, lambda stem: f"{stem}_jpg.rf.1.jpg", (1, 2), heading)
        file["annotations"][0]["bbox"] = [f"{x:.2f}" for x in file["annotations"][0]["bbox"]]
        write(f"d/{folder}/_annotations.coco.json", json.dumps(file))


def roboflow_yolo():
    for split, stem, objects in images("d/{split}/images/{stem}.jpg", {"val": "valid"}):
        write(f"d/{split}/labels/{stem}.txt", yolo(objects).strip())
    places = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write("d/data.yaml", f"{places}\nnc: 2\nnames: {NAMES}\n\nroboflow:\n  version: 1\n")


def roboflow_voc():
    for split, stem, objects in images("d/{split}/{stem}.jpg", {"val": "valid"}):
        write(f"d/{split}/{stem}.xml", voc(objects, f"{stem}.jpg"))


def cvat_coco():
    list(images("d/images/{split}/{stem}.jpg", {"train": "Train", "val": "Validation"}))
    for name, stems in zip(["Train", "Validation"], OBJECTS.values(), strict=True):
        write(f"d/annotations/instances_{name}.json", json.dumps(coco(stems, ids=(1, 2)), indent=1))


def cvat_darknet():
    for split, stem, objects in images("d/obj_{split}_data/{stem}.jpg", {"val": "valid"}):
        write(f"d/obj_{split}_data/{stem}.txt", yolo(objects))
    for split, stems in zip(["train", "valid"], OBJECTS.values(), strict=True):
        write(f"d/{split}.txt", "".join(f"data/obj_{split}_data/{stem}.jpg\n" for stem in stems))
    write("d/obj.names", "\n".join(NAMES))


def cvat_ultralytics():
    for split, stem, objects in images("d/images/{split}/{stem}.jpg"):
        if objects:
            write(f"d/labels/{split}/{stem}.txt", yolo(objects))
    for split, stems in OBJECTS.items():
        write(f"d/{split}.txt", "".join(f"data/images/{split}/{stem}.jpg\n" for stem in stems))
    write(
        "d/data.yaml", "names:\n  0: bolt\n  1: hex nut\npath: .\ntrain: train.txt\nval: val.txt\n"
    )


def cvat_voc():
    more = "<attributes><attribute><name>rotation</name><value>0</value></attribute></attributes>"
    more += "<part><name>thread</name><bndbox><xmin>1</xmin><xmax>2</xmax></bndbox></part>"
    for _, stem, objects in images("d/JPEGImages/{stem}.jpg"):
        if objects:
            write(f"d/Annotations/{stem}.xml", voc(objects, more=more))
    for split, stems in OBJECTS.items():
        write(f"d/ImageSets/Main/{split}.txt", "\r\n".join(stems))


def from_windows():
    """Moved from another machine, with polygons, a byte order mark and CRLF."""
    for split, stem, objects in images("d/set/images/{split}/{stem}.JPG"):
        points = [
            (c, x0 / 64, y0 / 48, x1 / 64, y0 / 48, x0 / 64, y1 / 48)
            for c, x0, y0, x1, y1 in objects
        ]
        write(
            f"d/set/labels/{split}/{stem}.txt",
            "\r\n".join("\t".join(map(str, p)) for p in points),
            "utf-8-sig",
        )
    places = "train: C:\\work\\set\\images\\train\r\nval: [/home/set/images/val]\r\n"
    write("d/set/parts.yaml", places + "names:\r\n- bolt\r\n- 'hex nut'\r\n", "utf-8-sig")


EVERY_IMAGE = OBJECTS["train"] | OBJECTS["val"]


def label_studio_coco():
    list(images("d/images/{stem}.jpg"))
    file = coco(EVERY_IMAGE, lambda stem: f"../../media/upload/1/{stem}.jpg", (0, 1))
    file["images"][0]["file_name"] = "images\\a.jpg"
    file["images"][3] |= {"width": None, "height": None}
    write("d/result.json", json.dumps(file, indent=2))


def label_studio_yolo():
    for _, stem, objects in images("d/images/{stem}.jpg"):
        write(f"d/labels/{stem}.txt", yolo(objects))
    write("d/classes.txt", "\n".join(NAMES) + "\n")
    write("d/notes.json", json.dumps({"categories": [{"id": 0, "name": "bolt"}]}))


def label_studio_voc():
    for _, stem, objects in images("d/images/{stem}.jpg"):
        write(
            f"d/Annotations/{stem}.xml", '<?xml version="1.0" encoding="utf-8"?>\n' + voc(objects)
        )


WITH_SPLITS = [
    coco_itself,
    roboflow_coco,
    roboflow_yolo,
    roboflow_voc,
    cvat_coco,
    cvat_darknet,
    cvat_ultralytics,
    cvat_voc,
    from_windows,
]
WITHOUT_SPLITS = [label_studio_coco, label_studio_yolo, label_studio_voc]
