// Finds the argmax of one row times large weights, as a greedy decoder does in each step, from a
// quarter of their bytes. The result is that of the float32 product, and no approximation:
//
//   argmax(x @ w + b)   =>   bound = x8 @ w8 + b + what rounding to 8 bits can have lost
//                            few = top_k(bound); scores = x @ w[:, few] + b[few]
//                            if (the least of those bounds < max(scores)) few[argmax(scores)]
//                            else argmax(x @ w + b)
//
// The whole product is needed only where many columns nearly tie, or where a number is not finite.

#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "compiler/ops/branch.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "compiler/passes/byte_weights.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"
#include "ir/pattern.h"

namespace limber::passes {
namespace {

using ir::Value;
using ir::pattern::Pattern;
using ops::Tensor;

constexpr int kMaxAdjustments = 8;
// With deeper products, the bounds are so wide that they rule out little.
constexpr int64_t kMaxDepth = 4096;
constexpr int64_t kColumnsPerCandidate = 256;
constexpr int64_t kLeastCandidates = 8;

// The ops between a product and its argmax, each of which keeps the order of its argument `at`.
struct Adjustment {
  ir::MapOp map;
  int at;
};

bool KeepsOrder(ir::MapOp map, int at) {
  const std::optional<Scalar> factor =
      ir::AsSplat(map.arguments()[at == 0 ? Count(map.arguments()) - 1 : 0]);
  const bool is_positive = factor && factor->ToDouble() > 0 && std::isfinite(factor->ToDouble());
  switch (map.fn()) {
    case ScalarFn::kAdd: return true;
    case ScalarFn::kSub: return at == 0;
    case ScalarFn::kMul: return is_positive;
    case ScalarFn::kDiv: return at == 0 && is_positive;
    case ScalarFn::kSelect: return at > 0;
    default: return false;
  }
}

// The scores, if the op finds the first of the largest in one row as ArgExtreme spells that.
Value* ScoresOf(ir::ReduceOp reduce) {
  using ir::pattern::Map, ir::pattern::ReduceRows, ir::pattern::Such;
  const auto counts_up = [](const Value* value) {
    const auto table = value->MadeBy<ir::ConstantOp>();
    for (int64_t i = 0; table && i < value->dims().back().constant(); ++i) {
      if (table.At(i).ToInt() != i) return false;
    }
    const auto cast = value->MadeBy<ir::MapOp>();
    const auto iota = cast && cast.fn() == ScalarFn::kCast
                          ? fusion::ContiguousOf(cast.arguments().front())
                          : std::nullopt;
    return table || (iota && iota->offset == 0 && iota->base->MadeBy<ir::IotaOp>());
  };
  Value* x = nullptr;
  const Pattern is_largest = Map(ScalarFn::kEqual, {x, Rearranged(ReduceRows(ScalarFn::kMax, x))});
  const Pattern is_nan = Map(ScalarFn::kNot, {Map(ScalarFn::kEqual, {x, x})});
  const Pattern first =
      ReduceRows(ScalarFn::kMin, Where(Map(ScalarFn::kOr, {is_largest, is_nan}), Such(counts_up),
                                       static_cast<double>(kMaxExtent)));
  return Product(reduce.result()->dims()) == 1 && first.Matches(reduce.result()) ? x : nullptr;
}

// The weights in 8 bits, and how far that can move a column's product with a row u = q + r:
//
//   u . w <= (q . levels) * scale + |u| * error + |r| * norm
struct Sketch {
  Tensor levels, scales, errors, norms;
  Tensor columns;  // The weights themselves, a column in each row.
};

std::optional<Sketch> SketchOf(ops::Composer& c, const WeightMatrix& weights, Value* whole) {
  const std::optional<ByteWeights> bytes = ToBytes(c, weights);
  if (!bytes) return std::nullopt;
  // Room for the rounding of the true product, in any order, and of the bound itself.
  const double rounding = static_cast<double>(weights.depth() + 16) * 0x1p-22;
  std::vector<float> errors;
  std::vector<float> norms;
  for (int64_t column = 0; column < weights.columns(); ++column) {
    double error = 0;
    double norm = 0;
    for (int64_t k = 0; k < weights.depth(); ++k) {
      const double narrow = bytes->At(k, column);
      error += (weights.At(k, column) - narrow) * (weights.At(k, column) - narrow);
      norm += narrow * narrow;
    }
    errors.push_back(
        static_cast<float>((std::sqrt(error) + rounding * std::sqrt(norm)) * (1 + 2 * rounding)));
    norms.push_back(static_cast<float>(std::sqrt(norm) * (1 + 2 * rounding)));
  }
  const auto vector_of = [&](const std::vector<float>& numbers) {
    return MakeConstant(
        c, {DType::kF32,
            {weights.columns()},
            Bytes::CopyOf({reinterpret_cast<const char*>(numbers.data()), 4 * numbers.size()})});
  };
  return Sketch{bytes->levels, bytes->scales, vector_of(errors), vector_of(norms),
                Transposed(Tensor(c, whole))};
}

// No less than each element of `row @ weights` as float32 gives it, or else NaN.
Tensor UpperBounds(Tensor row, const Sketch& sketch) {
  // In these units no square can overflow, and the small addend makes up for those that vanish.
  const Tensor unit = Maximum(Reduce(ScalarFn::kMax, Abs(row), {0}), 1e-30) * (1.0 / INT8_MAX);
  const Tensor u = row / unit;
  const Tensor q = Round(u);
  const auto length = [](Tensor x) { return Sqrt(Sum(x * x, {0})) + 1e-6; };
  // Before the product, so that it is the product that shares a kernel with the rest.
  const Tensor whole = length(u);
  const Tensor lost = length(u - q);
  const Tensor sums = IntegerMatMul(Cast(q, DType::kI8), {}, sketch.levels, {});
  return (Cast(sums, DType::kF32) * sketch.scales + whole * sketch.errors + lost * sketch.norms) *
             unit +
         1e-36;
}

class Screener {
 public:
  Screener(ir::Module& module, int64_t least_elements) : least_elements_(least_elements) {
    ir::ForEachBlock(module, [&](const ir::Block& block) {
      for (const Value* yielded : block.yields.values) ++uses_[yielded];
      for (const ir::Op* op : block.ops) {
        for (const Value* operand : op->operands) ++uses_[operand];
      }
    });
  }

