import errno
import json
import threading

import numpy as np
import pytest

from interp import journal, shards
from interp.errors import InputError
from interp.files import atomic_path
from interp.journal import open_journal, resumable
from interp.shards import Shard, read_manifest, shard_paths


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
    (path,) = shard_paths(tmp_path)
    shard = Shard.open(path, read_manifest(tmp_path, "test"))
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
    saved, write = threading.Event(), shards.write_text
    assert journal.SAVE_EVERY_SECONDS <= 10
    monkeypatch.setattr(journal, "SAVE_EVERY_SECONDS", 0.01)
    monkeypatch.setattr(shards, "write_text", lambda *args: (write(*args), saved.set()))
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


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "shard-1.json"])
def test_a_users_files_are_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=name):
            squares(out, [])
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: '{"mine": 1}'}


def test_hidden_files_are_kept(tmp_path):
    (tmp_path / ".download.partial").write_text("mine")
    assert squares(tmp_path, []) == [0, 1, 4, 9]
    assert (tmp_path / ".download.partial").read_text() == "mine"


def test_a_lost_shard_is_named_once(tmp_path, recwarn):
    squares(tmp_path, asked := [])
    (path,) = shard_paths(tmp_path)
    path.unlink()
    assert squares(tmp_path, asked) == squares(tmp_path, asked) == [0, 1, 4, 9]
    assert [str(each.message) for each in recwarn] == [f"{path} is missing, and will be recomputed"]
    assert asked == [[0, 1, 2, 3], [0, 1, 2, 3], []]


def test_a_record_that_cannot_be_stored_costs_no_other(tmp_path):
    with pytest.raises(TypeError), open_journal(tmp_path, "test", {}) as writer:
        writer.add({"index": 0})
        writer.add({"index": 1, "value": object()})
    with open_journal(tmp_path, "test", {}) as writer:
        assert list(writer.finished()) == [{"index": 0}]


def test_a_timed_save_that_fails_stops_the_run_and_is_tried_again(tmp_path, monkeypatch):
    tries = threading.Semaphore(0)

    def full(*_):
        tries.release()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(journal, "SAVE_EVERY_SECONDS", 0.01)
    with open_journal(tmp_path, "test", {}) as writer, pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "write_text", full)
        writer.add({"index": 0})
        assert tries.acquire(timeout=30) and tries.acquire(timeout=30)
        with pytest.raises(InputError, match="No space left"):
            writer.add({"index": 1})
    with open_journal(tmp_path, "test", {}) as writer:
        assert list(writer.finished()) == [{"index": 0}]


def test_a_failed_write_names_the_file_and_keeps_the_old_one(tmp_path):
    (path := tmp_path / "table.csv").write_text("old")
    with pytest.raises(OSError) as failure, atomic_path(path) as scratch:
        scratch.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (failure.value.errno, failure.value.filename) == (errno.ENOSPC, str(path))
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99, "kind": "test"}))
    with pytest.raises(InputError, match="upgrade"):
        read_manifest(tmp_path, "test")
