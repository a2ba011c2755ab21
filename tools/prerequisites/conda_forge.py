"""Installs packages from conda-forge, with no conda program."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import rattler


def install(wanted: Sequence[str], prefix: Path, *, with_dependencies: bool = True) -> None:
    """Makes `prefix` hold just these. Downloads are cached for the user, and a second call needs no network."""
    stamp, request = prefix / "wanted.txt", "\n".join(wanted)
    if stamp.exists() and stamp.read_text() == request:
        return
    specs = [rattler.MatchSpec(spec) for spec in wanted]

    async def solve_and_install() -> None:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        chosen = [each for each in records if with_dependencies or any(spec.matches(each) for spec in specs)]
        await rattler.install(chosen, prefix, show_progress=False)

    asyncio.run(solve_and_install())
    stamp.write_text(request)
