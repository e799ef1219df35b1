#include "compiler/relay/schedule.h"

#include "compiler/ops/indexing.h"
#include "compiler/ops/record.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/recursion.h"
#include "compiler/relay/tables.h"

namespace limber::relay {
namespace {

using ops::Tensor;

Term WithChildren(Context& context, Term queue, const Term& node, const Constructor& constructor) {
  ops::Composer& c = context.c;
  const Type& tree = node.record_type;
  const ChildFields fields(context, constructor, tree);
  for (const int field : fields.subtrees)
    queue = WithRow(c, queue, {FieldOf(c, node.record, field), tree});
  for (const int field : fields.lists) {
    const Term list(FieldOf(c, node.record, field), context.FieldType(constructor, field, tree));
    queue = ForEachCell(context, list, queue, [&](ir::Value* cell, const Dim&, const Term& so_far) {
      return WithRow(c, so_far, {FieldOf(c, cell, 0), tree});
    });
  }
  return queue;
}

}  // namespace

ChildFields::ChildFields(Context& context, const Constructor& constructor, const Type& tree) {
  for (int i = 0; i < Count(constructor.fields); ++i) {
    const Type type = context.FieldType(constructor, i, tree);
    if (IsSubtree(constructor, i)) {
      subtrees.push_back(i);
    } else if (CellOf(type) != nullptr && context.FieldType(*CellOf(type), 0, type) == tree) {
      lists.push_back(i);
    }
  }
}

Term ForConstructor(Context& context, const Adt& adt, const Dim& tag,
                    absl::FunctionRef<Term(const Constructor&)> body, int first) {
  const auto here = [&] { return body(adt.constructors[first]); };
  if (first + 1 == Count(adt.constructors)) return here();
  return context.Branch(Equal(tag, first), here,
                        [&] { return ForConstructor(context, adt, tag, body, first + 1); });
}

Schedule ScheduleTree(Context& context, const Term& root) {
  ops::Composer& c = context.c;
  const Type& tree = root.record_type;
  const Term start =
      Term::Tuple({{Construct(c, 0, {root.record}), {.kind = Type::Kind::kArray, .parts = {tree}}},
                   IntegerTable(c)});
  const Term walked =
      context.Loop(INT64_MAX, 1, start, [&](const Dim& n, const Term& state) -> Context::Step {
        const Term node = RowOf(c, state.parts[0], n);
        const Dim length = NumFields(c, state.parts[0].record);
        const Term queue = ForConstructor(
            context, *tree.adt, TagOf(c, node.record), [&](const Constructor& constructor) {
              return WithChildren(context, state.parts[0], node, constructor);
            });
        if (c.failed()) return {};
        return {Term::Tuple({queue, WithRow(c, state.parts[1], FromDim(c, length))}),
                Less(n + 1, NumFields(c, queue.record))};
      });
  if (c.failed()) return {};
  Schedule schedule;
  schedule.nodes = walked.parts[0].record;
  schedule.first_child = walked.parts[1].tensor;
  const Dim count = schedule.first_child.dim(0);
  const Tensor bounds = WithRow(c, schedule.first_child, FromDim(c, count)).tensor;
  const int64_t kinds = Count(tree.adt->constructors);

  // Going backwards meets children first. A key is the height times the kinds, plus the tag.
  const auto key_of = [&](const Dim& n, const Constructor& constructor, Tensor keys) {
    const ChildFields fields(context, constructor, tree);
    const Dim first = ReadAt(schedule.first_child, n);
    Dim highest = -1;
    if (fields.lists.empty()) {
      for (int k = 0; k < Count(fields.subtrees); ++k)
        highest = c.Abbreviate(Max(highest, ReadAt(keys, count - 1 - first - k)));
    } else {
      const Dim end = ReadAt(bounds, n + 1);
      const Tensor children = Narrow(keys, 0, count - end, c.Abbreviate(Max(end - first, 0)));
      highest = Clamp(ReadDim(Reduce(ScalarFn::kMax, children, {0})), -1, kMaxExtent);
    }
    return FromDim(c, (FloorDiv(highest, kinds) + 1) * kinds + constructor.tag);
  };
  const Term backwards =
      context.Loop(count, 1, IntegerTable(c), [&](const Dim& i, const Term& keys) -> Context::Step {
        const Dim n = count - 1 - i;
        const Term key = ForConstructor(
            context, *tree.adt, TagOf(c, FieldOf(c, schedule.nodes, n)),
            [&](const Constructor& constructor) { return key_of(n, constructor, keys.tensor); });
        return {c.failed() ? Term() : WithRow(c, keys, key)};
      });
  if (c.failed()) return {};
  const auto [keys, order] = TopK(Flip(backwards.tensor, 0), count, 0, false);
  const Tensor following = Pad(keys, {-1}, {1}, -1);
  schedule.order = order;
  schedule.batch_ends = TruePositions(~IsEqual(keys, following)) + 1;
  schedule.place = Put(Iota(c, count), order, Iota(c, count), 0);
  return schedule;
}

}  // namespace limber::relay
