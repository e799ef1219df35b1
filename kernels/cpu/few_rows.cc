// Each weight is used once or a few times, so the caches' bandwidth is the limit. Each thread keeps
// its own columns, and every other call walks them backwards, starting with the weights that the
// last call left in the cache. A single row with many zeros reads only the weights that it needs.

#include "kernels/cpu/few_rows.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "ir/core/limits.h"
#include "kernels/backend.h"
#include "support/arithmetic.h"
#include "support/bytes.h"

namespace limber::kernels::cpu {
namespace {

// The results of one patch, which leave most of the first-level cache to the weights.
constexpr int64_t kPatchFloats = 2048;
static_assert(kMaxProducts * kMaxTileRows * kPanelWidth <= kPatchFloats);

constexpr int64_t kCacheBytes = 2 << 20;  // The largest of the second level.

// In bytes of weights, times half the rows. Below the first, meeting costs more than another thread
// saves. The second is what the caller gets through before a worker has heard of the call.
constexpr int64_t kMinWorkPerThread = 40 << 10;
constexpr int64_t kHeadStart = 24 << 10;
constexpr double kMicrosecondsPerThread = 0.6;

int64_t InOrder(const FewRows::Call& call, int64_t turn, int64_t turns) {
  return call.goes_backwards ? turns - 1 - turn : turn;
}

}  // namespace

struct FewRows::Operands {
  const char* rows[kMaxTileRows];
  const char* panels;
  // If set, the one row is zero but at these steps.
  const int32_t* nonzero_steps;
  int64_t num_nonzero_steps;
};

// Lists the steps at which single float32 rows are not zero.
class FewRows::NonzeroSteps {
 public:
  // Leaves `in` as it is if too few steps would be skipped to make up for the lost streaming.
  void Find(int64_t steps, Operands& in) {
    if (in.rows[0] != row_ || steps != steps_) {
      if (steps > std::end(lists_) - end_) return;
      row_ = in.rows[0];
      steps_ = steps;
      begin_ = end_;
      int32_t* next = end_;
      for (int32_t k = 0; k < steps; ++k) {
        *next = k;
        next += LoadUnaligned<uint32_t>(in.rows[0] + int64_t{4} * k) << 1 != 0;
      }
      end_ = next;
    }
    if (5 * (end_ - begin_) > 3 * steps) return;
    in.nonzero_steps = begin_;
    in.num_nonzero_steps = end_ - begin_;
  }

