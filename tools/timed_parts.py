"""Runs Python scripts within one budget of time, and keeps what they find even if it is killed."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_SUMMARY_WIDTH = 119
# Of a part's limit. The rest is for its imports, and for what it has begun.
_SHARE_FOR_BEGINNING = 0.6
_SECONDS_TO_END = 1


class Part(NamedTuple):
    """Each has a process of its own, since a fault on a GPU fails all that follows it."""

    name: str
    command: str  # For Python. Its `{seconds}` is how long it may go on beginning new work.
    needs: tuple[str, ...] = ()  # Packages, besides PyTorch.


class Round(NamedTuple):
    """Parts that run together. Time that a round leaves goes to the later ones, by their shares."""

    share: float
    parts: Sequence[Part]


class Findings:
    """A file that starts with a summary, which is rewritten in place, and goes on with each line as it comes."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self._verdicts = dict.fromkeys(names, "not begun")
        self._lock = threading.RLock()
        self._file = path.open("wb", buffering=0)
        self._file.write(self._header())

    def add(self, line: str) -> None:
        with self._lock:
            self._file.write(f"{line}\n".encode())
            with contextlib.suppress(OSError):  # A terminal that has gone must not end the check.
                print(line, flush=True)

    def conclude(self, name: str, verdict: str, is_final: bool = True) -> None:
        with self._lock:
            self._verdicts[name] = verdict
            os.pwrite(self._file.fileno(), self._header(), 0)
            if is_final:
                self.add(f"{name}: {verdict}")

    def summary(self) -> str:
        return "\n".join(f"{name}: {verdict}" for name, verdict in self._verdicts.items())

    def have_passed(self) -> bool:
        return all(verdict.startswith(("passed", "left out")) for verdict in self._verdicts.values())

    def _header(self) -> bytes:
        lines = self.summary().encode("ascii", "replace").splitlines()
        return b"".join(line[:_SUMMARY_WIDTH].ljust(_SUMMARY_WIDTH) + b"\n" for line in lines) + b"\n"


class _Running:
    def __init__(
        self, name: str, command: Sequence[str | Path], environment: Mapping[str, str], findings: Findings
    ) -> None:
        self._name, self._findings, self._start = name, findings, time.monotonic()
        findings.conclude(name, "begun, and not finished", is_final=False)
        self.process = subprocess.Popen(
            command,
            env={**environment, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,
        )
        self._reader = threading.Thread(target=self._pass_lines_on, daemon=True)
        self._reader.start()

    def _pass_lines_on(self) -> None:
        for line in self.process.stdout or ():
            self._findings.add(f"{self._name}| {line.rstrip()}")

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def conclude(self, status: int | None) -> None:
        """A process that is stuck in a driver may outlast its killing, so nothing here waits for long."""
        seconds = time.monotonic() - self._start
        self.kill()
        self._reader.join(_SECONDS_TO_END)
        outcome = {0: "passed", None: "FAILED, as it was stopped"}.get(status, f"FAILED with status {status}")
        self._findings.conclude(self._name, f"{outcome} after {seconds:.0f} s")


def run_rounds(
    rounds: Sequence[Round],
    python: Path,
    environment: Mapping[str, str],
    settings: Mapping[str, object],
    deadline: float,
    findings: Findings,
) -> None:
    """`settings` fill in the commands, and `deadline` is on the monotonic clock."""
    rounds = [each for each in rounds if each.parts]
    for place, (share, parts) in enumerate(rounds):
        limit = max(deadline - time.monotonic(), 0) * share / sum(later.share for later in rounds[place:])
        end, running = time.monotonic() + limit, []
        # Idle threads that spin would take the cores from the other parts.
        own = {**environment, "OMP_WAIT_POLICY": "passive"} if len(parts) > 1 else environment
        try:
            for part in parts:
                words = part.command.format(**settings, seconds=round(limit * _SHARE_FOR_BEGINNING)).split()
                running.append(_Running(part.name, [python, *words], own, findings))
            while running and time.monotonic() < end:
                time.sleep(0.05)
                for each in [each for each in running if each.process.poll() is not None]:
                    running.remove(each)
                    each.conclude(each.process.returncode)
        finally:
            for each in running:
                each.kill()
            for each in running:
                each.conclude(None)
