// One product over one patch: which generated tiles run, and in what order.

#ifndef LIMBER_KERNELS_CPU_MULTIPLY_H_
#define LIMBER_KERNELS_CPU_MULTIPLY_H_

#include <cstdint>
#include <map>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/abi.h"
#include "kernels/description.h"

namespace limber::kernels::cpu {

// The generated functions for one kind of weights.
struct TileSet {
  // The tallest tile that is this wide.
  int RowsFor(int64_t panels) const {
    int rows = max_rows;
    while (max_panels[rows] < panels) --rows;
    return rows;
  }
  // The width at which many rows load least for their arithmetic.
  int BestPanels() const { return max_panels[std::min(max_rows, 6)]; }

  bool prefers_many_streams = false;  // The target's.
  int max_rows = 0;
  int max_panels[kMaxTileRows + 1] = {};
  TileFunction functions[kMaxTileRows + 1][kMaxTilePanels + 1] = {};  // By rows and panels.
  TileFunction sparse[kMaxTilePanels + 1] = {};                       // One row, by panels.
  TileFunction short_tiles[kMaxTileRows + 1][kMaxShortPanels + 1] =
      {};  // Null unless some product needs them.
  RowFunction row = nullptr;
  SweepFunction sweep = nullptr;
  PackFunction unpack = nullptr;  // For weights in blocks.
  // Only float32 can be strided.
  DotsFunction dots = nullptr;
  PackFunction pack_rows = nullptr;
  PackFunction pack_columns = nullptr;
  WeighFunction weigh = nullptr;
};
using TileSets = std::map<WeightKind, TileSet>;

// Runs tiles of one height over `panels`, from where `tile` points. `tiles` is indexed by width.
void RunTilesAcross(const TileFunction* tiles, int max_panels, Tile& tile, int64_t panels);

// The starts of the matrix's rows from `begin` to `end`, of which there is at least one.
void LocateRows(const Kernel& kernel, const Matrix& matrix, char* const* buffers,
                const int64_t* parameters, int64_t begin, int64_t end, const char** rows);

// How many successive rows have the same such matrix.
int64_t RowsThatShare(const Kernel& kernel, const Matrix& matrix, const int64_t* parameters);

// Whether any call of the product could need `pack_columns`.
bool MayTranspose(const Kernel& kernel, const Product& product);

inline constexpr int64_t kMaxBandRows = 384;

// Rows that share their right-hand side.
struct Operands {
  // If it is packed.
  const char* PanelOf(int64_t column) const { return rhs + column / kPanelWidth * panel_bytes; }

  const TileSet* tiles;
  const char* rhs;
  int64_t steps;
  int64_t step_bytes;    // From one step of the rhs to the next.
  int64_t column_bytes;  // From one column to the next if it is strided.
  int64_t panel_bytes;   // From one panel to the next if it is packed.
  bool is_packed;
  // How many share it in the whole call. This chooses the order of sums, so that threads do not.
  int64_t rows_in_call;
  const char* upcoming;  // The packed weights that will be wanted after these, if any.
  const char* rows[kMaxBandRows];
};

// Copies `steps` by `columns` of an rhs that is strided or in blocks, from `first` on, into float32
// panels, as a PackFunction does.
void CopyToPanels(const Operands& in, const char* first, int64_t steps, int64_t columns,
                  char* panels);

// Is told of rows whose results are complete, while they are still in the first-level cache.
using RowsDone = absl::FunctionRef<void(int64_t first, int64_t count)>;

struct Destination {
  float* data;
  int64_t rows;
  int64_t row_stride;              // Whole panels.
  const RowsDone* done = nullptr;  // If set, hears of each row once, in order.
};

// `first_column` is a multiple of the panel width.
void Multiply(const Operands& in, int64_t first_column, int64_t columns, const Destination& out);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_MULTIPLY_H_
