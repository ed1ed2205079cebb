"""Dense detectors: average precision against pycocotools, the loss against PyTorch, and boxes
against ONNX Runtime."""

import contextlib
import csv
import io
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from binding import DETECT, Model, Trainer, command, relative_error
from box_reader import SIDE, pixels_showing, save_reader
from onnx_support import EXPORTERS, LIMIT, export, noise, prepared, runtime
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from user_files import run, save, write

pytestmark = pytest.mark.usefixtures("in_scratch")
NAMES = ["a", "b", "c", "never labelled"]


def drawn_box(random):
    size = np.exp(random.uniform(np.log(6), np.log(125))) * random.uniform(0.8, 1, 2)
    corner = random.uniform(0, SIDE - size)
    return np.concatenate([corner, corner + size]).round()


def draw_case(seed):
    """Scores are few, so that they tie between images, and some objects are twins."""
    random = np.random.default_rng(seed)
    file = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 2 * i + 1, "name": n} for i, n in enumerate(NAMES)],
    }
    for image in range(24):
        objects = [
            (random.integers(3), drawn_box(random))
            for _ in range(random.integers(7) * (image % 5 > 0))
        ]
        objects += objects[: random.integers(2)]
        found = [
            (c, np.clip(box + random.normal(0, 0.06 * (box[2] - box[0]), 4), 0, SIDE))
            for c, box in objects * 2
            if random.random() < 0.6
        ]
        found += [
            (random.integers(4), drawn_box(random))
            for _ in range(random.integers(5) * (image % 4 > 0))
        ]
        logits = random.permutation(np.arange(-12, 12) / 4)
        save(
            f"d/{image:02}.png",
            pixels_showing(
                [(c, logit, *box) for (c, box), logit in zip(found, logits, strict=False)]
            ),
        )
        file["images"].append(
            {"id": image, "file_name": f"{image:02}.png", "width": SIDE, "height": SIDE}
        )
        for c, (x0, y0, x1, y1) in objects:
            file["annotations"].append(
                {
                    "id": len(file["annotations"]) + 1,
                    "image_id": image,
                    "category_id": 2 * int(c) + 1,
                }
                | {"bbox": [x0, y0, x1 - x0, y1 - y0], "iscrowd": int(random.random() < 0.15)}
                | {"area": (x1 - x0) * (y1 - y0) * random.uniform(0.7, 1)}
            )
    write("d/boxes.json", json.dumps(file))


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_is_pycocotools(seed):
    draw_case(seed)
    model = [save_reader(NAMES), "d", "--precision", "f32"]
    results = [
        {"image_id": image, "category_id": 2 * each["index"] + 1, "score": each["score"]}
        | {"bbox": [*each["box"][:2], *np.subtract(each["box"][2:], each["box"][:2])]}
        for image, line in enumerate(command("predict", *model, "--threshold", 0.001))
        for each in line["boxes"]
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO("d/boxes.json")
        truth.dataset["info"] = {}
        judge = COCOeval(truth, truth.loadRes(results), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    [ours] = command("eval", *model)
    keys = ["map", "map50", "map75", "map_small", "map_medium", "map_large"]
    # pycocotools gives -1 for a size that no object has.
    assert sum(0 < figure < 1 for figure in judge.stats[:6]) >= 5
    figures = [-1 if ours.get(key) is None else ours[key] for key in keys]
    np.testing.assert_allclose(figures, judge.stats[:6], atol=1e-6)
    by_class = judge.eval["precision"][:, :, :3, 0, -1].mean((0, 1))
    np.testing.assert_allclose(
        [row["average_precision"] for row in ours["classes"][:3]], by_class, atol=1e-6
    )


def unit(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.SiLU())


class DistributionHead(nn.Module):
    """A small network with the head that Ultralytics exports for YOLOv8 and 11."""

    def __init__(self, classes=3, bins=4):
        super().__init__()
        self.stages = nn.ModuleList(
            [nn.Sequential(unit(3, 8, 2), unit(8, 8, 2), unit(8, 16, 2)), unit(16, 16, 2)]
        )
        self.boxes = nn.ModuleList(
            nn.Sequential(unit(16, 16), nn.Conv2d(16, 4 * bins, 1)) for _ in range(2)
        )
        self.classes = nn.ModuleList(
            nn.Sequential(unit(16, 16), nn.Conv2d(16, classes, 1)) for _ in range(2)
        )
        self.expectation = nn.Conv2d(bins, 1, 1, bias=False).requires_grad_(False)
        self.expectation.weight[:] = torch.arange(bins).view(1, -1, 1, 1)
        self.bins = bins

    def parts(self, x):
        """Logits of the distances and classes, and each position's centre and stride."""
        rows, anchors = [], []
        for stage, boxes, classes, stride in zip(
            self.stages, self.boxes, self.classes, (8, 16), strict=True
        ):
            x = stage(x)
            rows.append(torch.cat([boxes(x), classes(x)], 1).flatten(2))
            places = [
                (column + 0.5, row + 0.5, stride)
                for row in range(x.shape[2])
                for column in range(x.shape[3])
            ]
            anchors.append(torch.tensor(places).T)
        rows, anchors = torch.cat(rows, 2), torch.cat(anchors, 1)[None]
        distances, logits = rows.split([4 * self.bins, rows.shape[1] - 4 * self.bins], 1)
        return distances.view(len(rows), 4, self.bins, -1), logits, anchors[:, :2], anchors[:, 2:]

    def corners(self, distances, centres):
        before, after = (
            self.expectation(distances.transpose(1, 2).softmax(1))
            .view(len(distances), 4, -1)
            .chunk(2, 1)
        )
        return centres - before, centres + after

    def forward(self, x):
        distances, logits, centres, strides = self.parts(x)
        low, high = self.corners(distances, centres)
        return torch.cat(
            [torch.cat([(low + high) / 2, high - low], 1) * strides, logits.sigmoid()], 1
        )


def task_aligned(logits, boxes, points, objects):
    """For one image: each position's object, and the score that it aims at."""
    ious = torchvision.ops.box_iou(objects[:, :4], boxes)
    inside = ((points > objects[:, None, :2]) & (points < objects[:, None, 2:4])).all(-1)
    alignment = logits.sigmoid()[:, objects[:, 4].long()].T.sqrt() * ious**6 * inside
    chosen = torch.zeros_like(alignment).scatter(1, alignment.topk(10).indices, 1) * (alignment > 0)
    owner = (ious * chosen).argmax(0)
    chosen *= F.one_hot(owner, len(objects)).T
    alignment, ious = alignment * chosen, ious * chosen
    aims = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30) * ious.amax(1, keepdim=True)
    return objects[owner], aims.sum(0)


def dense_loss(network, x, targets):
    distances, logits, centres, strides = network.parts(x)
    boxes = (torch.cat(network.corners(distances, centres), 1) * strides).transpose(1, 2)
    centres, strides, total, weight = centres[0].T, strides[0].T, 0, 0
    for i, objects in enumerate(targets):
        truth, aims = task_aligned(
            logits[i].T.detach(), boxes[i].detach(), centres * strides, objects[objects[:, 4] >= 0]
        )
        scores = F.one_hot(truth[:, 4].long(), 3) * aims[:, None]
        total += F.binary_cross_entropy_with_logits(logits[i].T, scores, reduction="sum")
        reach = torch.cat([centres - truth[:, :2] / strides, truth[:, 2:4] / strides - centres], 1)
        shares = (
            1 - (reach.clamp(0, network.bins - 1)[..., None] - torch.arange(network.bins)).abs()
        ).relu()
        focal = -(distances[i].permute(2, 0, 1).log_softmax(-1) * shares).sum(-1).mean(-1)
        total += (
            (5 * torchvision.ops.generalized_box_iou_loss(boxes[i], truth[:, :4]) + focal) * aims
        ).sum()
        weight += aims.sum() + 0.1
    return total / weight


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_head_of_yolov8s_kind_is_recognised_and_has_pytorchs_loss(exporter):
    network = prepared(DistributionHead(), 64)
    x = torch.as_tensor(3 * noise(2, 3, 64, 96))
    model = Model.open(export(network, x[:1], "v8.onnx", exporter))
    assert model.describe()["task"] == "detect"
    assert relative_error(model.outputs(x.numpy())[0], network(x)) < LIMIT
    targets = torch.tensor(
        [
            [[5, 3, 51, 41, 2], [30, 18, 90, 61, 0], [1, 1, 9, 9, -1]],
            [[41, 9, 75, 55, 1], [2, 22, 35, 63, 1], [9, 3, 94, 30, 0]],
        ],
        dtype=torch.float32,
    )
    loss = dense_loss(network, x, targets)
    loss.backward()
    trainer = Trainer(model)
    assert trainer.accumulate(x, targets) == pytest.approx(loss.item(), rel=LIMIT)
    for name, tensor in network.named_parameters():
        if tensor.requires_grad:
            assert relative_error(trainer.read(name, tensor, gradient=True), tensor.grad) < 1e-3, (
                name
            )
    assert model.adapt(list("vwxyz"), DETECT).outputs(x.numpy())[0].shape == (2, 9, 120)


def boxes_by_onnx_runtime(path, pixels, threshold):
    """Decodes YOLOX's raw rows, or YOLOv8's, and suppresses with torchvision."""
    [[rows]] = runtime(path)(pixels.transpose(2, 0, 1)[None])
    rows = torch.tensor(rows)
    if rows.shape[0] < rows.shape[1]:
        centres, sizes, scores = rows.T[:, :2], rows.T[:, 2:4], rows.T[:, 4:]
    else:
        side = len(pixels)
        cells = torch.tensor(
            [(x, y, s) for s in (8, 16, 32) for y in range(side // s) for x in range(side // s)]
        )
        centres, sizes = (
            (rows[:, :2] + cells[:, :2]) * cells[:, 2:],
            rows[:, 2:4].exp() * cells[:, 2:],
        )
        scores = rows[:, 4:5] * rows[:, 5:]
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).clamp(0, len(pixels))
    scores, labels = scores.max(1)
    kept = torchvision.ops.batched_nms(boxes, scores, labels, 0.6)
    kept = kept[scores[kept] >= threshold]
    return labels[kept].tolist(), boxes[kept].numpy()


def assert_same_boxes(line, wanted):
    assert wanted[0] and [each["index"] for each in line["boxes"]] == wanted[0]
    np.testing.assert_allclose([each["box"] for each in line["boxes"]], wanted[1], atol=0.02)


def test_yolox_finds_onnx_runtimes_boxes_in_a_photos_own_pixels(data):
    model, photo = data / "onnx/yolox-nano.onnx", Image.open(data / "voc/images/2008_002536.jpg")
    photo = photo.resize((650, 400))
    photo.save("photo.png")
    small = photo.resize((416, round(416 * photo.height / photo.width)), Image.Resampling.BILINEAR)
    pixels, top = np.full((416, 416, 3), 114, np.uint8), (416 - small.height) // 2
    pixels[top : top + small.height] = np.array(small)[..., ::-1]
    labels, boxes = boxes_by_onnx_runtime(model, pixels, 0.3)
    boxes = (boxes - [0, top] * 2) * np.tile(np.divide(photo.size, small.size), 2)
    [line] = command("predict", model, "photo.png", "--precision", "f32", "-o", "drawn")
    assert_same_boxes(line, (labels, boxes))
    assert sorted(each["label"] for each in line["boxes"]) == ["dog", "sheep", "sheep"]
    changed = (np.array(Image.open(line["picture"])) != np.array(photo)).any(-1)
    for x0, y0, x1, y1 in boxes.astype(int):
        assert (
            changed[y1 - 1, x0 + 2 : x1 - 2].all() and not changed[(y0 + y1) // 2, (x0 + x1) // 2]
        )
    save("blank.png", np.zeros((9, 9, 3), np.uint8))
    rows = list(
        csv.DictReader(
            io.StringIO(run("predict", model, "photo.png", "blank.png", "--csv", "--top", 2).stdout)
        )
    )
    assert [row["label"] for row in rows] == ["sheep", "sheep", ""] and float(rows[0]["x1"]) > 0


@pytest.mark.parametrize("start", ["yolox", "built in", "imported", "transformer"])
def test_a_tuned_detector_exports_its_boxes(start, data):
    network = nn.Sequential(
        *(unit(*sizes, 2) for sizes in [(3, 8), (8, 8), (8, 16), (16, 16), (16, 24)])
    )
    network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 5)])
    model = {
        "yolox": data / "onnx/yolox-nano.onnx",
        "built in": "resnet18:width=13%,depths=1-1-1-1",
        "imported": export(network.eval(), noise(1, 3, 64, 64), "classifier.onnx"),
        "transformer": "vit_tiny_patch16_224:depth=17%,width=34%",
    }[start]
    options = [
        "--size",
        64,
        "--mean",
        0,
        "--std",
        1 if start == "yolox" else 255,
        "--precision",
        "f32",
    ]
    epochs = command(
        "finetune",
        model,
        "synthetic:32,3",
        "--task",
        "detect",
        "-o",
        "tuned",
        "--epochs",
        3,
        *options,
    )
    assert epochs[-1]["loss"] < epochs[0]["loss"]
    command("export", "tuned", "-o", "tuned.onnx")
    pixels = np.full((64, 64, 3), 255, np.uint8)
    pixels[8:30, 20:44] = np.random.default_rng(0).integers(0, 64, (22, 24, 3))
    save("photo.png", pixels)
    [line] = command(
        "predict", "tuned", "photo.png", "--threshold", 0, "--top", 3, "--precision", "f32"
    )
    labels, boxes = boxes_by_onnx_runtime(
        "tuned.onnx", pixels[..., ::-1] if start == "yolox" else pixels / 255, 0
    )
    assert_same_boxes(line, (labels[:3], boxes[:3]))
    [again] = command(
        "predict", "tuned.onnx", "photo.png", "--threshold", 0, "--top", 3, "--precision", "f32"
    )
    assert_same_boxes(again, (labels[:3], boxes[:3]))


def test_an_unknown_head_is_named_and_still_runs(data):
    model = data / "onnx/ultraface-slim-pytorch.onnx"
    done = run("finetune", model, "synthetic", "--task", "detect", "-o", "tuned", status=1)
    assert "does not recognise this model's head" in done.stderr
    np.save("x.npy", noise(1, 3, 240, 320))
    assert len(command("run", model, "-i", "x.npy", "-o", "out")) == 2
