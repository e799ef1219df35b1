#include "kernels/routines.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "ir/core/limits.h"
#include "kernels/convolution.h"
#include "kernels/fft.h"
#include "kernels/ranking.h"
#include "kernels/suppression.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::kernels {
namespace {

// Hands out a call's buffers as typed arrays, and remembers if one of them could not be had.
class Operands {
 public:
  explicit Operands(const Launch& launch) : launch_(launch) {}
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;
  ~Operands() {
    for (const auto& [block, bytes] : scratch_) launch_.scratch->Free(block, bytes);
  }

  int64_t Parameter(int index) const { return launch_.parameters[index]; }

  template <typename T>
  T* Buffer(int index, absl::Span<const int64_t> shape) {
    const bool aligned = reinterpret_cast<uintptr_t>(launch_.buffers[index]) % alignof(T) == 0;
    const bool sane =
        std::ranges::all_of(shape, [](int64_t size) { return size <= kMaxTensorBytes; });
    if (!aligned || !sane ||
        CheckedProduct(shape, sizeof(T)).value_or(INT64_MAX) > launch_.buffer_bytes[index]) {
      outcome_ = Outcome::kOutOfBounds;
    }
    return reinterpret_cast<T*>(launch_.buffers[index]);
  }

  // After the buffers.
  template <typename T>
  T* Scratch(absl::Span<const int64_t> shape) {
    if (failed()) return nullptr;
    const int64_t bytes = CheckedProduct(shape, sizeof(T)).value_or(INT64_MAX);
    void* block = bytes <= kMaxTensorBytes ? launch_.scratch->Allocate(bytes) : nullptr;
    if (block == nullptr) {
      outcome_ = Outcome::kOutOfMemory;
    } else {
      scratch_.emplace_back(block, bytes);
    }
    return static_cast<T*>(block);
  }

  // Leaves the call to code that makes its own checks.
  void HandTo(Outcome (*run)(const Launch&)) { outcome_ = run(launch_); }

  void Refuse() { outcome_ = Outcome::kOutOfBounds; }
  bool failed() const { return outcome_ != Outcome::kDone; }
  Outcome outcome() const { return outcome_; }

 private:
  const Launch& launch_;
  Outcome outcome_ = Outcome::kDone;
  absl::InlinedVector<std::pair<void*, int64_t>, 2> scratch_;  // Blocks and their bytes.
};

// Puts the indices of the first k elements in `best`, for 0 < k <= x.size().
template <typename T>
void RankFirst(absl::Span<const T> x, bool largest_first, int64_t k, int64_t* best,
               typename Ranking<T>::Entry* scratch) {
  Ranking<T> ranking(x, largest_first, scratch);
  for (int64_t found = 0; found < k;) {
    for (const auto& entry : ranking.Next(k - found).subspan(0, k - found))
      best[found++] = static_cast<int64_t>(entry.index);
  }
}

template <typename T>
void TopK(Operands& operands) {
  const int64_t rows = operands.Parameter(0);
  const int64_t n = operands.Parameter(1);
  const int64_t k = std::min(operands.Parameter(2), n);
  T* values = operands.Buffer<T>(0, {rows, k});
  auto* indices = operands.Buffer<int64_t>(1, {rows, k});
  const T* x = operands.Buffer<T>(2, {rows, n});
  if (rows == 0 || k == 0) return;
  const bool is_few =
      k <= std::max<int64_t>(16, n / 256) || std::cmp_greater(n, Ranking<T>::kMaxSize);
  auto* best = operands.Scratch<int64_t>({k});
  auto* entries = is_few ? nullptr : operands.Scratch<typename Ranking<T>::Entry>({2, n});
  if (operands.failed()) return;
  const bool largest_first = operands.Parameter(3) != 0;
  for (int64_t row = 0; row < rows; ++row, x += n) {
    const absl::Span<const T> elements(x, n);
    is_few ? SelectFew(elements, largest_first, k, best)
           : RankFirst(elements, largest_first, k, best, entries);
    for (int64_t i = 0; i < k; ++i) {
      *values++ = x[best[i]];
      *indices++ = best[i];
    }
  }
}

template <bool kMultiplies, typename T>
T Combine(T a, T b) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<T>(kMultiplies ? WrappingMul(a, b) : WrappingAdd(a, b));
  return kMultiplies ? a * b : a + b;
}

