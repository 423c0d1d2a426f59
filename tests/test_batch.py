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
