"""What the site says of a wheel: its entry in the catalog, and the record that lies beside it."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from extmatrix.model import Arch, ArchList, CellResult, Status
from extmatrix.reports.wheelhouse import repack
from extmatrix.reports.wheelhouse.catalog import Entry
from extmatrix.reports.wheelhouse.choice import Candidate
from extmatrix.system.files import sha256_file

_TOOLS = ("python", "torch", "torch_cuda", "nvcc", "compiler")
_OF_A_CELL = ("python", "torch", "gpu", "gpu_arch", "driver", "kernels_ran", "kernels_never_ran")


def _tested(cell: CellResult) -> str:
    where = "the CPU" if cell.cuda == "none" else cell.observed.get("gpu") or "a GPU"
    return f"{where} with torch {cell.observed.get('torch') or cell.torch} and Python {cell.python}"


def entry_of(candidate: Candidate, wheel: Path, base_url: str) -> Entry:
    cell, metadata = candidate.cell, candidate.metadata
    code = (tuple(map(Arch.parse, cell.audit.get(kind, ()))) for kind in ("cubins", "ptx"))
    passed = (each for each in candidate.fit.cells if each.status is Status.PASSED)
    return Entry(
        file=wheel.name,
        sha256=sha256_file(wheel),
        size=wheel.stat().st_size,
        metadata_sha256=hashlib.sha256(repack.encoded(metadata)).hexdigest(),
        requires_python="".join(repack.field(metadata, "Requires-Python")[:1]),
        requires_torch=str(repack.declared_torch(metadata)),
        machine=candidate.platform.machine,
        targets=candidate.fit.targets,
        cell=cell.id,
        status=cell.status.value,
        gpus=tuple(gpu["name"] for gpu in candidate.gpus),
        archs=str(ArchList(*code)),
        tested=tuple(dict.fromkeys(map(_tested, passed))),
        base_url=base_url,
    )


def _observed(cell: CellResult, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: cell.observed[key] for key in keys if key in cell.observed}


def record_of(candidate: Candidate, entry: Entry) -> dict[str, Any]:
    cell, build = candidate.cell, candidate.build
    origin = build.run.origins.get(cell.extension)
    return {
        "file": entry.file,
        "sha256": entry.sha256,
        "built_as": {"file": build.wheel.name, "sha256": sha256_file(build.wheel)},
        "requires_torch": entry.requires_torch,
        **(asdict(origin) if origin else {"commit": None, "dirty": None}),
        "source": cell.source,
        "lock": build.run.lock,
        "extmatrix": build.run.version,
        "started": build.run.started,
        "backend": build.run.backend,
        "tools": _observed(cell, _TOOLS),
        "packages": dict(sorted(cell.packages.items())),
        "gpus": candidate.gpus,
        "cells": [
            {
                "id": each.id,
                "status": each.status.value,
                **_observed(each, _OF_A_CELL),
                "tests": {test.name: test.outcome for test in each.tests},
            }
            for each in sorted((*build.accepted, *build.others), key=lambda each: each.id)
        ],
    }
