"""The `tiercel` command, which has no Python in it."""

import subprocess

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from torch.export import Dim

from compare import relative_error
from exporting import COMMAND, command, save


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "same.tir").write_text("def same(x):\n    return x\n")
    (tmp_path / "scale.tir").write_text("def scale(x: float32[n, 3], k: float):\n    return relu(x * k), x.shape[0]\n")


def assert_runs_like(path, model, **inputs):
    for name, tensor in inputs.items():
        np.save(name, tensor)
    given, want = [f"--input={name}={name}.npy" for name in inputs], model(**inputs)
    for flags, tier in [((), None), (("--tier=baseline", "--repeat=2"), "baseline")]:
        done = command("run", path, *given, "-o", "out", *flags)
        assert not tier or f"the last ran on the {tier} tier" in done.stderr
        for place, tensor in enumerate([want] if isinstance(want, torch.Tensor) else want.values()):
            assert relative_error(torch.from_numpy(np.load(f"out/{place}.npy")), tensor) < 1e-4


both_forms = pytest.mark.parametrize("decomposed", [False, True])


def test_it_links_neither_python_nor_pytorch():
    libraries = subprocess.check_output(["ldd", COMMAND], text=True)
    assert "libtiercel" in libraries
    assert not any(name in line.split()[0] for line in libraries.splitlines() for name in ("python", "torch"))


def test_a_small_random_gpt2_at_another_length():
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=500, use_cache=False)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(500, (1, 8))
    path = save("gpt2.pt2", model, ids, dynamic=({1: Dim("length", max=1024)},))
    assert_runs_like(path, model, input_ids=ids.repeat(1, 3))


@pytest.mark.full
@both_forms
def test_resnet50(decomposed):
    model, x = timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True).eval(), torch.randn(1, 3, 224, 224)
    assert_runs_like(save("resnet.pt2", model, x, decomposed=decomposed), model, x=x)


@pytest.mark.full
@both_forms
def test_minilm_at_other_sizes(decomposed):
    def request(batch, length):
        mask = torch.arange(length) <= torch.randint(length, (batch, 1))
        return {"input_ids": torch.randint(1000, 20000, (batch, length)), "attention_mask": mask.long()}

    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    dynamic = dict.fromkeys(request(1, 1), {0: Dim("batch", max=64), 1: Dim("length", max=512)})  # noqa: RUF024
    path = save("minilm.pt2", model, decomposed=decomposed, dynamic=dynamic, **request(2, 16))
    for sizes in [(1, 7), (5, 33)]:
        assert_runs_like(path, model, **request(*sizes))


@pytest.mark.full
@both_forms
def test_gpt2(decomposed):
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", use_cache=False)
    ids, dynamic = torch.randint(50000, (1, 8)), ({1: Dim("length", max=1024)},)
    assert_runs_like(
        save("gpt2.pt2", model, ids, decomposed=decomposed, dynamic=dynamic), model, input_ids=ids.repeat(1, 3)
    )


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "<i2", ">i4", ">i8", "<f2", ">f2", ">f4", "<f8", ">f8"])
def test_npy_in_either_order_and_endianness(dtype):
    values = (np.arange(24) % 5).astype(dtype)
    for array in (values.reshape(2, 3, 4), np.asfortranarray(values.reshape(2, 3, 4)), values[3], values[:0], values):
        np.save("x", np.asarray(array, dtype))
        command("run", "same.tir", "-i", "x.npy", "-o", ".")
        np.testing.assert_array_equal(np.load("0.npy"), array.astype(values.dtype.newbyteorder("=")), strict=True)


def test_safetensors_and_nested_names():
    def fn(batch, gain):
        return {"scaled": batch["x"].T * gain, "count": (batch["ids"][0] > 0).sum().to(torch.int8)}

    x, ids, gain = torch.randn(2, 3).bfloat16(), torch.arange(3), torch.tensor(2.0)
    path, want = save("f.pt2", fn, {"x": x, "ids": [ids]}, gain), fn({"x": x, "ids": [ids]}, gain)
    safetensors.torch.save_file({"batch.x": x, "batch_ids_0": ids}, "in.safetensors", {"by": "a test"})
    safetensors.torch.save_file({"gain": gain, "other": x}, "gain.safetensors")
    given = "-i", "in.safetensors", "-i", "gain=gain.safetensors"
    assert "bfloat16[3, 2] tensor, as float32" in command("run", path, *given, "-o", "a/b").stdout
    np.testing.assert_array_equal(np.load("a/b/0.npy"), want["scaled"].float())
    command("run", path, *given, "-o", "out.safetensors")
    torch.testing.assert_close(safetensors.torch.load_file("out.safetensors"), want)


