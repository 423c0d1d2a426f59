import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy  # noqa: F401  (loads BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

from vesselseg.batch import run_cases


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blas_gets_its_threads_back_after_calls_that_overlap():
    second_began, first_ended = Event(), Event()

    def second(_):
        second_began.set()
        first_ended.wait(10)

    def first(_):
        pool.submit(run_cases, second, ["b"], title="Second")
        second_began.wait(10)
        return blas_threads()

    original = threadpool_limits(2, "blas")
    before = blas_threads()
    with ThreadPoolExecutor(1) as pool:
        during = run_cases(first, ["a"], title="First").done["a"]
        first_ended.set()
    after = blas_threads()
    with original:  # puts the limits back as it ends
        assert during <= {1} and after == before


LIMITED = """
import os, vesselseg, torch
from threadpoolctl import threadpool_info, threadpool_limits
from vesselseg.inference.device import choose_device
torch.set_num_threads(4), threadpool_limits(4, "blas")
choose_device("cpu")
print("threads:", {torch.get_num_threads(), *(library["num_threads"] for library in threadpool_info())})
"""


def test_threads_follow_a_cpu_limit_and_spin_only_briefly():
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    limit = {"LOKY_MAX_CPU_COUNT": "1", "OMP_DISPLAY_ENV": "verbose"}  # loky treats it as a container's
    done = subprocess.run([sys.executable, "-c", LIMITED], env=plain | limit, capture_output=True, text=True)
    assert done.stdout == "threads: {1}\n"
    assert sys.platform != "linux" or "GOMP_SPINCOUNT = '2000'" in done.stderr
