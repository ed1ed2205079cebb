"""What the reference's operators mean, against PyTorch. The C tests hold every backend to them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from binding import Graph, relative_error, sized


def window(size=1, stride=1, padding=0, **fields):
    return sized("window", size, stride, padding, **fields)


def ints(*values):
    return np.array(values, np.int32)


FILTERS = torch.randn(4, 3, 3, 2, generator=torch.Generator().manual_seed(1))
ROW = torch.linspace(0.5, 2, 8)

CASES = {
    "conv with everything": (
        lambda g, x: g.conv(
            x,
            g.weight("w", FILTERS),
            g.weight("b", ROW[:4]),
            window(1, 2, groups=2, dilation=(2, 1), pad_before=(2, 0), pad_after=(1, 1)),
        ),
        lambda x: F.conv2d(F.pad(x, (0, 1, 2, 1)), FILTERS, ROW[:4], 2, 0, (2, 1), 2),
    ),
    "max pool": (
        lambda g, x: g.max_pool(x, window(3, 2, 1, ceil_mode=True, dilation=(2, 1))),
        lambda x: F.max_pool2d(x, 3, 2, 1, (2, 1), ceil_mode=True),
    ),
    "average pool": (
        lambda g, x: g.average_pool(x, window(3, 2, 1, ceil_mode=True)),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    ),
    "average pool counting padding": (
        lambda g, x: g.average_pool(x, window(3, 2, 1, ceil_mode=True, count_padding=True)),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    ),
    "sum": (lambda g, x: g.sum(x, 2, ints(0, -1), True), lambda x: x.sum((0, -1), keepdim=True)),
    "max": (lambda g, x: g.max(x, 2, ints(1, 2), False), lambda x: x.amax((1, 2))),
    "argmax": (lambda g, x: g.argmax(x, 1), lambda x: x.argmax(1)),
    "top k": (lambda g, x: g.top_k(x, 2, 3, None), lambda x: x.topk(3, 2).values),
    "softmax": (lambda g, x: g.softmax(x, 1), lambda x: x.softmax(1)),
    "views": (
        lambda g, x: g.reshape(g.transpose(x, 4, ints(2, 0, 3, 1)), 2, np.array([0, -1])),
        lambda x: x.permute(2, 0, 3, 1).flatten(1),
    ),
    "log": (lambda g, x: g.log(g.abs(x)), lambda x: x.abs().log()),
    "sqrt": (lambda g, x: g.sqrt(g.exp(g.negate(x))), lambda x: (-x).exp().sqrt()),
    "sigmoid": (lambda g, x: g.sigmoid(x), torch.sigmoid),
    "silu": (lambda g, x: g.silu(x), F.silu),
    "hard swish": (lambda g, x: g.hard_swish(g.add(x, x)), lambda x: F.hardswish(2 * x)),
    "hard sigmoid": (lambda g, x: g.hard_sigmoid(g.add(x, x)), lambda x: F.hardsigmoid(2 * x)),
    "clamp": (lambda g, x: g.clamp(x, -0.5, 1.0), lambda x: x.clamp(-0.5, 1)),
    "concat": (
        lambda g, x: g.concat(3, np.array([x.value, g.exp(x).value, x.value], np.uintp), -2),
        lambda x: torch.cat([x, x.exp(), x], -2),
    ),
    "bilinear": (
        lambda g, x: g.resize(x, sized("resizing", size=(23, 5))),
        lambda x: F.interpolate(x, (23, 5), mode="bilinear"),
    ),
    "bilinear with corners aligned": (
        lambda g, x: g.resize(x, sized("resizing", scale=(0.5, 2.3), align_corners=True)),
        lambda x: F.interpolate(x, None, (0.5, 2.3), "bilinear", align_corners=True),
    ),
    "nearest": (
        lambda g, x: g.resize(x, sized("resizing", mode=1, scale=(1.7, 0.6))),
        lambda x: F.interpolate(x, None, (1.7, 0.6)),
    ),
}
for binary in "add", "subtract", "multiply", "divide", "maximum", "minimum":
    CASES[binary] = (
        lambda g, x, name=binary: getattr(g, name)(x, g.weight("row", ROW)),
        lambda x, name=binary: getattr(torch, name)(x, ROW),
    )


@pytest.mark.parametrize("name", CASES)
def test_the_reference_computes_what_pytorch_does(name):
    build, expected = CASES[name]
    x = torch.randn(2, 6, 9, 8)
    graph = Graph()
    model = graph.model(build(graph, graph.input(x.shape)))
    assert relative_error(model.run(x.numpy(), "ref"), expected(x)) < 1e-6
