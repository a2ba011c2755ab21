"""Whole networks. They are built from their configurations with random weights, so nothing is downloaded."""

from typing import Any

import torch
from torch import Tensor, nn

from measuring import Case


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.model(input_ids=ids, attention_mask=mask)[0]


def classifier(name: str, batch: int) -> Case:
    import torchvision

    model = torchvision.models.get_model(name)
    # Statistics from one batch keep a random network's activations in range.
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model(torch.randn(4, 3, 224, 224))
    return model.eval(), (torch.randn(batch, 3, 224, 224),)


def transformer(kind: str, sizes: tuple[int, int], **settings: Any) -> Case:
    import transformers

    model_class = getattr(transformers, kind)
    config = model_class.config_class(use_cache=False, **settings)
    return FirstOutput(model_class(config)).eval(), (torch.randint(config.vocab_size, sizes),)


def encoder(batch: int, length: int) -> Case:
    return transformer("BertModel", (batch, length), hidden_size=384, intermediate_size=1536, num_hidden_layers=6)


def resnet50() -> Case:
    return classifier("resnet50", 1)


def mobilenet_v2() -> Case:
    return classifier("mobilenet_v2", 1)


def mobilenet_v3_large() -> Case:
    return classifier("mobilenet_v3_large", 1)


def minilm() -> Case:
    return encoder(1, 32)


def gpt2() -> Case:
    return transformer("GPT2LMHeadModel", (1, 64))


def efficientnet_b0() -> Case:
    return classifier("efficientnet_b0", 1)


def minilm_128() -> Case:
    return encoder(1, 128)


def resnet18_x16() -> Case:
    return classifier("resnet18", 16)


def minilm_128_x16() -> Case:
    return encoder(16, 128)


class UnderAutocast(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return self.model(x)


def resnet50_autocast() -> Case:
    import torchvision

    # With random residual branches, rounding alone would move a bfloat16 result by a third.
    return UnderAutocast(torchvision.models.resnet50(zero_init_residual=True)).eval(), (torch.randn(4, 3, 224, 224),)


def bert_base_bf16() -> Case:
    model, args = transformer("BertModel", (4, 128))
    return model.bfloat16(), args


def llama_prompt_bf16() -> Case:
    sizes = {"vocab_size": 8000, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 3}
    model, args = transformer("LlamaModel", (1, 512), num_attention_heads=32, num_key_value_heads=8, **sizes)
    return model.bfloat16(), args


def in_float32(model: nn.Module) -> nn.Module:
    """Without AVX-512, eager's 16-bit products are many times slower than its float32 ones, so people convert."""
    return (model.model if isinstance(model, UnderAutocast) else model).float()
