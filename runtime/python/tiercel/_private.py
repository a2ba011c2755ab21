"""PyTorch's private names, by the feature that needs them. Any release may rename one.

Other modules take them from here, by the last part of the path, and each is looked up when it is first asked for.
A missing one is a stand-in that raises, so no import fails. A feature asks `has` or `require` before it starts.
"""

import dataclasses
import pkgutil
import warnings
from typing import Any

import torch


@dataclasses.dataclass(frozen=True)
class Feature:
    cost: str  # Completes the sentence "PyTorch lacks this name, so ...".
    # By module. A member of a class, and a variable that changes, is checked here and read where it is used.
    names: dict[str, str]


ENGINE = Feature(
    "Tiercel runs nothing, and leaves torch.compile's functions to eager",
    {
        "torch._C": """DispatchKey _AutoDispatchBelowAutograd _DisableAutocast _is_any_autocast_enabled
            _dispatch_has_kernel _dispatch_has_kernel_for_dispatch_key TensorBase._version
            _disabled_torch_function_impl TensorBase._make_subclass TensorBase._make_wrapper_subclass""",
        "torch._ops": "OpOverload OpOverloadPacket HigherOrderOperator",
        "torch.utils._pytree": """tree_leaves tree_map tree_map_only tree_flatten tree_unflatten
            SERIALIZED_TYPE_TO_PYTHON_TYPE""",
        "torch": "ops.aten.add.Tensor._schema ops.aten.add.Tensor._opname ops.aten.add.Tensor._overloadname",
    },
)
TRACING = Feature(
    "torch.compile's functions run in eager",
    {
        "torch._C": """_are_functorch_transforms_active _dispatch_kernel_for_dispatch_key_is_fallthrough
            _set_grad_enabled _autograd._unsafe_set_version_counter StorageBase._cdata
            _AutoDispatchBelowADInplaceOrView TensorBase._has_symbolic_sizes_strides
            _functorch.is_functorch_wrapped_tensor DisableTorchFunctionSubclass""",
        "torch._decomp.decompositions": "upsample_compute_output_size",
        "torch._dispatch.python": "enable_python_dispatcher",
        "torch._dynamo.guards": """GuardBuilder GuardBuilder.DUAL_LEVEL GuardBuilder.SEQUENCE_LENGTH
            GuardBuilder.EMPTY_NN_MODULE_HOOKS_DICT""",
        "torch._dynamo.source": "GlobalStateSource",
        "torch._guards": "TracingContext detect_fake_mode",
        "torch._higher_order_ops.effects": "has_effects",
        "torch._prims_common": "is_non_overlapping_and_dense_or_false",
        "torch._subclasses.fake_tensor": "FakeTensor FakeTensorMode",
        "torch.amp.autocast_mode": "_enter_autocast",
        "torch.nn.attention": "_sdpa_kernel _cur_sdpa_kernel_backends",
        "torch.nn.modules": "module._global_forward_hooks",
        "torch.utils._python_dispatch": "TorchDispatchMode _disable_current_modes is_traceable_wrapper_subclass",
        "torch": "autograd.forward_ad._current_level ops.aten.add.Tensor._op_dk",
    },
)
RECORDING = Feature(
    "tiercel.jit's functions run as plain Python",
    {
        "torch._C": """TensorBase _VariableFunctionsClass _InferenceMode _jit_get_schemas_for_operator _is_tracing
            _len_torch_function_stack _len_torch_dispatch_stack _are_functorch_transforms_active _nn _linalg _fft
            _special _FunctionBase _functorch.unwrap_if_dead _dynamo.eval_frame.get_eval_frame_callback""",
        "torch.nn": "Module._compiled_call_impl Module._call_impl",
        "torch": "_C autograd.forward_ad._current_level",
    },
)
SLOW_PRODUCTS = Feature(
    "the first calls of a 16-bit model take as long as eager's",
    {
        "torch._C": "DispatchKeySet _parse_dispatch_key _IncludeDispatchKeyGuard _ExcludeDispatchKeyGuard",
        "torch": "ops.mkldnn._is_mkldnn_bf16_supported ops.mkldnn._is_mkldnn_fp16_supported",
    },
)
GROWTH = Feature(
    "Transformers' cache is copied for each token",
    {"torch._C": "_storage_Use_Count StorageBase._cdata TensorBase._base TensorBase._use_count"},
)
SKIPPING = Feature("a function that must run in eager raises", {"torch._dynamo.exc": "SkipFrame"})
TRAINING = Feature(
    "graphs that need gradients run in PyTorch",
    {
        "torch._C": """_dispatch_keys _vmapmode_increment_nesting _vmapmode_decrement_nesting TensorBase._base
            _autograd._get_current_graph_task_keep_graph _functorch.is_legacy_batchedtensor
            _autograd._top_saved_tensors_default_hooks""",
        "torch._decomp": "get_decompositions meta_table",
        "torch._dynamo.backends.common": "aot_autograd",
        "torch._dynamo.exc": "RestartAnalysis",
        "torch._functorch.config": "patch donated_buffer graphsafe_rng_functionalization backward_pass_autocast",
        "torch._functorch.partitioners": "default_partition min_cut_rematerialization_partition",
        "torch._functorch.pyfunctorch": "temporarily_clear_interpreter_stack temporarily_restore_interpreter_stack",
        "torch._higher_order_ops.auto_functionalize": "auto_functionalized_dense auto_functionalized_v2_dense",
        "torch._prims_common": "clone_preserve_strides suggest_memory_format",
        "torch": "ops.aten.add.Tensor._dispatch_cache ops.aten._unsafe_view",
    },
)
CUSTOM_FUNCTIONS = Feature(
    "functions that call a custom autograd.Function run in eager",
    {
        "torch._dynamo.side_effects": "SideEffects SideEffects.check_allowed_side_effect is_side_effect_safe",
        "torch._dynamo.symbolic_convert": "InstructionTranslator.current_tx",
        "torch._dynamo.variables.higher_order_ops": """AutogradFunctionApplyVariable
            AutogradFunctionApplyVariable.trace_forward_graph AutogradFunctionApplyVariable.call_function""",
        "torch._dynamo.variables.misc": "AutogradFunctionVariable AutogradFunctionVariable.call_apply",
        "torch._functorch.autograd_function": "autograd_function_apply",
    },
)
REGION_REUSE = Feature(
    "functions that call a nested region run in eager",
    {
        "torch._dynamo.source": "LocalCellSource is_from_source",
        "torch._dynamo.symbolic_convert": "InstructionTranslator.current_tx",
        "torch._dynamo.variables": "invoke_subgraph",
        "torch._dynamo.variables.invoke_subgraph": """build_input_fingerprint get_fn_code is_reuse_eligible
            _autocast_state InvokeSubgraphHigherOrderVariable._call_function""",
        "torch._dynamo.variables.lazy": "LazyVariableTracker LazyVariableTracker.create",
    },
)
REGION_OPTIONS = Feature(
    "tiercel.region's options are ignored", {"torch._higher_order_ops.invoke_subgraph": "NestedCompileRegionOptions"}
)
TRANSFORMED_CALLS = Feature(
    "a function that is called under vmap or jvp may stay in eager for its plain calls too",
    {
        "torch._C": "_dynamo.eval_frame._FrameAction _dynamo.eval_frame._FrameExecStrategy",
        "torch._dynamo.exc": "Unsupported",
        "torch._dynamo.symbolic_convert": """InstructionTranslator InstructionTranslator.current_tx
            InstructionTranslator._throw_if_in_functorch InstructionTranslator.run""",
    },
)
MODULE_COPIES = Feature(
    "after Module.compile, a copy of a module with a __getstate__ of its own may run the original",
    {"torch._dynamo.eval_frame": "OptimizeContext"},
)
TRITON = Feature(
    "graphs that launch a Triton kernel run in PyTorch",
    {
        "torch._higher_order_ops.triton_kernel_wrap": """triton_kernel_wrapper_functional_dense
            triton_kernel_wrapper_mutation_dense"""
    },
)
HISTORY = Feature(
    "profiles and explanations leave out Dynamo's graph breaks and recompilations",
    {
        "torch._dynamo": """OptimizedModule config config.recompile_limit utils utils.guard_failures
            utils.graph_break_reasons utils.get_compilation_metrics utils.set_compilation_metrics_limit
            utils._compilation_metrics""",
        "torch._dynamo.eval_frame": "_debug_get_cache_entry_list",
        "torch._guards": "TracingContext",
    },
)
OVERRIDES = Feature(
    "override_ops leaves eager's ops as they are",
    {"torch._C": "_dispatch_has_computed_kernel_for_dispatch_key", "torch.library": "Library._destroy"},
)
EXPORTED_NODES = Feature(
    "an exported program cannot run the nodes that it leaves to PyTorch",
    {
        "torch._export.serde.serialize": """_SERIALIZE_TO_TORCH_DTYPE _SERIALIZE_TO_TORCH_LAYOUT
            _SERIALIZE_TO_TORCH_MEMORY_FORMAT""",
        "torch._functorch": "predispatch",
    },
)
INDUCTOR_OPTIONS = Feature("Inductor's options are refused as unknown", {"torch._inductor": "list_options"})
QUICK_CALLS = Feature(
    "each call takes a few microseconds longer",
    {
        "torch._C": """_increment_version _dynamo.guards._empty_strided_cpu _dynamo.guards._empty_strided_cuda
            _dispatch_keys DispatchKeySet.raw_repr TensorBase._cdata DisableTorchFunction _DisableTorchDispatch""",
        "torch": "_neg_view",
    },
)
HIDING = Feature(
    "Dynamo is imported to keep it out of loaded models",
    {
        "torch._C": """_dynamo.eval_frame.set_code_exec_strategy _dynamo.eval_frame._FrameAction
            _dynamo.eval_frame._FrameExecStrategy"""
    },
)
NAMED_RANGES = Feature(
    "PyTorch's profiler does not show Tiercel's calls",
    {"torch._C": "_profiler._RecordFunctionFast", "torch.autograd": "profiler._is_profiler_enabled"},
)

