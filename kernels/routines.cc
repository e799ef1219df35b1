#include "kernels/routines.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>
#include <optional>

#include "ir/core/limits.h"
#include "kernels/convolution.h"
#include "kissfft/kissfft.hh"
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
    if (scratch_ != nullptr) launch_.scratch->Free(scratch_, scratch_bytes_);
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

  // Once for each call, after its buffers.
  template <typename T>
  T* Scratch(absl::Span<const int64_t> shape) {
    if (failed()) return nullptr;
    scratch_bytes_ = CheckedProduct(shape, sizeof(T)).value_or(INT64_MAX);
    if (scratch_bytes_ <= kMaxTensorBytes) scratch_ = launch_.scratch->Allocate(scratch_bytes_);
    if (scratch_ == nullptr) outcome_ = Outcome::kOutOfMemory;
    return static_cast<T*>(scratch_);
  }

  // Leaves the call to code that makes its own checks.
  void HandTo(Outcome (*run)(const Launch&)) { outcome_ = run(launch_); }

  void Refuse() { outcome_ = Outcome::kOutOfBounds; }
  bool failed() const { return outcome_ != Outcome::kDone; }
  Outcome outcome() const { return outcome_; }

 private:
  const Launch& launch_;
  Outcome outcome_ = Outcome::kDone;
  void* scratch_ = nullptr;
  int64_t scratch_bytes_ = 0;
};

// A strict weak order in which NaN is the largest value.
template <typename T>
bool Before(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

constexpr int64_t kRun = 32;

// A value that at least k of the elements reach, and seldom many more: the kth best of the winners
// at each place of a run. Nothing if they are too few, or if one is NaN.
template <typename T, bool kLargest>
std::optional<T> LeastOfTop(const T* x, int64_t n, int64_t k) {
  if (k > kRun / 2 || n < 4 * kRun) return std::nullopt;
  const auto is_better = [](T a, T b) { return kLargest ? a > b : a < b; };
  T winners[kRun];
  std::copy_n(x, kRun, winners);
  for (int64_t start = kRun; start + kRun <= n; start += kRun) {
#pragma clang loop unroll(full)
    for (int64_t i = 0; i < kRun; ++i)
      winners[i] = is_better(winners[i], x[start + i]) ? winners[i] : x[start + i];
  }
  T bar = winners[0];
  int most_better = -1;
  for (const T winner : winners) {
    if (std::isnan(winner)) return std::nullopt;
    int better = 0;
    for (const T other : winners) better += is_better(other, winner);
    const bool is_nearer = better < k && better > most_better;
    bar = is_nearer ? winner : bar;
    most_better = is_nearer ? better : most_better;
  }
  return bar;
}

// Puts the indices of the best k in `best`, in order.
template <typename T, bool kLargest>
void SelectTop(const T* x, int64_t n, int64_t k, int64_t* best) {
  const auto beats = [](T a, T b) { return kLargest ? Before(b, a) : Before(a, b); };
  const auto ranks_higher = [&](int64_t i, int64_t j) {
    return beats(x[i], x[j]) || (i < j && !beats(x[j], x[i]));
  };
  // `best` is a heap with the worst on top, and only what is no worse than `bar` may enter it.
  int64_t size = 0;
  const auto offer = [&](int64_t i) {
    if (size == k) {
      if (!beats(x[i], x[best[0]])) return;
      std::pop_heap(best, best + size--, ranks_higher);
    }
    best[size++] = i;
    std::push_heap(best, best + size, ranks_higher);
  };
  std::optional<T> bar = LeastOfTop<T, kLargest>(x, n, k);
  const auto may_enter = [&](T a) { return kLargest ? !(a < *bar) : !(a > *bar); };
  for (int64_t start = 0; start < n; start += kRun) {
    if (!bar || start + kRun > n) {
      for (int64_t i = start; i < std::min(n, start + kRun); ++i) offer(i);
    } else {
      // Most runs hold nothing good enough, which this finds with a few vector instructions.
      int candidates = 0;
      for (int64_t i = 0; i < kRun; ++i) candidates += may_enter(x[start + i]);
      if (candidates == 0) continue;
      for (int64_t i = start; candidates > 0; ++i) {
        if (!may_enter(x[i])) continue;
        offer(i);
        --candidates;
      }
    }
    if (size == k) bar = x[best[0]];
  }
  std::sort_heap(best, best + k, ranks_higher);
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
  auto* best = operands.Scratch<int64_t>({k});
  if (operands.failed()) return;
  for (int64_t row = 0; row < rows; ++row, x += n) {
    (operands.Parameter(3) ? SelectTop<T, true> : SelectTop<T, false>)(x, n, k, best);
    for (int64_t i = 0; i < k; ++i) {
      *values++ = x[best[i]];
      *indices++ = best[i];
    }
  }
}

template <typename T>
T Combine(T a, T b, bool multiply) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<T>(multiply ? WrappingMul(a, b) : WrappingAdd(a, b));
  return multiply ? a * b : a + b;
}

