"""Small networks in the forms that onnxruntime's optimiser fuses, which `transformers` no longer writes."""

import math

import torch
from torch import nn
from torch.nn import functional
from transformers import Conv1D

WIDTH, HEADS, SIZE, TOKENS = 64, 4, 16, 100


def linears(count, bias=True):
    return nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias) for _ in range(count))


def split(x):
    return x.view(x.size(0), x.size(1), HEADS, SIZE).permute(0, 2, 1, 3)


def merged(x):
    x = x.permute(0, 2, 1, 3).contiguous()
    return x.view(x.size(0), x.size(1), WIDTH)


def feed_forward(approximate="none"):
    return nn.Sequential(nn.Linear(WIDTH, 96), nn.GELU(approximate), nn.Linear(96, WIDTH))


class Gpt2(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(TOKENS, WIDTH), nn.Embedding(32, WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))
        self.joined, self.out, self.mlp = Conv1D(3 * WIDTH, WIDTH), Conv1D(WIDTH, WIDTH), feed_forward("tanh")
        self.register_buffer("causal", torch.ones(1, 1, 32, 32, dtype=torch.uint8).tril())

    def forward(self, input_ids, position_ids, attention_mask, past):
        mask = (1.0 - attention_mask.view(input_ids.size(0), -1)[:, None, None, :].float()) * -10000.0
        x = self.words(input_ids) + self.places(position_ids)
        q, k, v = map(split, self.joined(self.norms[0](x)).split(WIDTH, 2))
        k, v = torch.cat((past[0], k), -2), torch.cat((past[1], v), -2)
        scores = q @ k.transpose(-1, -2) / SIZE**0.5
        seen = self.causal[:, :, k.size(-2) - q.size(-2) : k.size(-2), : k.size(-2)].bool()
        weights = (torch.where(seen, scores, torch.tensor(-10000.0)) + mask).softmax(-1)
        x = self.out(merged(weights @ v)) + x
        return self.norms[2](x + self.mlp(self.norms[1](x))), torch.stack((k, v))


class RootMeanSquare(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class T5(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.buckets = nn.Embedding(TOKENS, WIDTH), nn.Embedding(32, HEADS)
        self.norms, self.layers = nn.ModuleList(RootMeanSquare() for _ in range(2)), linears(4, bias=False)

    def position_bias(self, length):
        places = torch.arange(length)
        ahead = places[None, :] - places[:, None]
        distance = ahead.abs()
        far = 8 + (torch.log(distance.float() / 8) / math.log(128 / 8) * 8).long()
        far = torch.min(far, torch.full_like(far, 15))
        bucket = (ahead > 0).long() * 16 + torch.where(distance < 8, distance, far)
        return self.buckets(bucket).permute(2, 0, 1).unsqueeze(0)[:, :, -length:, :]

    def forward(self, input_ids, attention_mask):
        mask = (1.0 - attention_mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        x = self.words(input_ids)
        normal = self.norms[0](x)
        q, k, v = (
            layer(normal).view(x.size(0), -1, HEADS, SIZE).transpose(1, 2) for layer in self.layers[:3]
        )
        scores = q @ k.transpose(3, 2) + (self.position_bias(x.size(1)) + mask)
        y = (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(x.size(0), -1, WIDTH)
        return self.norms[1](x + self.layers[3](y))


class Encoder(nn.Module):
    """A layer that normalises first, as in ViT and Whisper."""

    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))
        self.layers, self.mlp, self.places = (
            linears(4),
            feed_forward(),
            nn.Parameter(torch.randn(1, 16, WIDTH)),
        )

    def encode(self, x):
        x = x + self.places
        x = self.with_attention(x, self.norms[0](x))
        return self.norms[2](x + self.mlp(self.norms[1](x)))


class Vit(Encoder):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, 4)

    def with_attention(self, skip, x):
        q, k, v = (split(layer(x)) for layer in self.layers[:3])
        return self.layers[3](merged((q @ k.transpose(-1, -2) / SIZE**0.5).softmax(-1) @ v)) + skip

    def forward(self, pixel_values):
        return self.encode(self.patches(pixel_values).flatten(2).transpose(1, 2))


class Whisper(Encoder):
    def __init__(self):
        super().__init__()
        self.frames, self.layers[1] = nn.Conv1d(8, WIDTH, 3, 2, 1), nn.Linear(WIDTH, WIDTH, bias=False)

    def with_attention(self, skip, x):
        q = split(self.layers[0](x) * SIZE**-0.5)
        k, v = (split(layer(x)) for layer in self.layers[1:3])
        return skip + self.layers[3](merged((q @ k.transpose(2, 3)).softmax(-1) @ v))

    def forward(self, input_features):
        return self.encode(functional.gelu(self.frames(input_features)).permute(0, 2, 1))


class CrossAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.out = linears(3, bias=False), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, context):
        sources = zip(self.layers, (x, context, context), strict=True)
        q, k, v = (layer(y).view(x.size(0), -1, HEADS, SIZE).transpose(1, 2) for layer, y in sources)
        y = functional.scaled_dot_product_attention(q, k, v)
        return self.out(y.transpose(1, 2).reshape(x.size(0), -1, WIDTH))


class UNet(nn.Module):
    """A residual block and a transformer block of a diffusion model."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(size, WIDTH, 3, padding=1) for size in (4, WIDTH, WIDTH))
        self.groups = nn.ModuleList(nn.GroupNorm(32, WIDTH) for _ in range(3))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))
        self.own, self.cross, self.layers = CrossAttention(), CrossAttention(), linears(4)
        self.gate = nn.Linear(WIDTH, 2 * WIDTH)

    def forward(self, sample, time, context):
        image = self.convolutions[0](sample)
        x = (
            self.convolutions[1](functional.silu(self.groups[0](image)))
            + self.layers[0](time)[:, :, None, None]
        )
        image = image + self.convolutions[2](functional.silu(self.groups[1](x)))
        batch, _, height, width = image.shape
        x = self.layers[1](self.groups[2](image).permute(0, 2, 3, 1).reshape(batch, height * width, WIDTH))
        normal = self.norms[0](x)
        x = self.own(normal, normal) + x
        x = self.cross(self.norms[1](x), context) + x
        left, right = self.gate(self.norms[2](x)).chunk(2, -1)
        x = self.layers[3](self.layers[2](left * functional.gelu(right)) + x)
        return x.reshape(batch, height, width, WIDTH).permute(0, 3, 1, 2) + image
