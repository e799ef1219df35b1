// Recursion over lists and trees, rearranged into counted loops over the rows of tensors, whose
// matmuls the loop passes then batch.

#include <algorithm>

#include "compiler/ops/record.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/evaluator.h"
#include "compiler/relay/level.h"
#include "compiler/relay/tables.h"
#include "support/text.h"

namespace limber::relay {

// A fold over a list of tensors of one fixed shape first copies them into the rows of one tensor.
std::optional<Term> Evaluator::FoldOverRows(const Term& callee, const Terms& arguments,
                                            const Recursion& recursion) {
  if (!recursion.folded_parameter) return std::nullopt;
  const Term& list = arguments[*recursion.folded_parameter];
  const Constructor* cell = CellOf(list.record_type);
  if (cell == nullptr || cell->adt != recursion.matched_type) return std::nullopt;
  const Type element = context_.FieldType(*cell, 0, list.record_type);
  if (!HasFixedShape(element)) return std::nullopt;

  const Term copied = ForEachCell(
      context_, list, Term::Tuple({EmptyTable(c_, element), Full(c_, DType::kBool, {0}, 0)}),
      [&](ir::Value* record, const Dim&, const Term& tables) {
        return WithRow(c_, tables,
                       Term::Tuple({context_.Unbox(FieldOf(c_, record, 0), element),
                                    Full(c_, DType::kBool, {}, 0)}));
      });
  if (c_.failed()) return Term();
  // The last table has no content, and only counts the rows.
  return context_.Loop(copied.parts[1].tensor.dim(0), 1, Term::Tuple(arguments),
                       [&](const Dim& i, const Term& state) -> Context::Step {
                         const std::pair<const ir::Value*, int> head = {
                             state.parts[*recursion.folded_parameter].record, 0};
                         known_fields_[head] = RowOf(c_, copied.parts[0], i);
                         const Tail tail = {recursion, Mode::kStep, state};
                         Term next = EvaluateBody(callee, state.parts, &tail);
                         known_fields_.erase(head);
                         return {std::move(next)};
                       });
}

// A structural recursion whose results have a fixed shape is computed from the leaves up, a batch
// of like nodes at a time. Each recursive call is then a row of the table of results so far.
std::optional<Term> Evaluator::RecurseByLevel(const Term& callee, const Terms& arguments,
                                              Instance& instance) {
  const Function& function = *callee.function;
  const Recursion& recursion = RecursionOf(function);
  const std::optional<int> parameter = recursion.matched_parameter;
  const Type result_type = instance.result;
  if (!parameter || recursion.loops || !HasFixedShape(result_type)) return std::nullopt;
  const Type tree = arguments[*parameter].record_type;
  if (tree.adt != recursion.matched_type || Count(tree.adt->constructors) > kMaxNesting)
    return std::nullopt;
  const bool has_lists = std::ranges::any_of(tree.adt->constructors, [&](const Constructor& any) {
    return !ChildFields(context_, any, tree).lists.empty();
  });
  if (!has_lists && !recursion.is_over_tree) return std::nullopt;

  // With lists of children, only building it shows whether the function is fit.
  ir::Builder::Scope* outer = c_.scope();
  ir::Builder::Scope* draft = c_.NewScope(outer);
  c_.set_scope(draft);
  context_.At(function.location, Printable(function.name));
  const Schedule schedule = ScheduleTree(context_, arguments[*parameter]);
  const Level::Tree call = {callee, arguments, *parameter, schedule, !has_lists};
  bool is_fit = true;
  const auto run_batch = [&](const Constructor& constructor, const Term& done,
                             ops::Tensor members) {
    const std::optional<Term> results =
        is_fit ? Level(*this, call, constructor, done, members).Compute(result_type, instance)
               : std::nullopt;
    is_fit = results.has_value();
    return results && !c_.failed() ? WithRows(done, *results) : done;
  };
  if (c_.failed()) return Term();

  const Term start = Term::Tuple({EmptyTable(c_, result_type), FromDim(c_, 0)});
  const Term all =
      context_.Loop(schedule.batch_ends.dim(0), 1, start,
                    [&](const Dim& batch, const Term& state) -> Context::Step {
                      const Dim begin = Clamp(ReadDim(state.parts[1].tensor), 0, kMaxExtent);
                      const Dim end = ReadAt(schedule.batch_ends, batch);
                      const ops::Tensor members =
                          Narrow(schedule.order, 0, begin, c_.Abbreviate(Max(end - begin, 0)));
                      const Dim tag = TagOf(c_, FieldOf(c_, schedule.nodes, ReadAt(members, 0)));
                      const Term done = ForConstructor(
                          context_, *tree.adt, tag, [&](const Constructor& constructor) {
                            return run_batch(constructor, state.parts[0], members);
                          });
                      return {c_.failed() ? Term() : Term::Tuple({done, FromDim(c_, end)})};
                    });
  c_.set_scope(outer);
  if (c_.failed()) return Term();
  if (!is_fit) return std::nullopt;
  c_.Absorb(draft);
  return RowOf(c_, all.parts[0], schedule.order.dim(0) - 1);
}

}  // namespace limber::relay
