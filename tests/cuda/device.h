// The state behind the double's entry points. Callers hold its lock.

#ifndef LIMBER_TESTS_CUDA_DEVICE_H_
#define LIMBER_TESTS_CUDA_DEVICE_H_

#include <map>
#include <mutex>

#include "tests/cuda/handles.h"

namespace limber::cuda_double {

using namespace kernels::cuda;  // NOLINT(google-build-using-namespace)

inline constexpr int kInjectedFailure = 999;

// No host address has this bit, and each device address does. A kernel clears it as it uses one.
inline constexpr uintptr_t kDeviceBit = uintptr_t{1} << 52;

class Memory {
 public:
  // Null if the device is full.
  char* Allocate(size_t bytes);
  void Free(char* address);
  void* AllocatePinned(size_t bytes);
  void FreePinned(void* memory);

  // Where a range of one allocation really lies.
  char* Resolve(const char* address, size_t bytes) const;
  bool IsPinned(const void* memory, size_t bytes) const;

 private:
  std::map<const char*, size_t> blocks_;  // By their real addresses.
  std::map<const char*, size_t> pinned_;
  size_t in_use_ = 0;
};
Memory& TheMemory();

// Opens each entry point: takes the lock, and insists on a current context.
class Call {
 public:
  Call();
  bool IsDoomed() const;

 private:
  std::lock_guard<std::mutex> lock_;
};

// The depth of the calling thread's stack of contexts.
int& PushedContexts();

}  // namespace limber::cuda_double

#endif  // LIMBER_TESTS_CUDA_DEVICE_H_
