// Halves the products of a large convolution, by Winograd's minimal filtering along its first axis.
// A tile of neighbouring outputs is the product of two polynomials, so it can be had from their
// values at a few points. Four outputs of three taps then take six products and not twelve:
//
//   y[4t + i] = sum_j x[4t + i + j] @ w[j]   =>   u[t, p] = sum_j B[p, j] * x[4t + j]
//                                                 m[t, p] = u[t, p] @ (sum_j G[p, j] * w[j])
//                                                 y[4t + i] = sum_p A[p, i] * m[t, p]
//
// An input that is not finite makes NaN of all the outputs of its tiles.

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <vector>

#include "compiler/fusion/constant_elements.h"
#include "compiler/fusion/weights.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"
#include "ir/core/weight_formats.h"

namespace limber::passes {
namespace {

using ops::Concatenated;
using ops::Tensor;
using Polynomial = std::vector<double>;  // The constant term comes first.

// So many outputs of a filter of so many taps, from a product at each point and one at infinity.
// The points are those that were found to amplify rounding least: by 1.6, 2.2 and 3.2 times.
struct Scheme {
  int64_t size() const { return outputs + taps - 1; }
  // A longer filter is cut into groups of taps. They share transformed inputs if they are a tile
  // apart.
  bool Serves(int64_t kernel) const { return kernel <= taps || taps == outputs; }
  int64_t GroupsFor(int64_t kernel) const { return CeilDivide(kernel, taps); }
  double ProductsPerOutput(int64_t kernel) const {
    return static_cast<double>(size() * GroupsFor(kernel)) / static_cast<double>(outputs);
  }

  // The product of x - point over all points but the pth.
  Polynomial InputFactors(int64_t p) const {
    Polynomial product(size());
    product[0] = 1;
    for (int64_t q = 0; q + 1 < size(); ++q) {
      for (int64_t j = size() - 1; q != p && j >= 0; --j)
        product[j] = (j > 0 ? product[j - 1] : 0) - points[q] * product[j];
    }
    return product;
  }

  // The first `count` powers of the pth point. At infinity only the highest counts.
  Polynomial Powers(int64_t p, int64_t count) const {
    Polynomial powers(count);
    for (int64_t j = 0; j < count; ++j)
      powers[j] = p + 1 < size() ? std::pow(points[p], j) : j + 1 == count;
    return powers;
  }

  Polynomial TapFactors(int64_t p) const {
    Polynomial factors = Powers(p, taps);
    for (int64_t q = 0; p + 1 < size() && q + 1 < size(); ++q) {
      for (double& factor : factors) factor /= q == p ? 1 : points[p] - points[q];
    }
    return factors;
  }

