"""Compares a program of fuzz_programs with eager: its bits, its errors, its strides, its aliases and its writes."""

import warnings

import torch

import tiercel
from compare import counting, facts_of, tensors


def outcome(fn, args):
    versions = [t._version for t in tensors(args)]
    torch.default_generator.manual_seed(0)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            result = fn(*args)
    except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError, NameError) as error:
        return error
    return {"results": result, "arguments": tensors(args)}, facts_of(result, args, versions)


def difference(got, want, rounded):
    if isinstance(got, Exception) or isinstance(want, Exception):
        agree = isinstance(got, Exception) and isinstance(want, Exception) and "internal error" not in str(got)
        ours, theirs = (repr(side) if isinstance(side, Exception) else "a result" for side in (got, want))
        return None if agree else f"Tiercel gave {ours}, eager {theirs}"
    try:
        for k, (ours, theirs) in enumerate(zip(tensors(got[0]), tensors(want[0]), strict=True)):
            if ours.dtype == theirs.dtype and torch.equal(ours.cpu(), theirs):  # This is far quicker.
                continue
            torch.testing.assert_close(
                ours.cpu(), theirs, equal_nan=True, **({} if k in rounded else {"rtol": 0, "atol": 0})
            )
    except AssertionError as error:
        return f"tensor {k}: {' '.join(str(error).split())}"
    return None if got[1] == want[1] else f"{got[1]} where eager has {want[1]}"


def moved(args, device):
    """Tensors that shared a storage still do, and views of one tensor still share their count of writes."""
    made, counters = {}, {}

    def move(x):
        storage = made.setdefault(x.untyped_storage()._cdata, x.untyped_storage().to(device=device))
        there = counters.setdefault(id(x if x._base is None else x._base), torch.empty(0, device=device)).detach()
        there.data = torch.empty(0, dtype=x.dtype, device=device).set_(storage, x.storage_offset(), x.shape, x.stride())
        return made.setdefault(id(x), there)

    return [move(x) if isinstance(x, torch.Tensor) else x for x in args]


def fault_of(program, path, tier, device=None, repeated=None):
    """Each call is made twice, so that a variant which the first records is compiled for the second.

    With `repeated`, only that call is, and it is the last.
    """
    path.write_text(program.text())
    scope, function = (
        {"torch": torch, "aten": torch.ops.aten},
        tiercel.load(path, {"tier": tier, "fallback": not device}),
    )
    exec(program.text(), scope)
    rounded = {k for k, name in enumerate(program.results) if name.startswith("r")}
    for number, call in enumerate(program.calls[: None if repeated is None else repeated + 1]):
        want = outcome(scope["fuzzed"], call.arguments())
        for repeat in ("first", "second") if repeated in (None, number) else ("first",):
            with counting() as gained:
                got = outcome(function, moved(call.arguments(), device) if device else call.arguments())
            # On a GPU no op may run in PyTorch, whose kernels there round otherwise than on the CPU.
            fault = (
                None
                if "(fallback is off)" in str(isinstance(got, Exception) and got)
                else difference(got, want, rounded)
            )
            # Later calls may find a segment's table of variants full, and then they stay in the interpreter.
            is_compiled = repeat == "second" and number < 3 and program.lines and not device
            if is_compiled and not (fault or isinstance(got, Exception)) and gained.calls != {tier: 1}:
                fault = f"the calls were {gained.calls}"
            if fault or gained.compile_failures:
                return f"call {number}, {repeat} time: {fault or 'compilation failed'}"
    return None
