// Three layers. Stockham's passes transform lengths with no prime factor above 7. Bluestein's
// convolution brings any other length to those. A real signal of even length is transformed as a
// complex one of half the length. Real and imaginary parts lie in separate arrays throughout.

#include "kernels/fft.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <mutex>
#include <numbers>
#include <utility>
#include <vector>

namespace limber::kernels {
namespace {

// Of scalars or of vectors.
template <typename V>
struct Complex {
  V re;
  V im;

  Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  Complex Conjugate() const { return {re, -im}; }
  Complex TimesMinusI() const { return {im, -re}; }
  template <typename T>
  Complex Scaled(T factor) const {
    return {re * factor, im * factor};
  }
};

constexpr int kVectorBytes = 16;
template <typename T>
using Vector [[gnu::vector_size(kVectorBytes)]] = T;
template <typename T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// A view of complex numbers.
template <typename T>
struct Signal {
  T* re;
  T* im;

  template <typename V = std::remove_const_t<T>>
  Complex<V> Get(int64_t i) const {
    Complex<V> z;
    std::memcpy(&z.re, re + i, sizeof(V));
    std::memcpy(&z.im, im + i, sizeof(V));
    return z;
  }
  template <typename V>
  void Set(int64_t i, Complex<V> z) const {
    std::memcpy(re + i, &z.re, sizeof(V));
    std::memcpy(im + i, &z.im, sizeof(V));
  }
  void Clear(int64_t begin, int64_t end) const {
    std::fill(re + begin, re + end, 0);
    std::fill(im + begin, im + end, 0);
  }
};

template <typename T>
struct Table {
  std::vector<T> re;
  std::vector<T> im;

  void Append(Complex<double> z) {
    re.push_back(static_cast<T>(z.re));
    im.push_back(static_cast<T>(z.im));
  }
  Signal<const T> view() const { return {re.data(), im.data()}; }
};

// exp(-2 pi i k / n), as the product of two of about 2 sqrt(n) sines and cosines.
class Roots {
 public:
  explicit Roots(int64_t n)
      : shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(n))) / 2) {
    const auto root = [&](int64_t k) -> Complex<double> {
      // Whole quarter turns are exact.
      const double angle =
          std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
      Complex<double> z = {std::cos(angle), -std::sin(angle)};
      for (int64_t quarters = 4 * k / n; quarters > 0; --quarters) z = z.TimesMinusI();
      return z;
    };
    const int64_t step = int64_t{1} << shift_;
    for (int64_t k = 0; k < step; ++k) fine_.push_back(root(k));
    for (int64_t k = 0; k < n; k += step) coarse_.push_back(root(k));
  }

  // For 0 <= k < n.
  Complex<double> operator[](int64_t k) const {
    return coarse_[k >> shift_] * fine_[k & (fine_.size() - 1)];
  }

 private:
  int shift_;
  std::vector<Complex<double>> fine_;
  std::vector<Complex<double>> coarse_;
};

constexpr int kRadices[] = {4, 5, 7, 3, 2};

