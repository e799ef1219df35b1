#include "compiler/fusion/plan.h"

#include <algorithm>
#include <numeric>

#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "kernels/description.h"

namespace limber::fusion {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;
using Kind = Plan::Outcome::Kind;

// These bound the time that LLVM takes over one kernel.
constexpr int kMaxOpsInKernel = 64;
constexpr int kMaxVariablesInKernel = 40;
constexpr int kMaxPositionComplexity = 96;
constexpr int kMaxRepeats = 8;
constexpr int kMaxFormulaOps = 8;
constexpr int kMaxSiblings = 4;
constexpr int kMaxOpsAfterProjection = 8;
constexpr int64_t kMaxMaterializedConstant = 1 << 14;

// A group while it is being planned.
struct Draft {
  bool is_mix() const { return group->root->kind == OpKind::kMix; }

  Group* group;
  const ir::Block* block;
  int countdown;  // Larger for kernels that run earlier.
  IndexSpace space = {};
  Position point = {};
  // For each variable, by number, the variables of all the loops around and including its own.
  absl::flat_hash_map<int, Dims> enclosing = {};
  int ops = 0;
  int products = 0;
  bool reduces = false;
};

struct Demand {
  friend bool operator==(const Demand&, const Demand&) = default;

  Draft* draft;
  Position at;
};

struct Uses {
  std::vector<Demand> demands;
  // The countdown of the earliest use that needs the value in memory, or -1.
  int in_memory_by = -1;
  // The countdown of the earliest op that may overwrite it, or -1.
  int overwritten_at = -1;
};

bool Contains(const Dims& set, const Dim& item) {
  return std::ranges::find(set, item) != set.end();
}

Dims EnclosingLoops(const Draft& draft, const Dims& variables) {
  Dims loops;
  for (const Dim& variable : variables) {
    const auto found = draft.enclosing.find(IndexSpace::NumberOf(variable.symbol()));
    for (const Dim& loop : found == draft.enclosing.end() ? Dims() : found->second) {
      if (!Contains(loops, loop)) loops.push_back(loop);
    }
  }
  return loops;
}

// Whether the kernel meets each element at most once.
bool VisitsOnce(const Demand& demand, const Value* value) {
  for (int axis = 0; axis < value->rank(); ++axis) {
    const Dim& coordinate = demand.at.coordinates[axis];
    if (!IsAffine(coordinate)) return false;
    const Dims variables = LocalsOf({coordinate});
    Dim visits = 1;
    for (const Dim& variable : variables) visits = visits * *variable.symbol().limit;
    if (variables.size() > 1 && !ProvablyLessEqual(visits, value->dims()[axis])) return false;
  }
  const Dims variables = LocalsOf(demand.at.coordinates);
  return EnclosingLoops(*demand.draft, variables).size() == variables.size();
}

// Whether the kernel's vectors would run across the value's rows, and so have to be gathered.
bool IsTransposed(const Demand& demand) {
  const Draft& draft = *demand.draft;
  const Dims wanted = LocalsOf(demand.at.coordinates);
  if (wanted.empty() || draft.group->loop_order.empty()) return false;
  const Dim& column = draft.point.coordinates[draft.group->loop_order.back()];
  const Dim& innermost = *std::find_if(demand.at.coordinates.rbegin(), demand.at.coordinates.rend(),
                                       IndexSpace::UsesLocals);
  const auto is_row = [&](const Dim& variable) {
    return variable != column && Contains(draft.point.coordinates, variable);
  };
  return Contains(wanted, column) && std::ranges::all_of(LocalsOf({innermost}), is_row);
}

// Whether the op only transposes, and a filter would gather each element of its source many times.
bool IsGatheredRepeatedly(const Op& op, const Demand& demand) {
  const auto view = op.As<ir::ViewOp>();
  return view && demand.draft->reduces && !VisitsOnce(demand, view.result()) &&
         std::ranges::is_permutation(view.result()->dims(), view.source()->dims()) &&
         !IsTransposed(demand) && IsTransposed({demand.draft, ViewSource(view, demand.at)});
}

// Padding along the vectors needs masks. Only a reduction whose terms share them can bear that.
bool NeedsManyMasks(ir::PadOp pad, const Demand& demand) {
  if (pad.result()->dims().back() == pad.source()->dims().back()) return false;
  const auto is_of_domain = [&](const Dim& local) {
    return Contains(demand.draft->point.coordinates, local);
  };
  return !demand.draft->reduces ||
         !std::ranges::all_of(LocalsOf({demand.at.coordinates.back()}), is_of_domain);
}

bool AreDisjoint(const Demand& a, const Demand& b) {
  for (size_t axis = 0; axis < a.at.coordinates.size(); ++axis) {
    const Range x = a.at.coordinates[axis].range();
    const Range y = b.at.coordinates[axis].range();
    if (x.max < y.min || y.max < x.min) return true;
  }
  return false;
}

bool ComputesNothingTwice(const std::vector<Demand>& demands, const Value* value) {
  if (Count(demands) > kMaxRepeats) return false;
  for (auto demand = demands.begin(); demand != demands.end(); ++demand) {
    const auto is_disjoint = [&](const Demand& other) { return AreDisjoint(*demand, other); };
    if (!VisitsOnce(*demand, value) || !std::all_of(demands.begin(), demand, is_disjoint))
      return false;
  }
  return true;
}

// The loop order under which the demand can be met by a product, if there is one: the product's
// columns must be the kernel's, and rows that share a right-hand side must be adjacent.
std::optional<std::vector<int>> LoopOrderForProduct(ir::MatMulOp matmul, const Demand& demand) {
  const Draft& draft = *demand.draft;
  const std::vector<int>& current = draft.group->loop_order;
  const Dims& at = demand.at.coordinates;
  if (current.empty() || demand.at.guarded != 0 || draft.reduces ||
      draft.group->root->kind == OpKind::kScatter)
    return std::nullopt;
  const Dim& column = draft.point.coordinates[current.back()];
  const Dim first_column = at.back() - column;
  const bool has_static_slice = first_column.is_constant() && column.symbol().limit->is_constant();
  if (IndexSpace::UsesLocals(first_column) || (HasPackedWeights(matmul) && !has_static_slice))
    return std::nullopt;
  std::vector<int> order;
  for (const Dim& variable : LocalsOf(at)) {
    order.push_back(static_cast<int>(std::ranges::find(draft.point.coordinates, variable) -
                                     draft.point.coordinates.begin()));
  }
  const auto uses_column = [&](const Dim& coordinate) { return coordinate.Uses(column); };
  if (!std::ranges::is_permutation(order, current) ||
      std::any_of(at.begin(), at.end() - 1, uses_column))
    return std::nullopt;
  if (!matmul.is_batched()) return current;
  if (draft.is_mix() && order != current) return std::nullopt;
  return order == current || draft.products == 0 ? std::optional(order) : std::nullopt;
}

// `x`, if the op is `x @ weights` or elementwise work on that, and else null.
const Value* ProjectedInput(const Op& root) {
  const auto is_computed = [](const Value* operand) {
    return operand->MadeBy<ir::MapOp>() || operand->MadeBy<ir::MatMulOp>();
  };
  const Op* op = &root;
  for (int step = 0; op->kind == OpKind::kMap && step < kMaxOpsAfterProjection; ++step) {
    const auto operand = std::ranges::find_if(op->operands, is_computed);
    if (operand == op->operands.end()) return nullptr;
    op = (*operand)->def;
  }
  const auto matmul = op->As<ir::MatMulOp>();
  return matmul && HasPackedWeights(matmul) ? matmul.lhs() : nullptr;
}

// Whether a concat adds to the end of something that a loop, a recursion or a session keeps
// extending.
bool IsAppend(ir::ConcatOp concat, const ir::Module& module) {
  Value* head = concat.pieces().front();
  const Dims& dims = head->dims();
  const int axis = concat.axis();
  if (Product(absl::MakeConstSpan(dims).first(axis)) != 1 || !ContiguousOf(head)) return false;
  if (const auto inner = head->MadeBy<ir::ConcatOp>()) return inner.axis() == axis;
  const Value* base = ir::BaseOf(head);
  const auto reshape = base->MadeBy<ir::ReshapeOp>();
  const auto unpack = (reshape ? reshape.source() : base)->MadeBy<ir::UnpackOp>();
  const auto is_unpacked = [&](const StateSpec& state) {
    return unpack && unpack.record() == module.entry().params.values[state.input];
  };
  return !dims[axis].is_constant() &&
         (base->def == nullptr || std::ranges::any_of(module.signature.states, is_unpacked) ||
          !base->def->regions.empty() || base->MadeBy<ir::CallOp>());
}

bool IsCheapMap(const Op& op) {
  const auto map = op.As<ir::MapOp>();
  return map && !InfoOf(map.fn()).is_costly;
}

class Planner {
 public:
  Planner(const ir::Module& module, bool fuse) : module_(module), fuse_(fuse) {}

