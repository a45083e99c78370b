#include <ATen/core/Tensor.h>
#include <torch/headeronly/util/Exception.h>
#include <torch/library.h>

at::Tensor twice(const at::Tensor &x) {
  STD_TORCH_CHECK(x.is_floating_point(), "twice takes floating-point numbers");
  return x.mul(2);
}

TORCH_LIBRARY(twice, library) { library.def("twice", twice); }
