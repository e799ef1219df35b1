// Loads and stores of one element for each lane, by the cheapest means that their pattern allows.

#ifndef LIMBER_KERNELS_CPU_LLVM_VECTOR_MEMORY_H_
#define LIMBER_KERNELS_CPU_LLVM_VECTOR_MEMORY_H_

#include "kernels/codegen/emitter.h"

namespace limber::kernels::cpu {

using codegen::Emitter;

// Where the elements are. Lane l's is `offset + l * step + scattered[l]` elements from
// `buffer`.
struct Address {
  DType type;
  llvm::Value* buffer;
  llvm::Value* offset;
  llvm::Value* step = nullptr;       // Null for zero.
  llvm::Value* scattered = nullptr;  // Likewise.
  // Conditions for the element to be touched at all; null for always.
  llvm::Value* guard = nullptr;
  llvm::Value* mask = nullptr;        // One for each lane.
  llvm::Value* live_lanes = nullptr;  // That the lane is among the first so many.
};

// Gives a scalar if all lanes read the same, and zero where the conditions do not hold.
llvm::Value* EmitLoad(Emitter& e, const Address& address, int lanes);

// A vector must go to consecutive elements.
void EmitStore(Emitter& e, const Address& address, llvm::Value* value);

// Brings the element that is `ahead` of the first towards the cache, wherever that may be.
void EmitPrefetch(Emitter& e, const Address& address, llvm::Value* ahead);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_VECTOR_MEMORY_H_