  Tensor Screen(ops::Composer& c, ir::ReduceOp reduce) {
    // The maximum, the comparison with it, and the two sides of the test for NaN.
    constexpr int kUsesByArgmax = 4;
    Value* scores = ScoresOf(reduce);
    adjustments_.clear();
    const ir::MatMulOp matmul =
        scores ? FindProduct(scores, kUsesByArgmax, kMaxAdjustments) : ir::MatMulOp();
    const std::optional<Sketch> sketch =
        matmul ? SketchOf(c, *WeightMatrix::Of(matmul.rhs()), matmul.rhs()) : std::nullopt;
    if (!sketch) return {};
    const int64_t columns = scores->dims().back().constant();
    const int64_t count =
        std::min(std::max(columns / kColumnsPerCandidate, kLeastCandidates), columns);
    const Tensor row = Reshape(Tensor(c, matmul.lhs()), {matmul.depth()});
    c.set_source(matmul->source);
    const auto [bounds, chosen] = TopK(Adjusted(UpperBounds(row, *sketch), {}), count, 0, true);
    const auto exact = [&](Tensor indices) {
      const Tensor weights =
          indices ? GatherUnchecked(sketch->columns, 0, {indices}) : sketch->columns;
      return Adjusted(DropAxes(Sum(weights * row, {1}), {1}), indices);
    };
    const Tensor rivals = exact(chosen);
    const Tensor best = Reduce(ScalarFn::kMax, rivals, {0});
    const Tensor first =
        Reduce(ScalarFn::kMin, Where(IsEqual(rivals, best), chosen, kMaxExtent), {0});
    // Past the end if a column that was left out might be as good.
    const Tensor answer =
        Cast(Where(SelectAt(bounds, 0, count - 1) < best, first, columns), DType::kI32);
    const ops::Items result = BuildIf(
        c, Less(ReadDim(answer), columns), [&] { return ops::Items{answer}; },
        [&] { return ops::Items{Cast(ArgExtreme(ScalarFn::kMax, exact({}), 0), DType::kI32)}; });
    return answer.With(result.front().value);
  }

 private:
  // Follows `value` back to a large product that nothing else needs, and lists what is done on the
  // way.
  ir::MatMulOp FindProduct(Value* value, int uses, int steps_left) {
    if (uses_[value] != uses || steps_left == 0) return {};
    if (const auto matmul = value->MadeBy<ir::MatMulOp>()) {
      const std::optional<WeightMatrix> weights = WeightMatrix::Of(matmul.rhs());
      const bool is_large = weights && weights->depth() * weights->columns() >= least_elements_ &&
                            weights->columns() >= 4 * kLeastCandidates &&
                            weights->depth() <= kMaxDepth;
      return is_large && value->dims().back() == Product(value->dims()) ? matmul : ir::MatMulOp();
    }
    const std::optional<fusion::Strided> run =
        value->MadeBy<ir::ViewOp>() ? fusion::ContiguousOf(value) : std::nullopt;
    if (run && value->MadeBy<ir::ViewOp>().source() == run->base &&
        Product(run->base->dims()) == Product(value->dims()))
      return FindProduct(run->base, 1, steps_left - 1);
    const auto map = value->MadeBy<ir::MapOp>();
    for (int at = 0; map && at < Count(map.arguments()); ++at) {
      const ir::MatMulOp matmul = KeepsOrder(map, at)
                                      ? FindProduct(map.arguments()[at], 1, steps_left - 1)
                                      : ir::MatMulOp();
      if (!matmul) continue;
      adjustments_.push_back({map, at});
      return matmul;
    }
    return {};
  }

  // What becomes of these products, which are those of the columns `indices`, or of all.
  Tensor Adjusted(Tensor products, Tensor indices) const {
    for (const auto& [map, at] : adjustments_) {
      ir::Values arguments;
      for (Value* argument : map.arguments()) {
        if (Count(arguments) == at) {
          arguments.push_back(products.value());
          continue;
        }
        const Tensor all = Reshape(products.With(argument), {Product(argument->dims())});
        arguments.push_back((indices ? GatherUnchecked(all, 0, {indices}) : all).value());
      }
      products = products.With(products.composer().Map(map.fn(), arguments));
    }
    return products;
  }

  const int64_t least_elements_;
  absl::flat_hash_map<const Value*, int> uses_;
  std::vector<Adjustment> adjustments_;
};

}  // namespace

void ScreenColumns(ir::Module& module, const Options& options) {
  if (WeightFormatOf(options.weights).is_narrow()) return;
  Screener screener(module, options.target.least_screened_elements);
  ReplaceEach<ir::ReduceOp>(
      module, [&](ops::Composer& c, ir::ReduceOp reduce) { return screener.Screen(c, reduce); });
}

}  // namespace limber::passes
