// Divides attention's results by the softmax's sum, instead of dividing its far more numerous
// weights, which saves writing them a second time:
//
//   (e / sum(e)) @ v   =>   (e @ v) / sum(e),   where e = exp(x - max(x))
//
// Exporters often turn NaN weights, as of a row that is all masked, to 0. In such a row every e is
// NaN or 0, so that guard can be put on e instead. The undivided sums overflow sooner, but
// only for values of v near the largest float.

#include "compiler/ops/reduce.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/idioms.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

using ir::Value;
using ir::pattern::Pattern;

ops::Tensor Defer(ops::Composer& c, ir::MatMulOp matmul) {
  Value *x = nullptr, *e = nullptr, *weights = nullptr, *guarded = nullptr;
  const Pattern softmax = SameRows(weights & Softmax(x, e));
  const bool matches =
      softmax.Matches(matmul.lhs()) ||
      (SameRows(NanAsZero(guarded)).Matches(matmul.lhs()) && softmax.Matches(guarded));
  if (!matches || ir::IsConstant(matmul.rhs())) return {};
  const ops::Tensor undivided(c, Rebuilt(c, matmul.lhs(), weights, e));
  // The largest e is 1, unless the row is empty or was guarded. Its result is then 0, not 0 / 0.
  const ops::Tensor sum = Maximum(Sum(undivided, {undivided.rank() - 1}), 1);
  return undivided.With(c.MatMul(undivided.value(), matmul.rhs())) * (1 / sum);
}

}  // namespace

void DeferDivision(ir::Module& module) { ReplaceEach<ir::MatMulOp>(module, Defer); }

}  // namespace limber::passes
