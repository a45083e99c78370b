# Small published extensions, unmodified, for benchmarks/forecast.py. Each is only built and imported.
extensions:
  torchsort: {pypi: torchsort==0.1.10, kernels: false, test: []}
  torch-discounted-cumsum: {pypi: torch-discounted-cumsum==1.1.0, kernels: false, test: []}
  torchlpc: {pypi: torchlpc==0.7.2, kernels: false, test: []}
  dbscan-torch: {pypi: dbscan-torch==0.2.0, kernels: false, test: []}
  torchdtw: {pypi: torchdtw==0.4.2, test: []}
  warp-rnnt: {pypi: warp-rnnt==0.7.0, assume_gpu: true, test: []}
  torch-edit-distance: {pypi: torch-edit-distance==0.4.0, test: []}
  lanms-pytorch:
    pypi: lanms-pytorch==1.0.3
    kernels: false
    requires: ["cmake<4"]
    test: []
defaults: {python: 3.12, compiler: gcc-13, arch: "9.0"}
matrix:
  - extension: [torchsort, torch-discounted-cumsum, torchlpc, dbscan-torch]
    torch: [2.11, 2.5, 2.6, 2.14, 2.16]
    cuda: none
  - extension: [torchdtw, warp-rnnt, torch-edit-distance, lanms-pytorch]
    torch: [2.11, 2.5, 2.6, 2.14, 2.16]
