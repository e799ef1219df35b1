// A region as one function. Its registers become LLVM's values, so what does not vary is worked out
// once, and the checks of fixed sizes vanish. Each step does just what its instruction does in
// vm/interpreter.cc, for any values, so a malformed file is as safe here as there.

#include "kernels/cpu/llvm/region_code.h"

#include <array>
#include <bit>
#include <cstddef>
#include <map>

#include "ir/core/limits.h"
#include "kernels/codegen/scalar_fns.h"
#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/llvm/direct_call.h"
#include "kernels/cpu/llvm/vector_memory.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;
using Kind = Step::Kind;

// Iterations between looks at the deadline. So many weights count as one more.
constexpr int kIterationsPerPoll = 128;
constexpr int64_t kWeightsPerIteration = 1 << 15;

struct Tensor {
  Value* memory;
  Value* data;
  Value* bytes;
};

class RegionEmitter {
 public:
  RegionEmitter(const Region& region, absl::Span<const std::string> callees, const Target& target,
                llvm::Module& module)
      : region_(region), callees_(callees), target_(target), e_(module) {}

  void Emit(const std::string& name) {
    llvm::Function* function = e_.Begin(name, {e_.getPtrTy(), e_.getPtrTy()}, e_.getInt32Ty());
    Value* frame = function->getArg(0);
    schedules_ = function->getArg(1);
    threads_ = Pointer(frame, offsetof(RegionFrame, threads));
    host_ = Pointer(frame, offsetof(RegionFrame, host));
    frame_integers_ = Pointer(frame, offsetof(RegionFrame, integers));
    frame_tensors_ = Pointer(frame, offsetof(RegionFrame, tensors));
    slots_ = Pointer(frame, offsetof(RegionFrame, slots));
    MakeVariables();
    for (const Step& step : region_.steps) {
      if (step.kind == Kind::kJump || step.kind == Kind::kLoop) labels_[step.target] = nullptr;
    }
    for (auto& [target, label] : labels_) label = e_.NewBlock();
    for (int s = 0; s <= Count(region_.steps); ++s) {
      if (labels_.contains(s)) {
        e_.CreateBr(labels_[s]);
        e_.SetInsertPoint(labels_[s]);
      }
      s < Count(region_.steps) ? EmitStep(s) : Finish();
    }
  }

 private:
  Value* Pointer(Value* record, size_t offset) {
    return e_.LoadField(e_.getPtrTy(), record, offset);
  }
  Value* Number(Value* record, size_t offset) {
    return e_.LoadField(e_.getInt64Ty(), record, offset);
  }
  void Store(Value* value, Value* record, size_t offset) {
    e_.CreateStore(value, e_.Offset(record, e_.getInt64(offset)));
  }
  Value* Null() { return llvm::ConstantPointerNull::get(e_.getPtrTy()); }
  Value* Array(size_t bytes) { return e_.CreateAlloca(e_.getInt64Ty(), e_.getInt64(bytes / 8)); }

  void MakeVariables() {
    buffers_ = Array(8 * size_t{kMaxBuffers});
    buffer_bytes_ = Array(8 * size_t{kMaxBuffers});
    parameters_ = Array(8 * size_t{kMaxParameters});
    patch_ = Array(sizeof(Patch));
    for (size_t at = 0; at < sizeof(Patch); at += 8) Store(e_.Int(0), patch_, at);
    until_poll_ = e_.Variable(e_.Int(kIterationsPerPoll));
    for (size_t c = 0; c < region_.calls.size(); ++c) odd_calls_.push_back(e_.Variable(e_.Int(0)));
    for (size_t r = 0; r < region_.integers.size(); ++r) {
      const Region::Register& integer = region_.integers[r];
      integers_.push_back(e_.Variable(integer.constant   ? e_.Int(*integer.constant)
                                      : integer.is_input ? Number(frame_integers_, 8 * r)
                                                         : e_.Int(0)));
    }
    for (int r = 0; r < Count(region_.tensors); ++r) {
      const Tensor first =
          region_.tensors[r].is_input ? FromFrame(r) : Tensor{Null(), Null(), e_.Int(0)};
      tensors_.push_back(
          {e_.Variable(first.memory), e_.Variable(first.data), e_.Variable(first.bytes)});
    }
  }

