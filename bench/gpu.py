"""Times whet and PyTorch on one GPU, and prints the tables of docs/performance.md.

    python bench/gpu.py [--photos FLOWERS] [--quantized MODEL] [--only PATTERN] [--peers PATTERN]

Every case has a process of its own, so that they compile side by side. They take turns on the GPU.
"""

import argparse
import fcntl
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobs import print_jobs

Report = dict[str, Any]
SECONDS = 0.7
LOWER_BOUND = "no loss"  # a time among the peers' that leaves out part of the step


@dataclass(frozen=True)
class Case:
    architecture: str
    batch: int
    train: bool
    size: int = 224

    @property
    def name(self) -> str:
        return f"{'train' if self.train else 'infer'}-{self.architecture}-{self.batch}"


CASES = [
    Case("resnet50", 256, True),
    Case("resnet50", 32, True),
    Case("mobilenet_v3_large", 256, True),
    Case("densenet121", 128, True),
    Case("fcn_resnet50", 16, True, 480),
    Case("vit_base_patch16_224", 128, True),
    Case("vit_small_patch14_dinov2", 64, True),
    Case("efficientnet_b0", 128, True),
    Case("resnet50", 1, False),
    Case("resnet50", 256, False),
    Case("mobilenet_v3_large", 1, False),
    Case("mobilenet_v3_large", 256, False),
    Case("vit_base_patch16_224", 128, False),
    Case("vit_small_patch14_dinov2", 1, False),
    Case("convnext_tiny", 64, False),
    Case("efficientnet_b0", 64, False),
    Case("dfine_nano", 16, True, 640),
    Case("dfine_small", 16, True, 640),
    Case("dfine_nano", 1, False, 640),
    Case("dfine_small", 1, False, 640),
]


@dataclass(frozen=True)
class Workshop:
    """What the processes of one run share."""

    whet: str
    directory: Path

    def take_gpu(self) -> int:
        """Waits for the GPU, which is then this process's until it closes the descriptor."""
        lock = os.open(self.directory / "lock", os.O_CREAT | os.O_RDWR)
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock

    def run(self, *arguments: object) -> Report:
        command = [self.whet, *map(str, arguments), "--json", "--quiet"]
        start = time.perf_counter()
        report: Report = json.loads(subprocess.check_output(command))
        return report | {"process_s": time.perf_counter() - start}

    def bench(self, case: Case, *options: object, model: object = None) -> Report:
        source = model or case.architecture
        shape = "--batch", case.batch, "--size", case.size, *["--train"] * case.train
        return self.run("bench", source, "--device", "cuda", *shape, *options)


def print_start(shop: Workshop) -> None:
    """With --seconds 0, a process makes ten steps and ends."""
    for cache in "an empty", "a warm":
        report = shop.bench(CASES[0], "--seconds", 0, "--cache-dir", shop.directory / "cache")
        print(
            f"{CASES[0].name} with {cache} cache: first step {report['first_step_s']:.1f} s,"
            f" whole process {report['process_s']:.1f} s, {report['peak_bytes'] / 2**30:.2f} GiB",
            flush=True,
        )


def print_row(case: Case, report: Report) -> None:
    own, peers = report["whet"], report["peers"]
    best = min((name for name in peers if name != LOWER_BOUND), key=peers.get)
    others = ", ".join(f"{name} {ms:.3f}" for name, ms in peers.items() if name != best)
    for name in "whet", "onnx":
        if name in report:
            ms = report[name]["ms_per_step"]
            print(
                f"| {case.name}{', from ONNX' * (name == 'onnx')} | {ms:.3f}"
                f" | {peers[best]:.3f} ({best}) | {peers[best] / ms:.2f} | {own['floor_ms']:.2f}"
                f" | {others} | {own['description']}, PyTorch {report['torch']} |",
                flush=True,
            )


def print_alone(shop: Workshop, case: Case, model: str | None = None) -> None:
    lock = shop.take_gpu()
    report = shop.bench(case, "--seconds", SECONDS, model=model)
    os.close(lock)
    name = case.name + ", quantized" * bool(model)
    print(f"| {name} | {report['ms_per_step']:.3f} | | | | | {report['description']} |", flush=True)


def measure(shop: Workshop, cases: list[Case], peers: str, quantized: str | None) -> bool:
    if CASES[0] in cases:
        print_start(shop)
    peer = [sys.executable, str(Path(__file__).with_name("gpu_peer.py")), shop.whet]
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "8")
    workers = {
        case: subprocess.Popen([*peer, str(shop.directory), case.name])
        for case in cases
        if re.search(peers, case.name)
    }
    # whet fills its cache while PyTorch compiles.
    for case in workers:
        lock = shop.take_gpu()
        shop.bench(case, "--seconds", 0)
        os.close(lock)
    print("| Case | whet, ms | Peer, ms | Speed-up | Floor, ms | Other peers | On |")
    print("|---|---|---|---|---|---|---|")
    for case in cases:
        if case not in workers:
            print_alone(shop, case)
    if quantized:
        print_alone(shop, Case("resnet50", 256, False), quantized)
    for case, worker in workers.items():
        if worker.wait() == 0:
            print_row(case, json.loads((shop.directory / f"{case.name}.json").read_text()))
    return not any(worker.returncode for worker in workers.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whet", default=str(Path(__file__).parents[1] / "cli/whet"))
    parser.add_argument("--only", default="", help="run the cases whose names match this")
    parser.add_argument("--peers", default="", help="time PyTorch only for those that match this")
    parser.add_argument("--photos", type=Path, help="class folders of JPEGs, for the whole jobs")
    parser.add_argument("--quantized", help="a trained ResNet-50 that whet has quantized")
    parser.add_argument("--keep", help="a new directory for each case's report and profile")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(arguments.keep or scratch)
        directory.mkdir(exist_ok=not arguments.keep)
        if arguments.photos:
            print_jobs(arguments.whet, arguments.photos, Path(scratch))
        cases = [case for case in CASES if re.search(arguments.only, case.name)]
        shop = Workshop(arguments.whet, directory)
        return 0 if measure(shop, cases, arguments.peers, arguments.quantized) else 1


if __name__ == "__main__":
    sys.exit(main())
