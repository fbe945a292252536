"""Small networks of the kinds that `transformers` lacks, written as their users write them."""

import torch
import transformers
from torch import nn
from torch.nn import functional


def prepared(model, names):
    """For export: positional inputs, tensors as outputs, and statistics that are not 0 and 1."""
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if tensor.is_floating_point() and tensor.ndim == 1 and len(tensor.unique()) == 1:
                tensor += torch.rand_like(tensor) * 0.2 - 0.1 * ("running_var" not in name)
    return _Positional(model, names).eval()


class _Positional(nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return result if torch.is_tensor(result) else tuple(filter(torch.is_tensor, result.values()))


def detr():
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    return transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=backbone))


def block(before, after, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), activation())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64)])
        self.widen = nn.Sequential(nn.ConvTranspose2d(64, 32, 2, 2), nn.BatchNorm2d(32))
        self.up = nn.ModuleList([block(64, 16), block(32, 16)])
        self.head = nn.Sequential(nn.GroupNorm(4, 16), nn.ZeroPad2d(1), nn.Conv2d(16, 2, 3))

    def forward(self, pixel_values):
        top = self.down[0](pixel_values)
        middle = self.down[1](functional.max_pool2d(top, 2))
        x = self.widen(self.down[2](functional.max_pool2d(middle, 2)))
        x = self.up[0](torch.cat([x, middle], 1))
        x = functional.interpolate(x, size=top.shape[2:], mode="bilinear")
        return self.head(self.up[1](torch.cat([x, top], 1)))


class Detector(nn.Module):
    """One stage at two scales, with boxes decoded on a grid."""

    def __init__(self):
        super().__init__()
        sizes = [(3, 16), (16, 32), (32, 64), (64, 64)]
        self.stages = nn.ModuleList(block(*pair, stride=2, activation=nn.SiLU) for pair in sizes)
        self.heads = nn.ModuleList([nn.Conv2d(128, 3 * 9, 1), nn.Conv2d(64, 3 * 9, 1)])
        self.register_buffer("anchors", torch.rand(2, 1, 3, 1, 1, 2) * 30)

    def forward(self, pixel_values):
        fine = self.stages[2](self.stages[1](self.stages[0](pixel_values)))
        coarse = self.stages[3](fine)
        coarse = coarse + functional.max_pool2d(coarse, 5, 1, 2)
        levels = [torch.cat([fine, functional.interpolate(coarse, scale_factor=2)], 1), coarse]
        found = []
        for level, (x, head) in enumerate(zip(levels, self.heads, strict=True)):
            batch, _, height, width = x.shape
            x = head(x).view(batch, 3, 9, height, width).permute(0, 1, 3, 4, 2).sigmoid()
            grid = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), 2)
            centre, size, scores = x.split((2, 2, 5), 4)
            centre, size = (centre * 2 + grid - 0.5) * (8 << level), (size * 2) ** 2 * self.anchors[level]
            found.append(torch.cat([centre, size, scores], 4).view(batch, -1, 9))
        return torch.cat(found, 1)


class ShuffleNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = block(3, 32, stride=2, activation=nn.Hardswish)
        self.units = nn.ModuleList(
            nn.Sequential(block(16, 16, 1), block(16, 16, groups=16)) for _ in range(3)
        )
        self.gate = nn.Sequential(nn.Linear(32, 8), nn.ReLU(), nn.Linear(8, 32), nn.Hardsigmoid())
        self.head = nn.Sequential(nn.Linear(32, 24), nn.BatchNorm1d(24), nn.GELU(), nn.Linear(24, 10))

    def forward(self, pixel_values):
        x = self.stem(pixel_values)
        batch, channels, height, width = x.shape
        for unit in self.units:
            kept, changed = x.chunk(2, 1)
            x = torch.cat([kept, unit(changed)], 1).view(batch, 2, channels // 2, height, width)
            x = x.transpose(1, 2).reshape(batch, -1, height, width)
        x = x * self.gate(x.mean((2, 3))).view(batch, channels, 1, 1)
        return self.head(functional.adaptive_avg_pool2d(x, 1).view(batch, -1))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(1000, 32)
        self.lstm = nn.LSTM(32, 48, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(96, 7)

    def forward(self, input_ids):
        return self.head(self.lstm(self.embedding(input_ids))[0]).log_softmax(-1)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(block(1, 8), nn.MaxPool2d(2), block(8, 16), nn.MaxPool2d(2))
        self.gru, self.head = nn.GRU(64, 32), nn.Linear(32, 11)

    def forward(self, pixel_values):
        _, last = self.gru(self.features(pixel_values).flatten(1, 2).permute(2, 0, 1))
        return self.head(last[-1])


class Encoder(nn.Module):
    """torch's own attention, which merges the batch with the heads."""

    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 64))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(64, 4, 128, activation="gelu", batch_first=True) for _ in range(2)
        )

    def forward(self, features):
        x = torch.cat([self.token.expand(features.shape[0], -1, -1), features], 1)
        for layer in self.layers:
            x = layer(x)
        return x[:, 0]
