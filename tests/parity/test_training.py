"""Losses, gradients and optimizers on a small network. It has no ReLU, so f32 stays near f64."""

import binding
import numpy as np
import pytest
import torch
from binding import DEVICE, Graph, Trainer, relative_error, sized
from timm.utils import ModelEmaV3
from torch import nn
from torch.optim import lr_scheduler as schedulers


class Small(nn.Module):
    def __init__(self, per_pixel=False):
        super().__init__()
        self.per_pixel = per_pixel
        self.conv = nn.Conv2d(3, 8, 3, 2, 1, bias=False)
        self.norm = nn.BatchNorm2d(8)
        self.head = nn.Conv2d(8, 5, 1) if per_pixel else nn.Linear(8, 5)
        nn.init.uniform_(self.norm.weight, 0.5, 1.5)
        nn.init.normal_(self.norm.bias)
        self.double()

    def forward(self, x):
        x = self.norm(self.conv(x.double())).tanh()
        return self.head(x if self.per_pixel else x.mean((2, 3)))

    def in_whet(self, task=binding.CLASSIFY):
        graph = Graph()
        conv, scale, shift, *head = (graph.weight(*item) for item in self.named_parameters())
        buffers = [graph.weight(*item, "buffer") for item in list(self.named_buffers())[:2]]
        x = graph.conv(graph.input([-1, 3, -1, -1]), conv, None, sized("window", 3, 2, 1))
        x = graph.tanh(graph.batch_norm(x, scale, shift, *buffers, 1e-5, 0.1))
        if self.per_pixel:
            return graph.model(graph.conv(x, *head, None), task)
        pooled = graph.mean(x, 2, np.array([2, 3], np.int32), False)
        return graph.model(graph.linear(pooled, *head), task)


TARGETS = {
    binding.CLASSIFY: lambda: torch.randint(5, (4,)),
    binding.MULTI_LABEL: lambda: torch.rand(4, 5).round(),
    binding.SEGMENT: lambda: torch.randint(6, (4, 5, 4)),
}


def pytorch_loss(logits, targets, smoothing, weights):
    if targets.is_floating_point():
        softened = targets.double() * (1 - smoothing) + smoothing / 2
        return nn.functional.binary_cross_entropy_with_logits(logits, softened, pos_weight=weights)
    return nn.functional.cross_entropy(
        logits, targets, weights, ignore_index=5, label_smoothing=smoothing
    )


@pytest.mark.parametrize("device", ["ref", DEVICE])
@pytest.mark.parametrize(("smoothing", "weighted"), [(0, False), (0.1, False), (0.2, True)])
@pytest.mark.parametrize("task", TARGETS)
def test_loss_gradients_and_statistics_match(task, smoothing, weighted, device):
    network = Small(per_pixel=task == binding.SEGMENT)
    weights = torch.rand(5) + 0.2
    options = {"class_weights": weights.data_ptr(), "class_weight_count": 5} if weighted else {}
    trainer = Trainer(network.in_whet(task), device, label_smoothing=smoothing, **options)
    inputs, targets = torch.randn(4, 3, 9, 7), TARGETS[task]()
    loss = pytorch_loss(network(inputs), targets, smoothing, weights.double() if weighted else None)
    loss.backward()
    assert relative_error(trainer.accumulate(inputs, targets, ignore_label=5), loss) < 1e-4
    for name, parameter in network.named_parameters():
        assert relative_error(trainer.read(name, parameter, gradient=True), parameter.grad) < 1e-4
    for name, buffer in list(network.named_buffers())[:2]:
        assert relative_error(trainer.read(name, buffer), buffer) < 1e-4


@pytest.mark.parametrize("device", ["ref", DEVICE])
@pytest.mark.parametrize(("weighted", "gamma"), [(False, 0), (True, 0), (False, 2)])
@pytest.mark.parametrize(
    ("shape", "size", "align_corners"),
    [
        ((2, 21, 6, 7), (41, 50), False),
        ((3, 150, 1, 2), (5, 4), True),
        ((1, 2, 9, 40), (4, 333), False),
    ],
)
def test_the_loss_of_upsampled_logits_matches(shape, size, align_corners, weighted, gamma, device):
    small = (3 * torch.randn(shape)).double().requires_grad_()
    graph = Graph()
    how = sized("resizing", align_corners=align_corners, size=size)
    shifted = graph.add(graph.input([-1, *shape[1:]]), graph.weight("small", small))
    model = graph.model(graph.resize(shifted, how), binding.SEGMENT)
    classes = shape[1]
    weights = torch.rand(classes) + 0.2 if weighted else torch.ones(classes)
    options = {"class_weights": weights.data_ptr(), "class_weight_count": classes}
    trainer = Trainer(model, device, focal_gamma=gamma, **options if weighted else {})
    targets = torch.randint(classes, (shape[0], *size))
    targets[torch.rand(targets.shape) < 0.2] = 255

    logits = nn.functional.interpolate(small, size, mode="bilinear", align_corners=align_corners)
    counted = targets != 255
    plain = nn.functional.cross_entropy(logits, targets, ignore_index=255, reduction="none")
    plain = plain[counted]
    shares = weights[targets[counted]]
    loss = (plain * shares * (1 - (-plain).exp()) ** gamma).sum() / shares.sum()
    loss.backward()
    assert relative_error(trainer.accumulate(torch.zeros(shape), targets, 255), loss) < 1e-5
    assert relative_error(trainer.logits(), logits) < 1e-5
    assert relative_error(trainer.read("small", small, gradient=True), small.grad) < 1e-5


