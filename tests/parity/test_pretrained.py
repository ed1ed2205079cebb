"""Pretrained ResNets from the hub, against timm and transformers."""

import copy

import numpy as np
import pytest
import timm
import torch
import transformers
from binding import Model, Trainer, command, relative_error
from PIL import Image, ImageOps

RESNETS = ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"]


def open_in_timm(directory):
    network = timm.create_model(f"local-dir:{directory}", pretrained=True).eval()
    return network, timm.data.create_transform(**timm.data.resolve_model_data_config(network))


def photo(path):
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


@pytest.fixture(scope="module")
def labelled(data):
    rows = [line.split("\t") for line in (data / "imagenet/labels.tsv").read_text().splitlines()]
    return [data / "imagenet" / row[0] for row in rows], torch.tensor([int(row[1]) for row in rows])


@pytest.mark.parametrize("name", RESNETS)
def test_logits_and_top_classes_match_timm(name, download, labelled):
    files, _ = labelled
    network, transform = open_in_timm(download(name))
    inputs = torch.stack([transform(photo(file)) for file in files])
    with torch.no_grad():
        expected = torch.cat([network(part) for part in inputs.split(20)])
    logits = Model.open(download(name)).run(inputs.numpy())
    worst = max(map(relative_error, logits, expected))

    lines = command("predict", download(name), *files, "--precision", "f32")
    agreed = sum(
        line["top"][0]["index"] == row.argmax() for line, row in zip(lines, expected, strict=True)
    )
    print(f"{name}: worst logits error {worst:.1e}, top-1 agrees on {agreed} of {len(files)}")
    assert worst < 1e-4
    assert agreed >= 98
    assert "shark" in lines[0]["top"][0]["label"]


@pytest.mark.parametrize("name", RESNETS)
def test_a_training_step_matches_f64(name, download, labelled):
    files, labels = labelled[0][:4], labelled[1][:4]
    single, transform = open_in_timm(download(name))
    double = copy.deepcopy(single).double()
    inputs = torch.stack([transform(photo(file)) for file in files])
    torch.nn.functional.cross_entropy(single.train()(inputs), labels).backward()
    loss = torch.nn.functional.cross_entropy(double.train()(inputs.double()), labels)
    loss.backward()

    trainer = Trainer(Model.open(download(name)))
    loss_error = relative_error(trainer.accumulate(inputs, labels), loss)
    statistics = {key: value for key, value in double.named_buffers() if "running" in key}
    worst = max(relative_error(trainer.read(key, x), x) for key, x in statistics.items())
    errors = []
    for (key, exact), rounded in zip(double.named_parameters(), single.parameters(), strict=True):
        error = relative_error(trainer.read(key, exact, gradient=True), exact.grad)
        errors.append((error, relative_error(rounded.grad, exact.grad)))
        # Rounding flips ReLUs, so PyTorch's own f32 error sets the scale.
        assert error < max(1e-2, 5 * errors[-1][1]), key
    ours, theirs = np.max(errors, axis=0)
    print(f"{name}: loss {loss_error:.1e}, statistics {worst:.1e}")
    print(f"worst gradient {ours:.1e}, and in PyTorch's f32 {theirs:.1e}")
    assert loss_error < 1e-4
    assert worst < 1e-4


def finetune_briefly(source, data, output):
    command("finetune", source, data / "flowers", "-o", output, "--epochs", 1, "--size", 64)


def test_timm_loads_a_fine_tuned_directory(download, data, tmp_path):
    finetune_briefly(download(RESNETS[0]), data, tmp_path)
    files = sorted((data / "flowers/val").glob("*/*"))
    lines = command("predict", tmp_path, *files, "--precision", "f32")
    network, transform = open_in_timm(tmp_path)
    with torch.no_grad():
        expected = network(torch.stack([transform(photo(file)) for file in files])).softmax(1)
    for line, scores in zip(lines, expected, strict=True):
        assert line["top"][0]["label"] == network.pretrained_cfg["label_names"][scores.argmax()]
        assert all(abs(top["score"] - scores[top["index"]]) < 1e-4 for top in line["top"])
    assert len({line["top"][0]["label"] for line in lines}) > 1


def test_transformers_names_open_and_save(download, data, tmp_path):
    source = download("microsoft/resnet-50")
    finetune_briefly(source, data, tmp_path)
    # Square, since transformers rounds a crop's offset down where torchvision rounds it to even.
    image = photo(data / "images/jpeg/flower.jpg").resize((300, 300))
    for directory in source, tmp_path:
        network = transformers.AutoModelForImageClassification.from_pretrained(directory)
        processor = transformers.ConvNextImageProcessorPil.from_pretrained(directory)
        expected = network(**processor(image, return_tensors="pt")).logits
        assert relative_error(Model.open(directory).run(np.asarray(image)), expected) < 1e-4
    assert network.config.id2label[4] == "tulips"


@pytest.mark.parametrize("order", ["C", "F"])
def test_run_reads_and_writes_numpy_files(order, download, tmp_path):
    network, _ = open_in_timm(download(RESNETS[0]))
    inputs = torch.randn(2, 3, 40, 56)
    np.save(tmp_path / "x.npy", np.asarray(inputs.double(), order=order))
    arguments = "-i", f"image={tmp_path}/x.npy", "-o", tmp_path, "--precision", "f32"
    command("run", download(RESNETS[0]), *arguments)
    assert relative_error(np.load(tmp_path / "0.npy"), network(inputs)) < 1e-4
