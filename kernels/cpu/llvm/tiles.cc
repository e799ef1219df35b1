#include "kernels/cpu/llvm/tiles.h"

#include <cstddef>
#include <vector>

#include "kernels/cpu/llvm/arithmetic.h"
#include "kernels/cpu/llvm/blocks.h"
#include "kernels/cpu/llvm/softmax.h"
#include "kernels/cpu/llvm/strided.h"
#include "kernels/cpu/llvm/sweep.h"
#include "kernels/description.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;

constexpr llvm::Align kAnyAlignment;

constexpr int kStepBytes = Arithmetic::kRowStepBytes;
// Independent sums enough for two multiply-adds a cycle.
constexpr int kRowSums = 8;

// Emits a TileFunction.
class TileEmitter {
 public:
  TileEmitter(Emitter& e, const Arithmetic& math, int rows, int panels, bool is_short = false)
      : e_(e),
        math_(math),
        rows_(rows),
        per_panel_(kPanelWidth / math.lanes()),
        vectors_(panels * per_panel_ - is_short) {}

  void Emit(const std::string& name, bool is_sparse) {
    tile_ = e_.Begin(name, {e_.getPtrTy()})->getArg(0);
    for (int r = 0; r < rows_; ++r) {
      row_starts_.push_back(
          e_.Offset(e_.LoadField(e_.getPtrTy(), Pointer(offsetof(Tile, rows)), size_t{8} * r),
                    Number(offsetof(Tile, row_offset))));
    }
    step_stride_ = Number(offsetof(Tile, step_stride));
    panel_stride_ = Number(offsetof(Tile, panel_stride));
    prefetch_stride_ = Number(offsetof(Tile, prefetch_stride));
    Value* first_weights = Pointer(offsetof(Tile, panels));
    Value* chosen_steps = Pointer(offsetof(Tile, chosen_steps));
    weights_ = e_.Variable(first_weights);
    prefetch_ = e_.Variable(Pointer(offsetof(Tile, prefetch)));

    // A tile of no steps still has one chain, which writes its zeros.
    Value* bytes = e_.CreateMul(Number(offsetof(Tile, steps)), e_.Int(kStepBytes));
    Value* some_bytes = e_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, bytes, e_.Int(1));
    e_.ForPieces(some_bytes, math_.chain_steps() * kStepBytes, [&](Value* begin, Value* end) {
      for (int i = 0; i < rows_ * vectors_; ++i)
        sums_.push_back(e_.Variable(llvm::Constant::getNullValue(math_.sum_type())));
      // In one loop, LLVM would add up a step's parts first, for which it has no registers.
      Value* start = e_.Get(weights_);
      for (int part = 0; part < math_.parts(); ++part) {
        e_.Set(weights_, start);
        e_.For(begin, e_.CreateAnd(end, -kStepBytes), kStepBytes, [&](Value* k) {
          if (!is_sparse) return TakeStep(k, part);
          static_assert(sizeof *Tile().chosen_steps == kStepBytes);
          Value* step = e_.CreateZExt(e_.CreateLoad(e_.getInt32Ty(), e_.Offset(chosen_steps, k)),
                                      e_.getInt64Ty());
          e_.Set(weights_, e_.Offset(first_weights, e_.CreateMul(step, step_stride_)));
          TakeStep(e_.CreateMul(step, e_.Int(kStepBytes)), part);
        });
      }
      StoreSums(e_.CreateIsNotNull(e_.CreateOr(begin, Number(offsetof(Tile, accumulate)))));
    });
    e_.CreateRetVoid();
  }

 private:
  Value* Number(size_t offset) { return e_.LoadField(e_.getInt64Ty(), tile_, offset); }
  Value* Pointer(size_t offset) { return e_.LoadField(e_.getPtrTy(), tile_, offset); }

  // `k` is in bytes along the rows.
  void TakeStep(Value* k, int part) {
    // Operands are loaded when first needed, along the longer side, so that few are live at once.
    std::vector<Value*> lhs(rows_);
    std::vector<Value*> rhs(vectors_);
    for (int i = 0; i < rows_ * vectors_; ++i) {
      const int r = rows_ > vectors_ ? i / vectors_ : i % rows_;
      const int v = rows_ > vectors_ ? i % vectors_ : i / rows_;
      if (!lhs[r]) lhs[r] = math_.LoadRow(e_.Offset(row_starts_[r], k), part);
      if (!rhs[v]) {
        Value* panel =
            e_.Offset(e_.Get(weights_), e_.CreateMul(panel_stride_, e_.Int(v / per_panel_)));
        rhs[v] = math_.LoadColumns(e_.Offset(panel, e_.Int(v % per_panel_ * math_.vector_bytes())),
                                   part);
      }
      llvm::AllocaInst* sum = sums_[r * vectors_ + v];
      e_.Set(sum, math_.Accumulate(lhs[r], rhs[v], e_.Get(sum)));
    }
    e_.Set(weights_, e_.Offset(e_.Get(weights_), step_stride_));
    if (rows_ <= 2 || part > 0) return;
    e_.CreateIntrinsic(llvm::Intrinsic::prefetch, {e_.getPtrTy()},
                       {e_.Get(prefetch_), e_.getInt32(0), e_.getInt32(2), e_.getInt32(1)});
    e_.Set(prefetch_, e_.Offset(e_.Get(prefetch_), prefetch_stride_));
  }

  void StoreSums(Value* adds_to_earlier) {
    Value* out = Pointer(offsetof(Tile, out));
    Value* stride = Number(offsetof(Tile, out_stride));
    std::vector<Value*> addresses;
    for (int i = 0; i < Count(sums_); ++i) {
      Value* row = e_.Offset(out, e_.CreateMul(stride, e_.Int(i / vectors_)));
      addresses.push_back(e_.Offset(row, e_.Int(int64_t{4} * (i % vectors_) * math_.lanes())));
    }
    e_.If(adds_to_earlier, [&] {
      for (int i = 0; i < Count(sums_); ++i) {
        Value* earlier = e_.CreateAlignedLoad(math_.sum_type(), addresses[i], kAnyAlignment);
        e_.Set(sums_[i], math_.Add(e_.Get(sums_[i]), earlier));
      }
    });
    for (int i = 0; i < Count(sums_); ++i)
      e_.CreateAlignedStore(e_.Get(sums_[i]), addresses[i], kAnyAlignment);
  }

  Emitter& e_;
  const Arithmetic& math_;
  const int rows_;
  const int per_panel_;  // Vectors.
  const int vectors_;    // In a row.

  Value* tile_ = nullptr;
  std::vector<Value*> row_starts_;
  Value* step_stride_ = nullptr;
  Value* panel_stride_ = nullptr;
  Value* prefetch_stride_ = nullptr;
  llvm::AllocaInst* weights_ = nullptr;
  llvm::AllocaInst* prefetch_ = nullptr;
  std::vector<llvm::AllocaInst*> sums_;  // Row by row.
};

