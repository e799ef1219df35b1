#ifndef LIMBER_IR_CORE_ROUTINE_H_
#define LIMBER_IR_CORE_ROUTINE_H_

#include <cstdint>

namespace limber {

// The algorithms that are no loop nest over an index space, and come from a library instead. Each
// takes dense tensors and integers. A row has its name and how many outputs, inputs and integers it
// has. Rows are only ever appended: their numbers are part of the file format.
// clang-format off
#define LIMBER_ROUTINES(X)                                                                         \
  /* (x[rows, n]; rows, n, k, largest) -> values[rows, k], int64 indices[rows, k]. */              \
  /* Sorted; ties go to the lower index, and NaN counts as the largest value. */                   \
  X(TopK, "top_k", 2, 1, 4)                                                                        \
  /* (x[outer, n, inner]; outer, n, inner, multiply) -> the running sums or products along n. */   \
  X(Cumulative, "cumulative", 1, 1, 4)                                                             \
  /* (x[rows, n]; rows, n) -> int64 order[rows]: the stable lexicographic order of the rows. */    \
  X(SortRows, "sort_rows", 1, 1, 2)                                                                \
  /* (float32 x[batch, n, n]; batch, n) -> determinants[batch]. Also for float64. */               \
  X(Determinant, "determinant", 1, 1, 2)                                                           \
  /* (float32 corners[batch, n, 4], scores[batch, classes, n], thresholds[2]; batch, classes, */   \
  /* n, limit) -> int64 chosen[batch * classes * limit, 3], int64 count[1]. The thresholds are */  \
  /* for overlap and for score. */                                                                 \
  X(SuppressOverlaps, "suppress_overlaps", 2, 3, 4)                                                \
  /* (x[rows, samples, parts]; rows, samples, parts, length, bins, inverse) -> [rows, bins, 2], */ \
  /* in float32 or float64: the graph's `fourier` op. */                                           \
  X(Fourier, "fourier", 1, 1, 6)                                                                   \
  /* (float32 x[batch, 3 sizes, groups * channels], w[groups, 3 kernels, channels, filters]; */    \
  /* batch, groups, channels, filters, then for each of the 3 axes its size, kernel, stride, */    \
  /* dilation, padding before it and positions) -> [batch, 3 positions, groups * filters]. */      \
  X(Convolution, "convolution", 1, 2, 22)
// clang-format on

enum class Routine : uint8_t {
#define LIMBER_ENUMERATOR(name, ...) k##name,
  LIMBER_ROUTINES(LIMBER_ENUMERATOR)
#undef LIMBER_ENUMERATOR
};

struct RoutineInfo {
  const char* name;
  int outputs;
  int inputs;
  int parameters;
};

inline constexpr RoutineInfo kRoutines[] = {
#define LIMBER_ROW(name, ...) {__VA_ARGS__},
    LIMBER_ROUTINES(LIMBER_ROW)
#undef LIMBER_ROW
};
inline constexpr int kNumRoutines = sizeof kRoutines / sizeof *kRoutines;

constexpr const RoutineInfo& InfoOf(Routine routine) {
  return kRoutines[static_cast<int>(routine)];
}
constexpr const char* NameOf(Routine routine) { return InfoOf(routine).name; }

}  // namespace limber

#endif  // LIMBER_IR_CORE_ROUTINE_H_
