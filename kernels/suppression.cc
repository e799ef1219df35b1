#include "kernels/suppression.h"

#include <algorithm>

namespace limber::kernels {
namespace {

// By value, which unlike std::min and std::max leaves the loop open to vector instructions.
float Lower(float a, float b) { return b < a ? b : a; }
float Higher(float a, float b) { return a < b ? b : a; }

}  // namespace

bool DistinctBoxes::Add(const float* corners) {
  const auto [top, bottom] = std::minmax({corners[0], corners[2]});
  const auto [left, right] = std::minmax({corners[1], corners[3]});
  const float area = (bottom - top) * (right - left);
  float* tops = fields_;
  float* bottoms = tops + capacity_;
  float* lefts = bottoms + capacity_;
  float* rights = lefts + capacity_;
  float* areas = rights + capacity_;
  constexpr int64_t kRun = 64;
  for (int64_t start = 0; start < size_; start += kRun) {
    const int64_t end = std::min(start + kRun, size_);
    int overlaps = 0;
    for (int64_t i = start; i < end; ++i) {
      const float shared = Higher(Lower(bottom, bottoms[i]) - Higher(top, tops[i]), 0) *
                           Higher(Lower(right, rights[i]) - Higher(left, lefts[i]), 0);
      const float ratio = shared / (area + areas[i] - shared);
      overlaps += (shared > 0 ? ratio : 0) > threshold_;
    }
    if (overlaps > 0) return false;
  }
  tops[size_] = top;
  bottoms[size_] = bottom;
  lefts[size_] = left;
  rights[size_] = right;
  areas[size_++] = area;
  return true;
}

}  // namespace limber::kernels
