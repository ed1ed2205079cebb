"""Class activation maps, against the same methods in PyTorch."""

import csv
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from binding import (
    DEVICE,
    MULTI_LABEL,
    SAMPLES,
    Image,
    Model,
    call,
    command,
    create,
    library,
    relative_error,
    shared_device,
    sized,
)
from onnx_support import export, prepared
from PIL import Image as Picture
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from user_files import NETWORK, photo, run, save

pytestmark = pytest.mark.usefixtures("in_scratch")

CROP, STRETCH, LETTERBOX = range(3)
SIDE = 96
# A map is a difference of sums, so f32's 1e-6 grows. A wrong layer or class is off by about 1.
LIMIT = 1e-3
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8).repeat(16, 0).repeat(16, 1)


def explained(model, pixels, *classes, side=SIDE, fit=STRETCH, device=DEVICE):
    settings = sized("preprocessing", width=side, height=side, fit=fit, crop_fraction=1)
    settings.mean[:], settings.std[:] = [128] * 3, [64] * 3
    call("model_set_preprocessing", model.handle, settings)
    predictor = create("predictor_create", model.handle, shared_device(device), None)
    maps = np.empty((len(classes), *pixels.shape[:2]), np.float32)
    image = Image(pixels.ctypes.data, pixels.shape[1], pixels.shape[0], dtype=SAMPLES[pixels.dtype])
    try:
        for index, heat in zip(classes, maps, strict=True):
            call("predictor_explain", predictor, image, index, heat)
    finally:
        library.whet_predictor_free(predictor)
    return maps


def as_input():
    return ((torch.tensor(PIXELS).permute(2, 0, 1)[None] - 128.0) / 64).requires_grad_()


def finished(grid):
    heat = functional.interpolate(grid[None, None], (SIDE, SIDE), mode="bilinear")[0, 0].relu()
    return heat / heat.max()


def grad_cams(network, channels_last=False):
    """Of a timm model, for the two classes that have the most evidence somewhere."""
    features = network.forward_features(as_input())
    grids = []
    for logit in network.forward_head(features)[0]:
        pair = features[0], torch.autograd.grad(logit, features, retain_graph=True)[0][0]
        x, gradient = (each.permute(2, 0, 1) if channels_last else each for each in pair)
        grids.append((gradient.mean((1, 2), keepdim=True) * x).sum(0))
    best = sorted(range(len(grids)), key=lambda i: -grids[i].max().item())[:2]
    return {i: finished(grids[i]) for i in best}


def check(model, expected, **options):
    got = explained(model, PIXELS, *expected, **options)
    assert relative_error(*got) > 100 * LIMIT
    for heat, wanted in zip(got, expected.values(), strict=True):
        assert relative_error(heat, wanted) < LIMIT


def built_in(network, name):
    save_file(network.state_dict(), "weights.safetensors")
    return Model.open("weights.safetensors", architecture=name.encode())


def imported(network):
    export(network, torch.zeros(1, 3, SIDE, SIDE), "network.onnx")
    return Model.open("network.onnx")


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_small_100", "convnext_tiny"])
@pytest.mark.parametrize("kind", ["built in", "imported"])
def test_a_convolutional_network_gives_grad_cam(name, kind):
    network = prepared(timm.create_model(name, num_classes=6), SIDE)
    model = built_in(network, name) if kind == "built in" else imported(network)
    check(model, grad_cams(network))


def test_several_labels_on_the_reference_backend():
    network = prepared(timm.create_model("resnet18", num_classes=6), SIDE)
    model = built_in(network, "resnet18")
    model = Model(create("model_retask", model.handle, MULTI_LABEL, 0))
    check(model, grad_cams(network), device="ref")


def test_an_imported_swin_is_explained_on_its_merged_patches():
    shape = {"depths": (1, 1, 1), "num_heads": (2, 2, 2), "embed_dim": 16, "window_size": 6}
    network = timm.models.SwinTransformer(SIDE, num_classes=6, **shape)
    network = prepared(network, SIDE)
    check(imported(network), grad_cams(network, channels_last=True))


