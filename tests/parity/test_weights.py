"""Weights as training scripts save them, against the modules that saved them."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from binding import SEGMENT, Model, Trainer, Unsupported, call, command, relative_error
from onnx_support import LIMIT, noise, prepared, runtime
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf
from torch import nn
from torchvision import models

SIDE = 32


def with_timm(name, **settings):
    return timm.create_model(name, **{"num_classes": 3} | settings)


def with_torchvision(name, **replaced):
    """`classifier_3=x` replaces the module classifier.3."""
    network = models.get_model(name, num_classes=3)
    for path, module in replaced.items():
        network.set_submodule(path.replace("_", "."), module)
    return network


def small_vit(**settings):
    return with_timm("vit_tiny_patch16_224", **{"depth": 2, "img_size": SIDE} | settings)


def small_convnext(**settings):
    return with_timm("convnext_tiny", depths=(1, 1, 1, 1), **settings)


def torchvision_convnext():
    widths = [(96, 192), (192, 384), (384, 768), (768, None)]
    return models.ConvNeXt([models.convnext.CNBlockConfig(*x, 1) for x in widths], num_classes=3)


def resnet_config(**settings):
    return transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], **settings
    )


VIT = b"vit_tiny_patch16_224:depth=10%"
CONVNEXT = b"convnext_tiny:depths=1-1-1-1"


def calibrated(network, channels=3):
    if channels == 3:
        return prepared(network, 2 * SIDE)
    hook = network.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
    prepared(network, 2 * SIDE)
    hook.remove()
    return network


def under(prefix, network):
    return {prefix + name: x.clone() for name, x in network.state_dict().items()}


def opened(tensors, directory, **options):
    save_file(tensors, directory / "bare.safetensors")
    return Model.open(directory / "bare.safetensors", **options)


def assert_matches(model, network, shape=(3, SIDE, SIDE), output="logits"):
    batch = noise(2, *shape)
    with torch.no_grad():
        expected = network(torch.from_numpy(batch))
    assert relative_error(expected[0], expected[1]) > 100 * LIMIT
    assert relative_error(model.run(batch, output=output), expected) < LIMIT


@pytest.fixture(scope="module")
def mobile():
    torch.manual_seed(1)
    return calibrated(with_timm("mobilenetv3_small_050"))


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(1)
    return calibrated(with_torchvision("resnet18"))


# ---- Wrappers ----


@pytest.mark.parametrize("prefix", ["model.", "module._orig_mod.net.backbone.", "backbone.", "0."])
def test_any_prefix_and_a_scripts_counters(prefix, mobile, tmp_path):
    extras = {
        "n_averaged": torch.tensor(3),
        "initted": torch.tensor(True),
        "global_step": torch.tensor([7.0]),
        "criterion.weight": torch.ones(3),
        prefix + "loss_fn.pos_weight": torch.ones(3),
    }
    model = opened(under(prefix, mobile) | extras, tmp_path)
    assert_matches(model, mobile)
    model.save(tmp_path / "saved")
    assert load_file(tmp_path / "saved/model.safetensors").keys() == mobile.state_dict().keys()


@pytest.mark.parametrize("name", ["temperature", "mean", "model.gem.p", "model.blocks.0.0.scale"])
def test_a_tensor_that_may_change_the_result_is_named(name, mobile, tmp_path):
    with pytest.raises(RuntimeError, match=name.removeprefix("model.")):
        opened(under("model.", mobile) | {name: torch.tensor([2.0])}, tmp_path)


@pytest.mark.parametrize("prefixes", [("model.", "model_ema.module."), ("", "ema.")])
def test_two_copies_need_a_choice(prefixes, mobile, tmp_path):
    networks = mobile, calibrated(with_timm("mobilenetv3_small_050"))
    tensors = under(prefixes[0], networks[0]) | under(prefixes[1], networks[1])
    with pytest.raises(RuntimeError, match="--prefix") as refusal:
        opened(tensors, tmp_path)
    for prefix, network in zip(prefixes, networks, strict=True):
        assert f"'{prefix}'" in str(refusal.value)
        assert_matches(opened(tensors, tmp_path, prefix=prefix.encode()), network)
    with pytest.raises(RuntimeError, match="starts with 'other.'"):
        opened(tensors, tmp_path, prefix=b"other")


def test_a_teachers_head_beside_its_backbone(tmp_path):
    tensors = {}
    for role in "student", "teacher":
        backbone, head = with_timm("mobilenetv3_small_050", num_classes=0), nn.Linear(1024, 3)
        network = calibrated(nn.Sequential(backbone, head))
        tensors |= under(f"{role}.backbone.", backbone) | under(f"{role}.head.", head)
    with pytest.raises(RuntimeError, match="'student.' and 'teacher.'"):
        opened(tensors, tmp_path)
    assert_matches(opened(tensors, tmp_path, prefix=b"teacher"), network)


def test_a_resnets_children_in_a_sequential(resnet, tmp_path):
    features = nn.Sequential(*list(resnet.children())[:-1])
    tensors = under("features.", features) | under("classifier.", resnet.fc)
    assert_matches(opened(tensors, tmp_path), resnet)


@pytest.mark.parametrize(
    ("kind", "architecture"), [("ViT", VIT), ("Dinov2", b"vit_small_patch14_dinov2:depth=10%")]
)
def test_the_state_dict_of_a_transformers_model(kind, architecture, tmp_path):
    heads = 3 if kind == "ViT" else 6
    config = getattr(transformers, kind + "Config")(
        hidden_size=64 * heads,
        num_attention_heads=heads,
        intermediate_size=256 * heads,
        num_hidden_layers=2,
        image_size=SIDE,
        initializer_range=0.1,
    )
    network = prepared(transformers.AutoModelForImageClassification.from_config(config), 0)
    model = opened(under("model.", network), tmp_path, architecture=architecture)
    assert_matches(model, lambda x: network(x).logits)


# ---- Heads ----


class Pooled(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network(x).pooler_output.flatten(1)


def without_classifier(network):
    network.classifier = nn.Flatten()
    return network


HEADLESS = {
    "densenet": (
        lambda: without_classifier(models.DenseNet(8, (1, 1, 1, 1), 16)),
        b"densenet121:growth=8,depths=1-1-1-1",
    ),
    "transformers' resnet": (lambda: Pooled(transformers.ResNetModel(resnet_config())), None),
    "timm's mobilenet": (lambda: with_timm("mobilenetv3_small_050", num_classes=0), None),
    "torchvision's mobilenet": (
        lambda: with_torchvision("mobilenet_v3_small", classifier=nn.Identity()),
        None,
    ),
    "its hidden layer": (
        lambda: with_torchvision("mobilenet_v3_small", classifier_3=nn.Identity()),
        None,
    ),
    "timm's convnext": (lambda: small_convnext(num_classes=0), CONVNEXT),
    "torchvision's convnext": (lambda: without_classifier(torchvision_convnext()), CONVNEXT),
}


@pytest.mark.parametrize("case", HEADLESS)
def test_a_network_without_a_head_embeds_and_takes_one(case, tmp_path):
    build, architecture = HEADLESS[case]
    network = calibrated(build())
    model = opened(under("", network), tmp_path, architecture=architecture)
    assert model.describe()["task"] == "none"
    assert_matches(model, network, output="embedding")
    adapted = model.adapt(["a", "b"])
    adapted.save(tmp_path / "saved")
    saved = load_file(tmp_path / "saved/model.safetensors").values()
    assert len(saved) >= len(network.state_dict())
    for name, weight in network.named_parameters():
        assert any(torch.equal(weight, x) for x in saved if x.shape == weight.shape), name
    batch = noise(2, 3, SIDE, SIDE)
    assert np.array_equal(Model.open(tmp_path / "saved").run(batch), adapted.run(batch))


HEADS = {
    "after dropout": lambda: with_torchvision(
        "resnet18", fc=nn.Sequential(nn.Dropout(), nn.Linear(512, 3))
    ),
    "without a bias": lambda: with_torchvision("resnet18", fc=nn.Linear(512, 3, bias=False)),
    "for the whole classifier": lambda: with_torchvision(
        "mobilenet_v3_small", classifier=nn.Sequential(nn.Linear(576, 3))
    ),
    "after the hidden layer": lambda: with_torchvision(
        "mobilenet_v3_small", classifier_3=nn.Sequential(nn.Dropout(), nn.Linear(1024, 3))
    ),
}


@pytest.mark.parametrize("case", HEADS)
def test_a_head_of_one_layer_is_followed(case, tmp_path):
    network = calibrated(HEADS[case]())
    model = opened(under("", network), tmp_path)
    assert_matches(model, network)
    model.save(tmp_path / "saved")
    assert_matches(Model.open(tmp_path / "saved"), network)


@pytest.mark.parametrize(
    "layers",
    [
        # The last layer alone would fit the features.
        lambda: [nn.Linear(576, 576), nn.ReLU(), nn.Linear(576, 3)],
        # The family's hidden layer, with another activation.
        lambda: [nn.Linear(576, 1024), nn.ReLU(), nn.Linear(1024, 3)],
        lambda: [nn.BatchNorm1d(576), nn.Linear(576, 3)],
    ],
)
def test_a_head_with_hidden_layers_is_refused_or_left_out(layers, tmp_path):
    tensors = under("", with_torchvision("mobilenet_v3_small", classifier=nn.Sequential(*layers())))
    with pytest.raises(Unsupported, match=r"'classifier\.\d\.weight'.*--head none"):
        opened(tensors, tmp_path)
    assert opened(tensors, tmp_path, head=b"none").describe()["task"] == "none"


def test_a_wrapped_segmenter_with_one_map(tmp_path):
    backbone = models._utils.IntermediateLayerGetter(
        with_timm("resnet18", output_stride=8), {"layer3": "aux", "layer4": "out"}
    )
    head = models.segmentation.fcn.FCNHead
    network = calibrated(models.segmentation.FCN(backbone, head(512, 1), head(256, 1)))
    model = opened(under("model.", network), tmp_path)
    batch = torch.from_numpy(noise(2, 3, SIDE, SIDE))
    with torch.no_grad():
        expected = network(batch)["out"].sigmoid()
    assert relative_error(model.run(batch.numpy(), output="scores")[:, 1:], expected) < LIMIT
    model.adapt(["sound", "defect"], SEGMENT).save(tmp_path / "saved")
    network.load_state_dict(load_file(tmp_path / "saved/model.safetensors"))
    assert Model.open(tmp_path / "saved").describe()["classes"] == ["sound", "defect"]
    assert Trainer(model).accumulate(batch, (expected[:, 0] > 0.5).long()) > 0


# ---- Inputs ----

GREY = {
    "resnet18d": (lambda: with_timm("resnet18d", in_chans=1), None),
    "densenet": (
        lambda: with_timm("densenet121", in_chans=1, growth_rate=8, block_config=(1,) * 4),
        b"densenet121:growth=8,depths=1-1-1-1",
    ),
    "mobilenet": (
        lambda: with_torchvision(
            "mobilenet_v3_small", features_0_0=nn.Conv2d(1, 16, 3, 2, 1, bias=False)
        ),
        None,
    ),
    "convnext": (lambda: small_convnext(in_chans=1), CONVNEXT),
    "vit": (lambda: small_vit(in_chans=1), VIT),
}


@pytest.mark.parametrize("case", GREY)
def test_one_input_channel(case, tmp_path):
    build, architecture = GREY[case]
    network = calibrated(build(), channels=1)
    model = opened(under("", network), tmp_path, architecture=architecture)
    assert model.describe()["preprocessing"]["channels"] == "grey"
    assert_matches(model, network, (1, SIDE, SIDE))


def test_a_grey_model_trains_and_returns_to_timm(tmp_path):
    network = calibrated(with_timm("mobilenetv3_small_050", in_chans=1), channels=1)
    save_for_hf(network, tmp_path, safe_serialization=True)
    tuned = tmp_path / "tuned"
    command("finetune", tmp_path, "synthetic:8,2", "-o", tuned, "--epochs", 1, "--size", SIDE)
    reloaded = timm.create_model(f"local-dir:{tuned}", pretrained=True).eval()
    assert not torch.equal(reloaded.conv_stem.weight, network.conv_stem.weight)
    model, batch = Model.open(tuned), noise(2, 1, SIDE, SIDE)
    call("model_export", model.handle, tmp_path / "tuned.onnx")
    with torch.no_grad():
        expected = reloaded(torch.from_numpy(batch))
    assert relative_error(model.run(batch), expected) < LIMIT
    assert relative_error(runtime(tmp_path / "tuned.onnx")(batch)[0], expected) < LIMIT


def test_a_vit_of_another_size(tmp_path):
    network = prepared(small_vit(img_size=48), 0)
    model = opened(under("", network), tmp_path, architecture=VIT)
    assert model.describe()["preprocessing"]["width"] == 48
    assert_matches(model, network, (3, 48, 48))


def test_a_vit_that_is_not_square(tmp_path):
    network = prepared(small_vit(img_size=(32, 48)), 0)
    with pytest.raises(Unsupported, match="grid=WxH"):
        opened(under("", network), tmp_path, architecture=VIT)
    model = opened(under("", network), tmp_path, architecture=VIT + b",grid=3x2")
    assert_matches(model, network, (3, 32, 48))


def test_a_config_tells_a_grid_from_a_square_of_as_many_patches(tmp_path):
    network = prepared(with_timm("vit_tiny_patch16_224", img_size=(16, 64)), 0)
    save_for_hf(network, tmp_path, safe_serialization=True)
    Model.open(tmp_path).save(tmp_path / "saved")
    assert_matches(Model.open(tmp_path / "saved"), network, (3, 16, 64))


def test_tensors_that_a_tf_variant_shares_come_with_a_warning(tmp_path):
    tensors = under("", with_timm("tf_mobilenetv3_small_075"))
    assert "tf_" in opened(tensors, tmp_path).describe()["warning"]
    named = opened(tensors, tmp_path, architecture=b"mobilenetv3_small_075")
    assert named.describe()["warning"] is None


# ---- Shards ----


def test_shards(tmp_path):
    network = calibrated(transformers.ResNetForImageClassification(resnet_config(num_labels=3)))
    network.save_pretrained(tmp_path / "net", max_shard_size="20MB")
    index = tmp_path / "net/model.safetensors.index.json"
    assert_matches(Model.open(index.parent), lambda x: network(x).logits)

    places = json.loads(index.read_text())["weight_map"]
    first, last = min(places.values()), max(places.values())
    assert first != last
    for message, changed in (
        ("inside the model's directory", {k: f"../net/{v}" for k, v in places.items()}),
        ("inside the model's directory", {k: str(index.parent / v) for k, v in places.items()}),
        ("does not put there", dict(list(places.items())[1:])),
        ("'other' is missing", {"other": first} | places),
        ("cannot open", {k: v.replace(last, "gone") for k, v in places.items()}),
    ):
        index.write_text(json.dumps({"weight_map": changed}))
        with pytest.raises(RuntimeError, match=message):
            Model.open(index)
