#include "kernels/cpu/backend.h"

#include <map>

#include "kernels/codegen/version.h"
#include "kernels/cpu/map_kernel.h"
#include "kernels/cpu/matmul_kernel.h"
#include "kernels/routines.h"
#include "support/arithmetic.h"
#include "support/bytes.h"
#include "support/status.h"

namespace limber::kernels::cpu {
namespace {

// One object to find or compile: a kernel's loop nest, or else the tiles for a kind of weights.
struct Unit {
  const Kernel* kernel = nullptr;
  WeightKind weights = {};
};

std::string SymbolOf(const Kernel& kernel) {
  return absl::StrCat(Summarize(kernel), ".",
                      absl::Hex(StableHash(Encode(kernel)), absl::kZeroPad16));
}

std::string KeyOf(const Unit& unit, const Target& target) {
  const uint64_t machine = StableHash(absl::StrCat(
      target.triple, " ", target.features, " ", target.vector_bits, " ", target.vector_registers));
  const std::string what = unit.kernel ? Encode(*unit.kernel) : unit.weights.Name();
  return absl::StrCat(codegen::GeneratorVersion(), " ", target.cpu, " ", machine, " ", what.size(),
                      " ", what);
}

// By name, so that equal kernels share their code.
std::map<std::string, Unit> UnitsOf(KernelList kernels) {
  std::map<std::string, Unit> units;
  for (const Kernel* kernel : kernels) {
    if (!kernel->routine) units[SymbolOf(*kernel)] = {kernel};
    for (const Product& product : kernel->products) {
      const WeightKind weights = WeightKind::Of(*kernel, product);
      units[absl::StrCat(" ", weights.Name())] = {nullptr, weights};  // First, as the slowest.
    }
  }
  return units;
}

absl::StatusOr<std::vector<std::string>> FindOrCompile(const std::map<std::string, Unit>& units,
                                                       const CpuOptions& options) {
  std::vector<ObjectCache::Recipe> recipes;
  for (const auto& [name, unit] : units) {
    recipes.push_back({KeyOf(unit, options.target), [&name, &unit, &options] {
                         return unit.kernel ? CompileKernel(*unit.kernel, name, options.target)
                                            : CompileTiles(unit.weights, options.target);
                       }});
  }
  return ObjectCache(options.cache_folder).FindOrBuild(recipes);
}

template <typename Function>
absl::StatusOr<Function> Find(LinkedCode& code, const std::string& symbol) {
  ASSIGN_OR_RETURN(void* address, code.Find(symbol));
  return reinterpret_cast<Function>(address);
}

absl::StatusOr<TileSet> FindTiles(LinkedCode& code, WeightKind weights, const Target& target) {
  TileSet tiles;
  tiles.prefers_many_streams = target.prefers_many_streams;
  tiles.max_rows = MaxTileRows(target);
  for (int rows = 1; rows <= tiles.max_rows; ++rows) {
    tiles.max_panels[rows] = MaxTilePanels(target, rows);
    for (int panels = 1; panels <= tiles.max_panels[rows]; ++panels) {
      ASSIGN_OR_RETURN(tiles.functions[rows][panels],
                       Find<TileFunction>(code, TileName(weights, rows, panels)));
    }
  }
  for (int panels = 1; panels <= tiles.max_panels[1]; ++panels) {
    ASSIGN_OR_RETURN(tiles.sparse[panels],
                     Find<TileFunction>(code, SparseTileName(weights, panels)));
  }
  ASSIGN_OR_RETURN(tiles.row, Find<RowFunction>(code, RowName(weights)));
  if (weights.type == DType::kF32) {
    ASSIGN_OR_RETURN(tiles.pack_rows, Find<PackFunction>(code, kPackRowsName));
    ASSIGN_OR_RETURN(tiles.pack_columns, Find<PackFunction>(code, kPackColumnsName));
    ASSIGN_OR_RETURN(tiles.dots, Find<DotsFunction>(code, kDotsName));
  }
  return tiles;
}

// What the kernels of one executable share, and keep alive.
struct SharedCode {
  std::unique_ptr<LinkedCode> linked;
  TileSets tiles;
};

}  // namespace

absl::StatusOr<LoadedKernels> CpuBackend::Load(KernelList kernels) const {
  const std::map<std::string, Unit> units = UnitsOf(kernels);
  ASSIGN_OR_RETURN(const std::vector<std::string> objects, FindOrCompile(units, options_));
  const auto code = std::make_shared<SharedCode>();
  ASSIGN_OR_RETURN(code->linked, LinkedCode::Link(objects));
  for (const auto& [name, unit] : units) {
    if (unit.kernel != nullptr) continue;
    ASSIGN_OR_RETURN(code->tiles[unit.weights],
                     FindTiles(*code->linked, unit.weights, options_.target));
  }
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
  return loaded;
}

}  // namespace limber::kernels::cpu
