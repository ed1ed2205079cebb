"""What the ONNX tests share."""

import warnings

import numpy as np
import onnxruntime
import torch
from binding import relative_error

# The limit that the project sets for f32. Correct runs give about 1e-6.
LIMIT = 1e-4
EXPORTERS = {"torchscript": False, "dynamo": True}


def runtime(source):
    """ONNX Runtime, as a function from arrays to a list of them."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    model = source.SerializeToString() if hasattr(source, "graph") else str(source)
    session = onnxruntime.InferenceSession(model, options)
    types = {"tensor(float16)": np.float16, "tensor(uint8)": np.uint8}

    def run(*arrays):
        pairs = zip(session.get_inputs(), arrays, strict=True)
        return session.run(None, {i.name: a.astype(types.get(i.type, "f")) for i, a in pairs})

    return run


def one_by_one(run, batch):
    """What a graph with a batch of 1 gives for each sample, joined."""
    return [np.concatenate(parts) for parts in zip(*(run(x[None]) for x in batch), strict=True)]


def worst_error(got, expected):
    return max(relative_error(a, b) for a, b in zip(got, expected, strict=True))


def noise(*shape, seed=0):
    """Normal noise, with another gain and offset for each sample."""
    random = np.random.default_rng(seed)
    gains = np.linspace(0.6, 1.5, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    offsets = random.normal(0, 0.5, shape[:2] + (1,) * (len(shape) - 2))
    return (random.normal(size=shape) * gains + offsets).astype("f")


def prepared(network, side):
    """Random heads, biases and scales, and BatchNorm's statistics from data."""
    with torch.no_grad():
        for name, tensor in network.named_parameters():
            if any(word in name for word in ("layer_scale", "gamma", "lambda")):
                tensor.uniform_(0.2, 0.6)
            elif tensor.ndim == 1:
                tensor.add_(0.1 * torch.randn_like(tensor))
            elif not tensor.any():
                tensor.normal_(0, tensor.shape[-1] ** -0.5)
        norms = [m for m in network.eval().modules() if isinstance(m, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.train().momentum = 1.0
        if norms:
            network(torch.from_numpy(noise(8, 3, side, side, seed=1)))
    return network.eval()


def export(network, example, path, exporter="torchscript", **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments = (torch.as_tensor(example),)
        torch.onnx.export(
            network, arguments, str(path), dynamo=EXPORTERS[exporter], verbose=False, **options
        )
    return path
