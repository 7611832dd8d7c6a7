"""The benchmark of very large tables sizes its server so that the machine can hold it."""

import pytest

from bench.scenarios.large_table import cache_bytes

GB = 2**30


@pytest.mark.parametrize(
    ("needed", "available", "huge_pages", "least", "most"),
    [
        (10, 90, 0, 10, 10),
        (67, 35, 0, 35, 35),
        (10, 90, 36, 10, 10),  # There are more huge pages than it needs.
        (60, 90, 4, 60, 60),  # There are too few, and room beside them.
        (67, 35, 4, 31, 31),
        (67, 35.3, 36, 33, 35),  # 35.3 GB and their headers would just miss the huge pages.
    ],
)
def test_shared_buffers_fit_in_the_huge_pages_or_beside_them(
    needed, available, huge_pages, least, most
):
    size = cache_bytes(needed * GB, int(available * GB), huge_pages * GB, huge_pages * GB)
    assert least <= size / GB <= most


def test_shared_buffers_leave_out_the_huge_pages_of_another_server():
    assert cache_bytes(67 * GB, 50 * GB, 36 * GB, free_huge_pages=0) == 14 * GB
