import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nocrek.common.hardware import map_on_cores, usable_cores, use_threads


@pytest.fixture
def two_cores():
    before = usable_cores()
    use_threads(2)
    yield
    use_threads(before)


def test_enough_items_get_a_core_each_and_later_threads_get_all_again(two_cores):
    together = threading.Barrier(2, timeout=30)

    def work(item):
        together.wait()
        return item, usable_cores()

    assert map_on_cores(work, "abcd") == [(item, 1) for item in "abcd"]
    assert map_on_cores(lambda _: usable_cores(), "a") == [2]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(usable_cores).result() == 2