  Plan Run() && {
    for (const ir::Function& function : module_.functions) {
      ir::ForEachOp(*function.body, [&](const Op& op) { Survey(op); });
      PlanBlock(*function.body);
    }
    return std::move(plan_);
  }

 private:
  // Counts uses, and finds the tensors that are a short formula of their position.
  void Survey(const Op& op) {
    for (Value* operand : op.operands) ++use_counts_[operand];
    for (const ir::Block* region : op.regions) {
      for (Value* yielded : region->yields.values) ++use_counts_[yielded];
    }
    const bool is_formula =
        op.kind == OpKind::kIota || op.kind == OpKind::kView ||
        (op.kind == OpKind::kFromDims && ir::FromDimsOp(op).elements().size() <= 4) ||
        IsCheapMap(op);
    if (!is_formula) return;
    int cost = op.kind != OpKind::kView;
    for (const Value* operand : op.operands) {
      const auto found = formula_costs_.find(operand);
      if (found == formula_costs_.end() && !ir::AsSplat(operand)) return;
      if (found != formula_costs_.end()) cost += found->second;
    }
    if (cost <= kMaxFormulaOps) formula_costs_[op.result()] = cost;
  }

  void NeedInMemory(const Value* value, int countdown) {
    int& by = uses_[value].in_memory_by;
    by = std::max(by, countdown);
  }

