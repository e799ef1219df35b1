// What the double's streams and graphs are: work that has yet to be done.

#ifndef LIMBER_TESTS_CUDA_HANDLES_H_
#define LIMBER_TESTS_CUDA_HANDLES_H_

#include <functional>
#include <vector>

#include "kernels/cuda/api.h"

namespace limber::kernels::cuda {

struct OpaqueStream {
  std::vector<std::function<void()>> queue;
  bool waits_for_default = true;
  bool is_capturing = false;
};

struct OpaqueGraph {
  std::vector<std::function<void()>> work;
};
struct OpaqueGraphExec : OpaqueGraph {};

}  // namespace limber::kernels::cuda

#endif  // LIMBER_TESTS_CUDA_HANDLES_H_
