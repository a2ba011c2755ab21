"""What is read from a file is Tiercel's own, and what is written never replaces it."""

import gc
import os
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tiercel
from exporting import COMMAND, command, save


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    layer, x = nn.Linear(256, 256), torch.randn(2, 256)
    return layer, x, save(tmp_path_factory.mktemp("files") / "model.pt2", layer, x).read_bytes()


@pytest.mark.parametrize("share_kept", [1, 0.01, 0])
def test_a_loaded_model_is_untouched_when_its_file_is_written_over(exported, share_kept):
    layer, x, contents = exported
    Path("model.pt2").write_bytes(contents)
    loaded = tiercel.load("model.pt2")
    Path("model.pt2").write_bytes(b"\x7f" * int(len(contents) * share_kept))
    for _ in range(3):
        torch.testing.assert_close(loaded(x), layer(x))
    with torch.autocast("cpu"):
        torch.testing.assert_close(loaded(x), layer(x), rtol=0.02, atol=0.02)


def test_so_are_a_model_and_a_tensor_in_the_shell(exported):
    layer, x, contents = exported
    Path("model.pt2").write_bytes(contents)
    np.save("x.npy", x)
    with subprocess.Popen([COMMAND, "shell", "model.pt2"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as shell:
        os.mkfifo("ready")
        shell.stdin.write(b'x = load("x.npy")\nsave("ready", ones(1))\n')
        shell.stdin.flush()
        Path("ready").read_bytes()
        for name in ("model.pt2", "x.npy"):
            os.truncate(name, 0)
        shell.communicate(b'save("y.npy", model(x))\n')
    assert shell.returncode == 0
    torch.testing.assert_close(torch.from_numpy(np.load("y.npy")), layer(x))


def test_a_damaged_weight_is_noticed(exported):
    layer, _, contents = exported
    Path("model.pt2").write_bytes(contents.replace(layer.weight[9].detach().numpy().tobytes(), bytes(1024)))
    with pytest.raises(ValueError, match="weight_0 does not match its checksum"):
        tiercel.load("model.pt2")


def megabytes(kind):
    return int(re.search(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def test_loading_holds_one_copy_of_the_weights_until_the_model_is_dropped(tmp_path):
    path = save(tmp_path / "table.pt2", nn.Embedding(1 << 16, 256), torch.tensor([1]))
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    loaded = tiercel.load(path)
    holding = megabytes("VmRSS")
    assert megabytes("VmHWM") - before < 64 + 16
    del loaded
    assert megabytes("VmRSS") < holding - 48


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("limit", [0, 4096])
def test_an_archive_with_zip64_fields(exported, monkeypatch, limit, compression):
    layer, x, contents = exported
    Path("model.pt2").write_bytes(contents)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    with zipfile.ZipFile("model.pt2") as old, zipfile.ZipFile("wide.pt2", "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    torch.testing.assert_close(tiercel.load("wide.pt2")(x), layer(x))


def test_members_that_lie_past_four_gigabytes(exported):
    layer, x, contents = exported
    Path("model.pt2").write_bytes(contents)
    with open("long.pt2", "wb") as file, zipfile.ZipFile("model.pt2") as old, zipfile.ZipFile(file, "w") as new:
        new.writestr("model/padding", b"")
        new.start_dir = file.seek(5 << 30)  # A hole, which takes no room on the disk.
        for name in old.namelist():
            new.writestr(name, old.read(name))
    torch.testing.assert_close(tiercel.load("long.pt2")(x), layer(x))
    os.remove("long.pt2")


@pytest.mark.parametrize(
    "arguments",
    [
        "run f.tir -i x=data/1.npy -o data",
        "run f.tir -i data/1.npy -o ./new/../data/",
        "run f.tir -i x=data/1.npy -o linked_folder",
        "run f.tir -i x=soft/1.npy -o data",
        "run f.tir -i x=data/1.npy -o soft",
        "run f.tir -i x=data/1.npy -o hard",
        "run f.tir -i x=data/1.npy -o to_the_model",
        "run f.tir -i x=x.safetensors -o x.safetensors",
        "profile f.tir -i x=data/1.npy --html f.tir",
        "profile f.tir -i x=data/1.npy --trace soft/1.npy",
    ],
)
def test_an_output_never_replaces_an_input(arguments):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    Path("f.tir").write_text("def f(x):\n    return x + 1, x + 2\n")
    for folder in ("data", "soft", "hard", "to_the_model"):
        os.mkdir(folder)
    np.save("data/1.npy", np.zeros(3, "f4"))
    Path("x.safetensors").write_bytes(Path("data/1.npy").read_bytes())
    os.symlink("data", "linked_folder")
    os.symlink("../data/1.npy", "soft/1.npy")
    os.symlink("../f.tir", "to_the_model/1.npy")
    os.link("data/1.npy", "hard/1.npy")
    before = files()
    assert "would replace the input" in command(*arguments.split(), code=2).stderr
    assert files() == before
