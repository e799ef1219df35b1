#ifndef LIMBER_KERNELS_FOOTPRINT_H_
#define LIMBER_KERNELS_FOOTPRINT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/backend.h"

namespace limber::kernels {

// The size of a kernel's domain in one call.
struct Domain {
  bool empty() const { return rows == 0 || columns == 0; }

  int64_t rows;
  int64_t columns;
};

// Knows which elements a kernel can touch, and checks each call against its buffers.
class Footprint {
 public:
  struct Axis {
    friend bool operator==(const Axis&, const Axis&) = default;

    Size extent;
    Size stride;
  };
  // In the box itself, since each call reads them from a cache that weights have just swept.
  using Axes = absl::InlinedVector<Axis, 3>;
  struct Box {
    friend bool operator==(const Box&, const Box&) = default;

    int buffer;
    int element_bytes;
    Size offset;
    Axes axes = {};
  };

  explicit Footprint(const Kernel& kernel);

  // Nothing if a buffer is too small.
  std::optional<Domain> Check(const Launch& launch) const;

  // What Check holds a call to: a least size for each buffer, and the boxes that vary.
  const std::vector<int64_t>& static_bytes() const { return static_bytes_; }
  const std::vector<Box>& dynamic_boxes() const { return dynamic_boxes_; }

 private:
  // The bytes that its buffer needs, or more than any buffer has if the box is not addressable.
  static int64_t BytesNeeded(const Box& box, const int64_t* parameters);

  void Add(Box box);
  void Add(const Access& access);
  void Add(const Matrix& matrix, Axes inner_axes);

  const Kernel& kernel_;
  std::vector<int64_t> static_bytes_;
  std::vector<Box> dynamic_boxes_;
};

struct Work {
  double operations = 0;  // On floats, counting each function as one.
  double bytes = 0;       // Counting each element that is touched once.
};
Work EstimateWork(const Kernel& kernel, const Launch& launch);

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_FOOTPRINT_H_
