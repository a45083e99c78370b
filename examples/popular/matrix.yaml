# Fifteen published extensions, unmodified. docs/reference/published.md has the results.
# Each `env`, `assume_gpu` and `kernels` is as `extmatrix init --probe` wrote it for that sdist.
# A file under checks/ stands in where an sdist has no tests, or they need data that it lacks.
extensions:
  chamferdist:
    pypi: chamferdist==1.0.3
    env: {FORCE_CUDA: "1"}
    test: checks/test_chamfer.py
  compressai:
    pypi: compressai==1.2.8
    kernels: false
    test: checks/test_range_coder.py
  diso:
    pypi: diso==0.1.4
    env: {FORCE_CUDA: "1"}
    test: checks/test_surface.py
  fast-hadamard-transform:
    pypi: fast-hadamard-transform==1.1.0
    env: {FAST_HADAMARD_TRANSFORM_FORCE_BUILD: "TRUE"}
  grouped-gemm:
    pypi: grouped-gemm==0.3.0
    requires: [absl-py]
    test: grouped_gemm/ops_test.py
  gsplat:
    pypi: gsplat==1.5.3
    test: checks/test_splat.py
  inplace-abn:
    pypi: inplace-abn==1.1.0
    test: checks/test_abn.py
  nerfacc:
    pypi: nerfacc==0.5.3
    requires: [tqdm]
  pytorch-fast-transformers:
    pypi: pytorch-fast-transformers==0.4.0
  sam2:
    pypi: sam2==1.1.0
    test: checks/test_components.py
  torch-cluster:
    pypi: torch-cluster==1.6.3
    env: {FORCE_CUDA: "1"}
    test: checks/test_cluster.py
  torch-discounted-cumsum:
    pypi: torch-discounted-cumsum==1.1.0
    test: checks/test_cumsum.py
  torch-harmonics:
    pypi: torch-harmonics==0.8.0
    env: {FORCE_CUDA_EXTENSION: "1"}
    test: checks/test_disco.py
  torch-sparse:
    pypi: torch-sparse==0.6.18
    env: {FORCE_CUDA: "1"}
    requires: [torch-scatter] # imported, but not declared
    test: checks/test_sparse.py
  warp-rnnt:
    pypi: warp-rnnt==0.7.0
    assume_gpu: true
    test: warp_rnnt/test.py
matrix:
  - {torch: 2.11, cuda: 13.0, python: 3.12, compiler: gcc-13, arch: "9.0"}
