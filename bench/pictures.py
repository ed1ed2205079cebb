"""Makes the manual's pictures: generated parts, and what whet draws on them. It takes ten minutes.

python bench/pictures.py WORK    # whet must be on the PATH; WORK keeps the data and the models
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
from parts import write_sheets, write_washers
from PIL import Image

PICTURES = Path(__file__).parent.parent / "docs/pictures"
GAP = 4


def whet(work: Path, command: str) -> None:
    subprocess.run(["whet", *command.split()], cwd=work, check=True)


def save_grid(rows: list[list[Image.Image]], side: int, name: str) -> None:
    step = side + GAP
    grid = Image.new("RGB", (len(rows[0]) * step - GAP, len(rows) * step - GAP), "white")
    for down, row in enumerate(rows):
        for across, image in enumerate(row):
            grid.paste(image.convert("RGB").resize((side, side)), (across * step, down * step))
    grid.save(PICTURES / name, quality=80)


def washers(work: Path) -> None:
    if not (work / "washer-model").exists():
        write_washers(work / "washers")
        whet(work, "finetune hf:facebook/dinov2-small washers -o washer-model")
    names = ["good/0", "scratch/0", "chip/0"]
    whet(work, "predict washer-model washers/test -o washer-pictures")
    photos: list[Image.Image] = [Image.open(work / f"washers/test/{name}.png") for name in names]
    heat: list[Image.Image] = [
        Image.open(work / f"washer-pictures/{name}.heat.png") for name in names
    ]
    save_grid([photos, heat], 200, "washers.jpg")


def scratches(work: Path) -> None:
    if not (work / "sheet-model").exists():
        write_sheets(work / "sheets")
        options = "--tile 256 --levels 0,4095 -o sheet-model"
        whet(work, f"finetune hf:timm/resnet18.a1_in1k sheets {options}")
    whet(work, "predict sheet-model sheets/test/images/0.tif -o sheet-pictures")
    frame = Image.fromarray(
        (np.asarray(Image.open(work / "sheets/test/images/0.tif")) // 16).astype(np.uint8)
    )
    found = np.argwhere(np.asarray(Image.open(work / "sheet-pictures/0.mask.png")))
    y, x = (int(place) for place in found[len(found) // 2])
    box = (x - 150, y - 150, x + 150, y + 150)
    overlay = Image.open(work / "sheet-pictures/0.overlay.png")
    save_grid([[frame.crop(box), overlay.crop(box)]], 300, "scratches.jpg")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    folder = parser.parse_args().work
    washers(folder)
    scratches(folder)
