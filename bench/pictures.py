"""Runs the guides' commands, prints their output, and makes the manual's pictures.

python bench/pictures.py DATA WORK [PICTURE...]

DATA is the tests' data, and whet must be on the PATH. It takes a quarter of an hour on two cores.
WORK keeps the models, so a second run only draws.
"""

import argparse
import csv
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from guides import DOCS, PAGES, commands, lay_out, run
from parts import write_sheets
from PIL import Image, ImageDraw, ImageFont, ImageOps

PICTURES = DOCS / "pictures"
GAP = 4
FONT = ImageFont.load_default(15)
Picture = Image.Image | Path


def tile(picture: Picture, size: tuple[int, int], caption: str = "") -> Image.Image:
    image = Image.open(picture) if isinstance(picture, Path) else picture
    image = ImageOps.fit(image.convert("RGB"), size)
    if caption:
        pen = ImageDraw.Draw(image)
        pen.rectangle((0, size[1] - 22, pen.textlength(caption, FONT) + 10, size[1]), "black")
        pen.text((5, size[1] - 20), caption, "white", FONT)
    return image


def grid(rows: list[list[Picture]], size: tuple[int, int]) -> Image.Image:
    across, down = size[0] + GAP, size[1] + GAP
    whole = Image.new("RGB", (len(rows[0]) * across - GAP, len(rows) * down - GAP), "white")
    for y, row in enumerate(rows):
        for x, picture in enumerate(row):
            whole.paste(tile(picture, size), (x * across, y * down))
    return whole


def bars(rows: dict[str, float], unit: str) -> Image.Image:
    chart = Image.new("RGB", (640, 30 * len(rows) + 10), "white")
    pen = ImageDraw.Draw(chart)
    for index, (name, value) in enumerate(rows.items()):
        top, end = 30 * index + 8, 220 + 330 * value / max(rows.values())
        pen.text((210, top + 2), name, "black", FONT, anchor="ra")
        pen.rectangle((220, top, end, top + 22), "#3b6ea5")
        pen.text((end + 8, top + 2), f"{value:.1f} {unit}", "black", FONT)
    return chart.quantize(16)


def save(image: Image.Image, name: str) -> None:
    image.save(PICTURES / name, quality=78, optimize=True)


def best_class(work: Path, photo: str) -> str:
    best = json.loads(run(f"whet predict flower-model {photo} --json -q", work))["top"][0]
    return f"{best['label']} {best['score']:.2f}"


def results(work: Path) -> None:
    size = 200, 200
    run("whet predict part-model parts/val/images/3.png -o masks", work)
    row: list[Picture] = [
        tile(work / "new-photos/2.jpg", size, best_class(work, "new-photos/2.jpg")),
        tile(work / "pictures/smear.boxes.png", size, "detect"),
        tile(work / "masks/3.overlay.png", size, "segment"),
        tile(work / "pictures/washer-3.heat.png", size, "find anomalies"),
    ]
    save(grid([row], size), "results.jpg")


def flowers(work: Path) -> None:
    size = 200, 160
    names = [f"new-photos/{number}.jpg" for number in (1, 2, 3)]
    photos: list[Picture] = [tile(work / name, size, best_class(work, name)) for name in names]
    heat: list[Picture] = [work / f"reasons/{number}.heat.png" for number in (1, 2, 3)]
    save(grid([photos, heat], size), "flowers.jpg")


def masks(work: Path) -> None:
    run("whet predict part-model parts/val/images/[134].png -o masks", work)
    photos: list[Picture] = [work / f"parts/val/images/{number}.png" for number in (0, 1, 3)]
    overlays: list[Picture] = [work / f"masks/{number}.overlay.png" for number in (0, 1, 3)]
    save(grid([photos, overlays], (200, 200)), "masks.jpg")


def cells(work: Path) -> None:
    save(tile(work / "pictures/smear.boxes.png", (560, 420)), "cells.jpg")


