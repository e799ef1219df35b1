// The passes over the graph. Each is a file that opens with what it does, and has its examples in
// the folder of that name under tests/passes/. pipeline.cc orders them.
//
// One rule keeps them sound: moved work fails only where the original would have. Tensor ops
// cannot fail, so they move freely once the checks of their shapes have run, and a check of an
// index stays in the iteration that it belongs to.

#ifndef LIMBER_COMPILER_PASSES_PASSES_H_
#define LIMBER_COMPILER_PASSES_PASSES_H_

#include <functional>
#include <string>

#include "compiler/target_info.h"
#include "ir/graph.h"

namespace limber::passes {

struct Options {
  const TargetInfo& target;
  DType weights = DType::kF32;  // Those of a WeightFormat.
  std::function<void(std::string)> warn = {};
};

void Simplify(ir::Module& module);
void RemoveDeadCode(ir::Module& module);
void ShareTaps(ir::Module& module, const Options& options);
void RecognizeAttention(ir::Module& module);
void OfferComposites(ir::Module& module, const Options& options);
void SplitProducts(ir::Module& module, const Options& options);
void TabulateLookups(ir::Module& module);
void FoldMirrors(ir::Module& module, const Options& options);
void GrowStates(ir::Module& module);
void GrowInPlace(ir::Module& module);
void SpecializeForUsualSizes(ir::Module& module);
void ReadCachesInPlace(ir::Module& module);
void DeferDivision(ir::Module& module);
void ScreenColumns(ir::Module& module, const Options& options);
void HoistInvariants(ir::Module& module);
void SinkIntoReads(ir::Module& module);
void BatchLevels(ir::Module& module, const Options& options);
void SplitRanges(ir::Module& module);
void DistributeLoops(ir::Module& module, const Options& options);
void BatchIterations(ir::Module& module, const Options& options);
void PrecomputeConstants(ir::Module& module);
void MemoizeProducts(ir::Module& module);
void NarrowWeights(ir::Module& module, const Options& options);

// After fusion.
void PairLoops(ir::Module& module, const Options& options);

// The rest are no optimisations, and cannot be disabled.

void CiteIterations(ir::Module& module);

// RemoveDeadCode for one block, all of whose yields are needed.
void RemoveDeadOps(ir::Block& block);

// Builds all the composites' definitions, whatever a back end could take.
void DecomposeComposites(ir::Module& module, const Options& options);

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_PASSES_H_