def test_numbers_and_printed_results():
    np.save("x", np.float32([[1, -2, 3]]))
    assert command("run", "scale.tir", "-i", "k=1.5", "-i", "x=x.npy").stdout == "(tensor([[1.5, 0.0, 4.5]]), 1)\n"


def test_random_inputs_are_seeded_and_owned_up_to():
    first, second = command("run", "scale.tir"), command("run", "scale.tir")
    assert first.stdout == second.stdout
    assert "seeded and random: x is a float32[8, 3] tensor" in first.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("run", 2, "FILE is required"),
        ("walk", 2, "walk"),
        ("run scale.tir --tier fast", 2, "fast not in"),
        ("run scale.tir --repeat 0", 2, "--repeat"),
        ("run scale.tir -i x=x.npy", 2, "the input k is missing; give it with -i k=FILE"),
        ("run same.tir", 2, "the input x is missing"),
        ("run scale.tir -i y=x.npy", 2, "no input named 'y'; its inputs are: x, k"),
        ("run scale.tir -i k=1 -i k=2", 2, "k is given twice"),
        ("dump scale.tir", 2, "--stage is required"),
        ("cache purge", 2, "purge"),
        ("run absent.tir", 1, "absent.tir: No such file"),
        ("run x.npy", 1, "not a .pt2 file, and not a .tir file"),
        ("run same.tir -i x=absent.npy", 1, "absent.npy: No such file"),
        ("run same.tir -i x=same.tir", 1, "neither a .npy file nor a safetensors file"),
        ("run same.tir -i x=cut.npy", 1, "cut.npy: the file is truncated: it needs 5 more bytes"),
        ("run same.tir -i x=objects.npy", 1, "a pickle, which Tiercel never runs"),
        ("run same.tir -i x=unsigned.npy", 1, "its dtype, 'u4', is not one that Tiercel has"),
        ("run same.tir -i x=x.npy -o x.npy", 1, "x.npy: Not a directory"),
        ("run scale.tir -i x=1 -i k=x.npy", 1, "line 2"),
    ],
)
def test_exit_codes_and_messages(tmp_path, arguments, code, message):
    np.save("x", np.ones((2, 3), "f4"))
    np.save("objects", np.array([{}]))
    np.save("unsigned", np.ones(2, "u4"))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-5])
    done = command(*arguments.split(), code=code)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert message in done.stderr


@pytest.mark.parametrize("name", ["run", "shell", "profile", "dump", "cache"])
def test_help(name):
    assert name in command("--help").stdout
    assert f"Usage: tiercel {name}" in command(name, "--help").stdout


@pytest.mark.parametrize(
    ("stage", "sign"),
    [
        ("graph", "aten.relu.default"),
        ("trace", "input 0"),
        ("loops", "for i0 <"),
        ("kernels", "mul_relu"),
        ("asm", "vmulps"),
        ("llvm", "fmul"),
    ],
)
def test_each_stage(stage, sign):
    assert sign in command("dump", "scale.tir", "--stage", stage).stdout


def test_an_exported_graph_is_printed_in_the_text_form(tmp_path):
    path = save("2 sums.pt2", lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), torch.ones(3))
    (tmp_path / "again.tir").write_text(command("dump", path, "--stage=graph").stdout)
    assert command("run", "again.tir").stdout == f"({command('run', path).stdout.strip()},)\n"


def test_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TIERCEL_CACHE_DIR", str(tmp_path / "cache"))
    assert "kernels: 0\n" in command("cache", "info").stdout
    command("run", "scale.tir", "--tier=optimized", "--repeat=2")
    (tmp_path / "cache/kernels/notes.txt").write_text("mine")
    assert f"folder: {tmp_path}/cache/kernels\nkernels: 1\n" in command("cache", "info").stdout
    assert command("cache", "clear").stdout.startswith("Removed 1 kernel")
    assert [file.name for file in (tmp_path / "cache/kernels").iterdir()] == ["notes.txt"]


CLEAN = "def größe(名: float32[2]):\n    # é\n    if 名.shape[0] > 1:\n        return 名 * 2\n    return 名\n"


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("    ", "\t").encode("utf-8-sig"),
        CLEAN.rstrip().replace("\n", " \r\n").encode("utf-16"),
    ],
)
def test_text_from_other_editors(tmp_path, contents):
    (tmp_path / "clean.tir").write_text(CLEAN)
    (tmp_path / "é d.tir").write_bytes(contents)
    assert command("run", "é d.tir").stdout == command("run", "clean.tir").stdout
    assert command("shell", "é d.tir", script="größe(ones(2))").stdout.endswith("tensor([2., 2.])\n")


def test_a_no_break_space_is_named(tmp_path):
    (tmp_path / "f.tir").write_text("def f(x):\n    return\u00a0x\n")
    assert "it holds a no-break space" in command("run", "f.tir", code=1).stderr
