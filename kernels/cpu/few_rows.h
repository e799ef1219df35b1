#ifndef LIMBER_KERNELS_CPU_FEW_ROWS_H_
#define LIMBER_KERNELS_CPU_FEW_ROWS_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/multiply.h"
#include "kernels/thread_team.h"

namespace limber::kernels::cpu {

// Runs a kernel whose products are a few rows times packed weights, as a recurrent step's are. The
// whole of it may take a microsecond, so all that can be is worked out when it is loaded.
class FewRows {
 public:
  // Whether all its products have packed weights, and its points may be visited in any order.
  static bool Suits(const Kernel& kernel);
  // Whether it suits, and has weights enough that a run should wait for others to read them with.
  static bool IsWorthSharing(const Kernel& kernel);

  FewRows(const Kernel& kernel, PatchFunction epilogue, const TileSets& tiles);

  // A call that stays inside its buffers, of no more rows than one tile takes.
  struct Call {
    char* const* buffers;
    const int64_t* parameters;
    int rows;
    bool goes_backwards;
  };
  // `threads` may be null. The calls that share a `lookahead` must alternate in direction.
  void Run(const Call& call, ThreadTeam* threads, Lookahead* lookahead = nullptr) const;

  const Kernel& kernel() const { return kernel_; }
  const Cell& cell() const { return cell_; }

 private:
  // One product, in the terms of the tiles.
  struct Factor {
    const TileSet* tiles;
    int lhs_buffer;
    int rhs_buffer;
    Size lhs_offset;
    Size rhs_offset;
    int lhs_element_bytes;
    int rhs_element_bytes;
    int64_t steps;
    int64_t step_bytes;
    bool skips_zeros;
    bool is_of_cell;
  };
  struct Operands;
  class NonzeroSteps;

  void Prepare(const Call& call, Operands* operands, NonzeroSteps& nonzero_steps) const;
  void Multiply(const Factor& factor, const Operands& in, const Call& call, int64_t first,
                int64_t panels, float* out) const;
  void RunPanels(const Call& call, int64_t begin, int64_t end) const;
  void RunBlocks(const Call& call, const Foresight& foresight, int64_t begin, int64_t end) const;

  const Kernel& kernel_;
  const PatchFunction epilogue_;
  const Cell cell_;
  absl::InlinedVector<Factor, 4> factors_;
  int64_t columns_;
  int64_t panel_bytes_ = 0;  // Of all the products together.
  bool outgrows_cache_;
  bool reads_many_streams_;  // Whether even a single row takes a tile of several panels.
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_FEW_ROWS_H_
