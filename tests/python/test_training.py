"""Whole models train for 50 steps as they do in eager."""

import copy
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import nn

from compare import counting, relative_error
from detector import Detector

STEPS = 50


def sgd(weights):
    return torch.optim.SGD(weights, lr=1e-3, momentum=0.9, weight_decay=1e-4)


def adamw(weights):
    return torch.optim.AdamW(weights, lr=1e-3, foreach=True)


def resnet18():
    def batch(step):
        labels = torch.randint(10, (8,))
        return torch.randn(8, 3, 64, 64) + labels.view(8, 1, 1, 1) / 5, labels

    return torchvision.models.resnet18(num_classes=10), lambda m, x, y: F.cross_entropy(m(x), y), batch, sgd, 1


def resnet18_with_damped_branches():
    """From the default weights, training is chaotic: eager's own runs part by 10% once a sum is reordered."""
    model, *rest = resnet18()
    for block in model.modules():
        if isinstance(block, torchvision.models.resnet.BasicBlock):
            nn.init.zeros_(block.bn2.weight)
    return model, *rest


def detector():
    def loss(model, images, boxes):
        found = model(images)
        return F.smooth_l1_loss(found[..., :4] / 64, boxes[..., :4]) + F.binary_cross_entropy(
            found[..., 4:], boxes[..., 4:]
        )

    return (
        Detector(4, (1, 1, 1, 1, 1), 3),
        loss,
        lambda step: (torch.randn(4, 3, 96, 96), torch.rand(4, 567, 8)),
        sgd,
        1,
    )


def gpt2(length=lambda step: 32):
    sizes = {"n_layer": 2, "n_embd": 64, "n_head": 4, "vocab_size": 300, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False, **sizes))

    def batch(step):
        return ((torch.randint(300, (4, 1)) + torch.arange(length(step))) % 300,)

    return model, lambda m, ids: m(input_ids=ids, labels=ids).loss, batch, adamw, 1


class LowRank(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        inputs, outputs = frozen.weight.shape
        self.frozen, self.down, self.up = frozen, nn.Linear(inputs, 4, bias=False), nn.Linear(4, outputs, bias=False)

    def forward(self, x):
        return self.frozen(x) + self.up(self.down(x)) * 2


def gpt2_with_lora_accumulation_and_varying_lengths():
    model, loss, batch, optimizer, _ = gpt2(lambda step: 9 + step * 7 % 40)
    for block in model.requires_grad_(False).transformer.h:
        block.attn.c_attn = LowRank(block.attn.c_attn)
    return model, loss, batch, optimizer, 2


def train(task, wrap):
    """Returns the losses, and the first step's gradients from two calls, of which Tiercel interprets only the first."""
    model, loss_of, batch, make_optimizer, parts = task
    model = copy.deepcopy(model)
    weights = [w for w in model.parameters() if w.requires_grad]
    optimizer = make_optimizer(weights)
    loss_of, update = wrap(loss_of), wrap(optimizer.step)
    losses, first = [], []
    with torch.enable_grad():
        for _ in range(2):
            torch.manual_seed(0)
            first.append(torch.autograd.grad(loss_of(model, *batch(0)), weights))
        for step in range(STEPS * parts):
            loss = loss_of(model, *batch(step))
            (loss / parts).backward()
            losses.append(loss.detach())
            if step % parts == parts - 1:
                update()
                optimizer.zero_grad()
    return torch.stack(losses), first


def error_of(slopes, want):
    return relative_error(*(torch.cat([g.flatten() for g in side]) for side in (slopes, want)))


@pytest.mark.full
@pytest.mark.parametrize(
    "make", [resnet18_with_damped_branches, detector, gpt2, gpt2_with_lora_accumulation_and_varying_lengths]
)
def test_fifty_steps(make):
    task = make()
    want, (slopes, _) = train(task, lambda fn: fn)
    with counting() as gained:
        got, first = train(task, lambda fn: torch.compile(fn, backend="tiercel"))
    assert not gained.host_ops
    assert gained.calls.get("baseline", 0) + gained.calls.get("optimized", 0) > 2 * STEPS
    for each in first:
        assert error_of(each, slopes) < 1e-3
    assert want[-10:].mean() < want[:10].mean()
    assert (got / want - 1).abs().max() <= 0.01


def smooth(model):
    """Leaves no corner for rounding to take the other side of."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, torch.nn.ReLU):
                setattr(parent, name, torch.nn.SiLU())
            elif isinstance(child, torch.nn.MaxPool2d):
                setattr(parent, name, torch.nn.AvgPool2d(child.kernel_size, child.stride, child.padding))


@pytest.mark.full
@pytest.mark.parametrize("is_smooth", [False, True])
def test_each_step_of_a_chaotic_run_matches_eager_from_the_same_weights(is_smooth):
    model, loss_of, batch, make_optimizer, _ = resnet18()
    if is_smooth:
        smooth(model)
    optimizer, compiled, errors = make_optimizer(model.parameters()), torch.compile(loss_of, backend="tiercel"), []
    with torch.enable_grad(), counting() as gained:
        for step in range(STEPS):
            optimizer.zero_grad()
            twin, inputs = copy.deepcopy(model), batch(step)
            got, want = compiled(model, *inputs), loss_of(twin, *inputs)
            (got + want).backward()
            torch.testing.assert_close(got, want, rtol=1e-5, atol=0)
            torch.testing.assert_close(dict(model.named_buffers()), dict(twin.named_buffers()))
            errors.append(error_of(*([w.grad for w in each.parameters()] for each in (model, twin))))
            optimizer.step()
    assert not gained.host_ops
    assert gained.calls.get("baseline", 0) + gained.calls.get("optimized", 0) >= 2 * (STEPS - 1)
    # At about half of the steps, rounding puts a ReLU's input on the other side of zero. A fault shows at all of them.
    assert sum(error < 1e-4 for error in errors) >= (STEPS if is_smooth else STEPS // 5)
    assert max(errors) < 0.1


@pytest.mark.full
def test_two_ranks_end_with_the_weights_that_eager_gives():
    example = Path(__file__).parents[2] / "examples" / "ddp.py"
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", example]
    done = subprocess.run(
        command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("matches eager") == 2
    # Of 20 steps, the loss and the optimizer make three calls each, and every bucket's part of the model two more.
    assert [int(calls) > 19 * 5 for calls in re.findall(r"'baseline': (\d+)", done.stdout)] == [True, True]
    assert (
        done.stdout.count("in PyTorch: ['_c10d_functional.all_reduce.default', '_c10d_functional.wait_tensor.default']")
        == 2
    )
