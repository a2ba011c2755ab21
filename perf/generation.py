"""Transformers' `generate()` under `tiercel.jit`, in 16, 8 and 4 bits: speed beside llama.cpp, memory and quality."""

import copy
import importlib.util
import inspect
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import llama_peer
import tiercel
from cold import CHAT_MODEL
from measuring import Row, in_new_process, meets, milliseconds, settle, table

PROMPT, LONG_PROMPT, NEW = 256, 4096, 64
WIDTHS = (16, 8, 4)
# Vocabulary, width, the MLP's width, layers, heads and key heads.
SHAPES = {"135m": (49152, 576, 1536, 30, 9, 3), "500m": (151936, 896, 4864, 24, 14, 2)}
Replier = Callable[[int, int], list[float]]


class Clock(list[float]):
    """A streamer that notes when the prompt and each token arrive."""

    def put(self, tokens: torch.Tensor) -> None:
        self.append(time.perf_counter())

    def end(self) -> None:
        pass


def config_of(shape: str, prompt: int) -> Any:
    fields = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    sizes = dict(zip(fields.split(), SHAPES[shape], strict=True))
    return transformers.LlamaConfig(
        tie_word_embeddings=True, eos_token_id=None, max_position_embeddings=prompt + 256, **sizes
    )


def model_of(config: Any, bits: int) -> Any:
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    return tiercel.jit(model if bits == 16 else tiercel.quantize(model, bits))


def replier(model: Any) -> Replier:
    def reply(prompt: int, new: int) -> list[float]:
        clock, ids = Clock(), torch.randint(3, model.config.vocab_size, (1, prompt))
        model.generate(ids, max_new_tokens=new + 1, do_sample=False, streamer=clock)
        return clock

    return reply


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def speeds(shape: str, bits: int, prompt: int) -> Row:
    config = config_of(shape, prompt)
    importlib.import_module("transformers.models.llama.modeling_llama")  # Imports are left out of the memory.
    imports, model = megabytes("VmRSS"), model_of(config, bits)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
    engines = {"jit": replier(model)}
    first = engines["jit"](PROMPT, NEW)
    for _ in range(3):
        engines["jit"](PROMPT, NEW), tiercel.wait()
    cache = 4 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * (PROMPT + NEW)
    held = (sum(x.nbytes for x in (*model.parameters(), *model.buffers())) + cache) / 2**20
    extra = megabytes("VmHWM") - imports - held
    engines["llama"] = llama_peer.replier(config, bits)
    rounds = [
        {name: reply(prompt, NEW) for name, reply in engines.items()} for _ in range(3 if prompt == PROMPT else 1)
    ]
    row = {
        f"{name} {part}": statistics.median(count / (each[name][end] - each[name][start]) for each in rounds)
        for part, count, start, end in (("read", prompt, 0, 1), ("write", NEW, 1, -1))
        for name in engines
    }
    delay = first[-1] - first[0] - statistics.median(each["jit"][-1] - each["jit"][0] for each in rounds)
    return row | ({"first, +s": delay, "more MB": extra} if prompt == PROMPT else {})


def speed_table(title: str, prompt: int, widths: tuple[int, ...]) -> list[Row]:
    if not all(map(importlib.util.find_spec, ("gguf", "llama_cpp"))):
        raise SystemExit("this benchmark needs its peer: pip install gguf llama-cpp-python")

    def from_cold(shape: str, bits: int) -> Row:
        with tempfile.TemporaryDirectory() as cache:
            return in_new_process(speeds, shape, bits, prompt, keeps_memory=False, TIERCEL_CACHE_DIR=cache)

    rows = ((f"{shape}, {bits} bits", from_cold(shape, bits)) for shape in SHAPES for bits in widths)
    return list(table(title, rows).values())


def generate() -> bool:
    rows = speed_table("tokens a second", PROMPT, WIDTHS)
    ratios = [row[f"jit {part}"] / row[f"llama {part}"] for row in rows for part in ("read", "write")]
    return (
        meets("speed over llama.cpp's, geometric mean", statistics.geometric_mean(ratios), 1.15)
        & meets("speed over llama.cpp's, worst", min(ratios), 0.95)
        & meets("the first reply's seconds over a settled one's", max(0, *(row["first, +s"] for row in rows)), most=1.5)
        & meets("MB beyond the imports, the weights and the cache", max(row["more MB"] for row in rows), most=150)
    )


def long_context() -> bool:
    rows = speed_table(f"tokens a second at {LONG_PROMPT}", LONG_PROMPT, (4,))
    return meets("decoding over llama.cpp's, worst", min(row["jit write"] / row["llama write"] for row in rows), 0.95)


def rounded_plainly(model: Any, bits: int) -> Any:
    """Each group of 32 gets even steps from its least to its greatest. The embedding stays as it is."""
    for layer in (each for each in model.model.modules() if isinstance(each, torch.nn.Linear)):
        groups = layer.weight.view(-1, 32)
        low, high = groups.aminmax(dim=1, keepdim=True)
        step = (high - low) / (2**bits - 1)
        groups.copy_(((groups - low) / step).round() * step + low)
    return model


def divergences() -> dict[str, Row]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    # English and code that every Python has.
    texts = [
        inspect.getdoc(statistics),
        inspect.getsource(copy),
        *importlib.import_module("pydoc_data.topics").topics.values(),
    ]
    pieces = [ids[:256] for text in texts if len(ids := tokenizer(text)["input_ids"]) >= 256][:8]

    def logs_of(own: Any) -> torch.Tensor:
        return own(torch.tensor(pieces)).logits.log_softmax(-1)

    exact = logs_of(model)
    ways = {"tiercel": tiercel.quantize, "plain": rounded_plainly}
    return {
        f"{bits} bits": {
            name: float((exact.exp() * (exact - logs_of(way(copy.deepcopy(model), bits)))).sum(-1).mean())
            for name, way in ways.items()
        }
        for bits in (8, 4)
    }


def quality() -> bool:
    rows = table("KL divergence from float32", in_new_process(divergences).items()).values()
    return meets(
        "share of what is allowed", max(row["tiercel"] / (1.15 * row["plain"] + 0.005) for row in rows), most=1
    )


def stack_times() -> dict[str, Row]:
    from torchao import quantization
    from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig

    configs = {
        "float32": None,
        "int8 weights": quantization.Int8WeightOnlyConfig(),
        "int8, dynamic": quantization.Int8DynamicActivationInt8WeightConfig(),
        "int4 weights": PrototypeInt4WeightOnlyConfig(group_size=32),
    }
    x, rows = torch.randn(1, 2048), {}
    for name, config in configs.items():
        stack = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(16)))
        if config:
            quantization.quantize_(stack, config)
        engines = {"eager": stack, "jit": tiercel.jit(lambda x, stack=stack: stack(x))}
        settle(lambda engines=engines: engines["jit"](x))
        rows[name] = {own: statistics.median(milliseconds(fn, [x]) for _ in range(11)) for own, fn in engines.items()}
    return rows


def torchao() -> bool:
    rows = table("16 layers of 2048, ms", in_new_process(stack_times).items())
    slower = max(row["jit"] for name, row in rows.items() if name.startswith("int8"))
    return meets("int8's speed over the best of float32's", min(rows["float32"].values()) / slower, 2.5)
