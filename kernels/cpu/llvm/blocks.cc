#include "kernels/cpu/llvm/blocks.h"

#include <cmath>
#include <vector>

namespace limber::kernels::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;

constexpr llvm::Align kAnyAlignment;
constexpr int64_t kWordsBytes = int64_t{4} * kPanelWidth;  // A word of each column.

llvm::Type* Floats(Emitter& e) { return Emitter::VectorOf(e.getFloatTy(), kPanelWidth); }

// One block of a panel.
class Block {
 public:
  // `k` is its first step.
  Block(Emitter& e, WeightKind weights, Value* panel, Value* k)
      : e_(e),
        format_(WeightFormatOf(weights.type)),
        size_(weights.block),
        start_(e.Offset(panel, e.CreateMul(k, e.Int(weights.StepBytes())))) {}

  Value* Scales() const { return Load(Floats(e_), e_.Int(0)); }
  Value* Zeros() const { return Load(Floats(e_), e_.Int(1)); }

  // Calls `body` with each word of codes, and with the step of its first code within the block.
  void ForWords(absl::FunctionRef<void(Value* words, Value* step)> body) const {
    e_.For(e_.Int(0), e_.Int(size_ / format_.codes_in_word()), 1, [&](Value* word) {
      body(Load(Emitter::VectorOf(e_.getInt32Ty(), kPanelWidth),
                e_.CreateAdd(word, e_.Int(kBlockHeaderWords))),
           e_.CreateMul(word, e_.Int(format_.codes_in_word())));
    });
  }

  // Code `index` of the words, times 2 to the power `left_in_place`.
  Value* Code(Value* words, int index, int left_in_place = 0) const {
    const int64_t mask = (int64_t{1} << format_.code_bits) - 1;
    Value* shifted = e_.CreateLShr(words, index * format_.code_bits - left_in_place);
    return e_.CreateSIToFP(e_.CreateAnd(shifted, mask << left_in_place), Floats(e_));
  }

  // Memory comes too slowly for a loop with so much arithmetic between its loads.
  void PrefetchAhead() const {
    constexpr int64_t kAheadBytes = 2048;
    for (int64_t word = 0; word < format_.WordsOfBlock(size_); ++word) {
      e_.CreateIntrinsic(llvm::Intrinsic::prefetch, {e_.getPtrTy()},
                         {e_.Offset(start_, e_.Int(kAheadBytes + word * kWordsBytes)),
                          e_.getInt32(0), e_.getInt32(3), e_.getInt32(1)});
    }
  }

 private:
  Value* Load(llvm::Type* type, Value* word) const {
    return e_.CreateAlignedLoad(type, e_.Offset(start_, e_.CreateMul(word, e_.Int(kWordsBytes))),
                                kAnyAlignment);
  }

  Emitter& e_;
  const WeightFormat& format_;
  int64_t size_;
  Value* start_;
};

Value* SumOfFloats(Emitter& e, Value* first, int64_t count) {
  Value* floats = e.CreateAlignedLoad(Emitter::VectorOf(e.getFloatTy(), static_cast<int>(count)),
                                      first, kAnyAlignment);
  llvm::CallInst* sum =
      e.CreateFAddReduce(llvm::ConstantFP::getNegativeZero(e.getFloatTy()), floats);
  sum->setHasAllowReassoc(true);
  return sum;
}

