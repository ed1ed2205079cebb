"""The operators of detectors and text readers, against ONNX Runtime and PyTorch's gradients."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from binding import DEVICE, Model, Trainer, Unsupported, relative_error
from onnx_support import EXPORTERS, LIMIT, export, noise, runtime, worst_error
from test_set_prediction import detr, randomised
from torch import nn
from user_files import run

pytestmark = pytest.mark.usefixtures("in_scratch")


class Net(nn.Module):
    """A convolution, whose result goes through `ending`."""

    def __init__(self, ending, classes=0):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, 1, 1)
        self.lstm = nn.LSTM(8, 6, 2, bidirectional=True)
        self.head = nn.LazyLinear(classes) if classes else None
        self.ending = ending

    def forward(self, x):
        y = self.ending(self, self.conv(x))
        return self.head(y.flatten(1)) if self.head else y


def sampled(mode, padding, corners):
    return lambda _, y: F.grid_sample(
        y, 2 * y[:, :2, :5].permute(0, 2, 3, 1), mode, padding, corners
    )


def picked(_, y):
    rows = y.flatten(2).transpose(1, 2)
    best = rows[..., 4:].amax(-1).topk(10)[1]
    return rows.gather(1, best[..., None].expand(-1, -1, 8))


def scattered(_, y):
    rows = y.flatten(2)
    best = rows.topk(4)[1]
    return rows.scatter(2, best, rows[..., :4] * 3).scatter_add(2, best // 2, rows[..., 4:8])


def indexed(_, y):
    rows = y.flatten(2)
    return rows[torch.arange(len(y))[:, None], rows.sum(2).topk(3)[1]]


def pooled(ratio, aligned):
    regions = torch.tensor(
        [[0, 1.5, 2, 20, 14], [1, -6, 3, 9.3, 30], [1, 4, 4, 5, 5], [0, 0, 0, 31, 23]]
    )
    return lambda _, y: torchvision.ops.roi_align(y, regions, (3, 2), 0.5, ratio, aligned).reshape(
        2, -1
    )


ENDINGS = {
    "bilinear": sampled("bilinear", "zeros", False),
    "bilinear, reflected": sampled("bilinear", "reflection", True),
    "bicubic": sampled("bicubic", "border", False),
    "nearest": sampled("nearest", "reflection", False),
    "gather": picked,
    "scatter": scattered,
    "tuples": indexed,
    "regions": pooled(2, True),
    "regions, a point a pixel": pooled(-1, False),
    "einsum": lambda _, y: torch.einsum("nchw,ndh,nd->nwc", y, y[..., 0], y[..., 1, 1]),
    "diagonal": lambda _, y: torch.einsum("...ii,...j->...ji", y[..., :4, :4], y[..., 0, :3]),
    "lstm": lambda net, y: net.lstm(y.mean(2).permute(2, 0, 1))[0].transpose(0, 1),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_results_and_gradients(name):
    network, x = Net(ENDINGS[name], 3).eval(), torch.as_tensor(noise(2, 3, 12, 16))
    labels = torch.tensor([2, 0], dtype=torch.int32)
    F.cross_entropy(network(x), labels.long()).backward()
    model = Model.open(export(network, x, "net.onnx", opset_version=17))
    assert worst_error(model.outputs(x.numpy()), runtime("net.onnx")(x.numpy())) < LIMIT
    trainer, weight = Trainer(model), network.conv.weight
    trainer.accumulate(x, labels)
    assert relative_error(trainer.read("conv.weight", weight, gradient=True), weight.grad) < LIMIT


def counted(_, y):
    place = y.flatten(2).argmax(2) * 40_009 - 3_000_000
    quotient = torch.div(place, 3, rounding_mode="trunc")
    return torch.stack(
        [place % 7, place % -1013, quotient, place // 16 + 1, place.abs().cumsum(1) * 0 - place], -1
    )


@pytest.mark.parametrize(("device", "precision"), [(DEVICE, "f32"), ("ref", "bf16")])
def test_integers_are_exact_until_they_pass_two_to_the_24(device, precision):
    np.save("x.npy", x := noise(1, 3, 12, 12).round())
    network = Net(lambda net, y: counted(net, y[:, :2])).eval()
    with torch.no_grad():
        network.conv.weight.mul_(6).round_()
        network.conv.bias.zero_()
    path = export(network, x, "net.onnx")
    run("run", path, "-i", "x.npy", "-o", "out", "--precision", precision, "--device", device)
    assert np.array_equal(np.load("out/0.npy"), runtime("net.onnx")(x)[0])
    network.ending = lambda _, y: (y.flatten(1).argmax(1) + 5000) * 5001
    assert Model.open(export(network, x, "net.onnx")).outputs(x)[0] == -(2**31)


def suppressed(threshold, most=None):
    def ending(_, y):
        rows = y.flatten(2)[0].T
        boxes = torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4].exp()], 1)
        kept = torchvision.ops.nms(boxes, rows[:, 4], threshold)[:most]
        return boxes[kept] * 2, torch.stack([rows[kept, 4], rows[kept, 5]]), kept

    return ending


@pytest.mark.parametrize("most", [None, 3, 150])
def test_outputs_end_with_the_last_box_that_a_suppression_kept(most):
    x = noise(1, 3, 12, 16)
    path = export(Net(suppressed(0.3, most)).eval(), x, "net.onnx")
    expected = runtime(path)(x)
    assert 3 <= len(expected[2]) < 150
    assert worst_error(Model.open(path).outputs(x)[:3], expected) < LIMIT


@pytest.mark.parametrize(
    "ending", [lambda kept: kept.float().mean(), lambda kept: kept * kept.shape[0]]
)
def test_what_needs_the_number_of_kept_boxes_is_refused(ending):
    network = Net(lambda net, y: ending(suppressed(0.3)(net, y)[2])).eval()
    with pytest.raises(Unsupported, match="suppression kept"):
        Model.open(export(network, noise(1, 3, 12, 16), "net.onnx"))


@pytest.mark.parametrize(
    ("name", "value", "keeps_operand"),
    [("starts", 0, False), ("starts", 1, True), ("ends", -1, True)],
)
def test_a_slice_of_the_kept_boxes_that_mixes_two_opsets_is_refused(name, value, keeps_operand):
    network = Net(suppressed(0.3, 3)).eval()
    proto = onnx.load(export(network, noise(1, 3, 12, 16), "net.onnx"))
    last = [node for node in proto.graph.node if node.op_type == "Slice"][-1]
    if not keeps_operand:
        last.input[1] = ""
    last.attribute.append(onnx.helper.make_attribute(name, [value]))
    with pytest.raises(Unsupported, match="suppression kept"):
        Model.of_onnx(proto)


def rt_detr():
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[16, 24, 32, 48], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    sizes = {
        "d_model": 32,
        "encoder_hidden_dim": 32,
        "encoder_ffn_dim": 48,
        "decoder_ffn_dim": 40,
        "num_queries": 20,
    }
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[24, 32, 48],
        decoder_in_channels=[32] * 3,
        decoder_layers=2,
        **sizes,
    )
    return transformers.RTDetrForObjectDetection(config)


class Boxes(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = randomised(network)

    def forward(self, x):
        given = self.network(pixel_values=x)
        return given.logits, given.pred_boxes


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("build", [detr, rt_detr])
def test_detection_transformers(build, exporter):
    x = noise(1, 3, 96, 128)
    path = export(Boxes(build()).eval(), x, "net.onnx", exporter)
    assert worst_error(Model.open(path).outputs(x), runtime(path)(x)) < LIMIT
