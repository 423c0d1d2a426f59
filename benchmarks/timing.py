"""Timing for the benchmarks. Each job runs in a process of its own, so start-up and memory count."""

import subprocess
import sys
from dataclasses import dataclass

# A small process in between, because a child's peak memory starts at that of its parent.
_STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print("", time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_gb:.2f} GB"


def beside(ours: Run, nnunet: Run | None) -> str:
    return f"{ours}; nnU-Net {nnunet}; ratio {nnunet.seconds / ours.seconds:.1f}×" if nnunet else str(ours)


def run_process(*words: object, env: dict[str, str] | None = None) -> Run:
    """Run a program to its end. The memory is the peak of its largest process (Linux)."""
    command = [sys.executable, "-S", "-c", _STOPWATCH, *map(str, words)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env)
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stdout}")
    output, seconds, kilobytes = done.stdout.rsplit(" ", 2)
    return Run(float(seconds), int(kilobytes) * 1024 / 1e9, output)


def run_command(*words: object) -> Run:
    """Run `vesselseg WORDS`."""
    return run_process(sys.executable, "-m", "vesselseg", *words)


def run_python(code: str, *arguments: object) -> Run:
    """Run Python code, which finds `arguments` in `sys.argv[1:]`."""
    return run_process(sys.executable, "-c", code, *arguments)
