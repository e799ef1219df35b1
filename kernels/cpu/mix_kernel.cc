// Attention in tiles, with a running softmax. The rows are queries, and the columns keys.
//
// A band of queries takes the keys a block at a time, which stays in the second-level cache with
// its values. A strip of the band, as tall as a tile, is scored, weighed and multiplied by the
// values within the first level. When a later block has a larger score, the sums so far shrink.

#include "kernels/cpu/mix_kernel.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "ir/core/limits.h"
#include "kernels/cpu/even_pieces.h"
#include "kernels/footprint.h"

namespace limber::kernels::cpu {
namespace {

constexpr int64_t kBlockKeys = 256;
constexpr int64_t kBandQueries = 384;
constexpr int64_t kLeastBandQueries = 48;
constexpr double kMinWorkPerThread = 100'000;  // In multiplications.
constexpr double kMicrosecondsPerThread = 3;
constexpr float kMasked = -std::numeric_limits<float>::infinity();

// Whether a score can be masked whatever its product is, and is NaN for a product of NaN otherwise.
bool HasMask(const Kernel& kernel) {
  using enum ScalarFn;
  bool selects = false;
  std::vector<bool> follows_product;
  for (const Node& node : kernel.nodes) {
    const auto follows = [&](int input) { return follows_product[input]; };
    const bool is_downstream = std::ranges::any_of(InputsOf(node), follows);
    follows_product.push_back(is_downstream || node.kind == NodeKind::kProduct);
    if (!is_downstream) continue;
    constexpr ScalarFn kKeepNan[] = {kAdd, kSub, kMul, kDiv, kMin, kMax, kNeg, kTanh, kSelect};
    if (node.kind != NodeKind::kApply || std::ranges::count(kKeepNan, node.fn) == 0) return false;
    selects |= node.fn == kSelect;
  }
  return selects;
}

// What all threads of one call share.
struct Call {
  const Kernel& kernel;
  const Launch& launch;
  PatchFunction score;
  const TileSet& tiles;
  int64_t keys, depth, width;
  int64_t queries;  // That share their keys and values.
  bool has_mask;
};

// One thread's work on one band after another.
class BandMixer {
 public:
  // In floats, or nothing if that overflows.
  static std::optional<int64_t> ScratchSize(const Call& call) {
    if (call.depth > kMaxExtent || call.width > kMaxExtent) return std::nullopt;
    return PanelsSize(call.depth, kBlockKeys) + PanelsSize(kBlockKeys, call.width) +
           (std::min(call.queries, kBandQueries) + kMaxTileRows) * RoundUp(call.width, kPanelWidth);
  }

  BandMixer(const Call& call, float* scratch)
      : call_(call),
        mixing_(*call.kernel.mixing),
        row_floats_(RoundUp(call.width, kPanelWidth)),
        key_panels_(scratch),
        value_panels_(key_panels_ + PanelsSize(call.depth, kBlockKeys)),
        terms_(value_panels_ + PanelsSize(kBlockKeys, call.width)),
        sums_(terms_ + kMaxTileRows * row_floats_) {}

  void Run(int64_t begin, int64_t end) {
    begin_ = begin;
    const int64_t rows = end - begin;
    std::fill_n(sums_, rows * row_floats_, 0.0F);
    std::fill_n(softmaxes_, rows, RunningSoftmax{kMasked, 0, 0, 0});
    if (call_.depth > 0) Locate(call_.kernel.products.front().lhs, begin, end, queries_);
    for (block_ = 0; block_ < call_.keys; block_ += kBlockKeys) {
      is_block_ready_ = false;
      for (int64_t row = 0; row < rows; row += call_.tiles.max_rows)
        RunStrip(row, std::min<int64_t>(call_.tiles.max_rows, rows - row));
    }
    Locate(mixing_.out, begin, end, queries_);
    for (int64_t row = 0; row < rows; ++row) Finish(row, const_cast<char*>(queries_[row]));
  }

 private:
  // Keys of the current block.
  struct Span {
    int64_t size() const { return end - begin; }
    int64_t begin, end;
  };

  static int64_t PanelsSize(int64_t steps, int64_t columns) {
    return steps * RoundUp(columns, kPanelWidth) + int64_t{kPackSlackSteps} * kPanelWidth;
  }

  int64_t BytesOf(const Size& stride) const {
    return WrappingMul(4, stride.Resolve(call_.launch.parameters));
  }
  int64_t KeysInBlock() const { return std::min(kBlockKeys, call_.keys - block_); }

  void Locate(const Matrix& matrix, int64_t begin, int64_t end, const char** rows) const {
    LocateRows(call_.kernel, matrix, call_.launch.buffers, call_.launch.parameters, begin, end,
               rows);
  }