  void Want(const Value* value, Draft& draft, Position at) {
    std::vector<Demand>& demands = uses_[value].demands;
    Demand demand = {&draft, std::move(at)};
    // A value with very many uses is in memory anyway; a repeated demand then does no harm.
    const auto recent = demands.end() - std::min<ptrdiff_t>(std::ssize(demands), kMaxOpsInKernel);
    if (std::find(recent, demands.end(), demand) == demands.end())
      demands.push_back(std::move(demand));
  }

  void PlanBlock(const ir::Block& block) {
    ++countdown_;
    for (const Value* yielded : block.yields.values) NeedInMemory(yielded, countdown_);
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      for (const ir::Block* region : (*op)->regions) PlanBlock(*region);
      ++countdown_;
      if (ir::IsFusible((*op)->kind)) {
        PlanTensorOp(**op, block);
        continue;
      }
      if ((*op)->kind == OpKind::kRoutine) plan_.outcomes[*op] = {Kind::kRoutine};
      for (const Value* operand : (*op)->operands) NeedInMemory(operand, countdown_);
    }
  }

  void PlanTensorOp(const Op& op, const ir::Block& block) {
    Value* value = op.result();
    const Uses uses = std::move(uses_[value]);
    uses_.erase(value);
    const bool in_memory = uses.in_memory_by >= 0;
    if (!in_memory && uses.demands.empty()) return;

    const auto is_gathered = [&](const Demand& demand) { return IsGatheredRepeatedly(op, demand); };
    const bool is_free =
        fuse_ && !(in_memory && ir::IsIrregularView(value)) &&
        (formula_costs_.contains(value) ||
         (op.kind == OpKind::kView && std::ranges::none_of(uses.demands, is_gathered)));
    if (is_free || (!in_memory && fuse_ && ShouldInline(op, block, uses.demands))) {
      plan_.inlined.insert(value);
      for (const Demand& demand : uses.demands) Inline(op, *demand.draft, demand.at);
      if (!in_memory) return;
    } else if (const Demand* host = fuse_ ? FindHost(op, block, uses) : nullptr) {
      host->draft->group->side_outputs.push_back(value);
      return Inline(op, *host->draft, host->at);
    } else if (Draft* sibling = fuse_ ? FindSibling(op, block, uses) : nullptr) {
      sibling->group->side_outputs.push_back(value);
      return Inline(op, *sibling, sibling->point);
    }
    Materialize(op, block);
  }

