"""Exports small random models from Transformers, timm and torchvision, and runs each file with the `tiercel` command.

Each result is compared with eager's. For a model that does not run it prints what the command lacks. The check fails if
a result is wrong, or if fewer than 95% run. Exporting is slow, so the files are kept from run to run.
"""

import argparse
import collections
import contextlib
import io
import logging
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file

import architectures
from architectures import SMALL, contents_of, from_timm, tokens, translation
from compare import assert_near
from exporting import COMMAND

LEAST_SHARE = 0.95
RAN, LACKING, WRONG, UNEXPORTED = "ran", "did not run", "wrong", "did not export"
VERSIONS = "-".join(package.__version__ for package in (torch, transformers, timm, torchvision))

EXPERTS = {
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 32),
    **dict.fromkeys(("num_experts", "n_routed_experts"), 4),
}
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
WAVES = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 16}
STAGES = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 32], "depths": [1, 1, 1, 1]}
TEXT = {
    **{kind: {} for kind in ("fnet", "nystromformer", "squeezebert", "big_bird", "esm", "rembert", "layoutlm")},
    **{kind: {} for kind in ("codegen", "mpt", "xglm", "biogpt", "persimmon", "nemotron", "glm4", "smollm3", "rwkv")},
    **dict.fromkeys(("qwen2_moe", "qwen3_moe", "olmoe", "granitemoe", "phimoe", "gpt_oss"), EXPERTS),
    "deepseek_v3": LATENT | {"first_k_dense_replace": 1, "n_group": 2, "topk_group": 1, "num_key_value_heads": 4},
    "xlnet": {"d_head": 8, "d_inner": 64},
    "mamba2": {"head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 4},
    "lfm2": {},
    "funnel": {"block_sizes": [1, 1], "d_head": 8, "d_inner": 64, "architectures": ["FunnelModel"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "qwen3_next": {"num_hidden_layers": 4, **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8)},
    "recurrent_gemma": {"num_hidden_layers": 3, "lru_width": 32},
}
TRANSLATORS = {"longt5": {}, "umt5": {}, "mbart": {}, "blenderbot": {}}
AUDIO = dict.fromkeys(("wav2vec2", "hubert", "wavlm", "data2vec-audio", "wav2vec2-conformer"), WAVES)
IMAGES = {
    "segformer": {"hidden_sizes": [8, 16, 16, 32], "depths": [1] * 4, "num_attention_heads": [1, 2, 2, 4]},
    "swinv2": {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "patch_size": 4, "window_size": 4},
    "yolos": {"image_size": [32, 48], "num_detection_tokens": 5},
    "vitdet": {"pretrain_image_size": 32},
    "dinov2_with_registers": {"image_size": 48},
    "dpt": {"backbone_out_indices": [0, 1], "neck_hidden_sizes": [8, 16]},
    "focalnet": {"embed_dim": 8, "depths": [1] * 4, "patch_size": 2},
    "resnet": STAGES,
    "bit": STAGES | {"num_groups": 2, "hidden_sizes": [32] * 4},
}
DETECTORS = ("detr", "conditional_detr", "deformable_detr", "dab-detr", "rt_detr")
TIMM = """maxvit_pico_rw_256 coat_lite_tiny pvt_v2_b0 efficientvit_b0 fastvit_t8 hrnet_w18_small dla34 tiny_vit_5m_224
    crossvit_tiny_240 eca_halonext26ts lambda_resnet26t"""
TORCHVISION = {
    "raft_small": (
        {},
        lambda: {"image1": torch.rand(1, 3, 128, 128), "image2": torch.rand(1, 3, 128, 128)} | {"num_flow_updates": 2},
    ),
    "lraspp_mobilenet_v3_large": ({"weights_backbone": None}, lambda: {"input": torch.randn(2, 3, 64, 64)}),
    "deeplabv3_mobilenet_v3_large": ({"weights_backbone": None}, lambda: {"x": torch.randn(2, 3, 64, 64)}),
    "mc3_18": ({}, lambda: {"x": torch.randn(1, 3, 4, 32, 32)}),
}


def from_transformers(kind, settings, inputs):
    defaults = transformers.AutoConfig.for_model(kind).to_dict()
    small = {key: value for key, value in (SMALL | EXPERTS).items() if key in defaults}
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **small | settings)), inputs


def detector(kind):
    backbone = transformers.ResNetConfig(**STAGES, out_features=["stage2", "stage3", "stage4"])
    return from_transformers(kind, {"backbone_config": backbone, "num_queries": 5}, partial(pixels, 64))


