#include "compiler/ops/item.h"

#include <bit>

#include "absl/strings/str_cat.h"

namespace limber::ops {

int HighestOf(const Ranks& ranks) { return static_cast<int>(std::bit_width(ranks.to_ulong())) - 1; }

std::string Describe(const Item& item) {
  const std::string tensors =
      absl::StrCat(NameOf(item.dtype), " tensor", item.is_sequence() ? "s" : "");
  const std::string rank =
      item.has_mixed_ranks() ? " of varying rank" : absl::StrCat(" of rank ", item.rank);
  switch (item.kind) {
    case Item::Kind::kNothing: return "nothing";
    case Item::Kind::kObject: return "an object";
    case Item::Kind::kTensor:
    case Item::Kind::kChoice: return absl::StrCat("a ", tensors, rank);
    case Item::Kind::kEmptySequence: return absl::StrCat("an empty sequence of ", tensors);
    default: return absl::StrCat("a sequence of ", tensors, rank);
  }
}

ir::Value* Box(Tensor x) { return x.composer().Pack(0, {{x.value()}, x.dims()}); }

Tensor Unbox(Composer& c, ir::Value* record, DType dtype, const Dims& dims) {
  ir::Op op = {.kind = ir::OpKind::kUnpack, .operands = {record}};
  for (const Dim& dim : dims)
    op.results.dims.push_back(dim.is_constant() ? c.module().NewSymbol(kExtentRange) : dim);
  return {c, c.CreateOne(std::move(op), {dtype, dims})};
}

Dims NewExtents(Composer& c, int rank) {
  Dims dims(rank);
  for (Dim& dim : dims) dim = c.module().NewSymbol(kExtentRange);
  return dims;
}

}  // namespace limber::ops
