"""The ops that autocast has rules for, as the dispatcher lists them, and arguments for each."""

import contextlib
import functools
import itertools

import torch

aten = torch.ops.aten


def listed_ops(device):
    """Without the overloads for named tensors, which Dynamo does not trace."""
    key, found = f"Autocast{device.upper()}", []
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        if (
            name.startswith("aten::")
            and "name" not in name.partition(".")[2]
            and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
        ):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            found.append(getattr(getattr(aten, packet), overload or "default"))
    return found


def real(*sizes):
    """Between 0 and 1. Where the last two sizes are equal, it is symmetric and positive definite."""
    x = torch.rand(sizes) / 8 + 0.05
    return (x + x.mT) / 2 + torch.eye(sizes[-1]) / 2 if len(sizes) > 1 and sizes[-1] == sizes[-2] else x


def labels(*sizes):
    return torch.randint(3, sizes)


def _convolution(*flags):
    return real(1, 3, 4, 4), real(3, 3, 2, 2), None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, *flags


def _cell(gates):
    return real(2, 4), real(2, 4), real(4 * gates, 4), real(4 * gates, 4)


def _lstm_layer():
    weights, state = (real(16, 4), real(16, 4), real(16), real(16)), (real(2, 4), real(2, 4))
    return real(3, 2, 4), *weights, *state, False, [], 2, 4, 1, True, False, False, False


def _cudnn_rnn():
    x, weights, hidden = real(3, 2, 4), [real(4, 4), real(4, 4)], real(1, 2, 4)
    return x, weights, 2, None, hidden, None, 1, 4, 0, 1, False, 0.0, False, False, [], None


# For those whose arguments cannot be guessed from their types.
_SAMPLES = {
    "_convolution.default": lambda: _convolution(False, False, False, False),
    "_convolution.deprecated": lambda: _convolution(False, False, False),
    "convolution": _convolution,
    "cudnn_convolution": lambda: (*_convolution()[:2], [0, 0], [1, 1], [1, 1], 1, False, False, False),
    "cudnn_convolution_transpose": lambda: (*_convolution()[:2], [0, 0], [0, 0], [1, 1], [1, 1], 1, *[False] * 3),
    "_cudnn_rnn": _cudnn_rnn,
    "mkldnn_rnn_layer": _lstm_layer,
    "lstm_cell": lambda: (real(2, 4), [real(2, 4), real(2, 4)], *_cell(4)[2:]),
    "gru_cell": lambda: _cell(3),
    "_thnn_fused_lstm_cell": lambda: (real(2, 16), real(2, 16), real(2, 4)),
    "_thnn_fused_gru_cell": lambda: (real(2, 12), real(2, 12), real(2, 4)),
    "_scaled_dot_product_flash_attention": lambda: [real(1, 2, 3, 8)] * 3,
    "_native_multi_head_attention": lambda: (*[real(1, 3, 4)] * 3, 4, 2, real(12, 4), real(12), real(4, 4), real(4)),
    "_grid_sampler_2d_cpu_fallback": lambda: (real(1, 1, 3, 3), real(1, 3, 3, 2), 0, 0, False),
    "grid_sampler": lambda: (real(1, 1, 3, 3), real(1, 3, 3, 2), 0, 0, False),
    "grid_sampler_2d": lambda: (real(1, 1, 3, 3), real(1, 3, 3, 2), 0, 0, False),
    "grid_sampler_3d": lambda: (real(1, 1, 3, 3, 3), real(1, 3, 3, 3, 3), 0, 0, False),
    "ctc_loss.IntList": lambda: (real(5, 1, 3), torch.tensor([[1, 2]]), [5], [2]),
    "ctc_loss.Tensor": lambda: (real(5, 1, 3), torch.tensor([[1, 2]]), torch.tensor([5]), torch.tensor([2])),
    "fractional_max_pool2d": lambda: (real(1, 1, 4, 4), [2, 2], [2, 2], real(1, 1, 2)),
    "fractional_max_pool3d": lambda: (real(1, 1, 4, 4, 4), [2, 2, 2], [2, 2, 2], real(1, 1, 3)),
    "max_unpool2d": lambda: (real(1, 1, 1, 1), labels(1, 1, 1, 1), [2, 2]),
    "max_unpool3d": lambda: (real(1, 1, 1, 1, 1), labels(1, 1, 1, 1, 1), [2, 2, 2], [1, 1, 1], [0, 0, 0]),
    "nll_loss2d": lambda: (real(1, 3, 2, 2), labels(1, 2, 2)),
    "index_copy": lambda: (real(3), 0, torch.tensor([2, 0]), real(2)),
    "index_put": lambda: (real(3), [torch.tensor([2, 0])], real(2)),
    "scatter_add": lambda: (real(3), 0, labels(3), real(3)),
    "lu_solve": lambda: (real(3, 3), *torch.linalg.lu_factor(real(3, 3))),
    "stft.default": lambda: (real(8), 4, None, None, real(4), False, None, True),
    "stft.center": lambda: (real(8), 4, None, None, real(4), True, "reflect", False, None, True),
    "view_as_complex": lambda: (real(3, 2),),
    "einsum": lambda: ("ij,jk", [real(3, 3), real(3, 3)]),
    "layer_norm": lambda: (real(2, 3), [3]),
    "native_layer_norm": lambda: (real(2, 3), [3], None, None, 1e-5),
    "rms_norm": lambda: (real(2, 3), [3]),
    "linalg_tensorinv": lambda: (real(3, 3), 1),
}
_SHAPES = [(3, 3), (3,), (3, 3, 3), (3, 3, 3, 3), (3, 3, 3, 3, 3)]


def _guesses(formal, shape):
    kind = str(formal.type)
    if kind == "Tensor":
        return [real(*shape), real(3), labels(3), labels(*shape)]
    plain = {"int": [1], "float": [0.5], "number": [2], "bool": [False], "str": ["fro"]}
    lists = {"List[int]": [[1] * (formal.N or 1), [0, 1]], "List[Tensor]": [[real(*shape), real(*shape)]]}
    return (plain | lists).get(kind, [None])


@functools.cache
def sample_for(op):
    if make := _SAMPLES.get(op.__name__) or _SAMPLES.get(op._opname):
        return tuple(make())
    formals = [formal for formal in op._schema.arguments if not formal.has_default_value()]
    for shape in _SHAPES:
        for args in itertools.product(*(_guesses(formal, shape) for formal in formals)):
            with contextlib.suppress(RuntimeError, IndexError, ValueError, TypeError):
                op(*args)
                return args
    raise LookupError(f"{op} needs a sample")
