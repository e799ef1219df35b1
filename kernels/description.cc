#include "kernels/description.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace limber::kernels {

std::vector<Size> ExtentsOf(const Kernel& kernel, absl::Span<const int> variables) {
  std::vector<Size> extents;
  for (const int v : variables) extents.push_back(kernel.extents[v]);
  return extents;
}

std::vector<int> InputsOf(const Node& node) {
  std::vector<int> inputs = node.operands;
  for (const Subscript& subscript : node.access.subscripts) inputs.push_back(subscript.coordinate);
  return inputs;
}

std::vector<int> RootsOf(const Kernel& kernel) {
  if (kernel.mixing) return {kernel.mixing->scores};
  std::vector<int> roots;
  for (const Store& store : kernel.stores) {
    roots.push_back(store.value);
    for (const Subscript& subscript : store.access.subscripts)
      roots.push_back(subscript.coordinate);
  }
  return roots;
}

std::vector<int> MissingNodes(const Kernel& kernel, absl::Span<const int> roots,
                              absl::FunctionRef<bool(int)> is_at_hand) {
  std::vector<bool> needed(kernel.nodes.size());
  for (const int root : roots) needed[root] = true;
  std::vector<int> missing;
  for (int n = Count(needed) - 1; n >= 0; --n) {
    if (!needed[n] || is_at_hand(n)) continue;
    missing.push_back(n);
    for (const int input : InputsOf(kernel.nodes[n])) needed[input] = true;
  }
  std::ranges::reverse(missing);
  return missing;
}

std::vector<VariableSet> FreeVariables(const Kernel& kernel) {
  std::vector<VariableSet> free;
  for (const Node& node : kernel.nodes) {
    VariableSet set = 0;
    if (node.kind == NodeKind::kVariable) set = VariableSet{1} << node.value;
    if (node.kind == NodeKind::kProduct) set = ~VariableSet{0} >> (kMaxVariables - kernel.rank);
    for (const int input : InputsOf(node)) set |= free[input];
    for (const int variable : node.variables) set &= ~(VariableSet{1} << variable);
    free.push_back(set);
  }
  return free;
}

bool IsAlwaysInRange(const Kernel& kernel, const Subscript& subscript) {
  const Node& coordinate = kernel.nodes[subscript.coordinate];
  return coordinate.kind == NodeKind::kVariable &&
         kernel.extents[coordinate.value] == subscript.extent;
}

bool IsContiguousAlong(const Kernel& kernel, absl::Span<const VariableSet> free,
                       const Access& access, int variable) {
  int along = 0;
  for (const Subscript& subscript : access.subscripts) {
    if (!(free[subscript.coordinate] >> variable & 1)) continue;
    if (kernel.nodes[subscript.coordinate].kind != NodeKind::kVariable || !subscript.stride.Is(1))
      return false;
    ++along;
  }
  return along == 1;
}

bool NeedsMathLibrary(ScalarFn fn, DType result) {
  using enum ScalarFn;
  if (!IsFloat(result) || !InfoOf(fn).is_costly || fn == kDiv || fn == kSqrt) return false;
  const bool is_inline = fn == kExp || fn == kLog || fn == kTanh || fn == kSigmoid || fn == kErf;
  return !is_inline || result != DType::kF32;
}

bool SharesWeights(const Kernel& kernel) {
  return std::ranges::all_of(kernel.products, [](const Product& product) {
    return std::ranges::all_of(product.rhs.row_strides, [](const Size& s) { return s.Is(0); });
  });
}

bool IsOrdered(const Kernel& kernel) {
  return std::ranges::any_of(kernel.stores, [&](const Store& store) {
    const auto is_plain = [&](const Subscript& subscript) {
      return IsAlwaysInRange(kernel, subscript);
    };
    return store.combine || !std::ranges::all_of(store.access.subscripts, is_plain);
  });
}

}  // namespace limber::kernels
