"""Fine-tunes a timm model in PyTorch with whet's default recipe, for comparing accuracy.

python bench/finetune_peer.py MODEL_DIRECTORY DATA --seed 0
python bench/finetune_peer.py MODEL_DIRECTORY MASK_DATA --ignore-label 11

With masks it trains an FCN with an auxiliary head. It prints the last epoch's score.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.models.segmentation.fcn import FCN, FCNHead
from torchvision.transforms import functional

Batches = DataLoader[Any]


class Masks(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Images at their own size. Training crops and flips each with its mask."""

    def __init__(self, data: Path, split: str, config: dict[str, Any]) -> None:
        self.paths = sorted((data / "images" / split).iterdir())
        self.masks = data / "masks" / split
        self.augments = split == "train"
        self.config = config

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image: Image.Image = Image.open(self.paths[index])
        mask: Image.Image = Image.open(self.masks / f"{self.paths[index].stem}.png")
        if self.augments:
            size, aspect = [image.height, image.width], image.width / image.height
            ratios = [aspect * 3 / 4, aspect * 4 / 3]
            box = transforms.RandomResizedCrop.get_params(image, [0.35, 1], ratios)
            resampling = transforms.InterpolationMode(self.config["interpolation"])
            image = functional.resized_crop(image, *box, size, resampling)
            mask = functional.resized_crop(mask, *box, size, transforms.InterpolationMode.NEAREST)
            if torch.rand(()) < 0.5:
                image, mask = functional.hflip(image), functional.hflip(mask)
        pixels = functional.to_tensor(image)
        normalised = functional.normalize(pixels, self.config["mean"], self.config["std"])
        return normalised, functional.pil_to_tensor(mask)[0].long()


class Backbone(nn.Module):
    def __init__(self, resnet: Any) -> None:
        super().__init__()
        self.resnet = resnet

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        stages = self.resnet.forward_intermediates(images, indices=2, intermediates_only=True)
        return {"aux": stages[0], "out": stages[1]}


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


def make_optimizer(
    network: nn.Module, heads: list[nn.Module], rate: float
) -> torch.optim.Optimizer:
    in_head = {id(parameter) for head in heads for parameter in head.parameters()}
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


def make_job(model: Path, data: Path) -> tuple[Any, list[nn.Module], Batches, Batches]:
    config = json.loads((model / "config.json").read_text())
    masks = (data / "masks").is_dir()
    network: Any = timm.create_model(config["architecture"], output_stride=8 if masks else 32)
    network.load_state_dict(load_file(model / "model.safetensors"))
    if not masks:
        train, validation, classes = make_loaders(model, data, 32)
        network.reset_classifier(classes)
        return network, [network.get_classifier()], train, validation
    classes = len((data / "classes.txt").read_text().split())
    network.reset_classifier(0)
    heads = [FCNHead(network.num_features // share, classes) for share in (1, 2)]
    splits = [Masks(data, split, config["pretrained_cfg"]) for split in ("train", "val")]
    train = DataLoader(splits[0], 8, shuffle=True, num_workers=2, persistent_workers=True)
    return FCN(Backbone(network), *heads), heads, train, DataLoader(splits[1], 8)


def measure(network: nn.Module, batches: Batches, device: str, ignored: int) -> dict[str, float]:
    network.eval()
    with torch.no_grad():
        pairs = [(network(images.to(device)), labels.to(device)) for images, labels in batches]
    truth = torch.cat([labels for _, labels in pairs])
    if truth.ndim == 1:
        hits = torch.cat([logits.argmax(1) for logits, _ in pairs]) == truth
        return {"top1": hits.double().mean().item()}
    predicted = torch.cat([outputs["out"].argmax(1) for outputs, _ in pairs])[truth != ignored]
    truth = truth[truth != ignored]
    ious = [
        ((truth == label) & (predicted == label)).sum()
        / ((truth == label) | (predicted == label)).sum()
        for label in torch.cat([truth, predicted]).unique()
    ]
    return {"miou": torch.stack(ious).mean().item()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=5e-4)
    parser.add_argument("--ignore-label", type=int, default=255)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    network, heads, train, validation = make_job(arguments.model, arguments.data)
    network.to(device)
    optimizer = make_optimizer(network, heads, arguments.lr)
    criterion = nn.CrossEntropyLoss(ignore_index=arguments.ignore_label)
    steps = arguments.epochs * len(train)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, steps))
    scaler = torch.amp.GradScaler(device, init_scale=1024, enabled=device == "cuda")

    for _ in range(arguments.epochs):
        for images, labels in train:
            with torch.autocast(device, enabled=device == "cuda"):
                outputs, labels = network(images.to(device)), labels.to(device)
                if isinstance(outputs, dict):
                    loss = criterion(outputs["out"], labels) + criterion(outputs["aux"], labels) / 2
                else:
                    loss = criterion(outputs, labels)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()

    score = measure(network, validation, device, arguments.ignore_label)
    print(json.dumps({"seed": arguments.seed} | score))


if __name__ == "__main__":
    main()
