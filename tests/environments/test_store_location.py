"""Where the store and the jobs' folders are, on machines that are not set up as usual."""

import os
import pwd
import tempfile
from types import SimpleNamespace

import pytest

from extmatrix.environments.packages import settings
from extmatrix.environments.store import Store
from extmatrix.model.errors import MachineError


def test_a_user_with_no_home_needs_only_to_name_the_store(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "EXTMATRIX_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(MachineError, match="no home folder"):
        Store.default()
    monkeypatch.setenv("EXTMATRIX_CACHE", str(tmp_path))
    assert Store.default().root == tmp_path
    assert settings.conda_channel().endswith("conda-forge")


def mount_noexec(monkeypatch, is_noexec):
    def statvfs(folder):
        return SimpleNamespace(f_flag=os.ST_NOEXEC if is_noexec(folder) else 0)

    monkeypatch.setattr(os, "statvfs", statvfs)


def test_jobs_never_run_where_programs_cannot(tmp_path, monkeypatch):
    store = Store(tmp_path / "research")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert store.work.parent == tmp_path
    mount_noexec(monkeypatch, lambda folder: folder == tmp_path)
    assert store.work.parent != tmp_path
    assert "arch" not in str(store.work)
    mount_noexec(monkeypatch, lambda folder: True)
    with pytest.raises(MachineError, match="lets programs run"):
        _ = store.work
    with pytest.raises(MachineError, match="mounted noexec"):
        store.check_usable()
