"""The peers' side of bench/cpu.py, which says how the two talk.

Each engine imports only its own package, so that its resident memory is its own.
"""

import argparse
import contextlib
import io
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

Step = Callable[[], object]


def images(shape: list[int]) -> np.ndarray:
    return np.random.default_rng(0).uniform(-2, 2, shape).astype(np.float32)


def export(arguments: argparse.Namespace) -> None:
    import timm
    import torch
    import torchvision

    name = arguments.model.removeprefix("timm/")
    if name == arguments.model:
        network = torchvision.models.get_model(name).eval()
    else:
        options: dict[str, Any] = {"img_size": 224} if "dinov2" in name else {}
        network = timm.create_model(name, **options).eval()
    # Without statistics that suit the random weights, late layers would compute with denormals.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.train()
    network(torch.from_numpy(images([4, 3, 224, 224])))
    network.eval()
    example = torch.from_numpy(images(arguments.shape))
    torch.onnx.export(
        network,
        (example,),
        arguments.onnx,
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def quantize_for_onnx_runtime(source: Path, shape: list[int]) -> bytes:
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    feeds = [{model.graph.input[0].name: images([1, *shape[1:]])}]
    reader = SimpleNamespace(get_next=lambda: feeds.pop() if feeds else None)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "model.onnx"
        onnx.save(onnx.version_converter.convert_version(model, 17), file)
        quantization.quant_pre_process(file, file, skip_symbolic_shape=True)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(file, file, reader, per_channel=True, activation_type=unsigned)
        return file.read_bytes()


def onnx_runtime(arguments: argparse.Namespace) -> Step:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = arguments.threads
    options.add_free_dimension_override_by_name("batch", arguments.shape[0])
    model = arguments.onnx
    if arguments.precision == "int8":
        model = quantize_for_onnx_runtime(model, arguments.shape)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    declared = session.get_inputs()[0]
    x = images(arguments.shape)
    feed = {declared.name: x.astype(np.float16) if "float16" in declared.type else x}
    return lambda: session.run(None, feed)


def open_vino(arguments: argparse.Namespace) -> Step:
    # Its converter is not needed, and reports its use over the network when it is imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    x = images(arguments.shape)
    model = core.read_model(arguments.onnx)
    model.reshape(list(x.shape))
    if arguments.precision == "int8":
        os.environ["NNCF_CI"] = "1"  # which stops its reports likewise
        with contextlib.redirect_stdout(io.StringIO()):
            import nncf

            model = nncf.quantize(model, nncf.Dataset([x]), subset_size=1)
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": arguments.threads,
        "INFERENCE_PRECISION_HINT": arguments.precision.replace("int8", "f32"),
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)


def pytorch(arguments: argparse.Namespace) -> Step:
    import torch
    import torchvision

    torch.set_num_threads(arguments.threads)
    network = torchvision.models.get_model(arguments.model).to(memory_format=torch.channels_last)
    x = torch.from_numpy(images(arguments.shape)).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (arguments.shape[0],))
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, 0.9, weight_decay=1e-4, fused=True)
    forward = torch.compile(network) if arguments.engine == "compile" else network

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=arguments.precision == "bf16"):
            loss = torch.nn.functional.cross_entropy(forward(x), labels)
        loss.backward()
        optimizer.step()

    return step


ENGINES = {"onnxruntime": onnx_runtime, "openvino": open_vino, "eager": pytorch, "compile": pytorch}


def serve(step: Step) -> None:
    for line in sys.stdin:
        end = time.perf_counter() + float(line)
        times: list[float] = []
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            step()
            times.append(1e3 * (time.perf_counter() - start))
        print(*times, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["export", *ENGINES])
    parser.add_argument("model")
    parser.add_argument("onnx", type=Path)
    parser.add_argument("--shape", type=int, nargs=4, default=[1, 3, 224, 224])
    parser.add_argument("--precision", default="f32")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.engine == "export":
        export(arguments)
    else:
        serve(ENGINES[arguments.engine](arguments))


if __name__ == "__main__":
    main()
