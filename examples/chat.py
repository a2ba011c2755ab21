"""Chat with a model from Hugging Face, quantised and compiled. An empty line ends the chat."""

import argparse
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import tiercel


class TimedStreamer(TextStreamer):
    """It notes when the prompt and each token arrive."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.arrivals: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.arrivals.append(time.perf_counter())
        super().put(value)


def reply(model: Any, tokenizer: Any, messages: list[dict[str, str]], most_tokens: int) -> str:
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    length, streamer = prompt["input_ids"].shape[1], TimedStreamer(tokenizer)
    tokens = model.generate(**prompt, max_new_tokens=most_tokens, streamer=streamer)[0, length:]
    start, first, *later = streamer.arrivals
    decoding = f", decoding {len(later) / (later[-1] - first):.0f}" if later else ""
    print(f"[tokens a second: prompt {length / (first - start):.0f}{decoding}]")
    return tokenizer.decode(tokens, skip_special_tokens=True)


def ask() -> str:
    try:
        return input("> ").strip()
    except EOFError:
        return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="its name or folder")
    parser.add_argument("--bits", type=int, choices=(4, 8, 16), default=8)
    parser.add_argument("--max-new-tokens", type=int, default=256)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    if tokenizer.chat_template is None:
        parser.error(f"{options.model} has no chat template; choose an instruction-tuned model")
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    if options.bits < 16:
        tiercel.quantize(model, bits=options.bits)
    tiercel.jit(model)
    messages = []
    while question := ask():
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": reply(model, tokenizer, messages, options.max_new_tokens)})


if __name__ == "__main__":
    main()
