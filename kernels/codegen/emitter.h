#ifndef LIMBER_KERNELS_CODEGEN_EMITTER_H_
#define LIMBER_KERNELS_CODEGEN_EMITTER_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "ir/core/scalar.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

namespace limber::kernels::codegen {

// An IRBuilder with structured control flow. Loop state lives in variables, which LLVM promotes.
class Emitter : public llvm::IRBuilder<> {
 public:
  explicit Emitter(llvm::Module& module)
      : llvm::IRBuilder<>(module.getContext()), module_(module) {}

  llvm::Module& module() const { return module_; }

  // Starts a function. Without a `result`, it returns nothing.
  llvm::Function* Begin(const std::string& name, llvm::ArrayRef<llvm::Type*> parameters,
                        llvm::Type* result = nullptr);

  // From here on, a sum and the product that feeds it may become one instruction. Nothing else is
  // ever relaxed.
  void AllowContraction();

  // How values are held in registers: bool as i1, and the 16-bit floats as their bits.
  llvm::Type* TypeOf(DType type);
  // How they are held in memory.
  llvm::Type* StoredTypeOf(DType type);
  llvm::Constant* Literal(const Scalar& scalar);
  llvm::Constant* Int(int64_t value) { return getInt64(value); }

  static llvm::Type* VectorOf(llvm::Type* element, int lanes) {
    return llvm::FixedVectorType::get(element, lanes);
  }
  // `element`, or a vector of it if `model` is a vector.
  static llvm::Type* Like(llvm::Value* model, llvm::Type* element) {
    return model->getType()->getWithNewType(element);
  }
  // Leaves a vector as it is.
  llvm::Value* Spread(llvm::Value* value, int lanes);
  // 0, 1, 2, ...
  llvm::Constant* LaneNumbers(llvm::Type* element, int lanes);
  // Which lanes are among the first `count`, for 0 <= count <= lanes.
  llvm::Value* FirstLanes(llvm::Value* count, int lanes);

  llvm::Value* Offset(llvm::Value* pointer, llvm::Value* bytes) {
    return CreateGEP(getInt8Ty(), pointer, bytes);
  }
  llvm::Value* LoadField(llvm::Type* type, llvm::Value* record, size_t offset);
  llvm::Value* MultiplyAdd(llvm::Value* a, llvm::Value* b, llvm::Value* c);

  llvm::AllocaInst* Variable(llvm::Value* initial);
  llvm::Value* Get(llvm::AllocaInst* variable) {
    return CreateLoad(variable->getAllocatedType(), variable);
  }
  void Set(llvm::AllocaInst* variable, llvm::Value* value) { CreateStore(value, variable); }

  void If(
      llvm::Value* condition, absl::FunctionRef<void()> then,
      absl::FunctionRef<void()> otherwise = [] {});
  // An If that stays a branch, and lies out of the way.
  void Rarely(llvm::Value* condition, absl::FunctionRef<void()> then);
  // for (i = begin; i < end; i += step) body(i)
  void For(llvm::Value* begin, llvm::Value* end, llvm::Value* step,
           absl::FunctionRef<void(llvm::Value*)> body);
  void For(llvm::Value* begin, llvm::Value* end, int64_t step,
           absl::FunctionRef<void(llvm::Value*)> body) {
    For(begin, end, Int(step), body);
  }
  // Forbids unrolling the innermost loop around this point.
  void KeepRolled() { keeps_rolled_ = true; }
  // Calls body(begin, end) for each run of `length` below `count`. The last may be short.
  void ForPieces(llvm::Value* count, int64_t length,
                 absl::FunctionRef<void(llvm::Value*, llvm::Value*)> body);

  llvm::BasicBlock* NewBlock();

 private:
  llvm::Module& module_;
  bool keeps_rolled_ = false;
};

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_EMITTER_H_
