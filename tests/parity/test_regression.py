"""Regression: its lists, its metrics against scikit-learn, and its units in other programs."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from binding import DEVICE, Model, command
from PIL import Image
from safetensors.torch import load_file
from sklearn import metrics
from torch import nn
from user_files import (
    class_folders,
    evaluate,
    finetune,
    photo,
    quantize,
    refusal,
    run,
    save,
    understood,
    warnings_in,
    write,
)

pytestmark = pytest.mark.usefixtures("in_scratch")
EXACT = ["--precision", "f32"]
NAMES = ["width_mm", "<b>left</b>"]


def bars(count=100):
    """A bar's width, around 1000 so that its scale matters, and its place, which a flip ruins."""
    draws = np.random.default_rng(0)
    truth = []
    for i in range(count):
        left, width = draws.integers(0, 14), draws.integers(4, 18)
        pixels = draws.integers(0, 30, (32, 32, 3), dtype=np.uint8)
        pixels[:, left : left + width] += 200
        save(f"bars/{i:03}.png", pixels)
        truth.append([1000 + width / 8, left / 1024])
    lines = [f"{i:03}.png,{width},{left}" for i, (width, left) in enumerate(truth)]
    write("bars/sizes.csv", "\n".join([",".join(["file", *NAMES]), *lines]))
    return np.array(truth)


def predict(model, *options):
    return np.array([line["values"] for line in command("predict", model, "bars", *options)])


