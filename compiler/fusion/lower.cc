#include "compiler/fusion/lower.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "compiler/fusion/describe.h"
#include "compiler/fusion/fold.h"
#include "compiler/fusion/plan.h"
#include "ir/analysis.h"
#include "ir/core/message.h"

namespace limber::fusion {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;
using Kind = Plan::Outcome::Kind;

// The source of the kernel's first product, or else of its root.
int MainSource(const KernelCall& call, const Op& root) {
  for (int n = 0; n < Count(call.kernel.nodes); ++n) {
    if (call.kernel.nodes[n].kind == kernels::NodeKind::kProduct) return call.node_sources[n];
  }
  return root.source;
}

std::string LabelOf(const ir::Type& type) {
  return absl::StrCat(NameOf(type.dtype), Message::Of(type.dims).ToString());
}

Op Defining(ir::Bundle results, Op op, int source) {
  op.results = std::move(results);
  op.source = source;
  return op;
}

class Lowering {
 public:
  Lowering(ir::Module& module, const TargetInfo& target, bool fuse, vm::Program& program)
      : module_(module), target_(target), plan_(PlanFusion(module, fuse)), program_(program) {}

  void Run() {
    // The new ops take over the old results, but only once no description needs the old graph.
    ir::ForEachBlock(module_, [&](ir::Block& block) {
      std::vector<Op>& lowered = lowered_.emplace_back(&block, std::vector<Op>()).second;
      for (const Op* op : block.ops) Lower(*op, lowered);
    });
    for (auto& [block, lowered] : lowered_) {
      block->ops.clear();
      for (Op& op : lowered) {
        Op* stored = module_.NewOp(std::move(op));
        if (stored->kind != OpKind::kConstant) block->ops.push_back(stored);
      }
    }
  }

 private:
  void Lower(const Op& op, std::vector<Op>& lowered) {
    if (!ir::IsTensorOp(op.kind)) return lowered.push_back(op);
    const auto outcome = plan_.outcomes.find(&op);
    if (outcome == plan_.outcomes.end()) return;
    switch (outcome->second.kind) {
      case Kind::kConstant: {
        // A view that cannot be folded is out of range, after a check that always fails.
        const std::optional<std::vector<Bytes>> data = FoldConstant(op);
        return lowered.push_back(
            Defining(op.results, ir::ConstantOp::Make(data ? data->front() : Bytes()), 0));
      }
      case Kind::kAlias: {
        const Strided run =
            op.As<ir::ReshapeOp>() ? Dense(ir::ReshapeOp(op).source()) : *ContiguousOf(op.result());
        return lowered.push_back(
            Defining(op.results, ir::AliasOp::Make(run.base, run.offset), op.source));
      }
      case Kind::kAppend: return LowerAppend(ir::ConcatOp(op), lowered);
      case Kind::kRoutine: return lowered.push_back(CallOf(DescribeRoutine(ir::RoutineOp(op)), op));
      case Kind::kKernels: return LowerGroups(op, outcome->second.groups, lowered);
    }
  }

  void LowerAppend(ir::ConcatOp concat, std::vector<Op>& lowered) {
    const ir::Values& pieces = concat.pieces();
    Value* head = pieces.front();
    for (int i = 1; i < Count(pieces); ++i) {
      Value* grown =
          i + 1 == Count(pieces) ? concat.result() : module_.NewValue(concat.result()->type);
      lowered.push_back(Defining({{grown}}, ir::AppendOp::Make(head, pieces[i]), concat->source));
      head = grown;
    }
  }

  void LowerGroups(const Op& root, const std::vector<const Group*>& groups,
                   std::vector<Op>& lowered) {
    const auto inlined = [&](const Value* value) { return plan_.inlined.contains(value); };
    const auto pack = [&](DType type, const kernels::StridedMatrix& matrix) {
      return Pack(type, matrix);
    };
    Value* so_far = root.As<ir::ScatterOp>() ? ir::ScatterOp(root).data() : nullptr;
    for (const Group* group : groups) {
      Op call = CallOf(Describe(*group, inlined, pack), root);
      if (so_far != nullptr) call = ir::UpdateOp::Make(so_far, std::move(call));
      if (group != groups.back())
        call.results.values.front() = module_.NewValue(root.result()->type);
      so_far = call.result();
      lowered.push_back(std::move(call));
    }
  }

  Op CallOf(KernelCall call, const Op& root) {
    const auto first_input = call.buffers.begin() + call.kernel.num_outputs;
    const int source = MainSource(call, root);
    const auto [entry, is_new] =
        kernel_numbers_.try_emplace(Encode(call.kernel), Count(program_.kernels));
    if (is_new) program_.kernels.push_back(std::move(call.kernel));
    program_.sites.push_back(
        {entry->second, source, std::move(call.node_sources), LabelOf(call.buffers[0]->type)});
    return Defining({{call.buffers.begin(), first_input}},
                    ir::KernelOp::Make(Count(program_.sites) - 1, {first_input, call.buffers.end()},
                                       std::move(call.parameters)),
                    source);
  }

  // cuBLAS needs plain matrices, and a warp reads along the depth. Narrow weights stay in panels.
  PackedWeights Pack(DType type, const kernels::StridedMatrix& matrix) {
    const bool is_plain = !target_.packs_float32 && !WeightFormatOf(type).is_narrow();
    Value*& packed = packed_[{type, matrix.data, matrix.depth, matrix.columns, matrix.depth_stride,
                              matrix.column_stride}];
    if (packed == nullptr) {
      const Bytes data =
          is_plain ? kernels::PackColumns(matrix) : kernels::PackPanels(type, matrix);
      packed = module_.NewValue({type, {static_cast<int64_t>(data.size()) / SizeOf(type)}});
      module_.NewOp(ir::ConstantOp::Make(data), {{packed}}, 0);
    }
    return {packed, is_plain ? kernels::Layout::kStrided : kernels::Layout::kPanels};
  }

  ir::Module& module_;
  const TargetInfo& target_;
  const Plan plan_;
  vm::Program& program_;
  std::deque<std::pair<ir::Block*, std::vector<Op>>> lowered_;
  absl::flat_hash_map<std::string, int> kernel_numbers_;
  absl::flat_hash_map<std::tuple<DType, const void*, int64_t, int64_t, int64_t, int64_t>, Value*>
      packed_;
};

}  // namespace

void LowerToKernels(ir::Module& module, const TargetInfo& target, bool fuse, vm::Program& program) {
  Lowering(module, target, fuse, program).Run();
}

}  // namespace limber::fusion
