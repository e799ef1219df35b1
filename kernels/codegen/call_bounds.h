#ifndef LIMBER_KERNELS_CODEGEN_CALL_BOUNDS_H_
#define LIMBER_KERNELS_CODEGEN_CALL_BOUNDS_H_

#include "absl/types/span.h"
#include "kernels/codegen/emitter.h"
#include "kernels/footprint.h"

namespace limber::kernels::codegen {

// Gathers, in generated code, the conditions under which a call needs no other check. They are
// stricter than a Footprint's: nothing may be empty or vast. With fixed sizes, they fold away.
class CallBounds {
 public:
  CallBounds(Emitter& e, absl::Span<llvm::Value* const> parameters)
      : e_(e), parameters_(parameters), all_(e.getTrue()) {}

  llvm::Value* all() const { return all_; }
  void Require(llvm::Value* condition) { all_ = e_.CreateAnd(condition, all_); }

  // Gives the product of the extents, and requires it to be from 1 to `limit`, at most 2^38.
  llvm::Value* Volume(absl::Span<const Size> extents, int64_t limit);
  // Requires each buffer to hold all that a kernel which is no routine can touch.
  void RequireFootprint(const Kernel& kernel, absl::Span<llvm::Value* const> buffer_bytes);

 private:
  llvm::Value* Within(const Size& size, int64_t low, int64_t high);
  llvm::Value* Within(llvm::Value* value, int64_t low, int64_t high);
  void Contain(const Footprint::Box& box, llvm::Value* buffer_bytes);

  Emitter& e_;
  absl::Span<llvm::Value* const> parameters_;
  llvm::Value* all_;
};

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_CALL_BOUNDS_H_
