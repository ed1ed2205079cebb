"""Anomalies: scores against PyTorch and ONNX Runtime, metrics against scikit-learn, and layouts."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers
from binding import DEVICE, Model, command, relative_error
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from torch.nn import functional
from user_files import counts, evaluate, quantize, run, save, understood, warnings_in

pytestmark = pytest.mark.usefixtures("in_scratch")
EXACT = ["--precision", "f32", "--device", DEVICE]
SIDE = 112
draws = np.random.default_rng(0)


def part(path, defect=0, size=(SIDE, SIDE), stripes=3.0):
    """Noisy stripes, perhaps with a brighter square. Gives the square's mask."""
    pixels = 110 + 40 * np.sin(np.arange(size[0]) / stripes + draws.uniform(0, 6))
    pixels = pixels + draws.normal(0, 8, size[::-1])
    mask = np.zeros(size[::-1], bool)
    x, y = draws.integers(0, size[0] - 20), draws.integers(0, size[1] - 20)
    mask[y : y + 20, x : x + 20] = defect > 0
    save(path, (pixels + defect * mask).clip(0, 255).astype(np.uint8))
    return mask


def parts(good=25, size=(SIDE, SIDE)):
    """In MVTec AD's layout. Some defects are too faint to find. Gives each test image's mask."""
    for i in range(good):
        part(f"parts/train/good/{i:03}.png", size=size)
    masks = {}
    for i in range(8):
        for kind, defect in (("good", 0), ("spot", 1 + i * i * 2)):
            name = f"parts/test/{kind}/{i:03}.png"
            masks[name] = part(name, defect, size)
        save(f"parts/ground_truth/spot/{i:03}_mask.png", masks[name].astype(np.uint8) * 255)
    return masks


def learn(model, data="parts", *options, output="tuned", status=0):
    size = [] if "--tile" in options else ["--size", SIDE]
    return run("finetune", model, data, "-o", output, *size, *EXACT, *options, status=status)


def scores(model, folder, *options):
    lines = command("predict", model, folder, *EXACT, *options)
    return {line["file"]: line["score"] for line in lines}


