#include "compiler/ops/branch.h"

#include "compiler/ops/layout.h"
#include "ir/analysis.h"

namespace limber::ops {
namespace {

using Scope = ir::Builder::Scope;

Layout LayoutOf(const Item& item) { return Layout::Of(item, Scalars::kAsTheyAre); }

bool CanWait(const Branch& branch) {
  return !branch.failure || branch.failure->code == absl::StatusCode::kInvalidArgument;
}

void FailWhen(Composer& c, const Dim& condition, const Branch& failed) {
  Scope* outer = c.scope();
  c.set_scope(failed.scope);
  c.Check(0, failed.failure->message);
  c.set_scope(outer);
  c.Create(ir::IfOp::Make(condition, failed.scope->block, c.module().NewBlock()), {});
}

// The failing side becomes a check, and the other carries on as if there were no branch.
Items KeepSurvivor(Composer& c, const Dim& fails_when, const Branch& failed,
                   const Branch& survivor) {
  FailWhen(c, fails_when, failed);
  c.Absorb(survivor.scope);
  return survivor.results;
}

class Join {
 public:
  Join(Composer& c, const Dim& condition, const Branch& then_branch, const Branch& else_branch)
      : c_(c), outer_(c.scope()), condition_(condition), branches_{&then_branch, &else_branch} {}

  Items Run() {
    std::vector<Layout> layouts;
    std::vector<std::array<Parts, 2>> sides;
    for (int i = 0; i < Count(branches_[0]->results); ++i) {
      const std::optional<Layout> layout =
          CommonLayout(LayoutOf(Result(0, i)), LayoutOf(Result(1, i)));
      if (!layout) {
        c_.Fail(Message::Of("gives ", Describe(Result(0, i)), " from one branch and ",
                            Describe(Result(1, i)), " from the other"));
        return branches_[0]->results;
      }
      layouts.push_back(*layout);
      sides.push_back(TakeBothApart(i, *layout));
    }
    c_.set_scope(outer_);
    for (const Branch* branch : branches_) {
      local_.Add(branch->scope->block->params);
      for (const ir::Op* op : branch->scope->block->ops) local_.Add(op->results);
    }

    std::vector<Parts> joined;
    std::vector<ir::Type> types;
    for (int i = 0; i < Count(layouts); ++i)
      joined.push_back(JoinParts(layouts[i], sides[i], types));
    ir::Op branch =
        ir::IfOp::Make(condition_, branches_[0]->scope->block, branches_[1]->scope->block);
    branch.results.dims = symbols_;
    const ir::Bundle results = c_.Create(std::move(branch), types);

    Items items;
    auto next = results.values.begin();
    for (int i = 0; i < Count(layouts); ++i) {
      for (ir::Value*& value : joined[i].values) {
        if (value == nullptr) value = *next++;
      }
      items.push_back(PutTogether(c_, layouts[i], joined[i]));
    }
    return items;
  }

 private:
  const Item& Result(int side, int index) const { return branches_[side]->results[index]; }
  ir::Bundle& Yields(int side) const { return branches_[side]->scope->block->yields; }

  // The side with a shape goes first, so that the other can borrow its extents. Of a choice, each
  // side may have alternatives that the other lacks.
  std::array<Parts, 2> TakeBothApart(int index, const Layout& layout) {
    std::array<Parts, 2> parts;
    const auto take = [&](int side, bool may_borrow) {
      const Item& item = Result(side, index);
      Dims borrowed;
      if (may_borrow && (item.value == nullptr || !layout.members.empty()))
        borrowed = KnownOutside(*branches_[1 - side]->scope->block, parts[1 - side].numbers);
      c_.set_scope(branches_[side]->scope);
      parts[side] = TakeApart(c_, item, layout, borrowed);
    };
    const int first = Result(0, index).value == nullptr;
    take(first, false);
    take(1 - first, true);
    if (!layout.members.empty()) take(first, true);
    return parts;
  }

