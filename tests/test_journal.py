import json
import threading

import numpy as np
import pytest

from interp import journal
from interp.errors import InputError
from interp.journal import Shard, open_journal, read_manifest, resumable, shard_paths


def squares(folder, asked, stop_at=None, retry=None):
    def work(todo):
        asked.append(todo)
        for index in reversed(todo):
            if index == stop_at:
                raise KeyboardInterrupt
            yield {"index": index, "value": index**2, "retry": index == retry}

    return [r["value"] for r in resumable(folder, "squares", dict, 4, work, "squares")]


def test_only_unfinished_work_is_redone(tmp_path):
    asked = []
    with pytest.raises(KeyboardInterrupt):
        squares(tmp_path, asked, stop_at=1)
    assert squares(tmp_path, asked, retry=0) == squares(tmp_path, asked) == [0, 1, 4, 9]
    assert asked == [[0, 1, 2, 3], [0, 1], [0]]


def test_arrays_of_any_memory_order_are_joined_and_read_back(tmp_path):
    values = np.arange(12.0).reshape(3, 4).T
    with open_journal(tmp_path, "test", {}) as writer:
        for index in range(2):
            writer.add({"index": index, "text": "\ud800é"}, {"x": values})
    (shard,) = map(Shard.open, shard_paths(tmp_path))
    assert np.array_equal(shard.array("x"), np.vstack([values, values]))
    assert shard.records[1]["text"] == "\ud800é"


@pytest.mark.parametrize("suffix", [".json", ".safetensors"])
@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data.replace(b"7", b"8")])
def test_a_damaged_shard_is_named_and_only_it_is_dropped(tmp_path, suffix, damage):
    with open_journal(tmp_path, "test", {}) as writer:
        for index in (7, 1):
            writer.add({"index": index}, {"x": np.full(9, ord("7"), dtype=np.uint8)})
            writer.save()
    file = shard_paths(tmp_path)[0].with_suffix(suffix)
    file.write_bytes(damage(file.read_bytes()))
    with open_journal(tmp_path, "test", {}) as writer, pytest.warns(UserWarning, match=file.name):
        assert list(writer.finished()) == [{"index": 1}]


def test_work_is_saved_while_the_next_result_is_awaited(tmp_path, monkeypatch):
    saved, write = threading.Event(), journal.write_text
    monkeypatch.setattr(journal, "SAVE_EVERY_SECONDS", 0.01)
    monkeypatch.setattr(journal, "write_text", lambda *args: (write(*args), saved.set()))
    with open_journal(tmp_path, "test", {}) as writer:
        writer.add({"index": 0})
        saved.wait(30)
        assert len(shard_paths(tmp_path)) == 1


@pytest.mark.parametrize(
    ("kind", "identity", "cause"),
    [
        ("test", {"a": 2}, "a: was 1, now 2"),
        ("test", {}, "a: was 1"),
        ("other", {"a": 1}, "holds test"),
    ],
)
def test_another_run_is_refused(tmp_path, kind, identity, cause):
    with open_journal(tmp_path, "test", {"a": 1}):
        pass
    with pytest.raises(InputError, match=cause), open_journal(tmp_path, kind, identity):
        pass


def test_there_is_one_writer(tmp_path):
    with open_journal(tmp_path, "squares", {}), pytest.raises(InputError, match="another run"):
        squares(tmp_path, [])


def test_a_users_files_are_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(InputError, match=r"notes\.txt"):
            squares(out, [])
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99, "kind": "test"}))
    with pytest.raises(InputError, match="upgrade"):
        read_manifest(tmp_path, "test")
