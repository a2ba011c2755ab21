"""The ways in which a program of fuzz_layers reaches Tiercel, and its comparison with eager on each tier."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Callable
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import tiercel
from compare import counting, tensors
from fuzz_data import Operand
from fuzz_judge import Judge, complaint, place_of, same
from fuzz_layers import FUNCTIONS
from fuzz_programs import function_text


@dataclasses.dataclass
class Trial:
    """One call. Trials with the same text share what `load` makes for a tier."""

    text: str
    arguments: list
    eager: Callable
    load: Callable
    written: list = dataclasses.field(default_factory=list)  # Which of the arguments.
    through: Callable = lambda fn, arguments: fn(*arguments)

    def results_of(self, fn):
        arguments = [x.clone() if k in self.written else x for k, x in enumerate(self.arguments)]
        return [x.detach() for x in (*self.through(fn, arguments), *(arguments[k] for k in self.written))]


def as_python(text):
    scope = {"torch": torch, "aten": torch.ops.aten, "inf": math.inf, **FUNCTIONS}
    exec(text, scope)
    return scope["fuzzed"]


def state_of(operands):
    return [k for k, x in enumerate(operands) if x.role == "state"]


def autocast_of(program):
    return torch.autocast("cpu", program.autocast, enabled=program.autocast is not None)


def run_as_a_user(program, call, fn, arguments):
    """The results, under autocast if the program asks for it, and then their gradients."""
    leaves = [x for x, operand in zip(arguments, call.operands, strict=True) if operand.role in ("input", "weight")]
    for x in leaves:
        x.requires_grad_(program.gradients)
    with torch.set_grad_enabled(program.gradients), autocast_of(program):
        results = fn(*arguments)
    if not program.gradients:
        return results
    kind = "normal" if (kind := call.operands[0].kind) in ("not finite", "indices") or call.seed % 3 else kind
    with _disable_current_modes():
        tangents = [Operand("g", y.dtype, y.shape, kind).tensor(call.seed, 0) for y in results]
    return [*results, *tensors(torch.autograd.grad(results, leaves, tangents, allow_unused=True))]


class Listing(TorchDispatchMode):
    """Writes the ops that reach the dispatcher in the text form. A tensor that no op made becomes a parameter."""

    def __init__(self):
        super().__init__()
        self.names, self.kept, self.parameters, self.forward, self.backward = {}, [], {}, [], []

    def name(self, x):
        self.kept.append(x)
        self.names[place_of(x)] = name = f"t{len(self.kept)}"
        return name

    def spelled(self, x):
        if isinstance(x, list | tuple):
            return f"[{', '.join(map(self.spelled, x))}]"
        if not torch.is_tensor(x):
            return repr(str(x) if isinstance(x, torch.device) else x)
        if place_of(x) not in self.names:
            self.parameters[self.name(x)] = x
        return self.names[place_of(x)]

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = [*map(self.spelled, args), *(f"{name}={self.spelled(x)}" for name, x in kwargs.items())]
        result = op(*args, **kwargs)
        if op is not torch.ops.aten.detach.default:
            results = result if isinstance(result, tuple) else [result]
            names = ", ".join("_" if x is None else self.name(x) for x in results)
            lines = self.forward if torch._C._current_graph_task_id() < 0 else self.backward
            lines.append(f"{names} = {op}({', '.join(given)})")
        return result

    def text(self, results):
        """As under torch.compile, the backward is a graph of its own, so the forward must store what it reads."""
        returned = f"return {self.spelled(results)}"
        if not self.backward:
            return function_text("fuzzed", self.parameters, [*self.forward, returned])
        earlier = {*self.parameters, *re.findall(r"\bt\d+", " ".join(self.forward))}
        saved = sorted(earlier.intersection(re.findall(r"\bt\d+", " ".join([*self.backward, returned]))))
        backward = function_text("backward", saved, [*self.backward, returned])
        return backward + function_text(
            "fuzzed", self.parameters, [*self.forward, f"return backward({', '.join(saved)})"]
        )


def text_trial(text, arguments, written, folder):
    def load(tier):
        (folder / "program.tir").write_text(text)
        return tiercel.load(folder / "program.tir", {"tier": tier})

    return Trial(text, arguments, as_python(text), load, written)


def as_text(program, call, folder):
    return text_trial(program.text(), call.arguments(), state_of(call.operands), folder)


def as_listed_ops(program, call, folder):
    """The casts of autocast and the ops of the backward, at a hundredth of what Dynamo and AOTAutograd cost."""
    arguments, eager = call.arguments(), as_python(program.text())
    before = {id(arguments[k]): arguments[k].clone() for k in state_of(call.operands)}
    with Listing() as listing:
        results = run_as_a_user(program, call, eager, arguments)
    text, parameters = listing.text(results), listing.parameters.values()
    written = [k for k, x in enumerate(parameters) if id(x) in before]
    return text_trial(text, [before.get(id(x), x).detach() for x in parameters], written, folder)


def as_compiled(program, call, folder):
    def load(tier):
        torch._dynamo.reset()
        dynamic = len(program.calls) > 1
        return torch.compile(eager, backend="tiercel", fullgraph=True, dynamic=dynamic, options={"tier": tier})

    eager, through = as_python(program.text()), functools.partial(run_as_a_user, program, call)
    return Trial(program.text(), call.arguments(), eager, load, state_of(call.operands), through)


class Model(torch.nn.Module):
    def __init__(self, program, arguments):
        super().__init__()
        self.program, self.function = program, as_python(program.text())
        self.is_weight = [x.role == "weight" for x in program.calls[0].operands]
        self.weights = torch.nn.ParameterList(x for x, kept in zip(arguments, self.is_weight, strict=True) if kept)

    def forward(self, *inputs):
        inputs, weights = iter(inputs), iter(self.weights)
        arguments = [next(weights if is_weight else inputs) for is_weight in self.is_weight]
        if not self.program.autocast:
            return self.function(*arguments)
        with autocast_of(self.program):
            return self.function(*arguments)


def as_exported(program, call, folder, decomposed=False):
    """A decomposition rounds in its own way, so there eager runs the decomposed program."""
    arguments, path = call.arguments(), folder / "program.pt2"
    model, operands = Model(program, arguments), [x for x in call.operands if x.role != "weight"]
    inputs = [x for x, operand in zip(arguments, call.operands, strict=True) if operand.role != "weight"]
    exported = torch.export.export(model, tuple(x.clone() if x.is_contiguous() else x for x in inputs))
    if decomposed:
        exported = exported.run_decompositions()
        model = exported.module(check_guards=False)
    torch.export.save(exported, path)
    return Trial(program.text(), inputs, model, lambda tier: tiercel.load(path, {"tier": tier}), state_of(operands))


ROUTES = {
    "text": as_text,
    "listed": as_listed_ops,
    "compiled": as_compiled,
    "exported": as_exported,
    "decomposed": functools.partial(as_exported, decomposed=True),
}


def are_same(a, b):
    return a.shape == b.shape and a.dtype == b.dtype and (torch.equal(a, b) or bool(same(a, b).all()))


class Expectation:
    def __init__(self, trial, tally):
        self.eager = trial.results_of(trial.eager)
        with Judge() as judge:
            results = trial.results_of(trial.eager)
        self.balls = [judge.ball_of(x) for x in results]
        self.accepted = self.eager
        for ball in self.balls:
            tally.update(elements=ball.value.numel(), bounded=int(ball.spread().isfinite().sum()))

    def fault_in(self, results):
        if len(results) != len(self.eager):
            return f"{len(results)} results where eager has {len(self.eager)}"
        for k, (got, eager, ball) in enumerate(zip(results, self.eager, self.balls, strict=True)):
            if (got.dtype, got.shape) != (eager.dtype, eager.shape):
                return f"result {k} is {got.dtype}{list(got.shape)} where eager's is {eager.dtype}{list(eager.shape)}"
            if not are_same(got, self.accepted[k]) and (fault := complaint(got, eager, ball)):
                return f"result {k}: {fault}"
        self.accepted = results
        return None


def fault_on_route(program, route, targets, folder, tally):
    """A variant's first call is interpreted. LLVM costs the most, so it compiles only the last call's."""
    trials = [ROUTES[route](program, call, folder) for call in program.calls]
    expectations, bits = [Expectation(trial, tally) for trial in trials], {}
    for isa, highest in targets:
        loaded = {}
        for number, (trial, expected) in enumerate(zip(trials, expectations, strict=True)):
            is_new, is_last = trial.text not in loaded, trial is trials[-1]
            for tier in ["interpreter", highest][: 1 + (is_last or highest == "baseline")]:
                where = f"call {number}, {tier} with {isa}"
                try:
                    with mock.patch.dict(os.environ, TIERCEL_ISA=isa), counting() as gained:
                        loaded[trial.text] = loaded.get(trial.text) or trial.load(highest)
                        results = trial.results_of(loaded[trial.text])
                except Exception as error:
                    return f"{where}: {type(error).__name__}: {' '.join(str(error).split())[:600]}"
                if (is_new or tier == highest) and set(gained.calls) != {tier}:
                    return f"{where}: the calls were {gained.calls}"
                if fault := expected.fault_in(results):
                    return f"{where}: {fault}"
        if not all(map(are_same, bits.setdefault(isa, results), results)):
            return f"{where}: the bits are not the baseline's"
    return None
