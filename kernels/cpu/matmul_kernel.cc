// The domain is cut into bands of rows, and each band into patches that are a tile or two wide.
// Tiles fill a patch's products, and the epilogue takes each few rows as soon as they are complete.
// So the products never reach memory, and the epilogue's stores drain behind the next tile.
// The rows of a band may come from several calls, each of which then has its own epilogue.

#include "kernels/cpu/matmul_kernel.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/even_pieces.h"
#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/map_kernel.h"
#include "kernels/footprint.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

constexpr int64_t kPatchFloats = 24576;
constexpr int64_t kFewRowsPatchPanels = 8;
constexpr int64_t kManyRowsPatchPanels = 4;
// The rows of many calls start an epilogue each, so their patches are wider.
constexpr int64_t kSharedPatchPanels = 16;
// A call of so many rows multiplies as fast alone.
constexpr int64_t kLeastUnsharedRows = 24;
// A band's left-hand sides pass over every patch, so they should stay in the second-level cache.
// Still, it needs rows enough to repay fetching the weights.
constexpr int64_t kBandFloats = 98304;
constexpr int64_t kMinBandRows = 192;

// In multiplications. Below it, meeting at the barrier costs more than a second thread saves.
constexpr double kMinWorkPerThread = 24'000;
// Many rows also have their operands and results pass between the cores' caches.
constexpr double kMinWorkPerThreadOnManyRows = 200'000;
constexpr double kWorkPerMicrosecond = 20'000;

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
               const FewRows* few_rows, std::shared_ptr<const void> code)
      : kernel_(kernel),
        footprint_(kernel),
        few_rows_(few_rows),
        epilogue_(epilogue),
        code_(std::move(code)) {
    for (const Product& product : kernel.products) {
      formats_.push_back(&FormatOf(kernel, product));
      tiles_.push_back(&tiles.at(WeightKind::Of(kernel, product)));
    }
    max_tile_rows_ = tiles_[0]->max_rows;
    max_band_rows_ = std::min(
        kMaxBandRows, kPatchFloats / kPanelWidth / kManyRowsPatchPanels / Count(kernel.products));
  }

  Outcome Run(const Launch& launch) const override {
    const std::optional<Domain> domain = footprint_.Check(launch);
    if (!domain) return Outcome::kOutOfBounds;
    if (domain->empty()) return Outcome::kDone;
    if (few_rows_ && domain->rows <= max_tile_rows_) {
      few_rows_->Run(
          {launch.buffers, launch.parameters, static_cast<int>(domain->rows), launch.odd_call},
          launch.threads);
      return Outcome::kDone;
    }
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
            std::max<int64_t>(panels < 4 * threads ? panels : domain->columns, max_tile_rows_);
    const int parts = static_cast<int>(std::min<int64_t>(threads, by_rows ? domain->rows : panels));
    launch.threads->Run(parts, [&](int part) {
      RunPart(launch, by_rows ? SplitRows(whole, part, parts) : SplitColumns(whole, part, parts));
    });
    return Outcome::kDone;
  }

  int64_t RowsToShare(const Launch& launch) const override {
    const std::optional<Domain> domain =
        is_worth_sharing_ ? footprint_.Check(launch) : std::nullopt;
    return domain && domain->rows < kLeastUnsharedRows ? domain->rows : 0;
  }

  void RunTogether(absl::Span<Share> shares) const override {
    int64_t left = 0;
    for (const Share& share : shares) left += share.rows;
    // Each band has about as many rows as those after it.
    for (size_t count = 0; !shares.empty(); shares.remove_prefix(count)) {
      const int64_t wanted = CeilDivide(left, CeilDivide(left, max_band_rows_));
      int64_t rows = 0;
      for (count = 0; count < shares.size() && rows < wanted; rows += shares[count++].rows) {
        if (rows + shares[count].rows > max_band_rows_) break;
      }
      ShareBand(shares.first(count), rows);
      left -= rows;
    }
  }

 private:
  void ShareBand(absl::Span<Share> shares, int64_t rows) const {
    // So few rows do not repay unpacking.
    const bool unpacks = std::ranges::any_of(tiles_, [](const TileSet* t) { return t->unpack; });
    if (shares.size() == 1 || (unpacks && rows <= max_tile_rows_))
      return LoadedKernel::RunTogether(shares);
    const Launch& first = *shares[0].launch;
    const Patch whole = {0, rows, 0, kernel_.extents[kernel_.rank - 1].value};
    const int64_t panels = CeilDivide(whole.column_end, kPanelWidth);
    const int parts = first.threads == nullptr
                          ? 1
                          : static_cast<int>(std::min<int64_t>(
                                UsefulThreads(first, {rows, whole.column_end}), panels));
    if (parts == 1) return RunSharedBand(shares, whole);
    first.threads->Run(parts,
                       [&](int part) { RunSharedBand(shares, SplitColumns(whole, part, parts)); });
  }

  void RunSharedBand(absl::Span<const Share> shares, const Patch& band) const {
    Operands operands[kMaxProducts];
    for (int p = 0; p < Count(kernel_.products); ++p) {
      Prepare(*shares[0].launch, p, {0, shares[0].rows, 0, 0}, band.row_end, operands[p]);
      const char** rows = operands[p].rows + shares[0].rows;
      for (const Share& share : shares.subspan(1)) {
        LocateRows(kernel_, kernel_.products[p].lhs, share.launch->buffers,
                   share.launch->parameters, 0, share.rows, rows);
        rows += share.rows;
      }
    }
    const int64_t fitting = kPatchFloats / kPanelWidth / band.row_end / Count(kernel_.products);
    // Rows come in order, once for each patch. A call's epilogue waits for the last of its own.
    const Share* next = nullptr;
    int64_t start = 0;
    MultiplyBand(operands, band, std::min(fitting, kSharedPatchPanels), [&](const Patch& done) {
      if (done.row_begin == 0) {
        next = shares.begin();
        start = 0;
      }
      for (; next != shares.end() && start + next->rows <= done.row_end; start += next++->rows) {
        Patch own = done;
        own.row_begin = 0;
        own.row_end = next->rows;
        own.products += (start - done.row_begin) * done.row_stride;
        epilogue_(next->launch->buffers, next->launch->parameters, &own);
      }
    });
  }

  int UsefulThreads(const Launch& launch, const Domain& domain) const {
    double depth = 0;
    for (const Product& product : kernel_.products)
      depth += static_cast<double>(product.depth.Resolve(launch.parameters));
    // A few rows take hardly longer than one, since fetching the weights is what costs.
    const double rows = is_batched_ ? static_cast<double>(domain.rows)
                                    : std::max(1.0, static_cast<double>(domain.rows) / 2);
    const double work = depth * rows * static_cast<double>(domain.columns);
    const bool has_many_rows = !is_batched_ && domain.rows > int64_t{2} * max_tile_rows_;
    const double least = has_many_rows ? kMinWorkPerThreadOnManyRows : kMinWorkPerThread;
    return is_ordered_ ? 1 : launch.threads->Muster(work / least, least / kWorkPerMicrosecond);
  }

  int64_t RowsPerBatch(const Launch& launch) const {
    int64_t rows = INT64_MAX;
    for (const Product& product : kernel_.products)
      rows = std::min(rows, RowsThatShare(kernel_, product.rhs, launch.parameters));
    return rows;
  }

  void Prepare(const Launch& launch, int index, const Patch& band, int64_t rows_in_call,
               Operands& in) const {
    const Product& product = kernel_.products[index];
    const WeightFormat& format = *formats_[index];
    const int64_t per_step = format.depth_of_step;
    in.tiles = tiles_[index];
    in.upcoming = nullptr;
    in.rows_in_call = rows_in_call;
    in.steps = product.depth.Resolve(launch.parameters) >> std::countr_zero<uint64_t>(per_step);
    if (in.steps <= 0) return;
    in.is_packed = product.layout == Layout::kPanels;
    in.step_bytes = in.is_packed ? WeightKind::Of(kernel_, product).StepBytes()
                                 : WrappingMul(4, product.depth_stride.Resolve(launch.parameters));
    in.panel_bytes = WrappingMul(in.steps, in.step_bytes);
    in.column_bytes = WrappingMul(4, product.column_stride.Resolve(launch.parameters));
    LocateRows(kernel_, product.rhs, launch.buffers, launch.parameters, band.row_begin,
               band.row_begin + 1, &in.rhs);
    LocateRows(kernel_, product.lhs, launch.buffers, launch.parameters, band.row_begin,
               band.row_end, in.rows);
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
      const int64_t end =
          !is_batched_ ? part.row_end : std::min(part.row_end, (first / per_batch + 1) * per_batch);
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
    Operands operands[kMaxProducts];
    for (int p = 0; p < Count(kernel_.products); ++p)
      Prepare(launch, p, band, per_batch, operands[p]);
    const bool few_rows = band.row_end - band.row_begin <= max_tile_rows_;
    MultiplyBand(operands, band, few_rows ? kFewRowsPatchPanels : kManyRowsPatchPanels,
                 [&](const Patch& done) { epilogue_(launch.buffers, launch.parameters, &done); });
  }

  // Cuts the band into patches of at most `widest` panels, and gives `finish` each few rows of
  // each.
  template <typename Finish>
  void MultiplyBand(Operands* operands, const Patch& band, int64_t widest,
                    const Finish& finish) const {
    alignas(64) float results[kPatchFloats];
    const int count = Count(kernel_.products);
    const TileSet& tiles = *tiles_[0];
    const int64_t rows = band.row_end - band.row_begin;
    const bool few_rows = rows <= tiles.max_rows;
    const int64_t tile_panels = few_rows ? tiles.max_panels[rows] : tiles.BestPanels();
    if (widest > tile_panels && rows > 2) widest -= widest % tile_panels;
    const EvenPieces patches(CeilDivide(band.column_end - band.column_begin, kPanelWidth), widest);
    for (int64_t piece = 0; piece < patches.count(); ++piece) {
      const int64_t width = patches.Size(piece) * kPanelWidth;
      const int64_t begin = band.column_begin + patches.Start(piece) * kPanelWidth;
      const int64_t end = std::min(band.column_end, begin + width);
      const auto run_epilogue = [&](int64_t first, int64_t height) {
        finish(Patch{.row_begin = band.row_begin + first,
                     .row_end = band.row_begin + first + height,
                     .column_begin = begin,
                     .column_end = end,
                     .products = results + first * width,
                     .row_stride = width,
                     .product_stride = rows * width});
      };
      const RowsDone rows_done = run_epilogue;
      for (int p = 0; p < count; ++p) {
        if (!few_rows)
          operands[p].upcoming = Upcoming({operands, kernel_.products.size()}, p, band, begin, end);
        Multiply(operands[p], begin, end - begin,
                 {results + p * rows * width, rows, width, p + 1 == count ? &rows_done : nullptr});
      }
    }
  }

  const Kernel& kernel_;
  Footprint footprint_;
  int max_tile_rows_;
  const FewRows* few_rows_;
  PatchFunction epilogue_;
  std::shared_ptr<const void> code_;
  int64_t max_band_rows_;
  bool is_ordered_ = IsOrdered(kernel_);
  // For each product.
  std::vector<const WeightFormat*> formats_;
  std::vector<const TileSet*> tiles_;
  bool is_batched_ = !SharesWeights(kernel_);
  bool is_worth_sharing_ = FewRows::IsWorthSharing(kernel_);
};