FEATURES = [value for value in list(globals().values()) if isinstance(value, Feature)]


class Missing(RuntimeError):
    """PyTorch lacks a private name."""


def paths_of(feature: Feature) -> list[str]:
    return [f"{module}:{name}" for module, names in feature.names.items() for name in names.split()]


def _look_up(path: str) -> Any:
    module, _, name = path.partition(":")
    try:
        return pkgutil.resolve_name(path)
    except AttributeError:
        return pkgutil.resolve_name(f"{module}.{name}:")  # It may be a module that is not imported yet.


def exists(path: str) -> bool:
    try:
        _look_up(path)
    except (ImportError, AttributeError):
        return False
    return True


_complaints: dict[str, str | None] = {}  # By cost.


def _complaint(feature: Feature) -> str | None:
    if feature.cost not in _complaints:
        lacking = next((path.replace(":", ".") for path in paths_of(feature) if not exists(path)), None)
        _complaints[feature.cost] = text = lacking and f"PyTorch {torch.__version__} lacks {lacking}, so {feature.cost}"
        if text:
            warnings.warn(f"Tiercel: {text}", RuntimeWarning, stacklevel=3)
    return _complaints[feature.cost]


def has(feature: Feature) -> bool:
    """The first time that the answer is no, it warns."""
    return _complaint(feature) is None


def require(feature: Feature) -> None:
    if text := _complaint(feature):
        raise Missing(text)


def register_all_ops() -> None:
    """Some of PyTorch's ops exist only once Dynamo is imported, which takes seconds."""
    exists("torch._dynamo:")


class _StandIn(type):
    """Each is a class, so that it can be a base and be given to `isinstance`."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return cls

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise Missing(f"PyTorch {torch.__version__} lacks {cls.__name__}")


def __getattr__(name: str) -> Any:
    for path in (path for feature in FEATURES for path in paths_of(feature)):
        if path.endswith((f":{name}", f".{name}")):
            globals()[name] = _look_up(path) if exists(path) else _StandIn(path.replace(":", "."), (), {})
            return globals()[name]
    raise AttributeError(name)
