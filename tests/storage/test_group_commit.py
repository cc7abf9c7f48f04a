from dataclasses import dataclass
from unittest.mock import Mock

import pytest

from cot_readout.storage import group_commit
from cot_readout.storage.store import ItemResult, Store


@dataclass
class Record:
    value: int


@pytest.mark.parametrize(("seconds_per_result", "is_grouped"), [(1, False), (0.001, True)])
def test_only_fast_results_share_commits_and_an_error_loses_none(seconds_per_result, is_grouped, tmp_path, monkeypatch):
    monkeypatch.setattr(group_commit, "monotonic", iter([index * seconds_per_result for index in range(999)]).__next__)
    store = Store(tmp_path, create=True)
    spy = Mock(wraps=store)
    with pytest.raises(KeyboardInterrupt), group_commit.open_result_writer(spy) as save_result:
        for index in range(200):
            save_result(ItemResult(str(index), {"task": [Record(index)]}))
            assert is_grouped or (str(index), "task") in store.get_completed_tasks()
        raise KeyboardInterrupt
    assert store.get_completed_tasks() == {(str(index), "task") for index in range(200)}
    assert (spy.save_result.call_count < 100) == is_grouped
