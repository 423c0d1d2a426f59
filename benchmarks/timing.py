"""Timing for the benchmarks. Each job runs in a process of its own, so start-up and memory count."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_gb:.2f} GB"


def run_process(*words: object, env: dict[str, str] | None = None) -> Run:
    """Run a program to its end. The memory is the peak of its largest process (Linux)."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        child = subprocess.Popen([str(word) for word in words], stdout=log, stderr=log, env=env)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if status:
        raise RuntimeError(f"{words} failed:\n{output}")
    return Run(seconds, usage.ru_maxrss * 1024 / 1e9, output)


def run_command(*words: object) -> Run:
    """Run `vesselseg WORDS`."""
    return run_process(sys.executable, "-m", "vesselseg", *words)


def run_python(code: str, *arguments: object) -> Run:
    """Run Python code, which finds `arguments` in `sys.argv[1:]`."""
    return run_process(sys.executable, "-c", code, *arguments)
