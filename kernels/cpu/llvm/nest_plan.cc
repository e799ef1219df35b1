#include "kernels/cpu/llvm/nest_plan.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/even_pieces.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

constexpr int kMaxSharingRows = 8;
constexpr int kMaxTransposedLoads = 4;
constexpr int kLeastStripTerms = 64;

class Survey {
 public:
  explicit Survey(const Kernel& kernel)
      : kernel_(kernel), free_(FreeVariables(kernel)), column_(kernel.rank - 1) {}

  // Not if a store cannot be a vector, or if a long reduction reads best along its own variable.
  bool SuitsVectors() const {
    const auto is_contiguous = [&](const Store& store) {
      return IsContiguous(store.access, column_);
    };
    if (kernel_.extents[column_].Is(1) || !std::ranges::all_of(kernel_.stores, is_contiguous))
      return false;
    for (const Node& reduce : kernel_.nodes) {
      if (reduce.kind != NodeKind::kReduce) continue;
      const int inner = reduce.variables.back();
      if (!kernel_.extents[inner].is_parameter && kernel_.extents[inner].value < 8) continue;
      for (int n = 0; n < Count(kernel_.nodes); ++n) {
        const Access& access = kernel_.nodes[n].access;
        if (Uses(n, column_) && IsContiguous(access, inner) && !IsContiguous(access, column_))
          return false;
      }
    }
    return true;
  }

  std::optional<int> SharedReduction() const {
    for (int n = 0; n < Count(kernel_.nodes); ++n) {
      if (kernel_.nodes[n].kind == NodeKind::kReduce && kernel_.nodes[n].type != DType::kBool &&
          IsOfEachPoint(n))
        return n;
    }
    return std::nullopt;
  }

  std::optional<int> Strip(const Node& reduce) const {
    const int term = reduce.variables.front();
    const Size& terms = kernel_.extents[term];
    const Size& rows = kernel_.extents[column_ - 1];
    if (reduce.variables.size() > 1 || (!rows.is_parameter && rows.value < kLeastStripRows) ||
        (!terms.is_parameter && (terms.value < kLeastStripTerms || terms.value > kMaxStripTerms)))
      return std::nullopt;
    const VariableSet inner = VariableSet{1} << term | VariableSet{1} << column_;
    for (int n = 0; n < Count(kernel_.nodes); ++n) {
      const Node& node = kernel_.nodes[n];
      if (node.kind == NodeKind::kLoad && SizeOf(node.type) >= 4 &&
          free_[n] >> (column_ - 1) == inner >> (column_ - 1))
        return n;
    }
    return std::nullopt;
  }

  std::vector<int> TransposedLoads() const {
    std::vector<int> loads;
    for (int n = 0; n < Count(kernel_.nodes) && Count(loads) < kMaxTransposedLoads; ++n) {
      const Node& node = kernel_.nodes[n];
      if (node.kind == NodeKind::kLoad && SizeOf(node.type) >= 4 && IsOfEachPoint(n) &&
          RunsAlong(node.access, column_ - 1) && !RunsAlong(node.access, column_))
        loads.push_back(n);
    }
    return loads;
  }

  void FindEdges(NestPlan& plan) const {
    for (int n = 0; n < Count(kernel_.nodes); ++n) {
      const Node& node = kernel_.nodes[n];
      for (const Subscript& subscript : node.access.subscripts) {
        if (!IsAlwaysInRange(kernel_, subscript) && Rises(subscript.coordinate))
          plan.edge_subscripts.push_back(subscript);
      }
      if (node.kind != NodeKind::kApply || node.fn != ScalarFn::kLess ||
          free_[node.operands[1]] != 0)
        continue;
      const Node& index = kernel_.nodes[node.operands[0]];
      if (index.kind == NodeKind::kApply && index.fn == ScalarFn::kCast &&
          index.type == DType::kU64 && Rises(index.operands[0]))
        plan.edge_tests.push_back(n);
    }
  }

 private:
  // Whether the index depends on no variable but the column, and rises with it by at most 1.
  bool Rises(int index) const {
    const Node& node = kernel_.nodes[index];
    if (free_[index] != VariableSet{1} << column_) return false;
    if (node.kind != NodeKind::kApply || node.fn != ScalarFn::kFloorDiv)
      return Follows(index, column_);
    const Node& divisor = kernel_.nodes[node.operands[1]];
    return kernel_.nodes[node.operands[0]].kind == NodeKind::kVariable &&
           divisor.kind == NodeKind::kLiteral && divisor.value > 0;
  }

