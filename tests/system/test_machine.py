import pytest

from extmatrix.system import machine
from support.cells import write


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/\n", {"memory.max": "1000\n"}),  # a container
        ("0::/jobs/7\n", {"jobs/memory.max": "1000\n", "jobs/7/memory.max": "max\n"}),
        ("0::/jobs/7\n", {"jobs/memory.max": "2000\n", "jobs/7/memory.max": "1000\n"}),
        ("4:memory:/slurm/7\n0::/\n", {"memory/slurm/7/memory.limit_in_bytes": "1000\n"}),
        ("4:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": "1000\n"}),
    ],
)
def test_the_lowest_limit_on_the_way_to_our_cgroup_counts(tmp_path, monkeypatch, own, files):
    write(tmp_path, {"own": own, "cpu.max": "150000 100000\n", **files})
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    assert machine.memory() == 1000
    assert machine.cores() == 1 or "0::" not in own
