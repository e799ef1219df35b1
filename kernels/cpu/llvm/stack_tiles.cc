#include "kernels/cpu/llvm/stack_tiles.h"

#include <algorithm>
#include <array>
#include <vector>

#include "llvm/Analysis/VectorUtils.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;

// Tiles are whole squares of this side, within which shuffles are cheap.
constexpr int kQuad = 4;

llvm::AllocaInst* Allocate(Emitter& e, llvm::Type* element, int rows, int columns) {
  llvm::BasicBlock& entry = e.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* tile =
      llvm::IRBuilder<>(&entry, entry.begin())
          .CreateAlloca(llvm::ArrayType::get(
              llvm::ArrayType::get(element, std::max(columns, kQuad)), RoundUp(rows, kQuad)));
  tile->setAlignment(llvm::Align(64));
  return tile;
}

llvm::Type* ElementOf(const llvm::AllocaInst* tile) {
  return tile->getAllocatedType()->getArrayElementType()->getArrayElementType();
}

Value* Element(Emitter& e, llvm::AllocaInst* tile, Value* row, Value* column) {
  return e.CreateGEP(tile->getAllocatedType(), tile, {e.Int(0), row, column});
}

// What was never stored is arbitrary, and not undefined.
Value* Load(Emitter& e, llvm::AllocaInst* tile, Value* row, Value* column, int count) {
  return e.CreateFreeze(e.CreateAlignedLoad(Emitter::VectorOf(ElementOf(tile), count),
                                            Element(e, tile, row, column), llvm::Align()));
}

// The same shuffle of each quad of `a` and `b`, which are lanes 0 to 3 and 4 to 7 of `pattern`.
Value* ShuffleQuads(Emitter& e, Value* a, Value* b, int lanes, std::array<int, kQuad> pattern) {
  llvm::SmallVector<int> mask;
  for (int lane = 0; lane < lanes; ++lane) {
    const int from = pattern[lane % kQuad];
    mask.push_back(from / kQuad * lanes + lane / kQuad * kQuad + from % kQuad);
  }
  return e.CreateShuffleVector(a, b, mask);
}

}  // namespace

llvm::AllocaInst* NewTile(Emitter& e, DType type, int rows, int columns) {
  return Allocate(e, e.StoredTypeOf(type), rows, columns);
}

Value* LoadTileRow(Emitter& e, llvm::AllocaInst* tile, Value* row, int columns) {
  return Load(e, tile, row, e.Int(0), columns);
}

void StoreTileRow(Emitter& e, llvm::AllocaInst* tile, Value* row, Value* vector) {
  e.CreateAlignedStore(vector, Element(e, tile, row, e.Int(0)), llvm::Align());
}

llvm::AllocaInst* TransposeTile(Emitter& e, llvm::AllocaInst* tile, Value* count) {
  llvm::Type* type = tile->getAllocatedType();
  const auto lanes = static_cast<int>(type->getArrayNumElements());
  llvm::AllocaInst* result =
      Allocate(e, ElementOf(tile),
               static_cast<int>(type->getArrayElementType()->getArrayNumElements()), lanes);
  e.For(e.Int(0), count, kQuad, [&](Value* first) {
    // Quad q of in[j] is from row 4q + j.
    std::array<Value*, kQuad> in = {};
    for (int j = 0; j < kQuad; ++j) {
      std::vector<Value*> quads;
      for (int row = j; row < lanes; row += kQuad)
        quads.push_back(Load(e, tile, e.Int(row), first, kQuad));
      in[j] = quads.size() == 1 ? quads.front() : llvm::concatenateVectors(e, quads);
    }
    for (int half = 0; half < kQuad; half += 2) {
      const std::array zip = {half, half + 4, half + 1, half + 5};
      Value* upper = ShuffleQuads(e, in[0], in[1], lanes, zip);
      Value* lower = ShuffleQuads(e, in[2], in[3], lanes, zip);
      StoreTileRow(e, result, e.CreateAdd(first, e.Int(half)),
                   ShuffleQuads(e, upper, lower, lanes, {0, 1, 4, 5}));
      StoreTileRow(e, result, e.CreateAdd(first, e.Int(half + 1)),
                   ShuffleQuads(e, upper, lower, lanes, {2, 3, 6, 7}));
    }
  });
  return result;
}

}  // namespace limber::kernels::cpu
