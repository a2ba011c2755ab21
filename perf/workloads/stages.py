"""Runs of layers from image models, by the side of their planes. They show where a model's time goes."""

from collections.abc import Callable

from torch import nn

from measuring import Case
from workloads import models


def _stage(model: Callable[[], Case], layers_of: Callable[[nn.Module], list[nn.Module]], first: int, end: int) -> Case:
    whole, args = model()
    layers = layers_of(whole)
    return nn.Sequential(*layers[first:end]).eval(), (nn.Sequential(*layers[:first])(*args),)


def _of_resnet(number: int) -> Case:
    return _stage(models.resnet50, lambda net: list(net.children()), 3 + number, 4 + number)


def _of_mobilenet(first: int, end: int) -> Case:
    return _stage(models.mobilenet_v2, lambda net: list(net.features), first, end)


def resnet50_at_56() -> Case:
    return _of_resnet(1)


def resnet50_at_14() -> Case:
    return _of_resnet(3)


def resnet50_at_7() -> Case:
    return _of_resnet(4)


def mobilenet_v2_to_28() -> Case:
    return _of_mobilenet(0, 7)


def mobilenet_v2_at_14() -> Case:
    return _of_mobilenet(7, 14)


def mobilenet_v2_at_7() -> Case:
    return _of_mobilenet(14, 19)


ALL = [resnet50_at_56, resnet50_at_14, resnet50_at_7, mobilenet_v2_to_28, mobilenet_v2_at_14, mobilenet_v2_at_7]
