"""extmatrix run"""

from functools import partial

from extmatrix.cli import options, running
from extmatrix.environments.backends import Settings
from extmatrix.reports.baseline import read_baseline
from extmatrix.reports.compare import parse_threshold
from extmatrix.run.coordinator import RunOptions


def command(
    pytest_args: running.PytestArguments = None,
    file: options.FileOption = options.DEFAULT_FILE,
    tier: options.TierOption = None,
    glob: options.GlobOption = None,
    shard: options.ShardOption = None,
    cover: options.CoverOption = False,
    source: options.SourceOption = None,
    out: running.OutOption = None,
    backend: running.BackendOption = options.Backend.LOCAL,
    engine: running.EngineOption = running.Engine.THREADS,
    require_gpu: running.RequireGpuOption = False,
    force: running.ForceOption = False,
    resume: running.ResumeOption = False,
    failed: running.FailedOption = False,
    no_cache: running.NoCacheOption = False,
    no_timing: running.NoTimingOption = False,
    verify_reproducible: running.ReproducibleOption = False,
    jobs: running.JobsOption = None,
    baseline: running.BaselineOption = None,
    threshold: running.ThresholdOption = "5%",
    base_image: running.BaseImageOption = None,
    registry: running.RegistryOption = None,
    memory: running.MemoryOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Build, audit, load, test and time the cells, and report."""
    matrix, plan = options.load_plan(file, tier, glob, shard, cover, source)
    settings = Settings(
        backend=backend.value,
        force=force,
        compile_cache=not (no_cache or verify_reproducible),
        verify_reproducible=verify_reproducible,
        timing=not (no_timing or (pytest_args and not baseline)),
        pytest_args=running.pytest_arguments(pytest_args),
        jobs=jobs,
        base_image=base_image,
        registry=registry,
        memory=memory,
    )
    chosen = partial(
        RunOptions,
        settings=settings,
        engine=running.engine_for(settings, engine, as_json),
        require_gpu=require_gpu,
        lock="scratch" if source else "file",
        baseline=read_baseline(baseline) if baseline else None,
        threshold=parse_threshold(threshold),
        flags=running.rerun_flags(file, settings, source),
    )
    running.start(matrix, plan, chosen, out, resume, failed, as_json)
