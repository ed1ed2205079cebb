"""One case of bench/gpu.py: compiles it, waits for the GPU, then times each peer and whet."""

import copy
import functools
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dfine_peer
import torch
import torch.nn.functional as F
import torchvision
from gpu import CASES, LOWER_BOUND, SECONDS, Case, Workshop
from torch._functorch import config as autograd_config
from torch._inductor import config as inductor_config
from torch._inductor.compile_fx import compile_fx
from torch.nn.utils.fusion import fuse_conv_bn_eval

Step = Callable[[], object]
ROUNDS = 7


def milliseconds(step: Step) -> float:
    """The median over rounds of queued steps, as `whet bench` takes it."""

    def time_round(count: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    time_round(2)
    count = max(2, int(SECONDS / ROUNDS / time_round(2)))
    return 1e3 * statistics.median(time_round(count) for _ in range(ROUNDS))


def captured(step: Step, pool: Any = None) -> Step:
    """The step must have run before, on the current stream."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool, stream=torch.cuda.current_stream()):
        step()
    return graph.replay


def compiled(function: Callable[[], Any], take_gpu: Step) -> Callable[[], Any]:
    """torch.compile, with the GPU taken between compiling and the first run, which autotunes."""

    def backend(graph: Any, inputs: Any) -> Callable[..., Any]:
        run: Any = compile_fx(graph, inputs)

        def on_gpu(*arguments: Any) -> Any:
            take_gpu()
            return run(*arguments)

        return on_gpu

    return torch.compile(function, backend=backend, fullgraph=True)


def build(case: Case) -> Any:
    if case.architecture in dfine_peer.SIZES:
        return dfine_peer.build(case.architecture)
    if case.architecture.startswith("vit"):
        import timm

        return timm.create_model(case.architecture, img_size=case.size, num_classes=1000)
    options = {"weights_backbone": None, "aux_loss": True} if "fcn" in case.architecture else {}
    return torchvision.models.get_model(case.architecture, **options)


def time_training(case: Case, network: Any, images: Any, take_gpu: Step) -> dict[str, float]:
    segments = "fcn" in case.architecture
    shape = (case.batch, case.size, case.size) if segments else (case.batch,)
    labels = torch.randint(21 if segments else 1000, shape, device="cuda")
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, 0.9, weight_decay=1e-4, fused=True)
    scaler = torch.amp.GradScaler()

    def loss() -> Any:
        with torch.autocast("cuda", cache_enabled=False):
            y = network(images)
            if segments:
                return F.cross_entropy(y["out"], labels) + 0.5 * F.cross_entropy(y["aux"], labels)
            return F.cross_entropy(y, labels)

    def step(forward: Callable[[], Any]) -> None:
        optimizer.zero_grad()
        scaler.scale(forward()).backward()
        scaler.step(optimizer)
        scaler.update()

    fast = functools.partial(step, compiled(loss, take_gpu))
    times = {"compile": milliseconds(fast), "eager": milliseconds(functools.partial(step, loss))}
    return times | {"compile + graph": milliseconds(captured(fast))}


def time_set_prediction(case: Case, network: Any, images: Any, take_gpu: Step) -> dict[str, float]:
    """The loss matches on the host, so it runs eagerly between two CUDA graphs."""
    labels = dfine_peer.draw_labels(images)
    optimizer = torch.optim.SGD(network.parameters(), 1e-9, 0.9, weight_decay=1e-4, fused=True)
    # If the first step overflows, fused SGD would go on from momenta that it never set.
    for weight in network.parameters():
        optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    scaler = torch.amp.GradScaler()
    sets: list[Any] = []
    gradients: list[Any] = []

    def forward(predict: Callable[[], Any]) -> None:
        optimizer.zero_grad()
        sets[:] = predict()

    def loss() -> None:
        leaves = [x.detach().requires_grad_(x.requires_grad) for x in sets]
        scaler.scale(dfine_peer.match_and_score(network, leaves, labels)).backward()
        found = [leaf.grad for leaf in leaves if leaf.requires_grad]
        gradients[:] = gradients or found
        torch._foreach_copy_(gradients, found)

    def backward() -> None:
        torch.autograd.backward([x for x in sets if x.requires_grad], gradients)
        scaler.step(optimizer)
        scaler.update()

    def in_turn(*parts: Step) -> float:
        return milliseconds(lambda: [part() for part in parts])

    eager = functools.partial(dfine_peer.predict_sets, network, images)
    fast = functools.partial(forward, compiled(eager, take_gpu))
    times = {"compile": in_turn(fast, loss, backward)}
    times["eager"] = in_turn(functools.partial(forward, eager), loss, backward)
    pool = torch.cuda.graph_pool_handle()
    sets.clear()
    first, last = captured(fast, pool), captured(backward, pool)
    return times | {
        "compile + graph": in_turn(first, loss, last),
        LOWER_BOUND: in_turn(first, last),
    }


def with_cudnn_fusions(network: Any, images: Any) -> Step:
    """A bottleneck ResNet as cuDNN's convolution + bias + residual + ReLU calls."""

    def folded(conv: Any, norm: Any) -> Any:
        return fuse_conv_bn_eval(conv, norm).to(memory_format=torch.channels_last)

    def geometry(conv: Any) -> tuple[Any, Any, Any, int]:
        return conv.stride, conv.padding, conv.dilation, 1

    def conv_relu(conv: Any, x: Any) -> Any:
        return torch.cudnn_convolution_relu(x, conv.weight, conv.bias, *geometry(conv))

    stem = folded(network.conv1, network.bn1)
    blocks = [
        [folded(b.conv1, b.bn1), folded(b.conv2, b.bn2), folded(b.conv3, b.bn3)]
        + [folded(*b.downsample) if b.downsample else None]
        for b in [*network.layer1, *network.layer2, *network.layer3, *network.layer4]
    ]
    for *_, last, shortcut in blocks:
        if shortcut:
            last.bias += shortcut.bias
            shortcut.bias = None

    def step() -> Any:
        x = network.maxpool(conv_relu(stem, images))
        for first, second, last, shortcut in blocks:
            y, x = conv_relu(second, conv_relu(first, x)), shortcut(x) if shortcut else x
            x = torch.cudnn_convolution_add_relu(y, last.weight, x, 1, last.bias, *geometry(last))
        return network.fc(x.mean((2, 3)))

    return step


@torch.no_grad()
def time_inference(case: Case, network: Any, images: Any, take_gpu: Step) -> dict[str, float]:
    network.eval().half()
    inductor_config.freezing = True
    frozen = copy.deepcopy(network)
    results = slice(2 if case.architecture in dfine_peer.SIZES else None)
    fast = compiled(lambda: frozen(images)[results], take_gpu)
    times = {"compile": milliseconds(fast), "eager": milliseconds(lambda: network(images))}
    times["compile + graph"] = milliseconds(captured(fast))
    if case.architecture == "resnet50":
        fused = with_cudnn_fusions(network, images)
        fused()
        times["cuDNN + graph"] = milliseconds(captured(fused))
    return times


def main() -> None:
    shop = Workshop(sys.argv[1], Path(sys.argv[2]))
    case = next(case for case in CASES if case.name == sys.argv[3])
    network = build(case)
    exported = shop.directory / f"{case.name}.onnx"
    if case.architecture == "resnet50" and not case.train:
        example = torch.randn(1, 3, case.size, case.size)
        torch.onnx.export(network.eval(), (example,), exported, dynamo=False)

    torch.backends.cudnn.benchmark = True
    autograd_config.force_non_lazy_backward_lowering = True
    torch.cuda.set_stream(torch.cuda.Stream())
    network.to("cuda", memory_format=torch.channels_last)
    images = torch.randn(case.batch, 3, case.size, case.size, device="cuda", dtype=torch.half)
    images = images.contiguous(memory_format=torch.channels_last)
    time_steps = time_set_prediction if case.architecture in dfine_peer.SIZES else time_training
    time_peers = time_steps if case.train else time_inference
    peers = time_peers(case, network, images, functools.cache(shop.take_gpu))

    report: dict[str, object] = {"peers": peers, "torch": torch.__version__}
    trace = shop.directory / f"{case.name}.trace"
    report["whet"] = shop.bench(case, "--seconds", SECONDS, "--profile", "--trace", trace)
    if exported.exists():
        report["onnx"] = shop.bench(case, "--seconds", SECONDS, model=exported)
    (shop.directory / f"{case.name}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
