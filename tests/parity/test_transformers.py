"""ViT, DINOv2 and ConvNeXt against transformers, timm and torchvision."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from binding import Model, Trainer, command, relative_error
from onnx_support import LIMIT, noise, prepared
from PIL import Image
from safetensors.torch import save_file

VIT, DINOV2 = "google/vit-base-patch16-224", "facebook/dinov2-small"


@pytest.fixture(scope="module")
def image(data):
    # Square, since transformers rounds a crop's offset down where torchvision rounds it to even.
    return Image.open(data / "images/jpeg/flower.jpg").convert("RGB").resize((300, 300))


def test_vit_matches_transformers(download, image):
    directory = download(VIT)
    network = transformers.AutoModelForImageClassification.from_pretrained(directory)
    processor = transformers.ViTImageProcessorPil.from_pretrained(directory)
    expected = network(**processor(image, return_tensors="pt")).logits
    error = relative_error(Model.open(directory).run(np.asarray(image)), expected)
    print(f"{VIT}: {error:.1e}")
    assert error < LIMIT


def test_dinov2_matches_transformers(download, image):
    directory = download(DINOV2)
    network = transformers.AutoModel.from_pretrained(directory)
    processor = transformers.BitImageProcessorPil.from_pretrained(directory)
    model = Model.open(directory)
    pooled = network(**processor(image, return_tensors="pt")).pooler_output
    batch = noise(2, 3, 70, 98)
    tokens = network(torch.from_numpy(batch)).last_hidden_state
    error = max(
        relative_error(model.run(np.asarray(image), output="embedding"), pooled),
        relative_error(model.run(batch, output="tokens"), tokens),
    )
    print(f"{DINOV2}: {error:.1e}")
    assert error < LIMIT


def test_transformers_loads_dinov2_after_lora(download, data, image, tmp_path):
    arguments = "-o", tmp_path, "--epochs", 2, "--size", 56, "--lora", 4
    lines = command("finetune", download(DINOV2), data / "flowers", *arguments)
    # Chance is 0.2.
    assert lines[-1]["top1"] > 0.6
    network, report = transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(report.values())
    assert network.config.id2label[4] == "tulips"
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(tmp_path)
    expected = network(**processor(image, return_tensors="pt")).logits
    assert relative_error(Model.open(tmp_path).run(np.asarray(image)), expected) < LIMIT


def test_a_backbone_without_a_task_takes_synthetic_classes(download, tmp_path):
    command(
        "finetune", download(DINOV2), "synthetic:6,3", "-o", tmp_path, "--epochs", 1, "--size", 28
    )
    assert transformers.AutoConfig.from_pretrained(tmp_path).num_labels == 3


NETWORKS = {
    "vit_tiny_patch16_224": (timm.create_model, 224),
    "vit_small_patch32_224": (timm.create_model, 224),
    "convnext_tiny": (timm.create_model, 64),
    "convnext_tiny of torchvision": (torchvision.models.get_model, 64),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_tensor_names_outputs_and_gradients(name, tmp_path):
    create, side = NETWORKS[name]
    network = prepared(create(name.split()[0], num_classes=7), side)
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    model = Model.open(tmp_path)
    assert model.describe()["architecture"] == name.split()[0]
    batch, labels = torch.from_numpy(noise(2, 3, side, side)), torch.tensor([6, 1])
    logits = network(batch)
    assert relative_error(logits[0], logits[1]) > 100 * LIMIT
    assert relative_error(model.run(batch.numpy()), logits) < LIMIT
    F.cross_entropy(logits, labels).backward()
    trainer = Trainer(model)
    trainer.accumulate(batch, labels)
    for key, weight in network.named_parameters():
        assert relative_error(trainer.read(key, weight, True), weight.grad) < LIMIT, key


def test_dinov2_by_timms_names(tmp_path):
    network = prepared(timm.create_model("vit_small_patch14_dinov2"), 0)
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    batch = noise(1, 3, 518, 518)
    with torch.no_grad():
        expected = network(torch.from_numpy(batch))
    assert relative_error(Model.open(tmp_path).run(batch, output="embedding"), expected) < LIMIT


SOURCE = (Path(__file__).parents[2] / "models/models.c").read_text()


@pytest.mark.parametrize(
    "name", re.findall(r'^    (?:VIT|CONVNEXT)\("(\w+)"', SOURCE, re.MULTILINE)
)
def test_every_size_has_timms_shapes_and_heads(name, tmp_path):
    """The outputs come from a tenth of the blocks, which is enough to show the heads."""
    with torch.device("meta"):
        whole = timm.create_model(name, num_classes=1000)
    tensors = Model.open(name).describe()["tensors"]
    expected = {key: list(x.shape) for key, x in whole.state_dict().items()}
    assert {x["name"]: x["shape"] for x in tensors} == expected
    if not name.startswith("convnext_"):
        depth = math.ceil(len(whole.blocks) / 10)
        network = prepared(timm.create_model(name, depth=depth, num_classes=7), 0)
        save_file(network.state_dict(), tmp_path / "model.safetensors")
        batch = noise(1, 3, *network.patch_embed.img_size)
        with torch.no_grad():
            logits = network(torch.from_numpy(batch))
        model = Model.open(tmp_path, architecture=f"{name}:depth=10%".encode())
        assert relative_error(model.run(batch), logits) < LIMIT
