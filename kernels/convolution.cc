#include "kernels/convolution.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "ir/core/limits.h"
#include "kernels/plain_convolver.h"
#include "support/arithmetic.h"

namespace limber::kernels {
namespace {

using Extents = ConvolutionTile::Extents;
constexpr int kAxes = std::tuple_size_v<Extents>;

// A tile's input and output stay in the second-level cache, and are copied in whole cache lines.
constexpr int64_t kTilePositions = 256;
constexpr int64_t kTileChannels = 64;
// A longer line makes a flat tile, whose windows reach far beyond it.
constexpr int64_t kTileLine = 64;
// Extents above this are rounded up to a quarter of it, so that varying sizes make few shapes.
constexpr int64_t kLargestExactExtent = 32;
constexpr double kMinWorkPerThread = 100'000;  // In multiplications.
constexpr double kWorkPerMicrosecond = 30'000;

// The routine's operands.
struct Call {
  // Gives nothing unless the parameters are sane and the buffers hold what they describe.
  static std::optional<Call> From(const Launch& launch);

  bool HasResults() const {
    return batch > 0 && groups > 0 && filters > 0 && CheckedProduct(positions) > 0;
  }

  float* y;
  const float* x;
  const float* weights;
  int64_t batch, groups, channels, filters;
  Extents sizes, kernel, strides, dilations, before, positions;
};

std::optional<Call> Call::From(const Launch& launch) {
  bool is_sane = true;
  const int64_t* next = launch.parameters;
  const auto read = [&](int64_t least) {
    is_sane &= *next >= least && *next <= kMaxExtent;
    return *next++;
  };
  const auto buffer = [&](int index, absl::Span<const int64_t> shape) {
    is_sane &=
        reinterpret_cast<uintptr_t>(launch.buffers[index]) % alignof(float) == 0 &&
        CheckedProduct(shape, sizeof(float)).value_or(INT64_MAX) <= launch.buffer_bytes[index];
    return reinterpret_cast<float*>(launch.buffers[index]);
  };
  Call c;
  c.batch = read(0);
  c.groups = read(0);
  c.channels = read(1);
  c.filters = read(0);
  for (int a = 0; a < kAxes; ++a) {
    c.sizes[a] = read(0);
    for (Extents* positive : {&c.kernel, &c.strides, &c.dilations}) (*positive)[a] = read(1);
    c.before[a] = read(-kMaxExtent);
    c.positions[a] = read(0);
  }
  c.y = buffer(0, {c.batch, c.positions[0], c.positions[1], c.positions[2], c.groups, c.filters});
  c.x = buffer(1, {c.batch, c.sizes[0], c.sizes[1], c.sizes[2], c.groups, c.channels});
  c.weights = buffer(2, {c.groups, c.kernel[0], c.kernel[1], c.kernel[2], c.channels, c.filters});
  return is_sane ? std::optional(c) : std::nullopt;
}

// For a call that has results.
ConvolutionTile TileOf(const Call& call) {
  ConvolutionTile tile = {.groups = 1,
                          .channels = call.channels,
                          .filters = RoundUp(call.filters, ConvolutionTile::kFilterUnit),
                          .sizes = {},
                          .kernel = call.kernel,
                          .strides = call.strides,
                          .dilations = call.dilations,
                          .positions = {}};
  const bool is_line = call.positions[0] == 1 && call.positions[1] == 1;
  int64_t room = kTilePositions;
  for (int a = kAxes - 1; a >= 0; --a) {
    const int64_t pieces =
        CeilDivide(call.positions[a], is_line ? room : std::min(room, kTileLine));
    int64_t count = CeilDivide(call.positions[a], pieces);
    if (count > kLargestExactExtent) count = RoundUp(count, kLargestExactExtent / 4);
    room = std::max<int64_t>(room / count, 1);
    tile.positions[a] = count;
    tile.sizes[a] = (count - 1) * call.strides[a] + (call.kernel[a] - 1) * call.dilations[a] + 1;
    // Windows that would leave gaps are laid side by side instead.
    if (tile.sizes[a] >= count * call.kernel[a]) {
      tile.sizes[a] = count * call.kernel[a];
      tile.strides[a] = call.kernel[a];
      tile.dilations[a] = 1;
    }
  }
  // A tile of few positions takes more groups, so as to repay the call.
  const int64_t width = std::max(tile.channels, tile.filters / 2);
  tile.groups = std::max<int64_t>(kTileChannels * (room > 1 ? 2 : 1) / width, 1);
  while (call.groups % tile.groups != 0) --tile.groups;
  return tile;
}

// The runs are so short that a call of memcpy would cost more than the copy.
void CopyRun(const float* from, int64_t count, float* to) {
  int64_t i = 0;
#pragma clang loop unroll(disable)
  for (; i + 4 <= count; i += 4) std::memcpy(to + i, from + i, 4 * sizeof(float));
  for (int64_t left = count & 3; left > 0; --left) to[count - left] = from[count - left];
}

// One thread's work on one tile after another.
class TileWorker {
 public:
  // The bytes of the input, the output, the weights and the convolver's own scratch memory.
  using Parts = std::array<int64_t, 4>;

