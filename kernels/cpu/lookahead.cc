#include "kernels/cpu/lookahead.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace limber::kernels::cpu {
namespace {

// Fewer have their weights in the first-level cache. More would make a long sum of the blocks'
// sums.
constexpr int64_t kLeastColumns = 3 * kBlockColumns;
constexpr int64_t kMostColumns = kChainSteps * kBlockSteps;
// Of the weights. A smaller saving is lost in running the epilogue a block at a time.
constexpr double kLeastSaving = 0.2;

bool Saturates(const Node& node) {
  return node.kind == NodeKind::kApply &&
         (node.fn == ScalarFn::kTanh || node.fn == ScalarFn::kSigmoid);
}

bool StoresRow(const Kernel& kernel, const Store& store) {
  const auto is_in_range = [&](const Subscript& s) { return IsAlwaysInRange(kernel, s); };
  return !store.combine && kernel.buffers[store.access.buffer] == DType::kF32 &&
         std::ranges::all_of(store.access.subscripts, is_in_range) &&
         IsContiguousAlong(kernel, FreeVariables(kernel), store.access, kernel.rank - 1);
}

}  // namespace

Cell Cell::Of(const Kernel& kernel) {
  Cell cell = {.columns = kernel.extents[kernel.rank - 1].value};
  if (cell.columns < kLeastColumns || cell.columns > kMostColumns ||
      std::ranges::none_of(kernel.nodes, Saturates))
    return {};
  for (const Store& store : kernel.stores) {
    if (StoresRow(kernel, store)) cell.stores.push_back(&store.access);
  }
  for (int p = 0; p < Count(kernel.products) && !cell.stores.empty(); ++p) {
    const Product& product = kernel.products[p];
    if (product.depth.Is(cell.columns) && FormatOf(kernel, product).rows == DType::kF32 &&
        product.block == 0 && !product.skips_zeros && !product.rhs.offset.is_parameter)
      cell.products |= 1 << p;
  }
  return cell;
}

Lookahead::~Lookahead() {
  if (memory_ != nullptr) pool_.Free(memory_, Bytes());
}

size_t Lookahead::Bytes() const {
  return 4 * (1 + cell_.blocks() * std::popcount(cell_.products)) * cell_.blocks() * kBlockColumns;
}

std::optional<Foresight> Lookahead::Plan(char* const* buffers, const int64_t* parameters, int rows,
                                         int parts) {
  const auto start_of = [&](const auto& elements) {
    return buffers[elements.buffer] + 4 * elements.offset.Resolve(parameters);
  };
  Foresight plan = {};
  for (int s = 0; s < Count(cell_.stores); ++s) {
    const char* last = std::exchange(last_results_[s], start_of(*cell_.stores[s]));
    if (plan.products != 0) continue;
    plan.store = s;
    for (int p = 0; p < Count(kernel_.products); ++p) {
      if (cell_.Has(p) && start_of(kernel_.products[p].lhs) == last) plan.products |= 1 << p;
    }
  }
  // The blocks on one side of the diagonal, in each thread's square. Three threads save too few.
  const auto blocks = static_cast<double>(cell_.blocks());
  const double saving = (blocks - parts) / (2 * parts * blocks);
  if (rows > 1 || saving < kLeastSaving) plan.products = 0;
  if (plan.products != 0 && memory_ == nullptr)
    memory_ = static_cast<float*>(pool_.Allocate(Bytes()));
  if (memory_ == nullptr) return std::nullopt;
  plan.memory = memory_;
  plan.parts = parts;
  plan.has_sums = plan.products == last_products_ && parts == last_parts_;
  last_products_ = plan.products;
  last_parts_ = parts;
  return plan.products != 0 ? std::optional(plan) : std::nullopt;
}

}  // namespace limber::kernels::cpu