class Logits(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network(x).logits


def transformer(family, patch):
    config = getattr(transformers, family + "Config")(
        image_size=SIDE,
        patch_size=patch,
        hidden_size=384,
        num_attention_heads=6,
        num_hidden_layers=3,
        intermediate_size=1536,
        initializer_range=0.05,
        attn_implementation="eager",
    )
    network = getattr(transformers, family + "ForImageClassification")(config).eval()
    network.save_pretrained("saved")
    return network


@pytest.mark.parametrize("kind", ["built in", "imported"])
def test_a_head_that_reads_only_the_class_token_is_explained_by_attention(kind):
    network = transformer("ViT", 16)
    output = network(as_input(), output_attentions=True)
    expected = {}
    for index, logit in enumerate(output.logits[0]):
        gradients = torch.autograd.grad(logit, output.attentions, retain_graph=True)
        pairs = zip(output.attentions, gradients, strict=True)
        row = sum((weights * gradient).relu()[0, :, 0, 1:].sum(0) for weights, gradient in pairs)
        expected[index] = finished((row - row.mean()).view(6, 6))
    model = Model.open("saved", architecture=b"vit_small_patch16_224:depth=25%")
    check(model if kind == "built in" else imported(Logits(network)), expected)


def test_dinov2_is_explained_by_what_its_head_makes_of_each_patch():
    network = transformer("Dinov2", 14)
    patches = network.dinov2(as_input()).last_hidden_state[0, 1:]
    rows = network.classifier.weight[:, 384:] @ patches.T
    model = Model.open("saved", architecture=b"vit_small_patch14_dinov2:depth=25%")
    check(model, {i: finished((r - r.mean()).view(6, 6)) for i, r in enumerate(rows)})


def colour_finder():
    """Class k is channel k, wherever that is bright."""
    layers = (
        nn.Conv2d(3, 3, 4, 4),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(3, 3),
    )
    network = nn.Sequential(*layers).requires_grad_(False)
    network[0].weight.copy_(torch.eye(3)[..., None, None] / 16)
    network[4].weight.copy_(torch.eye(3))
    network[0].bias.zero_()
    network[4].bias.zero_()
    return imported(network.eval())


def squares():
    """A red one and a green one in the middle of a wide image, and a blue one at its side."""
    pixels = np.zeros((200, 500, 3), np.uint8)
    pixels[20:80, 170:230, 0] = pixels[130:180, 280:330, 1] = pixels[60:110, 20:70, 2] = 255
    return pixels


@pytest.mark.parametrize("fit", [CROP, STRETCH, LETTERBOX])
def test_the_heat_lies_on_the_object_under_every_fit(fit):
    pixels = squares()
    for index, heat in enumerate(explained(colour_finder(), pixels, 0, 1, 2, fit=fit)):
        if fit == CROP and index == 2:
            assert not heat.any()
            continue
        # A letterbox's cells are 21 of these pixels wide, and that is half of one.
        centres = (np.argwhere(each).mean(0) for each in (heat > 0.5, pixels[..., index]))
        assert np.abs(np.subtract(*centres)).max() < 10
        assert heat.max() == 1 and heat.min() == 0 and (heat > 0.5).mean() < 0.05


def test_the_command_draws_the_best_class_beside_its_usual_answers():
    colour_finder().save("finder")
    save("photos/a/x.png", squares())
    options = ["finder", "photos", "--fit", "stretch", "--size", SIDE]
    (plain,) = command("predict", *options)
    for _ in range(2):
        (answer,) = command("predict", *options, "--explain", "-o", "photos")
        assert answer == plain | {"picture": "photos/a/x.heat.png"}
    changed = (np.array(Picture.open(answer["picture"])) != squares()).any(2)
    assert changed[15:85, 200].any() and not changed[110:].any() and not changed[:, :140].any()
    table = run(
        "predict", *options, "--explain", "-o", "photos", "--csv", "--device", DEVICE
    ).stdout
    (row,) = csv.DictReader(table.splitlines())
    assert (row["label"], row["picture"]) == (plain["top"][0]["label"], answer["picture"])


def test_what_cannot_be_explained_is_refused():
    photo("x.png")
    assert "needs -o" in run("predict", NETWORK, "x.png", "--explain", status=2).stderr
    done = run("predict", "fcn_" + NETWORK, "x.png", "--explain", "-o", "out", status=2)
    assert "for a classifier" in done.stderr and not Path("out").exists()
    with pytest.raises(RuntimeError, match="needs a classifier"):
        explained(Model.open("fcn_" + NETWORK), PIXELS, 0)
    with pytest.raises(RuntimeError, match="no convolution"):
        explained(imported(nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE**2, 2))), PIXELS, 0)
