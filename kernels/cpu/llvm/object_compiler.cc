#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/codegen/compile.h"
#include "kernels/cpu/llvm/jit.h"
#include "kernels/cpu/llvm/loop_nest.h"
#include "kernels/cpu/llvm/region_code.h"
#include "kernels/cpu/llvm/tiles.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

namespace limber::kernels::cpu {
namespace {

Target DetectHost() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  std::vector<std::string> flags;
  for (const auto& feature : features)
    flags.push_back((feature.second ? "+" : "-") + feature.first().str());
  std::ranges::sort(flags);
  Target target = {llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(),
                   absl::StrJoin(flags, ",")};
  if (features.lookup("avx")) target.vector_bits = 256;
  if (features.lookup("avx512bw")) target.vector_bits = 512;
  if (target.vector_bits == 512 || llvm::Triple(target.triple).isAArch64())
    target.vector_registers = 32;
#ifdef __x86_64__
  __builtin_cpu_init();
  target.prefers_many_streams = __builtin_cpu_is("intel");
#endif
  return target;
}

absl::StatusOr<std::string> CompileObject(
    const Target& target, absl::FunctionRef<void(llvm::Module&)> emit,
    llvm::CodeGenOptLevel effort = llvm::CodeGenOptLevel::Default) {
  HostTarget();  // Registers the native back end.
  return codegen::Compile({target.triple, target.cpu, target.features},
                          llvm::CodeGenFileType::ObjectFile, emit, effort);
}

}  // namespace

const Target& HostTarget() {
  static const Target* const target = new Target(DetectHost());
  return *target;
}

absl::StatusOr<std::string> CompileKernel(const Kernel& kernel, const std::string& symbol,
                                          const Target& target) {
  return CompileObject(target,
                       [&](llvm::Module& module) { EmitLoopNest(kernel, target, symbol, module); });
}

absl::StatusOr<std::string> CompileRegion(const Region& region, const std::string& symbol,
                                          absl::Span<const std::string> callees,
                                          const Target& target) {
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

}  // namespace limber::kernels::cpu
