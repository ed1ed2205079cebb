"""whet's anomaly detection in PyTorch, to time `whet finetune` and `whet eval` against.

python bench/anomaly_peer.py DATA [--whole-bank] [--compile]

DATA has MVTec AD's layout. The features, the greedy coreset and the held-out fifth are as in whet.
The clock starts after the imports, and after any compilation.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.nn import functional

SIDE, BATCH, ROWS = 336, 8, 4096
MEAN, STD = torch.tensor([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])
Features = Callable[[torch.Tensor], torch.Tensor]


def dinov2_features() -> Features:
    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()

    def unit(x: torch.Tensor) -> torch.Tensor:
        return functional.normalize(x - x.mean(-1, keepdim=True), dim=-1)

    def features(x: torch.Tensor) -> torch.Tensor:
        out = network(x, output_hidden_states=True)
        return unit(unit(out.hidden_states[4]) + unit(out.last_hidden_state))[:, 1:]

    return features


def patches_of(files: list[Path], features: Features) -> torch.Tensor:
    parts = []
    for start in range(0, len(files), BATCH):
        images = [Image.open(file).convert("RGB") for file in files[start : start + BATCH]]
        sized = [np.asarray(each.resize((SIDE, SIDE), Image.Resampling.BICUBIC)) for each in images]
        pixels = (torch.from_numpy(np.stack(sized)) - MEAN) / STD
        parts.append(features(pixels.permute(0, 3, 1, 2)))
    return torch.cat(parts)


def coreset(rows: torch.Tensor) -> torch.Tensor:
    cosines, chosen = torch.full((len(rows),), -1.0), []
    for _ in range(ROWS):
        chosen.append(rows[cosines.argmin()])
        cosines = torch.maximum(cosines, rows @ chosen[-1])
    return torch.stack(chosen)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--whole-bank", action="store_true", help="keep every patch")
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    good = sorted(arguments.data.glob("train/good/*"))
    tests = sorted(arguments.data.glob("test/*/*"))
    features = dinov2_features()
    if arguments.compile:
        features = torch.compile(features)
        for count in (BATCH, 2, 1):
            patches_of(good[:count], features)
    start = time.perf_counter()
    rows = patches_of([file for i, file in enumerate(good) if i % 5], features).flatten(0, 1)
    bank = rows if arguments.whole_bank else coreset(rows)
    patches = patches_of(good[::5] + tests, features)
    scores = [float((1 - (each @ bank.T).amax(1)).max()) for each in patches]
    auroc = roc_auc_score([file.parent.name != "good" for file in tests], scores[-len(tests) :])
    print(json.dumps({"seconds": time.perf_counter() - start, "auroc": auroc}))


if __name__ == "__main__":
    main()
