#include "kernels/cpu/backend.h"

#include <functional>
#include <map>
#include <set>

#include "kernels/codegen/version.h"
#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/map_kernel.h"
#include "kernels/cpu/matmul_kernel.h"
#include "kernels/cpu/mix_kernel.h"
#include "kernels/cpu/onednn/convolution.h"
#include "kernels/routines.h"
#include "support/arithmetic.h"
#include "support/bytes.h"
#include "support/status.h"

namespace limber::kernels::cpu {
namespace {

// One object to find or compile: a kernel's loop nest, a region, or the tiles for a kind of
// weights.
struct Unit {
  std::string content;  // All that its code depends on, besides the machine.
  std::function<absl::StatusOr<std::string>()> compile;
};
using Units = std::map<std::string, Unit>;  // By name, so that equal ones share their code.

using TileNeeds = std::set<std::pair<WeightKind, TileGroup>>;

TileNeeds TileNeedsOf(KernelList kernels, const Target& target) {
  TileNeeds needs;
  for (const Kernel* kernel : kernels) {
    for (const TileGroup group : kernel->mixing ? kMixingGroups : absl::Span<const TileGroup>())
      needs.emplace(WeightKind(), group);
    for (const Product& product : kernel->products) {
      for (const TileGroup group : TileGroupsOf(*kernel, product, target))
        needs.emplace(WeightKind::Of(*kernel, product), group);
    }
  }
  return needs;
}

// The units of one executable, and the names that its kernels and regions have among them. Names
// that begin with a space or a dot sort first, so that the slowest to compile start first.
struct Listing {
  Listing(KernelList kernels, RegionList regions, const Target& target)
      : tiles(TileNeedsOf(kernels, target)) {
    for (const auto& [weights, group] : tiles) {
      const std::string name = absl::StrCat(" ", static_cast<int>(group), weights.Name());
      units[name] = {name, [=, &target] { return CompileTiles(weights, group, target); }};
    }
    for (const Kernel* kernel : kernels) {
      if (kernel->routine) continue;
      kernel_symbols[kernel] =
          Add(Summarize(*kernel), Encode(*kernel),
              [=, &target](const auto& name) { return CompileKernel(*kernel, name, target); });
    }
    for (const Region* region : regions) {
      std::vector<std::string> callees;
      for (const Kernel* kernel : region->calls) callees.push_back(kernel_symbols[kernel]);
      region_symbols.push_back(Add(".region", Encode(*region), [=, &target](const auto& name) {
        return CompileRegion(*region, name, callees, target);
      }));
    }
  }

  template <typename Compile>
  std::string Add(const std::string& label, std::string content, Compile compile) {
    std::string name = absl::StrCat(label, ".", absl::Hex(StableHash(content), absl::kZeroPad16));
    units[name] = {std::move(content), std::bind_front(std::move(compile), name)};
    return name;
  }

  const TileNeeds tiles;
  Units units;
  std::map<const Kernel*, std::string> kernel_symbols;
  std::vector<std::string> region_symbols;
};

absl::StatusOr<std::vector<std::string>> FindOrCompile(const Units& units,
                                                       const CpuOptions& options) {
  const Target& target = options.target;
  const uint64_t machine = StableHash(absl::StrCat(
      target.triple, " ", target.features, " ", target.vector_bits, " ", target.vector_registers));
  std::vector<ObjectCache::Recipe> recipes;
  for (const auto& [name, unit] : units) {
    recipes.push_back({absl::StrCat(codegen::GeneratorVersion(), " ", target.cpu, " ", machine, " ",
                                    unit.content.size(), " ", unit.content),
                       unit.compile});
  }
  return ObjectCache(options.cache_folder).FindOrBuild(recipes);
}

template <typename Function>
absl::StatusOr<Function> Find(LinkedCode& code, const std::string& symbol) {
  ASSIGN_OR_RETURN(void* address, code.Find(symbol));
  return reinterpret_cast<Function>(address);
}

absl::Status FindTiles(LinkedCode& code, WeightKind weights, TileGroup group, const Target& target,
                       TileSet& tiles) {
  tiles.prefers_many_streams = target.prefers_many_streams;
  tiles.max_rows = MaxTileRows(target);
  for (int rows = 1; rows <= tiles.max_rows; ++rows)
    tiles.max_panels[rows] = MaxTilePanels(target, rows);
  if (group == TileGroup::kRowFunction) {
    ASSIGN_OR_RETURN(tiles.row, Find<RowFunction>(code, RowName(weights)));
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
  } else if (group == TileGroup::kStrided) {
    ASSIGN_OR_RETURN(tiles.pack_rows, Find<PackFunction>(code, kPackRowsName));
    ASSIGN_OR_RETURN(tiles.pack_columns, Find<PackFunction>(code, kPackColumnsName));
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

  std::unique_ptr<LinkedCode> linked;
  TileSets tiles;
  std::map<const Kernel*, FewRows> schedules;  // Of the kernels that suit one.
};

class NativeRegion : public LoadedRegion {
 public:
  NativeRegion(const Region& region, RegionFunction function,
               std::shared_ptr<const SharedCode> code)
      : function_(function), code_(std::move(code)) {
    for (const Kernel* kernel : region.calls) schedules_.push_back(code_->ScheduleOf(kernel));
  }

  int Run(const RegionFrame& frame) const override { return function_(&frame, schedules_.data()); }

 private:
  RegionFunction function_;
  std::shared_ptr<const SharedCode> code_;
  std::vector<const FewRows*> schedules_;
};

}  // namespace

absl::StatusOr<LoadedKernels> CpuBackend::Load(KernelList kernels, RegionList regions) const {
  const Listing listing(kernels, regions, options_.target);
  ASSIGN_OR_RETURN(const std::vector<std::string> objects, FindOrCompile(listing.units, options_));
  const auto code = std::make_shared<SharedCode>();
  ASSIGN_OR_RETURN(code->linked, LinkedCode::Link(objects));
  for (const auto& [weights, group] : listing.tiles)
    RETURN_IF_ERROR(
        FindTiles(*code->linked, weights, group, options_.target, code->tiles[weights]));
  LoadedKernels loaded;
  for (const Kernel* kernel : kernels) {
    if (kernel->routine) {
      std::unique_ptr<LoadedKernel> faster = LoadWithOneDnn(*kernel);
      loaded.kernels.push_back(faster ? std::move(faster) : LoadRoutine(*kernel));
      continue;
    }
    ASSIGN_OR_RETURN(const auto function,
                     Find<PatchFunction>(*code->linked, listing.kernel_symbols.at(kernel)));
    if (FewRows::Suits(*kernel))
      code->schedules.try_emplace(kernel, *kernel, function, code->tiles);
    if (kernel->mixing) {
      loaded.kernels.push_back(
          MakeMixKernel(*kernel, function, code->tiles.at(WeightKind()), code));
    } else if (kernel->products.empty()) {
      loaded.kernels.push_back(MakeMapKernel(*kernel, function, code));
    } else {
      loaded.kernels.push_back(
          MakeMatMulKernel(*kernel, function, code->tiles, code->ScheduleOf(kernel), code));
    }
  }
  for (int r = 0; r < Count(regions); ++r) {
    ASSIGN_OR_RETURN(const auto function,
                     Find<RegionFunction>(*code->linked, listing.region_symbols[r]));
    loaded.regions.push_back(std::make_unique<NativeRegion>(*regions[r], function, code));
  }
  return loaded;
}

}  // namespace limber::kernels::cpu