  // Registers.

  Value* Integer(int r) { return e_.Get(integers_[r]); }
  std::vector<Value*> Integers(const Step& step) {
    std::vector<Value*> values;
    for (const int r : step.integers) values.push_back(Integer(r));
    return values;
  }

  Tensor FromFrame(int r) {
    const size_t at = sizeof(RegionTensor) * r;
    const std::optional<int64_t> bytes = region_.tensors[r].constant;
    return {Pointer(frame_tensors_, at + offsetof(RegionTensor, memory)),
            Pointer(frame_tensors_, at + offsetof(RegionTensor, data)),
            bytes ? e_.Int(*bytes) : Number(frame_tensors_, at + offsetof(RegionTensor, bytes))};
  }

  // The address of one that never changes is loaded where it is used, to spare the registers.
  Tensor Get(int r) {
    Tensor tensor = {e_.Get(tensors_[r][0]), e_.Get(tensors_[r][1]), e_.Get(tensors_[r][2])};
    if (!region_.tensors[r].is_written) tensor.data = FromFrame(r).data;
    return tensor;
  }

  void Set(int r, const Tensor& tensor) {
    e_.Set(tensors_[r][0], tensor.memory);
    e_.Set(tensors_[r][1], tensor.data);
    e_.Set(tensors_[r][2], tensor.bytes);
  }

  void SaveInteger(int r) { Store(Integer(r), frame_integers_, size_t{8} * r); }
  void SaveTensor(int r) {
    const size_t at = sizeof(RegionTensor) * r;
    const Tensor tensor = Get(r);
    Store(tensor.memory, frame_tensors_, at + offsetof(RegionTensor, memory));
    Store(tensor.data, frame_tensors_, at + offsetof(RegionTensor, data));
    Store(tensor.bytes, frame_tensors_, at + offsetof(RegionTensor, bytes));
  }

  // Endings.

  void Finish() {
    for (int r = 0; r < Count(region_.integers); ++r) {
      if (region_.integers[r].is_output) SaveInteger(r);
    }
    for (int r = 0; r < Count(region_.tensors); ++r) {
      if (region_.tensors[r].is_output) SaveTensor(r);
    }
    e_.CreateRet(e_.getInt32(kRegionFinished));
  }

  // `ending` is a step, or one of the others.
  void EndUnless(Value* condition, int ending) {
    e_.Rarely(e_.CreateNot(condition), [&] {
      if (ending >= 0) {
        for (const int r : region_.steps[ending].integers) SaveInteger(r);
        for (const int r : region_.steps[ending].tensors) SaveTensor(r);
      }
      e_.CreateRet(e_.getInt32(ending));
      e_.SetInsertPoint(e_.NewBlock());
    });
  }

  Value* CallExternal(const std::string& name, llvm::Type* result,
                      llvm::ArrayRef<Value*> arguments) {
    std::vector<llvm::Type*> types;
    for (const Value* argument : arguments) types.push_back(argument->getType());
    return e_.CreateCall(
        e_.module().getOrInsertFunction(name, llvm::FunctionType::get(result, types, false)),
        arguments);
  }

  void AskHost(const char* name, std::vector<Value*> arguments) {
    arguments.insert(arguments.begin(), host_);
    EndUnless(e_.CreateIsNotNull(CallExternal(name, e_.getInt64Ty(), arguments)), kRegionHalted);
  }

  // Steps.

