#include "kernels/codegen/region_emitter.h"

#include <bit>
#include <cstddef>

#include "ir/core/limits.h"
#include "kernels/codegen/scalar_fns.h"
#include "support/arithmetic.h"

namespace limber::kernels::codegen {

using llvm::Value;
using Kind = Step::Kind;

void RegionEmitter::EmitSteps() {
  for (const Step& step : region_.steps) {
    if (step.kind == Kind::kLoop) Label(step.target);
  }
  for (current_step_ = 0; current_step_ <= Count(region_.steps); ++current_step_) {
    if (labels_.contains(current_step_)) {
      e_.CreateBr(Label(current_step_));
      e_.SetInsertPoint(Label(current_step_));
    }
    current_step_ < Count(region_.steps) ? EmitStep(region_.steps[current_step_])
                                         : End(kRegionFinished);
  }
}

llvm::BasicBlock* RegionEmitter::Label(int step) {
  llvm::BasicBlock*& label = labels_[step];
  if (label == nullptr) label = e_.NewBlock();
  return label;
}

void RegionEmitter::EndUnless(Value* condition, int ending) {
  e_.Rarely(e_.CreateNot(condition), [&] {
    End(ending);
    e_.SetInsertPoint(e_.NewBlock());
  });
}

// Registers.

Value* RegionEmitter::Integer(int r) {
  const std::optional<int64_t> constant = region_.integers[r].constant;
  return constant ? e_.Int(*constant) : Number(integers_[r], 0);
}

std::vector<Value*> RegionEmitter::Integers(const Step& step) {
  std::vector<Value*> values;
  for (const int r : step.integers) values.push_back(Integer(r));
  return values;
}

RegionEmitter::Tensor RegionEmitter::Get(int r) {
  const std::optional<int64_t> bytes = region_.tensors[r].constant;
  return {Pointer(tensors_[r].memory, 0), Pointer(tensors_[r].data, 0),
          bytes ? e_.Int(*bytes) : Number(tensors_[r].bytes, 0)};
}

void RegionEmitter::Set(int r, const Tensor& tensor) {
  e_.CreateStore(tensor.memory, tensors_[r].memory);
  e_.CreateStore(tensor.data, tensors_[r].data);
  e_.CreateStore(tensor.bytes, tensors_[r].bytes);
}

// Steps.

void RegionEmitter::EmitStep(const Step& step) {
  switch (step.kind) {
    case Kind::kCompute: return Set(step.result, Compute(step));
    case Kind::kLoad: return Set(step.result, Load(step));
    case Kind::kSame: return Set(step.result, Same(step));
    case Kind::kLoop: return Loop(step);
    case Kind::kMove: return Set(step.result, Get(step.tensors[0]));
    case Kind::kDrop: return Set(step.result, Tensor{Null(), Null(), e_.Int(0)});
    case Kind::kSlice: return Set(step.result, Slice(step));
    case Kind::kAllocate: return Set(step.result, Allocate(step));
    case Kind::kOwn: return Own(step);
    case Kind::kAppend: return Append(step);
    case Kind::kJump:
      return JumpIf(step.integers.empty() ? e_.getTrue()
                    : step.when           ? e_.CreateIsNotNull(Integer(step.integers[0]))
                                          : e_.CreateIsNull(Integer(step.integers[0])),
                    step.target);
    case Kind::kKernel: return CallKernel(step);
    case Kind::kCheck: return Check(step);
    case Kind::kFail: return EndUnless(e_.getFalse(), current_step_);
  }
}

void RegionEmitter::JumpIf(Value* condition, int target) {
  llvm::BasicBlock* next = e_.NewBlock();
  e_.CreateCondBr(condition, Label(target), next);
  e_.SetInsertPoint(next);
}

Value* RegionEmitter::Compute(const Step& step) {
  std::vector<Value*> operands = Integers(step);
  if (step.fn == ScalarFn::kSelect) operands[0] = e_.CreateIsNotNull(operands[0]);
  const bool compares = step.fn == ScalarFn::kLess || step.fn == ScalarFn::kEqual;
  return e_.CreateZExt(
      EmitScalarFn(e_, step.fn, operands, DType::kI64, compares ? DType::kBool : DType::kI64),
      e_.getInt64Ty());
}

Value* RegionEmitter::ElementsIn(const Tensor& tensor, DType type) {
  return e_.CreateLShr(tensor.bytes, std::countr_zero<unsigned>(SizeOf(type)));
}

Value* RegionEmitter::Element(const Tensor& tensor, DType type, Value* index) {
  llvm::Type* stored = e_.StoredTypeOf(type);
  Value* element = e_.CreateAlignedLoad(stored, e_.CreateGEP(stored, tensor.data, index),
                                        llvm::Align(SizeOf(type)));
  return EmitScalarFn(e_, ScalarFn::kCast,
                      {type == DType::kBool ? e_.CreateIsNotNull(element) : element}, type,
                      DType::kI64);
}

Value* RegionEmitter::Load(const Step& step) {
  BeforeReading(step.tensors[0]);
  const Tensor tensor = Get(step.tensors[0]);
  Value* index = Integer(step.integers[0]);
  EndUnless(e_.CreateICmpULT(index, ElementsIn(tensor, step.type)), kRegionMalformed);
  return Element(tensor, step.type, index);
}

Value* RegionEmitter::Same(const Step& step) {
  const Tensor a = Get(step.tensors[0]);
  const Tensor b = Get(step.tensors[1]);
  return e_.CreateZExt(
      e_.CreateAnd({e_.CreateICmpEQ(a.memory, b.memory), e_.CreateICmpEQ(a.data, b.data),
                    e_.CreateICmpEQ(a.bytes, b.bytes)}),
      e_.getInt64Ty());
}

void RegionEmitter::Loop(const Step& step) {
  BeforeLooping();
  Set(step.result, e_.CreateAdd(Integer(step.result), e_.Int(1)));
  const std::vector<Value*> operands = Integers(step);
  JumpIf(e_.CreateAnd(e_.CreateICmpSLT(operands[0], operands[1]), e_.CreateIsNotNull(operands[2])),
         step.target);
}

RegionEmitter::Tensor RegionEmitter::Slice(const Step& step) {
  const Tensor source = Get(step.tensors[0]);
  Value* count = Integer(step.integers[1]);
  Value* first = e_.CreateSelect(e_.CreateIsNull(count), count, Integer(step.integers[0]));
  Value* elements = ElementsIn(source, step.type);
  EndUnless(e_.CreateAnd(e_.CreateICmpULE(count, elements),
                         e_.CreateICmpULE(first, e_.CreateSub(elements, count))),
            kRegionMalformed);
  Value* size = e_.Int(SizeOf(step.type));
  return {source.memory, e_.Offset(source.data, e_.CreateMul(first, size)),
          e_.CreateMul(count, size)};
}

void RegionEmitter::Check(const Step& step) {
  BeforeReading(step.tensors[0]);
  const Tensor tensor = Get(step.tensors[0]);
  e_.For(e_.Int(0), ElementsIn(tensor, DType::kI64), 1, [&](Value* index) {
    Value* element = Element(tensor, DType::kI64, index);
    EndUnless(e_.CreateAnd(e_.CreateICmpSGE(element, Integer(step.integers[0])),
                           e_.CreateICmpSLT(element, Integer(step.integers[1]))),
              current_step_);
  });
}

void RegionEmitter::CallKernel(const Step& step) {
  std::vector<Tensor> buffers;
  for (const int r : step.tensors) buffers.push_back(Get(r));
  for (int b = 0; b < region_.calls[step.target]->num_outputs; ++b)
    EndUnless(e_.CreateIsNotNull(buffers[b].memory), kRegionMalformed);
  Call(step, buffers);
}

// Memory.

Value* RegionEmitter::AnyLiesIn(absl::Span<const int> tensors, Value* memory) {
  Value* any = e_.getFalse();
  for (const int r : tensors) any = e_.CreateOr(e_.CreateICmpEQ(Get(r).memory, memory), any);
  return any;
}

// An unwritten tensor in one of the step's slots.
RegionEmitter::Tensor RegionEmitter::TakeSlot(const Step& step, Value* bytes) {
  Value* memory = Slot(step.slot + Count(step.occupants));
  for (int i = Count(step.occupants) - 1; i >= 0; --i) {
    Value* slot = Slot(step.slot + i);
    memory = e_.CreateSelect(AnyLiesIn(step.occupants, slot), memory, slot);
  }
  Value* record = RecordOf(memory);
  e_.Rarely(e_.CreateICmpSGT(bytes, Number(record, offsetof(RegionMemory, capacity))),
            [&] { Reserve(step, memory, bytes); });
  Value* data = Pointer(record, offsetof(RegionMemory, begin));
  Store(e_.Offset(data, bytes), record, offsetof(RegionMemory, fill));
  return {memory, data, bytes};
}

RegionEmitter::Tensor RegionEmitter::Allocate(const Step& step) {
  // The product saturates, so that a later 0 still makes it 0.
  Value* bytes = e_.Int(SizeOf(step.type));
  Value* fits = e_.getTrue();
  for (Value* extent : Integers(step)) {
    fits = e_.CreateAnd(e_.CreateICmpULE(extent, e_.Int(kMaxExtent)), fits);
    Value* product = e_.CreateBinaryIntrinsic(llvm::Intrinsic::smul_with_overflow, bytes, extent);
    bytes = e_.CreateSelect(e_.CreateExtractValue(product, 1), e_.Int(INT64_MAX),
                            e_.CreateExtractValue(product, 0));
  }
  EndUnless(e_.CreateAnd(e_.CreateICmpSLE(bytes, e_.Int(kMaxTensorBytes)), fits), current_step_);
  return TakeSlot(step, bytes);
}

// Runs `in_place` if the tensor has memory for which `suits` holds, and else `elsewhere`.
void RegionEmitter::InPlaceOr(const Tensor& tensor, absl::FunctionRef<Value*()> suits,
                              absl::FunctionRef<void()> in_place,
                              absl::FunctionRef<void()> elsewhere) {
  llvm::AllocaInst* can_stay = e_.Variable(e_.getFalse());
  e_.If(e_.CreateIsNotNull(tensor.memory), [&] { e_.Set(can_stay, suits()); });
  e_.If(e_.Get(can_stay), in_place, elsewhere);
}

Value* RegionEmitter::IsOnlyHolder(const Step& step, const Tensor& tensor) {
  return e_.CreateAnd(
      e_.CreateIsNull(Number(RecordOf(tensor.memory), offsetof(RegionMemory, is_held_outside))),
      e_.CreateNot(AnyLiesIn(step.sharers, tensor.memory)));
}

void RegionEmitter::Own(const Step& step) {
  const Tensor tensor = Get(step.result);
  InPlaceOr(
      tensor, [&] { return IsOnlyHolder(step, tensor); }, [] {},
      [&] {
        const Tensor copy = TakeSlot(step, tensor.bytes);
        Set(step.result, copy);
        Copy(copy, {tensor});
      });
}

void RegionEmitter::Append(const Step& step) {
  const Tensor head = Get(step.tensors[0]);
  const Tensor tail = Get(step.tensors[1]);
  Value* record = RecordOf(head.memory);
  Value* bytes = e_.CreateAdd(head.bytes, tail.bytes);
  Value* end = e_.Offset(head.data, head.bytes);
  Value* new_end = e_.Offset(head.data, bytes);
  const auto has_room = [&] {
    Value* used =
        e_.CreatePtrDiff(e_.getInt8Ty(), new_end, Pointer(record, offsetof(RegionMemory, begin)));
    Value* is_last = e_.CreateICmpEQ(end, Pointer(record, offsetof(RegionMemory, fill)));
    return e_.CreateAnd(e_.CreateICmpSLE(used, Number(record, offsetof(RegionMemory, capacity))),
                        e_.CreateOr(is_last, IsOnlyHolder(step, head)));
  };
  const auto extend = [&] {
    Store(new_end, record, offsetof(RegionMemory, fill));
    Set(step.result, Tensor{head.memory, head.data, bytes});
    Copy({head.memory, end, tail.bytes}, {tail});
  };
  InPlaceOr(head, has_room, extend, [&] {
    const Tensor grown = TakeSlot(step, bytes);
    Set(step.result, grown);
    Copy(grown, {head, tail});
  });
}

}  // namespace limber::kernels::codegen
