# Four published extensions, unmodified, on an old and a new torch. docs/reference/published.md has the results.
extensions:
  torchsort:
    pypi: torchsort==0.1.10
    test: checks/test_sort.py # its own tests need a package that is only on GitHub
  torch-spline-conv:
    pypi: torch-spline-conv==1.2.2
    test: checks/test_spline.py # the sdist has no tests
    env: {FORCE_ONLY_CUDA: "1"} # else it compiles CUDA only when it sees a GPU
  torch-scatter:
    pypi: torch-scatter==2.1.2
    test: checks/test_scatter.py
    env: {FORCE_ONLY_CUDA: "1"}
  torchdtw:
    pypi: torchdtw==0.4.2
defaults: {python: 3.12, compiler: gcc-13, arch: "9.0"}
matrix:
  - {torch: 2.11, cuda: 13.0}
  - {torch: 2.16, cuda: 13.2}
expect:
  - extension: torch-spline-conv
    torch: ">=2.16"
    cause: torch-api-removed
    reason: it builds, but its import uses torch.jit.script
