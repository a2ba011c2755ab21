"""llama.cpp, on random weights of a Llama's shape. It needs `pip install gguf llama-cpp-python`."""

import ctypes
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

FORMATS = {16: "BF16", 8: "Q8_0", 4: "Q4_0"}


def _tensors(config: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, inner = config.hidden_size, config.intermediate_size
    shared = config.head_dim * config.num_key_value_heads
    yield from {"token_embd": (config.vocab_size, width), "output_norm": (width,)}.items()
    layer = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
        **dict.fromkeys(("attn_q", "attn_output"), (width, width)),
        **dict.fromkeys(("attn_k", "attn_v"), (shared, width)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (inner, width)),
        "ffn_down": (width, inner),
    }
    for number in range(config.num_hidden_layers):
        yield from ((f"blk.{number}.{name}", sizes) for name, sizes in layer.items())


def _write(path: str, config: Any) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    settings = {
        writer.add_tokenizer_model: "no_vocab",
        writer.add_vocab_size: config.vocab_size,
        writer.add_block_count: config.num_hidden_layers,
        writer.add_context_length: config.max_position_embeddings,
        writer.add_embedding_length: config.hidden_size,
        writer.add_feed_forward_length: config.intermediate_size,
        writer.add_head_count: config.num_attention_heads,
        writer.add_head_count_kv: config.num_key_value_heads,
        writer.add_layer_norm_rms_eps: config.rms_norm_eps,
    }
    for add, value in settings.items():
        add(value)
    for name, sizes in _tensors(config):
        values = torch.ones(sizes) if len(sizes) == 1 else torch.randn(sizes).mul(config.initializer_range).half()
        writer.add_tensor(f"{name}.weight", values.numpy())
    for finish in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        finish()


def replier(config: Any, bits: int) -> Callable[[int, int], list[float]]:
    """Gives a function of the prompt's and the reply's lengths. That gives the start's time, and each token's."""
    import llama_cpp as peer

    silence = peer.llama_log_callback(lambda *_: None)
    peer.llama_log_set(silence, None)
    peer.llama_backend_init()
    if b"AVX2 = 1" not in peer.llama_print_system_info():
        raise RuntimeError("llama.cpp was built without vector instructions, so it would be an unfairly slow peer")
    with tempfile.TemporaryDirectory() as folder:
        source, target, rounding = f"{folder}/source", f"{folder}/target", peer.llama_model_quantize_default_params()
        _write(source, config)
        rounding.ftype = getattr(peer, f"LLAMA_FTYPE_MOSTLY_{FORMATS[bits]}")
        if peer.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(rounding)) != 0:
            raise RuntimeError("llama.cpp could not quantise the model")
        model = peer.llama_model_load_from_file(target.encode(), peer.llama_model_default_params())
    options = peer.llama_context_default_params()
    options.n_ctx = options.n_batch = config.max_position_embeddings
    options.n_threads = options.n_threads_batch = torch.get_num_threads()
    context = peer.llama_init_from_model(model, options)

    def reply(prompt: int, new: int, _logger: Any = silence) -> list[float]:
        peer.llama_memory_clear(peer.llama_get_memory(context), True)
        arrivals = [time.perf_counter()]
        for length in [prompt] + [1] * new:
            ids = (peer.llama_token * length)(*torch.randint(config.vocab_size, [length]).tolist())
            if peer.llama_decode(context, peer.llama_batch_get_one(ids, length)) != 0:
                raise RuntimeError("llama.cpp could not decode")
            peer.llama_get_logits(context)
            arrivals.append(time.perf_counter())
        return arrivals

    return reply
