#include "compiler/cpu_composites.h"

#include <algorithm>

#include "compiler/ops/attention.h"
#include "compiler/ops/convolution.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "ir/core/limits.h"

namespace limber {
namespace {

// Short transforms are faster as products with the DFT's matrix. A prime factor above 7 makes the
// FFT several times slower, so it then takes longer ones to gain.
bool SuitsFft(const Dim& length) {
  if (!length.is_constant()) return true;
  int64_t rest = length.constant();
  if (rest < 128) return false;
  for (const int factor : {2, 3, 5, 7}) {
    while (rest % factor == 0) rest /= factor;
  }
  return rest == 1 || length.constant() >= 384;
}

// The scores of a few queries, as in a decoder's step, take little memory, and as plain products
// they stay open to the passes over loops.
constexpr int64_t kLeastTiledQueries = 8;

ir::Value* TakeAttention(ir::Builder& builder, ir::AttentionOp attention) {
  const Dims& queries = attention.queries()->dims();
  if (queries.size() < 2 || Less(queries[queries.size() - 2], kLeastTiledQueries) == 1 ||
      ir::IsConstant(attention.keys()) || ir::IsConstant(attention.values()))
    return nullptr;
  return builder.CreateOne(ir::MixOp::Make(ops::ScoresOf(builder, attention), attention.values(),
                                           attention.zeroes_nan()),
                           attention.result()->type);
}

ir::Value* TakeFourier(ir::Builder& builder, ir::FourierOp fourier) {
  if (!SuitsFft(fourier.length())) return nullptr;
  const absl::Span<const Dim> dims = fourier.signal()->dims();
  const Dims parameters = {Product(dims.first(dims.size() - 2)),
                           dims[dims.size() - 2],
                           dims.back(),
                           fourier.length(),
                           fourier.bins(),
                           fourier.is_inverse()};
  return builder.CreateOne(ir::RoutineOp::Make(Routine::kFourier, {fourier.signal()}, parameters),
                           fourier.result()->type);
}

constexpr int kRoutineAxes = 3;
// Products over the input in place beat the routine, if they are few and each is this deep.
constexpr int64_t kLeastGroupChannels = 16;
// Narrower groups leave most of the routine's lanes idle.
constexpr int64_t kLeastGroupWeights = 4;
// The routine copies one group's weights at each call.
constexpr int64_t kMostDenseWeights = 1 << 20;
// Fewer multiplications take less time than its call.
constexpr int64_t kLeastRoutineWork = 1 << 13;

// By the table of bench/against_onednn.cc. `shape` is that of the weights.
bool IsFasterAsRoutine(ir::ConvolutionOp convolution, absl::Span<const int64_t> shape) {
  const int64_t groups = convolution.groups();
  const int64_t depth = *CheckedProduct(shape.subspan(1));
  if (Less(Product(convolution.result()->dims()), CeilDivide(kLeastRoutineWork, depth)) == 1)
    return false;
  if (shape[1] == 1 && groups >= ops::kMinVectorChannels) return false;
  if (groups > 1) {
    return shape[0] / groups * shape[1] >= kLeastGroupWeights &&
           (groups > ops::kMaxMatMuls || shape[1] < kLeastGroupChannels);
  }
  // Each line of a window is a product, or else the overlapping windows are all copied.
  return Count(shape) == 2 + kRoutineAxes && shape[2] * shape[3] > ops::kMaxMatMuls &&
         convolution.axes().back().stride < shape.back() && shape[0] * depth <= kMostDenseWeights;
}

bool SuitsRoutine(ir::ConvolutionOp convolution) {
  const std::optional<std::vector<int64_t>> shape = AsConstants(convolution.weights()->dims());
  const auto is_huge = [](const ir::ConvolutionOp::Axis& axis) {
    return std::max(axis.stride, axis.dilation) > kMaxExtent;
  };
  return convolution.result()->dtype() == DType::kF32 && shape &&
         Count(*shape) <= 2 + kRoutineAxes && CheckedProduct(*shape) > 0 &&
         std::ranges::none_of(convolution.axes(), is_huge) &&
         IsFasterAsRoutine(convolution, *shape);
}

ir::Value* TakeConvolution(ir::Builder& builder, ir::ConvolutionOp convolution) {
  if (!SuitsRoutine(convolution)) return nullptr;
  const std::vector<ir::ConvolutionOp::Axis> axes = convolution.axes();
  const Dims& image = convolution.image()->dims();
  const Dims& weights = convolution.weights()->dims();
  const Dim filters = FloorDiv(weights[0], convolution.groups());
  Dims parameters = {image[0], convolution.groups(), weights[1], filters};
  for (int a = Count(axes); a < kRoutineAxes; ++a)
    parameters.insert(parameters.end(), {1, 1, 1, 1, 0, 1});
  // The weights become [groups, kernel..., channels, filters].
  const Dims i = ir::ViewIndices(Count(axes) + 3);
  Dims arranged = {convolution.groups()};
  Dims source = {i.front() * filters + i.back(), i[1 + Count(axes)]};
  for (int a = 0; a < Count(axes); ++a) {
    parameters.insert(parameters.end(),
                      {image[1 + a], weights[2 + a], axes[a].stride, axes[a].dilation,
                       axes[a].before, convolution.result()->dims()[1 + a]});
    arranged.push_back(weights[2 + a]);
    source.push_back(i[1 + a]);
  }
  arranged.insert(arranged.end(), {weights[1], filters});
  const ir::Values inputs = {convolution.image(),
                             builder.View(convolution.weights(), arranged, source)};
  return builder.CreateOne(ir::RoutineOp::Make(Routine::kConvolution, inputs, parameters),
                           convolution.result()->type);
}

}  // namespace

ir::Value* TakeOnCpu(ir::Builder& builder, const ir::Op& composite) {
  if (const auto convolution = composite.As<ir::ConvolutionOp>())
    return TakeConvolution(builder, convolution);
  if (const auto attention = composite.As<ir::AttentionOp>())
    return TakeAttention(builder, attention);
  if (const auto fourier = composite.As<ir::FourierOp>()) return TakeFourier(builder, fourier);
  return nullptr;
}

}  // namespace limber
