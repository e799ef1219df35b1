#include "kernels/cpu/llvm/arithmetic.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/codegen/scalar_fns.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;

bool Has(const Target& target, absl::string_view feature) {
  return absl::StrContains(target.features + ",", absl::StrCat("+", feature, ","));
}

}  // namespace

Arithmetic::Arithmetic(Emitter& e, WeightKind weights, const Target& target)
    : e_(e),
      format_(WeightFormatOf(weights.type)),
      lanes_(target.vector_bits / 32),
      has_byte_dots_((lanes_ >= 8 && Has(target, "avx512vnni")) ||
                     (lanes_ == 8 && Has(target, "avxvnni"))),
      has_word_pairs_((lanes_ == 16 && Has(target, "avx512bw")) ||
                      (lanes_ == 8 && Has(target, "avx2"))),
      has_byte_pairs_(has_word_pairs_ && weights.has_small_pairs) {}

llvm::Type* Arithmetic::sum_type() const {
  return Emitter::VectorOf(is_integer() ? e_.getInt32Ty() : e_.getFloatTy(), lanes_);
}

// Volatile makes each part load anew, since a tile has no registers to keep the bytes in.
Value* Arithmetic::Load(llvm::Type* type, Value* pointer) const {
  return e_.CreateAlignedLoad(type, pointer, llvm::Align(), /*isVolatile=*/parts() > 1);
}

Value* Arithmetic::AsWords(Value* vector) const {
  return e_.CreateBitCast(vector, Emitter::VectorOf(e_.getInt16Ty(), 2 * lanes_));
}

Value* Arithmetic::LoadRow(Value* pointer, int part) const {
  Value* row = e_.Spread(Load(sum_type()->getScalarType(), pointer), lanes_);
  if (parts() == 1) return row;
  if (part == 1) return e_.CreateLShr(AsWords(row), 8);
  // Nor is there a register for the mask.
  llvm::Constant* low_bytes = llvm::ConstantInt::get(AsWords(row)->getType(), 0xff);
  Value* mask = e_.module().getOrInsertGlobal("low_bytes", low_bytes->getType(), [&] {
    return new llvm::GlobalVariable(e_.module(), low_bytes->getType(), true,
                                    llvm::GlobalValue::PrivateLinkage, low_bytes, "low_bytes");
  });
  return e_.CreateAnd(AsWords(row), Load(low_bytes->getType(), mask));
}

// A load of the row beside each load of weights costs Intel's cores a third of their cache's
// bandwidth, so one load serves four steps. Where a product takes several instructions, the
// shuffles would cost more than they save.
std::vector<Value*> Arithmetic::LoadSteps(Value* pointer, int count, int part) const {
  constexpr int kShared = 4;
  const bool shares = is_integer() ? has_byte_dots_ : !format_.is_widened();
  std::vector<Value*> steps;
  while (Count(steps) < count) {
    Value* next = e_.Offset(pointer, e_.Int(int64_t{Count(steps)} * kRowStepBytes));
    if (!shares || count - Count(steps) < kShared) {
      steps.push_back(LoadRow(next, part));
      continue;
    }
    llvm::SmallVector<int> mask(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) mask[lane] = lane % kShared;
    Value* repeated =
        e_.CreateShuffleVector(Load(Emitter::VectorOf(e_.getFloatTy(), kShared), next), mask);
    // The fence keeps LLVM from turning the shuffles back into loads.
    repeated = e_.CreateArithmeticFence(repeated, repeated->getType());
    for (int step = 0; step < kShared; ++step) {
      for (int lane = 0; lane < lanes_; ++lane) mask[lane] = lane - lane % kShared + step;
      steps.push_back(e_.CreateBitCast(e_.CreateShuffleVector(repeated, mask), sum_type()));
    }
  }
  return steps;
}

Value* Arithmetic::LoadColumns(Value* pointer, int part) const {
  if (!is_integer()) {
    Value* stored = Load(Emitter::VectorOf(e_.StoredTypeOf(format_.weights), lanes_), pointer);
    return EmitScalarFn(e_, ScalarFn::kCast, {stored}, format_.weights, DType::kF32);
  }
  Value* bytes = Load(sum_type(), pointer);
  if (parts() == 1) return bytes;
  return e_.CreateAShr(part == 0 ? e_.CreateShl(AsWords(bytes), 8) : AsWords(bytes), 8);
}

Value* Arithmetic::Accumulate(Value* row, Value* columns, Value* sum) const {
  if (!is_integer()) return e_.MultiplyAdd(row, columns, sum);
  if (has_byte_dots_) {
    return e_.CreateIntrinsic(lanes_ == 16 ? llvm::Intrinsic::x86_avx512_vpdpbusd_512
                                           : llvm::Intrinsic::x86_avx512_vpdpbusd_256,
                              {}, {sum, row, columns});
  }
  if (!has_byte_pairs_) return e_.CreateAdd(sum, MultiplyPairs(row, columns));
  llvm::Type* bytes = Emitter::VectorOf(e_.getInt8Ty(), 4 * lanes_);
  Value* pairs =
      e_.CreateIntrinsic(lanes_ == 16 ? llvm::Intrinsic::x86_avx512_pmaddubs_w_512
                                      : llvm::Intrinsic::x86_avx2_pmadd_ub_sw,
                         {}, {e_.CreateBitCast(row, bytes), e_.CreateBitCast(columns, bytes)});
  return e_.CreateAdd(sum, MultiplyPairs(pairs, llvm::ConstantInt::get(pairs->getType(), 1)));
}

Value* Arithmetic::Add(Value* a, Value* b) const {
  return is_integer() ? e_.CreateAdd(a, b) : e_.CreateFAdd(a, b);
}

Value* Arithmetic::MultiplyPairs(Value* a, Value* b) const {
  if (has_word_pairs_) {
    return e_.CreateIntrinsic(lanes_ == 16 ? llvm::Intrinsic::x86_avx512_pmaddw_d_512
                                           : llvm::Intrinsic::x86_avx2_pmadd_wd,
                              {}, {a, b});
  }
  llvm::Type* wide = Emitter::Like(a, e_.getInt32Ty());
  Value* products = e_.CreateMul(e_.CreateSExt(a, wide), e_.CreateSExt(b, wide));
  const auto every_other = [&](int first) {
    return e_.CreateShuffleVector(products, llvm::createStrideMask(first, 2, lanes_));
  };
  return e_.CreateAdd(every_other(0), every_other(1));
}

}  // namespace limber::kernels::cpu
