// The parts of the CUDA driver and of cuBLAS that Limber calls. Both are loaded at run time, so
// Limber builds and starts without them. tests/cuda/abi_check.cc compares this with their headers.

#ifndef LIMBER_KERNELS_CUDA_API_H_
#define LIMBER_KERNELS_CUDA_API_H_

#include <cstddef>

#include "absl/status/statusor.h"

namespace limber::kernels::cuda {

using ContextHandle = struct OpaqueContext*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using StreamHandle = struct OpaqueStream*;
using GraphHandle = struct OpaqueGraph*;
using GraphExecHandle = struct OpaqueGraphExec*;
using BlasHandle = struct OpaqueBlas*;

// Each returns an int that is 0 for success. A char* is a device address.
// clang-format off
#define LIMBER_CUDA_DRIVER(X)                                                                      \
  X(cuGetErrorString, int, const char**)                                                           \
  X(cuDriverGetVersion, int*)                                                                      \
  X(cuInit, unsigned)                                                                              \
  X(cuDeviceGet, int*, int)                                                                        \
  X(cuDeviceGetAttribute, int*, int, int)                                                          \
  X(cuDevicePrimaryCtxRetain, ContextHandle*, int)                                                 \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                             \
  X(cuCtxPushCurrent_v2, ContextHandle)                                                            \
  X(cuCtxPopCurrent_v2, ContextHandle*)                                                            \
  X(cuModuleLoadDataEx, ModuleHandle*, const void*, unsigned, int*, void**)                        \
  X(cuModuleUnload, ModuleHandle)                                                                  \
  X(cuModuleGetFunction, FunctionHandle*, ModuleHandle, const char*)                               \
  X(cuFuncSetAttribute, FunctionHandle, int, int)                                                  \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, FunctionHandle, int, size_t)                \
  X(cuMemAlloc_v2, char**, size_t)                                                                 \
  X(cuMemFree_v2, char*)                                                                           \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                                      \
  X(cuMemFreeHost, void*)                                                                          \
  X(cuMemcpyHtoDAsync_v2, char*, const void*, size_t, StreamHandle)                                \
  X(cuMemcpyDtoHAsync_v2, void*, const char*, size_t, StreamHandle)                                \
  X(cuMemcpyDtoDAsync_v2, char*, const char*, size_t, StreamHandle)                                \
  X(cuStreamCreate, StreamHandle*, unsigned)                                                       \
  X(cuStreamSynchronize, StreamHandle)                                                             \
  X(cuStreamDestroy_v2, StreamHandle)                                                              \
  X(cuStreamBeginCapture_v2, StreamHandle, int)                                                    \
  X(cuStreamEndCapture, StreamHandle, GraphHandle*)                                                \
  X(cuGraphInstantiateWithFlags, GraphExecHandle*, GraphHandle, unsigned long long)                \
  X(cuGraphDestroy, GraphHandle)                                                                   \
  X(cuGraphLaunch, GraphExecHandle, StreamHandle)                                                  \
  X(cuGraphExecDestroy, GraphExecHandle)                                                           \
  X(cuLaunchCooperativeKernel, FunctionHandle, unsigned, unsigned, unsigned, unsigned, unsigned,   \
    unsigned, unsigned, StreamHandle, void**)                                                      \
  X(cuLaunchKernel, FunctionHandle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,    \
    unsigned, StreamHandle, void**, void**)

#define LIMBER_CUBLAS(X)                                                                           \
  X(cublasCreate_v2, BlasHandle*)                                                                  \
  X(cublasDestroy_v2, BlasHandle)                                                                  \
  X(cublasSetStream_v2, BlasHandle, StreamHandle)                                                  \
  X(cublasSetMathMode, BlasHandle, int)                                                            \
  X(cublasSgemmStridedBatched, BlasHandle, int, int, int, int, int, const float*,                  \
    const char*, int, long long, const char*, int, long long, const float*, char*, int, long long, \
    int)
// clang-format on

inline constexpr int kDriverOutOfMemory = 2;
inline constexpr int kDriverNoDevice = 100;
inline constexpr int kDriverGridTooLarge = 720;
inline constexpr int kDeviceMultiprocessors = 16;
inline constexpr int kDeviceLaunchesCooperatively = 95;
inline constexpr int kDeviceMaxSharedBytes = 97;
inline constexpr int kFunctionMaxDynamicSharedBytes = 8;
// Such a stream starts after earlier work on the default stream, where callers make their tensors.
inline constexpr unsigned kStreamDefault = 0;
inline constexpr unsigned kStreamNonBlocking = 1;
// A capture that forbids no call, in this thread or another.
inline constexpr int kCaptureRelaxed = 2;
inline constexpr unsigned kHostAllocDeviceMap = 2;
inline constexpr int kJitErrorLog = 5;
inline constexpr int kJitErrorLogBytes = 6;
inline constexpr int kBlasOutOfMemory = 3;
inline constexpr int kBlasTrueFloat32 = 0;
inline constexpr int kBlasTf32 = 3;

#define LIMBER_POINTER(name, ...) int (*name)(__VA_ARGS__);
struct Driver {
  // A status that names the call and the driver's reason, unless the result is success.
  absl::Status Check(int result, const char* call) const;

  LIMBER_CUDA_DRIVER(LIMBER_POINTER)
};
struct Blas {
  static absl::Status Check(int result, const char* call);

  LIMBER_CUBLAS(LIMBER_POINTER)
};
#undef LIMBER_POINTER

// Calls a function of either library, and gives a status.
#define LIMBER_CALL(library, name, ...) (library).Check((library).name(__VA_ARGS__), #name)

// The libraries stay loaded for the life of the process.
absl::StatusOr<Driver> LoadDriver();
absl::StatusOr<Blas> LoadBlas(const Driver& driver);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_API_H_
