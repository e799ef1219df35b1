// The stated limits. All are far above real models; input beyond them is refused.

#ifndef LIMBER_IR_CORE_LIMITS_H_
#define LIMBER_IR_CORE_LIMITS_H_

#include <cstdint>

namespace limber {

inline constexpr int kMaxRank = 16;

// The length of one axis. Dim arithmetic relies on it to rule out overflow.
inline constexpr int64_t kMaxExtent = INT32_MAX;

// The size of one tensor.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 40;

// The constants that are computed when a model is loaded, together.
inline constexpr int64_t kMaxStartupBytes = int64_t{1} << 30;

// Loops, branches and function bodies inside one another.
inline constexpr int kMaxNesting = 64;

// Loops inside one another. Typing a body can take a few attempts, at every level.
inline constexpr int kMaxLoopNesting = 8;

// Versions of the code that are open at once because ranks depend on the data.
inline constexpr int kMaxRankVersions = 64;

}  // namespace limber

#endif  // LIMBER_IR_CORE_LIMITS_H_
