"""Everyday functions, one of each kind. Compiling any of them should never be a loss against eager."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn, rand, randint, randn

from measuring import Case, Engine

BF16, F64 = torch.bfloat16, torch.float64


def layers(*modules: nn.Module) -> nn.Module:
    return nn.Sequential(*modules).eval()


def attention(**options: bool) -> Engine:
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, **options)


def nucleus(scores: Tensor) -> Tensor:
    ordered, places = scores.sort(descending=True)
    beyond = ordered.softmax(-1).cumsum(-1) > 0.9
    return scores.masked_fill(beyond.scatter(1, places, beyond), 0).amax()


def log_mel(wave: Tensor, window: Tensor, filters: Tensor) -> Tensor:
    return (filters @ torch.stft(wave, 400, 160, window=window, return_complex=True).abs() ** 2).log10()


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(turns)).flatten(-2)


def bytes_(*sizes: int) -> Tensor:
    return randint(-127, 128, sizes, dtype=torch.int8)


ALL: dict[str, Callable[[], Case]] = {
    # Products
    "square_product": lambda: (lambda a, b: a @ b, (randn(1024, 1024), randn(1024, 1024))),
    "product_f64": lambda: (lambda a, b: (a @ b).tanh(), (randn(512, 512, dtype=F64), randn(512, 512, dtype=F64))),
    "product_bf16": lambda: (F.linear, (randn(512, 1024, dtype=BF16), randn(4096, 1024, dtype=BF16))),
    "product_int8": lambda: (torch._int_mm, (bytes_(512, 1024), bytes_(1024, 1024))),
    "tall_gram": lambda: (lambda a: a.T @ a, (randn(100_000, 64),)),
    "batched_product": lambda: (torch.bmm, (randn(256, 64, 64), randn(256, 64, 64))),
    "nearest_neighbours": lambda: (
        lambda a, b: torch.cdist(a, b).topk(5, largest=False)[0],
        (randn(1000, 64), randn(5000, 64)),
    ),
    # Attention and whole layers
    "causal_attention": lambda: (attention(is_causal=True), tuple(randn(1, 8, 2048, 64) for _ in range(3))),
    "attention_bf16": lambda: (attention(), tuple(randn(1, 8, 1024, 64, dtype=BF16) for _ in range(3))),
    "attention_one_query": lambda: (
        attention(enable_gqa=True),
        (randn(1, 32, 1, 128), randn(1, 8, 4096, 128), randn(1, 8, 4096, 128)),
    ),
    "encoder_layer": lambda: (
        layers(nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)),
        (randn(8, 128, 256),),
    ),
    # Convolutions
    "conv_audio": lambda: (
        layers(nn.Conv1d(1, 256, 10, 5), nn.GELU(), nn.Conv1d(256, 256, 3, 2), nn.GELU()),
        (randn(1, 1, 32000),),
    ),
    "conv_3d": lambda: (layers(nn.Conv3d(32, 32, 3, padding=1), nn.ReLU()), (randn(1, 32, 24, 32, 32),)),
    "conv_dilated": lambda: (layers(nn.Conv2d(128, 128, 3, padding=4, dilation=4)), (randn(1, 128, 64, 64),)),
    "conv_channels_last": lambda: (
        layers(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 256, 1)).to(memory_format=torch.channels_last),
        (randn(4, 64, 56, 56).contiguous(memory_format=torch.channels_last),),
    ),
    "conv_bf16": lambda: (layers(nn.Conv2d(128, 128, 3, padding=1)).to(BF16), (randn(4, 128, 56, 56, dtype=BF16),)),
    "conv_f64": lambda: (layers(nn.Conv2d(16, 16, 3, padding=1)).to(F64), (randn(1, 16, 128, 128, dtype=F64),)),
    # Moving data
    "transposed_copy": lambda: (lambda x: x.T.contiguous(), (randn(2048, 2048),)),
    "image_to_planes": lambda: (
        lambda x, mean: (x.permute(0, 3, 1, 2) / 255 - mean).contiguous(),
        (randint(256, (8, 224, 224, 3), dtype=torch.uint8), randn(3, 1, 1)),
    ),
    "warp_image": lambda: (
        lambda x, at: F.grid_sample(x, at, align_corners=False),
        (randn(4, 32, 64, 64), rand(4, 64, 64, 2) * 2 - 1),
    ),
    "graph_messages": lambda: (
        lambda x, a, b: torch.zeros_like(x).index_add_(0, b, x[a]).relu(),
        (randn(20_000, 64), randint(20_000, (200_000,)), randint(20_000, (200_000,))),
    ),
    "bag_of_embeddings": lambda: (
        lambda ids, table: F.embedding_bag(ids, table),
        (randint(200_000, (2048, 40)), randn(200_000, 64)),
    ),
    # Order and scans
    "sort_rows": lambda: (lambda x: x.sort(-1)[0], (randn(256, 4096),)),
    "argsort_integers": lambda: (lambda x: x.argsort(stable=True), (randint(1000, (1_000_000,)),)),
    "top_k": lambda: (lambda x: x.topk(50)[0], (randn(8, 128_000),)),
    "nucleus_sampling": lambda: (nucleus, (randn(1, 50_000),)),
    "cumsum_rows": lambda: (lambda x: x.cumsum(1), (randn(1024, 4096),)),
    # Mathematics
    "rarer_functions": lambda: (lambda x: torch.atan2(x, x + 2) + x.asin() + x.sinh(), (rand(1_000_000),)),
    "functions_f64": lambda: (lambda x: x.erf() + x**1.7, (rand(1_000_000, dtype=F64),)),
    "complex_rotation": lambda: (rotate, (randn(512, 32, 64, 2), randn(512, 1, 64, 2))),
    "spectrogram": lambda: (log_mel, (randn(160_000), torch.hann_window(400), rand(80, 201))),
    "k_means_step": lambda: (lambda x, c: ((x[:, None] - c) ** 2).sum(-1).amin(1), (randn(20_000, 16), randn(64, 16))),
}
