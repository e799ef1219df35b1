#ifndef LIMBER_KERNELS_CPU_REGION_PRODUCTS_H_
#define LIMBER_KERNELS_CPU_REGION_PRODUCTS_H_

#include <optional>

#include "absl/container/fixed_array.h"
#include "absl/types/span.h"
#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/region.h"

namespace limber::kernels::cpu {

// Runs the products that one run of a region calls directly, and keeps what lasts between its
// steps.
class RegionProducts {
 public:
  // One for each of the region's calls.
  struct Site {
    const FewRows* schedule = nullptr;
    int cell = -1;  // Its number among those that may look ahead.
  };

  RegionProducts(absl::Span<const Site> sites, int num_cells, const RegionFrame& frame)
      : sites_(sites), frame_(frame), lookaheads_(frame.spare_memory ? num_cells : 0) {}

  void Run(int64_t number, const FewRows::Call& call) {
    const auto& [schedule, cell] = sites_[number];
    if (cell < 0 || lookaheads_.empty()) return schedule->Run(call, frame_.threads);
    std::optional<Lookahead>& lookahead = lookaheads_[cell];
    if (!lookahead) lookahead.emplace(schedule->kernel(), schedule->cell(), *frame_.spare_memory);
    schedule->Run(call, frame_.threads, &*lookahead);
  }

 private:
  const absl::Span<const Site> sites_;
  const RegionFrame& frame_;
  absl::FixedArray<std::optional<Lookahead>, 4> lookaheads_;
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_REGION_PRODUCTS_H_
