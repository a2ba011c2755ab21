"""What the benchmarks run. A workload makes a function and its arguments."""

from collections.abc import Callable

from measuring import Case
from workloads import everyday, fused, layers, models, small, stages

Workloads = dict[str, Callable[..., Case]]


def _named(*makers: Callable[..., Case]) -> Workloads:
    return {make.__name__: make for make in makers}


GROUPS: dict[str, Workloads] = {
    "small": _named(*small.ALL),
    "fused": _named(*fused.ALL),
    "layers": _named(*layers.ALL),
    "everyday": everyday.ALL,
    "model": _named(models.resnet50, models.mobilenet_v2, models.mobilenet_v3_large, models.minilm, models.gpt2),
    "stages": _named(*stages.ALL),
    "batch": _named(models.resnet18_x16, models.minilm_128_x16),
    "one_thread": _named(models.efficientnet_b0, models.minilm_128),
    "half": _named(models.resnet50_autocast, models.bert_base_bf16, models.llama_prompt_bf16),
}