  int64_t outputs;
  int64_t taps;
  std::array<double, 6> points;
};

constexpr Scheme kSchemes[] = {{3, 3, {0.375, -0.375, 1.25, -1.25}},
                               {4, 3, {0, 0.625, -0.625, 1.5, -1.5}},
                               {4, 4, {0.25, -0.25, 0.75, -0.75, 1.75, -1.75}}};

// The weights grow by as much as the products shrink.
constexpr int64_t kMaxWeights = 1 << 20;
constexpr int64_t kMaxGroups = 4;
// With fewer positions, reading those weights would cost more than the products save.
constexpr int64_t kLeastPositions = 32;

// Null if the convolution is better as it is.
const Scheme* ChooseScheme(ir::ConvolutionOp convolution, const TargetInfo& target) {
  ir::Value* weights = convolution.weights();
  const std::vector<ir::ConvolutionOp::Axis> axes = convolution.axes();
  if (weights->dtype() != DType::kF32 || convolution.groups() != 1 || axes.size() > 2 ||
      axes.front().stride != 1 || (axes.size() == 2 && axes.back().dilation != 1) ||
      !fusion::ConstantElements::Of(weights) ||
      ir::StaticElementCount(weights->type) > kMaxWeights ||
      !fusion::IsFinite(ir::BaseOf(weights)->MadeBy<ir::ConstantOp>()))
    return nullptr;
  const Dims& dims = convolution.result()->dims();
  const int64_t kernel = weights->dims()[2].constant();
  const Dim positions = Product(absl::MakeConstSpan(dims).subspan(1, axes.size()));
  // A signal of unknown length may be a stream's few frames, unless it is padded for a long filter.
  const bool may_be_short =
      axes.size() == 1 && !positions.is_constant() && (kernel < 5 || axes.front().before == 0);
  if (may_be_short || Less(positions, kLeastPositions) == 1 ||
      Less(dims[1], 3 * axes.front().dilation) == 1)
    return nullptr;
  const Scheme* best = nullptr;
  for (const Scheme& scheme : kSchemes) {
    if (scheme.Serves(kernel) && scheme.GroupsFor(kernel) <= kMaxGroups &&
        (best == nullptr || scheme.ProductsPerOutput(kernel) < best->ProductsPerOutput(kernel)))
      best = &scheme;
  }
  // Shallower products wait for memory, and there is more of that to read.
  const Dim depth = weights->dims()[1] * Product(absl::MakeConstSpan(weights->dims()).subspan(3));
  if (best == nullptr || static_cast<double>(depth.constant()) < target.products_per_transform)
    return nullptr;
  const double saved = static_cast<double>(*ir::StaticElementCount(weights->type)) *
                       (1 - best->ProductsPerOutput(kernel) / static_cast<double>(kernel));
  const int64_t transformed = weights->dims()[0].constant() + weights->dims()[1].constant();
  return saved > static_cast<double>(transformed) * target.products_per_transform ? best : nullptr;
}

// A signal is taken as an image that is one position wide.
class Sharer {
 public:
  Sharer(ops::Composer& c, ir::ConvolutionOp convolution, const Scheme& scheme)
      : c_(c),
        scheme_(scheme),
        x_(c, convolution.image()),
        weights_(c, convolution.weights()),
        result_(convolution.result()->dims()),
        along_(convolution.axes().front()) {
    if (x_.rank() == 4) {
      across_ = convolution.axes().back();
    } else {
      x_ = Unsqueeze(x_, 2);
      weights_ = Unsqueeze(weights_, 3);
      result_.insert(result_.begin() + 2, 1);
    }
  }

  Tensor Run() const {
    const Dim tiles = c_.Abbreviate(CeilDiv(result_[1], scheme_.outputs * along_.dilation));
    const int64_t groups = scheme_.GroupsFor(weights_.dim(2).constant());
    const Tensor inputs = TransformInputs(tiles + groups - 1);
    const Tensor lines =
        Reshape(inputs, Concatenated({inputs.dims(0, 4), {inputs.dim(4) * inputs.dim(5)}}));
    const Dims rows = {result_[0], along_.dilation, tiles, result_[2],
                       weights_.dim(3) * weights_.dim(1)};
    ops::Tensors products(scheme_.size());
    for (int64_t p = 0; p < scheme_.size(); ++p) {
      for (int64_t group = 0; group < groups; ++group) {
        const Tensor run = View(lines, rows, [&](const Dims& i) -> Dims {
          return {i[0], i[1], i[2] + group, p, i[3] * across_.stride * weights_.dim(1) + i[4]};
        });
        const Tensor product = MatMul(run, TransformWeights(p, group));
        products[p] = products[p] ? products[p] + product : product;
      }
    }
    return TransformOutputs(Stack(products, 3));
  }

 private:
  // [points, terms]
  Tensor Table(absl::FunctionRef<Polynomial(int64_t)> row) const {
    std::vector<double> numbers;
    for (int64_t p = 0; p < scheme_.size(); ++p)
      std::ranges::copy(row(p), std::back_inserter(numbers));
    return Reshape(FloatTable(c_, DType::kF32, numbers),
                   {scheme_.size(), std::ssize(numbers) / scheme_.size()});
  }

