#include "kernels/cpu/onednn/convolution.h"

#ifdef LIMBER_HAS_ONEDNN

#include <map>
#include <mutex>

#include "kernels/convolution.h"
#include "oneapi/dnnl/dnnl.hpp"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

using dnnl::memory;

// oneDNN counts bytes in 32 bits.
constexpr int64_t kMaxTileBytes = int64_t{1} << 28;
// Its code grows with the size of the window.
constexpr int64_t kMaxTaps = 4096;
// Making a primitive takes about 0.3 ms.
constexpr size_t kMaxPrimitives = 256;

bool SuitsOneDnn(const ConvolutionTile& tile) {
  const auto fits = [&](const ConvolutionTile::Extents& extents, int64_t a, int64_t b) {
    return CheckedProduct({extents[0], extents[1], extents[2], tile.groups, a, b}, sizeof(float))
               .value_or(INT64_MAX) <= kMaxTileBytes;
  };
  return CheckedProduct(tile.kernel).value_or(INT64_MAX) <= kMaxTaps &&
         fits(tile.sizes, tile.channels, 1) && fits(tile.positions, tile.filters, 1) &&
         fits(tile.kernel, tile.channels, tile.filters);
}

memory::dims Joined(memory::dims dims, const ConvolutionTile::Extents& extents) {
  dims.insert(dims.end(), extents.begin(), extents.end());
  return dims;
}

dnnl::convolution_forward::primitive_desc Plan(const dnnl::engine& engine,
                                               const ConvolutionTile& tile) {
  const auto floats = [](const memory::dims& dims, memory::format_tag format) {
    return memory::desc(dims, memory::data_type::f32, format);
  };
  memory::dims gaps = Joined({}, tile.dilations);
  for (int64_t& gap : gaps) --gap;
  const memory::dims no_padding(gaps.size());
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);  // Whatever the environment says.
  return {
      engine,
      dnnl::prop_kind::forward_inference,
      dnnl::algorithm::convolution_direct,
      floats(Joined({1, tile.groups * tile.channels}, tile.sizes), memory::format_tag::ndhwc),
      floats(Joined({tile.groups, tile.filters, tile.channels}, tile.kernel),
             memory::format_tag::any),
      floats(Joined({1, tile.groups * tile.filters}, tile.positions), memory::format_tag::ndhwc),
      Joined({}, tile.strides),
      gaps,
      no_padding,
      no_padding,
      attributes};
}

// The size of the blocks, if the weights are laid out as TileConvolver describes.
std::optional<int64_t> FilterBlockOf(const memory::desc& weights) {
  if (weights.get_inner_idxs() != memory::dims{1}) return std::nullopt;
  const int64_t block = weights.get_inner_blks()[0];
  memory::dims counts = weights.get_dims();
  counts[1] = CeilDivide(counts[1], block);
  const memory::dims strides = weights.get_strides();
  int64_t floats = block;
  for (const int axis : {2, 5, 4, 3, 1, 0}) {
    if (counts[axis] > 1 && strides[axis] != floats) return std::nullopt;
    floats *= counts[axis];
  }
  return weights.get_size() == floats * sizeof(float) ? std::optional(block) : std::nullopt;
}

class Primitive : public TileConvolver {
 public:
  // Gives null if oneDNN has no such code for this machine.
  static std::shared_ptr<const TileConvolver> Make(const ConvolutionTile& tile) try {
    if (!SuitsOneDnn(tile)) return nullptr;
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const dnnl::convolution_forward::primitive_desc plan = Plan(engine, tile);
    const std::optional<int64_t> block = FilterBlockOf(plan.weights_desc());
    return block ? std::make_shared<Primitive>(engine, plan, *block) : nullptr;
  } catch (const dnnl::error&) {
    return nullptr;
  }

  Primitive(dnnl::engine engine, const dnnl::convolution_forward::primitive_desc& plan,
            int64_t filter_block)
      : engine_(std::move(engine)),
        primitive_(plan),
        x_(plan.src_desc()),
        weights_(plan.weights_desc()),
        y_(plan.dst_desc()),
        scratch_(plan.scratchpad_desc()),
        filter_block_(filter_block) {}

  int64_t filter_block() const override { return filter_block_; }
  int64_t scratch_bytes() const override { return static_cast<int64_t>(scratch_.get_size()); }

  bool Run(const float* x, const float* weights, float* y, void* scratch) const override try {
    primitive_.execute(dnnl::stream(engine_),
                       {{DNNL_ARG_SRC, memory(x_, engine_, const_cast<float*>(x))},
                        {DNNL_ARG_WEIGHTS, memory(weights_, engine_, const_cast<float*>(weights))},
                        {DNNL_ARG_DST, memory(y_, engine_, y)},
                        {DNNL_ARG_SCRATCHPAD, memory(scratch_, engine_, scratch)}});
    return true;
  } catch (const dnnl::error&) {
    return false;
  }

 private:
  dnnl::engine engine_;
  dnnl::convolution_forward primitive_;
  memory::desc x_, weights_, y_, scratch_;
  int64_t filter_block_;
};

// One serves all the convolutions of an executable, so it holds no weights.
class ConvolutionKernel : public LoadedKernel {
 public:
  Outcome Run(const Launch& launch) const override {
    return RunConvolution(launch, [this](const ConvolutionTile& tile) { return Find(tile); });
  }

 private:
  struct Entry {
    std::shared_ptr<const TileConvolver> primitive;
    uint64_t last_use;
  };

  std::shared_ptr<const TileConvolver> Find(const ConvolutionTile& tile) const {
    const std::lock_guard lock(mutex_);
    auto found = entries_.find(tile);
    if (found == entries_.end()) {
      const auto last_use = [](const auto& entry) { return entry.second.last_use; };
      if (entries_.size() == kMaxPrimitives)
        entries_.erase(std::ranges::min_element(entries_, {}, last_use));
      found = entries_.emplace(tile, Entry{Primitive::Make(tile), 0}).first;
    }
    found->second.last_use = ++uses_;
    return found->second.primitive;
  }

  mutable std::mutex mutex_;
  mutable std::map<ConvolutionTile, Entry> entries_;
  mutable uint64_t uses_ = 0;
};

}  // namespace

std::unique_ptr<LoadedKernel> LoadWithOneDnn(const Kernel& kernel) {
  return kernel.routine == Routine::kConvolution ? std::make_unique<ConvolutionKernel>() : nullptr;
}

}  // namespace limber::kernels::cpu

#else

namespace limber::kernels::cpu {

std::unique_ptr<LoadedKernel> LoadWithOneDnn(const Kernel& /*kernel*/) { return nullptr; }

}  // namespace limber::kernels::cpu

#endif
