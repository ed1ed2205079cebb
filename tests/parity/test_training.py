"""Losses, gradients and optimizers on a small network. It has no ReLU, so f32 stays near f64."""

import binding
import numpy as np
import pytest
import torch
from binding import DEVICE, Graph, Trainer, relative_error, sized
from torch import nn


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


TASKS = {
    binding.CLASSIFY: (lambda: torch.randint(5, (4,)), nn.CrossEntropyLoss()),
    binding.MULTI_LABEL: (lambda: torch.rand(4, 5).round(), nn.BCEWithLogitsLoss()),
    binding.SEGMENT: (lambda: torch.randint(6, (4, 5, 4)), nn.CrossEntropyLoss(ignore_index=5)),
}


@pytest.mark.parametrize("device", ["ref", DEVICE])
@pytest.mark.parametrize("task", TASKS)
def test_loss_gradients_and_statistics_match(task, device):
    make_targets, criterion = TASKS[task]
    network = Small(per_pixel=task == binding.SEGMENT)
    trainer = Trainer(network.in_whet(task), device)
    inputs, targets = torch.randn(4, 3, 9, 7), make_targets()
    loss = criterion(network(inputs), targets.double() if targets.is_floating_point() else targets)
    loss.backward()
    assert relative_error(trainer.accumulate(inputs, targets, ignore_label=5), loss) < 1e-4
    for name, parameter in network.named_parameters():
        assert relative_error(trainer.read(name, parameter, gradient=True), parameter.grad) < 1e-4
    for name, buffer in list(network.named_buffers())[:2]:
        assert relative_error(trainer.read(name, buffer), buffer) < 1e-4


OPTIMIZERS = {
    "adamw": ({"optimizer": 0}, torch.optim.AdamW),
    "sgd": ({"optimizer": 1}, lambda groups: torch.optim.SGD(groups, momentum=0.9)),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_twenty_steps_follow_pytorch(name):
    options, make_optimizer = OPTIMIZERS[name]
    network = Small()
    start = {key: value.detach().clone() for key, value in network.named_parameters()}
    trainer = Trainer(network.in_whet(), rate=0.01, weight_decay=0.1, head_rate_factor=3, **options)
    optimizer = make_optimizer(
        [
            {"params": x, "lr": 0.03 if "head" in key else 0.01, "weight_decay": 0.1 * (x.ndim > 1)}
            for key, x in network.named_parameters()
        ]
    )
    for _ in range(20):
        inputs, labels = torch.randn(6, 3, 8, 8), torch.randint(5, (6,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        norm = nn.utils.get_total_norm([x.grad for x in network.parameters()])
        optimizer.step()
        trainer.accumulate(inputs, labels)
        assert relative_error(trainer.update().gradient_norm, norm) < 1e-4
    for key, parameter in network.named_parameters():
        moved = trainer.read(key, parameter) - start[key].numpy()
        assert relative_error(moved, parameter - start[key]) < 1e-4, key
