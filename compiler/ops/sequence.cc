#include "compiler/ops/sequence.h"

#include <functional>

#include "compiler/ops/branch.h"
#include "compiler/ops/choice.h"
#include "compiler/ops/concat.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/record.h"
#include "compiler/ops/shape.h"

namespace limber::ops {
namespace {

using ir::OpKind;
using Kind = Item::Kind;

// Each change of a list that remembers its elements copies them.
constexpr int kMaxRememberedElements = 64;

Item WithList(const Item& like, ir::Value* list) {
  return {Kind::kList, list, like.dtype, like.ranks};
}

// The elements of a short stack or of a list that remembers them.
std::optional<Items> KnownElements(Composer& c, const Item& sequence) {
  const Dim length = Length(c, sequence);
  if (!length.is_constant() || length.constant() >= kMaxRememberedElements) return std::nullopt;
  if (sequence.kind == Kind::kList && length != Count(sequence.members)) return std::nullopt;
  Items elements;
  for (int i = 0; i < length.constant(); ++i) elements.push_back(ItemAt(c, sequence, i));
  return elements;
}

Dim RankAt(Composer& c, const Item& list, const Dim& index) {
  return TagOf(c, FieldOf(c, list.value, index));
}

Dim CheckedPosition(Composer& c, const Dim& position, const Dim& length, bool may_be_end) {
  c.Require(InRange(position, -length, length + may_be_end),
            Message::Of("has the position ", position, ", but the sequence has length ", length));
  return Select(Less(position, 0), position + length, position);
}

// Joins `piece` of each element of a list, whose shapes are known only at run time.
Tensor JoinList(Composer& c, const Item& list, absl::FunctionRef<Tensor(Tensor)> piece,
                absl::FunctionRef<Tensor(const Tensors&)> concat) {
  const Dim length = Length(c, list);
  const auto piece_at = [&](const Dim& i) { return piece(ElementAt(c, list, i)); };
  const auto join = [&]() -> Items {
    return BuildLoop(c, length - 1, 1, {piece_at(0)},
                     [&](const Dim& i, const Items& joined) -> LoopStep {
                       return {{concat({Tensor(c, joined[0].value), piece_at(i + 1)})}};
                     });
  };
  const auto empty = [&]() -> Items {
    return {Full(c, list.dtype, Dims(piece(Full(c, list.dtype, Dims(list.rank), 0)).rank()), 0)};
  };
  return {c, BuildIf(c, Less(0, length), join, empty)[0].value};
}

}  // namespace

Item ListOf(Composer& c, Items elements) {
  ir::Values records;
  Ranks ranks;
  for (const Item& element : elements) {
    records.push_back(BoxAnyRank(c, element));
    ranks |= element.ranks;
  }
  Item list(Kind::kList, c.Pack(0, {std::move(records)}), elements[0].dtype, ranks);
  list.members = std::move(elements);
  return list;
}

Item AsList(Composer& c, const Item& sequence) {
  if (sequence.kind == Kind::kList) return sequence;
  Item empty = WithList(sequence, c.Pack(0, {}));
  if (sequence.kind == Kind::kEmptySequence) return empty;
  const Tensor rows(c, sequence.value);
  return BuildLoop(c, rows.dim(0), 1, {empty}, [&](const Dim& i, const Items& list) -> LoopStep {
    return {{WithList(sequence, ListOp(c, OpKind::kListInsert,
                                       {list[0].value, BoxAnyRank(c, SelectAt(rows, 0, i))}, i))}};
  })[0];
}

Dim Length(Composer& c, const Item& sequence) {
  if (sequence.kind == Kind::kEmptySequence) return 0;
  return sequence.kind == Kind::kStack ? sequence.value->dims()[0]
                                       : c.Inspect(OpKind::kListLength, sequence.value);
}

Item ItemAt(Composer& c, const Item& sequence, const Dim& position) {
  const Dim index = CheckedPosition(c, position, Length(c, sequence), false);
  if (c.failed() || sequence.kind == Kind::kEmptySequence)
    return Full(c, sequence.dtype, Dims(sequence.rank, 1), 0);
  if (sequence.kind == Kind::kStack) return SelectAt({c, sequence.value}, 0, index);
  if (index.is_constant() && InRange(index, 0, Count(sequence.members)) == 1)
    return sequence.members[index.constant()];
  return UnboxAnyRank(c, FieldOf(c, sequence.value, index), sequence.dtype, sequence.ranks);
}

Item Insert(Composer& c, const Item& sequence, const Item& element, const Dim& position) {
  const Dim length = Length(c, sequence);
  const Dim index = position == length ? length : CheckedPosition(c, position, length, true);
  if (sequence.kind == Kind::kEmptySequence) {
    return element.is_tensor() ? Item::StackOf(Unsqueeze({c, element.value}, 0))
                               : ListOf(c, {element});
  }
  if (element.dtype != sequence.dtype)
    c.Fail(Message::Of("cannot put ", Describe(element), " into ", Describe(sequence)));
  if (c.failed()) return sequence;
  if (sequence.kind == Kind::kStack && element.is_tensor() && index == length) {
    const Tensor rows(c, sequence.value);
    if (rows.dims(1, rows.rank()) == element.value->dims())
      return Item::StackOf(Concat({rows, Unsqueeze({c, element.value}, 0)}, 0));
  }
  if (std::optional<Items> elements =
          index.is_constant() ? KnownElements(c, sequence) : std::nullopt) {
    elements->insert(elements->begin() + index.constant(), element);
    return ListOf(c, *std::move(elements));
  }
  return {
      Kind::kList,
      ListOp(c, OpKind::kListInsert, {AsList(c, sequence).value, BoxAnyRank(c, element)}, index),
      sequence.dtype, sequence.ranks | element.ranks};
}

Item Erase(Composer& c, const Item& sequence, const Dim& position) {
  const Dim length = Length(c, sequence);
  const Dim index = CheckedPosition(c, position, length, false);
  if (c.failed()) return sequence;
  if (sequence.kind == Kind::kStack && (index == length - 1 || index == 0)) {
    return Item::StackOf(Narrow({c, sequence.value}, 0, index == 0, length - 1));
  }
  if (std::optional<Items> elements =
          index.is_constant() ? KnownElements(c, sequence) : std::nullopt;
      elements && elements->size() > 1) {
    elements->erase(elements->begin() + index.constant());
    return ListOf(c, *std::move(elements));
  }
  return WithList(sequence, ListOp(c, OpKind::kListErase, {AsList(c, sequence).value}, index));
}

Tensor ElementAt(Composer& c, const Item& sequence, const Dim& position) {
  if (sequence.has_mixed_ranks())
    c.Fail(Message::Of("needs elements of one rank, but has ", Describe(sequence)));
  return {c, ItemAt(c, sequence, position).value};
}

Item Insert(const Item& sequence, Tensor element, const Dim& position) {
  return Insert(element.composer(), sequence, element, position);
}

Item Append(const Item& sequence, Tensor element) {
  return Insert(sequence, element, Length(element.composer(), sequence));
}

Item WithOneRank(Composer& c, const Item& sequence, absl::FunctionRef<Item(const Item&)> use) {
  if (!sequence.has_mixed_ranks()) return use(sequence);
  const Dim length = Length(c, sequence);
  const auto first = [&] { return Items{FromDim(c, RankAt(c, sequence, 0))}; };
  const auto any = [&] { return Items{FromDim(c, sequence.rank)}; };
  const Dim rank = ReadDim({c, BuildIf(c, Less(0, length), first, any)[0].value});
  BuildLoop(c, length, 1, {}, [&](const Dim& i, const Items&) {
    const Dim other = RankAt(c, sequence, i);
    c.Require(Equal(other, rank),
              Message::Of("cannot join tensors of ranks ", rank, " and ", other));
    return LoopStep();
  });
  return SwitchOnRank(c, rank, sequence.ranks, [&](int known) {
    return use({Kind::kList, sequence.value, sequence.dtype, known});
  });
}

Tensor StackElements(Composer& c, const Item& sequence, int axis) {
  if (sequence.kind == Kind::kEmptySequence) return Full(c, sequence.dtype, {0}, 0);
  if (sequence.kind == Kind::kStack) return MoveAxis({c, sequence.value}, 0, axis);
  const auto as_row = [](Tensor x) { return Unsqueeze(x, 0); };
  const auto concat = [](const Tensors& rows) { return Concat(rows, 0); };
  return MoveAxis(JoinList(c, sequence, as_row, concat), 0, axis);
}

Tensor ConcatElements(Composer& c, const Item& sequence, int axis) {
  const auto concat = [&](const Tensors& pieces) { return ConcatSkippingEmpty(pieces, axis); };
  if (sequence.kind == Kind::kList) return JoinList(c, sequence, std::identity(), concat);
  const Tensor rows = StackElements(c, sequence, axis);
  if (sequence.kind == Kind::kEmptySequence) return rows;
  return Reshape(rows, Concatenated({rows.dims(0, axis),
                                     {rows.dim(axis) * rows.dim(axis + 1)},
                                     rows.dims(axis + 2, rows.rank())}));
}

}  // namespace limber::ops
