// The domain is cut into bands of rows, and each band into patches that are a tile or two wide.
// Tiles fill a patch's products, and the epilogue takes each few rows as soon as they are complete.
// So the products never reach memory, and the epilogue's stores drain behind the next tile.
//
// With a few rows, every other call walks the patches, products and panels backwards, starting with
// the weights that the last call left in the cache.

#include "kernels/cpu/matmul_kernel.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/even_pieces.h"
#include "kernels/cpu/map_kernel.h"
#include "kernels/footprint.h"
#include "support/arithmetic.h"
#include "support/bytes.h"

namespace limber::kernels::cpu {
namespace {

constexpr int64_t kPatchFloats = 24576;
constexpr int64_t kFewRowsPatchPanels = 8;
constexpr int64_t kManyRowsPatchPanels = 4;
// A band's left-hand sides pass over every patch, so they should stay in the second-level cache.
// Still, it needs rows enough to repay fetching the weights.
constexpr int64_t kBandFloats = 98304;
constexpr int64_t kMinBandRows = 192;

// In multiplications. Below it, meeting at the barrier costs more than a second thread saves.
constexpr double kMinWorkPerThread = 24'000;
// Many rows also have their operands and results pass between the cores' caches.
constexpr double kMinWorkPerThreadOnManyRows = 200'000;

// Several streams come faster from beyond the second-level cache. They also share the loads of the
// row, which float16 has no other way to do.
bool SuitsManyStreams(const Kernel& kernel) {
  constexpr double kCacheBytes = 2 << 20;
  double bytes = 0;
  for (const Product& product : kernel.products) {
    const WeightFormat& format = FormatOf(kernel, product);
    if (format.is_widened()) return true;
    if (product.layout != Layout::kPanels) continue;
    bytes += static_cast<double>(product.depth.value) *
             static_cast<double>(kernel.extents[kernel.rank - 1].value) * SizeOf(format.weights);
  }
  return bytes > kCacheBytes;
}

// Lists the steps at which single float32 rows are not zero.
class NonzeroSteps {
 public:
  // Leaves `in` as it is if too few steps would be skipped to make up for the lost streaming.
  void Find(Operands& in) {
    if (in.rows[0] != row_ || in.steps != steps_) {
      if (in.steps > std::end(lists_) - end_) return;
      row_ = in.rows[0];
      steps_ = in.steps;
      begin_ = end_;
      int32_t* next = end_;
      for (int32_t k = 0; k < in.steps; ++k) {
        *next = k;
        next += LoadUnaligned<uint32_t>(in.rows[0] + int64_t{4} * k) << 1 != 0;
      }
      end_ = next;
    }
    if (5 * (end_ - begin_) > 3 * in.steps) return;
    in.nonzero_steps = begin_;
    in.num_nonzero_steps = end_ - begin_;
  }

 private:
  int32_t lists_[8192];
  // The last row and its list, which the products of an LSTM's gates share.
  const char* row_ = nullptr;
  int64_t steps_ = 0;
  int32_t* begin_ = lists_;
  int32_t* end_ = lists_;
};

// The weights that follow product p's of the columns from `begin` to `end`. After the last patch
// comes the first, of the next band or the next call.
const char* Upcoming(absl::Span<const Operands> operands, int p, const Patch& band, int64_t begin,
                     int64_t end) {
  const bool is_last = p + 1 == Count(operands);
  const Operands& next = operands[is_last ? 0 : p + 1];
  const int64_t column = !is_last ? begin : end < band.column_end ? end : band.column_begin;
  return next.steps > 0 && next.is_packed ? next.PanelOf(column) : nullptr;
}

class MatMulKernel : public LoadedKernel {
 public:
  MatMulKernel(const Kernel& kernel, PatchFunction epilogue, const TileSets& tiles,
               std::shared_ptr<const void> code)
      : kernel_(kernel), footprint_(kernel), epilogue_(epilogue), code_(std::move(code)) {
    for (const Product& product : kernel.products) {
      formats_.push_back(&FormatOf(kernel, product));
      tiles_.push_back(&tiles.at(WeightKind::Of(kernel, product)));
      for (int v = batch_rank_; v < kernel.rank - 1; ++v) {
        if (!product.rhs.row_strides[v].Is(0)) batch_rank_ = v + 1;
      }
    }
    reads_many_streams_ = tiles_[0]->prefers_many_streams && SuitsManyStreams(kernel);
    max_band_rows_ = std::min(
        kMaxBandRows, kPatchFloats / kPanelWidth / kManyRowsPatchPanels / Count(kernel.products));
  }

