#ifndef LIMBER_KERNELS_CODEGEN_REGION_EMITTER_H_
#define LIMBER_KERNELS_CODEGEN_REGION_EMITTER_H_

#include <map>
#include <vector>

#include "absl/types/span.h"
#include "kernels/codegen/emitter.h"
#include "kernels/region.h"

namespace limber::kernels::codegen {

// Emits the steps of a region. Each does just what its instruction does in vm/interpreter.cc, for
// any values, so a malformed file is as safe here as there. A back end says where the registers
// lie, and how memory is had and work is done.
class RegionEmitter {
 public:
  virtual ~RegionEmitter() = default;

 protected:
  struct Tensor {
    llvm::Value* memory;
    llvm::Value* data;
    llvm::Value* bytes;
  };

  RegionEmitter(const Region& region, Emitter& e) : region_(region), e_(e) {}

  // Emits all steps, from the current block on. The addresses below must be set.
  void EmitSteps();

  // The start of a step that is still to be emitted, or that a loop goes back to.
  llvm::BasicBlock* Label(int step);
  int current_step() const { return current_step_; }

  llvm::Value* Integer(int r);
  std::vector<llvm::Value*> Integers(const Step& step);
  Tensor Get(int r);

  llvm::Value* Null() { return llvm::ConstantPointerNull::get(e_.getPtrTy()); }
  llvm::Value* Pointer(llvm::Value* record, size_t offset) {
    return e_.LoadField(e_.getPtrTy(), record, offset);
  }
  llvm::Value* Number(llvm::Value* record, size_t offset) {
    return e_.LoadField(e_.getInt64Ty(), record, offset);
  }
  void Store(llvm::Value* value, llvm::Value* record, size_t offset) {
    e_.CreateStore(value, e_.Offset(record, e_.getInt64(offset)));
  }

  // `ending` is the current step, or one of those in region.h.
  void EndUnless(llvm::Value* condition, int ending);

  // Terminates the current block.
  virtual void End(int ending) = 0;
  // What a tensor's `memory` is if it lies in this slot, and the RegionMemory that such a value
  // means.
  virtual llvm::Value* Slot(int number) = 0;
  virtual llvm::Value* RecordOf(llvm::Value* memory) = 0;
  // Gives the slot room for at least `bytes`.
  virtual void Reserve(const Step& step, llvm::Value* memory, llvm::Value* bytes) = 0;
  // Opens a step that reads the tensor's elements itself.
  virtual void BeforeReading(int tensor) = 0;
  // Opens the step that closes an iteration.
  virtual void BeforeLooping() = 0;
  // These two are the last that their steps do. The pieces, one or two, go end to end.
  virtual void Copy(const Tensor& to, absl::Span<const Tensor> pieces) = 0;
  virtual void Call(const Step& step, absl::Span<const Tensor> buffers) = 0;

  const Region& region_;
  Emitter& e_;
  // The addresses of the registers. A tensor has one for each of its fields.
  std::vector<llvm::Value*> integers_;
  std::vector<Tensor> tensors_;

 private:
  void Set(int r, llvm::Value* integer) { e_.CreateStore(integer, integers_[r]); }
  void Set(int r, const Tensor& tensor);

  void EmitStep(const Step& step);
  void JumpIf(llvm::Value* condition, int target);
  llvm::Value* Compute(const Step& step);
  llvm::Value* ElementsIn(const Tensor& tensor, DType type);
  llvm::Value* Element(const Tensor& tensor, DType type, llvm::Value* index);
  llvm::Value* Load(const Step& step);
  llvm::Value* Same(const Step& step);
  void Loop(const Step& step);
  Tensor Slice(const Step& step);
  void Check(const Step& step);
  void CallKernel(const Step& step);

  llvm::Value* AnyLiesIn(absl::Span<const int> tensors, llvm::Value* memory);
  Tensor TakeSlot(const Step& step, llvm::Value* bytes);
  Tensor Allocate(const Step& step);
  void InPlaceOr(const Tensor& tensor, absl::FunctionRef<llvm::Value*()> suits,
                 absl::FunctionRef<void()> in_place, absl::FunctionRef<void()> elsewhere);
  llvm::Value* IsOnlyHolder(const Step& step, const Tensor& tensor);
  void Own(const Step& step);
  void Append(const Step& step);

  std::map<int, llvm::BasicBlock*> labels_;  // By step.
  int current_step_ = 0;
};

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_REGION_EMITTER_H_
