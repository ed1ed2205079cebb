"""A detector that finds what it is told to, so that a test can choose the detections. It has
YOLOX's form, and each position's numbers are the pixels of its cell."""

import numpy as np
import onnx
import torch
from onnx_support import export
from torch import nn

SIDE, STRIDES = 128, (8, 16)


class Reader(nn.Module):
    """Number k of a cell is in its first row, at column k: in steps of 1 / 16 in the first channel,
    and of 1 / 4096 in the second."""

    def __init__(self, classes):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 8, 8)
        self.down = nn.Conv2d(8, 8, 2, 2)
        self.heads = nn.ModuleList(
            nn.Conv2d(8, width, 1) for _ in STRIDES for width in (4, 1, classes)
        )
        with torch.no_grad():
            for tensor in self.parameters():
                tensor.zero_()
            for k in range(8):
                self.stem.weight[k, :2, 0, k] = torch.tensor([1 / 16, 1 / 4096])
            self.stem.bias.fill_(-8)
            self.heads[0].weight[:, :4, 0, 0] = torch.eye(4)
            self.heads[1].bias.fill_(30)
            self.heads[2].weight[:, 4 : 4 + classes, 0, 0] = torch.eye(classes)
            self.heads[4].bias.fill_(-30)

    def forward(self, x):
        maps = [self.stem(x)]
        maps.append(self.down(maps[0]))
        levels = []
        for i, x in enumerate(maps):
            boxes, objectness, classes = (head(x) for head in self.heads[3 * i : 3 * i + 3])
            levels.append(torch.cat([boxes, objectness.sigmoid(), classes.sigmoid()], 1).flatten(2))
        return torch.cat(levels, 2).permute(0, 2, 1)


def save_reader(names, path="reader.onnx"):
    export(
        Reader(len(names)).eval(), torch.zeros(1, 3, SIDE, SIDE), path, do_constant_folding=False
    )
    proto = onnx.load(path)
    proto.metadata_props.add(key="names", value=str(dict(enumerate(names))))
    onnx.save(proto, path)
    return path


def pixels_showing(detections):
    """RGB pixels that make the reader give nearly each (class, logit, x0, y0, x1, y1)."""
    pixels = np.zeros((SIDE, SIDE, 3), np.uint8)
    free = [(row, column) for row in range(SIDE // 8) for column in range(SIDE // 8)]
    for label, logit, x0, y0, x1, y1 in detections:
        x, y = (x0 + x1) / 16, (y0 + y1) / 16
        row, column = min(free, key=lambda cell: abs(cell[0] - y) + abs(cell[1] - x))
        free.remove((row, column))
        numbers = np.array(
            [x - column, y - row, np.log((x1 - x0) / 8), np.log((y1 - y0) / 8), -8, -8, -8, -8]
        )
        numbers[4 + label] = logit
        steps = np.round((numbers + 8) * 4096).astype(int)
        # The reader takes blue first.
        pixels[8 * row, 8 * column : 8 * column + 8, 2] = steps // 256
        pixels[8 * row, 8 * column : 8 * column + 8, 1] = steps % 256
    return pixels
