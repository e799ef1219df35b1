#include "kernels/cuda/mapping.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "support/arithmetic.h"
#include "support/bytes.h"

namespace limber::kernels::cuda {
namespace {

// A launch takes at most 4096 bytes of arguments, and an epilogue has one more than its kernel.
constexpr int kMaxArguments = 4096 / 8 - 1;

// Whether each store has a subscript that is just this variable, so that its values never collide.
bool SeparatesStores(const Kernel& kernel, int variable) {
  return std::ranges::all_of(kernel.stores, [&](const Store& store) {
    return std::ranges::any_of(store.access.subscripts, [&](const Subscript& subscript) {
      return IsAlwaysInRange(kernel, subscript) &&
             kernel.nodes[subscript.coordinate].value == variable;
    });
  });
}

// Neighbouring threads should read neighbouring elements: along the columns, or along a reduction.
Mapping::Kind KindForReductions(const Kernel& kernel) {
  const std::vector<VariableSet> free = FreeVariables(kernel);
  const int column = kernel.rank - 1;
  Mapping::Kind kind = Mapping::Kind::kThreadPerPoint;
  for (int n = 0; n < Count(kernel.nodes); ++n) {
    const Node& node = kernel.nodes[n];
    if (node.kind != NodeKind::kReduce) continue;
    if (free[n] >> column == 0) return Mapping::Kind::kTeamPerRow;
    const int inner = node.variables.back();
    const Size& length = kernel.extents[inner];
    const auto runs_along_it = [&](const Node& load) {
      return IsContiguousAlong(kernel, free, load.access, inner) &&
             !IsContiguousAlong(kernel, free, load.access, column);
    };
    if ((length.is_parameter || length.value >= kWarpThreads / 2) &&
        std::ranges::any_of(kernel.nodes, runs_along_it))
      kind = Mapping::Kind::kTeamPerPoint;
  }
  return kind;
}

}  // namespace

std::vector<Entry> EntriesOf(const Kernel& kernel) {
  if (kernel.products.empty()) return {Entry::kWhole};
  if (!SharesWeights(kernel)) return {Entry::kWhole, Entry::kEpilogue};
  return {Entry::kWhole, Entry::kEpilogue, Entry::kTogether};
}

std::string EntryName(const Kernel& kernel, Entry entry) {
  constexpr const char* kPrefixes[] = {"kernel_", "epilogue_", "together_"};
  return absl::StrCat(kPrefixes[static_cast<int>(entry)],
                      absl::Hex(StableHash(Encode(kernel)), absl::kZeroPad16));
}

Mapping MappingOf(const Kernel& kernel, Entry entry) {
  Mapping mapping;
  const bool is_ordered = IsOrdered(kernel);
  for (int v = 0; v < kernel.rank; ++v)
    (!is_ordered || SeparatesStores(kernel, v) ? mapping.parallel : mapping.serial).push_back(v);
  for (const Node& node : kernel.nodes) {
    if (node.kind == NodeKind::kReduce) mapping.loops.push_back(ExtentsOf(kernel, node.variables));
  }
  if (!mapping.serial.empty()) {
    mapping.loops.push_back(ExtentsOf(kernel, mapping.serial));
    return mapping;
  }
  const bool multiplies = entry == Entry::kWhole && !kernel.products.empty();
  mapping.kind = multiplies ? Mapping::Kind::kTeamPerPoint : KindForReductions(kernel);
  if (multiplies) mapping.loops.clear();  // One member runs those of an epilogue.
  if (mapping.kind == Mapping::Kind::kTeamPerRow) {
    mapping.parallel.pop_back();
    mapping.loops.push_back({kernel.extents[kernel.rank - 1]});
  }
  return mapping;
}

std::optional<std::string> MissingOnDevice(const Kernel& kernel) {
  if (kernel.routine && kernel.routine != Routine::kTopK && kernel.routine != Routine::kCumulative)
    return NameOf(*kernel.routine);
  if (kernel.mixing) return "attention in tiles";
  if (Count(kernel.buffers) + kernel.num_parameters > kMaxArguments) return "so many operands";
  return std::nullopt;
}

}  // namespace limber::kernels::cuda