  // Gives nothing if one is too large.
  static std::optional<Parts> PartsFor(const ConvolutionTile& t, const TileConvolver& convolver) {
    const int64_t filters = RoundUp(t.filters, convolver.filter_block());
    const std::optional<int64_t> sizes[] = {
        CheckedProduct(t.sizes, 4 * t.groups * t.channels),
        CheckedProduct(t.positions, 4 * t.groups * t.filters),
        CheckedProduct({t.groups, t.kernel[0], t.kernel[1], t.kernel[2], t.channels, filters}, 4),
        convolver.scratch_bytes()};
    Parts parts;
    for (int i = 0; i < Count(parts); ++i) {
      if (sizes[i].value_or(INT64_MAX) > kMaxTensorBytes) return std::nullopt;
      parts[i] = RoundUp(*sizes[i], allocator::Pool::kAlignment);
    }
    return parts;
  }

  TileWorker(const Call& call, const ConvolutionTile& tile, const TileConvolver& convolver,
             const Parts& parts, char* scratch)
      : call_(call),
        tile_(tile),
        convolver_(convolver),
        x_(reinterpret_cast<float*>(scratch)),
        y_(x_ + parts[0] / 4),
        blocks_(y_ + parts[1] / 4),
        scratch_(blocks_ + parts[2] / 4) {}

  bool Run(int64_t group, int64_t image, const Extents& origin) {
    if (group != group_) {
      group_ = group;
      weights_ = ArrangeWeights();
    }
    CopyIn(image, origin);
    if (!convolver_.Run(x_, weights_, y_, scratch_)) return false;
    CopyOut(image, origin);
    return true;
  }

 private:
  // The compiler has laid the weights out so that a block of filters is often there already, and
  // else is a copy of short runs.
  const float* ArrangeWeights() {
    const int64_t rows = *CheckedProduct(call_.kernel, call_.channels);
    const int64_t block = convolver_.filter_block();
    const float* weights = call_.weights + group_ * rows * call_.filters;
    if (call_.filters == block && tile_.filters == block) return weights;
    float* to = blocks_;
    for (int64_t g = 0; g < tile_.groups; ++g, weights += rows * call_.filters) {
      for (int64_t first = 0; first < tile_.filters; first += block) {
        const int64_t count = std::clamp<int64_t>(call_.filters - first, 0, block);
        if (count < block) std::fill_n(to, rows * block, 0.0F);
        for (int64_t row = 0; row < rows; ++row, to += block)
          CopyRun(weights + row * call_.filters + first, count, to);
      }
    }
    return blocks_;
  }

  // Where element `i` of the tile is along an axis of the input, or -1 for padding.
  int64_t SourceOf(int a, const Extents& origin, int64_t i) const {
    if (tile_.strides[a] != call_.strides[a] || tile_.dilations[a] != call_.dilations[a])
      i = i / call_.kernel[a] * call_.strides[a] + i % call_.kernel[a] * call_.dilations[a];
    // A sum that wraps is negative, and so is padding all the same.
    i = WrappingAdd(i, origin[a] * call_.strides[a] - call_.before[a]);
    return i >= 0 && i < call_.sizes[a] ? i : -1;
  }

  void CopyIn(int64_t image, const Extents& origin) const {
    const int64_t run = tile_.groups * call_.channels;
    float* to = x_;
    for (int64_t i = 0; i < tile_.sizes[0]; ++i) {
      const int64_t plane = SourceOf(0, origin, i);
      for (int64_t j = 0; j < tile_.sizes[1]; ++j) {
        const int64_t line = SourceOf(1, origin, j);
        for (int64_t k = 0; k < tile_.sizes[2]; ++k, to += run) {
          const int64_t place = SourceOf(2, origin, k);
          if (plane < 0 || line < 0 || place < 0) {
            std::fill_n(to, run, 0.0F);
            continue;
          }
          const int64_t pixel = PixelAt(call_.sizes, image, {plane, line, place});
          CopyRun(call_.x + (pixel * call_.groups + group_) * call_.channels, run, to);
        }
      }
    }
  }

