"""A disk that holds one torch at a time. tests/adopt/ci/test_clean_runner.py uses a real one."""

import shutil
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from extmatrix.environments.backends import parts as store_parts
from extmatrix.environments.store import Store
from extmatrix.matrix.config import make_cell
from extmatrix.model import ArchList, CellResult, Checks, Extension, Package, Parts, Source, Status
from extmatrix.model.errors import MachineError
from extmatrix.records import bundle
from extmatrix.run.coordinator import RunOptions
from extmatrix.run.coordinator.rounds import Rounds
from extmatrix.run.engines import Context


def part(name, version, gigabytes):
    size = int(gigabytes * 1e9 / store_parts.UNPACKED_PER_DOWNLOADED)
    return (Package("wheel", name, version, name, name + version, size),)


GCC = part("gxx_impl", "13", 1)
ENVIRONMENTS = [Parts("linux-64", part("torch", v, 6), compiler=GCC) for v in ("1", "2", "3")]
SIZES = store_parts.entry_bytes(ENVIRONMENTS)


class Machine:
    """An engine whose jobs only install their parts, on a disk of this many gigabytes."""

    def __init__(self, folder, monkeypatch, gigabytes):
        self.store, self.out, self.installed = Store(folder / "store"), folder, []
        self.store.check_usable()
        self.size = gigabytes * 1e9
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=self.free()))

    def free(self):
        return self.size - sum(size for name, size in SIZES.items() if self.store.has(name))

    def build(self, job):
        for name in store_parts.entry_bytes([job.parts]):
            with self.store.entry(name, lambda folder, _: self.installed.append(folder.name)):
                assert self.free() > 0
        done = Future()
        done.set_result(job.parts)
        return done

    def rounds(self, environments, bundles=()):
        options = RunOptions(self.out)
        context = Context(self.out, self.store, options.settings, environments, False, print)
        return Rounds(self, context, options, bundles, print)

    def night(self):
        rounds, count = self.rounds(ENVIRONMENTS), 0
        jobs = [SimpleNamespace(parts=parts, consumers=()) for parts in ENVIRONMENTS * 2]
        futures = [rounds.build(job) for job in jobs]
        while unfinished := sum(not future.done() for future in futures):
            rounds.advance(unfinished)
            count += 1
        assert [future.result() for future in futures] == ENVIRONMENTS * 2
        return count


@pytest.mark.parametrize(("gigabytes", "rounds"), [(9, 3), (15, 2), (21, 0)])
def test_each_part_is_installed_once(tmp_path, monkeypatch, gigabytes, rounds):
    machine = Machine(tmp_path, monkeypatch, gigabytes)
    assert machine.night() == rounds
    assert sorted(machine.installed) == sorted(SIZES)


def test_the_next_night_starts_with_what_is_there_and_leaves_other_entries(tmp_path, monkeypatch):
    machine = Machine(tmp_path, monkeypatch, 9)
    with machine.store.entry("another-project", lambda *_: None):
        machine.night()
    machine.installed.clear()
    machine.night()
    assert len(machine.installed) == 2
    assert machine.store.has("another-project")


def test_nothing_is_dropped_while_a_job_runs(tmp_path, monkeypatch):
    rounds = Machine(tmp_path, monkeypatch, 9).rounds(ENVIRONMENTS)
    held = rounds.build(SimpleNamespace(parts=ENVIRONMENTS[0], consumers=()))
    rounds.advance(unfinished=2)
    assert not held.done()


def test_a_test_job_checks_for_room_too(tmp_path, monkeypatch):
    axes = {"python": "3.12", "torch": "2.11", "compiler": "gcc-13", "arch": "9.0", "cuda": "13.0"}
    cell = make_cell(Extension("x", Source("path", ".")), **axes)
    consumers = (bundle.Consumer(cell, ENVIRONMENTS[0]),)
    manifest = bundle.Manifest(route="wheel", consumers=consumers, checks=Checks(), code=ArchList())
    (tmp_path / "b").mkdir()
    sealed = {"bundle": "b", "bundle_sha256": bundle.seal(tmp_path / "b", manifest)}
    built = CellResult(**vars(cell.info), status=Status.BUILT, **sealed)
    with pytest.raises(MachineError, match=r"needs about 8\.1 GB"):
        Machine(tmp_path, monkeypatch, 7).rounds((), [built])
