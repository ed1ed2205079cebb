"""Times whet's loader and PyTorch's DataLoader in turns, each held to the same one core.

make bench/loader && python bench/loader_peer.py PHOTOS

PHOTOS is a flat directory of JPEG files. Both loaders make 224x224 batches with a random crop and
flip, and keep no decoded image.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import PIL
import torch
from torchvision import datasets, transforms

ROUNDS = 7
COPIES = 5
BATCH = 50
LEAST_AREA = 0.35


def link_photos(photos: Path, data: Path) -> None:
    for copy in range(COPIES):
        (data / str(copy)).mkdir()
        for photo in photos.glob("*.[jJ][pP]*[gG]"):
            (data / str(copy) / photo.name).symlink_to(photo.resolve())


def time_whet(program: Path, data: Path) -> float:
    """The second epoch's rate: the first compiles the model."""
    output = subprocess.check_output([program, data, "cpu", "1", "2"], text=True)
    return float(json.loads(output.splitlines()[-1])["images_per_s"])


def time_pytorch(data: Path) -> float:
    """With no worker process, and bytes left unnormalised: its fastest form on one core."""
    steps = [
        transforms.RandomResizedCrop(224, scale=(LEAST_AREA, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.PILToTensor(),
    ]
    images = datasets.ImageFolder(data, transforms.Compose(steps))
    start = time.perf_counter()
    count = sum(len(labels) for _, labels in torch.utils.data.DataLoader(images, BATCH, True))
    return count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--program", type=Path, default=Path(__file__).with_name("loader"))
    arguments = parser.parse_args()

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        link_photos(arguments.photos, data)
        rates = [(time_whet(arguments.program, data), time_pytorch(data)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(column) for column in zip(*rates, strict=True))
    report = {"whet_images_per_s": ours, "pytorch_images_per_s": theirs, "ratio": ours / theirs}
    print(json.dumps(report | {"torch": torch.__version__, "pillow": PIL.__version__}))


if __name__ == "__main__":
    main()
