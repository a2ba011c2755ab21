"""The rules for PyTorch's C functions. One that ATen has by the same name is an op."""

from typing import Any

import torch

from tiercel import _private
from tiercel._devices import DEVICE_TYPES
from tiercel._private import (
    OpOverload,
    OpOverloadPacket,
    TensorBase,
    _InferenceMode,
    _jit_get_schemas_for_operator,
    _VariableFunctionsClass,
)
from tiercel._recording.python_rules import tuple_rule
from tiercel._recording.rule import ASKS, KEEPS, PURE, Rule

VALUE_TYPES = (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo)

# The questions that make up a mode. A call may change their answers, if it changes them back.
GRADIENTS = ((torch.is_grad_enabled,), (torch.is_inference_mode_enabled,))
AUTOCAST = (
    *((ask, kind) for ask in (torch.is_autocast_enabled, torch.get_autocast_dtype) for kind in DEVICE_TYPES),
    (torch.is_autocast_cache_enabled,),
)

# By name, in `torch._C`.
_STATE = {
    **dict.fromkeys(("is_grad_enabled", "is_inference_mode_enabled"), Rule("read_mode", detail=GRADIENTS)),
    "_set_grad_enabled": Rule("change_mode", 1, "gradients", GRADIENTS),
    **dict.fromkeys(
        ["is_autocast_enabled", "get_autocast_dtype", "is_autocast_cache_enabled", "_is_any_autocast_enabled"],
        Rule("read_mode", detail=AUTOCAST),
    ),
    **dict.fromkeys(
        [
            "set_autocast_enabled",
            "set_autocast_dtype",
            "set_autocast_cache_enabled",
            "autocast_increment_nesting",
            "autocast_decrement_nesting",
            "clear_autocast_cache",
        ],
        Rule("change_mode", detail=AUTOCAST),
    ),
    "_has_torch_function": Rule("has_torch_function", 1, "packed"),
    "_is_fake_tensor": Rule("fixed"),
    **dict.fromkeys(("_has_torch_function_unary", "_has_torch_function_variadic"), Rule("has_torch_function")),
    **dict.fromkeys(("_log_api_usage_once", "_is_autocast_available"), PURE),
    **dict.fromkeys(
        [
            "get_default_dtype",
            "get_num_threads",
            "_len_torch_dispatch_stack",
            "_len_torch_function_stack",
            "_are_functorch_transforms_active",
            "_cuda_getDeviceCount",
            "_cuda_getDevice",
            "_cuda_isCurrentStreamCapturing",
            "_cuda_isInBadFork",
            "_xpu_getDeviceCount",
            "_mps_is_available",
            "_accelerator_getAccelerator",
        ],
        ASKS,
    ),
}
_INFERENCE = Rule("change_mode", 0, "inference", GRADIENTS).using(*KEEPS.uses)