  void EmitStep(int s) {
    const Step& step = region_.steps[s];
    switch (step.kind) {
      case Kind::kCompute: return e_.Set(integers_[step.result], Compute(step));
      case Kind::kLoad: return e_.Set(integers_[step.result], Load(step));
      case Kind::kSame: return e_.Set(integers_[step.result], Same(step));
      case Kind::kLoop: return Loop(step);
      case Kind::kMove: return Set(step.result, Get(step.tensors[0]));
      case Kind::kDrop: return Set(step.result, {Null(), Null(), e_.Int(0)});
      case Kind::kSlice: return Set(step.result, Slice(step));
      case Kind::kAllocate: return Set(step.result, Allocate(s));
      case Kind::kOwn: return Own(step);
      case Kind::kAppend: return Append(step);
      case Kind::kJump:
        return JumpIf(step.integers.empty() ? e_.getTrue()
                      : step.when           ? e_.CreateIsNotNull(Integer(step.integers[0]))
                                            : e_.CreateIsNull(Integer(step.integers[0])),
                      step.target);
      case Kind::kKernel: return Call(step);
      case Kind::kCheck: return Check(s);
      case Kind::kFail: return EndUnless(e_.getFalse(), s);
    }
  }

  void JumpIf(Value* condition, int target) {
    llvm::BasicBlock* next = e_.NewBlock();
    e_.CreateCondBr(condition, labels_[target], next);
    e_.SetInsertPoint(next);
  }

  Value* Compute(const Step& step) {
    std::vector<Value*> operands = Integers(step);
    if (step.fn == ScalarFn::kSelect) operands[0] = e_.CreateIsNotNull(operands[0]);
    const bool compares = step.fn == ScalarFn::kLess || step.fn == ScalarFn::kEqual;
    return e_.CreateZExt(codegen::EmitScalarFn(e_, step.fn, operands, DType::kI64,
                                               compares ? DType::kBool : DType::kI64),
                         e_.getInt64Ty());
  }

  Value* ElementsIn(const Tensor& tensor, DType type) {
    return e_.CreateLShr(tensor.bytes, std::countr_zero<unsigned>(SizeOf(type)));
  }

  Value* Load(const Step& step) {
    const Tensor tensor = Get(step.tensors[0]);
    Value* index = Integer(step.integers[0]);
    EndUnless(e_.CreateICmpULT(index, ElementsIn(tensor, step.type)), kRegionMalformed);
    return codegen::EmitScalarFn(e_, ScalarFn::kCast,
                                 {EmitLoad(e_, {step.type, tensor.data, index}, 0)}, step.type,
                                 DType::kI64);
  }

  Value* Same(const Step& step) {
    const Tensor a = Get(step.tensors[0]);
    const Tensor b = Get(step.tensors[1]);
    return e_.CreateZExt(
        e_.CreateAnd({e_.CreateICmpEQ(a.memory, b.memory), e_.CreateICmpEQ(a.data, b.data),
                      e_.CreateICmpEQ(a.bytes, b.bytes)}),
        e_.getInt64Ty());
  }

  void CountTowardsPoll(int64_t iterations) {
    e_.Set(until_poll_, e_.CreateSub(e_.Get(until_poll_), e_.Int(iterations)));
    e_.Rarely(e_.CreateIsNeg(e_.Get(until_poll_)), [&] {
      AskHost(kPollName, {});
      e_.Set(until_poll_, e_.Int(kIterationsPerPoll));
    });
  }

  void Loop(const Step& step) {
    CountTowardsPoll(1);
    e_.Set(integers_[step.result], e_.CreateAdd(Integer(step.result), e_.Int(1)));
    const std::vector<Value*> operands = Integers(step);
    JumpIf(
        e_.CreateAnd(e_.CreateICmpSLT(operands[0], operands[1]), e_.CreateIsNotNull(operands[2])),
        step.target);
  }

