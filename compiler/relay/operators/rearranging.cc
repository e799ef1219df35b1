// Operators that pad, or move elements between axes. All are views.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/operators.h"
#include "compiler/relay/operators/layout.h"
#include "support/text.h"

namespace limber::relay {
namespace {

using ops::Concatenated;
using ops::PadMode;

struct Margins {
  Dims before, after;
};

// `pairs` are for `count` axes from `first` on.
absl::StatusOr<Margins> ReadMargins(const Dims& pairs, int rank, int first, int count) {
  if (Count(pairs) != 2 * count)
    return Invalid("expects a pair of widths for each of ", count, " axes");
  Margins margins = {Dims(rank), Dims(rank)};
  for (int a = 0; a < count; ++a) {
    margins.before[first + a] = pairs[2 * a];
    margins.after[first + a] = pairs[2 * a + 1];
  }
  return margins;
}

Result PadBy(Op o) {
  const Tensor x = o[0];
  const bool is_dynamic = Count(o.arguments) == 3;
  ASSIGN_OR_RETURN(const Margins margins,
                   ReadMargins(o.Integers(is_dynamic ? 1 : 3, "pad_width"), x.rank(), 0, x.rank()));
  const ops::Argument fill = o[1] ? ops::Argument(o.arguments.back()) : o.Float("pad_value", 0);
  return Pad(x, margins.before, margins.after, fill,
             o.Choice<PadMode>("pad_mode", {{"constant", PadMode::kConstant},
                                            {"reflect", PadMode::kReflect},
                                            {"edge", PadMode::kEdge},
                                            {"wrap", PadMode::kWrap}}));
}

Result MirrorPad(Op o) {
  Tensor x = o[0];
  ASSIGN_OR_RETURN(const Margins margins,
                   ReadMargins(o.Integers(1, "pad_width"), x.rank(), 0, x.rank()));
  if (!o.Choice<bool>("mode", {{"SYMMETRIC", true}, {"REFLECT", false}}))
    return Pad(x, margins.before, margins.after, 0, PadMode::kReflect);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = x.dim(axis);
    const Dim& before = margins.before[axis];
    const Dim& after = margins.after[axis];
    if (before == 0 && after == 0) continue;
    o.c.Require(And(InRange(before, 0, extent + 1), InRange(after, 0, extent + 1)),
                Message::Of("cannot mirror ", before, " and ", after, " elements of ", extent));
    x = ViewAlong(x, axis, AsExtent(o.c, before + extent + after), [&](const Dim& i) {
      return Min(Max(i - before, before - 1 - i), 2 * extent + before - 1 - i);
    });
  }
  return x;
}

// Puts stride - 1 fillers between neighbours.
Result Dilate(Op o) {
  Tensor x = o[0];
  if (x.rank() == 0) return Invalid("expects a tensor with axes");
  ASSIGN_OR_RETURN(const auto strides, ReadList(o, "strides", x.rank(), 1));
  const double filler = o.Float("dilation_value", 0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t stride = strides[axis];
    const Dim extent = AsExtent(o.c, Max((x.dim(axis) - 1) * stride + 1, 0));
    x = ViewAlong(x, axis, extent, [&](const Dim& i) { return FloorDiv(i, stride); });
    const Tensor phase = ops::Apply(ScalarFn::kRem, {Iota(o.c, extent), stride});
    x = Where(AlongAxis(IsEqual(phase, 0), axis, x.rank()), x, filler);
  }
  return x;
}

Dim Divided(Op o, const Dim& extent, const Dim& block) {
  o.c.Require(Equal(FloorMod(extent, block), 0),
              Message::Of("cannot divide an axis of size ", extent, " into blocks of ", block));
  return FloorDiv(extent, block);
}

Result DepthToSpace(Op o) {
  ASSIGN_OR_RETURN(const Layout layout, ReadImageLayout(o, 2));
  ASSIGN_OR_RETURN(const auto sizes, ReadList(o, "block_size", 1, 1));
  const bool depth_is_inner = o.Choice<bool>("mode", {{"DCR", true}, {"CRD", false}});
  const Tensor x = layout.In(o[0]);
  const int64_t block = sizes[0];
  const Dim depth = Divided(o, x.dim(1), block * block);
  const Dims dims = {x.dim(0), depth, AsExtent(o.c, x.dim(2) * block),
                     AsExtent(o.c, x.dim(3) * block)};
  return layout.Out(View(x, dims, [&](const Dims& i) -> Dims {
    const Dim place = FloorMod(i[2], block) * block + FloorMod(i[3], block);
    return {i[0], depth_is_inner ? place * depth + i[1] : i[1] * (block * block) + place,
            FloorDiv(i[2], block), FloorDiv(i[3], block)};
  }));
}

Result SpaceToDepth(Op o) {
  ASSIGN_OR_RETURN(const Layout layout, ReadImageLayout(o, 2));
  ASSIGN_OR_RETURN(const auto sizes, ReadList(o, "block_size", 1, 1));
  o.Choice<bool>("mode", {{"DCR", true}, {"", true}});
  const Tensor x = layout.In(o[0]);
  const int64_t block = sizes[0];
  const Dims places = {FloorDiv(x.dim(2), block), FloorDiv(x.dim(3), block)};
  const Tensor blocks = View(x, Concatenated({{x.dim(0), block, block, x.dim(1)}, places}),
                             [&](const Dims& i) -> Dims {
                               return {i[0], i[3], i[4] * block + i[1], i[5] * block + i[2]};
                             });
  return layout.Out(Reshape(
      blocks, Concatenated({{x.dim(0), AsExtent(o.c, x.dim(1) * (block * block))}, places})));
}

// The blocks cover the axes after the batch.
absl::StatusOr<Dims> ReadBlocks(Op o) {
  const int count = Count(o.Ints("block_shape", {1, 1}));
  if (count == 0 || count >= o[0].rank() || count + o[0].rank() > kMaxRank)
    return Invalid("has a block_shape that does not fit rank ", o[0].rank());
  ASSIGN_OR_RETURN(const auto blocks, ReadList(o, "block_shape", count, 1));
  return Dims(blocks.begin(), blocks.end());
}

Result SpaceToBatch(Op o) {
  ASSIGN_OR_RETURN(const Dims blocks, ReadBlocks(o));
  const int count = Count(blocks);
  ASSIGN_OR_RETURN(const Margins margins,
                   ReadMargins(o.Integers(1, "paddings"), o[0].rank(), 1, count));
  const Tensor x = Pad(o[0], margins.before, margins.after, o.Float("pad_value", 0));
  Dims dims = x.dims();
  for (int a = 0; a < count; ++a) dims[1 + a] = Divided(o, dims[1 + a], blocks[a]);
  const Tensor split = View(x, Concatenated({blocks, dims}), [&](const Dims& i) {
    Dims source(i.begin() + count, i.end());
    for (int a = 0; a < count; ++a) source[1 + a] = source[1 + a] * blocks[a] + i[a];
    return source;
  });
  for (const Dim& block : blocks) dims[0] = AsExtent(o.c, dims[0] * block);
  return Reshape(split, dims);
}

Result BatchToSpace(Op o) {
  ASSIGN_OR_RETURN(const Dims blocks, ReadBlocks(o));
  const int count = Count(blocks);
  ASSIGN_OR_RETURN(const Margins crops, ReadMargins(o.Integers(1, "crops"), o[0].rank(), 1, count));
  Dims dims = o[0].dims();
  for (int a = 0; a < count; ++a) {
    dims[0] = Divided(o, dims[0], blocks[a]);
    dims[1 + a] = AsExtent(o.c, dims[1 + a] * blocks[a] - AsExtent(o.c, crops.before[1 + a]) -
                                    AsExtent(o.c, crops.after[1 + a]));
  }
  return View(o[0], dims, [&](Dims i) {
    Dim place;
    for (int a = 0; a < count; ++a) {
      const Dim position = i[1 + a] + crops.before[1 + a];
      place = place * blocks[a] + FloorMod(position, blocks[a]);
      i[1 + a] = FloorDiv(position, blocks[a]);
    }
    i[0] = place * dims[0] + i[0];
    return i;
  });
}

// An axis of a layout such as NCHW4c, where "4c" is the inner part of C and has the factor 4.
struct LayoutAxis {
  char letter;         // In upper case.
  int64_t factor = 0;  // 0 for an outer part.
};

absl::StatusOr<std::vector<LayoutAxis>> ReadLayoutAxes(Op o, const std::string& name) {
  const std::string text = o.String(name, "");
  std::vector<LayoutAxis> axes;
  int64_t factor = 0;
  bool is_valid = true;
  for (const char c : text) {
    if (absl::ascii_isdigit(c) && factor < kMaxExtent / 10) {
      factor = factor * 10 + (c - '0');
      continue;
    }
    const char letter = absl::ascii_toupper(c);
    is_valid &= absl::ascii_isalpha(c) && (factor == 0) == (c == letter) &&
                std::ranges::count(text, c) == 1 && std::ranges::count(text, letter) == 1;
    axes.push_back({letter, std::exchange(factor, 0)});
  }
  if (is_valid && factor == 0 && Count(axes) <= kMaxRank) return axes;
  return Invalid("expects a layout such as NCHW4c as ", name, ", but has ", Quoted(text));
}

int64_t FactorOf(const std::vector<LayoutAxis>& layout, char letter) {
  int64_t factor = 1;
  for (const LayoutAxis& axis : layout) {
    if (axis.letter == letter) factor = std::max(factor, axis.factor);
  }
  return factor;
}

Result TransformLayout(Op o) {
  ASSIGN_OR_RETURN(const auto from, ReadLayoutAxes(o, "src_layout"));
  ASSIGN_OR_RETURN(const auto to, ReadLayoutAxes(o, "dst_layout"));
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, Count(from), Count(from)));
  std::map<char, Dim> extents;
  for (int a = 0; a < x.rank(); ++a) {
    if (from[a].factor == 0) extents[from[a].letter] = x.dim(a) * FactorOf(from, from[a].letter);
    if (from[a].factor != 0) RequireEqual(o.c, x.dim(a), from[a].factor, "an axis and its factor");
  }
  const auto is_known = [&](const LayoutAxis& axis) { return extents.contains(axis.letter); };
  if (!std::ranges::all_of(to, is_known) ||
      std::ranges::count(to, 0, &LayoutAxis::factor) != std::ssize(extents))
    return Invalid("expects src_layout and dst_layout to have the same axes");
  Dims dims;
  for (const LayoutAxis& axis : to) {
    dims.push_back(axis.factor != 0 ? axis.factor
                                    : AsExtent(o.c, Divided(o, extents[axis.letter],
                                                            FactorOf(to, axis.letter))));
  }
  return View(x, dims, [&](const Dims& i) {
    std::map<char, Dim> whole;
    for (int a = 0; a < Count(to); ++a) {
      Dim& position = whole[to[a].letter];
      position = position + i[a] * (to[a].factor == 0 ? FactorOf(to, to[a].letter) : 1);
    }
    Dims source;
    for (const LayoutAxis& axis : from) {
      source.push_back(axis.factor == 0 ? FloorDiv(whole[axis.letter], FactorOf(from, axis.letter))
                                        : FloorMod(whole[axis.letter], axis.factor));
    }
    return source;
  });
}

constexpr OperatorRow kRows[] = {
    {"dyn.nn.pad", PadBy, 3},
    {"layout_transform", TransformLayout, 1},
    {"nn.batch_to_space_nd", BatchToSpace, 1},
    {"nn.depth_to_space", DepthToSpace, 1},
    {"nn.dilate", Dilate, 1},
    {"nn.mirror_pad", MirrorPad, 1},
    {"nn.pad", PadBy, 1, 2},
    {"nn.space_to_batch_nd", SpaceToBatch, 1},
    {"nn.space_to_depth", SpaceToDepth, 1},
};

}  // namespace

absl::Span<const OperatorRow> RearrangingOperators() { return kRows; }

}  // namespace limber::relay