  Outcome Run(const Launch& launch) const override {
    const std::optional<Domain> domain = footprint_.Check(launch);
    if (!domain) return Outcome::kOutOfBounds;
    if (domain->empty()) return Outcome::kDone;
    const Patch whole = {0, domain->rows, 0, domain->columns};
    const int threads = launch.threads == nullptr ? 1 : UsefulThreads(launch, *domain);
    if (threads <= 1) {
      RunPart(launch, whole);
      return Outcome::kDone;
    }
    // Splitting the columns gives each thread its own weights. Rows are split when they have
    // their own right-hand sides, or are far more than the columns.
    const int64_t panels = CeilDivide(domain->columns, kPanelWidth);
    const int64_t batches = domain->rows / RowsPerBatch(launch);
    const bool by_rows =
        batches >= threads ||
        domain->rows >
            std::max<int64_t>(panels < 4 * threads ? panels : domain->columns, tiles_[0]->max_rows);
    const int parts = static_cast<int>(std::min<int64_t>(threads, by_rows ? domain->rows : panels));
    launch.threads->Run(parts, [&](int part) {
      RunPart(launch, by_rows ? SplitRows(whole, part, parts) : SplitColumns(whole, part, parts));
    });
    return Outcome::kDone;
  }

 private:
  int UsefulThreads(const Launch& launch, const Domain& domain) const {
    double depth = 0;
    for (const Product& product : kernel_.products)
      depth += static_cast<double>(product.depth.Resolve(launch.parameters));
    // A few rows take hardly longer than one, since fetching the weights is what costs.
    const double rows = batch_rank_ > 0 ? static_cast<double>(domain.rows)
                                        : std::max(1.0, static_cast<double>(domain.rows) / 2);
    const double work = depth * rows * static_cast<double>(domain.columns);
    const bool has_many_rows = batch_rank_ == 0 && domain.rows > int64_t{2} * tiles_[0]->max_rows;
    const double least = has_many_rows ? kMinWorkPerThreadOnManyRows : kMinWorkPerThread;
    if (work < 2 * least || is_ordered_) return 1;
    return static_cast<int>(std::min<double>(work / least, launch.threads->size()));
  }

  int64_t RowsPerBatch(const Launch& launch) const {
    int64_t rows = 1;
    for (int v = batch_rank_; v < kernel_.rank - 1; ++v)
      rows *= kernel_.extents[v].Resolve(launch.parameters);
    return rows;
  }

  const char* Locate(const Launch& launch, const Matrix& matrix, int64_t row) const {
    int64_t offset = matrix.offset.Resolve(launch.parameters);
    for (int v = kernel_.rank - 2; v >= 0 && row > 0; --v) {
      const int64_t extent = kernel_.extents[v].Resolve(launch.parameters);
      const int64_t rest = row < extent ? 0 : row / extent;
      offset += (row - rest * extent) * matrix.row_strides[v].Resolve(launch.parameters);
      row = rest;
    }
    return launch.buffers[matrix.buffer] + offset * SizeOf(kernel_.buffers[matrix.buffer]);
  }

  // Along the innermost row variable, each row is a stride after the one before.
  void LocateRows(const Launch& launch, const Matrix& lhs, const Patch& band,
                  const char** rows) const {
    *rows = Locate(launch, lhs, band.row_begin);
    if (band.row_end - band.row_begin == 1) return;
    const int64_t extent = kernel_.extents[kernel_.rank - 2].Resolve(launch.parameters);
    const int64_t stride = WrappingMul(lhs.row_strides.back().Resolve(launch.parameters),
                                       SizeOf(kernel_.buffers[lhs.buffer]));
    int64_t digit = band.row_begin < extent ? band.row_begin : band.row_begin % extent;
    for (int64_t row = band.row_begin + 1; row < band.row_end; ++row, ++rows) {
      if (++digit == extent) digit = 0;
      rows[1] = digit == 0 ? Locate(launch, lhs, row) : rows[0] + stride;
    }
  }

  void Prepare(const Launch& launch, int index, const Patch& band, Operands& in) const {
    const Product& product = kernel_.products[index];
    const WeightFormat& format = *formats_[index];
    const int64_t per_step = format.depth_of_step;
    in.tiles = tiles_[index];
    in.nonzero_steps = nullptr;
    in.upcoming = nullptr;
    in.steps = product.depth.Resolve(launch.parameters) >> std::countr_zero<uint64_t>(per_step);
    if (in.steps <= 0) return;
    in.is_packed = product.layout == Layout::kPanels;
    in.step_bytes = in.is_packed ? per_step * kPanelWidth * SizeOf(format.weights)
                                 : WrappingMul(4, product.depth_stride.Resolve(launch.parameters));
    in.column_bytes = WrappingMul(4, product.column_stride.Resolve(launch.parameters));
    in.rhs = Locate(launch, product.rhs, band.row_begin);
    LocateRows(launch, product.lhs, band, in.rows);
  }