def dice_loss(logits, targets):
    counted = (targets != 5)[:, None]
    truth = nn.functional.one_hot(targets, 6)[..., :5].movedim(-1, 1)
    predicted = logits.softmax(1) * counted
    shared, total, area = (x.sum((0, 2, 3)) for x in (predicted * truth, predicted + truth, truth))
    return (1 - (2 * shared + 1) / (total + 1))[area > 0].mean()


@pytest.mark.parametrize("device", ["ref", DEVICE])
@pytest.mark.parametrize(
    ("task", "dice", "gamma"),
    [(binding.CLASSIFY, 0, 2), (binding.SEGMENT, 1.5, 0), (binding.SEGMENT, 1, 0.5)],
)
def test_dice_and_focal_losses_match(task, dice, gamma, device):
    network = Small(per_pixel=task == binding.SEGMENT)
    trainer = Trainer(network.in_whet(task), device, dice_weight=dice, focal_gamma=gamma)
    inputs, targets = torch.randn(4, 3, 9, 7), TARGETS[task]()
    targets[targets == 3] = 0
    logits = network(inputs)
    plain = nn.functional.cross_entropy(logits, targets, ignore_index=5, reduction="none")
    plain = plain[targets != 5]
    loss = (plain * (1 - (-plain).exp()) ** gamma).mean()
    loss = loss + dice * dice_loss(logits, targets) if dice else loss
    loss.backward()
    assert relative_error(trainer.accumulate(inputs, targets, ignore_label=5), loss) < 1e-4
    for name, parameter in network.named_parameters():
        assert relative_error(trainer.read(name, parameter, gradient=True), parameter.grad) < 1e-4


OPTIMIZERS = {
    "adamw": ({"optimizer": 0}, torch.optim.AdamW),
    "sgd": ({"optimizer": 1}, lambda groups: torch.optim.SGD(groups, momentum=0.9)),
    "nesterov": (
        {"optimizer": 1, "nesterov": True},
        lambda groups: torch.optim.SGD(groups, momentum=0.9, nesterov=True),
    ),
}


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_twenty_steps_follow_pytorch(name, extras):
    """The extras are clipping, decay on every tensor, and two batches to a step."""
    options, make_optimizer = OPTIMIZERS[name]
    network = Small()
    start = {key: value.detach().clone() for key, value in network.named_parameters()}
    options = options | {"clip_norm": 0.4 * extras, "decay_vectors": extras, "ema_decay": 0.6}
    trainer = Trainer(network.in_whet(), rate=0.01, weight_decay=0.1, head_rate_factor=3, **options)
    average = ModelEmaV3(network)
    optimizer = make_optimizer(
        [
            {
                "params": x,
                "lr": 0.03 if "head" in key else 0.01,
                "weight_decay": 0.1 * (extras or x.ndim > 1),
            }
            for key, x in network.named_parameters()
        ]
    )
    for step in range(1, 21):
        optimizer.zero_grad()
        sizes = (4, 2) if extras else (6,)
        for size in sizes:
            inputs, labels = torch.randn(size, 3, 8, 8), torch.randint(5, (size,))
            (nn.functional.cross_entropy(network(inputs), labels) * size / 6).backward()
            trainer.accumulate(inputs, labels)
        norm = nn.utils.clip_grad_norm_(network.parameters(), 0.4 if extras else np.inf)
        optimizer.step()
        average.decay = min(0.6, step / (step + 9))
        average.update(network)
        assert relative_error(trainer.update().gradient_norm, norm) < 1e-4
    for key, parameter in network.named_parameters():
        moved = trainer.read(key, parameter) - start[key].numpy()
        assert relative_error(moved, parameter - start[key]) < 1e-4, key
    snapshot = binding.Model(binding.create("trainer_snapshot", trainer.handle))
    for key, expected in list(average.module.state_dict().items()):
        if expected.is_floating_point():
            values, first = (
                np.empty(tuple(expected.shape), np.float32),
                start.get(key, 0 * expected),
            )
            binding.call("model_read", snapshot.handle, key, values, values.size)
            assert relative_error(values - first.numpy(), expected - first) < 1e-4, key


SCHEDULES = {
    "constant": lambda optimizer, steps: schedulers.ConstantLR(optimizer, 1),
    "cosine": schedulers.CosineAnnealingLR,
    "poly": lambda optimizer, steps: schedulers.PolynomialLR(optimizer, steps, 0.9),
    "step": lambda optimizer, steps: schedulers.MultiStepLR(optimizer, [steps - 12, steps - 5]),
}


@pytest.mark.parametrize("warmup", [0, 4])
@pytest.mark.parametrize("name", SCHEDULES)
def test_twenty_rates_follow_pytorch(name, warmup, tmp_path):
    """Each epoch is one step."""
    line = "finetune resnet18:width=6% synthetic:2,2 --size 8 --epochs 20 --lr 0.01 --schedule"
    more = ["--milestones", "8,15"] if name == "step" else []
    epochs = binding.command(*line.split(), name, "--warmup", warmup / 20, "-o", tmp_path, *more)
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 0.01)
    schedule = SCHEDULES[name](optimizer, 20 - warmup)
    if warmup:
        rising = schedulers.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1)
        schedule = schedulers.SequentialLR(optimizer, [rising, schedule], [warmup])
    assert len(epochs) == 20
    for epoch in epochs:
        assert epoch["lr"] == pytest.approx(schedule.get_last_lr()[0], rel=1e-6)
        optimizer.step()
        schedule.step()
