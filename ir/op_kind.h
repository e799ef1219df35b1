#ifndef LIMBER_IR_OP_KIND_H_
#define LIMBER_IR_OP_KIND_H_

#include <cstdint>

namespace limber::ir {

// Each has a class in ops.h, which says what it means and holds its row.
// clang-format off
#define LIMBER_IR_OPS(X) \
  X(Constant) X(Undefined) X(Precomputed) \
  X(Iota) X(FromDims) X(Map) X(View) X(Reshape) X(Concat) \
  X(Pad) X(Gather) X(Scatter) X(Reduce) X(MatMul) X(Mix) X(Routine) \
  X(Convolution) X(Attention) X(Fourier) \
  X(Read) X(Let) X(Check) X(CheckElements) \
  X(Pack) X(Unpack) X(Tag) X(ListLength) X(ListGet) X(ListInsert) \
  X(ListReplace) X(ListErase) \
  X(If) X(Loop) X(Call) X(Memo) \
  X(Kernel) X(Update) X(Alias) X(Append) X(Pair)
// clang-format on

enum class OpKind : uint8_t {
#define LIMBER_ENUMERATOR(name) k##name,
  LIMBER_IR_OPS(LIMBER_ENUMERATOR)
#undef LIMBER_ENUMERATOR
};

}  // namespace limber::ir

#endif  // LIMBER_IR_OP_KIND_H_
