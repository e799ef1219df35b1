// The contract between generated GPU code and the C++ that launches it.
//
// An entry takes a pointer for each of its kernel's buffers, then an int64 for each parameter. A
// block's x axis is one team, a warp or the whole block, and its y axis counts its teams. Entries
// loop over their work in strides of the grid, so a grid of any size is right.

#ifndef LIMBER_KERNELS_CUDA_MAPPING_H_
#define LIMBER_KERNELS_CUDA_MAPPING_H_

#include <optional>
#include <string>
#include <vector>

#include "kernels/description.h"

namespace limber::kernels::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr int kMaxBlockThreads = 256;

enum class Entry : uint8_t {
  // Computes all of the kernel. A warp takes each element of its products, which suits a few rows.
  kWhole,
  // Loads the products, from one more pointer to float32[products, rows, columns].
  kEpilogue,
  // Takes (table, calls), and is kWhole for each of the calls. The table has the arguments of one
  // after another. Block b works for call b modulo `calls`, which must divide the blocks.
  kTogether,
};
std::vector<Entry> EntriesOf(const Kernel& kernel);
std::string EntryName(const Kernel& kernel, Entry entry);

// (elements, offence, count, low, end, ticket), in one block. Unless the Stream::Offence already
// has a ticket, it records the first element outside [low, end).
inline constexpr char kCheckInsideName[] = "check_inside";
inline constexpr int64_t kNoTicket = -1;

// How a kernel's domain is spread over threads.
struct Mapping {
  enum class Kind : uint8_t {
    kThreadPerPoint,  // Neighbours take neighbouring columns, so their accesses coalesce.
    kTeamPerPoint,    // The team shares the point's reductions and products.
    kTeamPerRow,      // The team shares the row's reductions, and then its columns.
  };

  Kind kind = Kind::kThreadPerPoint;
  // The variables that tell threads or teams apart.
  std::vector<int> parallel;
  // Those that each walks in order, because their points may store to one element.
  std::vector<int> serial;
  // The extents of each loop that a team or a thread runs, but for those of products.
  std::vector<std::vector<Size>> loops;
};
Mapping MappingOf(const Kernel& kernel, Entry entry);

// A whole block shares a longer loop than this, unless the teams alone fill the GPU. A product
// takes four terms at once.
inline constexpr int64_t kMaxLoopForWarp = 512;
inline constexpr int64_t kMaxDepthForWarp = 4 * kMaxLoopForWarp;

// What the kernel needs that the GPU has no code for, such as "determinant". It then runs on the
// CPU.
std::optional<std::string> MissingOnDevice(const Kernel& kernel);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_MAPPING_H_