def normalised(files):
    pixels = np.stack([Image.open(name).convert("RGB") for name in files])
    pixels = (pixels - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    return torch.tensor(pixels.transpose(0, 3, 1, 2), dtype=torch.float32).contiguous()


def threshold_of(model):
    return json.loads(Path(model, "config.json").read_text())["whet"]["threshold"]


def resnet_patches(directory):
    network = timm.create_model("resnet18").eval()
    network.load_state_dict(load_file(directory / "model.safetensors"))

    def patches(x):
        maps = network.forward_intermediates(x, indices=[2, 3], intermediates_only=True)
        maps[0] = functional.interpolate(maps[0], maps[1].shape[2:], mode="bilinear")
        joined = torch.cat([functional.normalize(each) for each in maps], 1)
        return joined.flatten(2).mT / 2**0.5

    return patches


def dinov2_patches(directory):
    network = transformers.AutoModel.from_pretrained(directory).eval()

    def unit(x):
        return functional.normalize(x - x.mean(-1, keepdim=True), dim=-1)

    def patches(x):
        out = network(x, output_hidden_states=True)
        return unit(unit(out.hidden_states[4]) + unit(out.last_hidden_state))[:, 1:]

    return patches


def distances(patches, bank):
    return torch.cdist(patches.double(), bank.double()).amin(-1) / 2


@pytest.mark.parametrize(
    ("name", "reference"),
    [("timm/resnet18.a1_in1k", resnet_patches), ("facebook/dinov2-small", dinov2_patches)],
)
@torch.no_grad()
def test_scores_and_metrics_match_pytorch_and_scikit_learn(name, reference, download):
    masks = parts()
    learn(download(name))
    bank = load_file("tuned/model.safetensors")["memory.bank"]
    features = reference(download(name))
    training = features(normalised(sorted(Path("parts/train/good").iterdir())))
    assert distances(bank, training.flatten(0, 1)).max() < 1e-3

    nearest = distances(features(normalised(masks)), bank)
    got = scores("tuned", "parts/test")
    assert relative_error([got[file] for file in masks], nearest.amax(1)) < 1e-3
    grid = int(nearest.shape[1] ** 0.5)
    heat = functional.interpolate(nearest.view(-1, 1, grid, grid), SIDE, mode="bilinear")
    report = evaluate("parts", "--precision", "f32", "-o", "report")
    truth = [mask.any() for mask in masks.values()]
    assert 0.5 < report["auroc"] < 1
    assert report["auroc"] == pytest.approx(roc_auc_score(truth, [got[file] for file in masks]))
    pixels = roc_auc_score(np.ravel(list(masks.values())), heat.flatten())
    assert report["pixel_auroc"] == pytest.approx(pixels, abs=1e-4)
    wrong = {f for f, mask in masks.items() if (got[f] > report["threshold"]) != mask.any()}
    assert {mistake["file"] for mistake in report["mistakes"]} == wrong
    assert "AUROC of pixels" in Path("report/report.html").read_text()

    run("export", "tuned", "-o", "tuned.onnx")
    session = onnxruntime.InferenceSession("tuned.onnx")
    inputs = {session.get_inputs()[0].name: normalised(masks).numpy()}
    exported = session.run(["heat_map", "score"], inputs)
    assert relative_error(exported[0], heat) < 1e-3
    assert relative_error(exported[1], nearest.amax(1)) < 1e-3
    assert scores("tuned.onnx", "parts/test") == pytest.approx(got, abs=1e-3)


@torch.no_grad()
def test_the_coreset_covers_as_well_as_plain_greedy_selection(download):
    directory = download("timm/resnet18.a1_in1k")
    for i in range(250):
        part(f"parts/train/good/{i:03}.png", stripes=draws.uniform(1, 9))
    part("parts/val/good/0.png")
    learn(directory, "parts", "--task", "anomaly")
    files = sorted(Path("parts/train/good").iterdir())
    rows = resnet_patches(directory)(normalised(files)).flatten(0, 1)
    bank = load_file("tuned/model.safetensors")["memory.bank"]
    cosines = torch.full((len(rows),), -1.0)
    for _ in bank:
        cosines = torch.maximum(cosines, rows @ rows[cosines.argmin()])
    greedy = ((1 - cosines.min()) / 2).sqrt()
    at_random = distances(rows, rows[torch.randperm(len(rows))[: len(bank)]]).max()
    assert distances(rows, bank).max() < 1.02 * greedy < 0.8 * at_random


def test_the_threshold_is_the_order_statistic_that_keeps_the_rate(download):
    directory = download("timm/resnet18.a1_in1k")
    for i in range(29):
        part(f"parts/train/good/{i}.png")
        part(f"parts/val/good/{i}.png")
    done = learn(directory, "parts", "--task", "anomaly", "--false-alarms", 0.1)
    assert not warnings_in(done)
    held_out = sorted(scores("tuned", "parts/val").values())
    assert threshold_of("tuned") == pytest.approx(held_out[-3], abs=1e-4)
    part("parts/val/good/mislaid.png", 120)
    done = learn(directory, "parts", "--task", "anomaly", "--false-alarms", 0.01, "--overwrite")
    too_few, outlier = warnings_in(done)
    assert "that takes 99" in too_few
    assert "mislaid.png" in outlier


@pytest.mark.parametrize("exported", [False, True])
def test_more_good_images_are_added_to_what_was_learnt(exported, download):
    parts(100)
    learn(download("timm/resnet18.a1_in1k"))
    for i in range(6):
        part(f"{'wider' if i < 4 else 'unseen'}/{i}.png", stripes=9)
    threshold = threshold_of("tuned")
    assert min(scores("tuned", "unseen").values()) > threshold
    run("export", "tuned", "-o", "tuned.onnx")
    learn("tuned.onnx" if exported else "tuned", "wider", "--task", "anomaly", output="more")
    assert threshold_of("more") == pytest.approx(threshold)
    before, after = scores("tuned", "unseen"), scores("more", "unseen")
    assert all(after[file] < 0.8 * before[file] for file in before)
    old = scores("tuned", "parts/test/good")
    assert scores("more", "parts/test/good") == pytest.approx(old, rel=0.1)


@pytest.mark.parametrize("name", ["squeezenet-fp16", "deeplabv3-tf2onnx", "yolox-nano"])
def test_an_imported_backbone_learns_and_exports(name, data):
    masks = parts(6)
    run("finetune", data / f"onnx/{name}.onnx", "parts", "-o", "tuned", *EXACT)
    got = scores("tuned", "parts/test")
    assert got["parts/test/spot/007.png"] > max(got[f] for f in masks if "good" in f)
    model = Model.open("tuned")
    sizes = model.describe()["preprocessing"]
    session = onnxruntime.InferenceSession("tuned/model.onnx")
    image = session.get_inputs()[0]
    pixels = draws.standard_normal((1, 3, sizes["height"], sizes["width"]), np.float32)
    pixels = pixels.transpose(0, 2, 3, 1).copy() if image.shape[3] == 3 else pixels
    heat, score = session.run(["heat_map", "score"], {image.name: pixels})
    assert relative_error(model.run(pixels, output="heat_map"), heat) < 1e-3
    assert relative_error(model.run(pixels, output="score"), score) < 1e-3


def test_tiles_find_a_defect_in_its_place(download):
    masks = parts(5, size=(330, 200))
    learn(download("timm/resnet18.a1_in1k"), "parts", "--tile", 128)
    name = "parts/test/spot/007.png"
    heat = Model.open("tuned").run(np.array(Image.open(name).convert("RGB")), output="heat_map")
    assert heat.shape == (1, 1, 200, 330)
    hottest = np.unravel_index(heat.argmax(), masks[name].shape)
    assert np.abs(np.argwhere(masks[name]).mean(0) - hottest).max() < 20
    assert scores("tuned", name)[name] == pytest.approx(heat.max(), abs=1e-3)
    assert evaluate("parts", "-o", "report")["pixel_auroc"] > 0.8
    assert quantize("parts")["metric"] == "auroc"
    rough = Model.open("small").run(np.array(Image.open(name).convert("RGB")), output="heat_map")
    assert np.corrcoef(rough.ravel(), heat.ravel())[0, 1] > 0.9


def test_predict_gives_verdicts_tables_and_pictures(download):
    masks = parts()
    learn(download("timm/resnet18.a1_in1k"))
    lines = command("predict", "tuned", "parts/test", *EXACT, "-o", "heat")
    assert all(line["anomalous"] == (line["score"] > threshold_of("tuned")) for line in lines)
    picture = np.array(Image.open(lines[-1]["picture"])).astype(int)
    red = picture[..., 0] - picture[..., 1] > 100
    assert red[masks[lines[-1]["file"]]].mean() > 0.9 > red.mean()
    table = run("predict", "tuned", "parts/test", "--csv", "--threshold", 0).stdout
    assert [row["anomalous"] for row in csv.DictReader(io.StringIO(table))] == ["1"] * 16
    for size, doubted in [(SIDE, False), (2 * SIDE, True)]:
        said = run("predict", "tuned", lines[0]["file"], "--size", size).stderr
        assert (f"learnt at {SIDE}x{SIDE}" in said) == doubted


@pytest.mark.parametrize(
    ("folders", "options", "expected", "warning"),
    [
        ([""], [], {"good": (5, 0, 0), "anomalous": (0, 0, 0)}, ""),
        (["OK", "not_ok", "dent/2026"], [], {"good": (5, 0, 0), "anomalous": (10, 0, 0)}, ""),
        (["gut", "schlecht"], [], {"good": (10, 0, 0), "anomalous": (0, 0, 0)}, "--labels"),
        (["gut", "schlecht"], ["--labels", "gut"], {"good": (5, 0, 0), "anomalous": (5, 0, 0)}, ""),
        (["train", "test/good", "test/bad"], [], {"good": (5, 0, 5), "anomalous": (0, 0, 5)}, ""),
    ],
)
def test_folders_are_understood(folders, options, expected, warning):
    for folder in folders:
        for i in range(5):
            part(Path("parts", folder, f"{i}.png"))
    report = understood("parts", "--task", "anomaly", *options)
    assert counts(report) == expected
    assert report["classes"][1]["train"] == 0
    assert [warning in line for line in report["warnings"]] == [True] * bool(warning)


def test_what_cannot_work_is_refused():
    parts(5)
    network = "resnet18:width=13%"
    assert "no --lr" in learn(network, "parts", "--lr", 0.1, status=1).stderr
    assert "one pass" in learn(network, "parts", "--epochs", 3, status=1).stderr
    assert "one pass" in learn(network, "parts", "--resume", status=1).stderr
    assert "seen no good" in run("predict", "patchcore_resnet18", "parts/test", status=1).stderr
    assert "no gradients" in run("bench", "patchcore_resnet18", "--train", status=1).stderr
    assert any("random weights" in line for line in warnings_in(learn(network)))
    part("parts/ground_truth/spot/003_mask.png", size=(50, 40))
    assert "003_mask.png: the mask is 50x40" in run("eval", "tuned", "parts", status=1).stderr
    part("one/0.png")
    done = learn(network, "one", "--task", "anomaly", output="other", status=1)
    assert "no good image is left" in done.stderr
