#ifndef LIMBER_KERNELS_CPU_LLVM_ARITHMETIC_H_
#define LIMBER_KERNELS_CPU_LLVM_ARITHMETIC_H_

#include <vector>

#include "kernels/codegen/emitter.h"
#include "kernels/cpu/abi.h"
#include "kernels/description.h"

namespace limber::kernels::cpu {

// Emits one step of a product, on one machine vector of columns, for one kind of weights.
class Arithmetic {
 public:
  // A row advances this far in a step: one float32, or four uint8.
  static constexpr int kRowStepBytes = 4;

  Arithmetic(codegen::Emitter& e, WeightKind weights, const Target& target);

  int lanes() const { return lanes_; }
  // Of the weights that one vector of columns has in a step.
  int64_t vector_bytes() const {
    return int64_t{lanes_} * format_.depth_of_step * SizeOf(format_.weights);
  }
  llvm::Type* sum_type() const;
  // A step is loaded and accumulated once for each part. Where bytes cannot be multiplied as
  // they are, there are two: the even ones and the odd ones, widened so that nothing saturates.
  int parts() const { return is_integer() && !has_byte_dots_ && !has_byte_pairs_ ? 2 : 1; }

  // The most steps that one sum should take. Integers lose nothing, however many they are.
  int64_t chain_steps() const { return is_integer() ? int64_t{1} << 40 : kChainSteps; }

  // How many steps to unroll where one row streams so many panels. The prefetcher runs ahead of
  // each load by its stride, so a long turn gets a quarter more from the second-level cache.
  int StepsAtOnce(int panels) const { return 32 * lanes_ / (panels * kPanelWidth * parts()); }

  llvm::Value* LoadRow(llvm::Value* pointer, int part) const;
  // As LoadRow at `count` successive steps, but with fewer loads.
  std::vector<llvm::Value*> LoadSteps(llvm::Value* pointer, int count, int part) const;
  llvm::Value* LoadColumns(llvm::Value* pointer, int part) const;

  llvm::Value* Accumulate(llvm::Value* row, llvm::Value* columns, llvm::Value* sum) const;
  llvm::Value* Add(llvm::Value* a, llvm::Value* b) const;

 private:
  bool is_integer() const { return IsInteger(format_.sums); }

  llvm::Value* Load(llvm::Type* type, llvm::Value* pointer) const;
  llvm::Value* AsWords(llvm::Value* vector) const;
  llvm::Value* MultiplyPairs(llvm::Value* a, llvm::Value* b) const;

  codegen::Emitter& e_;
  const WeightFormat& format_;
  int lanes_;
  // What an instruction can multiply and add up.
  bool has_byte_dots_;   // Four bytes, into int32.
  bool has_word_pairs_;  // Two int16, into int32.
  bool has_byte_pairs_;  // Two bytes, into an int16 that these weights cannot saturate.
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_ARITHMETIC_H_