def from_torchvision(name):
    settings, inputs = TORCHVISION[name]
    return torchvision.models.get_model(name, **settings), lambda *_: inputs()


def pixels(side, batch, _):
    return {"pixel_values": torch.randn(batch, 3, side, side)}


def waves(batch, length):
    return {"input_values": torch.randn(batch, 40 * length)}


def entries():
    """A decoder's step is left out, since its argument is an object."""
    families = [(TEXT, tokens), (TRANSLATORS, translation), (AUDIO, waves), (IMAGES, partial(pixels, 32))]
    return {
        **{name: make for name, make in architectures.entries() if not name.endswith(":step")},
        **{kind: partial(from_transformers, kind, kinds[kind], inputs) for kinds, inputs in families for kind in kinds},
        **{kind: partial(detector, kind) for kind in DETECTORS},
        **{f"{name}:timm": partial(from_timm_at_its_size, name) for name in TIMM.split()},
        **{f"{name}:torchvision": partial(from_torchvision, name) for name in TORCHVISION},
    }


def from_timm_at_its_size(name):
    model, _ = from_timm(name)
    return model, lambda *_: {"x": torch.randn(1, *model.pretrained_cfg["input_size"])}


class Flattened(torch.nn.Module):
    """Takes its tensors in one dict, and returns a list of them."""

    def __init__(self, model, constants):
        super().__init__()
        self.model, self.constants = model, constants

    def forward(self, inputs):
        return contents_of(self.model(**inputs, **self.constants))


def export(name, folder, way):
    torch.manual_seed(0)
    model, make_inputs = entries()[name]()
    arguments = make_inputs(2, 9)
    inputs = {key: x for key, x in arguments.items() if isinstance(x, torch.Tensor)}
    module = Flattened(model.eval(), {key: x for key, x in arguments.items() if key not in inputs})
    with torch.no_grad():
        want = module(inputs)
        program = torch.export.export(module, (inputs,))
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(program.run_decompositions() if way == "decomposed" else program, folder / "model.pt2")
    save_file({f"inputs.{key}": x for key, x in inputs.items()}, folder / "inputs.safetensors")
    # Last, since it marks the folder as whole.
    save_file({str(place): y.contiguous().clone() for place, y in enumerate(want)}, folder / "eager.safetensors")


def run(folder):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = Path(scratch, "outputs.safetensors")
        line = [COMMAND, "run", folder / "model.pt2", "-i", folder / "inputs.safetensors", "-o", outputs]
        environment = os.environ | {"TIERCEL_CACHE_DIR": scratch}
        done = subprocess.run(line, capture_output=True, text=True, check=False, env=environment)
        message = " ".join(done.stderr.replace(str(folder), "").split())
        if done.returncode:
            return LACKING if done.returncode == 1 and "internal error" not in message else WRONG, message
        got, want = load_file(outputs), load_file(folder / "eager.safetensors")
        try:
            assert got.keys() == want.keys()
            assert_near([got[key] for key in want], list(want.values()), 1e-4)
        except AssertionError as error:
            return WRONG, f"a result differs from eager's {error}"
    return RAN, ""


def check(options, name):
    folder = options.files / VERSIONS / options.way / name
    if options.export_again or not (folder / "eager.safetensors").exists():
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # A failed export prints its whole graph.
                export(name, folder, options.way)
        except Exception as error:
            return name, UNEXPORTED, f"{type(error).__name__}: {str(error).strip().splitlines()[0][:200]}"
    return name, *run(folder)


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the models to run; all by default")
    parser.add_argument("--way", choices=["plain", "decomposed"], default="plain")
    parser.add_argument("--files", type=Path, default=Path(__file__).parents[2] / "build/exported-architectures")
    parser.add_argument("--export-again", action="store_true", help="replace the files that were kept")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - entries().keys():
        parser.error(f"there is no model named {min(unknown)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    counts, lacked = collections.Counter(), collections.Counter()
    with multiprocessing.get_context("fork").Pool(options.jobs, torch.set_num_threads, [1]) as pool:
        for name, outcome, detail in pool.imap(partial(check, options), options.names or entries()):
            counts[outcome] += 1
            lacked.update(set(re.findall(r"\b\w+\.\w+\.\w+\b", detail)) if outcome == LACKING else ())
            if outcome != RAN:
                print(f"{outcome}: {name}: {detail}", flush=True)
    for op, count in lacked.most_common():
        print(f"{count:3} lack {op}")
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in (RAN, LACKING, WRONG, UNEXPORTED)))
    return counts[WRONG] > 0 or counts[RAN] < LEAST_SHARE * counts.total()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
