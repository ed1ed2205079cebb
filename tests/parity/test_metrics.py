"""`whet eval` against scikit-learn, and `whet predict`'s masks against PyTorch's resizing."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from binding import Model, command, load_image
from PIL import Image
from sklearn import metrics

NETWORK = "resnet18:width=12%,depths=1-1-1-1"


def close(expected):
    return pytest.approx(expected, abs=1e-6)


def column(report, key):
    return [row[key] or 0 for row in report["classes"]]


def logits_of(directory, paths):
    model = Model.open(directory)
    return np.concatenate([model.run(load_image(path)) for path in paths])


def check_counts(report, truth, predicted):
    precision, recall, _, count = metrics.precision_recall_fscore_support(
        truth, predicted, zero_division=0
    )
    assert column(report, "precision") == close(precision)
    assert column(report, "recall") == close(recall)
    assert column(report, "count") == count.tolist()
    assert report["macro_f1"] == close(metrics.f1_score(truth, predicted, average="macro"))


def test_classification(data, tmp_path):
    command("finetune", NETWORK, data / "flowers", "--size", 32, "--epochs", 1, "-o", tmp_path)
    (report,) = command("eval", tmp_path, data / "flowers", "--precision", "f32")
    paths = sorted((data / "flowers/val").glob("*/*"))
    truth = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    logits = logits_of(tmp_path, paths)
    check_counts(report, truth, logits.argmax(1))
    assert report["balanced_accuracy"] == close(
        metrics.balanced_accuracy_score(truth, logits.argmax(1))
    )
    assert report["confusion"] == metrics.confusion_matrix(truth, logits.argmax(1)).tolist()
    assert report["top_k"][:4] == close(
        [metrics.top_k_accuracy_score(truth, logits, k=k) for k in range(1, 5)]
    )
    loss = torch.nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(truth))
    assert report["loss"] == pytest.approx(loss.item(), rel=1e-5)


def test_several_labels(data, tmp_path):
    paths = sorted((data / "flowers/val").glob("*/*"))[::3]
    # Copies have equal scores, and get other labels.
    paths += [Path(shutil.copy(path, tmp_path)) for path in paths[:5]]
    truth = np.random.default_rng(0).integers(0, 2, (len(paths), 3))
    rows = [f"{path},{a},{b},{c}" for path, (a, b, c) in zip(paths, truth, strict=True)]
    listed, out = tmp_path / "labels.csv", tmp_path / "out"
    listed.write_text("\n".join(["file,a,b,c", *rows]))
    command("finetune", NETWORK, listed, "--size", 32, "--epochs", 3, "--batch", 8, "-o", out)
    (report,) = command("eval", out, listed, "--precision", "f32", "--batch", 1)
    logits = logits_of(out, paths)
    check_counts(report, truth, logits > 0)
    each = metrics.average_precision_score(truth, logits, average=None)
    assert column(report, "average_precision") == close(each)
    assert report["map"] == close(each.mean())


def test_segmentation(data, tmp_path):
    camvid = [data / "camvid", "--ignore-label", 11]
    command("finetune", NETWORK, *camvid, "--size", "96x72", "--epochs", 1, "-o", tmp_path)
    (report,) = command("eval", tmp_path, *camvid, "--precision", "f32", "--batch", 1)
    paths = sorted((data / "camvid/images/val").iterdir())
    masks = [Image.open(data / f"camvid/masks/val/{path.stem}.png") for path in paths]
    truth = np.stack([mask.resize((96, 72), Image.Resampling.NEAREST) for mask in masks])
    logits = logits_of(tmp_path, paths)
    truth, predicted = truth[truth != 11], logits.argmax(1)[truth != 11]
    check_counts(report, truth, predicted)
    assert report["miou"] == close(metrics.jaccard_score(truth, predicted, average="macro"))
    assert report["pixel_accuracy"] == close((truth == predicted).mean())

    (line,) = command("predict", tmp_path, paths[0], "-o", tmp_path, "--precision", "f32")
    mask, overlay = Image.open(line["mask"]), Image.open(line["overlay"])
    large = torch.nn.functional.interpolate(torch.tensor(logits[:1]), (360, 480), mode="bilinear")
    expected = large.argmax(1)[0].numpy()
    assert len(np.unique(expected)) > 1
    # Rounding may settle a near tie differently.
    assert (np.asarray(mask) != expected).sum() <= 5
    blended = Image.blend(Image.open(paths[0]), mask.convert("RGB"), 0.5)
    assert np.abs(np.asarray(overlay, int) - np.asarray(blended)).max() <= 1


def test_more_labels_than_can_be_kept(tmp_path):
    """Past 2^24 logits, evaluation runs the model twice rather than keep them."""
    generator = np.random.default_rng(0)
    count, classes = 2100, 8000
    paths = [tmp_path / f"{i}.png" for i in range(count)]
    truth = np.zeros((count, classes), bool)
    for i, path in enumerate(paths):
        Image.fromarray(generator.integers(0, 256, (4, 4, 3), dtype=np.uint8)).save(path)
        truth[i, [*range(i, classes, count), generator.integers(20)]] = True
    listed, out = tmp_path / "labels.csv", tmp_path / "out"
    rows = (f"{i}.png," + ";".join(map(str, row.nonzero()[0])) for i, row in enumerate(truth))
    listed.write_text("\n".join(rows))
    command("finetune", NETWORK, listed, "--size", 16, "--epochs", 1, "--lr", 0, "-o", out)
    (report,) = command("eval", out, listed, "--precision", "f32", "--batch", 1)
    some = [*range(20), *range(7990, 8000)]
    logits = logits_of(out, paths)[:, some]
    each = metrics.average_precision_score(truth[:, some], logits, average=None)
    assert np.array(column(report, "average_precision"))[some] == close(each)
