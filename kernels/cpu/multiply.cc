// The schedule follows from the number of rows:
//
//   a few rows  One wide tile takes them all.
//   many rows   A stretch of a few panels stays in the cache while all rows pass over it, and those
//               tiles prefetch the next stretch between them.

#include "kernels/cpu/multiply.h"

#include <algorithm>

#include "kernels/cpu/even_pieces.h"
#include "kernels/panels.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

constexpr int64_t kStepOfPanelBytes = int64_t{4} * kPanelWidth;

// The steps of one panel that fit the first-level cache beside the rows.
constexpr int64_t kCachedPanelSteps = 3 * kChainSteps;
// A tile that is several panels wide has arithmetic enough to read them from the second level.
constexpr int64_t kWideStretchSteps = 6 * kChainSteps;
// Over some rows. Shallow tiles would be outweighed by starting an epilogue after each.
constexpr int64_t kLeastReportedSteps = 512;
// Over all the panels of a copy.
constexpr int64_t kCopiedPanelSteps = 2048;
// More rows repay transposing their right-hand side.
constexpr int64_t kMostRowsForDots = 4;

int64_t StretchSteps(int64_t panels) { return panels > 1 ? kWideStretchSteps : kCachedPanelSteps; }

// Cuts a depth into even stretches of whole chains.
class Stretches {
 public:
  Stretches(int64_t steps, int64_t limit)
      : steps_(steps), chains_(CeilDivide(steps, kChainSteps), limit / kChainSteps) {}

  int64_t count() const { return chains_.count(); }
  int64_t Start(int64_t s) const { return chains_.Start(s) * kChainSteps; }
  int64_t Size(int64_t s) const {
    return std::min(chains_.Size(s) * kChainSteps, steps_ - Start(s));
  }

 private:
  int64_t steps_;
  EvenPieces chains_;
};

// The columns from `first` on. Only the last pass over the rows completes them.
Destination PartOf(const Destination& out, int64_t first, bool is_last) {
  return {out.data + first, out.rows, out.row_stride, is_last ? out.done : nullptr};
}

void Complete(const Destination& out, int64_t first, int64_t count) {
  if (out.done != nullptr) (*out.done)(first, count);
}

// Multiplies all rows by the weights of `tile`. The tiles share the prefetching of as many weights
// from `next` on, a panel or a part of one each.
void MultiplyBlock(const Operands& in, Tile& tile, int64_t panels, bool is_short, const char* next,
                   const Destination& out) {
  const EvenPieces row_tiles(out.rows, is_short ? MaxShortRows(panels) : in.tiles->RowsFor(panels));
  const int64_t tiles_per_panel = std::max<int64_t>(row_tiles.count() / panels, 1);
  tile.prefetch_stride = next ? CeilDivide(tile.step_stride, tiles_per_panel) : 0;
  const char* stretch = next ? next : tile.panels;
  int64_t reported = 0;
  for (int64_t t = 0, panel = 0, part = 0; t < row_tiles.count(); ++t) {
    tile.rows = in.rows + row_tiles.Start(t);
    tile.out = out.data + row_tiles.Start(t) * out.row_stride;
    tile.prefetch = stretch + panel * tile.panel_stride + part * tile.steps * tile.prefetch_stride;
    (is_short ? in.tiles->short_tiles[row_tiles.Size(t)]
              : in.tiles->functions[row_tiles.Size(t)])[panels](&tile);
    const int64_t finished = row_tiles.Start(t + 1);
    if ((finished - reported) * tile.steps >= kLeastReportedSteps || finished == out.rows) {
      Complete(out, reported, finished - reported);
      reported = finished;
    }
    if (++part < tiles_per_panel) continue;
    part = 0;
    panel = std::min(panel + 1, panels - 1);
  }
}

