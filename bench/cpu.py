"""Times whet on the CPU beside ONNX Runtime, OpenVINO and PyTorch, and prints a table.

    make bench/cpu_worker && python bench/cpu.py [infer:resnet18:1 train:resnet50:16 ...]

A model is a name that torchvision knows. For inference it may also be an ONNX file, or timm/NAME
for timm's model as ONNX. In int8, each engine quantizes it with its own tool.

Every engine is a process of its own, with the same number of threads. It reads a number of
seconds, runs steps for that long, and answers with the milliseconds of each. The engines take
turns, so that a machine whose speed drifts slows them alike.
"""

import argparse
import importlib.util
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import onnx

HERE = Path(__file__).parent
CASES = [
    "infer:resnet18:1",
    "infer:resnet18:16",
    "infer:resnet50:1",
    "infer:resnet50:16",
    "infer:mobilenet_v3_large:1",
    "train:resnet50:16",
    "train:mobilenet_v3_large:16",
]
PEERS = {"infer": ["onnxruntime", "openvino"], "train": ["eager", "compile"]}
SETTLE_SECONDS = 0.1  # for the last engine's idle threads to stop spinning


class Worker:
    def __init__(self, name: str, command: list[str], stack: ExitStack) -> None:
        self.name = name
        self.times: list[float] = []
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )

    def run(self, seconds: float) -> list[float]:
        assert self.process.stdin and self.process.stdout
        print(seconds, file=self.process.stdin, flush=True)
        times = [float(word) for word in self.process.stdout.readline().split()]
        if not times:
            sys.exit(f"{self.name} failed")
        return times

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def input_shape(file: Path, batch: int, side: int) -> list[int]:
    """The sizes that the file declares, and these where it has none."""
    graph = onnx.load(file, load_external_data=False).graph
    weights = {each.name for each in graph.initializer}
    image = next(each for each in graph.input if each.name not in weights)
    sizes = [each.dim_value for each in image.type.tensor_type.shape.dim]
    return [batch, *(size if size > 0 else side for size in sizes[1:])]


def commands(case: str, arguments: argparse.Namespace) -> dict[str, list[str]]:
    mode, model, batch = case.split(":")
    threads, precision, side = str(arguments.threads), arguments.precision, arguments.side
    peer = [sys.executable, "-W", "ignore", str(HERE / "cpu_peer.py")]
    file = Path(model) if model.endswith(".onnx") else arguments.models / f"{Path(model).name}.onnx"
    if mode == "infer" and not file.exists():
        subprocess.run([*peer, "export", model, str(file)], check=True)
    sizes = input_shape(file, int(batch), side) if mode == "infer" else [batch, 3, side, side]
    shape = [str(size) for size in sizes]
    own = str(file) if model.startswith("timm/") or precision == "int8" else model
    found = {
        f"whet {i + 1}" if i else "whet": [worker, own, mode, precision, threads, *shape]
        for i, worker in enumerate(arguments.worker or ["bench/cpu_worker"])
    }
    for name in PEERS[mode]:
        # ONNX Runtime has no bf16 convolutions on x86.
        if name not in arguments.without and (name, precision) != ("onnxruntime", "bf16"):
            options = ["--precision", precision, "--threads", threads, "--shape", *shape]
            found[name] = [*peer, name, model, str(file), *options]
    return found


def measure(case: str, arguments: argparse.Namespace) -> None:
    label = ":".join(Path(part).name for part in case.split(":"))
    with ExitStack() as stack:
        workers = [Worker(*each, stack) for each in commands(case, arguments).items()]
        for worker in workers:
            worker.run(0)
            worker.run(arguments.seconds / 2)
        for _ in range(arguments.rounds):
            for worker in workers:
                time.sleep(SETTLE_SECONDS)
                worker.times += worker.run(arguments.seconds)
        own = statistics.median(workers[0].times)
        for worker in workers:
            times = sorted(worker.times)
            median = statistics.median(times)
            tail = f"{times[len(times) * 99 // 100]:.2f}" if len(times) >= 100 else ""
            print(
                f"| {label:40} | {worker.name:11} | {median:9.2f} | {times[0]:9.2f} | {tail:>7} "
                f"| {worker.peak_megabytes():7.0f} | {median / own:6.2f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=CASES, metavar="MODE:MODEL:BATCH")
    parser.add_argument("--precision", choices=["f32", "bf16", "int8"], default="f32")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--side", type=int, default=224, help="where a file leaves it open")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.5, help="of one engine's turn")
    parser.add_argument("--worker", action="append", help="a cpu_worker; repeat to compare builds")
    parser.add_argument("--without", action="append", default=[], help="a peer to leave out")
    parser.add_argument("--models", type=Path, help="a directory that keeps the ONNX exports")
    arguments = parser.parse_args()
    for name in PEERS["infer"]:
        if name not in arguments.without and not importlib.util.find_spec(name):
            parser.error(f"{name} is missing: see bench/requirements.txt, or use --without {name}")

    print(f"{arguments.precision}, {arguments.threads} threads\n")
    print(f"| {'Case':40} | Engine      | Median ms |  Least ms |  p99 ms | Peak MB | / whet |")
    print("|---|---|--:|--:|--:|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        arguments.models = arguments.models or Path(scratch)
        arguments.models.mkdir(parents=True, exist_ok=True)
        for case in arguments.cases:
            measure(case, arguments)


if __name__ == "__main__":
    main()