// Emits a RowFunction. Where the registers allow, it takes two panels at once, which halves the
// loads of the row. The sums of successive steps go to different registers, to hide their latency.
class RowEmitter {
 public:
  RowEmitter(Emitter& e, const Arithmetic& math)
      : e_(e),
        math_(math),
        per_panel_(kPanelWidth / math.lanes()),
        together_(per_panel_ <= 2 ? 2 : 1),
        ways_(kRowSums / per_panel_ / together_),
        steps_at_once_(math.StepsAtOnce(together_)) {}

  void Emit(const std::string& name) {
    llvm::Type* number = e_.getInt64Ty();
    function_ =
        e_.Begin(name, {e_.getPtrTy(), e_.getPtrTy(), number, number, e_.getPtrTy(), number});
    Value* count = function_->getArg(3);
    Value* last = e_.CreateAnd(e_.CreateSub(count, e_.Int(1)), -together_);
    e_.For(e_.Int(0), count, together_, [&](Value* turn) {
      Value* first =
          e_.CreateSelect(e_.CreateIsNull(function_->getArg(5)), turn, e_.CreateSub(last, turn));
      if (together_ == 1) return Multiply(first, 1);
      e_.If(
          e_.CreateICmpSLE(e_.CreateAdd(first, e_.Int(together_)), count),
          [&] { Multiply(first, together_); }, [&] { Multiply(first, 1); });
    });
    e_.CreateRetVoid();
  }

