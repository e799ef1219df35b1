#include "kernels/cpu/llvm/softmax.h"

#include <cstddef>

#include "kernels/codegen/float_math.h"
#include "kernels/cpu/abi.h"

namespace limber::kernels::cpu {

// The largest score passes over NaN, which still reaches the sum through its own weight.
void EmitWeigh(codegen::Emitter& e) {
  using llvm::Value;
  llvm::Function* function = e.Begin(kWeighName, {e.getPtrTy(), e.getInt64Ty(), e.getPtrTy()});
  llvm::Type* number = e.getFloatTy();
  const auto field = [&](size_t offset) {
    return e.Offset(function->getArg(2), e.getInt64(offset));
  };
  const auto for_panels = [&](absl::FunctionRef<void(Value * scores, Value * address)> body) {
    e.For(e.Int(0), function->getArg(1), kPanelWidth, [&](Value* first) {
      Value* address = e.CreateGEP(number, function->getArg(0), first);
      body(e.CreateAlignedLoad(codegen::Emitter::VectorOf(number, kPanelWidth), address,
                               llvm::Align()),
           address);
    });
  };

  Value* before = e.CreateLoad(number, field(offsetof(RunningSoftmax, largest)));
  llvm::AllocaInst* winners = e.Variable(e.Spread(before, kPanelWidth));
  for_panels([&](Value* scores, Value* /*address*/) {
    e.Set(winners, e.CreateSelect(e.CreateFCmpOGT(scores, e.Get(winners)), scores, e.Get(winners)));
  });
  llvm::CallInst* largest = e.CreateFPMaxReduce(e.Get(winners));
  largest->setHasNoNaNs(true);
  // While all scores are masked, all weights are 0.
  Value* origin =
      e.CreateSelect(e.CreateFCmpOEQ(largest, llvm::ConstantFP::getInfinity(number, true)),
                     llvm::ConstantFP::getZero(number), largest);

  llvm::AllocaInst* sums = e.Variable(e.Spread(llvm::ConstantFP::getZero(number), kPanelWidth));
  for_panels([&](Value* scores, Value* address) {
    Value* weights = EmitExpOfNegative(e, e.CreateFSub(scores, e.Spread(origin, kPanelWidth)));
    e.CreateAlignedStore(weights, address, llvm::Align());
    e.Set(sums, e.CreateFAdd(e.Get(sums), weights));
  });
  llvm::CallInst* added =
      e.CreateFAddReduce(llvm::ConstantFP::getNegativeZero(number), e.Get(sums));
  added->setHasAllowReassoc(true);

  Value* factor = EmitExpOfNegative(e, e.CreateFSub(before, origin));
  Value* sum = field(offsetof(RunningSoftmax, sum));
  e.CreateStore(e.MultiplyAdd(e.CreateLoad(number, sum), factor, added), sum);
  e.CreateStore(largest, field(offsetof(RunningSoftmax, largest)));
  e.CreateStore(factor, field(offsetof(RunningSoftmax, factor)));
  e.CreateStore(added, field(offsetof(RunningSoftmax, added)));
  e.CreateRetVoid();
}

}  // namespace limber::kernels::cpu
