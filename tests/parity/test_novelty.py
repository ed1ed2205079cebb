"""A fine-tuned classifier's novelty: its value, its threshold, and how it is saved."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from binding import DEVICE, Model, Trainer, command, create
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_distances
from user_files import class_folders, finetune, photo, run, save

pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("novelty")
    class_folders(root / "d/train", red=200, green=12)
    class_folders(root / "d/val", red=30, green=29)
    save(root / "foreign/squares.png", np.kron(np.eye(2), np.full((16, 16), 255)).astype(np.uint8))
    photo(root / "foreign/blue.png", 2)
    finetune(root / "d", "--epochs", 4, output=root / "tuned")
    return root


def predict(*words):
    return command("predict", *words, "--precision", "f32")


def column(answers, key):
    return np.array([answer[key] for answer in answers])


def saved(model):
    return json.loads((Path(model) / "config.json").read_text())["whet"].get("novelty")


def test_novelty_is_the_cosine_distance_to_the_nearest_saved_prototype(root):
    texts = saved(root / "tuned")["prototypes"]
    prototypes = [np.frombuffer(bytes.fromhex(text), np.int8) for text in texts]
    words = root / "tuned", root / "d/val", root / "foreign"
    expected = cosine_distances(column(predict(*words, "--embed"), "embedding"), prototypes).min(1)
    # 1 less a cosine in f32, which JSON gives to seven digits.
    np.testing.assert_allclose(column(predict(*words), "novelty"), expected, atol=1e-5)


def test_the_threshold_is_the_third_highest_of_59_validation_images(root):
    answers = predict(root / "tuned", root / "d/val")
    threshold = saved(root / "tuned")["threshold"]
    third = np.sort(column(answers, "novelty"))[-3]
    # A GPU has measured it in 16 bits.
    assert threshold == pytest.approx(third, abs=2e-5, rel=0 if DEVICE == "cpu" else 0.2)
    assert (column(answers, "unknown") == (column(answers, "novelty") > threshold)).all()
    assert f"novelty is over {threshold:.4f}" in (root / "tuned/report.html").read_text()
    assert Model.open(root / "tuned").describe()["novelty_threshold"] == pytest.approx(threshold)


def test_foreign_images_are_unknown_in_every_form_of_output(root):
    words = [root / "tuned", root / "foreign", root / "d/train/green/0.png"]
    answers = predict(*words)
    assert column(answers, "unknown").tolist() == [True, True, False]
    words += ["--device", DEVICE, "--precision", "f32"]
    assert run("predict", *words).stdout.count("\n  unknown: ") == 2
    rows = list(csv.DictReader(run("predict", *words, "--csv").stdout.splitlines()))
    assert [row["unknown"] for row in rows] == ["1", "1", "0"]
    assert [float(row["novelty"]) for row in rows] == column(answers, "novelty").tolist()


def test_it_goes_into_onnx_and_an_imported_graph_learns_its_own(root):
    run("export", root / "tuned", "-o", "tuned.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("tuned.onnx").metadata_props}
    assert json.loads(metadata["whet"])["novelty"] == saved(root / "tuned")
    got, expected = (predict(model, root / "foreign") for model in ("tuned.onnx", root / "tuned"))
    np.testing.assert_allclose(column(got, "novelty"), column(expected, "novelty"), atol=1e-5)
    class_folders("more", red=20, green=20, blue=20)
    finetune("more", "--epochs", 4, "--multi-label", model="tuned.onnx", output="again")
    blue, squares = predict("again", root / "foreign")
    assert squares["unknown"] and blue["novelty"] < squares["novelty"] / 5


def test_a_model_whose_weights_or_classes_change_forgets_it(root):
    model = Model.open(root / "tuned")
    model.save("same")
    model.adapt(["a", "b"]).save("adapted")
    trainer = Trainer(model)
    trainer.accumulate(torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 0, 1]))
    trainer.update()
    Model(create("trainer_snapshot", trainer.handle)).save("trained")
    assert saved("same") == saved(root / "tuned")
    assert saved("adapted") is None and saved("trained") is None
    assert list(predict("trained", root / "foreign")[0]) == ["file", "top"]


@pytest.mark.parametrize(
    "change",
    [{"threshold": "x"}, {"prototypes": []}, {"prototypes": ["0g"]}, {"prototypes": ["00", 3]}],
)
def test_a_damaged_entry_is_named(root, change):
    shutil.copytree(root / "tuned", "copy")
    config = json.loads(Path("copy/config.json").read_text())
    config["whet"]["novelty"] |= change
    Path("copy/config.json").write_text(json.dumps(config))
    assert "'novelty' needs" in run("info", "copy", status=1).stderr


def test_a_flowers_model_tells_imagenet_from_flowers_and_timm_loads_it(data, download):
    source = download("timm/resnet18.a1_in1k")
    command("finetune", source, data / "flowers", "-o", "tuned", "--epochs", 2)
    known, foreign = (predict("tuned", data / name) for name in ("flowers/val", "imagenet"))
    truth = [0] * len(known) + [1] * len(foreign)
    auroc = roc_auc_score(truth, column(known + foreign, "novelty"))
    print("AUROC", auroc, "unknown", [column(each, "unknown").mean() for each in (known, foreign)])
    assert auroc >= 0.9
    assert timm.create_model("local-dir:tuned", pretrained=True).num_classes == 5
