#include "kernels/cpu/backend.h"

#include <map>
#include <set>

#include "kernels/codegen/version.h"
#include "kernels/cpu/map_kernel.h"
#include "kernels/cpu/matmul_kernel.h"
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

std::string SymbolOf(const Kernel& kernel) {
  return absl::StrCat(Summarize(kernel), ".",
                      absl::Hex(StableHash(Encode(kernel)), absl::kZeroPad16));
}

// It sorts first, as one of the slowest to compile.
std::string SymbolOf(const Region& region) {
  return absl::StrCat(".region.", absl::Hex(StableHash(Encode(region)), absl::kZeroPad16));
}

using TileNeeds = std::set<std::pair<WeightKind, TileGroup>>;

TileNeeds TileNeedsOf(KernelList kernels, const Target& target) {
  TileNeeds needs;
  for (const Kernel* kernel : kernels) {
    for (const Product& product : kernel->products) {
      for (const TileGroup group : TileGroupsOf(*kernel, product, target))
        needs.emplace(WeightKind::Of(*kernel, product), group);
    }
  }
  return needs;
}

Units UnitsOf(KernelList kernels, RegionList regions, const Target& target) {
  Units units;
  // The tiles come first, as the slowest.
  for (const auto& [weights, group] : TileNeedsOf(kernels, target)) {
    const std::string name = absl::StrCat(" ", static_cast<int>(group), weights.Name());
    units[name] = {name, [=, &target] { return CompileTiles(weights, group, target); }};
  }
  for (const Kernel* kernel : kernels) {
    if (kernel->routine) continue;
    const std::string name = SymbolOf(*kernel);
    units[name] = {Encode(*kernel), [=, &target] { return CompileKernel(*kernel, name, target); }};
  }
  for (const Region* region : regions) {
    const std::string name = SymbolOf(*region);
    units[name] = {Encode(*region), [=, &target] {
                     std::vector<std::string> callees;
                     for (const Kernel* kernel : region->calls)
                       callees.push_back(SymbolOf(*kernel));
                     return CompileRegion(*region, name, callees, target);
                   }};
  }
  return units;
}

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
  std::unique_ptr<LinkedCode> linked;
  TileSets tiles;
};

class NativeRegion : public LoadedRegion {
 public:
  NativeRegion(RegionFunction function, std::shared_ptr<const void> code)
      : function_(function), code_(std::move(code)) {}

  int Run(const RegionFrame& frame) const override { return function_(&frame); }

 private:
  RegionFunction function_;
  std::shared_ptr<const void> code_;
};

}  // namespace

absl::StatusOr<LoadedKernels> CpuBackend::Load(KernelList kernels, RegionList regions) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> objects,
                   FindOrCompile(UnitsOf(kernels, regions, options_.target), options_));
  const auto code = std::make_shared<SharedCode>();
  ASSIGN_OR_RETURN(code->linked, LinkedCode::Link(objects));
  for (const auto& [weights, group] : TileNeedsOf(kernels, options_.target))
    RETURN_IF_ERROR(
        FindTiles(*code->linked, weights, group, options_.target, code->tiles[weights]));
  LoadedKernels loaded;
  for (const Kernel* kernel : kernels) {
    if (kernel->routine) {
      loaded.kernels.push_back(LoadRoutine(*kernel));
      continue;
    }
    ASSIGN_OR_RETURN(const auto function, Find<PatchFunction>(*code->linked, SymbolOf(*kernel)));
    loaded.kernels.push_back(kernel->products.empty()
                                 ? MakeMapKernel(*kernel, function, code)
                                 : MakeMatMulKernel(*kernel, function, code->tiles, code));
  }
  for (const Region* region : regions) {
    ASSIGN_OR_RETURN(const auto function, Find<RegionFunction>(*code->linked, SymbolOf(*region)));
    loaded.regions.push_back(std::make_unique<NativeRegion>(function, code));
  }
  return loaded;
}

}  // namespace limber::kernels::cpu
