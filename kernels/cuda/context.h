#ifndef LIMBER_KERNELS_CUDA_CONTEXT_H_
#define LIMBER_KERNELS_CUDA_CONTEXT_H_

#include <memory>
#include <string>

#include "kernels/cuda/api.h"
#include "support/forks.h"

namespace limber::kernels::cuda {

// A hold on the primary context of the first visible GPU, which other libraries in the process use
// too. Its methods leave the calling thread's own context as they found it.
class Context : public std::enable_shared_from_this<Context> {
 public:
  static absl::StatusOr<std::shared_ptr<const Context>> Open();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Driver& driver() const { return driver_; }

  absl::StatusOr<int> Attribute(int which) const;

  // Most calls of the driver must come between these two.
  absl::Status Push() const;
  absl::Status Pop() const;
  absl::Status While(absl::FunctionRef<absl::Status()> calls) const;

  // What these give keeps the context alive.
  absl::StatusOr<std::shared_ptr<char>> Allocate(size_t bytes) const;
  // Host memory that never moves, and that kernels can address as the host does.
  absl::StatusOr<std::shared_ptr<char>> AllocatePinned(size_t bytes) const;
  absl::StatusOr<std::shared_ptr<OpaqueModule>> LoadModule(const std::string& ptx) const;

  absl::StatusOr<FunctionHandle> FindFunction(ModuleHandle module, const std::string& name) const;

 private:
  Context(const Driver& driver, int device, ContextHandle handle)
      : driver_(driver), device_(device), handle_(handle) {}

  template <typename T, typename Release>
  std::shared_ptr<T> Owned(T* resource, Release release) const;

  Driver driver_;
  int device_;
  ContextHandle handle_;
  int generation_ = ForkGeneration();
};

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_CONTEXT_H_
