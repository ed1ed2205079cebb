"""Tiles, against whole images and PyTorch; and the light decoder on each kind of backbone."""

import json
from pathlib import Path

import binding
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from binding import DEVICE, Graph, Model, call, command, create, relative_error, sized
from PIL import Image, ImageDraw
from sklearn.metrics import jaccard_score
from torchvision.ops import box_iou
from user_files import NETWORK, class_folders, evaluate, quantize, run, save, warnings_in, write

pytestmark = pytest.mark.usefixtures("in_scratch")
TILE = 4
draws = np.random.default_rng(0)


def tiled(model, width, height):
    fit = sized("preprocessing", width=width, height=height, fit=TILE)
    fit.mean[:], fit.std[:] = [128] * 3, [64] * 3
    call("model_set_preprocessing", model.handle, fit)
    return model


def convolution(weight):
    graph = Graph()
    size = weight.shape[-1]
    window = sized("window", size, 1, size // 2)
    logits = graph.conv(graph.input([-1, 3, -1, -1]), graph.weight("w", weight), None, window)
    return graph.model(logits, binding.SEGMENT)


@pytest.mark.parametrize("shape", [(20, 31), (48, 64), (49, 65), (301, 47), (233, 411)])
@pytest.mark.parametrize("grey", [False, True])
def test_tiles_of_a_local_model_give_the_whole_images_mask(shape, grey):
    """A tile is wrong only in its outermost pixels, where another then outweighs it."""
    weight = torch.randn(5, 3, 3, 3)
    pixels = draws.integers(0, 256, (*shape, 1 if grey else 3), np.uint8)
    x = (torch.tensor(pixels).permute(2, 0, 1).expand(3, -1, -1).float() - 128) / 64
    logits = torch.nn.functional.conv2d(x[None], weight, padding=1)[0]
    model = tiled(convolution(weight), 64, 48)
    mask = model.run(pixels, output="mask", pixel_format=4 if grey else 0)[0]
    shortfall = logits.amax(0) - logits.gather(0, torch.tensor(mask).long()[None])[0]
    assert (shortfall > 0).float().mean() < 0.005
    assert shortfall.max() < 0.1 * logits.std()


def scratched(count=6, size=(300, 220)):
    for i in range(count):
        mask = Image.new("L", size)
        start = draws.uniform(0.2, 0.8, 2) * size
        ImageDraw.Draw(mask).line([*start, *(start + draws.uniform(-40, 40, 2))], 255, 3)
        pixels = draws.normal(2000, 100, size[::-1]) - 4.0 * np.array(mask)
        split = "train" if i > 1 else "val"
        save(f"sheets/{split}/images/{i}.tif", pixels.astype(np.uint16))
        save(f"sheets/{split}/masks/{i}.png", mask)


def finetune(model, data, *options, output="tuned", status=0):
    return run("finetune", model, data, "-o", output, "--device", DEVICE, *options, status=status)


def test_thin_lines_are_learnt_and_scored_as_scikit_learn_does():
    scratched()
    options = ["--tile", 64, "--levels", "0,4095", "--epochs", 2, "--lr", 0.003]
    finetune(NETWORK, "sheets", *options)
    lines = command("predict", "tuned", "sheets/val/images", "-o", "masks", "--device", DEVICE)
    found = np.ravel([Image.open(line["mask"]) for line in lines])
    truth = np.ravel([Image.open(f"sheets/val/masks/{i}.png") for i in range(2)]) // 255
    report = evaluate("sheets")
    expected = jaccard_score(truth, found, average=None)
    assert [row["iou"] for row in report["classes"]] == pytest.approx(expected)
    assert expected[1] > 0.6
    assert report["loss"] == pytest.approx(np.mean(found != truth))
    assert "at full size" in Path("tuned/report.html").read_text()
    assert quantize("sheets")["after"] == pytest.approx(report["miou"], abs=0.03)


def test_a_tiled_run_resumes_without_its_options():
    scratched(4)
    options = ["--tile", 32, "--schedule", "constant", "--warmup", 0, "--keep-last", "--batch", 64]
    options += ["--quarter-turns", "--rotate", 10, "--focal", 2, "--deterministic"]
    finetune(NETWORK, "sheets", *options, "--epochs", 2, output="whole")
    finetune(NETWORK, "sheets", *options, "--epochs", 1)
    finetune(NETWORK, "sheets", "--resume", "--epochs", 2, "--deterministic")
    for name in ("model.safetensors", "config.json"):
        assert Path("tuned", name).read_bytes() == Path("whole", name).read_bytes()


def test_each_object_is_found_once_across_tiles(data):
    photo = Image.open(data / "voc/images/2008_002536.jpg").convert("RGB")
    photo = photo.crop((236, 30, 374, 200))
    photo.thumbnail((100, 100))
    sheet = Image.new("RGB", (1500, 1000), (114, 114, 114))
    corners = [(x, y) for x in range(10, 1400, 167) for y in range(10, 890, 147)]
    for corner in corners:
        sheet.paste(photo, corner)
    save("sheet.png", sheet)
    options = ["--tile", 416, "--threshold", 0.6]
    [line] = command("predict", data / "onnx/yolox-nano.onnx", "sheet.png", *options)
    boxes = torch.tensor([each["box"] for each in line["boxes"]])
    places = torch.tensor([[x, y, x + photo.width, y + photo.height] for x, y in corners])
    assert len(boxes) == len(places)
    assert (box_iou(places, boxes).amax(1) > 0.6).all()


def test_a_detector_learns_small_objects_from_tiles():
    for i in range(8):
        pixels = draws.integers(0, 80, (200, 260, 3), np.uint8)
        lines = []
        for x in range(10, 240, 60):
            left, top = x + draws.integers(0, 15), draws.integers(0, 185)
            pixels[top : top + 14, left : left + 14] = 255
            lines.append(f"0 {(left + 7) / 260} {(top + 7) / 200} {14 / 260} {14 / 200}")
        save(f"dots/images/{i}.png", pixels)
        write(f"dots/labels/{i}.txt", "\n".join(lines))
    done = finetune(NETWORK, "dots", "--tile", 64, "--epochs", 2, "--lr", 0.002, "--json")
    assert json.loads(done.stdout.splitlines()[-1])["map50"] > 0.9
    quantize("dots")
    assert evaluate("dots", "--split", "val", model="small")["map50"] > 0.9
    assert not [line for line in warnings_in(done) if "cut in two" in line]
    done = finetune(NETWORK, "dots", "--tile", 32, "--epochs", 1, "--batch", 64, "--overwrite")
    assert [line for line in warnings_in(done) if "cut in two" in line]


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch14_dinov2:width=17%,depth=20%",
        "unet_convnext_tiny:width=17%,depths=1-1-1-1",
        "unet_mobilenetv3_small_100",
        "onnx/squeezenet-fp16.onnx",
        "onnx/textdir-cls-paddle.onnx",
    ],
)
def test_the_light_decoder_stands_on_any_backbone_and_exports(name, data):
    scratched(4, (70, 56))
    finetune(data / name if "/" in name else name, "sheets", "--epochs", 1)
    run("export", "tuned", "-o", "tuned.onnx")
    model = Model.open("tuned")
    assert "unet.logits.weight" in [each["name"] for each in model.describe()["tensors"]]
    sizes = model.describe()["preprocessing"]
    pixels = draws.standard_normal((1, 3, sizes["height"], sizes["width"]), np.float32)
    session = onnxruntime.InferenceSession("tuned.onnx")
    [logits] = session.run(None, {session.get_inputs()[0].name: pixels})
    assert logits.shape == (1, 2, *pixels.shape[2:])
    assert relative_error(model.run(pixels), logits) < 1e-4


