"""Calls whose sizes change: padded requests to an encoder, and generating text."""

import functools
import statistics
import time
from typing import Any

import torch
import transformers

from measuring import (
    Engine,
    Row,
    first_call,
    in_new_process,
    limits,
    meets,
    milliseconds,
    require_agreement,
    settle,
    table,
)
from workloads.models import minilm

REQUESTS, TOKENS = 200, 48


def request(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    mask = torch.arange(length) <= torch.randint(length, (batch, 1))
    mask[0] = True
    return torch.randint(30000, (batch, length)), mask.long()


def serve() -> dict[str, Row]:
    encoder, warm_up = minilm()[0], [request(*sizes) for sizes in ((3, 20), (1, 20), (3, 1), (1, 1))]
    engines = {name: first_call(name, encoder, warm_up[0], dynamic=True) for name in ("eager", "inductor", "tiercel")}
    for name, engine in engines.items():
        for args in warm_up:
            require_agreement(name, engine, encoder, args)
    settle(lambda: [engines["tiercel"](*args) for args in warm_up])
    times: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(REQUESTS):
        args = request(int(torch.randint(1, 17, ())), int(torch.randint(1, 257, ())))
        for name, engine in engines.items():
            times[name].append(milliseconds(engine, args))
    cuts = {name: statistics.quantiles(each, n=100) for name, each in times.items()}
    return {label: {name: each[place] for name, each in cuts.items()} for label, place in (("median", 49), ("p99", 98))}


def stream() -> bool:
    rows = table("MiniLM requests, ms", in_new_process(serve).items())
    speedups = {label: min(row["eager"], row["inductor"]) / row["tiercel"] for label, row in rows.items()}
    return meets("speed at the median", speedups["median"], 1.3) & meets("speed at p99", speedups["p99"], 1)


def gpt2() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")


def llama_bfloat16() -> Any:
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16, "num_key_value_heads": 4}
    config = transformers.LlamaConfig(num_hidden_layers=12, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def forward_times(model: Any, forward: Engine) -> list[float]:
    times = []

    @functools.wraps(forward)
    def timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = forward(*args, **kwargs)
        times.append((time.perf_counter() - start) * 1e3)
        return result

    model.forward = timed
    prompt = torch.arange(300, 316)[None]
    model.generate(
        prompt, attention_mask=torch.ones_like(prompt), min_new_tokens=TOKENS, max_new_tokens=TOKENS, pad_token_id=0
    )
    return times[1:]


def decode_with(make: Any) -> Row:
    model = make()
    engines = {"eager": model.forward} | {
        name: torch.compile(model.forward, backend=name, isolate_recompiles=True) for name in ("inductor", "tiercel")
    }
    forward_times(model, engines["inductor"])
    settle(lambda: forward_times(model, engines["tiercel"]))
    # A shared machine's bandwidth varies, so it takes its turn in each round.
    rounds = [
        {name: forward_times(model, engine) for name, engine in engines.items()}
        | {"GB/s": [limits(torch.get_num_threads())[1]]}
        for _ in range(7)
    ]
    row = {name: statistics.median(value for each in rounds for value in each[name]) for name in rounds[0]}
    read = {
        weight
        for module in model.modules()
        if not isinstance(module, torch.nn.Embedding)
        for weight in module.parameters(recurse=False)
    }
    return row | {"bandwidth %": sum(weight.nbytes for weight in read) / row["GB/s"] / 1e4 / row["tiercel"]}


def decode() -> bool:
    rows = table(
        "a token's forward, ms",
        ((make.__name__, in_new_process(decode_with, make)) for make in (gpt2, llama_bfloat16)),
    )
    llama = rows["llama_bfloat16"]
    return meets("GPT-2's share of the bandwidth, %", rows["gpt2"]["bandwidth %"], 80) & meets(
        "Llama's speed over eager", llama["eager"] / llama["tiercel"], 1
    )
