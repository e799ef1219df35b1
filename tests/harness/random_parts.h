// What a random program has at hand while it is built, and the draws that all its steps share.

#ifndef LIMBER_TESTS_HARNESS_RANDOM_PARTS_H_
#define LIMBER_TESTS_HARNESS_RANDOM_PARTS_H_

#include <algorithm>
#include <array>
#include <random>
#include <tuple>
#include <vector>

#include "compiler/ops/activation.h"
#include "compiler/ops/item.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "tests/harness/graph.h"

namespace limber::ops {

class RandomParts {
 public:
  static constexpr int64_t kWidth = 19;

  explicit RandomParts(uint32_t seed)
      : random_(seed), graph_({.simplify = false}), c_(graph_.composer()) {}

 protected:
  static constexpr int64_t kMaxElements = 12'000;

  int Below(int limit) { return static_cast<int>(random_() % limit); }

  bool OneIn(int odds) { return Below(odds) == 0; }

  int64_t Extent() { return std::array{1, 2, 3, 8, 16, 19, 37}[Below(7)]; }

  // Recent items are likelier, which makes chains.
  template <typename T>
  T Pick(const std::vector<T>& items) {
    return items[std::max(Below(Count(items)), Below(Count(items)))];
  }

  Dim Number() {
    const Dim number = Pick(numbers_);
    return OneIn(3) ? number - Below(3) : number;
  }

  Dim Condition() {
    const Dim number = Number();
    return OneIn(2) ? Less(number, Below(4)) : Equal(FloorMod(number, 2), 0);
  }

  Tensor AsTensor(const Item& item) { return {c_, item.value}; }

  static bool IsSmall(Tensor x) {
    const Dim bound = x.size().Substitute([](const Atom&) { return Dim(12); });
    return x.rank() <= 4 && bound.constant() <= kMaxElements;
  }

  // A tensor of exactly these dims that depends on something at hand.
  Tensor Partner(const Dims& dims) {
    for (int attempt = 0; attempt < 6; ++attempt) {
      const Tensor other = Pick(floats_);
      if (other.dims() == dims) return other;
    }
    const Tensor other = Pick(floats_);
    const Tensor level =
        Tanh(DropAxes(Sum(other, AxisRange(0, other.rank())), AxisRange(0, other.rank())) * 0.05);
    if (dims.empty()) return level;
    return level +
           Apply(ScalarFn::kSin, {Cast(IotaAlong(c_, dims, Below(Count(dims))), DType::kF32)});
  }

  Tensor Multiply(Tensor x, int64_t columns) {
    if (!x.dim(-1).is_constant()) return MatMul(x, Partner({x.dim(-1), columns})) * 0.1;
    const int64_t depth = x.dim(-1).constant();
    return MatMul(x, OneIn(2) ? graph_.Weights({depth, columns}, random_)
                              : Transposed(graph_.Weights({columns, depth}, random_)));
  }

  // Runs `body` with more things at hand, and then forgets them and what it made.
  template <typename Body>
  std::invoke_result_t<Body> Nested(const Tensors& more, Body body) {
    const auto saved = std::tuple(floats_, integers_, numbers_);
    floats_.insert(floats_.end(), more.begin(), more.end());
    ++depth_;
    auto result = body();
    --depth_;
    std::tie(floats_, integers_, numbers_) = saved;
    return result;
  }

  std::mt19937 random_;
  testing::Graph graph_;
  Composer& c_;
  int depth_ = 0;
  Tensors floats_;
  Tensors integers_;
  Dims numbers_;
};

}  // namespace limber::ops

#endif  // LIMBER_TESTS_HARNESS_RANDOM_PARTS_H_
