#ifndef LIMBER_KERNELS_CPU_LLVM_STACK_TILES_H_
#define LIMBER_KERNELS_CPU_LLVM_STACK_TILES_H_

#include "kernels/codegen/emitter.h"

namespace limber::kernels::cpu {

// Room for a small matrix on the stack. Its columns are a power of two, and its type is no bool.
llvm::AllocaInst* NewTile(codegen::Emitter& e, DType type, int rows, int columns);

llvm::Value* LoadTileRow(codegen::Emitter& e, llvm::AllocaInst* tile, llvm::Value* row,
                         int columns);
void StoreTileRow(codegen::Emitter& e, llvm::AllocaInst* tile, llvm::Value* row,
                  llvm::Value* vector);

// A new tile whose first `count` rows are the first columns of this one, which has a power of two
// of rows.
llvm::AllocaInst* TransposeTile(codegen::Emitter& e, llvm::AllocaInst* tile, llvm::Value* count);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_STACK_TILES_H_
