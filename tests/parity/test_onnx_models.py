"""Whole ONNX models against ONNX Runtime."""

import numpy as np
import pytest
import torch
import torchvision
from binding import Model, relative_error
from onnx_support import EXPORTERS, LIMIT, export, noise, one_by_one, prepared, runtime, worst_error

# The input's shape without the batch, and its scale.
SHARED = {
    "deeplabv3-tf2onnx": ((257, 257, 3), 1),
    "mnist-cntk": ((1, 28, 28), 50),
    "squeezenet-fp16": ((3, 224, 224), 50),
    "textdir-cls-paddle": ((3, 48, 100), 0.5),
    "ultraface-slim-pytorch": ((3, 240, 320), 2),
}
TORCHVISION = [
    "resnet50",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "densenet121",
    "shufflenet_v2_x1_0",
    "regnet_y_400mf",
    "convnext_tiny",
    "vit_b_16",
    "fcn_resnet50",
]
SIDE = 64


def assert_agrees(path, batch, limit=LIMIT):
    """For the batch of 1 that the file declares, and for a larger one."""
    expected = one_by_one(runtime(path), batch)
    assert relative_error(expected[0][0], expected[0][1]) > 100 * LIMIT
    model = Model.open(path)
    error = max(
        worst_error(model.outputs(batch[:1]), [output[:1] for output in expected]),
        worst_error(model.outputs(batch), expected),
    )
    print(f"{path.stem}: {error:.1e}")
    assert error < limit
    return model


@pytest.mark.parametrize("name", SHARED)
def test_models_from_other_exporters(name, data):
    shape, scale = SHARED[name]
    # ONNX Runtime rounds the fp16 model's activations, and whet does not.
    limit = 1e-2 if "fp16" in name else LIMIT
    assert_agrees(data / f"onnx/{name}.onnx", scale * noise(2, *shape), limit)


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision_by_both_exporters(name, tmp_path):
    options = {"vit": {"image_size": SIDE}, "fcn": {"weights_backbone": None, "aux_loss": True}}
    network = prepared(torchvision.models.get_model(name, **options.get(name[:3], {})), SIDE)
    batch = noise(3, 3, SIDE, SIDE)
    for exporter in EXPORTERS:
        path = export(network, batch[:1], tmp_path / f"{name}-{exporter}.onnx", exporter)
        layers = [layer["op"] for layer in assert_agrees(path, batch).describe()["layers"]]
        assert layers.count("attention") == (12 if name == "vit_b_16" else 0)
        assert "erf" not in layers, "a GELU was not recognised"
        for file in tmp_path.iterdir():
            file.unlink()


class Assorted(torch.nn.Module):
    """Layers of super-resolution and detection networks, with sizes that follow the input's."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.body = nn.Sequential(
            nn.ReflectionPad2d(1),
            nn.Conv2d(3, 8, 3, 2),
            nn.InstanceNorm2d(8, affine=True),
            nn.PReLU(8),
            nn.ConvTranspose2d(8, 12, 3, 2, 1, 1, groups=2),
            nn.GroupNorm(3, 12),
            nn.Mish(),
            nn.PixelShuffle(2),
        )

    def forward(self, x):
        y = self.body(x)
        y = torch.nn.functional.interpolate(y, x.shape[2:], mode="bicubic") + x.flip(3)
        rows = torch.arange(x.shape[2]).view(-1, 1) / x.shape[2]
        first, second = torch.roll(y, 2, 2).split([1, 2], 1)
        return (first * rows).squeeze(1), second[:, :, ::2].flatten(2).transpose(1, 2)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_shape_arithmetic_follows_the_input(exporter, tmp_path):
    axes = {0: "n", 2: "h", 3: "w"}
    options = {
        "torchscript": {"input_names": ["x"], "dynamic_axes": {"x": axes}},
        "dynamo": {"dynamic_shapes": (axes,)},
    }
    path = tmp_path / "model.onnx"
    export(prepared(Assorted(), 0), noise(2, 3, 16, 20), path, exporter, **options[exporter])
    model, run = Model.open(path), runtime(path)
    for shape in (1, 3, 11, 30), (3, 3, 24, 9):
        assert worst_error(model.outputs(noise(*shape)), run(noise(*shape))) < LIMIT


def test_a_batch_is_freed_through_shifted_windows(tmp_path):
    network = torchvision.models.SwinTransformer([2, 2], 8, [2, 2], [2, 2], [4, 4], num_classes=5)
    # The norms keep scales near 1. Small ones would leave the output almost the same for any input.
    for weight in network.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    batch = noise(3, 3, 28, 28)
    assert_agrees(export(network.eval(), batch[:1], tmp_path / "swin.onnx"), batch)


def test_a_batch_is_freed_where_it_is_merged_and_expanded(tmp_path):
    class Windows(torch.nn.Module):
        def forward(self, x):
            rows = x.reshape(-1, 4)
            return (rows / rows.norm(dim=1, keepdim=True).expand_as(rows)).reshape(x.shape)

    batch = noise(3, 3, 4, 4)
    assert_agrees(export(Windows(), batch[:1], tmp_path / "windows.onnx"), batch)


MIXERS = {
    "a mean over everything": lambda x: x - x.mean(),
    "a softmax over the batch": lambda x: x.softmax(0),
    "the batch moved": lambda x: x.transpose(0, 1) * 2,
    "a product of samples": lambda x: x.flatten(1) @ x.flatten(1).T,
    "samples joined": lambda x: torch.cat([x, x * 2]),
}


@pytest.mark.parametrize("name", MIXERS)
def test_a_batch_stays_fixed_where_samples_would_mix(name, tmp_path):
    network = type("Mixer", (torch.nn.Module,), {"forward": lambda _, x: MIXERS[name](x)})()
    batch = noise(2, 3, 4, 4)
    path = export(network, batch[:1], tmp_path / "model.onnx")
    model = Model.open(path)
    np.testing.assert_allclose(model.outputs(batch[:1])[0], runtime(path)(batch[:1])[0], 0, 1e-5)
    with pytest.raises(RuntimeError, match="batch size is built into the graph"):
        model.outputs(batch)
