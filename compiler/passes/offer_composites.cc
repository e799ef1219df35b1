// Offers each convolution, attention and Fourier transform to the back end. One that it takes
// becomes a call of its own code. One that it declines becomes its definition in plain ops, which
// the later passes and fusion treat like any others.

#include "absl/container/flat_hash_set.h"
#include "compiler/ops/attention.h"
#include "compiler/ops/convolution.h"
#include "compiler/ops/fourier.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/layout_rules.h"

namespace limber::passes {
namespace {

using OpSet = absl::flat_hash_set<const ir::Op*>;

// The ops whose results the model gives with the channels first, maybe after elementwise work.
OpSet FindTransposedOutputs(const ir::Module& module) {
  OpSet found;
  for (const ir::Value* output : module.entry().yields.values) {
    const auto pack = output->MadeBy<ir::PackOp>();
    if (pack && !output->def->operands.empty()) output = output->def->operands.front();
    if (!ir::HasChannelsLast(output)) continue;
    const ir::Value* source = output->MadeBy<ir::ViewOp>().source();
    while (source->MadeBy<ir::MapOp>()) source = source->def->operands.front();
    found.insert(source->def);
  }
  return found;
}

ops::Tensor Define(ops::Composer& c, const ir::Op& op, const TargetInfo& target,
                   bool is_transposed) {
  ops::Tensor result;
  if (const auto convolution = op.As<ir::ConvolutionOp>())
    result = ops::Decompose(c, convolution, target.least_product_depth, is_transposed);
  if (const auto attention = op.As<ir::AttentionOp>()) result = ops::Decompose(c, attention);
  if (const auto fourier = op.As<ir::FourierOp>()) result = ops::Decompose(c, fourier);
  // The definition may spell the extents differently. A reshape would copy a transposed result.
  return result.With(c.View(result.value(), op.result()->dims(), ir::ViewIndices(result.rank())));
}

}  // namespace

void OfferComposites(ir::Module& module, const Options& options) {
  const OpSet transposed = FindTransposedOutputs(module);
  ReplaceOps(module, [&](ops::Composer& c, const ir::Op& op) -> ops::Tensor {
    if (!ir::IsComposite(op.kind)) return {};
    ir::Value* taken = options.target.take(c, op);
    return taken ? ops::Tensor(c, taken) : Define(c, op, options.target, transposed.contains(&op));
  });
}

void DecomposeComposites(ir::Module& module, const Options& options) {
  ReplaceOps(module, [&](ops::Composer& c, const ir::Op& op) {
    return ir::IsComposite(op.kind) ? Define(c, op, options.target, false) : ops::Tensor();
  });
}

}  // namespace limber::passes
