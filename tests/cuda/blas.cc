#include "support/status.h"
#include "tests/cuda/device.h"
#include "tests/cuda/double.h"

namespace limber::kernels::cuda {

struct OpaqueBlas {
  StreamHandle stream = nullptr;
  int math_mode = kBlasTrueFloat32;
};

}  // namespace limber::kernels::cuda

namespace limber::cuda_double {
namespace {

// A batch of column-major matrices, as they are after any transposition.
class Matrices {
 public:
  Matrices(const char* address, bool transposed, int64_t rows, int64_t columns, int64_t leading,
           int64_t stride, int64_t batch)
      : row_step_(transposed ? leading : 1),
        column_step_(transposed ? 1 : leading),
        stride_(stride) {
    LIMBER_CHECK(leading >= (transposed ? columns : rows) && stride >= 0);
    const int64_t last =
        (batch - 1) * stride + (rows - 1) * row_step_ + (columns - 1) * column_step_;
    data_ = reinterpret_cast<float*>(TheMemory().Resolve(address, 4 * (last + 1)));
  }

  float& At(int64_t item, int64_t row, int64_t column) const {
    return data_[item * stride_ + row * row_step_ + column * column_step_];
  }

 private:
  int64_t row_step_;
  int64_t column_step_;
  int64_t stride_;
  float* data_;
};

}  // namespace

extern "C" {

#define LIMBER_DECLARE(name, ...) int name(__VA_ARGS__);
LIMBER_CUBLAS(LIMBER_DECLARE)

int cublasCreate_v2(BlasHandle* handle) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  *handle = new OpaqueBlas;
  return 0;
}

int cublasDestroy_v2(BlasHandle handle) {
  const Call call;
  delete handle;
  return 0;
}

int cublasSetStream_v2(BlasHandle handle, StreamHandle stream) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  handle->stream = stream;
  return 0;
}

int cublasSetMathMode(BlasHandle handle, int mode) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  handle->math_mode = mode;
  return 0;
}

int cublasSgemmStridedBatched(BlasHandle handle, int transa, int transb, int m, int n, int k,
                              const float* alpha, const char* a, int lda, long long stride_a,
                              const char* b, int ldb, long long stride_b, const float* beta,
                              char* c, int ldc, long long stride_c, int batch) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  LIMBER_CHECK(handle->stream != nullptr && m > 0 && n > 0 && k > 0 && batch > 0);
  const Matrices left(a, transa != 0, m, k, lda, stride_a, batch);
  const Matrices right(b, transb != 0, k, n, ldb, stride_b, batch);
  const Matrices out(c, false, m, n, ldc, stride_c, batch);
  handle->stream->queue.emplace_back([=, scale = *alpha, kept = *beta, mode = handle->math_mode] {
    ++::cuda_double()->gemms;
    ::cuda_double()->tf32_gemms += mode == kBlasTf32;
    for (int64_t element = 0; element < int64_t{batch} * m * n; ++element) {
      const int64_t i = element % m;
      const int64_t j = element / m % n;
      const int64_t item = element / m / n;
      double sum = 0;
      for (int64_t l = 0; l < k; ++l) sum += double{left.At(item, i, l)} * right.At(item, l, j);
      float& result = out.At(item, i, j);
      result = static_cast<float>(scale * sum) + (kept == 0 ? 0 : kept * result);
    }
  });
  return 0;
}

}  // extern "C"

}  // namespace limber::cuda_double
