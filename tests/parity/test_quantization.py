"""Quantized models beside ONNX Runtime: those that whet makes, and those that its tools make.

A value on the edge between two steps may round either way, and the layers after it then differ by a
step here and there. So whole models agree to about the size of the rounding itself.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from binding import DEVICE, Model, command, relative_error
from onnx import numpy_helper
from onnx_support import export, noise, prepared
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from PIL import Image
from torch import nn
from user_files import class_folders, quantize, run, save, warnings_in

pytestmark = pytest.mark.usefixtures("in_scratch")
SIDE = 32


def exactly(file, x, in_floats=False):
    """Without VNNI, ONNX Runtime's own integer kernels saturate, unless they are told not to."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.disable_quant_qdq", str(int(in_floats)))
    session = onnxruntime.InferenceSession(str(file), options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


class Mixed(nn.Module):
    """A residual, a concatenation, pools, and dense, depthwise, grouped and linear layers."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 24, 3, 1, 1), nn.BatchNorm2d(24), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.depthwise = nn.Conv2d(24, 24, 3, padding=1, groups=24)
        self.grouped = nn.Conv2d(24, 16, 1, groups=2)
        self.joint = nn.Conv2d(40, 20, 3, 2, 1, bias=False)
        self.tokens = nn.Linear(20, 28)
        self.head = nn.Linear(28, 10)

    def forward(self, x):
        x = self.stem(x)
        x = self.joint(torch.cat([x + self.depthwise(x), self.grouped(x).sigmoid()], 1))
        return self.head(self.tokens(x.flatten(2).transpose(1, 2)).relu().mean(1))


def exported(network, name="net.onnx", opset=17):
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "opset_version": opset}
    return export(prepared(network, SIDE), noise(1, 3, SIDE, SIDE), name, **options)


def normalised(folder):
    pixels = np.stack([Image.open(file) for file in sorted(Path(folder).rglob("*.png"))])
    pixels = (pixels - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    return pixels.transpose(0, 3, 1, 2).astype("f4").copy()


@pytest.mark.parametrize(
    ("form", "kind", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QUInt8, True),
        (QuantFormat.QDQ, QuantType.QInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, True),
        (QuantFormat.QOperator, QuantType.QUInt8, False),
    ],
)
def test_files_that_onnx_runtime_quantized(form, kind, per_channel):
    x = noise(4, 3, SIDE, SIDE)
    feeds = [{"x": x}]
    reader = SimpleNamespace(get_next=lambda: feeds.pop() if feeds else None)
    quantization.quantize_static(
        exported(Mixed()), "int8.onnx", reader, form, per_channel=per_channel, activation_type=kind
    )
    expected = exactly("int8.onnx", x)
    assert relative_error(Model.open("int8.onnx").outputs(x)[0], expected) < 1e-2
    run("export", "int8.onnx", "-o", "again.onnx")
    assert relative_error(exactly("again.onnx", x), expected) < 1e-2
    assert command("check", "int8.onnx")[0]["ok"]
    class_folders("photos", a=3, b=3)
    assert "quantized" in run("finetune", "int8.onnx", "photos", "-o", "tuned", status=1).stderr


def test_a_dynamically_quantized_file():
    x = noise(1, 3, SIDE, SIDE)
    quantization.quantize_dynamic(exported(Mixed()), "int8.onnx", weight_type=QuantType.QUInt8)
    assert relative_error(Model.open("int8.onnx").outputs(x)[0], exactly("int8.onnx", x)) < 1e-2


def test_a_trained_mobilenet_folds_into_integer_kernels(data):
    file = data / "onnx/mobilenetv2-int8-qdq.onnx"
    photos = sorted((data / "imagenet").glob("*.JPEG"))[:8]
    x = np.stack([Image.open(photo).convert("RGB").resize((224, 224)) for photo in photos])
    x = ((x - 116.0) / 58).transpose(0, 3, 1, 2).astype("f4")
    model = Model.open(file)
    got = np.concatenate([model.outputs(one[None])[0] for one in x])
    integers, floats = (
        np.concatenate([exactly(file, one[None], how) for one in x]) for how in (0, 1)
    )
    # Its weights have one scale for each layer, and ONNX Runtime's own two ways differ this much.
    assert relative_error(got, integers) < 1.5 * relative_error(floats, integers) < 0.3
    [report] = command("check", file, "--batch", 1)
    assert report["ok"]
    if DEVICE == "cpu":
        assert report["algorithms"] == {"integer GEMM": 36, "integer depthwise": 17}


@pytest.mark.parametrize("opset", [11, 17])
def test_onnx_runtime_gives_the_answers_of_what_whet_quantized(opset):
    class_folders("photos", a=6, b=6, c=6)
    report = quantize("photos", model=exported(Mixed(), opset=opset))
    assert (report["layers"], report["quantized_layers"]) == (5, 5)
    assert "not scored" in report["warnings"][-1]
    run("export", "small", "-o", "small.onnx")
    onnx.checker.check_model("small.onnx", full_check=True)
    x = normalised("photos")
    floats, expected = exactly("net.onnx", x), exactly("small.onnx", x)
    assert 1e-4 < relative_error(expected, floats) < 0.02
    limit = 0.5 * relative_error(expected, floats) if DEVICE == "cpu" else 0.01
    for model in ("small", "small.onnx"):
        assert relative_error(Model.open(model).outputs(x)[0], expected) < limit
    tensors = map(numpy_helper.to_array, onnx.load("small.onnx").graph.initializer)
    weights = [each for each in tensors if each.dtype == np.int8 and each.ndim == 4]
    assert len(weights) == 3
    assert all((np.abs(each).max((1, 2, 3)) == 127).all() for each in weights)


def test_the_bias_makes_up_for_weights_that_all_round_down():
    """Beside a weight of 127, each of 0.4 becomes 0."""
    network = nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    nn.init.constant_(network[0].weight, 0.004)
    network[0].weight.data[:, 0, 0, 0] = 1.27
    for i in range(8):
        save(f"photos/{i}.png", np.full((SIDE, SIDE, 3), 240 + i, np.uint8))
    quantize("photos", model=exported(network))
    x = normalised("photos")
    lost = 0.004 * 191 * x.mean()
    assert np.abs(exactly("small/model.onnx", x) - exactly("net.onnx", x)).max() < 0.05 * lost


def test_a_layer_that_loses_too_much_stays_in_floats():
    """One channel is 3000 times as large as those that matter, and the next layer ignores it."""
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))
    network[0].bias.data[0] = 3000
    network[2].weight.data[:, 0] = 0
    class_folders("photos", a=6, b=6, c=6)
    done = run("quantize", exported(network), "photos", "-o", "small", "--json", "--device", DEVICE)
    report = json.loads(done.stdout)
    assert report["float_layers"][-1] == "2.weight" and "4.weight" not in report["float_layers"]
    x = normalised("photos")
    floats = exactly("net.onnx", x)
    assert relative_error(exactly("small/model.onnx", x), floats) < 0.02
    assert quantize("photos", "--overwrite", model="net.onnx")["change"] > 0.5


def test_the_scores_are_evals_and_a_drop_is_warned_of():
    class_folders("photos/train", a=16, b=16, c=16)
    class_folders("photos/val", a=4, b=4, c=4)
    layers = [nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(8, 3))
    network[0].bias.data[0] = 9000
    network[1].weight.data[:, 0] = 0
    options = ["--freeze", "backbone", "--lr", 0.02, "--batch", 8, "--precision", "f32"]
    run("finetune", exported(network), "photos", "-o", "tuned", *options)
    done = run("quantize", "tuned", "photos", "-o", "small", "--tolerance", 9, "--json")
    report = json.loads(done.stdout)
    assert (report["split"], report["count"], report["before"]) == ("val", 12, 1)
    assert report["after"] == command("eval", "small", "photos")[0]["top1"] < 0.9
    assert "fell by" in warnings_in(done)[-1]
    assert "--overwrite" in run("quantize", "tuned", "photos", "-o", "small", status=1).stderr
    refusal = run("quantize", "tuned", "photos", "-o", "tuned", "--overwrite", status=1).stderr
    assert "never replaces" in refusal
