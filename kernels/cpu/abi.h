// The contract between generated code and the C++ that calls it.

#ifndef LIMBER_KERNELS_CPU_ABI_H_
#define LIMBER_KERNELS_CPU_ABI_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/description.h"
#include "kernels/region.h"

namespace limber::kernels::cpu {

// The machine that code is generated for.
struct Target {
  // The accumulators of a matmul tile, in panels: three quarters of the vector registers.
  int TileBudget() const { return std::max(vector_registers * 3 / 4 * vector_bits / 512, 1); }

  std::string triple;
  std::string cpu;
  std::string features;
  std::string tuning = {};  // The CPU to schedule instructions for, if not `cpu`.
  int vector_bits = 128;
  int vector_registers = 16;
  // Whether main memory comes faster as several streams than as one, as on Intel's cores.
  bool prefers_many_streams = false;
};

// A rectangle of a kernel's domain. Product p's element at the rectangle's first row and column is
// products[p * product_stride], and its rows are row_stride apart.
struct Patch {
  int64_t row_begin;
  int64_t row_end;
  int64_t column_begin;  // A multiple of the panel width.
  int64_t column_end;
  float* products = nullptr;  // They may be int32.
  int64_t row_stride = 0;
  int64_t product_stride = 0;
};

// Evaluates a kernel's nodes and stores over a patch that is not empty. A kernel that mixes leaves
// its scores in the place of the first product.
using PatchFunction = void (*)(char* const* buffers, const int64_t* parameters, const Patch* patch);

// What sets one family of tiles apart from another.
struct WeightKind {
  static WeightKind Of(const Kernel& kernel, const Product& product) {
    return {kernel.buffers[product.rhs.buffer], product.has_small_pairs, product.block};
  }
  friend auto operator<=>(const WeightKind&, const WeightKind&) = default;

  std::string Name() const {
    if (block != 0) return WeightFormatOf(type).flag + ("_by_" + std::to_string(block));
    return std::string(has_small_pairs ? "small_" : "") + NameOf(type);
  }
  // From one step of a panel to the next. In blocks, that is their average.
  int64_t StepBytes() const {
    const WeightFormat& format = WeightFormatOf(type);
    const int64_t bytes = int64_t{format.depth_of_step} * kPanelWidth * SizeOf(type);
    return block == 0 ? bytes : bytes * format.WordsOfBlock(block) / block;
  }