  // A value that differs between the sides is yielded and left null, and its type is added.
  Parts JoinParts(const Layout& layout, const std::array<Parts, 2>& sides,
                  std::vector<ir::Type>& yielded) {
    const auto& [a, b] = sides;
    const std::vector<Range> ranges = RangesOfNumbers(layout);
    Parts parts = {.values = a.values};
    for (int n = 0; n < Count(ranges); ++n)
      parts.numbers.push_back(JoinNumber(a.numbers[n], b.numbers[n], ranges[n]));
    const std::vector<ir::Type> types = TypesOfValues(layout, parts.numbers);
    for (int v = 0; v < Count(types); ++v) {
      if (a.values[v] == b.values[v]) continue;
      Yields(0).values.push_back(std::exchange(parts.values[v], nullptr));
      Yields(1).values.push_back(b.values[v]);
      yielded.push_back(types[v]);
    }
    return parts;
  }

  Dim JoinNumber(const Dim& a, const Dim& b, const Range& range) {
    if (a == b) return a;
    if (!local_.UsedBy({a, b})) return c_.Abbreviate(Select(condition_, a, b));
    for (int i = 0; i < Count(symbols_); ++i) {
      if (Yields(0).dims[i] == a && Yields(1).dims[i] == b && symbols_[i].range().Within(range))
        return symbols_[i];
    }
    Yields(0).dims.push_back(a);
    Yields(1).dims.push_back(b);
    return symbols_.emplace_back(c_.module().NewSymbol(range));
  }

  Composer& c_;
  Scope* outer_;
  Dim condition_;
  std::array<const Branch*, 2> branches_;
  ir::Definitions local_;
  Dims symbols_;
};

}  // namespace

Scope* OpenBranch(Composer& c, const Dim& condition) {
  Scope* scope = c.NewScope(c.scope());
  scope->facts.insert(condition);
  return scope;
}

Items JoinBranches(Composer& c, const Dim& condition, const Branch& then_branch,
                   const Branch& else_branch) {
  const bool can_wait = CanWait(then_branch) && CanWait(else_branch);
  if (!can_wait || (then_branch.failure && else_branch.failure)) {
    // If an outer branch puts the failure off, each side still reports its own, with its sizes.
    if (can_wait) {
      FailWhen(c, condition, then_branch);
      FailWhen(c, Not(condition), else_branch);
    }
    // Its arguments may be out of scope wherever it is reported, so they become text.
    const Composer::Failure& first =
        *(can_wait || !CanWait(then_branch) ? then_branch : else_branch).failure;
    c.Resume({first.code, Message::Of(first.message.ToString())});
    return {};
  }
  if (then_branch.failure) return KeepSurvivor(c, condition, then_branch, else_branch);
  if (else_branch.failure) return KeepSurvivor(c, Not(condition), else_branch, then_branch);
  Scope* outer = c.scope();
  Items results = Join(c, condition, then_branch, else_branch).Run();
  c.set_scope(outer);
  return results;
}

Items BuildIf(Composer& c, const Dim& condition, absl::FunctionRef<Items()> then_body,
              absl::FunctionRef<Items()> else_body) {
  const Dim decided = c.Decide(condition);
  if (decided.is_constant() || c.failed()) return decided != 0 ? then_body() : else_body();
  Scope* outer = c.scope();
  const auto build = [&](const Dim& holds, absl::FunctionRef<Items()> body) {
    Branch branch = {OpenBranch(c, holds)};
    c.set_scope(branch.scope);
    branch.results = body();
    branch.failure = c.TakeFailure();
    c.set_scope(outer);
    return branch;
  };
  const Branch then_branch = build(condition, then_body);
  Items results = JoinBranches(c, condition, then_branch, build(Not(condition), else_body));
  return c.failed() ? then_branch.results : results;
}

}  // namespace limber::ops
