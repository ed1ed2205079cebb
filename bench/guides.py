"""Runs the commands of the manual's guides, on the data that they name."""

import re
import shutil
import subprocess
from pathlib import Path

from parts import write_parts, write_washers

DOCS = Path(__file__).resolve().parent.parent / "docs"
# A later guide may use an earlier one's model.
PAGES = ["classifying", "segmenting", "detecting", "anomalies", "similar-images", "going-faster"]


def copy_flowers(source: Path, folder: Path, most: int | None) -> None:
    for kind in source.glob("*/*/"):
        (folder / kind.relative_to(source)).mkdir(parents=True)
        for photo in sorted(kind.iterdir())[:most]:
            shutil.copy(photo, folder / photo.relative_to(source))


def copy_cells(source: Path, folder: Path, most: int | None) -> None:
    for part in "ImageSets/Main", "JPEGImages", "Annotations":
        (folder / part).mkdir(parents=True)
    for split in "train", "val", "test":
        names = (source / f"ImageSets/Main/{split}.txt").read_text().split()[:most]
        (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(names) + "\n")
        for name in names:
            shutil.copy(source / f"JPEGImages/{name}.jpg", folder / "JPEGImages")
            shutil.copy(source / f"Annotations/{name}.xml", folder / "Annotations")
    shutil.copy(folder / f"JPEGImages/{names[0]}.jpg", folder.parent / "smear.jpg")


def lay_out(work: Path, data: Path, most: int | None = None) -> None:
    """`data` is the tests' data. `most` keeps only so many images of each kind."""
    copy_flowers(data / "flowers", work / "flowers", most)
    copy_cells(data / "bccd", work / "cells", most)
    shutil.copy(data / "onnx/yolox-nano.onnx", work)
    write_parts(work / "parts", counts=(most or 90, most or 18))
    write_washers(work / "washers", counts=(3 * most if most else 100, most or 10))
    for folder in "new-photos", "new-washers":
        (work / folder).mkdir()
    for number, kind in enumerate(["daisy", "sunflowers", "tulips"], 1):
        photo = sorted((work / "flowers/val" / kind).iterdir())[1]
        shutil.copy(photo, work / f"new-photos/{number}.jpg")
    for number, kind in enumerate(["good", "scratch", "chip"], 1):
        shutil.copy(work / f"washers/test/{kind}/0.png", work / f"new-washers/washer-{number}.png")


def commands(page: str) -> list[str]:
    return re.findall(r"^\$ (.*)", (DOCS / f"guides/{page}.md").read_text(), re.MULTILINE)


def run(command: str, work: Path) -> str:
    """What a terminal would show. whet must be on the PATH."""
    shell = ["bash", "-o", "pipefail", "-c", command]
    done = subprocess.run(
        shell, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{command}: {done.stdout}")
    return done.stdout