  bool Uses(int node, int variable) const { return free_[node] >> variable & 1; }
  bool IsContiguous(const Access& access, int variable) const {
    return IsContiguousAlong(kernel_, free_, access, variable);
  }
  // Whether it varies with the columns and the innermost rows, and lies in no reduction.
  bool IsOfEachPoint(int node) const { return free_[node] >> (column_ - 1) == 3; }

  // Whether the index is the variable, plus what does not depend on it.
  bool Follows(int index, int variable) const {
    const Node& node = kernel_.nodes[index];
    if (node.kind != NodeKind::kApply) return node.kind == NodeKind::kVariable;
    const auto uses = [&](int operand) { return Uses(operand, variable); };
    return node.fn == ScalarFn::kAdd && std::ranges::count_if(node.operands, uses) == 1 &&
           Follows(*std::ranges::find_if(node.operands, uses), variable);
  }

  // As IsContiguous, but the run may hang over the ends.
  bool RunsAlong(const Access& access, int variable) const {
    return std::ranges::all_of(access.subscripts, [&](const Subscript& subscript) {
      return !Uses(subscript.coordinate, variable) ||
             (subscript.stride.Is(1) && Follows(subscript.coordinate, variable));
    });
  }

  const Kernel& kernel_;
  const std::vector<VariableSet> free_;
  const int column_;
};

}  // namespace

// Two registers' worth of lanes hides the latency of long chains such as tanh.
NestPlan::NestPlan(const Kernel& kernel, const Target& target)
    : max_lanes(std::min(kPanelWidth, target.vector_bits / 16)) {
  const Survey survey(kernel);
  vectorizes_columns = survey.SuitsVectors();
  survey.FindEdges(*this);
  if (!vectorizes_columns || kernel.rank < 2 || !kernel.products.empty() || kernel.mixing ||
      IsOrdered(kernel))
    return;
  const Size& rows = kernel.extents[kernel.rank - 2];
  if (!rows.is_parameter && rows.value < 2) return;
  shared_reduction = survey.SharedReduction();
  if (!shared_reduction) {
    transposed_loads = survey.TransposedLoads();
    if (!transposed_loads.empty()) rows_in_group = kTransposedRows;
    return;
  }
  const Node& reduce = kernel.nodes[*shared_reduction];
  strip = survey.Strip(reduce);
  const int bits = 8 * SizeOf(reduce.type);
  max_lanes = std::min(max_lanes, 2 * target.vector_bits / bits);
  const bool tracks_nan =
      IsFloat(reduce.type) && (reduce.fn == ScalarFn::kMin || reduce.fn == ScalarFn::kMax);
  const int64_t registers =
      CeilDivide(int64_t{bits} * LanesFor(kernel.extents[kernel.rank - 1]), target.vector_bits)
      << tracks_nan;
  const int64_t most =
      std::min<int64_t>(target.vector_registers * 3 / 4 / registers, kMaxSharingRows);
  rows_in_group = static_cast<int>(rows.is_parameter ? most : EvenPieces(rows.value, most).Size(0));
}

int NestPlan::LanesFor(const Size& extent) const {
  if (extent.is_parameter || extent.value >= max_lanes) return max_lanes;
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(extent.value, 2))));
}

Term::Term(const Kernel& kernel, const Node& reduce) : value(reduce.operands[0]) {
  const auto selects_or_skips = [&](const Node& node) {
    if (node.kind != NodeKind::kApply || node.fn != ScalarFn::kSelect) return false;
    const Node& otherwise = kernel.nodes[node.operands[2]];
    return otherwise.kind == NodeKind::kLiteral &&
           static_cast<uint64_t>(otherwise.value) == IdentityOf(reduce.fn, reduce.type).bits();
  };
  for (; selects_or_skips(kernel.nodes[value]); value = kernel.nodes[value].operands[1])
    conditions.push_back(kernel.nodes[value].operands[0]);
}

}  // namespace limber::kernels::cpu
