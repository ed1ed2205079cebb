"""Balanced sampling, the choice of the best epoch and the augmentations, through the command."""

import json
from pathlib import Path

import numpy as np
import pytest
from user_files import class_folders, evaluate, finetune, generator, save, warnings_in

pytestmark = pytest.mark.usefixtures("in_scratch")
SWITCHES = [
    ["--balance"],
    ["--flip-vertical"],
    ["--quarter-turns"],
    ["--rotate", "10"],
    ["--shift", "0.1"],
    ["--brightness", "0.2"],
    ["--contrast", "0.2"],
]


def weights(directory):
    return Path(directory, "model.safetensors").read_bytes()


def epochs(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("data", ["photos", "synthetic:8,2"])
def test_each_switch_changes_training_and_is_named(data):
    class_folders("photos", a=12, b=4)
    common = ["--epochs", "1", "--overwrite", *(["--task", "detect"] * (data != "photos"))]
    finetune(data, *common)
    results = [weights("tuned")]
    # Colour jitter varies a detector's brightness and contrast, and 0 switches either off.
    off = [["--brightness", "0"], ["--contrast", "0"]] * (data != "photos")
    for switch in SWITCHES + off:
        said = finetune(data, *common, *switch).stderr
        assert switch[0] in said or (data != "photos" and switch in SWITCHES[-2:] + off)
        results.append(weights("tuned"))
    assert len(set(results)) == len(results)


def test_a_run_with_every_switch_resumes_to_the_same_bits():
    class_folders("photos", a=17, b=6)
    recipe = [*sum(SWITCHES, []), "--best", "macro_f1", "--batch", "8", "--schedule", "constant"]
    recipe += ["--warmup", "0", "--keep-last", "--deterministic"]
    finetune("photos", *recipe, "--epochs", "3", output="whole")
    finetune("photos", *recipe, "--epochs", "1")
    assert "--rotate" in finetune("photos", "--resume", "--rotate", "5", status=1).stderr
    resumed = finetune("photos", "--resume", "--epochs", "3", "--deterministic", "--json")
    assert weights("tuned") == weights("whole")
    assert all("macro_f1" in row for row in epochs(resumed))


def test_balanced_sampling_makes_a_rare_class_as_likely_as_a_common_one():
    """All images are alike, so the model can learn only how often each class comes."""
    pixels = generator.integers(0, 256, (32, 32, 3), dtype=np.uint8)
    for i in range(50):
        save(f"photos/{'rare' if i < 5 else 'common'}/{i}.png", pixels)
    plain = ["--no-crop", "--no-flip", "--batch", "40", "--epochs", "30", "--lr", "0.02", "--json"]
    entropy = -(0.1 * np.log(0.1) + 0.9 * np.log(0.9))
    for options, expected in (([], entropy), (["--balance"], np.log(2))):
        last = epochs(finetune("photos", *plain, *options, "--overwrite"))[-1]
        assert last["loss"] == pytest.approx(expected, abs=0.03)
    both = finetune("photos", "--balance", "--class-weights", "balanced", "--overwrite")
    assert any("pass only one" in line for line in warnings_in(both))


def kept_epochs():
    for i in range(90):
        pixels = generator.integers(0, 256, (32, 32, 3), dtype=np.uint8)
        save(f"photos/{'aaaabc'[i % 6]}/{i}.png", pixels)
    kept = set()
    for name, sign in (("top1", -1), ("macro_f1", -1), ("balanced_accuracy", -1), ("val_loss", 1)):
        options = ["--best", name, "--batch", "8", "--lr", "0.003", "--no-crop", "--overwrite"]
        rows = epochs(finetune("photos", *options, "--json"))
        best = min(rows, key=lambda row, n=name, s=sign: (s * row[n], row["val_loss"]))
        report = evaluate("photos", "--split", "val")
        assert report["loss"] == pytest.approx(best["val_loss"], rel=1e-3)
        assert report[name.removeprefix("val_")] == pytest.approx(best[name], rel=1e-3)
        kept.add(best["epoch"])
    return kept


def test_the_best_epoch_is_the_chosen_metrics():
    """The labels are random, so the metrics disagree on most draws of the images."""
    assert any(len(kept_epochs()) > 1 for _ in range(5))


@pytest.mark.parametrize(
    ("task", "names"),
    [
        ("classify", "top1, top5, balanced_accuracy, macro_f1, val_loss"),
        ("multi-label", "map, macro_f1, val_loss"),
        ("segment", "miou, pixel_accuracy, macro_f1, val_loss"),
        ("detect", "map, map50, map75, f1, val_loss"),
        ("regress", "r2, mae, rmse, val_loss"),
    ],
)
def test_an_unknown_metric_is_refused_with_those_that_work(task, names):
    common = ["synthetic:8,2", "--task", task, "--epochs", "1", "--overwrite", "--json"]
    assert finetune(*common, "--best", "auc", status=1).stderr.endswith(f"it has {names}\n")
    for name in names.split(", "):
        assert epochs(finetune(*common, "--best", name))[0][name] is not None


@pytest.mark.parametrize(
    "option", ["--rotate=181", "--shift=0.6", "--brightness=2", "--contrast=2"]
)
def test_too_much_variation_is_refused(option):
    assert option.split("=")[1] in finetune("synthetic:8,2", option, status=1).stderr
