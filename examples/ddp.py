"""Trains with DistributedDataParallel under Tiercel and in eager, and compares the weights.

torchrun --standalone --nproc-per-node=2 examples/ddp.py
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed._functional_collectives import all_reduce
from torch.nn.parallel import DistributedDataParallel

import tiercel


class Classifier(nn.Module):
    """A class of its own, because Dynamo compiles nothing in a bare Sequential under DistributedDataParallel."""

    def __init__(self) -> None:
        super().__init__()
        hidden = (nn.Sequential(nn.Linear(512, 512, bias=False), nn.BatchNorm1d(512), nn.GELU()) for _ in range(3))
        self.layers = nn.Sequential(nn.Linear(8, 512, bias=False), *hidden, nn.Linear(512, 8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)


def score(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """This rank's loss, and the accuracy over all ranks."""
    hits = all_reduce((logits.argmax(1) == labels).float().mean(), "sum", dist.group.WORLD)
    return F.cross_entropy(logits, labels), hits / dist.get_world_size()


def train(compiles: bool) -> tuple[torch.Tensor, float]:
    torch.manual_seed(0)
    model = DistributedDataParallel(Classifier(), bucket_cap_mb=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    forward, judge, update = model, score, optimizer.step
    if compiles:
        forward, judge, update = (torch.compile(part, backend="tiercel") for part in (forward, judge, update))
    torch.manual_seed(1 + dist.get_rank())
    for _ in range(20):
        x = torch.randn(32, 8)
        loss, accuracy = judge(forward(x), x.argmax(1))
        loss.backward()
        update()
        optimizer.zero_grad()
    return nn.utils.parameters_to_vector(model.parameters()).detach(), accuracy.item()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    (got, accuracy), want = train(compiles=True), train(compiles=False)
    torch.testing.assert_close((got, accuracy), want)
    stats = tiercel.stats()
    print(
        f"Rank {dist.get_rank()} matches eager, with an accuracy of {accuracy:.2f}. Calls: {stats['calls']}; "
        f"in PyTorch: {sorted(stats['host_ops'])}\n",
        end="",
    )
    dist.destroy_process_group()