// The transform of kRadix values, in place. `roots` are those of kRadix.
template <int kRadix, typename V, typename T>
[[gnu::always_inline]] inline void Butterfly(std::array<Complex<V>, kRadix>& z,
                                             const std::array<Complex<T>, kRadix>& roots) {
  const std::array<Complex<V>, kRadix> x = z;
  if constexpr (kRadix == 2) {
    z = {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (kRadix == 4) {
    const Complex<V> turned = (x[1] - x[3]).TimesMinusI();
    z = {(x[0] + x[2]) + (x[1] + x[3]), (x[0] - x[2]) + turned, (x[0] + x[2]) - (x[1] + x[3]),
         (x[0] - x[2]) - turned};
  } else {
#pragma GCC unroll 8
    for (int j = 1; j <= kRadix / 2; ++j) {
      Complex<V> even = x[0];
      Complex<V> odd = {};
#pragma GCC unroll 8
      for (int k = 1; k <= kRadix / 2; ++k) {
        even = even + (x[k] + x[kRadix - k]).Scaled(roots[j * k % kRadix].re);
        odd = odd + (x[k] - x[kRadix - k]).Scaled(roots[j * k % kRadix].im);
      }
      z[0] = z[0] + (x[j] + x[kRadix - j]);
      z[j] = even - odd.TimesMinusI();
      z[kRadix - j] = even + odd.TimesMinusI();
    }
  }
}

// Calls body(i) for vectors that cover `count` >= kLanes elements. The last two may overlap.
template <typename T, typename Body>
[[gnu::always_inline]] inline void ForVectors(int64_t count, Body body) {
  for (int64_t i = 0; i < count; i += kLanes<T>) body(std::min(i, count - kLanes<T>));
}

// Splits each of `stride` interleaved transforms of radix * groups values into `radix` shorter
// ones.
template <typename T>
struct Pass {
  int radix;
  int64_t groups;
  int64_t stride;
  Table<T> twiddles;  // [radix - 1, groups], and then the roots of the radix.
};

template <int kRadix, typename T>
void RunPass(const Pass<T>& pass, Signal<T> x, Signal<T> y) {
  using V = Vector<T>;
  const int64_t groups = pass.groups;
  const int64_t stride = pass.stride;
  const Signal<const T> table = pass.twiddles.view();
  std::array<Complex<T>, kRadix> roots;
  for (int j = 0; j < kRadix; ++j) roots[j] = table.Get((kRadix - 1) * groups + j);
  // `twiddle(j)` gives the factor of result j, and `store(j, value)` takes that result.
  const auto step = [&](int64_t i, auto twiddle, auto store) __attribute__((always_inline)) {
    using Lanes = decltype(twiddle(1).re);
    std::array<Complex<Lanes>, kRadix> z;
#pragma GCC unroll 8
    for (int k = 0; k < kRadix; ++k) z[k] = x.template Get<Lanes>(i + k * groups * stride);
    Butterfly<kRadix>(z, roots);
    store(0, z[0]);
#pragma GCC unroll 8
    for (int j = 1; j < kRadix; ++j) store(j, z[j] * twiddle(j));
  };
  if (stride == 1 && groups >= kLanes<T>) {
    return ForVectors<T>(groups, [&](int64_t p) {
      step(
          p, [&](int j) { return table.template Get<V>((j - 1) * groups + p); },
          [&](int j, Complex<V> z) {
            for (int lane = 0; lane < kLanes<T>; ++lane)
              y.Set((p + lane) * kRadix + j, Complex<T>{z.re[lane], z.im[lane]});
          });
    });
  }
  for (int64_t p = 0; p < groups; ++p) {
    std::array<Complex<V>, kRadix> twiddles;
#pragma GCC unroll 8
    for (int j = 1; j < kRadix; ++j) {
      const Complex<T> w = table.Get((j - 1) * groups + p);
      twiddles[j] = {w.re - V{}, w.im - V{}};
    }
    const auto step_at = [&](int64_t q, auto twiddle) __attribute__((always_inline)) {
      step(p * stride + q, twiddle,
           [&](int j, auto z) { y.Set((p * kRadix + j) * stride + q, z); });
    };
    if (stride >= kLanes<T>) {
      ForVectors<T>(stride, [&](int64_t q) { step_at(q, [&](int j) { return twiddles[j]; }); });
      continue;
    }
    for (int64_t q = 0; q < stride; ++q)
      step_at(q, [&](int j) { return Complex<T>{twiddles[j].re[0], twiddles[j].im[0]}; });
  }
}

// The length at which the passes run, for a complex transform of length n.
int64_t PassLength(int64_t n) {
  int64_t rest = n;
  for (const int radix : kRadices) {
    while (rest % radix == 0) rest /= radix;
  }
  if (rest == 1) return n;
  // The least of 5, 6, 7 or 8 times a power of two that holds the convolution.
  const auto eighth = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n)) / 8);
  return (2 * n + eighth - 1) / eighth * eighth;
}

// The two signals that the passes go back and forth between.
template <typename T>
struct Workspace {
  // Keeps the four arrays in different sets of the cache.
  static constexpr int64_t kGap = 48;

  Workspace(T* scratch, int64_t length)
      : data{scratch, scratch + (length + kGap)},
        spare{scratch + 2 * (length + kGap), scratch + 3 * (length + kGap)} {}

  Signal<T> data;
  Signal<T> spare;
};

bool IsHalved(const FourierShape& shape) { return shape.parts == 1 && shape.length % 2 == 0; }
int64_t ComplexLength(const FourierShape& shape) {
  return shape.length / (IsHalved(shape) ? 2 : 1);
}

