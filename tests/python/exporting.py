"""Saves exported programs, and runs the installed command."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import torch

PREFIX = Path(sys.prefix)
COMMAND = PREFIX / "bin/tiercel"
EXAMPLES = Path(__file__).parents[2] / "examples"


class Wrapped(torch.nn.Module):
    """A function as a module with the same parameters."""

    def __init__(self, fn):
        super().__init__()
        self.forward = fn


def save(path, model, *args, decomposed=False, dynamic=None, strict=False, **kwargs):
    module = model if isinstance(model, torch.nn.Module) else Wrapped(model)
    with torch.enable_grad():
        program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic, strict=strict)
    torch.export.save(program.run_decompositions() if decomposed else program, path)
    return path


def rewritten(path, edits, compression=zipfile.ZIP_STORED):
    """A copy of a .pt2 file. `edits` has, by a member's ending, its new bytes, None, or what changes its JSON."""
    copy = path.with_name("edited.pt2")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w", compression) as new:
        for name in old.namelist():
            contents = next((edit for ending, edit in edits.items() if name.endswith(ending)), old.read(name))
            if callable(contents):
                parsed = json.loads(old.read(name))
                contents(parsed)
                contents = json.dumps(parsed)
            if contents is not None:
                new.writestr(name, contents)
    return copy


def command(*arguments, script="", code=0):
    done = subprocess.run([COMMAND, *map(str, arguments)], input=script, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def dump_of(folder, program, stage):
    (folder / "f.tir").write_text(program)
    return command("dump", folder / "f.tir", "--stage", stage).stdout
