// Fails to compile unless kernels/cuda/api.h agrees with NVIDIA's own headers.

#include <cublas_v2.h>
#include <cuda.h>

#include <array>
#include <type_traits>
#include <utility>

#include "kernels/cuda/api.h"

namespace limber::kernels::cuda {
namespace {

// Integers, enums and pointers of one size are passed alike.
template <typename T>
constexpr std::pair kPassing = {sizeof(T), std::is_floating_point_v<T>};  // NOLINT(*sizeof*)

template <typename Result, typename... Theirs, typename... Ours>
constexpr bool Agree(Result (*)(Theirs...), int (*)(Ours...)) {
  return std::array{kPassing<Result>, kPassing<Theirs>...} ==
         std::array{kPassing<int>, kPassing<Ours>...};
}

#define LIMBER_COMPARE(name, ...) \
  static_assert(                  \
      Agree(static_cast<decltype(&::name)>(nullptr), static_cast<int (*)(__VA_ARGS__)>(nullptr)));
LIMBER_CUDA_DRIVER(LIMBER_COMPARE)
LIMBER_CUBLAS(LIMBER_COMPARE)

static_assert(CUDA_SUCCESS == 0 && CUBLAS_STATUS_SUCCESS == 0);
static_assert(CUBLAS_OP_N == 0 && CUBLAS_OP_T == 1);
static_assert(kDriverOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kDriverNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kDriverGridTooLarge == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
static_assert(kDeviceMultiprocessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kDeviceLaunchesCooperatively == CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
static_assert(kDeviceMaxSharedBytes == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(kFunctionMaxDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kStreamDefault == CU_STREAM_DEFAULT);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kCaptureRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kHostAllocDeviceMap == CU_MEMHOSTALLOC_DEVICEMAP);
static_assert(kJitErrorLog == CU_JIT_ERROR_LOG_BUFFER);
static_assert(kJitErrorLogBytes == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
static_assert(kBlasOutOfMemory == CUBLAS_STATUS_ALLOC_FAILED);
static_assert(kBlasTrueFloat32 == CUBLAS_DEFAULT_MATH);
static_assert(kBlasTf32 == CUBLAS_TF32_TENSOR_OP_MATH);

}  // namespace
}  // namespace limber::kernels::cuda
