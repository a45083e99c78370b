import os
import threading
import time

import pytest

from extmatrix.environments import pruning, store
from extmatrix.environments.store import READY, Store
from extmatrix.model.errors import InputError
from support import extmatrix


@pytest.fixture
def shelf(tmp_path):
    return Store(tmp_path / "store")


def installer(calls, size=10):
    def install(folder, fresh):
        calls.append(fresh)
        (folder / "file").write_bytes(b"x" * size)

    return install


def use(shelf, name, calls=None, size=10):
    with shelf.entry(name, installer([] if calls is None else calls, size)) as folder:
        return folder


def test_two_users_at_once_install_once(shelf):
    calls, both = [], threading.Barrier(2)
    threads = [threading.Thread(target=lambda: (both.wait(), use(shelf, "a", calls))) for _ in "12"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert calls == [False]


def test_a_half_installed_entry_is_installed_afresh(shelf):
    (shelf.entries / "a").mkdir(parents=True)
    (shelf.entries / "a/leftover").touch()
    assert sorted(path.name for path in use(shelf, "a").iterdir()) == [READY, "file"]


@pytest.mark.parametrize("damage", ["cut", "deleted", "marker"])
def test_a_damaged_entry_is_mended_without_the_download_cache(shelf, damage):
    folder, calls = use(shelf, "a"), []
    if damage == "deleted":
        (folder / "file").unlink()
    else:
        (folder / (READY if damage == "marker" else "file")).write_text("{")
    store._checked.clear()  # as a new process has it
    assert (use(shelf, "a", calls) / "file").read_bytes() == b"x" * 10
    assert calls == [True]


def test_a_failed_install_leaves_nothing(shelf):
    def fails(folder, fresh):
        (folder / "file").touch()
        raise OSError

    with pytest.raises(OSError), shelf.entry("a", fails):
        pass
    assert not (shelf.entries / "a").exists()


def test_pruning_by_age_spares_the_recent_and_the_busy(shelf):
    month_ago = time.time() - 30 * 86400
    os.utime(use(shelf, "old"), (month_ago, month_ago))
    use(shelf, "recent")
    with shelf.entry("busy", installer([])) as busy:
        os.utime(busy, (month_ago, month_ago))
        env = {"EXTMATRIX_CACHE": shelf.root}
        said = extmatrix("cache", "prune", "--older-than", "2 weeks", env=env, expect=0).stdout
    assert sorted(path.name for path in shelf.entries.iterdir()) == ["busy", "recent"]
    assert "in use: busy" in said


def test_pruning_by_size_takes_the_longest_unused_and_counts_links_once(shelf):
    for age, name in enumerate(["new", "middle", "old"]):
        os.utime(use(shelf, name, size=1 << 20), (1e9 - age, 1e9 - age))
    os.link(shelf.entries / "new/file", shelf.entries / "middle/link")
    os.utime(shelf.entries / "middle", (1e9 - 1, 1e9 - 1))
    assert pruning.prune(shelf, max_bytes=int(2.5 * (1 << 20))) == (["old"], [])


def test_scratch_folders_of_a_killed_run_are_swept_and_live_ones_kept(shelf):
    (shelf.work / "1/w").mkdir(parents=True)
    (shelf.work / "1/.busy").touch()
    with shelf.scratch() as live, shelf.scratch():
        assert live.exists()
        assert not (shelf.work / "1").exists()
    assert not live.exists()


def test_the_work_folder_never_spells_arch(tmp_path):
    assert "arch" not in str(Store(tmp_path / "research").work)


@pytest.mark.parametrize("name", ["my store", "magasín"])
def test_a_path_that_would_break_a_build_is_refused_with_the_cause(tmp_path, name):
    with pytest.raises(InputError, match="spaces, punctuation and non-ASCII"):
        Store(tmp_path / name).check_usable()


@pytest.mark.parametrize("words", [["prune"], ["--max-size", "lots"], ["--older-than", "5ms"]])
def test_an_unclear_prune_removes_nothing(shelf, words):
    use(shelf, "a")
    extmatrix("cache", *words, env={"EXTMATRIX_CACHE": shelf.root}, expect=2)
    assert shelf.has("a")
