#include "kernels/cpu/llvm/sweep.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;

constexpr llvm::Align kAnyAlignment;

constexpr int kShortTurn = 4;

class SweepEmitter {
 public:
  SweepEmitter(Emitter& e, const Arithmetic& math, const Target& target)
      : e_(e),
        math_(math),
        per_panel_(kPanelWidth / math.lanes()),
        vectors_(kBlockPanels * per_panel_),
        ways_(std::max(target.vector_registers / 4 / vectors_, 1)) {}

  void Emit(const std::string& name) {
    sweep_ = e_.Begin(name, {e_.getPtrTy()})->getArg(0);
    Value* count = Number(offsetof(Sweep, count));
    Value* last = e_.CreateAnd(e_.CreateSub(count, e_.Int(1)), -kBlockPanels);
    Value* goes_forwards = e_.CreateIsNull(Number(offsetof(Sweep, goes_backwards)));
    e_.For(e_.Int(0), count, kBlockPanels, [&](Value* turn) {
      Value* first = e_.CreateSelect(goes_forwards, turn, e_.CreateSub(last, turn));
      // A lone panel is its own second.
      Multiply(
          {first, e_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, e_.CreateAdd(first, e_.Int(1)),
                                           e_.CreateSub(count, e_.Int(1)))});
    });
    e_.CreateRetVoid();
  }

 private:
  using Vectors = std::vector<Value*>;

  Value* Number(size_t offset) { return e_.LoadField(e_.getInt64Ty(), sweep_, offset); }
  Value* Pointer(size_t offset) { return e_.LoadField(e_.getPtrTy(), sweep_, offset); }
  Value* Zero() { return llvm::Constant::getNullValue(math_.sum_type()); }
  Value* VectorAt(Value* start, Value* index) {
    return e_.CreateGEP(math_.sum_type(), start, index);
  }
  int64_t step_bytes() const { return per_panel_ * math_.vector_bytes(); }

  Value* IsIn(Value* k, size_t range) {
    return e_.CreateAnd(e_.CreateICmpSGE(k, Number(range + offsetof(StepRange, begin))),
                        e_.CreateICmpSLT(k, Number(range + offsetof(StepRange, end))));
  }

  void Multiply(const std::array<Value*, kBlockPanels>& panels) {
    Value* steps = Number(offsetof(Sweep, steps));
    Value* row = Pointer(offsetof(Sweep, row));
    weights_.clear();
    for (Value* panel : panels) {
      weights_.push_back(e_.Offset(Pointer(offsetof(Sweep, panels)),
                                   e_.CreateMul(e_.CreateMul(panel, steps), e_.Int(step_bytes()))));
    }
    std::vector<llvm::AllocaInst*> totals(vectors_);
    for (llvm::AllocaInst*& total : totals) total = e_.Variable(Zero());
    const auto add = [&](int v, Value* sum) {
      e_.Set(totals[v], math_.Add(e_.Get(totals[v]), sum));
    };
    e_.ForPieces(steps, kBlockSteps, [&](Value* begin, Value* end) {
      const auto kept = [&](int v) {
        static_assert(kBlockSteps == kBlockColumns);
        return VectorAt(e_.CreateGEP(e_.getFloatTy(), Pointer(offsetof(Sweep, sums)), begin),
                        e_.Int(v));
      };
      const auto recall = [&] {
        for (int v = 0; v < vectors_; ++v)
          add(v, e_.CreateAlignedLoad(math_.sum_type(), kept(v), kAnyAlignment));
      };
      const auto multiply = [&](const Vectors& rows) {
        const Vectors sums = SumBlock(rows, begin, end);
        for (int v = 0; v < vectors_; ++v) add(v, sums[v]);
        for (int v = vectors_; v < Count(sums); ++v)
          e_.CreateAlignedStore(sums[v], kept(v - vectors_), kAnyAlignment);
      };
      e_.If(IsIn(begin, offsetof(Sweep, known)), recall, [&] {
        e_.If(
            IsIn(begin, offsetof(Sweep, ahead)),
            [&] { multiply({row, Pointer(offsetof(Sweep, next_row))}); }, [&] { multiply({row}); });
      });
    });
    for (int v = 0; v < vectors_; ++v) {
      Value* index = e_.CreateAdd(e_.CreateMul(panels[v / per_panel_], e_.Int(per_panel_)),
                                  e_.Int(v % per_panel_));
      e_.CreateAlignedStore(e_.Get(totals[v]), VectorAt(Pointer(offsetof(Sweep, out)), index),
                            kAnyAlignment);
    }
  }

  // Gives the sums row by row. The order of a row's terms depends neither on its company nor on the
  // length of the turns.
  Vectors SumBlock(const Vectors& rows, Value* begin, Value* end) {
    const int count = Count(rows) * vectors_;
    sums_.resize(size_t{1} * ways_ * count);
    for (llvm::AllocaInst*& sum : sums_) sum = e_.Variable(Zero());
    const auto take_turns = [&](Value* from, Value* to, int steps) {
      e_.For(from, to, steps, [&](Value* k) {
        e_.KeepRolled();
        for (int step = 0; step < steps; step += kShortTurn)
          TakeSteps(rows, e_.CreateAdd(k, e_.Int(step)), std::min(steps, kShortTurn));
      });
    };
    Value* is_whole = e_.CreateIsNull(e_.CreateAnd(end, kBlockSteps - 1));
    e_.If(
        e_.CreateAnd(is_whole, e_.CreateIsNotNull(Number(offsetof(Sweep, takes_long_turns)))),
        [&] { take_turns(begin, end, 2 * math_.StepsAtOnce(kBlockPanels)); },
        [&] {
          Value* tail = e_.CreateAnd(end, -kShortTurn);
          take_turns(begin, tail, kShortTurn);
          take_turns(tail, end, 1);
        });
    Vectors results(count);
    for (int i = 0; i < Count(sums_); ++i) {
      Value* sum = e_.Get(sums_[i]);
      results[i % count] = i < count ? sum : math_.Add(results[i % count], sum);
    }
    return results;
  }

  void TakeSteps(const Vectors& rows, Value* k, int steps) {
    std::vector<Vectors> lhs;
    for (Value* row : rows)
      lhs.push_back(math_.LoadSteps(e_.CreateGEP(e_.getFloatTy(), row, k), steps, 0));
    for (int i = 0; i < steps * vectors_; ++i) {
      const int step = i / vectors_;
      const int v = i % vectors_;
      Value* start = e_.Offset(weights_[v / per_panel_], e_.CreateMul(k, e_.Int(step_bytes())));
      Value* rhs = math_.LoadColumns(
          e_.Offset(start, e_.Int(step * step_bytes() + v % per_panel_ * math_.vector_bytes())), 0);
      for (int r = 0; r < Count(rows); ++r) {
        llvm::AllocaInst* sum = sums_[(step % ways_ * Count(rows) + r) * vectors_ + v];
        e_.Set(sum, math_.Accumulate(lhs[r][step], rhs, e_.Get(sum)));
      }
    }
  }

  Emitter& e_;
  const Arithmetic& math_;
  const int per_panel_;  // Vectors.
  const int vectors_;    // In a block of columns.
  const int ways_;       // Sums that take turns. Those of two rows fill half the registers.
  Value* sweep_ = nullptr;
  Vectors weights_;                      // The start of each panel of the block.
  std::vector<llvm::AllocaInst*> sums_;  // By way, row and vector.
};

}  // namespace

void EmitSweep(Emitter& e, const Arithmetic& math, const Target& target, const std::string& name) {
  SweepEmitter(e, math, target).Emit(name);
}

}  // namespace limber::kernels::cpu
