"""Generated images of things to inspect, for the benchmarks and the manual's pictures.

python bench/parts.py sheets DIR     # 12-bit TIFFs of brushed metal, with masks of their scratches
python bench/parts.py washers DIR    # good and damaged washers, in MVTec AD's layout
python bench/parts.py parts DIR      # the same washers, with a class for every pixel
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

Floats = NDArray[np.float32]
CLASSES = ["background", "washer", "scratch", "chip"]


def smooth_noise(rng: np.random.Generator, size: tuple[int, int], cell: tuple[int, int]) -> Floats:
    """Noise with a deviation of about 1, whose blobs are `cell` pixels wide and high."""
    coarse = rng.standard_normal((size[1] // cell[1] + 2, size[0] // cell[0] + 2), np.float32)
    return np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))


def draw_scratch(
    pen: ImageDraw.ImageDraw, rng: np.random.Generator, start: NDArray[np.float64], length: float
) -> None:
    """A slightly bent line, 3 pixels wide."""
    angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.08, 8))
    steps = length / 8 * np.stack([np.cos(angles), np.sin(angles)], 1)
    pen.line([(x, y) for x, y in start + np.cumsum(steps, 0)], fill=1, width=3)


def sheet(
    rng: np.random.Generator, size: tuple[int, int]
) -> tuple[NDArray[np.uint16], Image.Image]:
    """Unevenly lit, streaked and speckled. Scratches are 250 to 600 darker, of 4095."""
    metal = 2000 + 250 * smooth_noise(rng, size, (900, 900)) + 70 * smooth_noise(rng, size, (90, 2))
    metal += 60 * rng.standard_normal(metal.shape, np.float32)
    mask = Image.new("L", size)
    for _ in range(4):
        one = Image.new("L", size)
        draw_scratch(
            ImageDraw.Draw(one), rng, rng.uniform(0.1, 0.9, 2) * size, rng.uniform(150, 500)
        )
        metal -= rng.uniform(250, 600) * np.asarray(one, np.float32)
        mask.paste(255, mask=one.point([0] + [255] * 255))
    return metal.clip(0, 4095).astype(np.uint16), mask


def write_sheets(
    folder: Path, size: tuple[int, int] = (4000, 3000), counts: tuple[int, int] = (8, 2)
) -> None:
    rng = np.random.default_rng(0)
    for split, count in zip(("train", "val", "test"), (*counts, counts[1]), strict=True):
        for content in ("images", "masks"):
            (folder / split / content).mkdir(parents=True)
        for index in range(count):
            pixels, mask = sheet(rng, size)
            Image.fromarray(pixels).save(folder / split / "images" / f"{index}.tif")
            mask.save(folder / split / "masks" / f"{index}.png")


def washer(rng: np.random.Generator, damage: str, side: int) -> tuple[Image.Image, Image.Image]:
    """A turned ring on a dark belt, and its pixels' CLASSES. `damage` is "good", or one of them."""
    centre = side * (0.5 + rng.uniform(-0.03, 0.03, 2))
    y, x = np.mgrid[:side, :side]
    radius = np.hypot(x - centre[0], y - centre[1]) / side
    ring = np.clip((0.12 - np.abs(radius - 0.28)) * side, 0, 1)
    shine = 25 * np.cos(2 * np.arctan2(y - centre[1], x - centre[0]) + rng.uniform(0, 6))
    metal = rng.uniform(150, 175) + shine + 6 * np.sin(radius * 420)
    belt = 45 + 4 * smooth_noise(rng, (side, side), (4, 4))
    mask = Image.new("L", (side, side))
    angle = rng.uniform(0, 2 * np.pi)
    outward = side * np.array([np.cos(angle), np.sin(angle)])
    if damage == "scratch":
        draw_scratch(ImageDraw.Draw(mask), rng, centre + 0.28 * outward, 0.12 * side)
        metal -= 70 * np.asarray(mask)
    elif damage == "chip":
        at = centre + 0.4 * outward
        ImageDraw.Draw(mask).regular_polygon((at[0], at[1], 0.035 * side), 5, int(angle * 57), 1)
    defect = (np.asarray(mask) > 0) & (ring > 0)
    ring = np.where(defect, 0, ring) if damage == "chip" else ring
    pixels = belt + ring * (metal - belt) + rng.normal(0, 3, ring.shape)
    classes = np.where(defect, CLASSES.index(damage) if damage != "good" else 0, ring > 0.5)
    return (
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)),
        Image.fromarray(classes.astype(np.uint8)),
    )


def write_washers(folder: Path, side: int = 320, counts: tuple[int, int] = (100, 10)) -> None:
    rng = np.random.default_rng(0)
    for name in ("train/good", "test/good", "test/scratch", "test/chip"):
        split, damage = name.split("/")
        (folder / name).mkdir(parents=True)
        for index in range(counts[split == "test"]):
            image, mask = washer(rng, damage, side)
            image.save(folder / name / f"{index}.png")
            if damage != "good":
                (folder / "ground_truth" / damage).mkdir(parents=True, exist_ok=True)
                defect = Image.fromarray(np.asarray(mask) > 1)
                defect.save(folder / "ground_truth" / damage / f"{index}_mask.png")


def write_parts(folder: Path, side: int = 224, counts: tuple[int, int] = (90, 18)) -> None:
    rng = np.random.default_rng(1)
    for split, count in zip(("train", "val"), counts, strict=True):
        for index in range(count):
            pair = washer(rng, ("scratch", "chip", "good")[index % 3], side)
            for content, picture in zip(("images", "masks"), pair, strict=True):
                (folder / split / content).mkdir(parents=True, exist_ok=True)
                picture.save(folder / split / content / f"{index}.png")
    (folder / "classes.txt").write_text("\n".join(CLASSES) + "\n")


if __name__ == "__main__":
    writers: dict[str, Callable[[Path], None]] = {
        "sheets": write_sheets,
        "washers": write_washers,
        "parts": write_parts,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=writers)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    writers[arguments.kind](arguments.folder)