  // Points `in` at a block of the matrix, or at a copy in `panels` if enough queries will read it.
  void Prepare(Operands& in, const Matrix& matrix, int64_t key_bytes, int64_t columns,
               float* panels) const {
    in.tiles = &call_.tiles;
    in.is_packed = false;
    in.rows_in_call = call_.queries;
    in.upcoming = nullptr;
    Locate(matrix, begin_, begin_ + 1, &in.rhs);
    in.rhs += block_ * key_bytes;
    if (call_.queries <= call_.tiles.max_rows) return;
    CopyToPanels(in, in.rhs, in.steps, columns, reinterpret_cast<char*>(panels));
    in.rhs = reinterpret_cast<const char*>(panels);
    in.is_packed = true;
    in.step_bytes = int64_t{4} * kPanelWidth;
    in.panel_bytes = in.steps * in.step_bytes;
  }

  void PrepareBlock() {
    keys_.steps = call_.depth;
    if (call_.depth > 0) {
      const Product& product = call_.kernel.products.front();
      keys_.step_bytes = BytesOf(product.depth_stride);
      keys_.column_bytes = BytesOf(product.column_stride);
      Prepare(keys_, product.rhs, keys_.column_bytes, KeysInBlock(), key_panels_);
    }
    values_.steps = KeysInBlock();
    values_.step_bytes = BytesOf(mixing_.value_stride);
    values_.column_bytes = 4;
    Prepare(values_, mixing_.values, values_.step_bytes, call_.width, value_panels_);
    first_value_ = values_.rhs;
    for (int r = 0; r < kMaxTileRows; ++r)
      values_.rows[r] = reinterpret_cast<const char*>(scores_[r]);
    is_block_ready_ = true;
  }

  // Turns the products in `scores_` into scores, and masks the rest of the last panel.
  void Score(int64_t row, int64_t height, Span span) {
    const Patch patch = {begin_ + row,        begin_ + row + height,
                         block_ + span.begin, block_ + span.end,
                         scores_[0],          kBlockKeys};
    call_.score(call_.launch.buffers, call_.launch.parameters, &patch);
    for (int64_t r = 0; r < height; ++r)
      std::fill(scores_[r] + span.size(), scores_[r] + RoundUp(span.size(), kPanelWidth), kMasked);
  }

  // Trims the panels that the whole strip is sure not to see, which are those that are masked even
  // for products of NaN.
  Span Trimmed(int64_t row, int64_t height, Span span) {
    for (int64_t r = 0; r < height; ++r) std::fill_n(scores_[r], span.size(), NAN);
    Score(row, height, span);
    const int64_t origin = span.begin;
    const auto is_masked = [&](int64_t panel_start) {
      int masked = 0;
      for (int64_t r = 0; r < height; ++r)
        masked +=
            static_cast<int>(std::count(scores_[r] + panel_start - origin,
                                        scores_[r] + panel_start - origin + kPanelWidth, kMasked));
      return masked == height * kPanelWidth;
    };
    while (span.size() > 0 && is_masked(span.begin)) span.begin += kPanelWidth;
    while (span.size() > 0 && is_masked(LastPanelOf(span).begin))
      span.end = LastPanelOf(span).begin;
    return span;
  }

  static Span LastPanelOf(Span span) {
    return {(span.end - 1) / kPanelWidth * kPanelWidth, span.end};
  }

  Span VisibleKeys(int64_t row, int64_t height) {
    const Span all = {0, KeysInBlock()};
    if (!call_.has_mask || call_.keys <= int64_t{2} * kPanelWidth ||
        call_.queries <= call_.tiles.max_rows)
      return all;
    const bool sees_both_ends =
        Trimmed(row, height, LastPanelOf(all)).size() > 0 &&
        Trimmed(row, height, {0, std::min<int64_t>(kPanelWidth, all.end)}).size() > 0;
    return sees_both_ends ? all : Trimmed(row, height, all);
  }

  void RunStrip(int64_t row, int64_t height) {
    const Span span = VisibleKeys(row, height);
    if (span.size() <= 0) return;
    if (!is_block_ready_) PrepareBlock();
    std::copy_n(queries_ + row, call_.depth > 0 ? height : 0, keys_.rows);
    Multiply(keys_, span.begin, span.size(), {scores_[0], height, kBlockKeys});
    Score(row, height, span);
    bool has_weight = false;
    for (int64_t r = 0; r < height; ++r) {
      call_.tiles.weigh(scores_[r], RoundUp(span.size(), kPanelWidth), &softmaxes_[row + r]);
      has_weight |= softmaxes_[row + r].added != 0;
    }
    if (!has_weight) return;  // As under a mask that adds the lowest float.
    values_.rhs = first_value_ + span.begin * values_.step_bytes;
    values_.steps = span.size();
    Multiply(values_, 0, call_.width, {terms_, height, row_floats_});
    for (int64_t r = 0; r < height; ++r) {
      const float factor = softmaxes_[row + r].factor;
      float* __restrict sums = sums_ + (row + r) * row_floats_;
      const float* terms = terms_ + r * row_floats_;
      for (int64_t j = 0; j < row_floats_; ++j) sums[j] = sums[j] * factor + terms[j];
    }
  }