  static Tensor SumLast(Tensor x) { return DropAxes(Sum(x, {x.rank() - 1}), {x.rank() - 1}); }

  // [batch, phases of the dilation, tiles, points, padded width, channels]
  Tensor TransformInputs(const Dim& tiles) const {
    const Dim length = (tiles * scheme_.outputs + scheme_.taps - 1) * along_.dilation;
    const Tensor padded = Pad(x_, {0, along_.before, across_.before, 0},
                              {0, length - along_.before - x_.dim(1), across_.after, 0}, 0);
    const Dims dims = {x_.dim(0),     along_.dilation, tiles,         scheme_.size(),
                       padded.dim(2), x_.dim(3),       scheme_.size()};
    const Tensor terms = View(padded, dims, [&](const Dims& i) -> Dims {
      return {i[0], (i[2] * scheme_.outputs + i[6]) * along_.dilation + i[1], i[4], i[5]};
    });
    const Tensor factors = Table([&](int64_t p) { return scheme_.InputFactors(p); });
    return SumLast(terms * View(factors, dims, [](const Dims& i) -> Dims { return {i[3], i[6]}; }));
  }

  // [taps across * channels, filters]
  Tensor TransformWeights(int64_t p, int64_t group) const {
    const fusion::ConstantElements weights = *fusion::ConstantElements::Of(weights_.value());
    const std::vector<int64_t> shape = *AsConstants(weights_.dims());
    const Polynomial factors = scheme_.TapFactors(p);
    const int64_t first = group * scheme_.taps;
    std::vector<float> sums;
    for (int64_t filter = 0; filter < shape[0]; ++filter) {
      for (int64_t k = 0; k < shape[3] * shape[1]; ++k) {
        double sum = 0;
        for (int64_t tap = first; tap < std::min(first + scheme_.taps, shape[2]); ++tap)
          sum += factors[tap - first] *
                 LoadUnaligned<float>(weights.Address({filter, k % shape[1], tap, k / shape[1]}));
        sums.push_back(static_cast<float>(sum));
      }
    }
    const Bytes data = Bytes::CopyOf({reinterpret_cast<const char*>(sums.data()), 4 * sums.size()});
    return Transposed(MakeConstant(c_, {DType::kF32, {shape[0], shape[3] * shape[1]}, data}));
  }

  Tensor TransformOutputs(Tensor products) const {
    const Dims dims = Concatenated({result_, {scheme_.size()}});
    const auto step = [&](const Dims& i) { return FloorDiv(i[1], along_.dilation); };
    const Tensor terms = View(products, dims, [&](const Dims& i) -> Dims {
      return {i[0], FloorMod(i[1], along_.dilation), FloorDiv(step(i), scheme_.outputs), i[4], i[2],
              i[3]};
    });
    const Tensor factors = Table([&](int64_t p) { return scheme_.Powers(p, scheme_.outputs); });
    return SumLast(terms * View(factors, dims, [&](const Dims& i) -> Dims {
                     return {i[4], FloorMod(step(i), scheme_.outputs)};
                   }));
  }

  ops::Composer& c_;
  const Scheme& scheme_;
  Tensor x_;
  Tensor weights_;
  Dims result_;
  ir::ConvolutionOp::Axis along_;
  ir::ConvolutionOp::Axis across_ = {1, 1, 0, 0};
};

}  // namespace

void ShareTaps(ir::Module& module, const Options& options) {
  // Narrow weights would not bear the amplified rounding.
  if (WeightFormatOf(options.weights).is_narrow()) return;
  ReplaceEach<ir::ConvolutionOp>(module, [&](ops::Composer& c, ir::ConvolutionOp convolution) {
    const Scheme* scheme = ChooseScheme(convolution, options.target);
    return scheme ? Sharer(c, convolution, *scheme).Run() : Tensor();
  });
}

}  // namespace limber::passes