  int64_t BandRows(const Launch& launch, int64_t rows) const {
    // Tiles that are one panel wide come with smaller caches.
    const int64_t least = tiles_[0]->BestPanels() > 1 ? kMinBandRows : kMinBandRows / 2;
    const int64_t depth = kernel_.products[0].depth.Resolve(launch.parameters);
    const int64_t fitting = rows <= least ? least : kBandFloats / std::max<int64_t>(depth, 1);
    return std::min(std::max(fitting, least), max_band_rows_);
  }

  void RunPart(const Launch& launch, const Patch& part) const {
    const int64_t per_batch = RowsPerBatch(launch);
    const int64_t band_rows = BandRows(launch, per_batch);
    for (int64_t first = part.row_begin; first < part.row_end;) {
      const int64_t end = batch_rank_ == 0
                              ? part.row_end
                              : std::min(part.row_end, (first / per_batch + 1) * per_batch);
      const EvenPieces bands(end - first, band_rows);
      for (int64_t band = 0; band < bands.count(); ++band) {
        RunBand(launch,
                {first + bands.Start(band), first + bands.Start(band + 1), part.column_begin,
                 part.column_end},
                per_batch);
      }
      first = end;
    }
  }

  // A band has few enough rows for a patch. They are among the `per_batch` that share their
  // right-hand sides.
  void RunBand(const Launch& launch, const Patch& band, int64_t per_batch) const {
    alignas(64) float results[kPatchFloats];
    Operands operands[kMaxProducts];
    NonzeroSteps nonzero_steps;
    const int count = Count(kernel_.products);
    const TileSet& tiles = *tiles_[0];
    const int64_t rows = band.row_end - band.row_begin;
    const bool few_rows = rows <= tiles.max_rows;
    const bool goes_backwards = launch.odd_call && few_rows && !is_ordered_;
    for (int p = 0; p < count; ++p) {
      Prepare(launch, p, band, operands[p]);
      operands[p].rows_in_call = per_batch;
      operands[p].goes_backwards = goes_backwards;
      operands[p].reads_many_streams = reads_many_streams_;
      if (per_batch == 1 && operands[p].steps > 0 && kernel_.products[p].skips_zeros)
        nonzero_steps.Find(operands[p]);
    }

    int64_t widest = few_rows ? kFewRowsPatchPanels : kManyRowsPatchPanels;
    const int64_t tile_panels = few_rows ? tiles.max_panels[rows] : tiles.BestPanels();
    if (widest > tile_panels && rows > 2) widest -= widest % tile_panels;
    const EvenPieces patches(CeilDivide(band.column_end - band.column_begin, kPanelWidth), widest);
    for (int64_t i = 0; i < patches.count(); ++i) {
      const int64_t piece = goes_backwards ? patches.count() - 1 - i : i;
      const int64_t width = patches.Size(piece) * kPanelWidth;
      const int64_t begin = band.column_begin + patches.Start(piece) * kPanelWidth;
      const int64_t end = std::min(band.column_end, begin + width);
      const auto run_epilogue = [&](int64_t first, int64_t height) {
        const Patch done = {.row_begin = band.row_begin + first,
                            .row_end = band.row_begin + first + height,
                            .column_begin = begin,
                            .column_end = end,
                            .products = results + first * width,
                            .row_stride = width,
                            .product_stride = rows * width};
        epilogue_(launch.buffers, launch.parameters, &done);
      };
      const RowsDone rows_done = run_epilogue;
      for (int turn = 0; turn < count; ++turn) {
        const int p = goes_backwards ? count - 1 - turn : turn;
        if (!few_rows)
          operands[p].upcoming = Upcoming({operands, kernel_.products.size()}, p, band, begin, end);
        Multiply(
            operands[p], begin, end - begin,
            {results + p * rows * width, rows, width, turn + 1 == count ? &rows_done : nullptr});
      }
    }
  }

  const Kernel& kernel_;
  Footprint footprint_;
  PatchFunction epilogue_;
  std::shared_ptr<const void> code_;
  int64_t max_band_rows_;
  bool reads_many_streams_;
  bool is_ordered_ = IsOrdered(kernel_);
  // For each product.
  std::vector<const WeightFormat*> formats_;
  std::vector<const TileSet*> tiles_;
  int batch_rank_ = 0;  // The row variables that a right-hand side depends on.
};

static_assert(kMaxProducts * kMaxTileRows * kFewRowsPatchPanels * kPanelWidth <= kPatchFloats);

}  // namespace

std::unique_ptr<LoadedKernel> MakeMatMulKernel(const Kernel& kernel, PatchFunction epilogue,
                                               const TileSets& tiles,
                                               std::shared_ptr<const void> code) {
  return std::make_unique<MatMulKernel>(kernel, epilogue, tiles, std::move(code));
}

}  // namespace limber::kernels::cpu