  Tensor Slice(const Step& step) {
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

  void Check(int s) {
    const Step& step = region_.steps[s];
    const Tensor tensor = Get(step.tensors[0]);
    e_.For(e_.Int(0), ElementsIn(tensor, DType::kI64), 1, [&](Value* index) {
      Value* element = EmitLoad(e_, {DType::kI64, tensor.data, index}, 0);
      EndUnless(e_.CreateAnd(e_.CreateICmpSGE(element, Integer(step.integers[0])),
                             e_.CreateICmpSLT(element, Integer(step.integers[1]))),
                s);
    });
  }

  // Memory.

  Value* AnyLiesIn(absl::Span<const int> tensors, Value* memory) {
    Value* any = e_.getFalse();
    for (const int r : tensors) any = e_.CreateOr(e_.CreateICmpEQ(Get(r).memory, memory), any);
    return any;
  }

  // An unwritten tensor in one of the step's slots.
  Tensor TakeSlot(const Step& step, Value* bytes) {
    const auto slot = [&](int i) {
      return e_.Offset(slots_, e_.getInt64(sizeof(RegionMemory) * (step.slot + i)));
    };
    Value* memory = slot(Count(step.occupants));
    for (int i = Count(step.occupants) - 1; i >= 0; --i)
      memory = e_.CreateSelect(AnyLiesIn(step.occupants, slot(i)), memory, slot(i));
    e_.Rarely(e_.CreateICmpSGT(bytes, Number(memory, offsetof(RegionMemory, capacity))),
              [&] { AskHost(kReserveName, {memory, bytes, e_.Int(step.kind == Kind::kAppend)}); });
    Value* data = Pointer(memory, offsetof(RegionMemory, begin));
    Store(e_.Offset(data, bytes), memory, offsetof(RegionMemory, fill));
    return {memory, data, bytes};
  }

  Tensor Allocate(int s) {
    const Step& step = region_.steps[s];
    // The product saturates, so that a later 0 still makes it 0.
    Value* bytes = e_.Int(SizeOf(step.type));
    Value* fits = e_.getTrue();
    for (Value* extent : Integers(step)) {
      fits = e_.CreateAnd(e_.CreateICmpULE(extent, e_.Int(kMaxExtent)), fits);
      Value* product = e_.CreateBinaryIntrinsic(llvm::Intrinsic::smul_with_overflow, bytes, extent);
      bytes = e_.CreateSelect(e_.CreateExtractValue(product, 1), e_.Int(INT64_MAX),
                              e_.CreateExtractValue(product, 0));
    }
    EndUnless(e_.CreateAnd(e_.CreateICmpSLE(bytes, e_.Int(kMaxTensorBytes)), fits), s);
    return TakeSlot(step, bytes);
  }

  void Copy(Value* to, const Tensor& from) {
    e_.CreateMemMove(to, llvm::Align(), from.data, llvm::Align(), from.bytes);
  }

  // Runs `in_place` if the tensor has memory for which `suits` holds, and else `elsewhere`.
  void InPlaceOr(const Tensor& tensor, absl::FunctionRef<Value*()> suits,
                 absl::FunctionRef<void()> in_place, absl::FunctionRef<void()> elsewhere) {
    llvm::AllocaInst* can_stay = e_.Variable(e_.getFalse());
    e_.If(e_.CreateIsNotNull(tensor.memory), [&] { e_.Set(can_stay, suits()); });
    e_.If(e_.Get(can_stay), in_place, elsewhere);
  }

  Value* IsOnlyHolder(const Step& step, const Tensor& tensor) {
    return e_.CreateAnd(
        e_.CreateIsNull(Number(tensor.memory, offsetof(RegionMemory, is_held_outside))),
        e_.CreateNot(AnyLiesIn(step.sharers, tensor.memory)));
  }

  void Own(const Step& step) {
    const Tensor tensor = Get(step.result);
    InPlaceOr(
        tensor, [&] { return IsOnlyHolder(step, tensor); }, [] {},
        [&] {
          const Tensor copy = TakeSlot(step, tensor.bytes);
          Copy(copy.data, tensor);
          Set(step.result, copy);
        });
  }

  void Append(const Step& step) {
    const Tensor head = Get(step.tensors[0]);
    const Tensor tail = Get(step.tensors[1]);
    Value* bytes = e_.CreateAdd(head.bytes, tail.bytes);
    Value* end = e_.Offset(head.data, head.bytes);
    Value* new_end = e_.Offset(head.data, bytes);
    const auto has_room = [&] {
      Value* used = e_.CreatePtrDiff(e_.getInt8Ty(), new_end,
                                     Pointer(head.memory, offsetof(RegionMemory, begin)));
      Value* is_last = e_.CreateICmpEQ(end, Pointer(head.memory, offsetof(RegionMemory, fill)));
      return e_.CreateAnd(
          e_.CreateICmpSLE(used, Number(head.memory, offsetof(RegionMemory, capacity))),
          e_.CreateOr(is_last, IsOnlyHolder(step, head)));
    };
    const auto extend = [&] {
      Store(new_end, head.memory, offsetof(RegionMemory, fill));
      Set(step.result, {head.memory, head.data, bytes});
    };
    InPlaceOr(head, has_room, extend, [&] {
      const Tensor grown = TakeSlot(step, bytes);
      Copy(grown.data, head);
      Set(step.result, grown);
    });
    Copy(e_.Offset(Get(step.result).data, head.bytes), tail);
  }

  void Call(const Step& step) {
    const Kernel& kernel = *region_.calls[step.target];
    const std::vector<Value*> parameters = Integers(step);
    std::vector<Value*> bytes;
    for (size_t b = 0; b < step.tensors.size(); ++b) {
      const Tensor tensor = Get(step.tensors[b]);
      if (std::cmp_less(b, kernel.num_outputs))
        EndUnless(e_.CreateIsNotNull(tensor.memory), kRegionMalformed);
      Store(tensor.data, buffers_, 8 * b);
      bytes.push_back(tensor.bytes);
    }
    for (size_t p = 0; p < parameters.size(); ++p) Store(parameters[p], parameters_, 8 * p);
    const auto call_directly = [&] {
      if (!kernel.products.empty()) return Multiply(step, EmitRows(e_, kernel, parameters));
      EmitWholePatch(e_, kernel, parameters, patch_);
      CallExternal(callees_[step.target], e_.getVoidTy(), {buffers_, parameters_, patch_});
    };
    const auto call_through_host = [&] {
      for (size_t b = 0; b < bytes.size(); ++b) Store(bytes[b], buffer_bytes_, 8 * b);
      AskHost(kCallName, {e_.Int(step.target), buffers_, buffer_bytes_, parameters_});
    };
    if (kernel.routine || (!kernel.products.empty() && !FewRows::Suits(kernel)))
      return call_through_host();
    e_.If(EmitCanCallDirectly(e_, kernel, target_, bytes, parameters), call_directly,
          call_through_host);
  }

  void Multiply(const Step& step, Value* rows) {
    const Kernel& kernel = *region_.calls[step.target];
    llvm::AllocaInst* is_odd = odd_calls_[step.target];
    e_.Set(is_odd, e_.CreateXor(e_.Get(is_odd), 1));
    CallExternal(kMultiplyName, e_.getVoidTy(),
                 {Pointer(schedules_, size_t{8} * step.target), buffers_, parameters_, rows,
                  e_.Get(is_odd), threads_});
    int64_t depth = 0;
    for (const Product& product : kernel.products) depth += product.depth.value;
    const int64_t columns = kernel.extents[kernel.rank - 1].value;
    CountTowardsPoll(CheckedProduct({depth, columns}).value_or(INT64_MAX) / kWeightsPerIteration);
  }

  const Region& region_;
  const absl::Span<const std::string> callees_;
  const Target& target_;
  Emitter e_;
  std::map<int, llvm::BasicBlock*> labels_;  // By step.
  std::vector<llvm::AllocaInst*> integers_;
  std::vector<std::array<llvm::AllocaInst*, 3>> tensors_;  // As the fields of a Tensor.
  std::vector<llvm::AllocaInst*> odd_calls_;
  llvm::AllocaInst* until_poll_ = nullptr;

  Value* host_ = nullptr;
  Value* schedules_ = nullptr;
  Value* threads_ = nullptr;
  Value* frame_integers_ = nullptr;
  Value* frame_tensors_ = nullptr;
  Value* slots_ = nullptr;
  // The arguments of a call.
  Value* buffers_ = nullptr;
  Value* buffer_bytes_ = nullptr;
  Value* parameters_ = nullptr;
  Value* patch_ = nullptr;
};

}  // namespace

void EmitRegion(const Region& region, const std::string& name,
                absl::Span<const std::string> callees, const Target& target, llvm::Module& module) {
  RegionEmitter(region, callees, target, module).Emit(name);
}

}  // namespace limber::kernels::cpu