 private:
  // The last row and its list, which the products of an LSTM's gates share.
  const char* row_ = nullptr;
  int64_t steps_ = 0;
  int32_t* begin_ = lists_;
  int32_t* end_ = lists_;
  int32_t lists_[8192];
};

bool FewRows::Suits(const Kernel& kernel) {
  const auto has_weights = [](const Product& product) {
    return product.layout == Layout::kPanels && product.depth.value > 0 &&
           product.depth.value <= kMaxExtent;
  };
  return !kernel.products.empty() && std::ranges::all_of(kernel.products, has_weights) &&
         SharesWeights(kernel) && !IsOrdered(kernel);
}

bool FewRows::IsWorthSharing(const Kernel& kernel) {
  if (!Suits(kernel)) return false;
  int64_t depth = 0;
  for (const Product& product : kernel.products) depth += product.depth.value;
  return kernel.extents[kernel.rank - 1].value >= CeilDivide(kLeastSharedWeights, depth);
}

FewRows::FewRows(const Kernel& kernel, PatchFunction epilogue, const TileSets& tiles)
    : kernel_(kernel),
      epilogue_(epilogue),
      cell_(Cell::Of(kernel)),
      columns_(kernel.extents[kernel.rank - 1].value) {
  bool is_widened = false;
  for (const Product& product : kernel.products) {
    const WeightFormat& format = FormatOf(kernel, product);
    factors_.push_back({.tiles = &tiles.at(WeightKind::Of(kernel, product)),
                        .lhs_buffer = product.lhs.buffer,
                        .rhs_buffer = product.rhs.buffer,
                        .lhs_offset = product.lhs.offset,
                        .rhs_offset = product.rhs.offset,
                        .lhs_element_bytes = SizeOf(format.rows),
                        .rhs_element_bytes = SizeOf(format.weights),
                        .steps = product.depth.value / format.depth_of_step,
                        .step_bytes = WeightKind::Of(kernel, product).StepBytes(),
                        .skips_zeros = product.skips_zeros,
                        .is_of_cell = cell_.Has(Count(factors_))});
    panel_bytes_ += factors_.back().steps * factors_.back().step_bytes;
    is_widened |= format.is_widened();
  }
  outgrows_cache_ = columns_ / kPanelWidth > kCacheBytes / panel_bytes_;
  // Several streams come faster from beyond the second-level cache. They also share the loads of
  // the row, which float16 has no other way to do.
  reads_many_streams_ = factors_[0].tiles->prefers_many_streams && (is_widened || outgrows_cache_);
}

void FewRows::Run(const Call& call, ThreadTeam* threads, Lookahead* lookahead) const {
  const int64_t panels = CeilDivide(columns_, kPanelWidth);
  // Fetching the weights is what costs, so two rows take hardly longer than one.
  const int64_t work = panel_bytes_ * std::max(call.rows / 2, 1);
  const double least_shares = static_cast<double>(panels * work) / kMinWorkPerThread;
  const double shares = std::min(least_shares, static_cast<double>(panels));
  const int parts = Muster(threads, shares, least_shares / shares * kMicrosecondsPerThread);
  const std::optional<Foresight> foresight =
      lookahead ? lookahead->Plan(call.buffers, call.parameters, call.rows, parts) : std::nullopt;
  if (foresight) {
    if (parts == 1) return RunBlocks(call, *foresight, 0, cell_.blocks());
    return threads->Run(parts, [this, call, foresight = *foresight](int part) {
      const int64_t blocks = cell_.blocks();
      RunBlocks(call, foresight, blocks * part / foresight.parts,
                blocks * (part + 1) / foresight.parts);
    });
  }
  if (parts <= 1) return RunPanels(call, 0, panels);
  const auto head_start = static_cast<int32_t>(kHeadStart / work);
  threads->Run(parts, [this, call, head_start, parts](int part) {
    const int64_t all = CeilDivide(columns_, kPanelWidth);
    // Half a block takes as long as a whole one.
    const int64_t unit = cell_.products != 0 && call.rows == 1 ? kBlockPanels : 1;
    const auto end_of = [&](int some) {
      return std::min(RoundUp(head_start + (all - head_start) * (some + 1) / parts, unit), all);
    };
    RunPanels(call, part == 0 ? 0 : end_of(part - 1), end_of(part));
  });
}

void FewRows::Prepare(const Call& call, Operands* operands, NonzeroSteps& nonzero_steps) const {
  for (int p = 0; p < Count(factors_); ++p) {
    const Factor& factor = factors_[p];
    Operands& in = operands[p];
    in.panels = call.buffers[factor.rhs_buffer] +
                factor.rhs_offset.Resolve(call.parameters) * factor.rhs_element_bytes;
    in.nonzero_steps = nullptr;
    if (call.rows > 1) {
      LocateRows(kernel_, kernel_.products[p].lhs, call.buffers, call.parameters, 0, call.rows,
                 in.rows);
      continue;
    }
    in.rows[0] = call.buffers[factor.lhs_buffer] +
                 factor.lhs_offset.Resolve(call.parameters) * factor.lhs_element_bytes;
    if (factor.skips_zeros) nonzero_steps.Find(factor.steps, in);
  }
}

void FewRows::Multiply(const Factor& factor, const Operands& in, const Call& call, int64_t first,
                       int64_t panels, float* out) const {
  const TileSet& tiles = *factor.tiles;
  const int64_t panel_stride = factor.steps * factor.step_bytes;
  const char* start = in.panels + first * panel_stride;
  if (tiles.unpack != nullptr) {
    // So few rows do not repay unpacking.
    for (int r = 0; r < call.rows; ++r)
      tiles.row(in.rows[r], start, factor.steps, panels, out + r * panels * kPanelWidth, 0);
    return;
  }
  if (call.rows == 1 && factor.is_of_cell) {
    const Sweep sweep = {.row = in.rows[0],
                         .panels = start,
                         .steps = factor.steps,
                         .count = panels,
                         .out = out,
                         .goes_backwards = call.goes_backwards,
                         .takes_long_turns = !outgrows_cache_};
    return tiles.sweep(&sweep);
  }
  if (call.rows == 1 && !reads_many_streams_ && in.nonzero_steps == nullptr)
    return tiles.row(in.rows[0], start, factor.steps, panels, out, call.goes_backwards);
  Tile tile = {.rows = in.rows,
               .panels = start,
               .step_stride = factor.step_bytes,
               .panel_stride = panel_stride,
               .steps = in.nonzero_steps ? in.num_nonzero_steps : factor.steps,
               .chosen_steps = in.nonzero_steps,
               .out = out,
               .out_stride = 4 * panels * kPanelWidth};
  RunTilesAcross(in.nonzero_steps ? tiles.sparse : tiles.functions[call.rows],
                 tiles.max_panels[call.rows], tile, panels);
}

void FewRows::RunPanels(const Call& call, int64_t begin, int64_t end) const {
  alignas(64) float results[kPatchFloats];
  Operands operands[kMaxProducts];
  NonzeroSteps nonzero_steps;
  Prepare(call, operands, nonzero_steps);
  const int count = Count(factors_);
  // Patches are whole tiles, where there is room for one.
  int64_t widest = kPatchFloats / kPanelWidth / (int64_t{count} * call.rows);
  if (const int tile = factors_[0].tiles->max_panels[call.rows]; widest > tile)
    widest -= widest % tile;
  const int64_t patches = CeilDivide(end - begin, widest);
  for (int64_t turn = 0; turn < patches; ++turn) {
    const int64_t first = begin + InOrder(call, turn, patches) * widest;
    const int64_t panels = std::min(widest, end - first);
    const int64_t width = panels * kPanelWidth;
    const Patch patch = {.row_begin = 0,
                         .row_end = call.rows,
                         .column_begin = first * kPanelWidth,
                         .column_end = std::min(first * kPanelWidth + width, columns_),
                         .products = results,
                         .row_stride = width,
                         .product_stride = call.rows * width};
    for (int i = 0; i < count; ++i) {
      const int64_t p = InOrder(call, i, count);
      Multiply(factors_[p], operands[p], call, first, panels, results + p * patch.product_stride);
    }
    epilogue_(call.buffers, call.parameters, &patch);
  }
}

void FewRows::RunBlocks(const Call& call, const Foresight& foresight, int64_t begin,
                        int64_t end) const {
  alignas(64) float results[kMaxProducts * kBlockColumns];
  Operands operands[kMaxProducts];
  NonzeroSteps nonzero_steps;
  Prepare(call, operands, nonzero_steps);
  const StepRange own = {begin * kBlockSteps, std::min(end * kBlockSteps, columns_)};
  float* next_row = foresight.memory;
  const int64_t room = cell_.blocks() * kBlockColumns;
  const int recurrent = std::popcount(foresight.products);
  const bool has_sums =
      foresight.has_sums &&
      std::memcmp(operands[std::countr_zero(foresight.products)].rows[0] + 4 * own.begin,
                  next_row + own.begin, 4 * (own.end - own.begin)) == 0;
  const Access& store = *cell_.stores[foresight.store];
  const char* result = call.buffers[store.buffer] + 4 * store.offset.Resolve(call.parameters);
  for (int64_t turn = 0; turn < end - begin; ++turn) {
    const int64_t block = begin + InOrder(call, turn, end - begin);
    const int64_t first = block * kBlockColumns;
    const int64_t width = std::min(kBlockColumns, columns_ - first);
    const int64_t panels = CeilDivide(width, kPanelWidth);
    StepRange done = {own.begin, first};
    StepRange to_do = {first + width, own.end};
    if (call.goes_backwards) std::swap(done, to_do);
    float* sums = next_row + (1 + block * recurrent) * room;
    for (int p = 0; p < Count(factors_); ++p) {
      const Factor& factor = factors_[p];
      float* out = results + p * kBlockColumns;
      if ((foresight.products >> p & 1) == 0) {
        Multiply(factor, operands[p], call, block * kBlockPanels, panels, out);
        continue;
      }
      const Sweep sweep = {
          .row = operands[p].rows[0],
          .panels = operands[p].panels + block * kBlockPanels * factor.steps * factor.step_bytes,
          .steps = factor.steps,
          .count = panels,
          .out = out,
          .goes_backwards = 0,
          .takes_long_turns = !outgrows_cache_,
          .sums = std::exchange(sums, sums + room),
          .known = has_sums ? to_do : StepRange(),
          .ahead = done,
          .next_row = next_row};
      factor.tiles->sweep(&sweep);
    }
    const Patch patch = {0, 1, first, first + width, results, kBlockColumns, kBlockColumns};
    epilogue_(call.buffers, call.parameters, &patch);
    std::memcpy(next_row + first, result + 4 * first, 4 * width);
  }
}

}  // namespace limber::kernels::cpu
