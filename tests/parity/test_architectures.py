"""Every built-in architecture, with random weights, against the library whose names it has."""

import copy
import ctypes as c
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from binding import (
    Model,
    Trainer,
    architectures,
    call,
    command,
    create,
    relative_error,
)
from safetensors.torch import load_file, save_file
from torch import nn
from torch.overrides import TorchFunctionMode
from torchvision import models, ops
from torchvision.models import segmentation

TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 2e-4
CLASSES = 7
IGNORED = 255

# ---- The references ----


def from_timm(name, **settings):
    return partial(timm.create_model, name, num_classes=CLASSES, **settings)


def from_torchvision(name, **settings):
    return partial(models.get_model, name, num_classes=CLASSES, **settings)


def from_transformers(depths, kind):
    widths = [(64 if kind == "basic" else 256) << stage for stage in range(4)]
    config = transformers.ResNetConfig(
        depths=depths, layer_type=kind, hidden_sizes=widths, num_labels=CLASSES
    )
    return partial(transformers.ResNetForImageClassification, config)


def segmenter_on_timm(head, backbone, **settings):
    """torchvision's head on a ResNet that only timm can build or dilate."""

    def build():
        body = timm.create_model(backbone, output_stride=8, **settings)
        taps = {"layer3": "aux", "layer4": "out"}
        width = body.num_features
        return segmentation.FCN(
            models._utils.IntermediateLayerGetter(body, taps),
            head(width, CLASSES),
            segmentation.fcn.FCNHead(width // 2, CLASSES),
        )

    return build


FCN = segmentation.fcn.FCNHead
DEEPLAB = segmentation.deeplabv3.DeepLabHead
SHALLOW = {"layers": (1, 2, 1, 2)}

# Keyed by whet's name and the library. Where both libraries have the same names, one stands in.
TIMM = """resnet18 resnet26 resnet101 resnet18d resnet34d resnet50d resnet101d resnet152d resnet50s
    resnet101s resnet152s resnext50_32x4d resnext101_32x4d densenet121 densenet201 mobilenetv2_100
    mobilenetv3_large_100 mobilenetv3_small_100 efficientnet_b0 resnet26d resnext50d_32x4d
    mobilenetv2_035 mobilenetv2_050 mobilenetv2_075 mobilenetv2_140 mobilenetv3_large_075
    mobilenetv3_small_050 mobilenetv3_small_075 efficientnet_b1 efficientnet_b2 efficientnet_b3
    efficientnet_b4 resnet200d resnext101_32x16d"""
TORCHVISION = """resnet34 resnet50 resnet152 resnext101_32x8d resnext101_64x4d wide_resnet50_2
    densenet161 densenet169 mobilenet_v2 mobilenet_v3_large mobilenet_v3_small efficientnet_b0
    efficientnet_b1 efficientnet_b2 efficientnet_b3 efficientnet_b4 wide_resnet101_2"""
RECOGNISED = {
    **{f"{name} timm": from_timm(name) for name in TIMM.split()},
    **{f"{name} torchvision": from_torchvision(name) for name in TORCHVISION.split()},
    "resnet18 transformers": from_transformers([2, 2, 2, 2], "basic"),
    "resnet34 transformers": from_transformers([3, 4, 6, 3], "basic"),
    "resnet26 transformers": from_transformers([2, 2, 2, 2], "bottleneck"),
    "resnet50 transformers": from_transformers([3, 4, 6, 3], "bottleneck"),
    "resnet101 transformers": from_transformers([3, 4, 23, 3], "bottleneck"),
    "resnet152 transformers": from_transformers([3, 8, 36, 3], "bottleneck"),
    **{
        f"{name} torchvision": from_torchvision(name, weights_backbone=None, aux_loss=auxiliary)
        for name, auxiliary in [
            ("fcn_resnet50", True),
            ("fcn_resnet101", False),
            ("deeplabv3_resnet50", False),
            ("deeplabv3_resnet101", True),
        ]
    },
    "fcn_resnet18 timm": segmenter_on_timm(FCN, "resnet18"),
    "fcn_resnet50d timm": segmenter_on_timm(FCN, "resnet50d"),
    "deeplabv3_resnet18d timm": segmenter_on_timm(DEEPLAB, "resnet18d"),
}

# These have settings, which no file's tensors are searched for.
NAMED = {
    "densenet121:growth=12,depths=2-3-4-2 torchvision": partial(
        models.DenseNet, 12, (2, 3, 4, 2), 24, num_classes=CLASSES
    ),
    "resnext50_32x4d:depths=1-2-1-2 timm": from_timm("resnext50_32x4d", **SHALLOW),
    "resnet50s:depths=1-2-1-2 timm": from_timm("resnet50s", **SHALLOW),
    "resnet50d:depths=1-2-1-2 timm": from_timm("resnet50d", **SHALLOW),
    "resnet50d:width=25% timm": from_timm("resnet50d", channels=(16, 32, 64, 128), stem_width=8),
    "resnet18d:width=50% timm": from_timm("resnet18d", channels=(32, 64, 128, 256), stem_width=16),
    "fcn_resnet50:depths=1-2-1-2 timm": segmenter_on_timm(FCN, "resnet50", **SHALLOW),
    "deeplabv3_resnet50:depths=1-2-1-2 timm": segmenter_on_timm(DEEPLAB, "resnet50", **SHALLOW),
    "mobilenet_v2:width=35% torchvision": from_torchvision("mobilenet_v2", width_mult=0.35),
    "mobilenet_v2:width=140% torchvision": from_torchvision("mobilenet_v2", width_mult=1.4),
    "mobilenetv2_100:width=50% timm": from_timm("mobilenetv2_050"),
    "mobilenet_v3_large:width=75% torchvision": from_torchvision(
        "mobilenet_v3_large", width_mult=0.75
    ),
    "mobilenet_v3_small:width=50% torchvision": from_torchvision(
        "mobilenet_v3_small", width_mult=0.5
    ),
    "efficientnet_b0:width=110%,depth=120% timm": from_timm("efficientnet_b2"),
}
REFERENCES = RECOGNISED | NAMED

ONE_OF_EACH_FAMILY = [
    "resnext50_32x4d:depths=1-2-1-2 timm",
    "resnet50s:depths=1-2-1-2 timm",
    "resnet50d:depths=1-2-1-2 timm",
    "densenet121:growth=12,depths=2-3-4-2 torchvision",
    "mobilenet_v2 torchvision",
    "mobilenetv2_100 timm",
    "mobilenet_v3_small torchvision",
    "mobilenetv3_large_100 timm",
    "efficientnet_b0 torchvision",
    "efficientnet_b0 timm",
    "fcn_resnet50:depths=1-2-1-2 timm",
    "deeplabv3_resnet50:depths=1-2-1-2 timm",
]

# ---- Weights and inputs that are worth comparing ----


def segments(case):
    return case.startswith(("fcn_", "deeplabv3_"))


def images(count, height, width):
    """Noise on smooth patterns, since pooling makes all images of noise alone look alike."""
    patterns = F.interpolate(torch.randn(count, 3, 3, 3), (height, width), mode="bilinear")
    return patterns + 0.5 * torch.randn(count, 3, height, width)


def outputs_of(network, inputs):
    result = network(inputs)
    if isinstance(result, torch.Tensor):
        return {"logits": result}
    names = {"logits": "logits", "out": "logits", "aux": "aux_logits"}
    return {names[key]: value for key, value in result.items()}


def prepared(case):
    """The reference, with every parameter random and BatchNorm calibrated."""
    with torch.device("meta"):
        network = REFERENCES[case]()
    network.to_empty(device="cpu").eval()
    for name, parameter in network.named_parameters():
        if parameter.ndim > 1:
            bound = (3 / parameter[0].numel()) ** 0.5
            nn.init.uniform_(parameter, -bound, bound)
        elif name.endswith("bias"):
            nn.init.uniform_(parameter, -0.3, 0.7)
        elif re.search(r"layer\d\.\d+\.bn3|layer\.2\.normalization", name):
            # As in a trained ResNet. Fifty branches at full strength amplify any rounding.
            nn.init.uniform_(parameter, 0.1, 0.6)
        else:
            nn.init.uniform_(parameter, 0.5, 1.5)
    norms = {x: x.momentum for x in network.modules() if isinstance(x, nn.BatchNorm2d)}
    for norm in norms:
        norm.reset_running_stats()
        norm.train().momentum = 1
    with torch.no_grad():
        network(images(6, 24, 24) if segments(case) else images(6, 64, 64))
    for norm, momentum in norms.items():
        norm.momentum = momentum
    return network.eval()


def in_whet(case, network, directory):
    """Through a bare file of tensors, which is then removed: the largest are 350 MB."""
    path = directory / "bare.safetensors"
    save_file(network.state_dict(), path)
    model = Model.open(path, architecture=case.split()[0].encode() if case in NAMED else None)
    path.unlink()
    return model


# ---- Inference ----


def test_every_architecture_and_naming_has_a_reference():
    source = (Path(__file__).parents[2] / "models/models.c").read_text()
    rows = re.findall(r'^    [A-Z]+\("(\w+)", ([A-Z |]*)', source, re.MULTILINE)
    listed = architectures()
    assert [name for name, _ in rows[: len(listed)]] == listed
    for name, namings in rows:
        if name.startswith(("vit_", "deit_", "convnext_")):
            continue  # test_transformers.py has these
        libraries = [case.split()[1] for case in RECOGNISED if case.split()[0] == name]
        assert len(libraries) == len(namings.split("|")), name


@pytest.mark.parametrize("case", REFERENCES)
def test_logits_match(case, tmp_path):
    network = prepared(case)
    model = in_whet(case, network, tmp_path)
    assert model.describe()["architecture"] == case.split()[0]
    # Odd sides leave pools a part of a window. DeepLab's widest taps are 288 pixels apart.
    inputs = images(2, 17, 299) if case.startswith("deeplab") else images(2, 67, 53)
    with torch.no_grad():
        expected = outputs_of(network, inputs)["logits"]
    assert relative_error(expected[0], expected[1]) > 100 * TOLERANCE
    error = relative_error(model.run(inputs.numpy()), expected)
    print(f"{case}: logits {error:.1e}")
    assert error < TOLERANCE


# ---- One training step ----


def mix(key, number):
    """SplitMix64's finaliser, of a key and a counter."""
    key, number = np.atleast_1d(np.uint64(key), np.uint64(number))
    bits = key * np.uint64(0xD1342543DE82EF95) + (number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def first_step_draws(layer, samples, count):
    """The numbers from 0 to 1 that lib/core/random.h defines for a layer's elements."""
    key = 0
    for start in range(0, len(layer), 8):
        key = mix(key, int.from_bytes(layer[start : start + 8].encode(), "little"))
    step = mix(0, 0)  # the default seed, and no update yet
    key = mix(mix(key, len(layer)), step >> 40 << 24 | step & 0xFFFFFF)
    return mix(mix(key, np.arange(samples))[:, None], np.arange(count)) / 2.0**64


def share_draws(network, layers):
    """Gives the network whet's draws. Where, what and how often it drops are still its own.

    Returns the layers that have yet to draw, and how much each of the others dropped.
    """
    waiting, dropped = list(layers), []

    def drop(module, x):
        shape = (len(x), 1, 1, 1) if isinstance(module, ops.StochasticDepth) else x.shape
        draws = first_step_draws(waiting.pop(0), len(x), np.prod(shape[1:]))
        keeps = torch.from_numpy(draws >= module.p).reshape(shape)
        dropped.append(int((~keeps).sum()))
        return x * keeps / (1 - module.p)

    for module in network.modules():
        if isinstance(module, (nn.Dropout, ops.StochasticDepth)) and module.p > 0:
            module.forward = partial(drop, module)
    return waiting, dropped


def step_in_pytorch(network, inputs, targets, layers):
    waiting, dropped = share_draws(network, layers)
    outputs = outputs_of(network.train(), inputs)
    losses = {
        name: F.cross_entropy(x, targets, ignore_index=IGNORED) for name, x in outputs.items()
    }
    loss = losses["logits"] + 0.5 * losses.get("aux_logits", 0)
    loss.backward()
    assert not waiting
    # Stochastic depth may spare every sample in one block, but not in them all.
    assert not dropped or (dropped[-1] > 0 and any(dropped[:-1] or dropped))
    return loss


# Where each activation's slope jumps.
KINKS = {
    "relu": [0],
    "relu6": [0, 6],
    "hardtanh": [0, 6],
    "hardswish": [-3, 3],
    "hardsigmoid": [-3, 3],
}
# Rounding moves an activation's input by about 1e-5, and that of the stem's pool by 3e-7.
KINK_MARGIN = 1e-4
POOL_MARGIN = 2e-6


class KeepOffKinks(TorchFunctionMode):
    """Moves the bias before each activation a little, until no input is near a kink.

    Rounding then cannot flip a ReLU, so whet and PyTorch share their masks in any precision.
    """

    def __init__(self):
        super().__init__()
        self.bias = None
        self.pools_are_clear = True

    def note_bias(self, module, inputs):
        self.bias = module.bias

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in KINKS:
            args = (self.shifted(args[0], KINKS[name]), *args[1:])
        elif name == "max_pool2d":
            windows = F.unfold(args[0].flatten(0, 1)[:, None], 3, padding=1, stride=2)
            first, second = windows.topk(2, dim=1).values.unbind(1)
            self.pools_are_clear &= bool((first - second)[first > 0].min() > POOL_MARGIN)
        return function(*args, **(kwargs or {}))

    def shifted(self, x, kinks):
        channels = x.transpose(0, 1).flatten(1)
        shifts = torch.linspace(-0.02, 0.02, 41, dtype=x.dtype)
        distances = torch.stack(
            [
                torch.stack([(channels + shift - kink).abs().amin(1) for kink in kinks]).amin(0)
                for shift in shifts
            ]
        )
        margins, best = distances.max(0)
        assert margins.min() > KINK_MARGIN
        self.bias += shifts[best]
        return x + shifts[best].reshape(-1, *[1] * (x.ndim - 2))


def images_with_shared_masks(network, layers, shape):
    """Draws a batch, and changes the network's biases to suit it. Only PyTorch is consulted."""
    while True:
        inputs, mode = images(*shape), KeepOffKinks()
        trial = copy.deepcopy(network).double().train()
        share_draws(trial, layers)
        for module in trial.modules():
            if isinstance(getattr(module, "bias", None), nn.Parameter):
                module.register_forward_pre_hook(mode.note_bias)
        with torch.no_grad(), mode:
            trial(inputs.double())
        if mode.pools_are_clear:
            network.load_state_dict(dict(trial.named_parameters()), strict=False)
            return inputs


@pytest.mark.parametrize("case", ONE_OF_EACH_FAMILY)
def test_a_training_step_matches_f64(case, tmp_path):
    network = prepared(case)
    described = in_whet(case, network, tmp_path).describe()
    layers = [layer["name"] for layer in described["layers"] if layer["op"] == "dropout"]
    shape = (4, 33, 27) if segments(case) else (4, 67, 53)
    inputs = images_with_shared_masks(network, layers, shape)
    model = in_whet(case, network, tmp_path)
    double = network.double()
    targets = torch.randint(CLASSES, (4, 33, 27) if segments(case) else (4,))
    if segments(case):
        targets[torch.rand(targets.shape) < 0.2] = IGNORED
    loss = step_in_pytorch(double, inputs.double(), targets, layers)

    trainer = Trainer(model)
    loss_error = relative_error(trainer.accumulate(inputs, targets, IGNORED), loss)
    statistics = {key: value for key, value in double.named_buffers() if "running" in key}
    worst = max(relative_error(trainer.read(key, x), x) for key, x in statistics.items())
    print(f"{case}: loss {loss_error:.1e}, statistics {worst:.1e}")
    assert loss_error < TOLERANCE
    assert worst < TOLERANCE

    errors = {}
    largest = max(float(x.grad.norm()) for x in double.parameters())
    for key, exact in double.named_parameters():
        gradient = trainer.read(key, exact, gradient=True)
        # A bias that the next BatchNorm cancels has no gradient, so an error has nothing to be
        # relative to. f32's rounding leaves about 1e-7 of the largest.
        if exact.grad.norm() < 1e-12 * largest:
            assert np.linalg.norm(gradient) < 1e-5 * largest, key
        else:
            errors[key] = relative_error(gradient, exact.grad)
    print(f"worst gradient {max(errors.values()):.1e}")
    assert not [key for key, error in errors.items() if not error < GRADIENT_TOLERANCE]


# ---- Saving, and new heads ----


def saved(model, directory):
    call("model_save", model.handle, directory)
    return load_file(directory / "model.safetensors")


@pytest.mark.parametrize(
    "case", [x for x in ONE_OF_EACH_FAMILY if x != "efficientnet_b0 torchvision"]
)
def test_a_model_that_whet_made_loads_strictly(case, tmp_path):
    names = (c.c_char_p * CLASSES)(*(b"class %d" % i for i in range(CLASSES)))
    untrained = Model.open(case.split()[0])
    model = Model(create("model_adapt", untrained.handle, names, CLASSES, 1, 0))
    network = REFERENCES[case]().eval()
    network.load_state_dict(saved(model, tmp_path), strict=True)
    assert Model.open(tmp_path).describe() == model.describe()


@pytest.mark.parametrize("case", ONE_OF_EACH_FAMILY)
def test_a_trained_model_loads_back_strictly(case, tmp_path):
    network = prepared(case)
    trainer = Trainer(in_whet(case, network, tmp_path), rate=1e-4)
    inputs = images(4, 40, 40)
    with torch.no_grad():
        before = outputs_of(network, inputs)["logits"]
    trainer.accumulate(inputs, before.argmin(1))
    trainer.update()
    trained = Model(create("trainer_snapshot", trainer.handle))
    network.load_state_dict(saved(trained, tmp_path), strict=True)
    with torch.no_grad():
        expected = outputs_of(network, inputs)["logits"]
    assert relative_error(before, expected) > 100 * TOLERANCE
    assert relative_error(Model.open(tmp_path).run(inputs.numpy()), expected) < TOLERANCE


def timm_name(name):
    """For a tensor of transformers' ResNet."""
    kinds = {"convolution": ("conv", 0), "normalization": ("bn", 1)}
    *place, kind, tensor = name.split(".")
    if place[1] == "embedder":
        return f"{kinds[kind][0]}1.{tensor}"
    block = f"layer{int(place[3]) + 1}.{place[5]}"
    if place[6] == "shortcut":
        return f"{block}.downsample.{kinds[kind][1]}.{tensor}"
    return f"{block}.{kinds[kind][0]}{int(place[7]) + 1}.{tensor}"


@pytest.mark.parametrize("head", ["fcn", "deeplabv3"])
@pytest.mark.parametrize(
    ("source", "backbone", "rename"),
    [("timm/resnet18.a1_in1k", "resnet18", str), ("microsoft/resnet-50", "resnet50", timm_name)],
)
def test_a_new_head_keeps_a_pretrained_backbone(source, backbone, rename, head, download, tmp_path):
    directory = download(source)
    assert command("info", directory, "--arch", head)[0]["architecture"] == f"{head}_{backbone}"
    tensors = saved(Model.open(directory, architecture=head.encode()), tmp_path)
    expected = {
        "backbone." + rename(name): tensor
        for name, tensor in load_file(directory / "model.safetensors").items()
        if not name.startswith(("fc.", "classifier.")) and "num_batches" not in name
    }
    assert {name for name in tensors if name.startswith("backbone.")} == set(expected)
    for name, tensor in expected.items():
        assert torch.equal(tensors[name], tensor), name