  void Finish(int64_t row, char* out) const {
    float* sums = sums_ + row * row_floats_;
    const float total = softmaxes_[row].sum;
    if (call_.keys == 0 || (mixing_.zeroes_nan && !(total > 0))) {
      std::fill_n(sums, call_.width, 0.0F);
    } else {
      const float share = 1 / total;
      for (int64_t j = 0; j < row_floats_; ++j) sums[j] *= share;
    }
    std::memcpy(out, sums, 4 * call_.width);
  }

  const Call& call_;
  const Mixing& mixing_;
  const int64_t row_floats_;
  // In the scratch memory.
  float* const key_panels_;
  float* const value_panels_;
  float* const terms_;  // What one block adds to one strip.
  float* const sums_;   // For each query of the band.

  int64_t begin_ = 0;  // The band's first row.
  int64_t block_ = 0;  // The block's first key.
  bool is_block_ready_ = false;
  const char* first_value_ = nullptr;
  Operands keys_;
  Operands values_;
  const char* queries_[kBandQueries];
  RunningSoftmax softmaxes_[kBandQueries];
  alignas(64) float scores_[kMaxTileRows][kBlockKeys];
};

class MixKernel : public LoadedKernel {
 public:
  MixKernel(const Kernel& kernel, PatchFunction score, const TileSet& tiles,
            std::shared_ptr<const void> code)
      : kernel_(kernel), footprint_(kernel), score_(score), tiles_(tiles), code_(std::move(code)) {}

  Outcome Run(const Launch& launch) const override {
    const std::optional<Domain> domain = footprint_.Check(launch);
    if (!domain) return Outcome::kOutOfBounds;
    if (domain->rows == 0 || kernel_.mixing->width.Resolve(launch.parameters) <= 0)
      return Outcome::kDone;
    const Call call = Describe(launch, *domain);
    const double work = static_cast<double>(domain->rows) * static_cast<double>(call.keys) *
                        (static_cast<double>(call.depth) + static_cast<double>(call.width));
    const int threads = Muster(launch.threads, work / kMinWorkPerThread, kMicrosecondsPerThread);
    const std::optional<int64_t> floats = BandMixer::ScratchSize(call);
    void* scratch = floats ? launch.scratch->Allocate(4 * *floats * threads) : nullptr;
    if (scratch == nullptr) return Outcome::kOutOfMemory;

    // Bands are whole strips, so that the threads do not change which queries share one. Under a
    // causal mask the last take longest, so they start first.
    const int64_t batches = domain->rows / call.queries;
    const int64_t wanted =
        threads == 1 ? call.queries : call.queries / CeilDivide(int64_t{4} * threads, batches);
    const int64_t strip = tiles_.max_rows;
    const EvenPieces bands(CeilDivide(call.queries, strip),
                           std::clamp(wanted + strip, kLeastBandQueries, kBandQueries) / strip);
    std::atomic<int64_t> left = batches * bands.count();
    const auto take_bands = [&](int thread) {
      BandMixer mixer(call, static_cast<float*>(scratch) + thread * *floats);
      for (int64_t task = --left; task >= 0; task = --left) {
        const int64_t first = task / bands.count() * call.queries;
        const int64_t band = task % bands.count();
        mixer.Run(first + bands.Start(band) * strip,
                  first + std::min(bands.Start(band + 1) * strip, call.queries));
      }
    };
    threads == 1 ? take_bands(0)
                 : launch.threads->Run(threads, [&](int thread) { take_bands(thread); });
    launch.scratch->Free(scratch, 4 * *floats * threads);
    return Outcome::kDone;
  }

 private:
  Call Describe(const Launch& launch, const Domain& domain) const {
    Call call = {.kernel = kernel_,
                 .launch = launch,
                 .score = score_,
                 .tiles = tiles_,
                 .keys = domain.columns,
                 .depth = 0,
                 .width = kernel_.mixing->width.Resolve(launch.parameters),
                 .queries = RowsThatShare(kernel_, kernel_.mixing->values, launch.parameters),
                 .has_mask = has_mask_};
    for (const Product& product : kernel_.products) {
      call.depth = std::max<int64_t>(product.depth.Resolve(launch.parameters), 0);
      call.queries = std::min(call.queries, RowsThatShare(kernel_, product.rhs, launch.parameters));
    }
    return call;
  }

  const Kernel& kernel_;
  Footprint footprint_;
  PatchFunction score_;
  const TileSet& tiles_;
  std::shared_ptr<const void> code_;
  bool has_mask_ = HasMask(kernel_);
};

}  // namespace

std::unique_ptr<LoadedKernel> MakeMixKernel(const Kernel& kernel, PatchFunction score,
                                            const TileSet& tiles,
                                            std::shared_ptr<const void> code) {
  return std::make_unique<MixKernel>(kernel, score, tiles, std::move(code));
}

}  // namespace limber::kernels::cpu
