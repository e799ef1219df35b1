// Codes of fewer than 8 bits, stored in streams of bits.

#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"
#include "compiler/onnx/op_table.h"
#include "compiler/ops/block_formats.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"
#include "support/arithmetic.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

using ops::Concatenated;

// A group of codes is stored as one number, whose digits they are.
struct Grouping {
  int size() const { return Count(place_values); }
  int bits() const { return 64 - std::countl_zero(static_cast<uint64_t>(end - 1)); }
  Dim WordsFor(const Dim& codes, int word_bits) const {
    return CeilDiv(CeilDiv(codes, size()) * bits(), word_bits);
  }

  int64_t radix;
  std::vector<int64_t> place_values = {};
  int64_t end = 1;  // Of the numbers.
};

absl::StatusOr<Grouping> ReadGrouping(const Node& n) {
  if (n.Has("bits") == n.Has("radix") || n.Has("radix") != n.Has("group_size"))
    return Invalid("needs either bits, or radix and group_size");
  const int64_t bits = n.Int("bits", 1);
  if (bits < 1 || bits > 8) return Invalid("needs from 1 to 8 bits, but has ", bits);
  Grouping grouping = {n.Int("radix", int64_t{1} << bits)};
  if (grouping.radix < 2 || grouping.radix > 256)
    return Invalid("needs a radix from 2 to 256, but has ", grouping.radix);
  ASSIGN_OR_RETURN(const int64_t size, n.Size("group_size", 1, 1));
  while (grouping.size() < size) {
    if (grouping.end > INT64_MAX / grouping.radix)
      return Invalid("has groups of ", size, " codes, which do not fit in 63 bits");
    grouping.place_values.push_back(grouping.end);
    grouping.end *= grouping.radix;
  }
  return grouping;
}

absl::StatusOr<int> WordBits(DType type) {
  if (type == DType::kU8 || type == DType::kU32) return 8 * SizeOf(type);
  return Invalid("needs words of uint8 or uint32, not ", NameOf(type));
}

// Reads the last axis as a stream of fields of `from` bits, lowest first and followed by zeros, and
// cuts that into `count` fields of `to` bits. Both are uint64.
Tensor Recut(Tensor fields, int from, int to, const Dim& count) {
  ops::Composer& c = fields.composer();
  const int last = fields.rank() - 1;
  const Tensor start = Unsqueeze(Iota(c, count), 1) * to;
  const Tensor source = start / from + Iota(c, (to + from - 2) / from + 1);
  const Tensor parts = Where(source < fields.dim(last), GatherUnchecked(fields, last, {source}), 0);
  // A negative distance wraps to one that shifts everything out.
  const Tensor distance = Cast(source * from - start, DType::kU64);
  const Tensor shifted = ops::Apply(ScalarFn::kShiftLeft, {parts, distance}) |
                         ops::Apply(ScalarFn::kShiftRight, {parts, 0 - distance});
  return DropAxes(Sum(shifted, {last + 1}), {last + 1}) & ((uint64_t{1} << to) - 1);
}

void RequireBelow(Tensor x, int64_t end, absl::string_view noun) {
  x.composer().RequireElements(Cast(x, DType::kI64).value(), 0, end, [&](const Message& value) {
    return Message::Of("has the ", noun, " ", value, ", but needs it below ", end);
  });
}

absl::Status Pack(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, n[0].rank()));
  ASSIGN_OR_RETURN(const Grouping grouping, ReadGrouping(n));
  ASSIGN_OR_RETURN(const DType type, n.Type("output_type", DType::kU8));
  ASSIGN_OR_RETURN(const int word_bits, WordBits(type));
  if (n[0].dtype() != DType::kU8)
    return Invalid("needs codes of uint8, not ", NameOf(n[0].dtype()));
  RequireBelow(n[0], grouping.radix, "code");
  const int last = n[0].rank() - 1;
  const Tensor codes = Cast(MoveAxis(n[0], axis, last), DType::kU64);
  const Dim groups = CeilDiv(codes.dim(last), grouping.size());
  Dims after(codes.rank());
  after[last] = groups * grouping.size() - codes.dim(last);
  const Tensor digits = Reshape(Pad(codes, Dims(codes.rank()), after, 0),
                                Concatenated({codes.dims(0, last), {groups, grouping.size()}}));
  const Tensor terms = digits * IntegerTable(c, DType::kU64, grouping.place_values);
  const Tensor words = Recut(DropAxes(Sum(terms, {last + 1}), {last + 1}), grouping.bits(),
                             word_bits, AsExtent(c, grouping.WordsFor(codes.dim(last), word_bits)));
  return n.Give(MoveAxis(Cast(words, type), last, axis));
}

