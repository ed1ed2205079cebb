"""The whole jobs of bench/gpu.py: commands that are timed from their start to their exit."""

import itertools
import json
import subprocess
import time
from pathlib import Path

PHOTO_COUNT = 7000


def run(command: list[object]) -> tuple[float, str]:
    start = time.perf_counter()
    output = subprocess.check_output([*map(str, command), "--quiet"], text=True)
    return time.perf_counter() - start, output


def repeat_photos(photos: Path, folder: Path) -> Path:
    """Links to the photos, in two classes. Returns one of them."""
    originals = itertools.cycle(sorted(photos.resolve().rglob("*.jpg")))
    for index in range(PHOTO_COUNT):
        link = folder / "ab"[index % 2] / f"{index}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(next(originals))
    return link


def print_jobs(whet: str, photos: Path, scratch: Path) -> None:
    many = scratch / "many"
    one = repeat_photos(photos, many)
    output = "-o", scratch / "tuned", "--overwrite", "--json"
    long_run = "finetune", "resnet50", many, "--epochs", 3, *output
    jobs: dict[str, tuple[object, ...]] = {
        f"predict, ResNet-18, {PHOTO_COUNT} photos": ("predict", "resnet18", many, "--csv"),
        "predict, ResNet-18, one photo": ("predict", "resnet18", one),
        "finetune ResNet-18, 10 epochs": ("finetune", "resnet18", photos, *output),
        "finetune ResNet-50, 3 epochs": long_run,
        "the same with --always-tune": (*long_run, "--always-tune"),
    }
    # This reads CUDA's libraries from the disk.
    run([whet, "bench", "resnet18", "--train", "--seconds", 0, "--cache-dir", ""])
    print("| Job | Empty cache, s | Filled cache, s | Last epoch, images/s |\n|---|---|---|---|")
    for index, (name, job) in enumerate(jobs.items()):
        command = [whet, *job, "--cache-dir", scratch / f"cache-{index}"]
        (cold, _), (warm, printed) = run(command), run(command)
        rate = f"{json.loads(printed.splitlines()[-1])['images_per_s']:.0f}" if "-o" in job else ""
        print(f"| {name} | {cold:.2f} | {warm:.2f} | {rate} |", flush=True)
    print()