// Along the rows of x[n, inner].
template <bool kMultiplies, typename T>
void Accumulate(const T* x, int64_t n, int64_t inner, T* y) {
  if (inner == 1) {
    std::partial_sum(x, x + n, y, [](T a, T b) { return Combine<kMultiplies>(a, b); });
    return;
  }
  for (int64_t i = 0; i < inner; ++i) y[i] = x[i];
  for (int64_t row = inner; row < n * inner; row += inner) {
    for (int64_t i = row; i < row + inner; ++i) y[i] = Combine<kMultiplies>(y[i - inner], x[i]);
  }
}

template <typename T>
void Cumulative(Operands& operands) {
  const int64_t shape[] = {operands.Parameter(0), operands.Parameter(1), operands.Parameter(2)};
  T* y = operands.Buffer<T>(0, shape);
  const T* x = operands.Buffer<T>(1, shape);
  if (operands.failed() || CheckedProduct(shape) == 0) return;
  const auto [outer, n, inner] = shape;
  const auto accumulate = operands.Parameter(3) ? Accumulate<true, T> : Accumulate<false, T>;
  for (int64_t slab = 0; slab < outer; ++slab, x += n * inner, y += n * inner)
    accumulate(x, n, inner, y);
}

template <typename T>
void SortRows(Operands& operands) {
  const int64_t rows = operands.Parameter(0);
  const int64_t n = operands.Parameter(1);
  auto* result = operands.Buffer<int64_t>(0, {rows});
  const T* x = operands.Buffer<T>(1, {rows, n});
  if (n == 1 && std::cmp_less_equal(rows, Ranking<T>::kMaxSize)) {
    auto* entries = operands.Scratch<typename Ranking<T>::Entry>({2, rows});
    if (operands.failed()) return;
    return RankFirst(absl::MakeSpan(x, rows), false, rows, result, entries);
  }
  auto* order = operands.Scratch<int64_t>({rows});
  if (operands.failed()) return;
  std::iota(order, order + rows, 0);
  std::sort(order, order + rows, [&](int64_t i, int64_t j) {
    for (int64_t c = 0; c < n; ++c) {
      if (Before(x[i * n + c], x[j * n + c])) return true;
      if (Before(x[j * n + c], x[i * n + c])) return false;
    }
    return i < j;
  });
  std::copy_n(order, rows, result);
}

// Gaussian elimination with partial pivoting, which destroys `m`.
double Eliminate(double* m, int64_t n) {
  double determinant = 1;
  for (int64_t c = 0; c < n && determinant != 0; ++c) {
    int64_t pivot = c;
    for (int64_t r = c + 1; r < n; ++r) {
      if (std::abs(m[r * n + c]) > std::abs(m[pivot * n + c])) pivot = r;
    }
    if (pivot != c) std::swap_ranges(m + c * n, m + c * n + n, m + pivot * n);
    determinant *= pivot != c ? -m[c * n + c] : m[c * n + c];
    for (int64_t r = c + 1; r < n && determinant != 0; ++r) {
      const double factor = m[r * n + c] / m[c * n + c];
      for (int64_t j = c; j < n; ++j) m[r * n + j] -= factor * m[c * n + j];
    }
  }
  return determinant;
}

template <typename T>
void Determinant(Operands& operands) {
  const int64_t batch = operands.Parameter(0);
  const int64_t n = operands.Parameter(1);
  T* y = operands.Buffer<T>(0, {batch});
  const T* x = operands.Buffer<T>(1, {batch, n, n});
  if (batch == 0) return;
  auto* copy = operands.Scratch<double>({n, n});
  if (operands.failed()) return;
  for (int64_t b = 0; b < batch; ++b) {
    std::copy_n(x + b * n * n, n * n, copy);
    y[b] = static_cast<T>(Eliminate(copy, n));
  }
}

