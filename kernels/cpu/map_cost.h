#ifndef LIMBER_KERNELS_CPU_MAP_COST_H_
#define LIMBER_KERNELS_CPU_MAP_COST_H_

#include <vector>

#include "kernels/description.h"

namespace limber::kernels::cpu {

// How much work a kernel without products is, in simple operations on one element.
struct MapCost {
  explicit MapCost(const Kernel& kernel);

  // What makes a thread worth its cache traffic, and about how long that takes.
  static constexpr int64_t kMinWorkPerThread = 150'000;
  static constexpr double kMicrosecondsPerThread = 5;

  int64_t per_point = 0;
  std::vector<int> point_loops;  // The variables of the deepest reduction run for each point.
  bool reduces_rows = false;     // Splitting the columns would repeat these reductions.
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_MAP_COST_H_
