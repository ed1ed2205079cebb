"""Measures the default recipe: the top-1 of each family, frozen and not, on 60 and 350 photos."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

MODELS = [
    "timm/resnet18.a1_in1k",
    "timm/mobilenetv2_100.ra_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/densenet121.ra_in1k",
    "timm/convnext_tiny.fb_in1k",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "facebook/dinov2-small",
]


def link_photos(source: Path, target: Path, count: int) -> None:
    """Takes the first photos of each class, as many of each."""
    folders = sorted(source.iterdir())
    for folder in folders:
        (target / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[: count // len(folders)]:
            (target / folder.name / photo.name).symlink_to(photo.resolve())


def measure(given: argparse.Namespace, model: str, count: int, options: list[str]) -> float:
    """Scores the last epoch's model, so that no choice is made on the validation photos."""
    common = ["--quiet", "--threads", given.threads]
    with tempfile.TemporaryDirectory() as scratch:
        data, tuned = Path(scratch, "data"), Path(scratch, "tuned")
        link_photos(given.flowers / "train", data / "train", count)
        link_photos(given.flowers / "val", data / "val", 5)
        tune = [given.whet, "finetune", f"hf:{model}", data, "-o", tuned, "--keep-last"]
        subprocess.run([*tune, *common, *options], check=True, capture_output=True)
        score = [given.whet, "eval", tuned, given.flowers, "--json", *common]
        return float(json.loads(subprocess.check_output(score))["top1"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to finetune.")
    parser.add_argument("flowers", type=Path, help="with class folders in train/ and val/")
    parser.add_argument("--whet", default="cli/whet")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--photos", nargs="+", type=int, default=[60, 350])
    parser.add_argument("--modes", nargs="+", default=["frozen", "whole"])
    given, options = parser.parse_known_args()
    for count in given.photos:
        for model in given.models:
            for mode in given.modes:
                freeze = ["--freeze", "backbone"] if mode == "frozen" else []
                top1 = measure(given, model, count, [*freeze, *options])
                print(f"{model} {count} {mode} {' '.join(options)}: {top1:.3f}", flush=True)


if __name__ == "__main__":
    main()
