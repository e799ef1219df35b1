#include "compiler/ops/concat.h"

#include <algorithm>

#include "compiler/ops/axes.h"
#include "compiler/ops/shape.h"

namespace limber::ops {
namespace {

// Whether the model gives reason to expect that two extents differ: they are different numbers, or
// belong to two of its inputs and have different names.
bool AreMeantToDiffer(Tensor a, Tensor b, int axis) {
  const auto name = [&](Tensor x) {
    const Atom* extent = x.dim(axis).AsAtom();
    return extent && x.value()->DefinedBy(ir::OpKind::kUnpack) ? extent->label : "";
  };
  return Equal(a.dim(axis), b.dim(axis)) == 0 ||
         (!name(a).empty() && !name(b).empty() && name(a) != name(b));
}

// The result's extent on an axis that is not joined. It is the best known of the pieces', since a
// formula would hide from the passes that a cache only grows. Only where they are meant to differ
// is it that of the first piece that adds anything.
Dim CommonExtent(const Tensors& pieces, int axis, int joined_axis) {
  const auto differs = [&](Tensor piece) { return AreMeantToDiffer(pieces[0], piece, axis); };
  if (std::ranges::none_of(pieces, differs)) {
    return std::ranges::min(pieces, {}, [&](Tensor x) { return x.dim(axis).complexity(); })
        .dim(axis);
  }
  Dim extent = pieces.back().dim(axis);
  for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
    extent = piece->composer().Abbreviate(
        Select(Equal(piece->dim(joined_axis), 0), extent, piece->dim(axis)));
  }
  return extent;
}

}  // namespace

Tensor ConcatSkippingEmpty(const Tensors& pieces, int64_t axis) {
  Composer& c = pieces[0].composer();
  const auto filled = std::ranges::find_if(pieces, [](Tensor x) { return x.size() != 0; });
  const Tensor model =
      filled != pieces.end() ? *filled : std::ranges::max(pieces, {}, &Tensor::rank);
  const absl::StatusOr<int> joined = NormalizeAxis(axis, model.rank());
  c.Fail(joined.status());
  if (!joined.ok()) return model;

  Tensors kept;
  for (const Tensor& piece : pieces) {
    const bool has_rank = piece.rank() == model.rank();
    const bool adds_nothing = (has_rank ? piece.dim(*joined) : piece.size()) == 0;
    if (piece.dtype() != model.dtype() || !(has_rank || adds_nothing))
      return Concat({model, piece}, *joined);  // Which fails.
    if (!adds_nothing) kept.push_back(piece);
  }
  if (kept.empty()) return model;

  Dims dims(model.rank());
  for (int other = 0; other < model.rank(); ++other) {
    if (other != *joined) dims[other] = CommonExtent(kept, other, *joined);
  }
  for (Tensor& piece : kept) {
    dims[*joined] = piece.dim(*joined);
    for (int other = 0; other < model.rank(); ++other) {
      if (piece.dim(other) == dims[other]) continue;
      c.Require(Or(Equal(dims[other], piece.dim(other)), Equal(dims[*joined], 0)),
                Message::Of("needs its inputs' sizes on axis ", other, " to agree, but they are ",
                            dims[other], " and ", piece.dim(other)));
    }
    if (piece.dims() != dims) piece = View(piece, dims, [](Dims i) { return i; });
  }
  return Concat(kept, *joined);
}

}  // namespace limber::ops
