// Moves work on constants to a function that runs once, on the real back end, when the model is
// loaded. This is the work that the builder has not folded, because its result would swell the file
// or take too long on the reference evaluator, such as a filter bank that a graph spells out:
//
//   main(x) { w = sin(t) / t; x @ w }   =>   startup { yield sin(t) / t }
//                                            main(x) { x @ precomputed<0> }
//
// Fills, masks and other cheap formulas of the position stay, since they need no memory at all.

#include "absl/container/flat_hash_map.h"
#include "compiler/fusion/position.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

using ir::Op;
using ir::Value;

// A tensor that is larger than this and than all that it is made from would hold more memory, for
// as long as the model is loaded, than its time is worth.
constexpr int64_t kMaxGrowthBytes = 64 << 20;

int64_t BytesOf(const Value* value) {
  return *ir::StaticElementCount(value->type) * SizeOf(value->dtype());
}

// Whether a kernel computes the op from its position at next to no cost, if it can its operands.
bool IsFormula(const Op& op) {
  if (const auto map = op.As<ir::MapOp>()) return !InfoOf(map.fn()).is_costly;
  return op.As<ir::IotaOp>() || op.As<ir::ViewOp>() || op.As<ir::ReshapeOp>() ||
         op.As<ir::PadOp>() || op.As<ir::ConcatOp>();
}

class Precomputer {
 public:
  explicit Precomputer(ir::Module& module) : module_(module), builder_(&module) {
    builder_.set_scope(builder_.NewScope(nullptr));
  }

  void Run() {
    for (const ir::Function& function : module_.functions) Survey(*function.body);
    if (numbers_.empty()) return;
    module_.startup = Count(module_.functions);
    module_.functions.push_back({"constants", builder_.scope()->block});
    RebuildBlocks(module_, [&](ir::Builder& builder, Op& op) {
      const auto found = replaced_.find(&op);
      if (found == replaced_.end()) return Keep(builder, op);
      for (int slot = 0; slot < Count(found->second); ++slot)
        Keep(builder, ir::PrecomputedOp::Make(found->second[slot]), {{op.results.values[slot]}});
    });
    RemoveDeadCode(module_);
  }

 private:
  // Of a tensor that depends only on constants.
  struct Known {
    bool is_formula;
    int64_t bytes_read;  // Of the largest constant that it is made from.
  };

  std::optional<Known> Find(const Value* value) const {
    if (value->MadeBy<ir::ConstantOp>()) return Known{value->rank() == 0, BytesOf(value)};
    const auto found = known_.find(value);
    return found == known_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<Known> Classify(const Op& op) const {
    const auto varies = [](const Dim& dim) {
      return dim.AnySymbol([](const Atom& symbol) { return symbol.id >= 0; });
    };
    if (!ir::IsTensorOp(op.kind) || std::ranges::any_of(op.dims, varies)) return std::nullopt;
    Known known = {IsFormula(op), 0};
    for (const Value* operand : op.operands) {
      const std::optional<Known> part = Find(operand);
      if (!part) return std::nullopt;
      known = {known.is_formula && part->is_formula, std::max(known.bytes_read, part->bytes_read)};
    }
    for (const Value* result : op.results.values) {
      if (ir::StaticElementCount(result->type).value_or(INT64_MAX) > kMaxStartupBytes ||
          BytesOf(result) > std::max(kMaxGrowthBytes, 4 * known.bytes_read))
        return std::nullopt;
    }
    return known;
  }

  void Survey(const ir::Block& block) {
    for (const Op* op : block.ops) {
      if (const std::optional<Known> known = Classify(*op)) {
        for (const Value* result : op->results.values) known_[result] = *known;
        order_.push_back(op);
        continue;
      }
      for (Value* operand : op->operands) Want(operand);
      for (const ir::Block* region : op->regions) Survey(*region);
    }
    for (Value* yielded : block.yields.values) Want(yielded);
  }

  // A run uses this value. Strided views of what is precomputed cost nothing, and stay.
  void Want(Value* value) {
    if (!known_.contains(value) || known_[value].is_formula) return;
    if (const std::optional<fusion::Strided> strided = fusion::StridedOf(value))
      value = strided->base;
    const Op* op = value->def;
    int64_t bytes = 0;
    for (const Value* result : op->results.values) bytes += BytesOf(result);
    if (!known_.contains(value) || replaced_.contains(op) || bytes > room_) return;
    room_ -= bytes;
    CopyPending();
    ir::Values& yields = builder_.scope()->block->yields.values;
    for (const Value* result : op->results.values) {
      const auto [entry, is_new] = numbers_.try_emplace(copies_.at(result), Count(yields));
      if (is_new) yields.push_back(entry->first);
      replaced_[op].push_back(entry->second);
    }
  }

  // Builds the known ops so far in the startup function, which loses those that it does not need.
  void CopyPending() {
    for (const Op* op : std::exchange(order_, {})) {
      ir::Values operands = op->operands;
      for (Value*& operand : operands)
        operand = copies_.try_emplace(operand, operand).first->second;
      builder_.set_source(op->source);
      const ir::Values copies = builder_.Copy(*op, operands);
      for (int slot = 0; slot < Count(copies); ++slot)
        copies_[op->results.values[slot]] = copies[slot];
    }
  }

  ir::Module& module_;
  ir::Builder builder_;
  absl::flat_hash_map<const Value*, Known> known_;
  std::vector<const Op*> order_;  // The known ops that are not copied yet.
  absl::flat_hash_map<const Value*, Value*> copies_;
  absl::flat_hash_map<Value*, int> numbers_;  // Of the copies that the startup function yields.
  absl::flat_hash_map<const Op*, std::vector<int>> replaced_;
  int64_t room_ = kMaxStartupBytes;
};

}  // namespace

void PrecomputeConstants(ir::Module& module) {
  if (!module.startup) Precomputer(module).Run();
}

}  // namespace limber::passes