  void CopyOut(int64_t image, const Extents& origin) const {
    Extents counts;
    for (int a = 0; a < kAxes; ++a)
      counts[a] = std::min(tile_.positions[a], call_.positions[a] - origin[a]);
    const int64_t runs = call_.filters == tile_.filters ? 1 : tile_.groups;
    const int64_t run = tile_.groups / runs * call_.filters;
    for (int64_t i = 0; i < counts[0]; ++i) {
      for (int64_t j = 0; j < counts[1]; ++j) {
        const float* from =
            y_ + PixelAt(tile_.positions, 0, {i, j, 0}) * tile_.groups * tile_.filters;
        const int64_t first =
            PixelAt(call_.positions, image, {origin[0] + i, origin[1] + j, origin[2]});
        for (int64_t k = 0; k < counts[2]; ++k, from += tile_.groups * tile_.filters) {
          float* to = call_.y + ((first + k) * call_.groups + group_) * call_.filters;
          for (int64_t r = 0; r < runs; ++r) CopyRun(from + r * tile_.filters, run, to + r * run);
        }
      }
    }
  }

  static int64_t PixelAt(const Extents& sizes, int64_t image, const Extents& index) {
    return ((image * sizes[0] + index[0]) * sizes[1] + index[1]) * sizes[2] + index[2];
  }

  const Call call_;
  const ConvolutionTile tile_;
  const TileConvolver& convolver_;
  // In the scratch memory.
  float* const x_;
  float* const y_;
  float* const blocks_;
  void* const scratch_;

  int64_t group_ = -1;  // The tile's first.
  const float* weights_ = nullptr;
};

Outcome RunTiles(const Launch& launch, const Call& call, const ConvolutionTile& tile,
                 const TileConvolver& convolver) {
  // Groups vary slowest, so that a thread seldom has to change its weights.
  std::array<int64_t, 2 + kAxes> grid = {call.groups / tile.groups, call.batch};
  for (int a = 0; a < kAxes; ++a) grid[2 + a] = CeilDivide(call.positions[a], tile.positions[a]);
  const int64_t tiles = *CheckedProduct(grid);
  const double work = static_cast<double>(*CheckedProduct(call.positions, call.batch)) *
                      static_cast<double>(*CheckedProduct(call.kernel, call.groups)) *
                      static_cast<double>(call.channels * tile.filters);
  const double shares = std::min(work / kMinWorkPerThread, static_cast<double>(tiles));
  const int threads = Muster(launch.threads, shares, work / shares / kWorkPerMicrosecond);

  const std::optional<TileWorker::Parts> parts = TileWorker::PartsFor(tile, convolver);
  if (!parts) return Outcome::kOutOfMemory;
  const int64_t bytes = (*parts)[0] + (*parts)[1] + (*parts)[2] + (*parts)[3];
  auto* scratch = static_cast<char*>(launch.scratch->Allocate(bytes * threads));
  if (scratch == nullptr) return Outcome::kOutOfMemory;
  std::atomic<bool> has_failed = false;
  const auto run_share = [&](int thread) {
    TileWorker worker(call, tile, convolver, *parts, scratch + thread * bytes);
    for (int64_t t = tiles * thread / threads; t < tiles * (thread + 1) / threads; ++t) {
      Extents origin;
      int64_t rest = t;
      for (int a = kAxes - 1; a >= 0; rest /= grid[2 + a--])
        origin[a] = rest % grid[2 + a] * tile.positions[a];
      if (!worker.Run(rest / call.batch * tile.groups, rest % call.batch, origin))
        has_failed = true;
    }
  };
  threads == 1 ? run_share(0)
               : launch.threads->Run(threads, [&](int thread) { run_share(thread); });
  launch.scratch->Free(scratch, bytes * threads);
  return has_failed ? Outcome::kOutOfMemory : Outcome::kDone;
}

}  // namespace

Outcome RunConvolution(const Launch& launch, TileLibrary library) {
  const std::optional<Call> call = Call::From(launch);
  if (!call) return Outcome::kOutOfBounds;
  if (!call->HasResults()) return Outcome::kDone;
  const ConvolutionTile tile = TileOf(*call);
  if (const std::shared_ptr<const TileConvolver> convolver = library(tile))
    return RunTiles(launch, *call, tile, *convolver);
  return RunTiles(launch, *call, tile, PlainConvolver(tile));
}

Outcome RunConvolution(const Launch& launch) {
  return RunConvolution(launch, [](const ConvolutionTile&) { return nullptr; });
}

}  // namespace limber::kernels
