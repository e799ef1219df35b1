// Nearly halves the weights that a step of a recurrent cell reads, on one thread.
//
// The cell's result is the next step's row. Once a block of its columns is complete, the blocks
// after it can multiply it for the next step, by weights that they are loading anyway. The next
// step goes backwards: it recalls those sums, and reads only the other triangle, again for two
// steps.
//
//      forwards           backwards         A row is a block of columns, and reads:
//      1 . . .            1 2 2 2           1  for this step
//      2 1 . .            . 1 2 2           2  for this step and the next
//      2 2 1 .            . . 1 2           .  nothing
//      2 2 2 1            . . . 1
//
// Each thread does so within its own square on the diagonal. That the result will be the next row
// is only a guess, which is checked, so any control flow may lie between the steps. The sums are
// those that a step would make alone, bit for bit.

#ifndef LIMBER_KERNELS_CPU_LOOKAHEAD_H_
#define LIMBER_KERNELS_CPU_LOOKAHEAD_H_

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "allocator/pool.h"
#include "kernels/cpu/abi.h"
#include "kernels/description.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {

// The parts of a kernel with packed weights that would make it a cell.
struct Cell {
  // Gives one with no products if it is none.
  static Cell Of(const Kernel& kernel);

  bool Has(int product) const { return (products >> product & 1) != 0; }
  int64_t blocks() const { return CeilDivide(columns, kBlockColumns); }

  int64_t columns = 0;
  uint16_t products = 0;                              // A bit for each that is square.
  absl::InlinedVector<const Access*, 2> stores = {};  // Those that could be such a product's row.
};
static_assert(kMaxProducts <= 16);

// What one step of a cell does about the steps beside it.
struct Foresight {
  // The row that the kept sums were made from, in whole blocks. Then the sums, in as much room
  // again for each block of columns and each of the products.
  float* memory;
  uint16_t products;  // A bit for each whose row was the last step's result.
  uint16_t store;     // Which of the cell's that result is.
  uint16_t parts;
  bool has_sums;  // From the step before, which had the same parts.
};

// Follows the steps of one call in one run of a region, whose weights must not change.
class Lookahead {
 public:
  Lookahead(const Kernel& kernel, const Cell& cell, allocator::Pool& pool)
      : kernel_(kernel), cell_(cell), pool_(pool), last_results_(cell.stores.size()) {}
  Lookahead(const Lookahead&) = delete;
  Lookahead& operator=(const Lookahead&) = delete;
  ~Lookahead();

  // Must hear of every step. Gives nothing for one that should not look ahead.
  std::optional<Foresight> Plan(char* const* buffers, const int64_t* parameters, int rows,
                                int parts);

 private:
  size_t Bytes() const;

  const Kernel& kernel_;
  const Cell& cell_;
  allocator::Pool& pool_;
  float* memory_ = nullptr;
  // Of the last step.
  absl::InlinedVector<const char*, 2> last_results_;
  uint16_t last_products_ = 0;
  int last_parts_ = 0;
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LOOKAHEAD_H_