 private:
  void Multiply(Value* first, int panels) {
    const int vectors = panels * per_panel_;
    llvm::Constant* zero = llvm::Constant::getNullValue(math_.sum_type());
    std::vector<llvm::AllocaInst*> totals(vectors);
    for (llvm::AllocaInst*& total : totals) total = e_.Variable(zero);
    e_.ForPieces(function_->getArg(2), ways_ * math_.chain_steps(), [&](Value* begin, Value* end) {
      sums_.resize(size_t{1} * ways_ * vectors);
      for (llvm::AllocaInst*& sum : sums_) sum = e_.Variable(zero);
      Value* whole = e_.CreateAnd(end, e_.Int(-steps_at_once_));
      e_.For(begin, whole, steps_at_once_, [&](Value* k) {
        for (int step = 0; step < steps_at_once_; step += ways_)
          TakeSteps(first, vectors, e_.CreateAdd(k, e_.Int(step)), ways_);
      });
      e_.For(whole, end, 1, [&](Value* k) { TakeSteps(first, vectors, k, 1); });
      for (int half = Count(sums_) / 2; half >= vectors; half /= 2) {
        for (int i = 0; i < half; ++i)
          e_.Set(sums_[i], math_.Add(e_.Get(sums_[i]), e_.Get(sums_[i + half])));
      }
      for (int v = 0; v < vectors; ++v)
        e_.Set(totals[v], math_.Add(e_.Get(totals[v]), e_.Get(sums_[v])));
    });
    for (int v = 0; v < vectors; ++v) {
      Value* vector = e_.CreateAdd(e_.CreateMul(first, e_.Int(per_panel_)), e_.Int(v));
      e_.CreateAlignedStore(e_.Get(totals[v]),
                            e_.CreateGEP(math_.sum_type(), function_->getArg(4), vector),
                            kAnyAlignment);
    }
  }

  void TakeSteps(Value* first, int vectors, Value* k, int count) {
    const int64_t step_bytes = per_panel_ * math_.vector_bytes();
    Value* row = e_.Offset(function_->getArg(0), e_.CreateMul(k, e_.Int(kStepBytes)));
    for (int part = 0; part < math_.parts(); ++part) {
      const std::vector<Value*> lhs = math_.LoadSteps(row, count, part);
      for (int i = 0; i < count * vectors; ++i) {
        const int step = i / vectors;
        Value* panel = e_.CreateAdd(first, e_.Int(i % vectors / per_panel_));
        Value* start =
            e_.Offset(function_->getArg(1),
                      e_.CreateMul(e_.CreateMul(panel, function_->getArg(2)), e_.Int(step_bytes)));
        Value* weights =
            e_.Offset(e_.Offset(start, e_.CreateMul(k, e_.Int(step_bytes))),
                      e_.Int(step * step_bytes + i % per_panel_ * math_.vector_bytes()));
        e_.Set(sums_[i],
               math_.Accumulate(lhs[step], math_.LoadColumns(weights, part), e_.Get(sums_[i])));
      }
    }
  }

  Emitter& e_;
  const Arithmetic& math_;
  const int per_panel_;  // Vectors.
  const int together_;   // Panels.
  const int ways_;
  const int steps_at_once_;
  llvm::Function* function_ = nullptr;
  std::vector<llvm::AllocaInst*> sums_;  // Step by step.
};

}  // namespace

void EmitTiles(WeightKind weights, TileGroup group, const Target& target, llvm::Module& module) {
  Emitter e(module);
  if (group == TileGroup::kSoftmax) return EmitWeigh(e);
  if (group == TileGroup::kUnpack) return EmitUnpack(e, weights);
  if (group == TileGroup::kRowFunction && weights.block != 0) return EmitRowOnBlocks(e, weights);
  const Arithmetic math(e, weights.block != 0 ? WeightKind() : weights, target);
  if (group == TileGroup::kRowFunction) return RowEmitter(e, math).Emit(RowName(weights));
  if (group == TileGroup::kSweep) return EmitSweep(e, math, target, SweepName(weights));
  if (group == TileGroup::kStrided) return EmitStridedFunctions(e);
  if (group == TileGroup::kTranspose) return EmitTransposingPack(e, target);
  if (group == TileGroup::kShort) {
    for (int panels = 1; panels <= kMaxShortPanels; ++panels) {
      for (int rows = kLeastShortRows; rows <= MaxShortRows(panels); ++rows)
        TileEmitter(e, math, rows, panels, true).Emit(ShortTileName(weights, rows, panels), false);
    }
    return;
  }
  const bool is_sparse = group == TileGroup::kSparse;
  for (const auto& [rows, panels] : TileShapes(group, target)) {
    TileEmitter(e, math, rows, panels)
        .Emit(is_sparse ? SparseTileName(weights, panels) : TileName(weights, rows, panels),
              is_sparse);
  }
}

}  // namespace limber::kernels::cpu