void MultiplyManyRows(const Operands& in, const Tile& whole, int64_t panels, bool ends_short,
                      const Destination& out) {
  const int64_t short_panels = ends_short ? std::min<int64_t>(panels, kMaxShortPanels) : 0;
  const EvenPieces groups(panels - short_panels, in.tiles->BestPanels());
  const Stretches stretches(whole.steps, StretchSteps(groups.Size(0)));
  Tile tile = whole;
  for (int64_t g = 0, first = 0; first < panels; ++g) {
    const bool is_short = first == panels - short_panels;
    const int64_t width = is_short ? short_panels : groups.Size(g);
    const char* group = whole.panels + first * whole.panel_stride;
    for (int64_t s = 0; s < stretches.count(); ++s) {
      const bool ends_group = s + 1 == stretches.count();
      tile.panels = group + stretches.Start(s) * whole.step_stride;
      tile.row_offset = whole.row_offset + 4 * stretches.Start(s);
      tile.steps = stretches.Size(s);
      tile.accumulate = whole.accumulate || s > 0;
      const bool is_last = ends_group && first + width == panels;
      const char* next = is_last      ? in.upcoming
                         : ends_group ? group + width * whole.panel_stride
                                      : tile.panels + tile.steps * tile.step_stride;
      MultiplyBlock(in, tile, width, is_short, in.is_packed ? next : nullptr,
                    PartOf(out, first * kPanelWidth, is_last));
    }
    first += width;
  }
}

void MultiplyPanels(const Operands& in, Tile& tile, int64_t panels, const Destination& out,
                    bool ends_short = false) {
  const TileSet& tiles = *in.tiles;
  tile.rows = in.rows;
  tile.out_stride = 4 * out.row_stride;
  if (out.rows > tiles.max_rows) return MultiplyManyRows(in, tile, panels, ends_short, out);
  tile.out = out.data;
  RunTilesAcross(tiles.functions[out.rows], tiles.max_panels[out.rows], tile, panels);
  Complete(out, 0, out.rows);
}

void MultiplyPacked(const Operands& in, int64_t first, int64_t columns, const Destination& out) {
  Tile tile = {.panels = in.PanelOf(first),
               .step_stride = in.step_bytes,
               .panel_stride = in.panel_bytes,
               .steps = in.steps};
  const bool ends_short = in.tiles->short_tiles[kLeastShortRows][1] != nullptr &&
                          (columns - 1) % kPanelWidth < kPanelWidth / 2;
  MultiplyPanels(in, tile, CeilDivide(columns, kPanelWidth), out, ends_short);
}

// Copies a few panels of an rhs that is strided or in blocks, a stretch at a time, and multiplies
// by the copy.
void PackAndMultiply(const Operands& in, const char* rhs, int64_t columns, const Destination& out) {
  alignas(64) char copy[(kCopiedPanelSteps + kPackSlackSteps) * kStepOfPanelBytes];
  const int64_t panels = CeilDivide(columns, kPanelWidth);
  const Stretches stretches(in.steps, std::min(StretchSteps(panels), kCopiedPanelSteps / panels));
  for (int64_t s = 0; s < stretches.count(); ++s) {
    const char* from = rhs + stretches.Start(s) * in.step_bytes;
    Tile tile = {.row_offset = 4 * stretches.Start(s),
                 .panels = copy,
                 .step_stride = kStepOfPanelBytes,
                 .panel_stride = stretches.Size(s) * kStepOfPanelBytes,
                 .steps = stretches.Size(s),
                 .accumulate = s > 0};
    CopyToPanels(in, from, tile.steps, columns, copy);
    MultiplyPanels(in, tile, panels, PartOf(out, 0, s + 1 == stretches.count()));
  }
}

// The columns from `first` to `end` of a patch that starts at column `origin`.
void MultiplyCopies(const Operands& in, int64_t origin, int64_t first, int64_t end,
                    const Destination& out) {
  const int64_t width = int64_t{in.tiles->BestPanels()} * kPanelWidth;
  for (; first < end; first += width) {
    const int64_t column = origin + first;
    PackAndMultiply(in, in.is_packed ? in.PanelOf(column) : in.rhs + column * in.column_bytes,
                    std::min(width, end - first), PartOf(out, first, first + width >= end));
  }
}

void MultiplyStrided(const Operands& in, int64_t first, int64_t columns, const Destination& out) {
  const char* rhs = in.rhs + first * in.column_bytes;
  if (in.step_bytes == 4 && in.column_bytes != 4 && in.rows_in_call <= kMostRowsForDots) {
    for (int64_t r = 0; r < out.rows; ++r) {
      in.tiles->dots(in.rows[r], rhs, in.column_bytes, in.steps, columns,
                     out.data + r * out.row_stride);
    }
    return Complete(out, 0, out.rows);
  }
  // Contiguous columns are read where they lie, unless enough rows repay a copy.
  int64_t done = 0;
  if (in.column_bytes == 4 && columns >= kPanelWidth &&
      out.rows <= int64_t{2} * in.tiles->max_rows) {
    Tile tile = {.panels = rhs,
                 .step_stride = in.step_bytes,
                 .panel_stride = kStepOfPanelBytes,
                 .steps = in.steps};
    done = columns / kPanelWidth * kPanelWidth;
    MultiplyPanels(in, tile, columns / kPanelWidth, PartOf(out, 0, done == columns));
  }
  MultiplyCopies(in, first, done, columns, out);
}

}  // namespace

