// Reads what the printer writes, so that a pass can be tested from text to text.
//
//   function main |%x: float32[n, 3]; n, k in -1:1| {    # Values, and then symbols.
//     check(less(0, n), n) "needs rows, but has {}"
//     %w: float32[n, 3] = view(float32[3]{1, 2, 4}; i1)
//     %y: float32[n, 3] = mul(%x, %w)
//     %z: float32[n, 40] = matmul(%y, float32[3, 40]{@0})
//     yield(%z; n + k)
//   }
//
// A symbol is an extent unless it has a range, of which either end may be open. Its name, up to any
// dot, is its label, except for s0, s1, ..., which have none. i0, i1, ... are a view's indices.
//
// Three things are not in the text. A large constant has only a number, and is read as arbitrary
// small elements. A message has only its first line. And of the signature there are only the
// states.

#ifndef LIMBER_IR_PARSER_H_
#define LIMBER_IR_PARSER_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "ir/graph.h"

namespace limber::ir {

// The result is verified. Errors give the line.
absl::StatusOr<Module> Parse(absl::string_view text);

}  // namespace limber::ir

#endif  // LIMBER_IR_PARSER_H_