absl::Status Unpack(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, n[0].rank()));
  ASSIGN_OR_RETURN(const Grouping grouping, ReadGrouping(n));
  ASSIGN_OR_RETURN(const int word_bits, WordBits(n[0].dtype()));
  const Dim count = AsExtent(c, ReadDim(n[1]));
  const Dim words = grouping.WordsFor(count, word_bits);
  c.Require(Equal(words, n[0].dim(axis)),
            Message::Of("needs ", words, " words for ", count, " codes, but has ", n[0].dim(axis)));
  const int last = n[0].rank() - 1;
  Tensor codes = Recut(Cast(MoveAxis(n[0], axis, last), DType::kU64), word_bits, grouping.bits(),
                       CeilDiv(count, grouping.size()));
  if (!std::has_single_bit(static_cast<uint64_t>(grouping.end)))
    RequireBelow(codes, grouping.end, "group");
  if (grouping.size() > 1) {
    const Tensor shifted =
        Unsqueeze(codes, last + 1) / IntegerTable(c, DType::kU64, grouping.place_values);
    codes = View(ops::Apply(ScalarFn::kRem, {shifted, grouping.radix}),
                 Concatenated({codes.dims(0, last), {count}}), [&](Dims i) {
                   i.push_back(FloorMod(i[last], grouping.size()));
                   i[last] = FloorDiv(i[last], grouping.size());
                   return i;
                 });
  }
  return n.Give(MoveAxis(Cast(codes, DType::kU8), last, axis));
}

absl::StatusOr<ops::BlockFormat> ReadBlockFormat(const Node& n) {
  const std::string wanted = n.String("format", "");
  std::vector<std::string> names;
  for (const ops::BlockFormat& format : ops::BlockFormats()) {
    if (names.emplace_back(absl::StrCat("gguf:", format.name)) == wanted) return format;
  }
  return Unsupported("has the format ", Quoted(wanted),
                     ", which is not supported\n  hint: the supported ones are ",
                     absl::StrJoin(names, ", "));
}

absl::Status DequantizePacked(Node& n) {
  ASSIGN_OR_RETURN(const ops::BlockFormat format, ReadBlockFormat(n));
  ASSIGN_OR_RETURN(const DType type, n.Type("output_dtype", DType::kF32));
  if (n[0].dtype() != DType::kU8 || !IsFloat(type))
    return Invalid("cannot decode ", NameOf(n[0].dtype()), " to ", NameOf(type));
  ASSIGN_OR_RETURN(const std::vector<int64_t> shape,
                   n.Sizes("shape", std::clamp(Count(n.Ints("shape")), 1, kMaxRank), 0, 0));
  if (shape.back() % format.elements != 0)
    return Invalid("has rows of ", shape.back(), " elements, but blocks of ", format.elements);
  const int64_t blocks = CheckedProduct(shape).value_or(INT64_MAX) / format.elements;
  if (blocks > kMaxExtent / format.bytes)
    return Unsupported("needs more than ", kMaxExtent, " bytes for its shape");
  const Tensor bytes = Conform(n[0], {blocks * format.bytes}, "its input");
  const Tensor values = format.decode(Reshape(bytes, {blocks, format.bytes}));
  return n.Give(Reshape(Cast(values, type), Dims(shape.begin(), shape.end())));
}

constexpr OpRow kRows[] = {
    {"DequantizePacked", DequantizePacked, 1},
    {"Pack", Pack, 1},
    {"Unpack", Unpack, 2},
};

}  // namespace

OpFamily PackingOps() { return {"Packed codes", kRows}; }

}  // namespace limber::onnx
