#include "kernels/cpu/binding.h"

#include <algorithm>
#include <map>

#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/map_kernel.h"
#include "kernels/cpu/matmul_kernel.h"
#include "kernels/cpu/mix_kernel.h"
#include "kernels/cpu/region_products.h"
#include "kernels/routines.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::kernels::cpu {
namespace {

template <typename Function>
absl::StatusOr<Function> Find(Code& code, const std::string& symbol) {
  ASSIGN_OR_RETURN(void* address, code.Find(symbol));
  return reinterpret_cast<Function>(address);
}

absl::Status FindTiles(Code& code, WeightKind weights, TileGroup group, const Target& target,
                       TileSet& tiles) {
  tiles.prefers_many_streams = target.prefers_many_streams;
  tiles.max_rows = MaxTileRows(target);
  for (int rows = 1; rows <= tiles.max_rows; ++rows) {
    const int limit = rows == 1 || group == TileGroup::kWide ? kMaxTilePanels : kMaxNarrowPanels;
    tiles.max_panels[rows] =
        std::max(tiles.max_panels[rows], std::min(MaxTilePanels(target, rows), limit));
  }
  if (group == TileGroup::kRowFunction) {
    ASSIGN_OR_RETURN(tiles.row, Find<RowFunction>(code, RowName(weights)));
  } else if (group == TileGroup::kSweep) {
    ASSIGN_OR_RETURN(tiles.sweep, Find<SweepFunction>(code, SweepName(weights)));
  } else if (group == TileGroup::kShort) {
    for (int panels = 1; panels <= kMaxShortPanels; ++panels) {
      for (int rows = kLeastShortRows; rows <= MaxShortRows(panels); ++rows) {
        ASSIGN_OR_RETURN(tiles.short_tiles[rows][panels],
                         Find<TileFunction>(code, ShortTileName(weights, rows, panels)));
      }
    }
  } else if (group == TileGroup::kSoftmax) {
    ASSIGN_OR_RETURN(tiles.weigh, Find<WeighFunction>(code, kWeighName));
  } else if (group == TileGroup::kUnpack) {
    ASSIGN_OR_RETURN(tiles.unpack, Find<PackFunction>(code, UnpackName(weights)));
  } else if (group == TileGroup::kTranspose) {
    ASSIGN_OR_RETURN(tiles.pack_columns, Find<PackFunction>(code, kPackColumnsName));
  } else if (group == TileGroup::kStrided) {
    ASSIGN_OR_RETURN(tiles.pack_rows, Find<PackFunction>(code, kPackRowsName));
    ASSIGN_OR_RETURN(tiles.dots, Find<DotsFunction>(code, kDotsName));
  } else {
    const bool is_sparse = group == TileGroup::kSparse;
    for (const auto& [rows, panels] : TileShapes(group, target)) {
      const std::string name =
          is_sparse ? SparseTileName(weights, panels) : TileName(weights, rows, panels);
      TileFunction& function = is_sparse ? tiles.sparse[panels] : tiles.functions[rows][panels];
      ASSIGN_OR_RETURN(function, Find<TileFunction>(code, name));
    }
  }
  return absl::OkStatus();
}

// What the kernels of one executable share, and keep alive.
struct SharedCode {
  const FewRows* ScheduleOf(const Kernel* kernel) const {
    const auto found = schedules.find(kernel);
    return found != schedules.end() ? &found->second : nullptr;
  }

  std::shared_ptr<Code> generated;
  TileSets tiles;
  std::map<const Kernel*, FewRows> schedules;  // Of the kernels that suit one.
};

class NativeRegion : public LoadedRegion {
 public:
  NativeRegion(const Region& region, RegionFunction function,
               std::shared_ptr<const SharedCode> code)
      : function_(function), code_(std::move(code)), sites_(region.calls.size()) {
    for (const Step& step : region.steps) {
      if (step.kind != Step::Kind::kKernel) continue;
      const Kernel& kernel = *region.calls[step.target];
      const auto may_change = [&](const Product& product) {
        return region.tensors[step.tensors[product.rhs.buffer]].is_written;
      };
      auto& [schedule, cell] = sites_[step.target];
      schedule = code_->ScheduleOf(&kernel);
      if (schedule && schedule->cell().products != 0 &&
          std::ranges::none_of(kernel.products, may_change))
        cell = num_cells_++;
    }
  }

  int Run(const RegionFrame& frame) const override {
    RegionProducts products(sites_, num_cells_, frame);
    return function_(&frame, &products);
  }

 private:
  RegionFunction function_;
  std::shared_ptr<const SharedCode> code_;
  std::vector<RegionProducts::Site> sites_;
  int num_cells_ = 0;
};

}  // namespace

absl::StatusOr<LoadedKernels> Bind(const Listing& listing, std::shared_ptr<Code> code,
                                   RoutineLoader load_faster) {
  const auto shared = std::make_shared<SharedCode>();
  shared->generated = std::move(code);
  for (const auto& [weights, group] : listing.tiles)
    RETURN_IF_ERROR(
        FindTiles(*shared->generated, weights, group, listing.target, shared->tiles[weights]));
  LoadedKernels loaded;
  for (const Kernel* kernel : listing.kernels) {
    if (kernel->routine) {
      std::unique_ptr<LoadedKernel> faster = load_faster ? load_faster(*kernel) : nullptr;
      loaded.kernels.push_back(faster ? std::move(faster) : LoadRoutine(*kernel));
      continue;
    }
    ASSIGN_OR_RETURN(const auto function,
                     Find<PatchFunction>(*shared->generated, listing.kernel_symbols.at(kernel)));
    if (FewRows::Suits(*kernel))
      shared->schedules.try_emplace(kernel, *kernel, function, shared->tiles);
    if (kernel->mixing) {
      loaded.kernels.push_back(
          MakeMixKernel(*kernel, function, shared->tiles.at(WeightKind()), shared));
    } else if (kernel->products.empty()) {
      loaded.kernels.push_back(MakeMapKernel(*kernel, function, shared));
    } else {
      loaded.kernels.push_back(
          MakeMatMulKernel(*kernel, function, shared->tiles, shared->ScheduleOf(kernel), shared));
    }
  }
  for (int r = 0; r < Count(listing.regions); ++r) {
    ASSIGN_OR_RETURN(const auto function,
                     Find<RegionFunction>(*shared->generated, listing.region_symbols[r]));
    loaded.regions.push_back(std::make_unique<NativeRegion>(*listing.regions[r], function, shared));
  }
  return loaded;
}

}  // namespace limber::kernels::cpu