// The block's columns times as many floats from `row` on, before their scales. Four sums take the
// codes in turn, and each leaves its codes some bits up, which saves most of the shifts.
Value* MultiplyBlock(Emitter& e, WeightKind weights, const Block& block, Value* row) {
  constexpr int kSums = 4;
  const WeightFormat& format = WeightFormatOf(weights.type);
  const auto bits_up = [&](int sum) { return format.code_bits == 4 ? 4 * sum : sum % 2 * 8; };
  std::vector<llvm::AllocaInst*> sums(kSums);
  for (llvm::AllocaInst*& sum : sums) sum = e.Variable(llvm::Constant::getNullValue(Floats(e)));
  block.ForWords([&](Value* words, Value* step) {
    for (int code = 0; code < format.codes_in_word(); ++code) {
      Value* x = e.CreateAlignedLoad(
          e.getFloatTy(), e.CreateGEP(e.getFloatTy(), row, e.CreateAdd(step, e.Int(code))),
          kAnyAlignment);
      llvm::AllocaInst* sum = sums[code % kSums];
      e.Set(sum, e.MultiplyAdd(e.Spread(x, kPanelWidth),
                               block.Code(words, code, bits_up(code % kSums)), e.Get(sum)));
    }
  });
  Value* total = e.Get(sums[0]);
  for (int sum = 1; sum < kSums; ++sum)
    total = e.MultiplyAdd(e.Get(sums[sum]),
                          llvm::ConstantFP::get(Floats(e), std::ldexp(1, -bits_up(sum))), total);
  return e.MultiplyAdd(e.Spread(e.CreateFNeg(SumOfFloats(e, row, weights.block)), kPanelWidth),
                       block.Zeros(), total);
}

}  // namespace

void EmitUnpack(Emitter& e, WeightKind weights) {
  llvm::Type* number = e.getInt64Ty();
  llvm::Function* function =
      e.Begin(UnpackName(weights), {e.getPtrTy(), number, number, number, e.getPtrTy()});
  Value* steps = function->getArg(2);
  e.For(e.Int(0), function->getArg(3), kPanelWidth, [&](Value* column) {
    Value* panel = e.CreateUDiv(column, e.Int(kPanelWidth));
    Value* from = e.Offset(function->getArg(0), e.CreateMul(panel, function->getArg(1)));
    e.For(e.Int(0), steps, weights.block, [&](Value* k) {
      const Block block(e, weights, from, k);
      block.PrefetchAhead();
      Value* scales = block.Scales();
      Value* zeros = block.Zeros();
      Value* to =
          e.CreateGEP(Floats(e), function->getArg(4), e.CreateAdd(e.CreateMul(panel, steps), k));
      block.ForWords([&](Value* words, Value* step) {
        for (int code = 0; code < WeightFormatOf(weights.type).codes_in_word(); ++code) {
          e.CreateAlignedStore(e.CreateFMul(e.CreateFSub(block.Code(words, code), zeros), scales),
                               e.CreateGEP(Floats(e), to, e.CreateAdd(step, e.Int(code))),
                               kAnyAlignment);
        }
      });
    });
  });
  e.CreateRetVoid();
}

void EmitRowOnBlocks(Emitter& e, WeightKind weights) {
  llvm::Type* number = e.getInt64Ty();
  llvm::Function* function =
      e.Begin(RowName(weights), {e.getPtrTy(), e.getPtrTy(), number, number, e.getPtrTy(), number});
  Value* steps = function->getArg(2);
  e.For(e.Int(0), function->getArg(3), 1, [&](Value* panel) {
    Value* from = e.Offset(function->getArg(1),
                           e.CreateMul(e.CreateMul(panel, steps), e.Int(weights.StepBytes())));
    llvm::AllocaInst* total = e.Variable(llvm::Constant::getNullValue(Floats(e)));
    e.For(e.Int(0), steps, weights.block, [&](Value* k) {
      const Block block(e, weights, from, k);
      block.PrefetchAhead();
      Value* sums =
          MultiplyBlock(e, weights, block, e.CreateGEP(e.getFloatTy(), function->getArg(0), k));
      e.Set(total, e.MultiplyAdd(sums, block.Scales(), e.Get(total)));
    });
    e.CreateAlignedStore(e.Get(total), e.CreateGEP(Floats(e), function->getArg(4), panel),
                         kAnyAlignment);
  });
  e.CreateRetVoid();
}

}  // namespace limber::kernels::cpu
