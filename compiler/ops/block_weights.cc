#include "compiler/ops/block_weights.h"

#include <algorithm>
#include <numeric>

#include "compiler/fusion/constant_elements.h"
#include "compiler/ops/shape.h"
#include "ir/core/weight_formats.h"

namespace limber::ops {
namespace {

using fusion::ConstantElements;

// [columns, stored depth], as ir/core/weight_formats.h lays it out.
TensorData PackBlocks(const BlockWeights& weights, int64_t depth, int64_t block) {
  const WeightFormat& format = *FindBlockFormat(weights.bits <= 4 ? 4 : 8);
  TensorData packed = {format.weights, {weights.columns, format.StoredDepth(depth, block)}, {}};
  char* next = nullptr;
  packed.data = Bytes::Allocate(*CheckedProduct(packed.shape, 4), &next);
  const auto write = [&](auto word) {
    next = std::copy_n(reinterpret_cast<char*>(&word), 4, next);
  };
  for (int64_t column = 0; column < weights.columns; ++column) {
    for (int64_t k = 0; k < depth;) {
      const auto [scale, zero] = weights.scaling(k / weights.block, column);
      write(static_cast<float>(scale));
      write(static_cast<float>(zero));
      for (const int64_t end = k + block; k < end;) {
        uint32_t word = 0;
        for (int bit = 0; bit < 32; bit += format.code_bits, ++k)
          word |= (k < weights.depth ? weights.code(k, column) : 0) << bit;
        write(word);
      }
    }
  }
  return packed;
}

// How many successive rows of a matrix are plainly one and the same.
int64_t RepeatsOfRows(Tensor matrix) {
  const auto view = matrix.value()->MadeBy<ir::ViewOp>();
  int64_t repeats = view ? matrix.dim(0).constant() : 1;
  for (const Dim& coordinate : view ? view.coordinates() : Dims()) {
    if (!coordinate.Uses(ir::ViewIndex(0))) continue;
    const Atom* atom = coordinate.AsAtom();
    const bool divides = atom && atom->kind == AtomKind::kFloorDiv &&
                         atom->operands.front() == ir::ViewIndex(0) &&
                         atom->operands.back().is_constant();
    repeats = std::min(repeats, divides ? atom->operands.back().constant() : 1);
  }
  return repeats;
}

// As RepeatsOfRows, by the values. The builder writes out small views.
int64_t EqualRows(const ConstantElements& matrix, int64_t rows, int64_t columns) {
  int64_t period = 0;
  for (int64_t k = 1; k < rows && period != 1; ++k) {
    for (int64_t column = 0; column < columns; ++column) {
      if (matrix.At({k, column}).bits() != matrix.At({k - 1, column}).bits())
        period = std::gcd(period, k);
    }
  }
  return period == 0 ? rows : period;
}

}  // namespace

Tensor MatMulInBlocks(Tensor x, const BlockWeights& weights) {
  const bool is_one_block = weights.block >= weights.depth;
  const int64_t block =
      std::gcd(is_one_block ? RoundUp(weights.depth, kBlockSizes[0]) : weights.block,
               std::end(kBlockSizes)[-1]);
  if (block < kBlockSizes[0] || weights.depth == 0 || weights.columns == 0 || x.rank() == 0)
    return {};
  Composer& c = x.composer();
  const int last = x.rank() - 1;
  const int64_t depth = RoundUp(weights.depth, block);
  Dims after(x.rank());
  after[last] = depth - weights.depth;
  x = Conform(x, Concatenated({x.dims(0, last), {weights.depth}}), "its first input");
  const Tensor columns = MakeConstant(c, PackBlocks(weights, depth, block));
  return x.With(c.MatMul(Pad(x, Dims(x.rank()), after, 0).value(), Transposed(columns).value()));
}

Tensor MatMulInBlocks(Tensor x, const Quantized& weights) {
  const Tensor values = weights.values;
  const std::optional<ConstantElements> codes = ConstantElements::Of(values.value());
  if (!codes || values.rank() != 2 || SizeOf(values.dtype()) != 1 || x.dtype() != DType::kF32)
    return {};
  const int64_t depth = values.dim(0).constant();
  const int64_t columns = values.dim(1).constant();
  const Tensor zero = weights.zero ? weights.zero : Full(x.composer(), values.dtype(), {}, 0);
  const Tensors parameters = {BroadcastTo(weights.scale, values.dims()),
                              BroadcastTo(zero, values.dims())};
  int64_t block = depth;
  for (const Tensor parameter : parameters) {
    const std::optional<ConstantElements> written = ConstantElements::Of(parameter.value());
    int64_t repeats = RepeatsOfRows(parameter);
    if (repeats == 1 && written) repeats = EqualRows(*written, depth, columns);
    if (repeats < depth) block = block == depth ? repeats : std::gcd(block, repeats);
  }
  if (block <= 0) return {};
  const auto of_blocks = [&](Tensor parameter) {
    return ConstantElements::Of(
        ViewAlong(parameter, 0, CeilDivide(depth, block), [&](const Dim& i) {
          return i * block;
        }).value());
  };
  const std::optional<ConstantElements> scales = of_blocks(parameters[0]);
  const std::optional<ConstantElements> zeros = of_blocks(parameters[1]);
  if (!scales || !zeros) return {};

  int64_t lowest = UINT8_MAX;
  int64_t highest = INT8_MIN;
  for (int64_t i = 0; i < depth * columns; ++i) {
    const int64_t code = codes->At({i / columns, i % columns}).ToInt();
    lowest = std::min(lowest, code);
    highest = std::max(highest, code);
  }
  const auto code = [&](int64_t k, int64_t column) {
    return static_cast<uint32_t>(codes->At({k, column}).ToInt() - lowest);
  };
  const auto scaling = [&](int64_t index, int64_t column) {
    return BlockWeights::Scaling{
        scales->At({index, column}).ToDouble(),
        zeros->At({index, column}).ToDouble() - static_cast<double>(lowest)};
  };
  return MatMulInBlocks(
      x, BlockWeights{depth, columns, block, highest - lowest < 16 ? 4 : 8, code, scaling});
}

}  // namespace limber::ops
