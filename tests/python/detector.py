"""A network in the style of YOLOv3: a residual backbone, and three heads that keep their grids between calls."""

import torch
from torch import nn


def unit(inputs, outputs, kernel, stride=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1, inplace=True))


class Residual(nn.Sequential):
    def __init__(self, width):
        super().__init__(unit(width, width // 2, 1), unit(width // 2, width, 3))

    def forward(self, x):
        return x + super().forward(x)


class Head(nn.Module):
    def __init__(self, width, stride, classes):
        super().__init__()
        self.stride, self.fields, self.cells, self.grid = stride, 5 + classes, None, None
        self.layers = nn.Sequential(unit(width, width * 2, 3), nn.Conv2d(width * 2, 3 * self.fields, 1))
        self.register_buffer("anchors", torch.rand(1, 3, 1, 1, 2) * stride * 4)

    def forward(self, x):
        batch, _, height, width = x.shape
        if self.cells != (height, width):
            rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            self.cells, self.grid = (height, width), torch.stack([columns, rows], 2).float()
        boxes = self.layers(x).view(batch, 3, self.fields, height, width).permute(0, 1, 3, 4, 2).contiguous()
        boxes[..., :2] = (boxes[..., :2].sigmoid() + self.grid) * self.stride
        boxes[..., 2:4] = boxes[..., 2:4].exp() * self.anchors
        boxes[..., 4:].sigmoid_()
        return boxes.view(batch, -1, self.fields)


class Detector(nn.Module):
    """With a width of 32 and depths of (1, 2, 8, 8, 4), the backbone is Darknet-53."""

    def __init__(self, width, depths, classes):
        super().__init__()
        widths = [width << k for k in range(6)]
        self.stem = unit(3, width, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(w, 2 * w, 3, 2), *(Residual(2 * w) for _ in range(depth)))
            for w, depth in zip(widths, depths, strict=False)
        )
        self.necks, self.heads, self.upsamplers = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for w, stride in zip(widths[:1:-1], (32, 16, 8), strict=False):
            pairs = [layer for _ in range(2) for layer in (unit(w // 2, w, 3), unit(w, w // 2, 1))]
            self.necks.append(nn.Sequential(unit(w if stride == 32 else w * 3 // 2, w // 2, 1), *pairs))
            self.heads.append(Head(w // 2, stride, classes))
            if stride > 8:
                self.upsamplers.append(nn.Sequential(unit(w // 2, w // 4, 1), nn.Upsample(scale_factor=2)))

    def forward(self, image):
        features = [self.stem(image)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        x, boxes = features.pop(), []
        for k, (neck, head) in enumerate(zip(self.necks, self.heads, strict=True)):
            x = neck(torch.cat([self.upsamplers[k - 1](x), features.pop()], 1) if k else x)
            boxes.append(head(x))
        return torch.cat(boxes, 1)

    def calibrated(self):
        """Batch norm's statistics from one batch keep a random network's activations in range."""
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        self.train()(torch.randn(4, 3, 128, 128))
        return self.eval()
