#include "compiler/relay/level.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/record.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/tables.h"

namespace limber::relay {
namespace {

using ops::Tensor;

// Each stage evaluates the body anew.
constexpr size_t kMaxStages = 32;

// A product that gives a matrix may be the same for all nodes, and is not worth a table.
bool IsVectorProduct(absl::string_view op, const Term& result) {
  return (absl::EndsWith(op, "dense") || absl::EndsWith(op, "matmul") || op == "einsum") &&
         result.is_tensor() && HasFixedShape(TypeOf(result)) && result.tensor.rank() > 0 &&
         result.tensor.size() == result.tensor.dim(-1);
}

void AssumeConstructor(ops::Composer& c, ir::Value* node, const Constructor& constructor) {
  for (const Constructor& any : constructor.adt->constructors)
    c.Assume(Equal(Equal(TagOf(c, node), any.tag), &any == &constructor));
}

Dim LengthOf(Context& context, const Term& list) {
  const Term length = ForEachCell(context, list, FromDim(context.c, 0),
                                  [&](ir::Value*, const Dim& position, const Term&) {
                                    return FromDim(context.c, position + 1);
                                  });
  return Clamp(ReadDim(length.tensor), 0, kMaxExtent);
}

}  // namespace

Evaluator::Level::Level(Evaluator& evaluator, const Tree& tree, const Constructor& constructor,
                        const Term& done, Tensor members)
    : evaluator_(evaluator),
      context_(evaluator.context_),
      c_(evaluator.c_),
      tree_(tree),
      type_(tree.arguments[tree.parameter].record_type),
      constructor_(constructor),
      fields_(context_, constructor, type_),
      done_(done),
      members_(members),
      first_children_(GatherUnchecked(tree.schedule.first_child, 0, {members})) {}

std::optional<Term> Evaluator::Level::Compute(const Type& result_type, Instance& instance) {
  for (int field = 0; field < Count(constructor_.fields); ++field) {
    const Type type = context_.FieldType(constructor_, field, type_);
    if (!HasFixedShape(type)) continue;
    field_tables_[field] =
        context_.Loop(members_.dim(0), 1, EmptyTable(c_, type),
                      [&](const Dim& i, const Term& table) -> Context::Step {
                        ir::Value* node = FieldOf(c_, tree_.schedule.nodes, ReadAt(members_, i));
                        return {WithRow(c_, table, FieldAt(node, field))};
                      });
  }
  Progress progress = tree_.is_structural ? Progress::kComplete : Progress::kAddedStage;
  while (progress == Progress::kAddedStage) progress = AddStage();
  if (progress == Progress::kUnfit) return std::nullopt;
  return ForMembers(EmptyTable(c_, result_type), false, [&](const Term& table, const Term& result) {
    if (result.is_never()) return table;
    if (TypeOf(result) == result_type) return WithRow(c_, table, result);
    // The result has turned out wider, so this attempt is dropped.
    context_.types.Widen(instance.result, TypeOf(result));
    return table;
  });
}

Term Evaluator::Level::FieldAt(ir::Value* node, int field) const {
  return context_.Unbox(FieldOf(c_, node, field), context_.FieldType(constructor_, field, type_));
}

Term Evaluator::Level::MemberRow(const Term& table) const {
  return visit_.member_tensor ? RowOf(c_, table, visit_.member_tensor)
                              : RowOf(c_, table, visit_.member);
}

Evaluator::KnownCall Evaluator::Level::CallOnChild(ir::Value* child, Tensor number) const {
  Terms arguments = tree_.arguments;
  arguments[tree_.parameter].record = child;
  return {tree_.callee, arguments, RowOf(c_, done_, RowOf(c_, tree_.schedule.place, number).tensor),
          c_.scope()};
}

Term Evaluator::Level::VisitNode(Visit visit, absl::FunctionRef<Term(const Term&)> use) {
  const Function& function = *tree_.callee.function;
  const auto saved = std::pair(evaluator_.known_fields_, evaluator_.known_calls_);
  visit_ = std::move(visit);
  visit_.scope = c_.scope();
  ir::Value* node = visit_.node =
      FieldOf(c_, tree_.schedule.nodes, ReadAt(members_, visit_.member));
  for (const auto& [field, table] : field_tables_)
    evaluator_.known_fields_[{node, field}] = MemberRow(table);
  for (int k = 0; k < Count(fields_.subtrees); ++k) {
    evaluator_.known_calls_.push_back(
        CallOnChild(FieldOf(c_, node, fields_.subtrees[k]), MemberRow(first_children_).tensor + k));
  }
  for (const int field : fields_.lists)
    visit_.lists.emplace(FieldOf(c_, node, field), Children{field});
  AssumeConstructor(c_, node, constructor_);

  Terms arguments = tree_.arguments;
  arguments[tree_.parameter].record = node;
  is_costly_ = false;
  evaluator_.level_ = tree_.is_structural ? nullptr : this;
  const Term result = context_.Annotated(evaluator_.EvaluateBody(tree_.callee, arguments),
                                         function.result, function.result.location);
  evaluator_.level_ = nullptr;
  for (size_t k = 0; k < fields_.subtrees.size(); ++k) {
    if (evaluator_.known_calls_[saved.second.size() + k].is_always_made)
      visited_fields_.insert(fields_.subtrees[k]);
  }
  Term used = c_.failed() ? Term() : use(result);
  std::tie(evaluator_.known_fields_, evaluator_.known_calls_) = saved;
  return used;
}

Term Evaluator::Level::ForMembers(const Term& first, bool stops_at_product,
                                  absl::FunctionRef<Term(const Term&, const Term&)> body) {
  return context_.Loop(
      members_.dim(0), 1, first, [&](const Dim& i, const Term& state) -> Context::Step {
        return {VisitNode({.member = i, .stops_at_product = stops_at_product},
                          [&](const Term& result) { return body(state, result); })};
      });
}

Term Evaluator::Level::ReadStage() {
  const Stage& stage = stages_[visit_.stages_read++];
  return stage.rows ? RowOf(c_, stage.table, MemberRow(stage.rows).tensor) : MemberRow(stage.table);
}

Term Evaluator::Level::Intercept(absl::string_view op, const Term& result) {
  if (c_.scope() != visit_.scope || !IsVectorProduct(op, result)) return result;
  if (visit_.stages_read < stages_.size()) return ReadStage();
  if (visit_.product.is_never()) visit_.product = result;
  return visit_.stops_at_product ? Term() : result;
}

std::optional<Term> Evaluator::Level::Intercept(const Term& callee, const Terms& arguments) {
  if (c_.scope() != visit_.scope) return std::nullopt;
  const Function& function = *callee.function;
  const auto children_in = [&](const Term& list) {
    const auto found = visit_.lists.find(list.record);
    return found == visit_.lists.end() ? std::nullopt : std::optional(found->second);
  };
  // @foldr and its like walk the reversed list.
  if (function.location.source->is_prelude && function.name == "@rev") {
    const std::optional<Children> children = children_in(arguments[0]);
    Term reversed = evaluator_.Inline(callee, arguments);
    if (children && reversed.record != nullptr)
      visit_.lists.emplace(reversed.record, Children{children->field, !children->is_reversed});
    return reversed;
  }
  const Recursion& recursion = evaluator_.RecursionOf(function);
  const std::optional<int> parameter =
      recursion.loops ? recursion.folded_parameter : recursion.unwound_parameter;
  if (!parameter) return std::nullopt;
  const Type& list = arguments[*parameter].record_type;
  if (CellOf(list) == nullptr || list.adt != recursion.matched_type ||
      context_.FieldType(*CellOf(list), 0, list).is_never())
    return std::nullopt;
  const Fold fold = {callee, arguments, &recursion, *parameter, children_in(arguments[*parameter])};
  if (visit_.stages_read == stages_.size()) {
    visit_.fold = fold;
    return Term();
  }
  return recursion.loops ? AtEnd(fold, ReadStage()) : ReadStage();
}

// Finds the next cut, and the type of its table, by a visit whose code is thrown away.
Evaluator::Level::Progress Evaluator::Level::AddStage() {
  ir::Builder::Scope* outer = c_.scope();
  c_.set_scope(c_.NewScope(outer));
  const auto any_index = [&] { return c_.module().NewSymbol(kExtentRange); };
  const Type type = TypeOf(VisitNode({.member = any_index()}, [&](const Term&) {
    const Fold& fold = visit_.fold;
    if (fold.recursion == nullptr || !visit_.product.is_never()) return visit_.product;
    Term start = Start(fold);
    if (start.is_never()) return start;
    return context_.Loop(
        any_index(), 1, start, [&](const Dim& i, const Term& state) -> Context::Step {
          ir::Value* cell = c_.module().NewValue(ir::Type::Object());
          return {Step(fold, cell, fold.children ? FromDim(c_, i) : Term::Tuple({}), state)};
        });
  }));
  c_.set_scope(outer);
  if (c_.failed()) return Progress::kUnfit;
  if (visit_.fold.recursion == nullptr) {
    return visited_fields_.size() == fields_.subtrees.size() + fields_.lists.size()
               ? Progress::kComplete
               : Progress::kUnfit;
  }
  if (is_costly_ || !FitsInTable(type) || stages_.size() == kMaxStages) return Progress::kUnfit;
  if (visit_.product.is_never())
    return AddFoldStage(type, NoHeads(visit_.fold)) ? Progress::kAddedStage : Progress::kUnfit;
  stages_.push_back({ForMembers(EmptyTable(c_, type), true, [&](const Term& table, const Term&) {
    return WithRow(c_, table, visit_.product);
  })});
  return c_.failed() ? Progress::kUnfit : Progress::kAddedStage;
}

// The table for what a step needs of its element: a child's number, the tensors, or nothing.
Term Evaluator::Level::NoHeads(const Fold& fold) const {
  if (fold.children) return IntegerTable(c_);
  const Type& list = fold.list().record_type;
  const Type element = context_.FieldType(*CellOf(list), 0, list);
  return HasFixedShape(element) ? EmptyTable(c_, element) : Term::Tuple({});
}

// The number of the child in the list's first cell.
Dim Evaluator::Level::FirstNumber(const Children& children) {
  Dim number = ReadAt(first_children_, visit_.member) + Count(fields_.subtrees);
  for (const int field : fields_.lists) {
    if (field < children.field + children.is_reversed)
      number = number + LengthOf(context_, FieldAt(visit_.node, field));
  }
  return number - children.is_reversed;
}

// Adds the visited node's list to a table of cells, their owners and their heads.
Term Evaluator::Level::WithCells(const Term& cells) {
  const Fold& fold = visit_.fold;
  const Type& list = fold.list().record_type;
  const Type element = context_.FieldType(*CellOf(list), 0, list);
  const Dim first = fold.children ? FirstNumber(*fold.children) : 0;
  return ForEachCell(
      context_, fold.list(), cells, [&](ir::Value* cell, const Dim& position, const Term& table) {
        Term head = Term::Tuple({});
        if (HasFixedShape(element)) head = context_.Unbox(FieldOf(c_, cell, 0), element);
        if (fold.children)
          head = FromDim(c_, fold.children->is_reversed ? first - position : first + position);
        return WithRow(c_, table, Term::Tuple({{cell, list}, FromDim(c_, visit_.member), head}));
      });
}

// The stage's table holds each member's first state, and then the state after each step.
bool Evaluator::Level::AddFoldStage(const Type& state_type, const Term& no_heads) {
  bool fits = true;
  const auto with_state = [&](const Term& table, const Term& state) {
    fits &= !state.is_never() && context_.types.Join(state_type, TypeOf(state)) == state_type;
    return fits ? WithRow(c_, table, state) : table;
  };
  const bool goes_backwards = !visit_.fold.recursion->loops;
  const Term no_cells =
      Term::Tuple({EmptyTable(c_, visit_.fold.list().record_type), IntegerTable(c_), no_heads});
  const Term gathered =
      ForMembers(Term::Tuple({EmptyTable(c_, state_type), no_cells, IntegerTable(c_)}), false,
                 [&](const Term& tables, const Term&) {
                   const Term cells = WithCells(tables.parts[1]);
                   return Term::Tuple(
                       {with_state(tables.parts[0], Start(visit_.fold)), cells,
                        WithRow(c_, tables.parts[2], FromDim(c_, cells.parts[1].tensor.dim(0)))});
                 });
  if (c_.failed() || !fits) return false;
  const Term& starts = gathered.parts[0];
  const Term& cells = gathered.parts[1];
  const Tensor owners = cells.parts[1].tensor;
  const Tensor ends = gathered.parts[2].tensor;
  const Tensor begins = Pad(ends, {1}, {-1}, 0);

  const Term stepped = context_.Loop(
      owners.dim(0), 1, Term::Tuple({starts, RowOf(c_, starts, Dim(0))}),
      [&](const Dim& i, const Term& carried) -> Context::Step {
        const Tensor owner = SelectAt(owners, 0, i);
        return {VisitNode({.member = ReadAt(owners, i), .member_tensor = owner}, [&](const Term&) {
          const Term cell =
              goes_backwards
                  ? RowOf(c_, cells, MemberRow(begins).tensor + MemberRow(ends).tensor - (i + 1))
                  : RowOf(c_, cells, i);
          const Term state = context_.Branch(
              Equal(ReadAt(begins, visit_.member), i),
              [&] { return RowOf(c_, starts, visit_.member); }, [&] { return carried.parts[1]; });
          const Term next = Step(visit_.fold, cell.parts[0].record, cell.parts[2], state);
          const Term states = with_state(carried.parts[0], next);
          return Term::Tuple({states, fits ? next : state});
        })};
      });
  if (c_.failed() || !fits) return false;
  if (const auto& children = visit_.fold.children; children && step_visits_child_)
    visited_fields_.insert(children->field);
  const Dim& count = ends.dim(0);
  stages_.push_back(
      {stepped.parts[0], Where(IsEqual(begins, ends), Iota(c_, count), ends + (count - 1))});
  return true;
}

Terms Evaluator::Level::WithState(const Fold& fold, ir::Value* list, const Term& state) {
  Terms arguments = fold.arguments;
  arguments[fold.parameter].record = list;
  for (size_t i = 0; i < fold.recursion->accumulators.size(); ++i)
    arguments[fold.recursion->accumulators[i]] = state.parts[i];
  return arguments;
}

Term Evaluator::Level::StateOf(const Fold& fold, const Terms& arguments) {
  Terms state;
  for (const int parameter : fold.recursion->accumulators) state.push_back(arguments[parameter]);
  return Term::Tuple(std::move(state));
}

// What the fold gives for the empty list.
Term Evaluator::Level::AtEnd(const Fold& fold, const Term& state) {
  const Type& list = fold.list().record_type;
  const Constructor& end = list.adt->constructors[1 - CellOf(list)->tag];
  ir::Value* empty = Construct(c_, end.tag, {});
  AssumeConstructor(c_, empty, end);
  const Tail tail = {*fold.recursion, Mode::kExit, {}};
  const TypeExpr& declared = fold.callee.function->result;
  return context_.Annotated(evaluator_.EvaluateBody(fold.callee, WithState(fold, empty, state),
                                                    fold.recursion->loops ? &tail : nullptr),
                            declared, declared.location);
}

Term Evaluator::Level::Start(const Fold& fold) {
  return fold.recursion->loops ? StateOf(fold, fold.arguments) : AtEnd(fold, {});
}

Term Evaluator::Level::Step(const Fold& fold, ir::Value* cell, const Term& head,
                            const Term& state) {
  const auto saved = std::pair(evaluator_.known_fields_, evaluator_.known_calls_);
  std::vector<KnownCall>& known = evaluator_.known_calls_;
  if (fold.children) {
    known.push_back(CallOnChild(FieldOf(c_, cell, 0), head.tensor));
  } else if (head.is_tensor() || !head.parts.empty()) {
    evaluator_.known_fields_[{cell, 0}] = head;
  }
  AssumeConstructor(c_, cell, *CellOf(fold.list().record_type));
  const Terms arguments = WithState(fold, cell, state);
  Term next;
  if (fold.recursion->loops) {
    const Tail tail = {*fold.recursion, Mode::kStep, Term::Tuple(arguments)};
    next = evaluator_.EvaluateBody(fold.callee, arguments, &tail);
    if (!next.is_never()) next = StateOf(fold, next.parts);
  } else {
    known.push_back({fold.callee, WithState(fold, FieldOf(c_, cell, 1), {}), state, c_.scope()});
    const TypeExpr& declared = fold.callee.function->result;
    next = context_.Annotated(evaluator_.EvaluateBody(fold.callee, arguments), declared,
                              declared.location);
  }
  step_visits_child_ = fold.children && known[saved.second.size()].is_always_made;
  std::tie(evaluator_.known_fields_, evaluator_.known_calls_) = saved;
  return next;
}

}  // namespace limber::relay
