import threading
import time

import pytest

from dpu.io.overlap import MAX_THREADS, overlap


def test_calls_overlap_and_their_results_are_in_order():
    barrier = threading.Barrier(32, timeout=20)

    def square(number):
        barrier.wait()
        return number**2

    assert overlap(square, range(32)) == [n**2 for n in range(32)]
    assert overlap(square, []) == []


def test_nested_calls_share_one_limit():
    running, counts = [], []

    def leaf(number):
        running.append(number)
        counts.append(len(running))
        time.sleep(0.01)
        running.pop()
        return number

    assert overlap(lambda _: sum(overlap(leaf, range(20))), range(20)) == [190] * 20
    assert max(counts) <= MAX_THREADS + 1


def test_the_first_error_in_order_is_raised_once_no_call_is_running():
    later_has_failed, ended = threading.Event(), []

    def call(number):
        if number == 2:
            later_has_failed.set()
            raise KeyError
        later_has_failed.wait(20)
        time.sleep(0.05 * number)
        ended.append(number)
        if number == 0:
            raise ValueError("first")

    with pytest.raises(ValueError, match="first"):
        overlap(call, range(3))
    assert sorted(ended) == [0, 1]
