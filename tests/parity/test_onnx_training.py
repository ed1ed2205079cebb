"""Gradients, new heads and export of imported models, and export of the built-in ones."""

import json

import numpy as np
import onnx
import pytest
import timm
import torch
import torch.nn.functional as F
from binding import (
    CLASSIFY,
    MULTI_LABEL,
    SEGMENT,
    Graph,
    Model,
    Trainer,
    call,
    command,
    relative_error,
    sized,
)
from onnx_support import EXPORTERS, LIMIT, export, noise, prepared, runtime, worst_error
from torch import nn


def exported(model, path):
    call("model_export", model.handle, path)
    onnx.checker.check_model(path, full_check=True)
    return runtime(path)


class Smooth(nn.Module):
    """The operators that the built-in models lack. None has a corner for a rounding to cross."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")
        self.up = nn.ConvTranspose2d(4, 8, 3, 2, 1, 1, groups=2, bias=False)
        self.instance = nn.InstanceNorm2d(8, affine=True)
        self.group = nn.GroupNorm(2, 8)
        self.volume = nn.Conv3d(2, 2, 3, (2, 1, 1), 1)
        self.line = nn.Conv1d(4, 8, 3, 4)
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True)
        self.fc = nn.Linear(8, 5)

    def forward(self, x):
        x = F.elu(self.instance(self.up(F.mish(self.stem(x)))))
        x = F.interpolate(self.group(x + x.flip(2) ** 2), (7, 9), mode="bicubic")
        x = F.pad(x[:, :, ::2], (1, 0, 2, 0), value=0.5)
        x = self.volume(x.reshape(-1, 2, 4, 6, 10)).reshape(-1, 4, 60)
        x = F.normalize(self.line(F.softplus(x)), dim=1).transpose(1, 2)
        x = self.block(torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1))
        return self.fc(x[:, 0] + x.cumsum(2).logsumexp(1))


def test_gradients_match_pytorch(tmp_path):
    network = prepared(Smooth(), 0)
    batch, labels = torch.from_numpy(noise(3, 3, 6, 6)), torch.tensor([4, 0, 2])
    path = export(network, batch[:1], tmp_path / "model.onnx", do_constant_folding=False)
    loss = F.cross_entropy(network.double()(batch.double()), labels)
    loss.backward()
    model = Model.open(path)
    trained = {tensor["name"] for tensor in model.describe()["tensors"] if tensor["trainable"]}
    assert trained >= set(dict(network.named_parameters()))
    trainer = Trainer(model)
    assert relative_error(trainer.accumulate(batch, labels), loss) < LIMIT
    for name, weight in network.named_parameters():
        assert relative_error(trainer.read(name, weight, True), weight.grad) < LIMIT, name


# The input without its batch, the task, and the first output after a head for 3 classes.
HEADS = {
    "mnist-cntk": ((1, 28, 28), CLASSIFY, (3,)),
    "squeezenet-fp16": ((3, 224, 224), CLASSIFY, (3, 1, 1)),
    "textdir-cls-paddle": ((3, 48, 100), MULTI_LABEL, (3,)),
    "deeplabv3-tf2onnx": ((257, 257, 3), SEGMENT, (257, 257, 3)),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_new_head_keeps_the_form_of_the_output(name, data, tmp_path):
    shape, task, output = HEADS[name]
    model = Model.open(data / f"onnx/{name}.onnx").adapt(["a", "b", "c"], task)
    batch = noise(2, *shape)
    expected = exported(model, tmp_path / "model.onnx")(batch)
    assert expected[0].shape == (2, *output)
    assert worst_error(model.outputs(batch), expected) < LIMIT
    if task == MULTI_LABEL:
        scores = 1 / (1 + np.exp(-model.run(batch)))
        assert relative_error(expected[0], scores) < LIMIT


def test_an_extended_head_keeps_what_it_knew(data):
    model = Model.open(data / "onnx/mnist-cntk.onnx")
    batch = 50 * noise(2, 1, 28, 28)
    logits = model.adapt(["7", "other"], head=2).run(batch)
    assert logits.shape == (2, 11)
    assert relative_error(logits[:, :10], model.run(batch)) < 1e-6


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_head_can_be_named(exporter, tmp_path):
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.fc = nn.Conv2d(3, 6, 3), nn.Linear(6, 4)

        def forward(self, x):
            return self.fc(self.body(x).tanh().mean((2, 3))).atan().softmax(1)

    batch = noise(2, 3, 8, 8)
    network = Twice().eval()
    path = export(network, batch[:1], tmp_path / "model.onnx", exporter)
    with pytest.raises(RuntimeError, match="Atan"):
        Model.open(path)
    with pytest.raises(RuntimeError, match="no node, value or layer is named 'nothing'"):
        Model.open(path, head=b"nothing")
    features = network.body(torch.from_numpy(batch)).tanh()
    logits = Model.open(path, head=b"fc").run(batch)
    assert relative_error(logits, network.fc(features.mean((2, 3)))) < LIMIT

    tanh = next(node.name for node in onnx.load(path).graph.node if node.op_type == "Tanh")
    for task, shape in (CLASSIFY, (2, 3)), (SEGMENT, (2, 3, 8, 8)):
        model = Model.open(path, head=tanh.encode()).adapt(["a", "b", "c"], task)
        assert model.run(batch).shape == shape
        expected = exported(model, tmp_path / "new.onnx")(batch)
        assert worst_error(model.outputs(batch), expected) < LIMIT


def test_a_default_export_fine_tunes_resumes_and_exports(download, data, tmp_path):
    source = download("timm/resnet18.a1_in1k")
    network = timm.create_model(f"local-dir:{source}", pretrained=True).eval()
    path = export(network, noise(1, 3, 224, 224), tmp_path / "resnet18.onnx", "dynamo")
    tuned, final = tmp_path / "tuned", tmp_path / "tuned.onnx"
    start = "finetune", path, data / "flowers", "-o", tuned, "--size", 96
    command(*start, "--epochs", 2, "--mean", "124,116,104")
    lines = command(*start, "--epochs", 3, "--resume")
    # Chance is 0.2.
    assert [line["epoch"] for line in lines] == [3]
    assert lines[0]["top1"] > 0.6

    command("export", tuned, "-o", final)
    onnx.checker.check_model(final, full_check=True)
    metadata = {entry.key: entry.value for entry in onnx.load(final).metadata_props}
    assert json.loads(metadata["labels"])[4] == "tulips"
    assert json.loads(metadata["preprocessing"])["mean"] == [124, 116, 104]
    batch = noise(3, 3, 96, 96)
    assert worst_error(Model.open(tuned).outputs(batch), runtime(final)(batch)) < LIMIT
    scores = [command("eval", model, data / "flowers")[0]["loss"] for model in (tuned, final)]
    assert scores[0] == scores[1]


WEIGHTED = "conv", "linear", "batch_norm", "layer_norm"
BUILT_IN = [
    "resnet50d:depths=1-1-1-1,width=25%",
    "densenet121:depths=2-2-2-2",
    "mobilenet_v2:depth=30%",
    "mobilenet_v3_small",
    "efficientnet_b0:depth=30%",
    "deeplabv3_resnet18",
    "convnext_tiny:depths=1-1-1-1,width=25%",
    "vit_small_patch14_dinov2:depth=10%,width=30%",
]


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_models_export_for_any_batch_and_size(name, tmp_path):
    model = Model.open(name)
    random = np.random.default_rng(0)
    for tensor in model.describe()["tensors"]:
        if len(tensor["shape"]) == 1:
            # Small variances keep the input from fading in the networks whose activations halve it.
            ranges = {"bias": (-0.25, 0.25), "running_mean": (-0.1, 0.1), "running_var": (0.1, 0.3)}
            low, high = ranges.get(tensor["name"].split(".")[-1], (0.5, 1))
            values = random.uniform(low, high, tensor["shape"]).astype("f")
            call("model_write", model.handle, tensor["name"], values, values.size)
    run = exported(model, tmp_path / "model.onnx")
    again = Model.open(tmp_path / "model.onnx")
    nodes = [node.name for node in onnx.load(tmp_path / "model.onnx").graph.node if node.name]
    layers = {layer["name"] for layer in model.describe()["layers"] if layer["op"] in WEIGHTED}
    layers = {layer for layer in layers if not layer.startswith("aux_")}
    assert layers and layers <= set(nodes) and len(nodes) == len(set(nodes))
    assert layers <= {layer["name"] for layer in again.describe()["layers"]}
    for batch in 4 * noise(2, 3, 70, 45), 4 * noise(3, 3, 32, 64):
        expected = run(batch)[0]
        assert relative_error(expected[0], expected[1]) > 100 * LIMIT
        assert relative_error(model.run(batch), expected) < LIMIT
        assert relative_error(again.run(batch), expected) < LIMIT


def test_a_graph_of_your_own_exports(tmp_path):
    graph = Graph()
    x = graph.input((-1, 3, 6, 5))
    axes = np.array([2], np.int32)
    y = graph.resize(graph.abs(x), sized("resizing", mode=1, size=(9, 0), scale=(0, 2)))
    y = graph.matmul(graph.softmax(graph.sqrt(y), 1), graph.weight("w", torch.randn(10, 4)))
    y = graph.maximum(graph.sum(y, 1, axes, False), graph.max(graph.exp(y), 1, axes, False))
    call("graph_status", graph.handle)
    model = graph.model(graph.top_k(graph.log(y), 2, 2, None))
    batch = noise(2, 3, 6, 5)
    assert worst_error(model.outputs(batch), exported(model, tmp_path / "own.onnx")(batch)) < LIMIT
    call("model_save", model.handle, tmp_path)
    assert worst_error(Model.open(tmp_path).outputs(batch), model.outputs(batch)) < LIMIT