def washers(work: Path) -> None:
    photos: list[Picture] = [work / f"new-washers/washer-{number}.png" for number in (1, 2, 3)]
    heat: list[Picture] = [work / f"pictures/washer-{number}.heat.png" for number in (1, 2, 3)]
    save(grid([photos, heat], (200, 200)), "washers.jpg")


def neighbours(work: Path) -> list[list[Path]]:
    """For two photos: the photo, then the three whose embeddings are nearest."""
    rows = list(csv.reader((work / "embeddings.csv").read_text().splitlines()))[1:]
    vectors = np.array([row[1:] for row in rows], float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = np.argsort(-vectors[[35, 95]] @ vectors.T)[:, :4]
    return [[Path(rows[index][0]) for index in found] for found in nearest]


def similar(work: Path) -> None:
    rows: list[list[Picture]] = [[work / photo for photo in row] for row in neighbours(work)]
    save(grid(rows, (150, 120)), "similar.jpg")


def speed(work: Path) -> None:
    models = {"as fine-tuned": "flower", "at 160 pixels": "quick", "in 8 bits": "small"}
    times = {}
    for name, model in models.items():
        line = run(f"whet bench {model}-model --quiet", work)
        print(line, end="")
        times[name] = float(line.split()[0])
    save(bars(times, "ms"), "speed.png")


def sizes(work: Path) -> None:
    library = re.findall(r"libwhet\S* => (\S+)", run(f"ldd {shutil.which('whet')}", work))[0]
    run(f"strip -o stripped.so {library}", work)
    linked = re.findall(r"=> (?!\S*/lib[cm]\.so)(\S+)", run("ldd stripped.so", work))
    parts = {
        "libwhet": [work / "stripped.so"],
        "the libraries that it links": [Path(name) for name in linked],
        "ResNet-18": [work / "flower-model/model.safetensors"],
        "ResNet-18 in 8 bits": list((work / "small-model").iterdir()),
    }
    megabytes = {name: sum(x.stat().st_size for x in files) / 1e6 for name, files in parts.items()}
    save(bars(megabytes, "MB"), "sizes.png")


def scratches(work: Path) -> None:
    if not (work / "sheet-model").exists():
        write_sheets(work / "sheets")
        options = "--tile 256 --levels 0,4095 -o sheet-model"
        run(f"whet finetune hf:timm/resnet18.a1_in1k sheets {options}", work)
    run("whet predict sheet-model sheets/test/images/0.tif -o sheet-pictures", work)
    frame = Image.fromarray(
        (np.asarray(Image.open(work / "sheets/test/images/0.tif")) // 16).astype(np.uint8)
    )
    found = np.argwhere(np.asarray(Image.open(work / "sheet-pictures/0.mask.png")))
    y, x = (int(place) for place in found[len(found) // 2])
    box = (x - 150, y - 150, x + 150, y + 150)
    overlay = Image.open(work / "sheet-pictures/0.overlay.png")
    save(grid([[frame.crop(box), overlay.crop(box)]], (300, 300)), "scratches.jpg")


def print_credits(work: Path, data: Path) -> None:
    """For CREDITS.md."""
    shown = {(work / photo).read_bytes() for row in neighbours(work) for photo in row}
    shown |= {photo.read_bytes() for photo in (work / "new-photos").iterdir()}
    for line in (data / "flowers/ATTRIBUTION.txt").read_text().splitlines():
        photo = data / "flowers" / line.split(" CC-BY")[0]
        if " CC-BY by" in line and photo.read_bytes() in shown:
            print(line)


if __name__ == "__main__":
    drawers: list[Callable[[Path], None]] = [
        results, flowers, masks, cells, washers, similar, speed, sizes, scratches,
    ]  # fmt: skip
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("pictures", nargs="*", help="such as flowers; all by default")
    arguments = parser.parse_args()
    if not arguments.work.exists():
        arguments.work.mkdir()
        lay_out(arguments.work, arguments.data)
        for command in (command for page in PAGES for command in commands(page)):
            print("$", command, "\n" + run(command, arguments.work), flush=True)
    for draw in drawers:
        if draw.__name__ in arguments.pictures or not arguments.pictures:
            draw(arguments.work)
    print_credits(arguments.work, arguments.data)