def normalised(count):
    pixels = np.stack([Image.open(f"bars/{i:03}.png") for i in range(count)])
    pixels = (pixels - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    return pixels.transpose(0, 3, 1, 2).astype("f4").copy()


def assert_same_values(ours, theirs):
    """Seven digits leave 0.001 of the first value, and the second is about 0.01."""
    assert (np.abs(ours - theirs).max(0) < [2e-3, 1e-6]).all()
    assert (ours.std(0) > [2e-2, 1e-5]).all()


def test_it_learns_and_its_metrics_are_scikit_learns():
    truth = bars()
    done = finetune("bars", "--batch", "16", "--json")
    assert not warnings_in(done)
    assert {"r2", "mae"} < set(json.loads(done.stdout.splitlines()[-1]))
    assert all(row["r2"] > 0.8 for row in evaluate("bars", "--split", "val")["classes"])

    report, values = evaluate("bars", *EXACT), predict("tuned", *EXACT)
    assert [row["label"] for row in report["classes"]] == NAMES
    for key, measure in (
        ("r2", metrics.r2_score),
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
    ):
        # JSON has seven digits, which leaves the widths three after the point.
        assert report[key] == pytest.approx(measure(truth, values), rel=2e-3)
        each = measure(truth, values, multioutput="raw_values")
        assert [row[key] for row in report["classes"]] == pytest.approx(each, rel=2e-3)
        assert report["classes"][1][key] == pytest.approx(each[1], rel=1e-5)

    table = list(csv.reader(io.StringIO(run("predict", "tuned", "bars", "--csv", *EXACT).stdout)))
    assert table[0] == ["file", *NAMES]
    assert_same_values(np.array([row[1:] for row in table[1:]], float), values)
    page = Path("tuned/report.html").read_text()
    assert len(re.findall("<circle", page)) == 2 * 20 and NAMES[1] not in page
    # Inside the model the values are near 0, so 16 bits cost a share of their spread alone.
    lines = run("predict", "tuned", "bars", "--json", "--device=ref", "--precision=bf16").stdout
    rough = np.array([json.loads(line)["values"] for line in lines.splitlines()])
    assert (np.abs(rough - values).max(0) < 0.2 * truth.std(0)).all()
    assert quantize("bars")["after"] > 0.8
    assert (np.abs(predict("small") - values).max(0) < 0.2 * truth.std(0)).all()


def test_timm_and_onnx_runtime_get_the_users_units():
    bars(20)
    finetune("bars", "--epochs", "3", "--batch", "8", *EXACT, "--keep-last", model="resnet18")
    values = predict("tuned", *EXACT)
    network = timm.create_model("resnet18", num_classes=2).eval()
    network.load_state_dict(load_file("tuned/model.safetensors"))
    assert_same_values(network(torch.tensor(normalised(20))).detach().numpy(), values)
    run("export", "tuned", "-o", "tuned.onnx")
    session = onnxruntime.InferenceSession("tuned.onnx")
    assert_same_values(session.run(None, {session.get_inputs()[0].name: normalised(20)})[0], values)
    for model in ("tuned.onnx", "tuned/checkpoint.safetensors"):
        assert_same_values(predict(model, *EXACT), values)
        assert_same_values(Model.open(model).outputs(normalised(20))[0], values)
    assert command("check", "tuned", "--train", *EXACT)[0]["ok"]
    assert command("bench", "tuned", "--train", "--batch", 2, "--seconds", 0.1)[0]["ms_per_step"]


class Product(nn.Module):
    """Exports as MatMul and Add, with the values along the weight's second axis."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(8, 5)), nn.Parameter(torch.randn(5))

    def forward(self, x):
        return x @ self.weight + self.bias


POOL = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
HEADS = {
    "softmax": [*POOL, nn.Linear(8, 5), nn.Softmax(1)],
    "no bias": [*POOL, nn.Linear(8, 5, bias=False)],
    "matmul": [*POOL, Product(), nn.Sigmoid()],
    "convolution": [nn.Conv2d(8, 5, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("head", HEADS)
def test_an_imported_network_gets_its_scales_too(head):
    truth = bars(20)
    network = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), *HEADS[head])
    torch.onnx.export(network, torch.zeros(1, 3, 32, 32), "net.onnx", dynamo=False)
    finetune("bars", "--epochs", "40", "--lr", "0.003", *EXACT, model="net.onnx")
    values = predict("tuned", *EXACT)
    assert values.mean(0) == pytest.approx(truth.mean(0), rel=0.3)
    session = onnxruntime.InferenceSession("tuned/model.onnx")
    name = session.get_inputs()[0].name
    theirs = np.stack([session.run(None, {name: x[None]})[0].ravel() for x in normalised(20)])
    assert_same_values(theirs, values)
    assert_same_values(Model.open("tuned").outputs(normalised(20))[0].reshape(20, 2), values)
    assert not {"Softmax", "Sigmoid"} & {
        n.op_type for n in onnx.load("tuned/model.onnx").graph.node
    }


@pytest.mark.parametrize("options", [[], ["--flip", "--crop-area", "0.5"]])
def test_a_run_resumes_to_the_same_bits_and_only_with_the_same_values(options):
    bars(20)
    recipe = ["--schedule", "constant", "--warmup", "0", "--deterministic", "--best", "mae"]
    said = finetune("bars", *recipe, *options, "--epochs", "3", output="whole").stderr
    assert ("random crops" in said) == ("flips" in said) == bool(options)
    assert "stretches each image" in said
    finetune("bars", *recipe, *options, "--epochs", "1")
    finetune("bars", "--resume", "--epochs", "3", "--deterministic")
    weights = [Path(name, "model.safetensors").read_bytes() for name in ("tuned", "whole")]
    assert weights[0] == weights[1]
    write("bars/sizes.csv", Path("bars/sizes.csv").read_text().replace(",100", ",200", 1))
    assert "000.png has changed" in finetune("bars", "--resume", status=1).stderr


def test_tuning_again_keeps_what_a_value_has_learnt_and_classes_are_forgotten():
    bars(20)
    finetune("bars", "--epochs", "3", "--batch", "8", *EXACT)
    before = predict("tuned", *EXACT)
    write(
        "more.csv", "file,depth,width_mm\n" + "".join(f"bars/00{i}.png,7,{i}\n" for i in range(9))
    )
    still = ["--epochs", "1", "--lr", "0", "--freeze", "backbone", *EXACT]
    said = finetune("more.csv", "--task", "regress", *still, model="tuned", output="again").stderr
    assert "nothing to learn: depth" in said and "forget them: <b>left</b>" in said
    after = predict("again", *EXACT)
    assert_same_values(after[:, :2], before)
    assert (after[:, 2] == 7).all()
    class_folders("photos", a=5, b=5)
    finetune("photos", "--epochs", "1", model="tuned", output="classes")
    finetune("bars", "--epochs", "1", model="classes", output="values")
    assert command("info", "classes")[0]["classes"] == ["a", "b"]
    assert command("info", "values")[0]["classes"] == NAMES


def listing(header, row, name="d/a.csv"):
    for i in range(10):
        photo(f"d/{i}.png")
    write(name, header + "".join(row.format(i=i, k=i % 2) + "\n" for i in range(10)))


@pytest.mark.parametrize(
    ("header", "row", "options", "names", "span"),
    [
        ("file,width_mm\n", "{i}.png,{i}.5", [], ["width_mm"], "0.5 to 9.5"),
        ("file,age\n", "{i}.png,{i}0", [], ["age"], "0 to 90"),
        ("file,width_mm,angle\n", "{i}.png,{i}.5,3", [], ["width_mm", "angle"], "0.5 to 9.5"),
        ("id,file,length,note\n", "{i},{i}.png,-{i}e-3,ok", [], ["length"], "-0.009 to -0"),
        ("file;Breite\n", "{i}.png;{i},25", [], ["Breite"], "0.25 to 9.25"),
        ("file,target,weight\n", "{i}.png,{i}.5,1.5", [], ["target"], "0.5 to 9.5"),
        ("", "{i}.png,{i}.5,{i}.25", [], ["value", "value_2"], "0.5 to 9.5"),
        ("file,teeth\n", "{i}.png,{i}", ["--task", "regress"], ["teeth"], "0 to 9"),
        (",file,x,y\n", "{i},{i}.png,+{i},{k}", ["--task", "regress"], ["x", "y"], "0 to 9"),
        ("file,a,b\n", "{i}.png,0.5,{i}.5", ["--labels", "b"], ["b"], "0.5 to 9.5"),
    ],
)
def test_lists_of_numbers(header, row, options, names, span):
    listing(header, row, "d/train.csv")
    listing(header, row, "d/val.csv")
    report = understood("d", *options)
    assert report["task"] == "regress" and [row["name"] for row in report["classes"]] == names
    assert any(line.startswith(f"{names[0]}: from {span} in") for line in report["summary"])


def test_whole_numbers_stay_classes_and_class_folders_go_first():
    for header, row in (
        ("file,width_mm\n", "{i}.png,1{k}"),
        ("file,grade,width\n", "{i}.png,{k},1.5"),
    ):
        listing(header, row)
        assert understood("d")["task"] == "classify"
    listing("file,width_mm\n", "{i}.png,1{k}")
    finetune("d", "--task", "regress", "--epochs", "1")
    assert "mae" in evaluate("d")
    class_folders("e", a=3, b=3)
    write(
        "e/labels.csv",
        "file,target\n" + "".join(f"{c}/{i}.png,{i}.5\n" for c in "ab" for i in "012"),
    )
    report = understood("e")
    assert report["task"] == "classify" and "--task regress" in report["warnings"][0]
    assert understood("e", "--task", "regress")["task"] == "regress"


def test_a_value_that_was_not_measured_is_left_out():
    truth = bars(40)
    lines = Path("bars/sizes.csv").read_text().splitlines()
    lines[1::2] = [
        line.rsplit(",", 1)[0] + [",", ",NA"][i % 2] for i, line in enumerate(lines[1::2])
    ]
    write("bars/sizes.csv", "\n".join(lines))
    finetune("bars", "--task", "regress", "--epochs", "3", "--batch", "8")
    rows, values = evaluate("bars", *EXACT)["classes"], predict("tuned", *EXACT)
    assert [row["count"] for row in rows] == [40, 20]
    assert rows[1]["r2"] == pytest.approx(
        metrics.r2_score(truth[1::2, 1], values[1::2, 1]), abs=1e-4
    )


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("3.5", "3.5mm", "row 5: '3.5mm' under 'width' is not a number"),
        ("3.5", "inf", "row 5: 'inf' under 'width' is not a number"),
        ("3.5", "1e30", "row 5: 'width' is 1e+30"),
        ("3.5", "3,5", "row 5: it has more cells than the header"),
        ("3.5", "", "row 5: it has no number"),
        (".5", "x", "no column of numbers"),
    ],
)
def test_a_bad_number_is_refused_with_its_row(old, new, complaint):
    listing("file,width\n", "{i}.png,{i}.5")
    write("d/a.csv", Path("d/a.csv").read_text().replace(old, new))
    assert complaint in refusal("d", "--task", "regress")


def test_a_slip_among_measurements_does_not_make_them_classes():
    listing("file,width\n", "{i}.png,{i}.5")
    write("d/a.csv", Path("d/a.csv").read_text().replace("3.5", "3.5mm"))
    assert any("--task regress" in line for line in understood("d")["warnings"])


def test_what_is_meant_for_classes_is_refused_and_noise_is_distrusted():
    listing("file,width\n", "{i}.png,{i}.5")
    for option in ("--balance", "--class-weights=balanced", "--label-smoothing=0.1"):
        assert "regression has no" in finetune("d", option, status=1).stderr
    assert any("the mean" in line for line in warnings_in(finetune("d", "--epochs", "1")))
    run("predict", "tuned", "d", "--top", "1", "--device", DEVICE, status=2)
    class_folders("photos", a=2, b=2)
    assert "no list of numbers" in refusal("photos", "--task", "regress")