  DType type = DType::kF32;
  bool has_small_pairs = false;
  int64_t block = 0;
};

// Rounding error grows with the length of a sum, so a float product starts a new one after at most
// this many terms, and adds those up. A depth is cut only at its multiples, so that the cuts, which
// depend on the threads, do not change the result.
inline constexpr int64_t kChainSteps = 128;

// The functions for one kind of weights are compiled in these groups, and only as they are needed.
enum class TileGroup : uint8_t {
  kNarrow,  // Tiles of several rows.
  kWide,    // Those of more than kMaxNarrowPanels, which are a little faster.
  kStrided,
  kTranspose,
  kOneRow,
  kSparse,
  kRowFunction,
  kUnpack,
  kSoftmax,
  kShort,
  kSweep
};

// A few rows times a few panels. Strides are in bytes.
struct Tile {
  const char* const* rows = nullptr;
  int64_t row_offset = 0;  // Added to each of them.
  const char* panels = nullptr;
  int64_t step_stride = 0;
  int64_t panel_stride = 0;
  int64_t steps = 0;                      // Along the depth; four elements each for int8.
  const int32_t* chosen_steps = nullptr;  // Which steps a sparse tile takes.
  float* out = nullptr;
  int64_t out_stride = 0;
  int64_t accumulate = 0;  // Whether to add to what is in `out`.
  // Each step brings one more address towards the cache, for a later tile.
  const char* prefetch = nullptr;
  int64_t prefetch_stride = 0;
};
using TileFunction = void (*)(const Tile* tile);

inline constexpr int kMaxTileRows = 8;
inline constexpr int kMaxTilePanels = 8;
inline constexpr int kMaxNarrowPanels = 2;

inline int MaxTileRows(const Target& target) { return std::min(kMaxTileRows, target.TileBudget()); }
// One row needs many panels to hide the latency of its sums. More rows have sums enough.
inline int MaxTilePanels(const Target& target, int rows) {
  return std::min(target.TileBudget() / rows, rows == 1 ? kMaxTilePanels : 4);
}

// The rows and panels of each tile in a group of tiles.
inline std::vector<std::pair<int, int>> TileShapes(TileGroup group, const Target& target) {
  const bool has_many = group == TileGroup::kNarrow || group == TileGroup::kWide;
  std::vector<std::pair<int, int>> shapes;
  for (int rows = has_many ? 2 : 1; rows <= (has_many ? MaxTileRows(target) : 1); ++rows) {
    for (int panels = 1; panels <= MaxTilePanels(target, rows); ++panels) {
      if (!has_many || (panels > kMaxNarrowPanels) == (group == TileGroup::kWide))
        shapes.emplace_back(rows, panels);
    }
  }
  return shapes;
}

// Where a panel is two vectors, columns that end in its first half take short tiles, which lack the
// last vector of one panel or of two.
inline bool EndsShort(const Target& target, int64_t columns) {
  return target.vector_bits == 16 * kPanelWidth && (columns - 1) % kPanelWidth < kPanelWidth / 2;
}
inline constexpr int kMaxShortPanels = 2;
inline constexpr int kLeastShortRows = 3;
constexpr int MaxShortRows(int64_t panels) { return panels == 1 ? kMaxTileRows : 4; }

// One row times `count` panels that follow one another in memory. Going backwards changes only the
// order in which they are read.
using RowFunction = void (*)(const char* row, const char* panels, int64_t steps, int64_t count,
                             float* out, int64_t goes_backwards);

// A cell's products are cut into square blocks, each with a sum of its own.
inline constexpr int kBlockPanels = 2;
inline constexpr int64_t kBlockColumns = int64_t{kBlockPanels} * kPanelWidth;
inline constexpr int64_t kBlockSteps = kBlockColumns;

struct StepRange {
  int64_t begin = 0;
  int64_t end = 0;
};

// Does for a cell what a RowFunction does. On one block of columns it can also share its work
// with the steps before and after, as lookahead.h says.
struct Sweep {
  const char* row;
  const char* panels;
  int64_t steps;
  int64_t count;
  float* out;
  int64_t goes_backwards;
  // Long ones make the prefetcher run far ahead, also into weights that are not wanted.
  int64_t takes_long_turns;
  float* sums = nullptr;  // Of each block of steps in turn.
  StepRange known = {};   // These blocks' sums are there, and their weights are not read.
  StepRange ahead = {};   // These leave there their sums for `next_row`.
  const float* next_row = nullptr;
};
using SweepFunction = void (*)(const Sweep* sweep);

// out[c] is the dot product of `row` and the vector at columns + c * column_stride, for c < count.
// It may write on to the end of the panel.
using DotsFunction = void (*)(const char* row, const char* columns, int64_t column_stride,
                              int64_t depth, int64_t count, float* out);

// Copies a float32 matrix into panels. One of its axes is contiguous, and `stride` is the other's.
// The padding columns get any values, and so may a few steps past the last panel.
// Weights in blocks have one too, for panels that are `stride` apart, and their tiles read its
// copy.
using PackFunction = void (*)(const char* matrix, int64_t stride, int64_t steps, int64_t columns,
                              char* panels);
inline constexpr int kPackSlackSteps = 16;

// A row's softmax over the scores so far.
struct RunningSoftmax {
  float largest;
  float sum;     // Of exp(score - largest).
  float factor;  // By which the last scores have shrunk the weights before them.
  float added;   // To the sum, by those scores.
};

// Takes in `count` more scores, which are whole panels, and replaces each by exp(score - largest).
using WeighFunction = void (*)(float* scores, int64_t count, RunningSoftmax* softmax);
inline constexpr char kWeighName[] = "weigh_float32";

// A region. It calls its host and its products through these, and copies with the C library's
// memmove.
class RegionProducts;
using RegionFunction = int32_t (*)(const RegionFrame* frame, RegionProducts* products);
inline constexpr char kMultiplyName[] = "limber_region_multiply";
inline constexpr char kReserveName[] = "limber_region_reserve";
inline constexpr char kCallName[] = "limber_region_call";
inline constexpr char kPollName[] = "limber_region_poll";

inline std::string TileName(WeightKind weights, int rows, int panels) {
  return "tile_" + weights.Name() + "_" + std::to_string(rows) + "x" + std::to_string(panels);
}
inline std::string SparseTileName(WeightKind weights, int panels) {
  return "sparse_" + TileName(weights, 1, panels);
}
inline std::string ShortTileName(WeightKind weights, int rows, int panels) {
  return "short_" + TileName(weights, rows, panels);
}
inline std::string RowName(WeightKind weights) { return "row_" + weights.Name(); }
inline std::string SweepName(WeightKind weights) { return "sweep_" + weights.Name(); }
inline std::string UnpackName(WeightKind weights) { return "unpack_" + weights.Name(); }
inline constexpr char kDotsName[] = "dots_float32";
inline constexpr char kPackRowsName[] = "pack_rows_float32";
inline constexpr char kPackColumnsName[] = "pack_columns_float32";

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_ABI_H_
