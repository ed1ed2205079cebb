"""Times a PyTorch eager training step on a GPU, doing the work of `whet bench --train`.

python bench/step_peer.py resnet50 --batch 256
"""

import argparse
import json
import statistics
import time

import torch
import torchvision

ROUNDS = 7
STEPS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture")
    parser.add_argument("--batch", type=int, default=256)
    arguments = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    network = torchvision.models.get_model(arguments.architecture)
    network.to("cuda", memory_format=torch.channels_last)
    images = torch.randn(arguments.batch, 3, 224, 224, device="cuda")
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (arguments.batch,), device="cuda")
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, 0.9, weight_decay=1e-4, fused=True)
    scaler = torch.amp.GradScaler()

    def time_steps() -> float:
        start = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = torch.nn.functional.cross_entropy(network(images), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / STEPS

    time_steps()
    seconds = statistics.median(time_steps() for _ in range(ROUNDS))
    report = {"ms_per_step": 1e3 * seconds, "gpu": torch.cuda.get_device_name()}
    print(json.dumps(report | {"torch": torch.__version__}))


if __name__ == "__main__":
    main()