_OPERATORS = {
    "truediv": "div",
    "div": "div",
    "mod": "remainder",
    "floordiv": "floor_divide",
    "invert": "bitwise_not",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
    **{name: name for name in ["add", "sub", "mul", "matmul", "pow", "eq", "ne", "lt", "le", "gt", "ge"]},
}
_CONVERSIONS = "to type_as type cpu cuda float double half bfloat16 long int short char byte bool cfloat cdouble"
_FIXED = "dim ndimension is_floating_point is_complex is_signed element_size get_device result_type"
_RESHAPING = "squeeze_ unsqueeze_ t_ transpose_ swapdims_ swapaxes_ as_strided_"
# These touch a tensor's storage, its place in autograd or the world outside, which no graph describes.
_REFUSED = [
    "set_",
    "resize_",
    "resize_as_",
    "resize",
    "requires_grad_",
    "detach_",
    "retain_grad",
    "backward",
    "record_stream",
    "pin_memory",
    "is_pinned",
    "storage_offset",
    "is_set_to",
    "is_inference",
    "is_neg",
    "is_conj",
    "from_file",
    "_print",
    "_is_view",
    "_is_zerotensor",
    "_make_dual",
    "_unpack_dual",
    "_lazy_clone",
    "_resize_output_",
    "_neg_view",
]
_SPECIAL = {
    **{name: Rule("convert", 1, f"aten.{name}") for name in _CONVERSIONS.split()},
    **dict.fromkeys(_FIXED.split(), Rule("fixed")),
    **{name: Rule("size", 1, f"aten.sym_{name}.int") for name in ("size", "stride")},
    **dict.fromkeys(("numel", "nelement"), Rule("count", 1, "aten.sym_numel.default")),
    "__len__": Rule("count", 1, "builtins.len"),
    **dict.fromkeys(("__bool__", "__nonzero__", "is_nonzero"), Rule("tensor_truth", 1)),
    **dict.fromkeys(("__int__", "__long__", "__index__"), Rule("op", 1, "builtins.int")),
    "__float__": Rule("op", 1, "builtins.float"),
    "contiguous": Rule("contiguous", 1, "aten.contiguous"),
    "cat": Rule("join", 1, "aten.cat"),
    "linear": Rule("linear", 0, "aten.linear"),
    "new": Rule("op", 1, "aten.new"),
    "tolist": Rule("op", 1, "aten.tolist"),
    "is_contiguous": Rule("op", 1, "method.is_contiguous"),
    "__getitem__": Rule("subscript", 2, "operator.getitem"),
    "__setitem__": Rule("subscript", 3, "operator.setitem", writes=True),
    **{name: Rule("literal", 0, f"aten.{name}", 0) for name in ("tensor", "as_tensor")},
    "new_tensor": Rule("literal", 1, "aten.new_tensor", 1),
    **{
        f"{kind}dropout{suffix}": Rule("dropout", 1, f"aten.{kind}dropout{suffix}", writes=bool(suffix))
        for kind in ("", "feature_", "alpha_", "feature_alpha_")
        for suffix in ("", "_")
    },
    **{name: Rule("op", 1, f"aten.{name}", "reshapes", True) for name in _RESHAPING.split()},
    **{f"__{name}__": Rule("tensor_operator", 1, f"aten.{op}") for name, op in _OPERATORS.items()},
    **{f"__i{name}__": Rule("tensor_operator", 2, f"aten.{op}_", writes=True) for name, op in _OPERATORS.items()},
    **{
        f"__r{name}__": Rule("tensor_operator", 2, f"aten.{_OPERATORS[name]}")
        for name in ("add", "mul", "and", "or", "xor")
    },
    "_nested_tensor_from_mask_left_aligned": Rule("is_aligned", 2),
    "_nested_tensor_from_mask": Rule("nest", 2),
    "_transformer_encoder_layer_fwd": Rule("encoder_layer", 1, "aten._transformer_encoder_layer_fwd"),
    "to_padded_tensor": Rule("pad_nested", 2),
    **{name: Rule("recurrent", 0, f"aten.{name}", name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
    "promote_types": PURE,
    "can_cast": PURE,
}


def _writes(schema: Any) -> bool:
    return any(each.alias_info and each.alias_info.is_write and not each.is_out for each in schema.arguments)


def _rule_for_op(name: str) -> Rule | None:
    if name in _SPECIAL:
        return _SPECIAL[name]
    schemas = [] if name in _REFUSED else _jit_get_schemas_for_operator(f"aten::{name}")
    if not schemas:
        return None
    # TorchScript's methods of lists have ATen's names too. The norms' schemas leave out their statistics.
    writes = any(_writes(each) and str(each.arguments[0].type) in ("Tensor", "List[Tensor]") for each in schemas)
    return Rule("op", 0, f"aten.{name}", writes=writes or name.endswith(("batch_norm", "instance_norm")))


def _has_effects(op: Any) -> bool:
    return not _private.has(_private.TRACING) or bool(_private.has_effects(op))


def _rule_for_named_op(op: Any) -> Rule | None:
    overloads = [op] if isinstance(op, OpOverload) else [getattr(op, name) for name in op.overloads()]
    namespace, _, name = overloads[0]._schema.name.partition("::")
    if namespace == "aten":
        rule = _rule_for_op(name)
        return rule and Rule("op", 0, f"aten.{name}", rule.detail, rule.writes)
    # A replay that is undone would run it twice.
    if any(_has_effects(each) or not (each._schema.returns or _writes(each._schema)) for each in overloads):
        return None
    return Rule("op", 0, str(op), writes=any(_writes(each._schema) for each in overloads))


def rule_for_method(owner: type, name: str) -> Rule | None:
    if owner is TensorBase:
        return _rule_for_op(name)
    if issubclass(owner, _private._FunctionBase) and name == "apply":
        return Rule("function_apply")
    if owner is torch.Size:
        own = {"numel": Rule("sum", 1, "operator.mul", 1)} | dict.fromkeys(
            ("__add__", "__radd__"), Rule("size_of_items")
        )
        return own.get(name) or tuple_rule(name)
    return PURE if owner in VALUE_TYPES else None


def rule_for_function(function: Any) -> Rule | None:
    if isinstance(function, OpOverload | OpOverloadPacket):
        return _rule_for_named_op(function)
    if isinstance(function, type):
        return {torch.Size: Rule("size_of_items"), _InferenceMode: _INFERENCE}.get(
            function, PURE if function in VALUE_TYPES else None
        )
    name = getattr(function, "__name__", "")
    if name in ("__enter__", "__exit__") and vars(_InferenceMode)[name].__func__ is function:
        return _INFERENCE
    modules = _private._nn, _private._linalg, _private._fft, _private._special
    if any(getattr(owner, name, None) is function for owner in (_VariableFunctionsClass, *modules)):
        return _rule_for_op(name)
    if function is _private.unwrap_if_dead:  # No transform is on, so it returns its operand.
        return Rule("fixed")
    if getattr(_private._C, name, None) is function:
        return _STATE.get(name, ASKS if name.startswith(("_get_", "_is_")) else None)
    return None
