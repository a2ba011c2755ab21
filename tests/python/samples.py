"""Compares each op of the table with eager, on the calls that PyTorch's own samples (OpInfo) make of it.

python tests/python/samples.py [--dtype float32 ...] [--tier TIER] [--samples N] [NAME ...]
"""

import argparse
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map, tree_map_only

from compare import observe, tensors
from tiercel import _core

NATIVE = frozenset(_core.op_signatures())
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
HALVES = (torch.float16, torch.bfloat16)
# Inside a dispatch mode, eager would not bump version counters.
PLAIN_DISPATCH = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()


def one_op(op, args, kwargs, tier="interpreter"):
    """The op as a Tiercel function and as an eager one, of the tensors among its arguments."""
    graph, inputs = _core.Graph("sample"), tensors((args, kwargs))

    def fill(values):
        values = iter(values)
        return tree_map_only(torch.Tensor, lambda _: next(values), (list(args), kwargs))

    def eager(*values):
        args, kwargs = fill(values)
        return [op(*args, **kwargs)]

    registers = [graph.add_value(f"x{i}") for i in range(len(inputs))]
    graph.set_result([graph.add_node(str(op), *fill(registers))])
    return _core.Function(graph, tier, False, torch.float32, _core.Mode.Captured), eager, inputs


def is_as_near_to_float64(got, want, op, args, kwargs):
    def widened(x):
        if isinstance(x, torch.Tensor):
            return x.double() if x.dtype in HALVES else x
        return torch.float64 if isinstance(x, torch.dtype) and x in HALVES else x

    exact = observe(*one_op(op, *tree_map(widened, (args, kwargs)))[1:])[0]

    def error(values):
        gaps = [(x.double() - y).nan_to_num(0).abs() for x, y in zip(tensors(values), tensors(exact), strict=True)]
        return [gap.max() if gap.numel() else 0 for gap in gaps]

    same_nans = all(torch.equal(x.isnan(), y.isnan()) for x, y in zip(tensors(got), tensors(want), strict=True))
    return same_nans and all(ours <= theirs for ours, theirs in zip(error(got), error(want), strict=True))


def fault_of(op, args, kwargs, highest):
    """None if both tiers agree with eager, "hosted" if Tiercel declines the call, and otherwise what is wrong."""
    function, eager, inputs = one_op(op, args, kwargs, highest)
    want, want_facts = observe(eager, inputs)
    is_half = any(x.dtype in HALVES for x in inputs)
    tolerance = (
        {"rtol": 1e-4, "atol": 1e-4} if any(x.dtype == torch.float32 for x in tensors(want)) and not is_half else {}
    )
    for tier in ("interpreter", highest):
        before = _core.stats()["calls"][tier]
        try:
            got, got_facts = observe(function, inputs)
            torch.testing.assert_close(got, want, equal_nan=True, **tolerance)
        except AssertionError as error:
            if not (is_half and is_as_near_to_float64(got, want, op, args, kwargs)):
                return f"{tier}: {' '.join(str(error).split())[:200]}"
        except Exception as error:
            return "hosted" if "fallback is off" in str(error) and "internal" not in str(error) else repr(error)
        if got_facts != want_facts:
            return f"{tier}: {got_facts} where eager has {want_facts}"
        if _core.stats()["calls"][tier] != before + 1:
            return f"it did not run on the {tier} tier"
    return None


def untracked(x):
    return x.detach() if x.requires_grad else x


class Comparing(TorchDispatchMode):
    """Expands composite ops as the backend does, and compares each native one that it comes to."""

    def __init__(self, tier):
        super().__init__()
        self.tier = tier
        self.faults, self.native, self.declined = {}, set(), set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if str(op) not in NATIVE and op.namespace == "aten" and op.has_kernel_for_dispatch_key(COMPOSITE):
            with self:
                return op._op_dk(COMPOSITE, *args, **kwargs)
        plain = all(x.layout == torch.strided and not x.is_complex() for x in tensors((args, kwargs)))
        if str(op) in NATIVE and plain and "empty" not in str(op):
            with _disable_current_modes(), torch._C._ForceDispatchKeyGuard(*PLAIN_DISPATCH):
                fault = fault_of(op, *tree_map_only(torch.Tensor, untracked, (args, kwargs)), self.tier)
            (self.declined if fault == "hosted" else self.native).add(str(op))
            if fault and fault != "hosted":
                shown = tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}{x.stride()}", (args, kwargs))
                self.faults.setdefault(str(op), f"{shown}: {fault}")
        return op(*args, **kwargs)


def run_forward(info, sample, comparing):
    with torch._C._AutoDispatchBelowAutograd(), comparing:
        info.op(sample.input, *sample.args, **sample.kwargs)


def run_backward(info, sample, comparing):
    with torch.enable_grad():
        roots = [y for y in tensors(info.op(sample.input, *sample.args, **sample.kwargs)) if y.requires_grad]
    tangents = [torch.randn_like(y) for y in roots]
    with comparing:
        torch.autograd.backward(roots, tangents)


def compare_samples(dtype, most_samples, names, tier, backward=False):
    comparing = Comparing(tier)
    for info in op_db:
        if (names and info.name not in names) or dtype not in info.supported_dtypes("cpu"):
            continue
        # These read memory that nothing has written, or are made of ops that Tiercel leaves to PyTorch.
        if "empty" in info.name or info.name.startswith(("resize", "fft", "sparse", "jiterator")):
            continue
        torch.manual_seed(0)
        if backward and not info.supports_autograd:
            continue
        samples = list(info.sample_inputs("cpu", dtype, requires_grad=backward))
        for sample in samples[:: -max(1, len(samples) // most_samples)][:most_samples]:
            with warnings.catch_warnings(action="ignore"):
                try:
                    (run_backward if backward else run_forward)(info, sample, comparing)
                except (RuntimeError, IndexError, NotImplementedError):
                    continue  # Eager rejects the sample.
    return comparing


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtype", action="append")
    parser.add_argument("--tier", choices=["baseline", "optimized"], default="baseline")
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--backward", action="store_true", help="the ops of each sample's gradient")
    options, failed = parser.parse_args(), False
    for dtype in options.dtype or [
        "float32",
        "float64",
        "bfloat16",
        "float16",
        *["int64", "bool"] * (not options.backward),
    ]:
        result = compare_samples(getattr(torch, dtype), options.samples, options.names, options.tier, options.backward)
        print(*(f"{op} {fault}" for op, fault in result.faults.items()), sep="\n")
        print(
            f"{dtype}: {len(result.native)} ops compared, {len(result.faults)} differ; some calls declined:",
            *sorted(result.declined),
            flush=True,
        )
        failed = failed or bool(result.faults)
    sys.exit(failed)


if __name__ == "__main__":
    main()
