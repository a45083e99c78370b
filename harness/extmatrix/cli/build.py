"""extmatrix build"""

from functools import partial

from extmatrix.cli import options, running
from extmatrix.environments.backends import Settings
from extmatrix.run.coordinator import RunOptions


def command(
    file: options.FileOption = options.DEFAULT_FILE,
    tier: options.TierOption = None,
    glob: options.GlobOption = None,
    shard: options.ShardOption = None,
    cover: options.CoverOption = False,
    source: options.SourceOption = None,
    out: running.OutOption = None,
    backend: running.BackendOption = options.Backend.LOCAL,
    engine: running.EngineOption = running.Engine.THREADS,
    force: running.ForceOption = False,
    resume: running.ResumeOption = False,
    no_cache: running.NoCacheOption = False,
    verify_reproducible: running.ReproducibleOption = False,
    jobs: running.JobsOption = None,
    base_image: running.BaseImageOption = None,
    registry: running.RegistryOption = None,
    memory: running.MemoryOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """The CPU half of `run`: build, audit and load, and leave bundles for `test`."""
    matrix, plan = options.load_plan(file, tier, glob, shard, cover, source)
    settings = Settings(
        backend=backend.value,
        force=force,
        compile_cache=not (no_cache or verify_reproducible),
        verify_reproducible=verify_reproducible,
        jobs=jobs,
        base_image=base_image,
        registry=registry,
        memory=memory,
    )
    chosen = partial(
        RunOptions,
        settings=settings,
        engine=engine.value,
        build_only=True,
        lock="scratch" if source else "file",
        flags=running.rerun_flags(file, settings, source),
    )
    running.start(matrix, plan, chosen, out, resume, False, as_json)
