"""Makes small data sets as users' tools would, and runs the command on them."""

import json
import subprocess
from pathlib import Path

import numpy as np
from binding import BUILD, DEVICE
from PIL import Image

WHET = BUILD / "cli/whet"
NETWORK = "resnet18:width=13%,depths=1-1-1-1"
SMALL = ["--size", "32", "--device", DEVICE, "--threads", "1"]
generator = np.random.default_rng(0)


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)


def photo(path, kind=0, size=(32, 32), **options):
    """Noise with one bright channel, which tells the kinds apart."""
    pixels = generator.integers(0, 60, (size[1], size[0], 3), dtype=np.uint8)
    pixels[..., kind % 3] += 180
    save(path, pixels, **options)


def class_folders(root, **counts):
    for kind, (name, count) in enumerate(counts.items()):
        for i in range(count):
            photo(f"{root}/{name}/{i}.png", kind)


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding)


def run(*words, status=0):
    done = subprocess.run([WHET, *map(str, words)], check=False, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def warnings_in(done):
    start = "whet: warning: "
    return [line[len(start) :] for line in done.stderr.splitlines() if line.startswith(start)]


def understood(*words):
    return json.loads(run("data", *words, "--json").stdout)


def refusal(*words):
    return run("data", *words, status=1).stderr


def counts(report):
    """Each class's images in each split. What whet held out counts as training."""
    return {
        row["name"]: (row["train"] + row["val"], 0, row["test"])
        if report["held_out"]
        else (row["train"], row["val"], row["test"])
        for row in report["classes"]
    }


def totals(report):
    return {name: sum(each) for name, each in counts(report).items()}


def finetune(data, *options, model=NETWORK, output="tuned", status=0):
    return run("finetune", model, data, "-o", output, *SMALL, *options, status=status)


def quantize(data, *options, model="tuned"):
    """Every layer, into the directory "small"."""
    words = ["-o", "small", "--tolerance", 1e9, "--images", 32, "--device", DEVICE, "--json"]
    return json.loads(run("quantize", model, data, *words, *options).stdout)


def evaluate(data, *options, model="tuned"):
    return json.loads(run("eval", model, data, "--json", "--device", DEVICE, *options).stdout)
