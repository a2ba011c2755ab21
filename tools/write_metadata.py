"""Registers the package that `meson install` put in this environment, with the entry points of pyproject.toml."""

import json
import subprocess
import sysconfig
import tomllib
from pathlib import Path

root = Path(__file__).parent.parent
project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
version = json.loads(subprocess.check_output(["meson", "introspect", "--projectinfo", root / "build"]))["version"]

folder = Path(sysconfig.get_path("platlib")) / f"{project['name']}-{version}.dist-info"
folder.mkdir(exist_ok=True)
(folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {version}\n")
with (folder / "entry_points.txt").open("w") as file:
    for group, entries in project["entry-points"].items():
        print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)
