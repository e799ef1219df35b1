#ifndef LIMBER_TESTS_CUDA_HOST_MODULE_H_
#define LIMBER_TESTS_CUDA_HOST_MODULE_H_

#include <map>
#include <memory>
#include <string>

#include "kernels/cpu/llvm/jit.h"
#include "kernels/cuda/api.h"
#include "tests/cuda/threads.h"

namespace limber::kernels::cuda {

struct OpaqueFunction {
  cuda_double::ThreadFunction run = nullptr;
  int num_arguments = 0;
  bool meets = false;  // Whether it has barriers or shuffles.
  unsigned max_threads = 0;
  int max_dynamic_shared_bytes = 48 << 10;
};

struct OpaqueModule {
  // Emits the LLVM module that the PTX was made from again, and compiles that for the host.
  explicit OpaqueModule(const std::string& ptx);

  std::unique_ptr<cpu::LinkedCode> code;
  std::map<std::string, OpaqueFunction> entries;
};

}  // namespace limber::kernels::cuda

#endif  // LIMBER_TESTS_CUDA_HOST_MODULE_H_