static_assert(kMaxProducts * kLeastUnsharedRows * kManyRowsPatchPanels * kPanelWidth <=
              kPatchFloats);
static_assert(kMaxProducts * kMaxTileRows * kFewRowsPatchPanels * kPanelWidth <= kPatchFloats);

}  // namespace

std::vector<TileGroup> TileGroupsOf(const Kernel& kernel, int product_index, const Target& target) {
  const Product& product = kernel.products[product_index];
  const bool has_one_row =
      std::all_of(kernel.extents.begin(), kernel.extents.begin() + kernel.rank - 1,
                  [](const Size& extent) { return extent.Is(1); });
  const bool has_own_schedule = FewRows::Suits(kernel);
  std::vector<TileGroup> groups;
  if (product.layout == Layout::kStrided) groups.push_back(TileGroup::kStrided);
  if (MayTranspose(kernel, product)) groups.push_back(TileGroup::kTranspose);
  if (product.block != 0) groups.push_back(TileGroup::kUnpack);
  if (has_own_schedule)
    groups.push_back(Cell::Of(kernel).Has(product_index) ? TileGroup::kSweep
                                                         : TileGroup::kRowFunction);
  if (has_own_schedule && product.skips_zeros) groups.push_back(TileGroup::kSparse);
  // With many panels, half of one is not worth compiling more tiles.
  constexpr int64_t kMostShortColumns = 256;
  const Size& columns = kernel.extents[kernel.rank - 1];
  if (!has_one_row && product.layout == Layout::kPanels && product.block == 0 &&
      !columns.is_parameter && columns.value > 0 && columns.value < kMostShortColumns &&
      EndsShort(target, columns.value))
    groups.push_back(TileGroup::kShort);
  if (!has_one_row || FewRows::IsWorthSharing(kernel)) groups.push_back(TileGroup::kNarrow);
  // One row needs taller tiles only when calls run together, and the narrow ones do for that.
  if (!has_one_row) groups.push_back(TileGroup::kWide);
  if (!has_one_row || !has_own_schedule || target.prefers_many_streams)
    groups.push_back(TileGroup::kOneRow);
  return groups;
}

std::unique_ptr<LoadedKernel> MakeMatMulKernel(const Kernel& kernel, PatchFunction epilogue,
                                               const TileSets& tiles, const FewRows* few_rows,
                                               std::shared_ptr<const void> code) {
  return std::make_unique<MatMulKernel>(kernel, epilogue, tiles, few_rows, std::move(code));
}

}  // namespace limber::kernels::cpu
