#include "kernels/codegen/emitter.h"

#include <utility>

#include "llvm/IR/MDBuilder.h"

namespace limber::kernels::codegen {

using llvm::Value;

llvm::Function* Emitter::Begin(const std::string& name, llvm::ArrayRef<llvm::Type*> parameters,
                               llvm::Type* result) {
  llvm::Function* function = llvm::Function::Create(
      llvm::FunctionType::get(result ? result : getVoidTy(), parameters, false),
      llvm::Function::ExternalLinkage, name, module_);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  function->addFnAttr("no-builtins");
  function->addFnAttr("min-legal-vector-width", "512");
  SetInsertPoint(llvm::BasicBlock::Create(getContext(), "", function));
  return function;
}

void Emitter::AllowContraction() {
  llvm::FastMathFlags flags;
  flags.setAllowContract();
  setFastMathFlags(flags);
}

llvm::Type* Emitter::TypeOf(DType type) {
  return type == DType::kBool ? getInt1Ty() : StoredTypeOf(type);
}

llvm::Type* Emitter::StoredTypeOf(DType type) {
  if (type == DType::kF32) return getFloatTy();
  if (type == DType::kF64) return getDoubleTy();
  return getIntNTy(8 * SizeOf(type));
}

llvm::Constant* Emitter::Literal(const Scalar& scalar) {
  llvm::Type* type = TypeOf(scalar.type());
  return llvm::ConstantExpr::getBitCast(getIntN(type->getScalarSizeInBits(), scalar.bits()), type);
}

Value* Emitter::Spread(Value* value, int lanes) {
  return value->getType()->isVectorTy() ? value : CreateVectorSplat(lanes, value);
}

llvm::Constant* Emitter::LaneNumbers(llvm::Type* element, int lanes) {
  llvm::SmallVector<llvm::Constant*, 16> numbers;
  for (int lane = 0; lane < lanes; ++lane) numbers.push_back(llvm::ConstantInt::get(element, lane));
  return llvm::ConstantVector::get(numbers);
}

Value* Emitter::FirstLanes(Value* count, int lanes) {
  return CreateICmpSLT(LaneNumbers(getInt32Ty(), lanes),
                       Spread(CreateTrunc(count, getInt32Ty()), lanes));
}

Value* Emitter::LoadField(llvm::Type* type, Value* record, size_t offset) {
  return CreateLoad(type, Offset(record, getInt64(offset)));
}

Value* Emitter::MultiplyAdd(Value* a, Value* b, Value* c) {
  return CreateIntrinsic(llvm::Intrinsic::fmuladd, {a->getType()}, {a, b, c});
}

llvm::AllocaInst* Emitter::Variable(Value* initial) {
  llvm::BasicBlock& entry = GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* variable =
      llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(initial->getType());
  Set(variable, initial);
  return variable;
}

llvm::BasicBlock* Emitter::NewBlock() {
  return llvm::BasicBlock::Create(getContext(), "", GetInsertBlock()->getParent());
}

void Emitter::If(Value* condition, absl::FunctionRef<void()> then,
                 absl::FunctionRef<void()> otherwise) {
  if (auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition))
    return known->isOne() ? then() : otherwise();
  llvm::BasicBlock* then_block = NewBlock();
  llvm::BasicBlock* else_block = NewBlock();
  llvm::BasicBlock* after = NewBlock();
  CreateCondBr(condition, then_block, else_block);
  for (const auto& [block, emit] :
       {std::pair(then_block, then), std::pair(else_block, otherwise)}) {
    SetInsertPoint(block);
    emit();
    CreateBr(after);
  }
  SetInsertPoint(after);
}

void Emitter::Rarely(Value* condition, absl::FunctionRef<void()> then) {
  llvm::BasicBlock* before = GetInsertBlock();
  If(condition, then);
  if (llvm::isa<llvm::ConstantInt>(condition)) return;
  before->getTerminator()->setMetadata(llvm::LLVMContext::MD_prof,
                                       llvm::MDBuilder(getContext()).createUnlikelyBranchWeights());
}

void Emitter::For(Value* begin, Value* end, Value* step, absl::FunctionRef<void(Value*)> body) {
  If(CreateICmpSLT(begin, end), [&] {
    llvm::AllocaInst* counter = Variable(begin);
    llvm::BasicBlock* loop = NewBlock();
    CreateBr(loop);
    SetInsertPoint(loop);
    Value* i = Get(counter);
    const bool outer_keeps_rolled = std::exchange(keeps_rolled_, false);
    body(i);
    Value* next = CreateNSWAdd(i, step);
    Set(counter, next);
    llvm::BasicBlock* after = NewBlock();
    llvm::BranchInst* latch = CreateCondBr(CreateICmpSLT(next, end), loop, after);
    if (std::exchange(keeps_rolled_, outer_keeps_rolled)) {
      llvm::MDNode* hint = llvm::MDNode::get(
          getContext(), llvm::MDString::get(getContext(), "llvm.loop.unroll.disable"));
      llvm::MDNode* identity = llvm::MDNode::getDistinct(getContext(), {nullptr, hint});
      identity->replaceOperandWith(0, identity);
      latch->setMetadata(llvm::LLVMContext::MD_loop, identity);
    }
    SetInsertPoint(after);
  });
}

void Emitter::ForPieces(Value* count, int64_t length,
                        absl::FunctionRef<void(Value*, Value*)> body) {
  For(Int(0), count, length, [&](Value* begin) {
    body(begin,
         CreateBinaryIntrinsic(llvm::Intrinsic::smin, CreateNSWAdd(begin, Int(length)), count));
  });
}

}  // namespace limber::kernels::codegen
