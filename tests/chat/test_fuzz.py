"""The short form of `python -m tests.fuzz`."""

import pytest

from tests import fuzz


@pytest.mark.slow
def test_damaged_logs_and_replies_are_read_or_refused():
    logs, replies = fuzz.corpus()
    assert min(len(logs), len(replies)) >= 10
    assert [each for each in fuzz.faults(range(1500)) if each[1]] == []