void SuppressOverlaps(Operands& operands) {
  const int64_t batch = operands.Parameter(0);
  const int64_t classes = operands.Parameter(1);
  const int64_t n = operands.Parameter(2);
  const int64_t limit = operands.Parameter(3);
  auto* chosen = operands.Buffer<int64_t>(0, {batch, classes, limit, 3});
  auto* count = operands.Buffer<int64_t>(1, {1});
  const auto* corners = operands.Buffer<float>(2, {batch, n, 4});
  const auto* scores = operands.Buffer<float>(3, {batch, classes, n});
  const auto* thresholds = operands.Buffer<float>(4, {2});
  if (std::cmp_greater(n, Ranking<float>::kMaxSize)) return operands.Refuse();
  const int64_t most = std::min(limit, n);
  auto* entries = operands.Scratch<Ranking<float>::Entry>({2, n});
  auto* fields = operands.Scratch<float>({most, DistinctBoxes::kFloatsPerBox});
  if (operands.failed()) return;
  int64_t total = 0;
  for (int64_t group = 0; most > 0 && group < batch * classes; ++group, scores += n) {
    const float* boxes = corners + group / classes * n * 4;
    Ranking<float> ranking(absl::MakeSpan(scores, n), true, entries);
    ranking.Restrict(std::numeric_limits<float>::infinity(), thresholds[1]);
    DistinctBoxes kept(thresholds[0], most, fields);
    while (kept.room() > 0) {
      const auto candidates = ranking.Next(2 * kept.room());
      if (candidates.empty()) break;
      for (const auto& candidate : candidates) {
        const int64_t box = candidate.index;
        if (kept.room() == 0 || !kept.Add(boxes + 4 * box)) continue;
        std::ranges::copy(std::array{group / classes, group % classes, box}, chosen + 3 * total++);
      }
    }
  }
  *count = total;
}

template <typename T>
void Fourier(Operands& in) {
  const FourierShape shape = {in.Parameter(0), in.Parameter(1), in.Parameter(2),
                              in.Parameter(3), in.Parameter(4), in.Parameter(5) != 0};
  T* spectra = in.Buffer<T>(0, {shape.rows, shape.bins, 2});
  const T* x = in.Buffer<T>(1, {shape.rows, shape.samples, shape.parts});
  if (in.failed() || shape.rows == 0 || shape.bins == 0) return;
  if (shape.bins > shape.length || shape.samples > shape.length || shape.parts < 1)
    return in.Refuse();
  T* scratch =
      in.Scratch<T>({shape.length > kMaxTensorBytes ? shape.length : FourierScratch(shape)});
  if (!in.failed()) FourierTransform(shape, x, spectra, scratch);
}

void Convolution(Operands& operands) { operands.HandTo(RunConvolution); }

using Implementation = void (*)(Operands&);

template <typename T>
Implementation ImplementationFor(Routine routine) {
  switch (routine) {
    case Routine::kTopK: return TopK<T>;
    case Routine::kCumulative: return Cumulative<T>;
    case Routine::kSortRows: return SortRows<T>;
    case Routine::kDeterminant:
      if constexpr (std::is_floating_point_v<T>) return Determinant<T>;
      return nullptr;
    case Routine::kFourier:
      if constexpr (std::is_floating_point_v<T>) return Fourier<T>;
      return nullptr;
    case Routine::kSuppressOverlaps: return std::is_same_v<T, float> ? SuppressOverlaps : nullptr;
    case Routine::kConvolution: return std::is_same_v<T, float> ? Convolution : nullptr;
  }
  return nullptr;
}

// Callers widen other element types to one of these.
Implementation ImplementationFor(const Kernel& kernel) {
  switch (kernel.buffers.back()) {
    case DType::kF32: return ImplementationFor<float>(*kernel.routine);
    case DType::kF64: return ImplementationFor<double>(*kernel.routine);
    case DType::kI64: return ImplementationFor<int64_t>(*kernel.routine);
    case DType::kU64: return ImplementationFor<uint64_t>(*kernel.routine);
    default: return nullptr;
  }
}

class RoutineKernel : public LoadedKernel {
 public:
  explicit RoutineKernel(Implementation implementation) : implementation_(implementation) {}

  Outcome Run(const Launch& launch) const override {
    Operands operands(launch);
    implementation_(operands);
    return operands.outcome();
  }

 private:
  Implementation implementation_;
};

}  // namespace

bool FitsRoutine(const Kernel& kernel) {
  if (ImplementationFor(kernel) == nullptr) return false;
  const RoutineInfo& info = InfoOf(*kernel.routine);
  return kernel.num_outputs == info.outputs &&
         Count(kernel.buffers) == info.outputs + info.inputs &&
         kernel.num_parameters == info.parameters;
}

std::unique_ptr<LoadedKernel> LoadRoutine(const Kernel& kernel) {
  return std::make_unique<RoutineKernel>(ImplementationFor(kernel));
}

}  // namespace limber::kernels
