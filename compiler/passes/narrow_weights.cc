// Stores the constant weights of matmuls in fewer bits, for models that are bound by fetching them.
//
// Weights that 16 bits hold exactly, as those of a float16 file, are always stored so, and widened
// as they are loaded. The rest is on request. int8 weights have a scale for each column, and each
// row of activations gets its own scale and zero point in uint8 as it arrives. Weights in blocks
// have a scale and a zero point for every 32, and leave the activations as they are.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "compiler/fusion/fold.h"
#include "compiler/ops/block_weights.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/shape.h"
#include "compiler/passes/byte_weights.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/weight_matrix.h"
#include "kernels/description.h"

namespace limber::passes {
namespace {

using ops::Tensor;

constexpr int64_t kBlock = 32;

bool HoldsExactly(DType type, const WeightMatrix& weights) {
  for (int64_t k = 0; k < weights.depth(); ++k) {
    for (int64_t column = 0; column < weights.columns(); ++column) {
      const double weight = weights.At(k, column);
      if (Scalar::FromDouble(type, weight).ToDouble() != weight) return false;
    }
  }
  return true;
}

// These give a null tensor if the weights do not allow it.

Tensor HalfProduct(Tensor x, const WeightMatrix& weights, DType type) {
  char* data = nullptr;
  const Bytes halves = Bytes::Allocate(2 * weights.columns() * weights.depth(), &data);
  for (int64_t column = 0; column < weights.columns(); ++column) {
    if (!std::isfinite(Scalar::FromDouble(type, weights.Largest(column)).ToDouble())) return {};
    for (int64_t k = 0; k < weights.depth(); ++k)
      Scalar::FromDouble(type, weights.At(k, column)).Store(data, column * weights.depth() + k);
  }
  ops::Composer& c = x.composer();
  const Tensor columns = MakeConstant(c, {type, {weights.columns(), weights.depth()}, halves});
  return x.With(c.MatMul(x.value(), Transposed(columns).value()));
}

Tensor Int8Product(Tensor x, const WeightMatrix& weights) {
  const std::optional<ByteWeights> bytes = ToBytes(x.composer(), weights);
  return bytes ? DynamicMatMul(x, {x.rank() - 1}, {bytes->levels, bytes->scales, {}}) : Tensor();
}

// Sums of squares.
struct Loss {
  double weights = 0;
  double errors = 0;
};

// Each block's codes span its weights and 0, which stays exact.
Tensor BlockProduct(Tensor x, const WeightMatrix& weights, int bits, Loss& loss) {
  for (int64_t column = 0; column < weights.columns(); ++column) {
    if (std::isnan(weights.Largest(column))) return {};
  }
  const double most = (1 << bits) - 1;
  ops::BlockWeights::Scaling current = {};
  const auto scaling = [&](int64_t block, int64_t column) {
    double low = 0;
    double high = 0;
    for (int64_t k = block * kBlock; k < std::min((block + 1) * kBlock, weights.depth()); ++k) {
      low = std::min<double>(low, weights.At(k, column));
      high = std::max<double>(high, weights.At(k, column));
    }
    const double scale = std::max((high - low) / most, 1e-30);
    return current = {scale, std::rint(-low / scale)};
  };
  const auto code = [&](int64_t k, int64_t column) {
    const double weight = weights.At(k, column);
    const double level = std::clamp(std::rint(weight / current.scale) + current.zero, 0.0, most);
    const double error = (level - current.zero) * current.scale - weight;
    loss.weights += weight * weight;
    loss.errors += error * error;
    return static_cast<uint32_t>(level);
  };
  return MatMulInBlocks(
      x, ops::BlockWeights{weights.depth(), weights.columns(), kBlock, bits, code, scaling});
}

// What blocks have cost a model.
class Tally {
 public:
  void Add(const Loss& loss, const std::string& source) {
    total_ = {total_.weights + loss.weights, total_.errors + loss.errors};
    if (Percent(loss) > Percent(worst_)) std::tie(worst_, worst_source_) = std::tie(loss, source);
  }

  void Report(const WeightFormat& format, const Options& options) const {
    if (total_.errors == 0 || !options.warn) return;
    options.warn(
        absl::StrFormat("storing weights as %s changes them by %.2g%% (root mean square), and "
                        "those of %s by %.2g%%",
                        format.flag, Percent(total_),
                        worst_source_.empty() ? "one product" : worst_source_, Percent(worst_)));
  }

 private:
  static double Percent(const Loss& loss) {
    return loss.errors == 0 ? 0 : 100 * std::sqrt(loss.errors / loss.weights);
  }

  Loss total_;
  Loss worst_;
  std::string worst_source_;
};

}  // namespace

void NarrowWeights(ir::Module& module, const Options& options) {
  const WeightFormat& format = WeightFormatOf(options.weights);
  const ir::Block* startup = module.startup ? module.functions[*module.startup].body : nullptr;
  Tally tally;
  ReplaceEach<ir::MatMulOp>(module, [&](ops::Composer& c, ir::MatMulOp matmul) -> Tensor {
    const std::optional<WeightMatrix> weights = WeightMatrix::Of(matmul.rhs());
    if (!weights || c.scope()->block == startup ||
        weights->depth() * weights->columns() < options.target.least_narrow_elements)
      return {};
    const Tensor x(c, matmul.lhs());
    if (format.has_blocks()) {
      Loss loss;
      const Tensor product = BlockProduct(x, *weights, format.code_bits, loss);
      tally.Add(loss, module.sources[matmul->source]);
      return product;
    }
    if (format.weights == DType::kI8) return Int8Product(x, *weights);
    if (IsHalf(format.weights)) return HalfProduct(x, *weights, format.weights);
    for (const DType half : {DType::kF16, DType::kBF16}) {
      if (options.target.packs_float32 && HoldsExactly(half, *weights))
        return HalfProduct(x, *weights, half);
    }
    return {};
  });
  tally.Report(format, options);
}

}  // namespace limber::passes
