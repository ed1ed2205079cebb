"""ONNX files that do not name their classes, or have a single map, against PyTorch."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from binding import SEGMENT, Model, Trainer, Unsupported, call, command, relative_error
from onnx_support import LIMIT, export, noise, runtime
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from torch import nn

SIDE = 16
AUTO, EXTEND = 0, 2


class Squeeze(nn.Module):
    def forward(self, x):
        return x.squeeze(1)


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1)


def exported(directory, maps, *ending, name="y"):
    """The path, and the network up to its logits, of which about half are above 0."""
    layers = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.ReLU(), nn.Conv2d(8, maps, 1))
    example = torch.from_numpy(noise(1, 3, SIDE, SIDE))
    with torch.no_grad():
        layers[2].bias -= layers(example).median()
    network = nn.Sequential(layers, *ending)
    return export(network, example, directory / "net.onnx", output_names=[name]), layers


def test_numbered_classes_are_kept_only_for_the_same_numbers(tmp_path):
    path, layers = exported(tmp_path, 4)
    batch = noise(1, 3, SIDE, SIDE)
    assert Model.open(path).adapt(["0", "1"], SEGMENT, AUTO).run(batch).shape[1] == 2
    kept = Model.open(path).adapt(["0", "1", "2", "3"], SEGMENT, AUTO)
    assert relative_error(kept.run(batch), layers(torch.from_numpy(batch))) < LIMIT


@pytest.mark.parametrize(
    ("ending", "name"),
    [
        ([], "logits"),
        ([nn.Sigmoid()], "mask"),
        ([Squeeze(), nn.Sigmoid()], "y"),
        ([nn.Sigmoid(), ChannelsLast()], "y"),
    ],
)
def test_a_single_map_predicts_a_mask_and_trains(ending, name, tmp_path):
    path, layers = exported(tmp_path, 1, *ending, name=name)
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    batch = torch.from_numpy((pixels - np.float32(128)) / 64).permute(2, 0, 1)[None].contiguous()
    logits = layers(batch)[:, 0]
    assert 0.1 < (logits > 0).float().mean() < 0.9
    options = "-o", tmp_path, "--mean", 128, "--std", 64, "--precision", "f32"
    (line,) = command("predict", path, tmp_path / "a.png", *options)
    assert np.array_equal(np.asarray(Image.open(line["mask"])), logits[0] > 0)

    model = Model.open(path).adapt(["0", "1"], SEGMENT, AUTO)
    (own,) = runtime(path)(batch.numpy())
    assert relative_error(model.run(batch.numpy(), output=name), own) < LIMIT
    targets = torch.rand(1, SIDE, SIDE) > 0.5
    loss = F.binary_cross_entropy_with_logits(logits, targets.float())
    loss.backward()
    trainer = Trainer(model)
    assert trainer.accumulate(batch, targets.long()) == pytest.approx(loss.item(), LIMIT)
    weight = layers[2].weight
    assert relative_error(trainer.read("0.2.weight", weight, True), weight.grad) < LIMIT


def test_a_single_map_fine_tunes_and_keeps_its_form(tmp_path):
    path, _ = exported(tmp_path, 1, nn.Sigmoid())
    for kind in "images", "masks":
        (tmp_path / "data" / kind).mkdir(parents=True)
    for i in range(10):
        mask = np.zeros((SIDE, SIDE), np.uint8)
        mask[i : i + 6, 3:12] = 255
        Image.fromarray(mask).save(tmp_path / f"data/masks/{i}.png")
        Image.fromarray(mask).convert("RGB").save(tmp_path / f"data/images/{i}.png")
    tuned = tmp_path / "tuned"
    command("finetune", path, tmp_path / "data", "-o", tuned, "--epochs", 30, "--lr", 0.02)
    batch = (np.broadcast_to(mask, (1, 3, SIDE, SIDE)) - np.float32(115)) / 58
    (scores,) = runtime(tuned / "model.onnx")(batch)
    assert scores.shape == (1, 1, SIDE, SIDE)
    assert np.mean((scores[0, 0] > 0.5) == (mask > 0)) > 0.95
    assert Model.open(tuned).describe()["classes"] == ["0", "1"]


@pytest.mark.parametrize("ending", [[], [ChannelsLast()]])
def test_a_single_map_takes_a_third_class(ending, tmp_path):
    path, layers = exported(tmp_path, 1, *ending, nn.Sigmoid())
    model = Model.open(path).adapt(["0", "1", "2"], SEGMENT, EXTEND)
    call("model_export", model.handle, tmp_path / "three.onnx")
    batch = noise(1, 3, SIDE, SIDE)
    (logits,) = runtime(tmp_path / "three.onnx")(batch)
    logits = logits.transpose(0, 3, 1, 2) if ending else logits
    expected = layers(torch.from_numpy(batch))[:, 0]
    assert logits.shape[1] == 3
    assert relative_error(logits[:, 1] - logits[:, 0], expected) < LIMIT


@pytest.mark.parametrize(("maps", "rows"), [(4, 4), (1, 2)])
def test_a_checkpoint_with_the_head_that_the_first_release_gave_resumes(maps, rows, tmp_path):
    """It kept all numbered classes, and made two maps of one."""
    run = "synthetic:4,2", "-o", tmp_path / "tuned"
    path, _ = exported(tmp_path, rows)
    command("finetune", path, *run, "--epochs", 1, "--head", "extend")
    checkpoint = tmp_path / "tuned/checkpoint.safetensors"
    with safe_open(checkpoint, "np") as file:
        note = json.loads(file.metadata()["whet"])
    note["run"]["recipe"]["head"] = AUTO
    save_file(load_file(checkpoint), checkpoint, {"whet": json.dumps(note)})
    path, _ = exported(tmp_path, maps)
    (line,) = command("finetune", path, *run, "--epochs", 2, "--resume")
    assert line["epoch"] == 2
    assert len(Model.open(tmp_path / "tuned").describe()["classes"]) == rows


def test_a_squeezed_map_names_the_layer_that_can_take_more_classes(tmp_path):
    path, _ = exported(tmp_path, 1, Squeeze())
    with pytest.raises(Unsupported, match="--head") as refusal:
        Model.open(path).adapt(["a", "b", "c"], SEGMENT)
    cut = Model.open(path, head=str(refusal.value).split("--head '")[1].split("'")[0].encode())
    assert cut.adapt(["a", "b", "c"], SEGMENT).run(noise(1, 3, SIDE, SIDE)).shape[1] == 3


def test_a_depth_map_is_no_mask(tmp_path):
    path, _ = exported(tmp_path, 1, nn.ReLU())
    assert Model.open(path).describe()["task"] == "none"
