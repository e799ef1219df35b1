// Gives the entry function a second version for the usual inputs, whose sizes are neither 0 nor
// huge, and agree wherever their names do:
//
//   x[b, n], y[b', m] = inputs             if (b == b' && 0 < b, n, m <= 2^20) { body with b' = b }
//   body                            =>     else { body }
//
// ONNX's Reshape treats a size of 0 apart, and any size of 1 may broadcast. So in general,
// splitting heads and merging them again cannot be proved to cancel, and copies all of attention's
// keys. The version is kept only if it has fewer such copies. Both share their weights and equal
// kernels.

#include <algorithm>
#include <map>

#include "compiler/fusion/fold.h"
#include "compiler/passes/copier.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Block;
using ir::Op;

using ir::Value;

// Small enough that products of a few sizes provably do not overflow.
constexpr Range kUsualExtents = {1, 1 << 20};

bool HasBatchedMatMul(const Block& block) {
  bool found = false;
  ir::ForEachOp(block, [&](const Op& op) {
    const auto matmul = op.As<ir::MatMulOp>();
    found |= matmul && matmul.is_batched();
  });
  return found;
}

// The reshapes that the block's results need, and that must first gather a view's elements.
int CountCopies(const Block& block) {
  std::vector<const Op*> ops;
  ir::ForEachOp(block, [&](const Op& op) { ops.push_back(&op); });
  absl::flat_hash_set<const Value*> used(block.yields.values.begin(), block.yields.values.end());
  for (const Op* op : ops) {
    for (const Block* region : op->regions)
      used.insert(region->yields.values.begin(), region->yields.values.end());
  }
  int copies = 0;
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    if (ir::IsFusible((*op)->kind) && !used.contains((*op)->result())) continue;
    used.insert((*op)->operands.begin(), (*op)->operands.end());
    const auto reshape = (*op)->As<ir::ReshapeOp>();
    copies += reshape && reshape.source()->MadeBy<ir::ViewOp>();
  }
  return copies;
}

bool UnpacksInputTensor(const Op& op) {
  const auto unpack = op.As<ir::UnpackOp>();
  return unpack && unpack.record()->def == nullptr && op.results.values.size() == 1 &&
         !op.result()->type.is_object;
}

// What the usual version takes for granted.
struct Assumptions {
  void Add(ir::Module& module, const Dim& extent) {
    const std::string& label = extent.symbol().label;
    symbols.push_back(extent);
    if (const auto found = first_with_label.find(label); found != first_with_label.end()) {
      conditions.push_back(Equal(extent, symbols[found->second]));
      return values.push_back(values[found->second]);
    }
    if (!label.empty()) first_with_label[label] = Count(values);
    const Dim usual = Clamp(extent, kUsualExtents.min, kUsualExtents.max);
    conditions.push_back(Equal(extent, usual));
    values.push_back(module.NewSymbol(kUsualExtents, label));
    definitions.push_back(module.NewOp(ir::LetOp::Make(values.back(), usual)));
  }

  Dims symbols;
  Dims values;
  Dims conditions;
  std::vector<Op*> definitions;
  std::map<std::string, int> first_with_label;
};

// `inputs` are the tensors whose types have the assumed symbols.
Block* CopyAssuming(ir::Module& module, const Block& block, const ir::Values& inputs,
                    const Assumptions& assumed) {
  ir::Builder builder(&module, {.folder = fusion::FoldConstant});
  builder.set_scope(builder.NewScope(nullptr));
  Copier copier(builder);
  copier.Bind({inputs, assumed.symbols}, {inputs, assumed.values});
  builder.scope()->block->yields = copier.CopyBody(block);
  return builder.scope()->block;
}

}  // namespace

void SpecializeForUsualSizes(ir::Module& module) {
  Block& main = module.entry();
  const int copies = HasBatchedMatMul(main) ? CountCopies(main) : 0;
  if (copies == 0) return;

  std::vector<Op*> unpacks;
  ir::Values inputs;
  Assumptions assumed;
  Block* general = module.NewBlock();
  general->yields = main.yields;
  for (Op* op : main.ops) {
    if (!UnpacksInputTensor(*op)) {
      general->ops.push_back(op);
      continue;
    }
    unpacks.push_back(op);
    inputs.push_back(op->result());
    for (const Dim& extent : op->results.dims) {
      if (std::ranges::count(op->result()->dims(), extent) > 0) assumed.Add(module, extent);
    }
  }
  if (assumed.symbols.empty()) return;
  Block* usual = CopyAssuming(module, *general, inputs, assumed);
  if (CountCopies(*usual) >= copies) return;
  usual->ops.insert(usual->ops.begin(), assumed.definitions.begin(), assumed.definitions.end());

  main.ops = std::move(unpacks);
  ir::Builder builder(&module);
  builder.set_scope(builder.NewScope(nullptr, &main));
  Dim holds = 1;
  for (const Dim& condition : assumed.conditions) holds = builder.Abbreviate(And(holds, condition));
  main.yields = builder.Create(ir::IfOp::Make(holds, usual, general),
                               std::vector(main.yields.values.size(), ir::Type::Object()));
}

}  // namespace limber::passes
