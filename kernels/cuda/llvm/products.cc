#include "kernels/cuda/llvm/products.h"

#include <algorithm>
#include <bit>

#include "ir/core/limits.h"
#include "kernels/codegen/scalar_fns.h"
#include "support/arithmetic.h"

namespace limber::kernels::cuda {
namespace {

using llvm::Value;

// The sums that one thread holds.
constexpr int kMaxSums = 32;
constexpr int kMaxRowsInTile = 8;
// Each of them must be one chain, which may be this many times as long as a reduction's.
constexpr int kChainFactor = 4;
constexpr int64_t kMaxDepthOfTile = 8192;

}  // namespace

int Products::RowsInTile() const {
  const auto is_short = [](const Product& product) {
    return !product.depth.is_parameter && product.depth.value <= kMaxDepthOfTile;
  };
  if (!SharesWeights(kernel_) || !std::ranges::all_of(kernel_.products, is_short)) return 1;
  return std::min(kMaxRowsInTile,
                  static_cast<int>(std::bit_floor(kMaxSums / kernel_.products.size())));
}

Value* Products::Resolve(const Size& size) const {
  return size.is_parameter ? team_.argument(Count(kernel_.buffers) + static_cast<int>(size.value))
                           : e_.Int(size.value);
}

Value* Products::Start(const Matrix& matrix, const Row& row) {
  Value* start = Resolve(matrix.offset);
  for (int v = 0; v < Count(row); ++v)
    start = e_.CreateAdd(start, e_.CreateMul(row[v], Resolve(matrix.row_strides[v])));
  return e_.CreateGEP(e_.StoredTypeOf(kernel_.buffers[matrix.buffer]),
                      team_.argument(matrix.buffer), start);
}

// `turn` counts the block's own columns.
Value* Products::KeptColumn(int product, Value* turn) {
  int64_t before = 0;
  for (int p = 0; p < product; ++p) before += 4 * kernel_.products[p].depth.value;
  return e_.Offset(team_.stage()->kept_weights,
                   e_.CreateAdd(e_.CreateMul(turn, e_.Int(kept_column_bytes_)), e_.Int(before)));
}

// For panels, as in PanelOffset.
Value* Products::StartOfColumn(int product, const Row& row, Value* column) {
  const Product& of = kernel_.products[product];
  Value* offset = e_.CreateMul(column, Resolve(of.column_stride));
  if (of.layout == Layout::kPanels) {
    Value* in_panel = e_.CreateAnd(column, kPanelWidth - 1);
    offset = e_.CreateAdd(
        e_.CreateMul(e_.CreateSub(column, in_panel), e_.Int(StoredDepthOf(kernel_, of))),
        e_.CreateMul(in_panel, e_.Int(FormatOf(kernel_, of).depth_of_step)));
  }
  return e_.CreateGEP(e_.StoredTypeOf(kernel_.buffers[of.rhs.buffer]), Start(of.rhs, row), offset);
}

Value* Products::WeightInBlock(const Product& product, Value* column_start, Value* k) {
  const WeightFormat& format = FormatOf(kernel_, product);
  Value* first = e_.CreateMul(e_.CreateUDiv(k, e_.Int(product.block)),
                              e_.Int(format.WordsOfBlock(product.block)));
  const auto word = [&](DType type, Value* at) {
    return team_.Load(type, column_start,
                      e_.CreateMul(e_.CreateAdd(first, at), e_.Int(kPanelWidth)));
  };
  Value* bit = e_.CreateMul(e_.CreateAnd(k, product.block - 1), e_.Int(format.code_bits));
  Value* codes = word(DType::kU32, e_.CreateAdd(e_.CreateLShr(bit, 5), e_.Int(kBlockHeaderWords)));
  Value* code =
      e_.CreateAnd(e_.CreateLShr(codes, e_.CreateTrunc(e_.CreateAnd(bit, 31), e_.getInt32Ty())),
                   (1 << format.code_bits) - 1);
  Value* centred =
      e_.CreateFSub(e_.CreateUIToFP(code, e_.getFloatTy()), word(DType::kF32, e_.Int(1)));
  return e_.CreateFMul(centred, word(DType::kF32, e_.Int(0)));
}

Value* Products::Weight(const Product& product, Value* column_start, Value* k) {
  const WeightFormat& format = FormatOf(kernel_, product);
  if (format.has_blocks()) return WeightInBlock(product, column_start, k);
  Value* index = e_.CreateMul(k, Resolve(product.depth_stride));
  if (product.layout == Layout::kPanels) {
    Value* in_step = e_.CreateAnd(k, format.depth_of_step - 1);
    index = e_.CreateAdd(e_.CreateMul(e_.CreateSub(k, in_step), e_.Int(kPanelWidth)), in_step);
  }
  return codegen::EmitScalarFn(e_, ScalarFn::kCast,
                               {team_.Load(format.weights, column_start, index)}, format.weights,
                               format.sums);
}

void Products::KeepWeights() {
  if (kept_column_bytes_ == 0) return;
  const Team::Stage& stage = *team_.stage();
  e_.If(stage.fills_weights, [&] {
    llvm::AllocaInst* turn = e_.Variable(e_.Int(0));
    e_.For(stage.block, Resolve(kernel_.extents[kernel_.rank - 1]), stage.blocks,
           [&](Value* column) {
             for (int p = 0; p < Count(kernel_.products); ++p) {
               Value* from = StartOfColumn(p, {}, column);
               Value* to = KeptColumn(p, e_.Get(turn));
               e_.For(stage.worker, Resolve(kernel_.products[p].depth), kMaxBlockThreads,
                      [&](Value* k) {
                        e_.KeepRolled();
                        team_.Store(DType::kF32, to, k, team_.Load(DType::kF32, from, k));
                      });
             }
             e_.Set(turn, e_.CreateAdd(e_.Get(turn), e_.Int(1)));
           });
    team_.MeetBlock();
  });
}

Value* Products::LoadFour(Value* start, Value* k) {
  return e_.CreateAlignedLoad(Emitter::VectorOf(e_.getFloatTy(), 4),
                              e_.CreateGEP(e_.getFloatTy(), start, k), llvm::Align(16));
}

Value* Products::CanLoadFour(absl::Span<const Operands> group) {
  Value* addresses = e_.Int(0);
  for (const Operands& in : group) {
    const Product& product = kernel_.products[in.product];
    const Size& depth = product.depth;
    if (product.layout != Layout::kStrided || !product.depth_stride.Is(1) || depth.is_parameter ||
        depth.value <= 0 || depth.value > kMaxExtent / 2 || depth.value % 4 != 0)
      return e_.getFalse();
    for (Value* start : in.rows)
      addresses = e_.CreateOr(addresses, e_.CreatePtrToInt(start, e_.getInt64Ty()));
    addresses = e_.CreateOr(addresses, e_.CreatePtrToInt(in.weights, e_.getInt64Ty()));
  }
  return e_.CreateIsNull(e_.CreateAnd(addresses, 15));
}

// So many sums have loads enough in flight, and no registers for more.
void Products::LimitUnrolling(absl::Span<const Operands> group) {
  if (group.size() * group.front().rows.size() >= kMaxRowsInTile) e_.KeepRolled();
}

// The loop has a fixed length, so that ptxas can unroll it and have many loads in flight.
void Products::TakeFours(absl::Span<Operands> group, int64_t depth) {
  const auto narrow = [&](Value* number) { return e_.CreateTrunc(number, e_.getInt32Ty()); };
  const int64_t round = 4 * llvm::cast<llvm::ConstantInt>(team_.place().members)->getSExtValue();
  Value* own = narrow(e_.CreateShl(team_.place().member, 2));
  const auto take = [&](Value* first) {
    Value* k = e_.CreateNUWAdd(first, own);
    for (Operands& in : group) {
      Value* weights = LoadFour(in.weights, k);
      for (size_t r = 0; r < in.rows.size(); ++r) {
        Value* row = LoadFour(in.rows[r], k);
        for (uint64_t i = 0; i < 4; ++i)
          in.sums[r].Take(
              e_.CreateFMul(e_.CreateExtractElement(row, i), e_.CreateExtractElement(weights, i)));
      }
    }
  };
  const int64_t whole = depth / round * round;
  e_.For(narrow(e_.Int(0)), narrow(e_.Int(whole)), narrow(e_.Int(round)), [&](Value* first) {
    LimitUnrolling(group);
    take(first);
  });
  if (whole == depth) return;
  e_.If(e_.CreateICmpSLT(own, narrow(e_.Int(depth - whole))), [&] { take(narrow(e_.Int(whole))); });
}

void Products::TakeOnes(absl::Span<Operands> group, const Size& depth, bool is_shared) {
  const auto take = [&](Value* k) {
    LimitUnrolling(group);
    for (Operands& in : group) {
      const Product& product = kernel_.products[in.product];
      const WeightFormat& format = FormatOf(kernel_, product);
      Value* weight = Weight(product, in.weights, k);
      for (size_t r = 0; r < in.rows.size(); ++r) {
        Value* element =
            codegen::EmitScalarFn(e_, ScalarFn::kCast, {team_.Load(format.rows, in.rows[r], k)},
                                  format.rows, format.sums);
        in.sums[r].Take(
            codegen::EmitScalarFn(e_, ScalarFn::kMul, {element, weight}, format.sums, format.sums));
      }
    }
  };
  is_shared ? team_.AcrossMembers(Resolve(depth), take)
            : e_.For(e_.Int(0), Resolve(depth), 1, take);
}

// One loop serves all products of one depth, as the gates of a cell are, which share their rows.
std::vector<Value*> Products::Multiply(absl::Span<const Row> rows, Value* column, bool is_shared) {
  std::vector<Value*> results(kernel_.products.size());
  for (int first = 0; first < Count(results); ++first) {
    if (results[first] != nullptr) continue;
    const Size& depth = kernel_.products[first].depth;
    std::optional<int64_t> terms;
    if (!depth.is_parameter)
      terms = CeilDivide(std::max<int64_t>(depth.value, 0),
                         is_shared ? kChainFactor * kWarpThreads : 1);
    std::vector<Operands> group;
    for (int p = first; p < Count(results); ++p) {
      const Product& product = kernel_.products[p];
      if (product.depth != depth) continue;
      Operands& in =
          group.emplace_back(Operands{p, StartOfColumn(p, rows.front(), column), {}, {}});
      if (kept_column_bytes_ > 0) {
        const auto generic = [&](Value* pointer) {
          return e_.CreateAddrSpaceCast(pointer, e_.getPtrTy());
        };
        Value* kept = KeptColumn(p, e_.CreateUDiv(column, team_.stage()->blocks));
        in.weights =
            e_.CreateSelect(team_.stage()->keeps_weights, generic(kept), generic(in.weights));
      }
      for (const Row& row : rows) {
        in.rows.push_back(Start(product.lhs, row));
        in.sums.emplace_back(e_, ScalarFn::kAdd, FormatOf(kernel_, product).sums, 0, terms);
      }
    }
    e_.If(
        is_shared ? CanLoadFour(group) : e_.getFalse(),
        [&] { TakeFours(absl::MakeSpan(group), depth.value); },
        [&] { TakeOnes(absl::MakeSpan(group), depth, is_shared); });
    for (const Operands& in : group) {
      const DType type = FormatOf(kernel_, kernel_.products[in.product]).sums;
      std::vector<Value*> parts;
      for (const codegen::Accumulator& sum : in.sums) parts.push_back(sum.Result());
      results[in.product] = !is_shared         ? parts.front()
                            : parts.size() > 1 ? team_.SumEach(type, std::move(parts))
                                               : team_.Reduce(ScalarFn::kAdd, type, parts.front());
    }
  }
  return results;
}

}  // namespace limber::kernels::cuda