  // Whether the op can be computed in the demand's kernel at all.
  bool Fits(const Op& op, const ir::Block& block, const Demand& demand) {
    const Draft& draft = *demand.draft;
    const auto is_too_complex = [](const Dim& coordinate) {
      return coordinate.complexity() > kMaxPositionComplexity;
    };
    if (draft.block != &block || std::ranges::any_of(demand.at.coordinates, is_too_complex) ||
        draft.ops >= kMaxOpsInKernel ||
        draft.space.count() + (op.operands.empty() ? 0 : op.operands.front()->rank()) >
            kMaxVariablesInKernel) {
      return false;
    }
    // Reading a tensor after a scatter into it would force the scatter to copy.
    for (Value* operand : op.operands) {
      const auto found = uses_.find(ir::BaseOf(operand));
      if (found != uses_.end() && found->second.overwritten_at >= draft.countdown) return false;
    }
    switch (op.kind) {
      case OpKind::kMap:
      case OpKind::kPad:
      case OpKind::kGather: return true;
      case OpKind::kReduce: return draft.products == 0 && demand.at.guarded == 0;
      case OpKind::kMatMul:
        if (draft.is_mix() && (draft.products > 0 || HasPackedWeights(ir::MatMulOp(op))))
          return false;
        return draft.products + kMaxRepeats <= kernels::kMaxProducts &&
               LoopOrderForProduct(ir::MatMulOp(op), demand);
      default: return false;
    }
  }

  // A cheap op on one tensor that is in memory anyway costs less to repeat than to store.
  bool IsWorthRepeating(const Op& op, const std::vector<Demand>& demands) {
    const auto pad = op.As<ir::PadOp>();
    const auto needs_many_masks = [&](const Demand& demand) { return NeedsManyMasks(pad, demand); };
    const bool is_cheap = IsCheapMap(op) || (pad && !pad.offsets().empty() &&
                                             std::ranges::none_of(demands, needs_many_masks));
    const auto in_first_kernel = [&](const Demand& demand) {
      return demand.draft == demands[0].draft;
    };
    if (!is_cheap || Count(demands) > kMaxRepeats || !std::ranges::all_of(demands, in_first_kernel))
      return false;
    // A filter skips its padding. What makes its input would be repeated for each tap.
    if (demands[0].draft->reduces && (pad || demands[0].at.guarded != 0))
      return static_cast<bool>(pad);
    int full_operands = 0;
    for (Value* operand : op.operands) {
      Value* base = ir::BaseOf(operand);
      const bool is_broadcast = operand != base &&
                                Product(base->dims()) != Product(operand->dims()) &&
                                !ContiguousOf(operand);
      if (is_broadcast || formula_costs_.contains(operand) || ir::AsSplat(operand)) continue;
      const bool is_fusible = base->def && ir::IsTensorOp(base->def->kind);
      full_operands += is_fusible && use_counts_[base] == 1 && use_counts_[operand] == 1 ? 2 : 1;
    }
    return full_operands <= 1;
  }

