// Non-maximum suppression.

#ifndef LIMBER_KERNELS_SUPPRESSION_H_
#define LIMBER_KERNELS_SUPPRESSION_H_

#include <cstdint>

namespace limber::kernels {

// Boxes of which none overlaps an earlier one by more than a threshold, as intersection over union.
class DistinctBoxes {
 public:
  static constexpr int kFloatsPerBox = 5;

  // `scratch` has kFloatsPerBox for each of `capacity` boxes.
  DistinctBoxes(float threshold, int64_t capacity, float* scratch)
      : threshold_(threshold), capacity_(capacity), fields_(scratch) {}

  // Adds the box with these two opposite corners, unless it overlaps one. There must be room.
  bool Add(const float* corners);

  int64_t room() const { return capacity_ - size_; }

 private:
  float threshold_;
  int64_t capacity_;
  float* fields_;  // One array for each field, so that several boxes are tested at once.
  int64_t size_ = 0;
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_SUPPRESSION_H_