template <typename T>
void Cumulative(Operands& operands) {
  const int64_t shape[] = {operands.Parameter(0), operands.Parameter(1), operands.Parameter(2)};
  T* y = operands.Buffer<T>(0, shape);
  const T* x = operands.Buffer<T>(1, shape);
  if (operands.failed() || CheckedProduct(shape) == 0) return;
  const auto [outer, n, inner] = shape;
  const bool multiply = operands.Parameter(3) != 0;
  for (int64_t slab = 0; slab < outer; ++slab, x += n * inner, y += n * inner) {
    for (int64_t i = 0; i < n * inner; ++i)
      y[i] = i < inner ? x[i] : Combine(y[i - inner], x[i], multiply);
  }
}

template <typename T>
void SortRows(Operands& operands) {
  const int64_t rows = operands.Parameter(0);
  const int64_t n = operands.Parameter(1);
  auto* result = operands.Buffer<int64_t>(0, {rows});
  const T* x = operands.Buffer<T>(1, {rows, n});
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

// Intersection over union of two boxes, each given by two opposite corners.
float Overlap(const float* a, const float* b) {
  float intersection = 1;
  float area_a = 1;
  float area_b = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    intersection *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
    area_a *= a_high - a_low;
    area_b *= b_high - b_low;
  }
  return intersection > 0 ? intersection / (area_a + area_b - intersection) : 0;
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
  auto* order = operands.Scratch<int64_t>({n});
  if (operands.failed()) return;
  int64_t total = 0;
  for (int64_t group = 0; n > 0 && group < batch * classes; ++group, scores += n) {
    const float* boxes = corners + group / classes * n * 4;
    SelectTop<float, true>(scores, n, n, order);
    int64_t kept = 0;
    for (int64_t i = 0; i < n && kept < limit; ++i) {
      const int64_t box = order[i];
      const auto hides = [&](int64_t other) {
        return Overlap(boxes + 4 * box, boxes + 4 * other) > thresholds[0];
      };
      if (!(scores[box] > thresholds[1]) || std::any_of(order, order + kept, hides)) continue;
      order[kept++] = box;
      std::ranges::copy(std::array{group / classes, group % classes, box}, chosen + 3 * total++);
    }
  }
  *count = total;
}

template <typename T>
void Fourier(Operands& in) {
  using Complex = std::complex<T>;
  const int64_t rows = in.Parameter(0);
  const int64_t samples = in.Parameter(1);
  const int64_t parts = in.Parameter(2);
  const int64_t length = in.Parameter(3);
  const int64_t bins = in.Parameter(4);
  const bool is_inverse = in.Parameter(5) != 0;
  auto* out = in.Buffer<Complex>(0, {rows, bins});
  const T* x = in.Buffer<T>(1, {rows, samples, parts});
  // The plan has a third array of this length, which thus counts towards the limit on memory.
  auto* signal = in.Scratch<Complex>({3, length});
  if (in.failed() || rows == 0 || bins == 0) return;
  if (bins > length || samples > length || parts < 1) return in.Refuse();
  Complex* spectrum = signal + length;
  const kissfft<T> plan(length, is_inverse);
  std::fill_n(signal, length, 0);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < samples; ++i, x += parts) signal[i] = {x[0], parts > 1 ? x[1] : 0};
    length == 1 ? void(*spectrum = *signal) : plan.transform(signal, spectrum);
    out = std::copy_n(spectrum, bins, out);
  }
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