  bool ShouldInline(const Op& op, const ir::Block& block, const std::vector<Demand>& demands) {
    if (!std::ranges::all_of(demands,
                             [&](const Demand& demand) { return Fits(op, block, demand); }))
      return false;
    if ((op.kind == OpKind::kMap || op.kind == OpKind::kReduce) &&
        std::ranges::any_of(demands, IsTransposed))
      return false;
    if (const auto matmul = op.As<ir::MatMulOp>();
        matmul && !HasPackedWeights(matmul) && demands.size() > 1)
      return false;
    return ComputesNothingTwice(demands, op.result()) || IsWorthRepeating(op, demands);
  }

  // The first kernel to use the value can also write it, if it walks the value as it does its own.
  const Demand* FindHost(const Op& op, const ir::Block& block, const Uses& uses) {
    if (uses.demands.empty()) return nullptr;
    const Demand& first = *std::ranges::max_element(
        uses.demands, {}, [](const Demand& demand) { return demand.draft->countdown; });
    const Draft& draft = *first.draft;
    const bool is_only_demand = std::ranges::count(uses.demands, &draft, &Demand::draft) == 1;
    const bool walks_alike =
        first.at == draft.point && op.result()->dims() == draft.group->Domain();
    return is_only_demand && walks_alike && !draft.is_mix() &&
                   draft.countdown > uses.in_memory_by && Fits(op, block, first)
               ? &first
               : nullptr;
  }

  // Matmuls that share an input, such as those for queries, keys and values, share a kernel too if
  // it runs before any of their uses. That saves passes over the input, barriers and launches.
  Draft* FindSibling(const Op& op, const ir::Block& block, const Uses& uses) {
    const auto found = projections_.find(ProjectedInput(op));
    if (found == projections_.end()) return nullptr;
    Draft& draft = *found->second;
    const auto runs_later = [&](const Demand& demand) {
      return demand.draft->countdown < draft.countdown;
    };
    return op.result()->dims() == draft.group->Domain() && draft.countdown > uses.in_memory_by &&
                   std::ranges::all_of(uses.demands, runs_later) &&
                   Count(draft.group->side_outputs) + 1 < kMaxSiblings &&
                   Fits(op, block, {&draft, draft.point})
               ? &draft
               : nullptr;
  }

  Draft& NewDraft(const Op& root, const ir::Block& block, int piece = 0) {
    Group& group = plan_.groups.emplace_back(Group{.root = &root, .piece = piece});
    std::vector<const Group*>& groups = plan_.outcomes[&root].groups;
    groups.insert(groups.begin(), &group);
    Draft& draft = drafts_.emplace_back(Draft{&group, &block, ++countdown_});
    draft.point = group.Enter(draft.space);
    const Dims variables = LocalsOf(draft.point.coordinates);
    for (int v = 0; v < Count(variables); ++v) {
      draft.enclosing[v] = Dims(variables.begin(), variables.end() - (v + 1 < Count(variables)));
    }
    return draft;
  }

  // Gives the op's result memory of its own, or a share of its operand's.
  void Materialize(const Op& op, const ir::Block& block) {
    Value* value = op.result();
    const auto concat = op.As<ir::ConcatOp>();
    const bool is_view = fuse_ && op.kind == OpKind::kView;
    if (is_view && ir::IsConstant(value) &&
        ir::StaticElementCount(value->type) <= kMaxMaterializedConstant) {
      plan_.outcomes[&op] = {Kind::kConstant};
    } else if (op.kind == OpKind::kReshape || (is_view && ContiguousOf(value))) {
      plan_.outcomes[&op] = {Kind::kAlias};
      NeedInMemory(
          op.kind == OpKind::kView ? ContiguousOf(value)->base : ir::ReshapeOp(op).source(),
          countdown_);
    } else if (concat && fuse_ && IsAppend(concat, module_)) {
      plan_.outcomes[&op] = {Kind::kAppend};
      for (const Value* piece : concat.pieces()) NeedInMemory(piece, countdown_);
    } else if (concat) {
      for (int piece = Count(concat.pieces()) - 1; piece >= 0; --piece) {
        Draft& draft = NewDraft(op, block, piece);
        Want(concat.pieces()[piece], draft, draft.point);
      }
    } else {
      Draft& draft = NewDraft(op, block);
      if (const Value* input = ProjectedInput(op)) projections_[input] = &draft;
      Inline(op, draft, draft.point);
    }
  }

