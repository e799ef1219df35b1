// The contract between a region's cooperative kernel and the C++ that launches it.
//
// Each block has a controller, one thread that runs all of the region's steps on the block's own
// copy of its state. For a call or a copy it writes a command, which the block's workers carry out
// while it goes on to the next. All controllers take the same path, so they agree on every barrier.
//
// A small tensor has a copy for each block, and each block computes all of it. Any other is shared,
// and the grid divides its work. The time between two barriers of the grid is an epoch. A command
// needs a barrier if it would touch shared memory that this epoch has written, or write what it has
// read. That is decided as the region runs, so a branch that is not taken costs none.

#ifndef LIMBER_KERNELS_CUDA_REGION_LAYOUT_H_
#define LIMBER_KERNELS_CUDA_REGION_LAYOUT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cuda/mapping.h"
#include "kernels/region.h"

namespace limber::kernels::cuda {

// The last warp's first thread is the controller, and the other warps do the work.
inline constexpr int kRegionThreads = kMaxBlockThreads + kWarpThreads;

// A RegionMemory, and what the controller knows of it.
struct DeviceMemory {
  RegionMemory memory = {};
  // If not 0, each block has a copy of its own, this far after that of the block before.
  int64_t stride = 0;
  // The last epochs in which it was written and read, or 0.
  int64_t last_write = 0;
  int64_t last_read = 0;
};

struct RegionHeader {
  // What a tensor without memory has. It passes for one of a block's own, so it causes no barrier.
  DeviceMemory no_memory = {.stride = 1};
  // Where the controller goes on. Once it has ended, the region's ending.
  int64_t step;
  int64_t epoch = 1;  // One more than the barriers of the grid so far.
  int64_t budget;     // Of stages, counting large ones as several.
  int64_t iterations = 0;
  char* arena;  // What is left of it.
  int64_t arena_bytes;
  int64_t arena_bytes_wanted = 0;
};

// What the workers do next. Its arguments follow it.
struct Command {
  // Those from 0 up are RegionLayout::stages.
  enum : int8_t { kEnd = -1, kNothing = -2, kCopy = -3 };
  // (to, first piece, second piece, first bytes, second bytes)
  static constexpr int kCopyArguments = 5;

  int64_t stage;
  int64_t needs_barrier;  // Of the grid, before it starts.
  int64_t is_repeated;    // Whether each block does all of it, on copies of its own.
  int64_t members;        // Of a team.
  // Where in shared memory the block keeps its weights, or 0. Negated if they are yet to be put
  // there.
  int64_t kept_weights;
};

// Offsets in a block's shared memory. All up to `commands` is the state, which comes from the host
// and goes back to it. A tensor's `memory` there is the offset of its DeviceMemory.
struct RegionLayout {
  explicit RegionLayout(const Region& region);

  int64_t integers;
  int64_t tensors;
  int64_t memories;
  int64_t kept_weights;  // As in a Command, for each call.
  int64_t commands;      // Two, which take turns.
  int64_t command_bytes;
  int64_t weights;  // To the end.

  std::vector<const Kernel*>
      stages;  // The kernels that it calls and the device can run, once each.
};

// The bytes that each column of a call's weights takes in shared memory, or 0 if they cannot be
// kept there. Block b has the columns that are b modulo the blocks.
int64_t KeptColumnBytes(const Kernel& kernel);

// The entry takes the number of arrivals at barriers, a uint32 that starts at 0, then the state,
// and then where block 0 is to leave its state. All blocks must be resident at once.
std::string EntryName(const Region& region);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_REGION_LAYOUT_H_