// A forward transform of n complex values.
template <typename T>
class Plan {
 public:
  Plan(int64_t n, T* scratch) : n_(n), pass_length_(PassLength(n)) {
    const Roots roots(pass_length_);
    int64_t stride = 1;
    for (const int radix : kRadices) {
      for (; pass_length_ / stride % radix == 0; stride *= radix) {
        Pass<T> pass = {radix, pass_length_ / stride / radix, stride, {}};
        for (int j = 1; j < radix; ++j) {
          for (int64_t p = 0; p < pass.groups; ++p) pass.twiddles.Append(roots[j * p * stride]);
        }
        for (int j = 0; j < radix; ++j) pass.twiddles.Append(Roots(radix)[j]);
        passes_.push_back(std::move(pass));
      }
    }
    const Roots half_steps(2 * n);
    for (int64_t k = 0; k < n; ++k) half_steps_.Append(half_steps[k]);
    if (pass_length_ != n) PrepareConvolution(half_steps, {scratch, pass_length_});
  }

  int64_t n() const { return n_; }
  int64_t pass_length() const { return pass_length_; }

  // Transforms `work.data`.
  void Run(Workspace<T>& work) const {
    if (pass_length_ == n_) return RunPasses(work);
    Multiply(work, chirp_);
    work.data.Clear(n_, pass_length_);
    RunPasses(work);
    Multiply(work, filter_);
    // With the two parts exchanged before and after, a transform is its own inverse.
    std::swap(work.data.re, work.data.im);
    RunPasses(work);
    std::swap(work.data.re, work.data.im);
    Multiply(work, chirp_);
  }

  // Takes the transform of a real signal's pairs of samples to its own first n + 1 bins.
  void Untangle(Workspace<T>& work) const {
    const Signal<T> z = work.data;
    const Signal<T> bins = work.spare;
    const Signal<const T> steps = half_steps_.view();
    const auto bin = [](auto at, auto opposite, auto step) {
      return ((at + opposite.Conjugate()) + ((at - opposite.Conjugate()) * step).TimesMinusI())
          .Scaled(T{0.5});
    };
    using V = Vector<T>;
    int64_t k = 1;
    for (; k + kLanes<T> <= n_; k += kLanes<T>) {
      const Complex<V> backwards = z.template Get<V>(n_ - k - (kLanes<T> - 1));
      Complex<V> opposite = {};
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        opposite.re[lane] = backwards.re[kLanes<T> - 1 - lane];
        opposite.im[lane] = backwards.im[kLanes<T> - 1 - lane];
      }
      bins.Set(k, bin(z.template Get<V>(k), opposite, steps.template Get<V>(k)));
    }
    for (; k < n_; ++k) bins.Set(k, bin(z.Get(k), z.Get(n_ - k), steps.Get(k)));
    bins.Set(0, Complex<T>{z.re[0] + z.im[0], 0});
    bins.Set(n_, Complex<T>{z.re[0] - z.im[0], 0});
    std::swap(work.data, work.spare);
  }

 private:
  void RunPasses(Workspace<T>& work) const {
    for (const Pass<T>& pass : passes_) {
      switch (pass.radix) {
        case 2: RunPass<2>(pass, work.data, work.spare); break;
        case 3: RunPass<3>(pass, work.data, work.spare); break;
        case 4: RunPass<4>(pass, work.data, work.spare); break;
        case 5: RunPass<5>(pass, work.data, work.spare); break;
        default: RunPass<7>(pass, work.data, work.spare);
      }
      std::swap(work.data, work.spare);
    }
  }

  // jk = (j^2 + k^2 - (k - j)^2) / 2, so a transform is a convolution between two chirps.
  void PrepareConvolution(const Roots& half_steps, Workspace<T> work) {
    work.data.Clear(0, pass_length_);
    int64_t square = 0;  // k^2 mod 2n
    for (int64_t k = 0; k < n_; ++k) {
      chirp_.Append(half_steps[square]);
      const Complex<T> tap =
          chirp_.view().Get(k).Conjugate().Scaled(1 / static_cast<T>(pass_length_));
      work.data.Set(k, tap);
      work.data.Set(k > 0 ? pass_length_ - k : 0, tap);
      square += 2 * k + 1;
      if (square >= 2 * n_) square -= 2 * n_;
    }
    RunPasses(work);
    filter_ = {{work.data.re, work.data.re + pass_length_},
               {work.data.im, work.data.im + pass_length_}};
  }

  static void Multiply(Workspace<T>& work, const Table<T>& table) {
    const Workspace<T> before = work;
    const Signal<const T> factors = table.view();
    ForVectors<T>(std::ssize(table.re), [&](int64_t i) {
      before.spare.Set(i,
                       before.data.template Get<Vector<T>>(i) * factors.template Get<Vector<T>>(i));
    });
    std::swap(work.data, work.spare);
  }

  int64_t n_;
  int64_t pass_length_;
  std::vector<Pass<T>> passes_;
  Table<T> half_steps_;  // exp(-pi i k / n)
  Table<T> chirp_;
  Table<T> filter_;
};