  // Passes a demand for the op's result on to its operands.
  void Inline(const Op& op, Draft& draft, const Position& at) {
    draft.ops += op.kind != OpKind::kView;
    if (const auto view = op.As<ir::ViewOp>()) {
      // The builder left these two apart, so that windows find each element only once.
      if (ir::IsIrregularView(view.source())) return NeedInMemory(view.source(), draft.countdown);
      Want(view.source(), draft, ViewSource(view, at));
    } else if (const auto pad = op.As<ir::PadOp>()) {
      Want(pad.fill(), draft, {});
      Want(pad.source(), draft, PadSource(pad, at));
    } else if (const auto reduce = op.As<ir::ReduceOp>()) {
      InlineReduce(reduce, draft, at);
    } else if (const auto gather = op.As<ir::GatherOp>()) {
      Want(gather.data(), draft, WantIndices(IndexedSourceOf(gather, at, draft.space), draft));
    } else if (const auto scatter = op.As<ir::ScatterOp>()) {
      WantIndices(IndexedSourceOf(scatter, at, draft.space), draft);
      NeedInMemory(scatter.data(), draft.countdown);
      uses_[scatter.data()].overwritten_at = draft.countdown;
      Want(scatter.updates(), draft, at);
    } else if (const auto mix = op.As<ir::MixOp>()) {
      Want(mix.scores(), draft, at);
      NeedInMemory(InRuns(mix.values()).base, draft.countdown);
    } else if (const auto matmul = op.As<ir::MatMulOp>()) {
      draft.group->loop_order = *LoopOrderForProduct(matmul, {&draft, at});
      ++draft.products;
      NeedInMemory(LhsOf(matmul).base, draft.countdown);
      NeedInMemory(RhsOf(matmul).base, draft.countdown);
    } else {
      for (const Value* operand : op.operands) Want(operand, draft, at);
    }
  }

  void InlineReduce(ir::ReduceOp reduce, Draft& draft, const Position& at) {
    const int first_new = draft.space.count();
    const Position source = ReduceSource(reduce, at, draft.space);
    Dims loops = EnclosingLoops(draft, LocalsOf(at.coordinates));
    for (const Dim& local : LocalsOf(source.coordinates)) {
      if (IndexSpace::NumberOf(local.symbol()) >= first_new) loops.push_back(local);
    }
    for (int v = first_new; v < draft.space.count(); ++v) draft.enclosing[v] = loops;
    draft.reduces = true;
    Want(reduce.source(), draft, source);
  }

  // Gives the position in the data that they choose.
  Position WantIndices(const IndexedSource& source, Draft& draft) {
    for (const Value* indices : source.index_tensors) Want(indices, draft, source.in_indices);
    return source.in_data;
  }

  const ir::Module& module_;
  const bool fuse_;
  Plan plan_;
  int countdown_ = 0;
  std::deque<Draft> drafts_;
  absl::flat_hash_map<const Value*, Uses> uses_;
  absl::flat_hash_map<const Value*, Draft*> projections_;  // The earliest so far, by their input.
  absl::flat_hash_map<const Value*, int> use_counts_;
  absl::flat_hash_map<const Value*, int> formula_costs_;
};

}  // namespace

Plan PlanFusion(const ir::Module& module, bool fuse) { return Planner(module, fuse).Run(); }

}  // namespace limber::fusion
