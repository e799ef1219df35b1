#include "kernels/cuda/context.h"

#include <algorithm>

#include "support/status.h"

namespace limber::kernels::cuda {

absl::StatusOr<std::shared_ptr<const Context>> Context::Open() {
  ASSIGN_OR_RETURN(const Driver driver, LoadDriver());
  const int started = driver.cuInit(0);
  if (started == kDriverNoDevice) {
    return absl::UnavailableError(
        "the model is compiled for CUDA, but the driver finds no GPU\n  hint: see nvidia-smi and "
        "CUDA_VISIBLE_DEVICES, or compile the model with --target cpu");
  }
  RETURN_IF_ERROR(driver.Check(started, "cuInit"));
  int device = 0;
  ContextHandle handle = nullptr;
  RETURN_IF_ERROR(LIMBER_CALL(driver, cuDeviceGet, &device, 0));
  RETURN_IF_ERROR(LIMBER_CALL(driver, cuDevicePrimaryCtxRetain, &handle, device));
  return std::shared_ptr<Context>(new Context(driver, device, handle));
}

// Releases fail only after an earlier call has, or as the process ends, and have nobody to tell.
Context::~Context() {
  if (generation_ != ForkGeneration()) return;
  LIMBER_CALL(driver_, cuDevicePrimaryCtxRelease_v2, device_).IgnoreError();
}

template <typename T, typename Release>
std::shared_ptr<T> Context::Owned(T* resource, Release release) const {
  return {
      resource, [self = shared_from_this(), release](T* owned) {
        self->While([&] { return self->driver_.Check(release(owned), "a release"); }).IgnoreError();
      }};
}

absl::StatusOr<int> Context::Attribute(int which) const {
  int value = 0;
  RETURN_IF_ERROR(LIMBER_CALL(driver_, cuDeviceGetAttribute, &value, which, device_));
  return value;
}

absl::Status Context::Push() const {
  if (generation_ != ForkGeneration()) {
    return absl::FailedPreconditionError(
        "a GPU cannot be used in the child of a fork\n  hint: start a new process, and load the "
        "model there");
  }
  return LIMBER_CALL(driver_, cuCtxPushCurrent_v2, handle_);
}

absl::Status Context::Pop() const {
  ContextHandle popped = nullptr;
  return LIMBER_CALL(driver_, cuCtxPopCurrent_v2, &popped);
}

absl::Status Context::While(absl::FunctionRef<absl::Status()> calls) const {
  RETURN_IF_ERROR(Push());
  absl::Status status = calls();
  status.Update(Pop());
  return status;
}

absl::StatusOr<std::shared_ptr<char>> Context::Allocate(size_t bytes) const {
  char* memory = nullptr;
  RETURN_IF_ERROR(While(
      [&] { return LIMBER_CALL(driver_, cuMemAlloc_v2, &memory, std::max<size_t>(bytes, 1)); }));
  return Owned(memory, driver_.cuMemFree_v2);
}

absl::StatusOr<std::shared_ptr<char>> Context::AllocatePinned(size_t bytes) const {
  void* memory = nullptr;
  RETURN_IF_ERROR(While(
      [&] { return LIMBER_CALL(driver_, cuMemHostAlloc, &memory, bytes, kHostAllocDeviceMap); }));
  return Owned(static_cast<char*>(memory), driver_.cuMemFreeHost);
}

absl::StatusOr<std::shared_ptr<OpaqueModule>> Context::LoadModule(const std::string& ptx) const {
  char log[2048] = {};
  int options[] = {kJitErrorLog, kJitErrorLogBytes};
  // The driver takes a number in place of a pointer.
  void* values[] = {log, reinterpret_cast<void*>(sizeof log - 1)};  // NOLINT(performance-*)
  ModuleHandle module = nullptr;
  const absl::Status status = While([&] {
    return LIMBER_CALL(driver_, cuModuleLoadDataEx, &module, ptx.c_str(), 2, options, values);
  });
  if (status.ok()) return Owned(module, driver_.cuModuleUnload);
  return absl::Status(status.code(), absl::StrCat(status.message(), *log ? "\n  " : "", log));
}

absl::StatusOr<FunctionHandle> Context::FindFunction(ModuleHandle module,
                                                     const std::string& name) const {
  FunctionHandle function = nullptr;
  RETURN_IF_ERROR(While(
      [&] { return LIMBER_CALL(driver_, cuModuleGetFunction, &function, module, name.c_str()); }));
  return function;
}

}  // namespace limber::kernels::cuda