template <typename T>
std::shared_ptr<const Plan<T>> PlanFor(int64_t n, T* scratch) {
  constexpr int64_t kLongestKept = 1 << 17;
  struct Recent {
    std::mutex mutex;
    std::array<std::shared_ptr<const Plan<T>>, 8> plans;  // The last used comes first.
  };
  static auto& recent = *new Recent;
  {
    const std::scoped_lock lock(recent.mutex);
    const auto found = std::ranges::find_if(
        recent.plans, [&](const auto& plan) { return plan && plan->n() == n; });
    if (found != recent.plans.end()) {
      std::rotate(recent.plans.begin(), found, found + 1);
      return recent.plans.front();
    }
  }
  auto plan = std::make_shared<const Plan<T>>(n, scratch);
  if (n <= kLongestKept) {
    const std::scoped_lock lock(recent.mutex);
    std::shift_right(recent.plans.begin(), recent.plans.end(), 1);
    recent.plans.front() = plan;
  }
  return plan;
}

// An inverse transform is the conjugate of the transform of the conjugate.
template <typename T>
void ReadRow(const FourierShape& shape, const T* x, Signal<T> z) {
  const int64_t parts = IsHalved(shape) ? 2 : shape.parts;
  const int64_t whole = IsHalved(shape) ? shape.samples / 2 : shape.samples;
  const T sign = shape.is_inverse && shape.parts > 1 ? -1 : 1;
  if (parts == 2) {
    for (int64_t i = 0; i < whole; ++i) {
      z.re[i] = x[2 * i];
      z.im[i] = sign * x[2 * i + 1];
    }
  } else {
    for (int64_t i = 0; i < whole; ++i)
      z.Set(i, Complex<T>{x[i * parts], parts > 1 ? sign * x[i * parts + 1] : 0});
  }
  z.Clear(whole, ComplexLength(shape));
  if (IsHalved(shape) && shape.samples % 2 == 1) z.re[whole] = x[shape.samples - 1];
}

template <typename T>
void WriteRow(const FourierShape& shape, Signal<T> z, T* bins) {
  const T sign = shape.is_inverse ? -1 : 1;
  const int64_t known =
      std::min(shape.bins, shape.parts == 1 ? shape.length / 2 + 1 : shape.length);
  // Adding zero turns -0 into 0, so that a real bin's phase is pi rather than -pi.
  for (int64_t k = 0; k < known; ++k) {
    bins[2 * k] = z.re[k];
    bins[2 * k + 1] = sign * z.im[k] + 0;
  }
  for (int64_t k = known; k < shape.bins; ++k) {
    bins[2 * k] = z.re[shape.length - k];
    bins[2 * k + 1] = 0 - sign * z.im[shape.length - k];
  }
  if (shape.parts == 1) bins[1] = 0;
}

}  // namespace

int64_t FourierScratch(const FourierShape& shape) {
  return 10 * (PassLength(ComplexLength(shape)) + Workspace<float>::kGap);
}

template <typename T>
void FourierTransform(const FourierShape& shape, const T* x, T* spectra, T* scratch) {
  const std::shared_ptr<const Plan<T>> plan = PlanFor(ComplexLength(shape), scratch);
  for (int64_t row = 0; row < shape.rows; ++row) {
    Workspace<T> work(scratch, plan->pass_length());
    ReadRow(shape, x + row * shape.samples * shape.parts, work.data);
    plan->Run(work);
    if (IsHalved(shape)) plan->Untangle(work);
    WriteRow(shape, work.data, spectra + row * shape.bins * 2);
  }
}

template void FourierTransform(const FourierShape&, const float*, float*, float*);
template void FourierTransform(const FourierShape&, const double*, double*, double*);

}  // namespace limber::kernels
