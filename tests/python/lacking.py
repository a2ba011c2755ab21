"""Uses each of Tiercel's features while the private name given is hidden from it, and compares with eager.

PyTorch itself needs most of these names, so they cannot be deleted.
"""

import json
import pkgutil
import sys
import types
import warnings
from unittest import mock

import torch

CACHE_FILE = "transformers/cache_utils.py"


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, g):
        return 2 * ctx.saved_tensors[0] * g


def results(compile_, region):
    x, layer = torch.arange(4.0), torch.nn.Tanh()
    hooked = compile_(lambda x: layer(x) + 1)
    found = [hooked(x), hooked(x)]
    layer.register_forward_hook(lambda module, args, y: y * 3)
    found.append(hooked(x))
    product = region(lambda a, b: a * b.sin())
    found.append(compile_(lambda a, b: product(a, a) + product(a, b))(x, x + 1))
    for function in (lambda w: (w.sin() * w).sum(), lambda w: Square.apply(w.sin()).sum()):
        w = x.clone().requires_grad_()
        compile_(function)(w).backward()
        found.append(w.grad)
    return found


def main(hidden):
    def resolve_name(path, resolve=pkgutil.resolve_name):
        if path == hidden:
            raise ImportError(path)
        return resolve(path)

    want = results(lambda function: function, lambda function: function)
    with mock.patch.object(pkgutil, "resolve_name", resolve_name), warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        import tiercel
        from tiercel import _growing

        got = results(lambda function: torch.compile(function, backend="tiercel"), tiercel.region)
        with tiercel.override_ops(["clamp"]):
            assert torch.arange(3.0).clamp(max=1).tolist() == [0, 1, 1]
        assert tiercel.explain(lambda x: x + 1, torch.ones(2))
        tiercel._options._is_inductor_option("epilogue_fusion")
        is_native = tiercel.stats()["calls"]["baseline"] > 0
        marked = tiercel.jit(lambda x: x + 1)
        assert [marked(torch.ones(1)).item() for _ in range(3)] == [2, 2, 2]
        layer, x = torch.nn.Linear(4, 4).bfloat16(), torch.ones(4).bfloat16()
        plain = layer(x)
        assert torch.equal(tiercel.jit(layer)(x), plain)
        _growing.is_update_of_cache(types.SimpleNamespace(co_qualname="DynamicLayer.update", co_filename=CACHE_FILE))
    torch.testing.assert_close(got, want)
    ours = [str(each.message) for each in seen if "Tiercel" in str(each.message)]
    print(json.dumps({"warnings": ours, "is_native": is_native}))


if __name__ == "__main__":
    main(sys.argv[1])
