#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/str_join.h"
#include "kernels/codegen/compile.h"
#include "kernels/codegen/version.h"
#include "kernels/cpu/llvm/jit.h"
#include "kernels/cpu/llvm/loop_nest.h"
#include "kernels/cpu/llvm/region_code.h"
#include "kernels/cpu/llvm/tiles.h"
#include "kernels/cpu/processor.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"
#include "support/arithmetic.h"
#include "support/bytes.h"

namespace limber::kernels::cpu {
namespace {

Target DetectHost() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  std::vector<std::string> flags;
  for (const auto& feature : llvm::sys::getHostCPUFeatures())
    flags.push_back((feature.second ? "+" : "-") + feature.first().str());
  std::ranges::sort(flags);
  Target target = TargetOf(HostProcessor());
  target.triple = llvm::sys::getProcessTriple();
  target.cpu = llvm::sys::getHostCPUName().str();
  target.features = absl::StrJoin(flags, ",");
  return target;
}

absl::StatusOr<std::string> CompileObject(
    const Target& target, absl::FunctionRef<void(llvm::Module&)> emit,
    llvm::CodeGenOptLevel effort = llvm::CodeGenOptLevel::Default) {
  HostTarget();  // Registers the native back end.
  const auto emit_and_tune = [&](llvm::Module& module) {
    emit(module);
    if (target.tuning.empty()) return;
    for (llvm::Function& function : module) function.addFnAttr("tune-cpu", target.tuning);
  };
  return codegen::Compile({target.triple, target.cpu, target.features},
                          llvm::CodeGenFileType::ObjectFile, emit_and_tune, effort);
}

absl::StatusOr<std::string> CompileKernel(const Kernel& kernel, const std::string& symbol,
                                          const Target& target) {
  return CompileObject(target,
                       [&](llvm::Module& module) { EmitLoopNest(kernel, target, symbol, module); });
}

absl::StatusOr<std::string> CompileRegion(const Listing& listing, int number) {
  const Region& region = *listing.regions[number];
  const std::string& symbol = listing.region_symbols[number];
  const Target& target = listing.target;
  std::vector<std::string> callees;
  for (const Kernel* kernel : region.calls)
    callees.push_back(kernel->routine ? "" : listing.kernel_symbols.at(kernel));
  // A loop of so many calls spends its time in them, and careful code would slow every cold start.
  constexpr size_t kMaxCallsWorthEffort = 12;
  return CompileObject(
      target, [&](llvm::Module& module) { EmitRegion(region, symbol, callees, target, module); },
      region.calls.size() <= kMaxCallsWorthEffort ? llvm::CodeGenOptLevel::Default
                                                  : llvm::CodeGenOptLevel::None);
}

absl::StatusOr<std::string> CompileTiles(WeightKind weights, TileGroup group,
                                         const Target& target) {
  return CompileObject(target,
                       [&](llvm::Module& module) { EmitTiles(weights, group, target, module); });
}

}  // namespace

const Target& HostTarget() {
  static const Target* const target = new Target(DetectHost());
  return *target;
}

absl::StatusOr<std::vector<std::string>> CompileListing(const Listing& listing,
                                                        const ObjectCache& cache) {
  const Target& target = listing.target;
  const uint64_t machine =
      StableHash(absl::StrCat(target.triple, " ", target.features, " ", target.tuning, " ",
                              target.vector_bits, " ", target.vector_registers));
  std::vector<ObjectCache::Recipe> recipes;
  std::set<std::string> names;  // Equal kernels and regions may share one.
  const auto add = [&](const std::string& name, const std::string& content, auto compile) {
    if (!names.insert(name).second) return;
    recipes.push_back({absl::StrCat(codegen::GeneratorVersion(), " ", target.cpu, " ", machine, " ",
                                    content.size(), " ", content),
                       std::move(compile)});
  };
  // The slowest to compile start first.
  for (const auto& [weights, group] : listing.tiles) {
    const std::string name = absl::StrCat(" ", static_cast<int>(group), weights.Name());
    add(name, name, std::bind_front(CompileTiles, weights, group, std::cref(target)));
  }
  for (int r = 0; r < Count(listing.regions); ++r) {
    add(listing.region_symbols[r], Encode(*listing.regions[r]),
        std::bind_front(CompileRegion, std::cref(listing), r));
  }
  for (const Kernel* kernel : listing.kernels) {
    if (kernel->routine) continue;
    const std::string& name = listing.kernel_symbols.at(kernel);
    add(name, Encode(*kernel), [&, kernel] { return CompileKernel(*kernel, name, target); });
  }
  return cache.FindOrBuild(recipes);
}

}  // namespace limber::kernels::cpu