def test_what_cannot_be_tiled_is_refused():
    class_folders("kinds", a=4, b=4)
    assert "--tile" in finetune(NETWORK, "kinds", "--tile", 64, status=1).stderr
    assert "--tile" in run("predict", NETWORK, "kinds/a", "--tile", 64, status=1).stderr
    assert "at least 32" in run("predict", NETWORK, "kinds/a", "--tile", 8, status=2).stderr
    assert "neither" in run("predict", NETWORK, "kinds", "--tile", 64, "--size", 9, status=2).stderr
    assert "for segmentation" in finetune(NETWORK, "kinds", "--dice", 1, status=1).stderr


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_an_old_graph_keeps_its_meaning_under_a_decoder(opset):
    """Its features go through operators whose attributes became operands by opset 11."""
    node, constant = onnx.helper.make_node, onnx.numpy_helper.from_array
    weights = {"w": draws.standard_normal((6, 3, 3, 3), np.float32)}
    weights |= {name: draws.uniform(0.5, 1, 6).astype("f") for name in "sbmv"}
    scales, bounds = [1.0, 1.0, 1.0625, 1.0625], {"starts": [1], "ends": [5], "axes": [1]}
    weights |= {"scales": np.float32(scales)} | {name: np.int64(x) for name, x in bounds.items()}
    nodes = [
        node("Upsample", ["x"], ["up"], scales=scales, mode="linear")
        if opset == 7
        else node("Upsample" if opset == 9 else "Resize", ["x", "scales"], ["up"], mode="linear"),
        node("Pad", ["up"], ["padded"], pads=[0, 0, 1, 1, 0, 0, 1, 1], value=0.5),
        node("Conv", ["padded", "w"], ["conv"], strides=[2, 2]),
        node(
            "BatchNormalization", ["conv", *"sbmv"], ["bn"], **{"spatial": 1} if opset < 9 else {}
        ),
        node("Clip", ["bn"], ["clipped"], max=2.0),
        node("Slice", ["clipped"], ["features"], **bounds)
        if opset < 10
        else node("Slice", ["clipped", *bounds], ["features"]),
    ]
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, 16, 16])
    features = onnx.helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, None)
    initializers = [constant(value, name) for name, value in weights.items()]
    old = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "old", [x], [features], initializers),
        opset_imports=[onnx.helper.make_opsetid("", opset)],
        ir_version=5,
    )
    document = Model.of_onnx(old)
    retasked = Model(create("model_retask", document.handle, binding.ANOMALY, 0))
    call("model_export", retasked.handle, "new.onnx")
    new = onnx.load("new.onnx")
    new.graph.output.append(onnx.helper.make_tensor_value_info("replaced", 1, None))
    pixels = {"x": draws.standard_normal((1, 3, 16, 16), np.float32)}
    before, after = (onnxruntime.InferenceSession(each.SerializeToString()) for each in (old, new))
    assert relative_error(after.run(None, pixels)[-1], before.run(None, pixels)[0]) < 1e-6
