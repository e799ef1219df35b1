// ONNX Runtime's ops on weights that have a scale and a zero point for each block.

#include <bit>
#include <tuple>

#include "compiler/fusion/constant_elements.h"
#include "compiler/onnx/op_table.h"
#include "compiler/ops/block_weights.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/shape.h"
#include "support/status.h"

namespace limber::onnx {
namespace {

using fusion::ConstantElements;

absl::StatusOr<int> ReadBits(const Node& n) {
  const int64_t bits = n.Int("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    return Unsupported("has codes of ", bits, " bits, and not of 2, 4 or 8");
  return static_cast<int>(bits);
}

// The first `count` codes along the last axis of uint8, lowest bits first.
Tensor Unpacked(Tensor bytes, int bits, const Dim& count) {
  const int in_byte = 8 / bits;
  const Tensor repeated =
      ViewAlong(bytes, bytes.rank() - 1, count, [&](const Dim& i) { return FloorDiv(i, in_byte); });
  if (bits == 8) return repeated;
  const Tensor shifts = Cast((Iota(bytes.composer(), count) & (in_byte - 1)) * bits, DType::kU8);
  return ops::Apply(ScalarFn::kShiftRight, {repeated, shifts}) & ((1 << bits) - 1);
}

// Each element along the axis, for all of its block.
Tensor OverBlocks(Tensor x, int axis, const Dim& extent, int64_t block) {
  return ViewAlong(x, axis, extent, [&](const Dim& i) { return FloorDiv(i, block); });
}

absl::Status MatMulNBits(Node& n) {
  n.Ignore({"accuracy_level"});  // It only allows less precision.
  RETURN_IF_ERROR(n.RefuseAttributes({"weight_prepacked"}));
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const int bits, ReadBits(n));
  ASSIGN_OR_RETURN(const int64_t depth, n.Size("K", 0, 1));
  ASSIGN_OR_RETURN(const int64_t columns, n.Size("N", 0, 1));
  ASSIGN_OR_RETURN(const int64_t block, n.Size("block_size", 0, 16));
  if (!std::has_single_bit(static_cast<uint64_t>(block)) || n[1].dtype() != DType::kU8)
    return Invalid("needs weights of uint8, in blocks whose size is a power of two");
  const int64_t blocks = CeilDivide(depth, block);
  const auto by_column = [&](Tensor x, int64_t width) {
    return ReshapeInferring(x, {columns, width}, false);
  };
  const Tensor bytes = by_column(n[1], blocks * block * bits / 8);
  const Tensor scales = by_column(n[2], blocks);
  const Tensor zeros = !n.HasInput(3) ? Full(c, scales.dtype(), scales.dims(), 1 << (bits - 1))
                       : n[3].dtype() != DType::kU8
                           ? by_column(n[3], blocks)
                           : Unpacked(by_column(n[3], CeilDivide(blocks * bits, 8)), bits, blocks);
  if (c.failed()) return absl::OkStatus();

  Tensor y;
  const auto [packed, scale_table, zero_table] =
      std::tuple(ConstantElements::Of(bytes.value()), ConstantElements::Of(scales.value()),
                 ConstantElements::Of(zeros.value()));
  if (packed && scale_table && zero_table && !n.HasInput(4) && n[0].dtype() == DType::kF32) {
    const auto code = [&](int64_t k, int64_t column) -> uint32_t {
      return *packed->Address({column, k * bits / 8}) >> k * bits % 8 & ((1 << bits) - 1);
    };
    const auto scaling = [&](int64_t index, int64_t column) {
      return ops::BlockWeights::Scaling{scale_table->At({column, index}).ToDouble(),
                                        zero_table->At({column, index}).ToDouble()};
    };
    y = MatMulInBlocks(n[0], ops::BlockWeights{depth, columns, block, bits, code, scaling});
  }
  if (!y) {
    const auto for_each_weight = [&](Tensor x) {
      return n.HasInput(4) ? Take(x, Conform(n[4], {depth}, "its g_idx"), 1)
                           : OverBlocks(x, 1, depth, block);
    };
    const Tensor codes = Cast(Unpacked(bytes, bits, depth), scales.dtype());
    y = Dense(n[0],
              (codes - for_each_weight(Cast(zeros, scales.dtype()))) * for_each_weight(scales), {});
  }
  return n.Give(n.HasInput(5) ? y + Conform(n[5], {columns}, "its bias") : y);
}

// Takes from a table of int4 or uint4, which arrives with a byte for each code. The file gets two
// codes to a byte again, unless they are taken along the last axis.
Tensor TakeFourBit(Tensor table, Tensor indices, int axis) {
  const int last = table.rank() - 1;
  if (axis == last || table.size() == 0) return Take(table, indices, axis);
  const int64_t width = table.dim(last).constant();
  const int64_t rows = table.size().constant() / width;
  const auto codes = ConstantElements::Of(Reshape(table, {rows, width}).value());
  if (!codes) return Take(table, indices, axis);
  const int lowest = table.dtype() == DType::kI8 ? -8 : 0;
  TensorData pairs = {DType::kU8, {rows, CeilDivide(width, 2)}, {}};
  char* next = nullptr;
  pairs.data = Bytes::Allocate(rows * pairs.shape[1], &next);
  for (int64_t row = 0; row < rows; ++row) {
    const auto code = [&](int64_t i) {
      return i < width ? codes->At({row, i}).ToInt() - lowest : 0;
    };
    for (int64_t i = 0; i < width; i += 2) *next++ = static_cast<char>(code(i) | code(i + 1) << 4);
  }
  const Tensor packed = Reshape(MakeConstant(table.composer(), pairs),
                                ops::Concatenated({table.dims(0, last), {pairs.shape[1]}}));
  return Cast(Unpacked(Take(packed, indices, axis), 4, width), DType::kI32) + lowest;
}

// The table stays narrow, and only what is taken is decoded. An index out of range takes zeros.
absl::Status GatherBlockQuantized(Node& n) {
  ASSIGN_OR_RETURN(const Tensor table, n.InputOfRank(0, 1));
  ASSIGN_OR_RETURN(const int gathered, n.Axis(0, table.rank(), "gather_axis"));
  ASSIGN_OR_RETURN(const int blocked, n.Axis(1, table.rank(), "quantize_axis"));
  ASSIGN_OR_RETURN(const int64_t block, n.Size("block_size", 128, 1));
  ASSIGN_OR_RETURN(int bits, ReadBits(n));
  const bool is_four_bit = n.ItemAt(0).is_four_bit;
  const int last = table.rank() - 1;
  if (!is_four_bit && table.dtype() != DType::kU8)
    return Invalid("needs a table of int4, uint4 or uint8");
  if (is_four_bit) bits = 8;  // Such codes arrive with a byte each.
  if (bits < 8 && (gathered == last || blocked != last))
    return Unsupported(
        "has packed codes, and needs their blocks along the last axis and its indices for another");

  Dims dims = table.dims();
  dims[last] = dims[last] * (8 / bits);
  Dims block_dims = dims;
  block_dims[blocked] = CeilDiv(dims[blocked], block);
  if (!IsInteger(n[1].dtype()) || !IsFloat(n[2].dtype()))
    return Invalid("needs integers as indices, and floats as scales");
  const Tensor given = Cast(n[1], DType::kI64);
  const Tensor is_inside = (given >= 0 - dims[gathered]) & (given < dims[gathered]);
  const Tensor indices = Where(is_inside, given, 0);
  const auto take = [&](Tensor x) { return Take(x, indices, gathered); };
  const auto take_parameter = [&](Tensor x, int its_bits) {
    Dims stored = block_dims;
    stored[last] = CeilDiv(stored[last] * its_bits, 8);
    x = Conform(x, stored, "its scales and zero points");
    if (gathered == blocked) return take(OverBlocks(x, blocked, dims[blocked], block));
    x = take(x);
    if (its_bits < 8) x = Unpacked(x, its_bits, block_dims[last]);
    return OverBlocks(x, blocked < gathered ? blocked : blocked + n[1].rank() - 1, dims[blocked],
                      block);
  };
  const Tensor codes = is_four_bit ? TakeFourBit(table, indices, gathered)
                       : bits < 8  ? Unpacked(take(table), bits, dims[last])
                                   : take(table);
  const Tensor zeros = n.HasInput(3)
                           ? take_parameter(n[3], bits)
                           : Full(n.composer(), DType::kI32, {}, is_four_bit ? 0 : 1 << (bits - 1));
  const Tensor rows = Dequantize(codes, Widen(take_parameter(n[2], 8)), zeros);
  Tensor is_taken = is_inside;
  for (int axis = gathered; axis < last; ++axis) is_taken = Unsqueeze(is_taken, is_taken.rank());
  return n.Give(Cast(Where(is_taken, rows, 0), n[2].dtype()));
}

constexpr OpRow kRows[] = {
    {"com.microsoft::GatherBlockQuantized", GatherBlockQuantized, 3, Takes::kCodes},
    {"com.microsoft::MatMulNBits", MatMulNBits, 3},
};

}  // namespace

OpFamily BlockOps() { return {"ONNX Runtime's weights in blocks", kRows}; }

}  // namespace limber::onnx
