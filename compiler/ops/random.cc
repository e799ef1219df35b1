#include "compiler/ops/random.h"

#include <cmath>
#include <numbers>

#include "compiler/ops/boundary.h"
#include "compiler/ops/shape.h"

namespace limber::ops {
namespace {

// The step and the finaliser of the SplitMix64 generator.
constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

Tensor Scramble(Tensor x) {
  const auto fold = [](Tensor bits, int shift) {
    return Apply(ScalarFn::kXor, {bits, Apply(ScalarFn::kShiftRight, {bits, shift})});
  };
  return fold(fold(fold(x, 30) * 0xbf58476d1ce4e5b9, 27) * 0x94d049bb133111eb, 31);
}

}  // namespace

RandomSource::RandomSource(Composer& c, std::optional<uint64_t> own_seed) {
  const Tensor of_run = SelectAt(RandomKey(c), 0, own_seed ? kKeyOfSeededOps : kKeyOfUnseededOps);
  key_ = Scramble(of_run + own_seed.value_or(c.source()));
  for (const Dim& counter : c.loop_nest().counters) key_ = Scramble(key_ + counter);
}

Tensor RandomSource::Uniform(DType type, const Dims& dims) {
  const Tensor positions = Cast(Iota(key_.composer(), Product(dims)), DType::kU64);
  const Tensor bits = Scramble(Scramble(key_ + draws_++) + positions * kStep);
  // With one bit fewer than the type holds, adding a half is exact.
  const bool is_double = type == DType::kF64;
  const int precision = is_double ? 52 : 23;
  const Tensor whole = Cast(Apply(ScalarFn::kShiftRight, {bits, 64 - precision}),
                            is_double ? DType::kI64 : DType::kI32);
  return Reshape((Cast(whole, type) + 0.5) * std::ldexp(1.0, -precision), dims);
}

// By the Box-Muller transform.
Tensor RandomSource::Normal(DType type, const Dims& dims) {
  const Tensor radius = Sqrt(-2 * Log(Uniform(type, dims)));
  return radius * Apply(ScalarFn::kCos, {2 * std::numbers::pi * Uniform(type, dims)});
}

}  // namespace limber::ops
