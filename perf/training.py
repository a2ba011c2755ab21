"""A training step: forward, backward and a compiled optimizer."""

import copy
import resource
import statistics
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from measuring import Engine, Row, in_new_process, meets, milliseconds, outruns, settle, table

ENGINES, ROUNDS = ("eager", "inductor", "tiercel"), 9
# The model, its loss on one batch, and its optimizer.
Task = tuple[torch.nn.Module, Callable[[Any], torch.Tensor], Callable[[Any], torch.optim.Optimizer]]


def resnet18() -> Task:
    import torchvision

    images, labels = torch.randn(16, 3, 224, 224), torch.randint(1000, (16,))
    return (
        torchvision.models.resnet18(),
        lambda model: F.cross_entropy(model(images), labels),
        lambda weights: torch.optim.SGD(weights, lr=0.01, momentum=0.9, weight_decay=1e-4),
    )


def gpt2() -> Task:
    import transformers

    config = transformers.GPT2Config(
        n_layer=4, n_embd=256, n_head=4, vocab_size=8192, bos_token_id=0, eos_token_id=0, use_cache=False
    )
    ids = torch.randint(config.vocab_size, (8, 128))
    return (
        transformers.GPT2LMHeadModel(config),
        lambda model: model(input_ids=ids, labels=ids).loss,
        lambda weights: torch.optim.AdamW(weights, lr=1e-4),
    )


def stepper(name: str, task: Task) -> Engine:
    model, loss_of, make_optimizer = task
    model = copy.deepcopy(model)
    optimizer = make_optimizer(model.parameters())
    update: Engine = optimizer.step
    if name != "eager":
        loss_of, update = (torch.compile(fn, backend=name, dynamic=False) for fn in (loss_of, update))

    def step() -> float:
        with torch.enable_grad():
            loss = loss_of(model)
            loss.backward()
        update()
        optimizer.zero_grad()
        return loss.item()

    return step


def times(make: Callable[[], Task]) -> Row:
    task = make()
    steps = {name: stepper(name, task) for name in ENGINES}
    losses = {name: [step() for _ in range(3)][-1] for name, step in steps.items()}
    if any(abs(loss / losses["eager"] - 1) > 0.02 for loss in losses.values()):
        raise RuntimeError(f"the losses disagree: {losses}")
    for _ in range(3):
        settle(steps["tiercel"], hosted=["aten.bernoulli_.float"])
    rounds = [{name: milliseconds(step, (), 2) for name, step in steps.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in ENGINES}


def peak_megabytes(make: Callable[[], Task], name: str) -> float:
    step = stepper(name, make())
    for _ in range(8):
        step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def peaks_of(make: Callable[[], Task]) -> Row:
    """The heap's fragments differ from one process to the next, so each figure is a median of three."""
    return {
        name: statistics.median(in_new_process(peak_megabytes, make, name, keeps_memory=False) for _ in range(3))
        for name in ("eager", "tiercel")
    }


def train() -> bool:
    tasks = (resnet18, gpt2)
    rows = table("a training step, ms", ((make.__name__, in_new_process(times, make)) for make in tasks))
    peaks = table("peak memory, MB", ((make.__name__, peaks_of(make)) for make in tasks))
    most = max(row["tiercel"] / row["eager"] for row in peaks.values())
    return outruns(rows, ["eager", "inductor"], 1.15, 1.15) & meets("peak memory over eager's, worst", most, most=1.1)
