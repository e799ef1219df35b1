#include "kernels/cpu/map_kernel.h"

#include <algorithm>

#include "kernels/cpu/map_cost.h"
#include "kernels/footprint.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

class MapKernel : public LoadedKernel {
 public:
  MapKernel(const Kernel& kernel, PatchFunction function, std::shared_ptr<const void> code)
      : kernel_(kernel),
        footprint_(kernel),
        function_(function),
        code_(std::move(code)),
        is_ordered_(IsOrdered(kernel)),
        cost_(kernel) {}

  Outcome Run(const Launch& launch) const override {
    const std::optional<Domain> domain = footprint_.Check(launch);
    if (!domain) return Outcome::kOutOfBounds;
    if (domain->empty()) return Outcome::kDone;
    const Patch whole = {0, domain->rows, 0, domain->columns};
    const int threads =
        launch.threads == nullptr || is_ordered_ ? 1 : UsefulThreads(launch, *domain);
    if (threads <= 1) {
      function_(launch.buffers, launch.parameters, &whole);
      return Outcome::kDone;
    }
    const bool by_rows = cost_.reduces_rows || domain->rows >= int64_t{4} * threads ||
                         domain->columns < int64_t{kPanelWidth} * threads;
    const int parts =
        by_rows ? static_cast<int>(std::min<int64_t>(threads, domain->rows)) : threads;
    launch.threads->Run(parts, [&](int part) {
      const Patch patch =
          by_rows ? SplitRows(whole, part, parts) : SplitColumns(whole, part, parts);
      function_(launch.buffers, launch.parameters, &patch);
    });
    return Outcome::kDone;
  }

 private:
  int UsefulThreads(const Launch& launch, const Domain& domain) const {
    double work = static_cast<double>(cost_.per_point) * static_cast<double>(domain.rows) *
                  static_cast<double>(domain.columns);
    for (const int v : cost_.point_loops)
      work *= static_cast<double>(kernel_.extents[v].Resolve(launch.parameters));
    return launch.threads->Muster(work / MapCost::kMinWorkPerThread,
                                  MapCost::kMicrosecondsPerThread);
  }

  const Kernel& kernel_;
  Footprint footprint_;
  PatchFunction function_;
  std::shared_ptr<const void> code_;
  bool is_ordered_;
  MapCost cost_;
};

}  // namespace

std::unique_ptr<LoadedKernel> MakeMapKernel(const Kernel& kernel, PatchFunction function,
                                            std::shared_ptr<const void> code) {
  return std::make_unique<MapKernel>(kernel, function, std::move(code));
}

Patch SplitRows(const Patch& whole, int part, int parts) {
  return {whole.row_end * part / parts, whole.row_end * (part + 1) / parts, 0, whole.column_end};
}

Patch SplitColumns(const Patch& whole, int part, int parts) {
  const int64_t panels = CeilDivide(whole.column_end, kPanelWidth);
  return {0, whole.row_end, panels * part / parts * kPanelWidth,
          std::min(panels * (part + 1) / parts * kPanelWidth, whole.column_end)};
}

}  // namespace limber::kernels::cpu
