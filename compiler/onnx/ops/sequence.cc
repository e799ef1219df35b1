#include "compiler/ops/sequence.h"

#include "compiler/onnx/op_table.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

absl::StatusOr<Dim> Position(const Node& n, int input, const Dim& fallback) {
  if (!n.HasInput(input)) return fallback;
  ASSIGN_OR_RETURN(const Tensor position, n.TensorAt(input));
  return ReadDim(position);
}

absl::Status SequenceEmpty(Node& n) {
  ASSIGN_OR_RETURN(const DType type, n.Type("dtype", DType::kF32));
  return n.GiveItems({Item::EmptySequence(type)});
}

absl::Status SequenceConstruct(Node& n) {
  const Tensors elements = n.Inputs();
  if (std::ranges::all_of(elements,
                          [&](Tensor x) { return x.value()->type == n[0].value()->type; })) {
    return n.GiveItems({Item::StackOf(Stack(elements, 0))});
  }
  Item sequence = Item::EmptySequence(n[0].dtype());
  for (const Tensor& element : elements) sequence = Append(sequence, element);
  return n.GiveItems({sequence});
}

absl::Status SequenceInsert(Node& n) {
  ASSIGN_OR_RETURN(const Item sequence, n.SequenceAt(0));
  ASSIGN_OR_RETURN(const Tensor element, n.TensorAt(1));
  ASSIGN_OR_RETURN(const Dim position, Position(n, 2, Length(n.composer(), sequence)));
  return n.GiveItems({Insert(sequence, element, position)});
}

absl::Status SequenceAt(Node& n) {
  ASSIGN_OR_RETURN(const Item sequence, n.SequenceAt(0));
  ASSIGN_OR_RETURN(const Dim position, Position(n, 1, 0));
  return n.GiveItems({ItemAt(n.composer(), sequence, position)});
}

absl::Status SequenceErase(Node& n) {
  ASSIGN_OR_RETURN(const Item sequence, n.SequenceAt(0));
  ASSIGN_OR_RETURN(const Dim position, Position(n, 1, -1));
  return n.GiveItems({Erase(n.composer(), sequence, position)});
}

absl::Status SequenceLength(Node& n) {
  ASSIGN_OR_RETURN(const Item sequence, n.SequenceAt(0));
  return n.Give(FromDim(n.composer(), Length(n.composer(), sequence)));
}

absl::Status ConcatFromSequence(Node& n) {
  ASSIGN_OR_RETURN(const Item sequence, n.SequenceAt(0));
  if (sequence.kind == Item::Kind::kEmptySequence)
    return Invalid("has a sequence that is always empty");
  ops::Composer& c = n.composer();
  const bool stacks = n.Int("new_axis", 0) != 0;
  return n.GiveItems({WithOneRank(c, sequence, [&](const Item& alike) -> Item {
    const absl::StatusOr<int> axis = n.Axis(0, alike.rank + stacks);
    c.Fail(axis.status());
    if (!axis.ok()) return {};
    return (stacks ? ops::StackElements : ops::ConcatElements)(c, alike, *axis);
  })});
}

absl::Status SplitToSequence(Node& n) {
  ops::Composer& c = n.composer();
  const Tensor x = n[0];
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, x.rank()));
  const Dim& extent = x.dim(axis);
  if (n.HasInput(1)) RETURN_IF_ERROR(n.InputOfRank(1, 0, 1).status());
  const bool has_lengths = n.HasInput(1) && n[1].rank() > 0;
  const Dim chunk = n.HasInput(1) && !has_lengths ? AsExtent(c, ReadDim(n[1])) : 1;
  if (!has_lengths && chunk == 1) {
    // PyTorch's unbind gives a split of 1 and still expects the axis to go.
    const Tensor rows = MoveAxis(x, axis, 0);
    return n.GiveItems({Item::StackOf(n.Int("keepdims", 1) ? Unsqueeze(rows, axis + 1) : rows)});
  }
  n.Ignore({"keepdims"});  // It is only for when no split is given.
  c.Require(Less(0, chunk), Message::Of("cannot split into pieces of size 0"));
  const Tensor lengths = n[1];
  const Items initial = {Item::EmptySequence(x.dtype()), FromDim(c, 0)};
  const Items last = BuildLoop(
      c, has_lengths ? lengths.dim(0) : CeilDiv(extent, chunk), 1, initial,
      [&](const Dim& i, const Items& carries) -> ops::LoopStep {
        const Dim start = ops::ReadDim({c, carries[1].value});
        const Dim length = AsExtent(
            c, has_lengths ? ReadDim(SelectAt(lengths, 0, i)) : Min(chunk, extent - start));
        c.Require(LessEqual(start + length, extent),
                  Message::Of("has lengths that add up to more than ", extent));
        return {{Append(carries[0], Narrow(x, axis, start, length)), FromDim(c, start + length)}};
      });
  c.Require(Equal(ops::ReadDim({c, last[1].value}), extent),
            Message::Of("has lengths that do not add up to ", extent));
  return n.GiveItems({last[0]});
}

absl::Status Optional(Node& n) {
  n.Ignore({"type"});  // An empty optional takes the type of whatever it is joined with.
  Item item = n.HasInput(0) ? n.ItemAt(0) : Item();
  item.present = n.HasInput(0);
  return n.GiveItems({item});
}

absl::Status OptionalHasElement(Node& n) {
  return n.Give(Cast(FromDim(n.composer(), n.HasInput(0) ? n.ItemAt(0).present.value_or(1) : 0),
                     DType::kBool));
}

absl::Status OptionalGetElement(Node& n) {
  Item item = n.ItemAt(0);
  n.composer().Require(item.present.value_or(1), Message::Of("has an optional that is empty"));
  item.present.reset();
  return n.GiveItems({item});
}

constexpr OpRow kRows[] = {
    {"ConcatFromSequence", ConcatFromSequence, 1, Takes::kAnything},
    {"Optional", Optional, 0, Takes::kAnything},
    {"OptionalGetElement", OptionalGetElement, 1, Takes::kAnything},
    {"OptionalHasElement", OptionalHasElement, 0, Takes::kAnything},
    {"SequenceAt", SequenceAt, 2, Takes::kAnything},
    {"SequenceConstruct", SequenceConstruct, 1, Takes::kTensors},
    {"SequenceEmpty", SequenceEmpty, 0},
    {"SequenceErase", SequenceErase, 1, Takes::kAnything},
    {"SequenceInsert", SequenceInsert, 2, Takes::kAnything},
    {"SequenceLength", SequenceLength, 1, Takes::kAnything},
    {"SplitToSequence", SplitToSequence, 1, Takes::kTensors},
};

}  // namespace

OpFamily SequenceOps() { return {"Sequences and optionals", kRows}; }

}  // namespace limber::onnx
