"""Fine-tunes a timm model in PyTorch with whet's default recipe, for comparing accuracy.

python bench/finetune_peer.py MODEL_DIRECTORY DATA --seed 0
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

Batches = DataLoader[tuple[torch.Tensor, int]]


def make_loaders(model: Path, data: Path, batch: int) -> tuple[Batches, Batches, int]:
    config = json.loads((model / "config.json").read_text())["pretrained_cfg"]
    side = config["input_size"][1]
    resampling = transforms.InterpolationMode(config["interpolation"])
    normalise = [transforms.ToTensor(), transforms.Normalize(config["mean"], config["std"])]
    augment = [
        transforms.RandomResizedCrop(side, scale=(0.35, 1), interpolation=resampling),
        transforms.RandomHorizontalFlip(),
    ]
    fit = [
        transforms.Resize(int(side / config["crop_pct"]), interpolation=resampling),
        transforms.CenterCrop(side),
    ]
    train = ImageFolder(data / "train", transforms.Compose(augment + normalise))
    validation = ImageFolder(data / "val", transforms.Compose(fit + normalise))
    return (
        DataLoader(train, batch, shuffle=True, num_workers=2, persistent_workers=True),
        DataLoader(validation, batch),
        len(train.classes),
    )


def make_optimizer(network: nn.Module, head: nn.Module, rate: float) -> torch.optim.Optimizer:
    in_head = {id(parameter) for parameter in head.parameters()}
    groups = [
        {
            "params": [parameter],
            "lr": rate * (10 if id(parameter) in in_head else 1),
            "weight_decay": 0.05 if parameter.ndim > 1 else 0,
        }
        for parameter in network.parameters()
    ]
    return torch.optim.AdamW(groups)


def rate_factor(step: int, steps: int) -> float:
    warmup = steps // 10
    if step < warmup:
        return (step + 1) / warmup
    return 0.5 * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=5e-4)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    train, validation, classes = make_loaders(arguments.model, arguments.data, 32)
    architecture = json.loads((arguments.model / "config.json").read_text())["architecture"]
    network: Any = timm.create_model(architecture)
    network.load_state_dict(load_file(arguments.model / "model.safetensors"))
    network.reset_classifier(classes)
    network.to(device)
    optimizer = make_optimizer(network, network.get_classifier(), arguments.lr)
    steps = arguments.epochs * len(train)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, steps))
    scaler = torch.amp.GradScaler(device, init_scale=1024, enabled=device == "cuda")

    for _ in range(arguments.epochs):
        for images, labels in train:
            with torch.autocast(device, enabled=device == "cuda"):
                loss = nn.functional.cross_entropy(network(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()

    network.eval()
    with torch.no_grad():
        hits = [network(x.to(device)).argmax(1).cpu() == labels for x, labels in validation]
    print(json.dumps({"seed": arguments.seed, "top1": torch.cat(hits).double().mean().item()}))


if __name__ == "__main__":
    main()
