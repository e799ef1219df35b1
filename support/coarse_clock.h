#ifndef LIMBER_SUPPORT_COARSE_CLOCK_H_
#define LIMBER_SUPPORT_COARSE_CLOCK_H_

#include <cstdint>
#include <ctime>

namespace limber {

// Monotonic, and read in a few nanoseconds. It moves in ticks of 1 to 10 milliseconds.
inline int64_t CoarseNanoseconds() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace limber

#endif  // LIMBER_SUPPORT_COARSE_CLOCK_H_
