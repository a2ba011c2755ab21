"""`tiercel.jit` in a new process with an empty cache, beside eager: first calls, a chat, and a stream of requests."""

import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from measuring import Row, first_call, in_new_process, meets, milliseconds, table
from serving import REQUESTS, request
from workloads import GROUPS
from workloads.models import minilm

ENGINES = ("eager", "jit")
ROUNDS = 3
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ("What is a falcon?", "How fast can it dive?", "Write two lines of verse about one.")


def from_cold(measure: Callable[..., Any], *args: Any) -> dict[str, list[Any]]:
    """Each engine's results in a few new processes, taken in turn."""
    results: dict[str, list[Any]] = {name: [] for name in ENGINES}
    for name in ENGINES * ROUNDS:
        with tempfile.TemporaryDirectory() as cache:
            results[name].append(in_new_process(measure, name, *args, TIERCEL_CACHE_DIR=cache))
    return results


def medians(runs: list[list[float]]) -> list[float]:
    return [statistics.median(each) for each in zip(*runs, strict=True)]


def first_and_fifty(engine: str, workload: str) -> list[float]:
    import tiercel  # noqa: F401  Imports are left out of every engine's time.

    fn, args = GROUPS["model"][workload]()
    start = time.perf_counter()
    fn = first_call(engine, fn, args)
    first = (time.perf_counter() - start) * 1e3
    return [first, first + 49 * milliseconds(fn, args, 49)]


def first_calls_of(workload: str) -> Row:
    times = {name: medians(runs) for name, runs in from_cold(first_and_fifty, workload).items()}
    return {f"{name} {calls}": times[name][place] for place, calls in enumerate((1, 50)) for name in ENGINES}


def first() -> bool:
    rows = table("the first calls, ms", ((name, first_calls_of(name)) for name in GROUPS["model"])).values()
    delays, speedups = (
        [row["jit 1"] / row["eager 1"] for row in rows],
        [row["eager 50"] / row["jit 50"] for row in rows],
    )
    return (
        meets("first result over eager's, geometric mean", statistics.geometric_mean(delays), most=1.15)
        & meets("first result over eager's, worst", max(delays), most=1.4)
        & meets("speed of fifty calls, geometric mean", statistics.geometric_mean(speedups), 1.2)
        & meets("speed of fifty calls, worst", min(speedups), 1)
    )


def converse(engine: str) -> tuple[list[float], list[str]]:
    import tiercel

    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    model = tiercel.jit(model) if engine == "jit" else model
    messages, seconds = [], []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        start = time.perf_counter()
        tokens = model.generate(**prompt, max_new_tokens=48, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        seconds.append(time.perf_counter() - start)
        messages.append({"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)})
    return seconds, [message["content"] for message in messages]


def chat() -> bool:
    runs = from_cold(converse)
    if any(text != runs["eager"][0][1] for _, text in runs["jit"]):
        raise RuntimeError("the replies are not eager's")
    times = {name: medians([seconds for seconds, _ in each]) for name, each in runs.items()}
    rows = table(
        "a chat, s",
        ((f"reply {turn + 1}", {name: times[name][turn] for name in ENGINES}) for turn in range(len(QUESTIONS))),
    )
    return meets("speed of a reply over eager's, worst", min(row["eager"] / row["jit"] for row in rows.values()), 1)


def serve(engine: str) -> list[float]:
    import tiercel

    encoder = tiercel.jit(minilm()[0]) if engine == "jit" else minilm()[0]
    sizes = [(int(torch.randint(1, 17, ())), int(torch.randint(1, 257, ()))) for _ in range(REQUESTS)]
    return [milliseconds(encoder, request(*each)) for each in sizes]


def cold_stream() -> bool:
    times = {name: medians(runs) for name, runs in from_cold(serve).items()}
    summaries = {"median": statistics.median, "mean": statistics.mean}
    table(
        "MiniLM requests from cold, ms",
        ((label, {name: summary(times[name]) for name in ENGINES}) for label, summary in summaries.items()),
    )
    delay = max(ours - theirs for ours, theirs in zip(times["jit"], times["eager"], strict=True))
    return meets("the most that a request takes over eager's, ms", delay, most=300)
