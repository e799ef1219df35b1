// Computes a recursive function for one batch of like nodes, given its results for their children.
//
// That is a loop over the nodes, whose matmuls the loop passes batch. They cannot see past an inner
// loop, so a body that folds over lists is cut into stages, at each fold and at each product before
// one. A stage is a loop that evaluates the body as far as its own cut, reads the earlier cuts from
// their tables, and fills a table itself. A fold's stage is one loop over the cells of all the
// nodes' lists, whose state starts afresh where a list begins.

#ifndef LIMBER_COMPILER_RELAY_LEVEL_H_
#define LIMBER_COMPILER_RELAY_LEVEL_H_

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "compiler/relay/evaluator.h"
#include "compiler/relay/schedule.h"

namespace limber::relay {

class Evaluator::Level {
 public:
  // The call on the root.
  struct Tree {
    const Term& callee;
    const Terms& arguments;
    int parameter;
    const Schedule& schedule;
    // Whether the function's text proves that it is called on every child.
    bool is_structural;
  };

  // `done` holds the results so far, in the schedule's order. `members` are the nodes' numbers.
  Level(Evaluator& evaluator, const Tree& tree, const Constructor& constructor, const Term& done,
        ops::Tensor members);

  // The table of the members' results, whose type may widen `instance.result` for the next attempt.
  // Nothing if the function might skip a child, or cannot be cut into stages.
  std::optional<Term> Compute(const Type& result_type, Instance& instance);

  // While the body is evaluated, these give what stands in for a call and for an operator's result.
  std::optional<Term> Intercept(const Term& callee, const Terms& arguments);
  Term Intercept(absl::string_view op, const Term& result);
  // The body has a loop or a real call, which later stages must not repeat.
  void NoteCostlyWork() { is_costly_ = true; }

 private:
  // A list of the node's children, in one of its fields.
  struct Children {
    int field;
    bool is_reversed = false;
  };
  // A call that walks a list to its end. A loop's state is the arguments that it changes. Any other
  // recursion goes backwards, and its state is its result for the rest of the list.
  struct Fold {
    const Term& list() const { return arguments[parameter]; }

    Term callee;
    Terms arguments;
    const Recursion* recursion;
    int parameter;
    std::optional<Children> children;
  };
  struct Stage {
    Term table;
    ops::Tensor rows = {};  // Each member's, if they are not in order.
  };
  // Where an evaluation of the body stands.
  struct Visit {
    Dim member;
    ops::Tensor member_tensor = {};  // If it is not a loop's counter.
    bool stops_at_product = false;
    ir::Builder::Scope* scope = nullptr;
    ir::Value* node = nullptr;
    size_t stages_read = 0;
    std::map<const ir::Value*, Children> lists = {};
    // The first product and fold that have no stage yet.
    Term product = {};
    Fold fold = {};  // Without a recursion if there is none.
  };
  enum class Progress : uint8_t { kAddedStage, kComplete, kUnfit };

  // Gives what `use` makes of the body's result, which is Never if it stopped at a cut.
  Term VisitNode(Visit visit, absl::FunctionRef<Term(const Term&)> use);
  Term MemberRow(const Term& table) const;
  Term ReadStage();
  KnownCall CallOnChild(ir::Value* child, ops::Tensor number) const;
  Term FieldAt(ir::Value* node, int field) const;

  Progress AddStage();
  Term ForMembers(const Term& first, bool stops_at_product,
                  absl::FunctionRef<Term(const Term& state, const Term& result)> body);
  bool AddFoldStage(const Type& state_type, const Term& no_heads);
  Term WithCells(const Term& cells);
  Dim FirstNumber(const Children& children);

  Term NoHeads(const Fold& fold) const;
  static Terms WithState(const Fold& fold, ir::Value* list, const Term& state);
  static Term StateOf(const Fold& fold, const Terms& arguments);
  Term AtEnd(const Fold& fold, const Term& state);
  Term Start(const Fold& fold);
  Term Step(const Fold& fold, ir::Value* cell, const Term& head, const Term& state);

  Evaluator& evaluator_;
  Context& context_;
  ops::Composer& c_;
  const Tree& tree_;
  const Type type_;
  const Constructor& constructor_;
  const ChildFields fields_;
  const Term done_;
  const ops::Tensor members_;
  const ops::Tensor first_children_;

  std::map<int, Term> field_tables_;
  std::vector<Stage> stages_;
  std::set<int> visited_fields_;  // Those on all of whose children the function is surely called.
  bool is_costly_ = false;
  bool step_visits_child_ = false;  // In the step that was built last.
  Visit visit_;
};

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_LEVEL_H_