void RunTilesAcross(const TileFunction* tiles, int max_panels, Tile& tile, int64_t panels) {
  const EvenPieces groups(panels, max_panels);
  tile.prefetch_stride = tile.step_stride;
  for (int64_t g = 0; g < groups.count(); ++g) {
    tile.prefetch = tile.panels + 16 * tile.step_stride;
    tiles[groups.Size(g)](&tile);
    tile.panels += groups.Size(g) * tile.panel_stride;
    tile.out += groups.Size(g) * kPanelWidth;
  }
}

// Along the innermost row variable, each row is a stride after the one before.
void LocateRows(const Kernel& kernel, const Matrix& matrix, char* const* buffers,
                const int64_t* parameters, int64_t begin, int64_t end, const char** rows) {
  const int element_bytes = SizeOf(kernel.buffers[matrix.buffer]);
  const auto locate = [&](int64_t row) {
    int64_t offset = matrix.offset.Resolve(parameters);
    for (int v = kernel.rank - 2; v >= 0 && row > 0; --v) {
      const int64_t extent = kernel.extents[v].Resolve(parameters);
      const int64_t rest = row < extent ? 0 : row / extent;
      offset += (row - rest * extent) * matrix.row_strides[v].Resolve(parameters);
      row = rest;
    }
    return buffers[matrix.buffer] + offset * element_bytes;
  };
  *rows = locate(begin);
  if (end - begin == 1) return;
  const int64_t extent = kernel.extents[kernel.rank - 2].Resolve(parameters);
  const int64_t stride = WrappingMul(matrix.row_strides.back().Resolve(parameters), element_bytes);
  int64_t digit = begin < extent ? begin : begin % extent;
  for (int64_t row = begin + 1; row < end; ++row, ++rows) {
    if (++digit == extent) digit = 0;
    rows[1] = digit == 0 ? locate(row) : rows[0] + stride;
  }
}

int64_t RowsThatShare(const Kernel& kernel, const Matrix& matrix, const int64_t* parameters) {
  int64_t rows = 1;
  for (int v = kernel.rank - 2; v >= 0 && matrix.row_strides[v].Is(0); --v)
    rows *= kernel.extents[v].Resolve(parameters);
  return rows;
}

bool MayTranspose(const Kernel& kernel, const Product& product) {
  if (product.layout != Layout::kStrided || product.column_stride.Is(1)) return false;
  int64_t rows = 1;
  for (int v = kernel.rank - 2; v >= 0 && product.rhs.row_strides[v].Is(0); --v) {
    const Size& extent = kernel.extents[v];
    if (extent.is_parameter || extent.value > kMostRowsForDots / rows) return true;
    rows *= std::max<int64_t>(extent.value, 1);
  }
  return false;
}

void CopyToPanels(const Operands& in, const char* first, int64_t steps, int64_t columns,
                  char* panels) {
  if (in.is_packed) {
    in.tiles->unpack(first, in.panel_bytes, steps, columns, panels);
  } else if (in.column_bytes == 4) {
    in.tiles->pack_rows(first, in.step_bytes, steps, columns, panels);
  } else if (in.step_bytes == 4) {
    in.tiles->pack_columns(first, in.column_bytes, steps, columns, panels);
  } else {
    PackPanels(DType::kF32, {first, steps, columns, in.step_bytes / 4, in.column_bytes / 4},
               panels);
  }
}

void Multiply(const Operands& in, int64_t first_column, int64_t columns, const Destination& out) {
  if (in.steps <= 0) {
    std::fill_n(out.data, out.rows * out.row_stride, 0.0F);
    Complete(out, 0, out.rows);
  } else if (in.tiles->unpack != nullptr) {
    MultiplyCopies(in, first_column, 0, columns, out);
  } else if (in.is_packed) {
    MultiplyPacked(in, first_column, columns, out);
  } else {
    MultiplyStrided(in, first_column, columns, out);
  }
}

}  // namespace limber::kernels::cpu
