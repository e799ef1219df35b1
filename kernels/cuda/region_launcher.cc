#include "kernels/cuda/region_launcher.h"

#include <algorithm>
#include <bit>

#include "kernels/cuda/region_layout.h"
#include "support/arithmetic.h"
#include "support/bytes.h"
#include "support/status.h"

namespace limber::kernels::cuda {
namespace {

// A stretch ends after so many stages, so that the host sees its deadline. That is some tens of
// milliseconds, beside which starting again costs nothing.
constexpr int64_t kStagesInStretch = 1 << 14;
constexpr int64_t kMaxStateBytes = 32 << 10;
constexpr int64_t kArenaBytesForBlock = 256 << 10;
constexpr int kMaxStages = 96;
// Shared memory that is not dynamic: the kernel's own, with room for its alignment.
constexpr int kStaticSharedBytes = 1024;
// The count of arrivals has a cache line to itself.
constexpr int64_t kArrivalsBytes = 128;

class RegionLauncher : public LoadedRegion {
 public:
  RegionLauncher(const Region& region, Function entry, int blocks, int64_t max_shared_bytes)
      : region_(region), entry_(std::move(entry)), blocks_(blocks) {
    for (const Step& step : region.steps) {
      if (step.kind == Step::Kind::kKernel) PlaceWeights(step, max_shared_bytes);
    }
  }

  int shared_bytes() const { return static_cast<int>(shared_bytes_); }

  int64_t usual_arena_bytes() const override { return blocks_ * kArenaBytesForBlock; }

  int Run(const RegionFrame& frame) const override {
    auto& stream = static_cast<CudaStream&>(*frame.stretch->stream);
    const int64_t state_bytes = layout_.commands;
    std::vector<int64_t> words((kArrivalsBytes + state_bytes) / 8);
    char* state = reinterpret_cast<char*>(words.data()) + kArrivalsBytes;
    Pack(frame, state);

    const int64_t bytes = kArrivalsBytes + 2 * state_bytes;
    char* arrivals = stream.pool().Allocate(bytes);
    if (arrivals == nullptr) return frame.stretch->first_step;
    const char* first_state = arrivals + kArrivalsBytes;
    const char* last_state = first_state + state_bytes;
    stream.Upload(arrivals, state - kArrivalsBytes, kArrivalsBytes + state_bytes);
    if (stream.LaunchTogether(entry_, blocks_, kRegionThreads, shared_bytes(),
                              {Argument(arrivals), Argument(first_state), Argument(last_state)}))
      stream.Download(state, last_state, state_bytes);
    stream.pool().Free(arrivals, bytes);
    return stream.status().ok() ? Unpack(state, frame) : kRegionHalted;
  }

 private:
  // A product with several row variables is that of a whole chunk of steps, which runs seldom.
  void PlaceWeights(const Step& step, int64_t max_shared_bytes) {
    const Kernel& kernel = *region_.calls[step.target];
    const auto is_constant = [&](const Product& product) {
      return region_.tensors[step.tensors[product.rhs.buffer]].constant.has_value();
    };
    const int64_t columns = CeilDivide(
        std::max<int64_t>(kernel.routine ? 0 : kernel.extents[kernel.rank - 1].value, 0), blocks_);
    const int64_t bytes = CheckedProduct({columns, KeptColumnBytes(kernel)}).value_or(INT64_MAX);
    if (bytes == 0 || bytes > max_shared_bytes - shared_bytes_ || kernel.rank > 2 ||
        !std::ranges::all_of(kernel.products, is_constant))
      return;
    kept_weights_[step.target] = -std::exchange(shared_bytes_, shared_bytes_ + bytes);
  }

  void Pack(const RegionFrame& frame, char* state) const {
    const DeviceStretch& stretch = *frame.stretch;
    new (state) RegionHeader{.step = stretch.first_step,
                             .budget = kStagesInStretch,
                             .arena = stretch.arena,
                             .arena_bytes = stretch.arena_bytes};
    CopyBytes(state + layout_.integers, frame.integers, 8 * region_.integers.size());
    CopyBytes(state + layout_.kept_weights, kept_weights_.data(), 8 * kept_weights_.size());
    for (int m = 0; m < stretch.num_memories; ++m)
      new (state + OffsetOfMemory(m)) DeviceMemory{frame.memories[m]};
    for (size_t r = 0; r < region_.tensors.size(); ++r) {
      RegionTensor tensor = frame.tensors[r];
      if (tensor.memory != nullptr)
        tensor.memory =
            std::bit_cast<RegionMemory*>(OffsetOfMemory(tensor.memory - frame.memories));
      new (state + layout_.tensors + r * sizeof tensor) RegionTensor(tensor);
    }
  }

  int Unpack(const char* state, const RegionFrame& frame) const {
    const auto header = LoadUnaligned<RegionHeader>(state);
    DeviceStretch& stretch = *frame.stretch;
    stretch.iterations = header.iterations;
    if (header.arena_bytes_wanted > 0)
      stretch.arena_bytes_wanted = header.arena - stretch.arena + header.arena_bytes_wanted;
    CopyBytes(frame.integers, state + layout_.integers, 8 * region_.integers.size());
    for (int m = 0; m < stretch.num_memories; ++m)
      frame.memories[m] = LoadUnaligned<RegionMemory>(state + OffsetOfMemory(m));
    for (size_t r = 0; r < region_.tensors.size(); ++r) {
      RegionTensor& tensor = frame.tensors[r];
      tensor = LoadUnaligned<RegionTensor>(state + layout_.tensors + r * sizeof tensor);
      if (tensor.memory == nullptr) continue;
      const int64_t offset = std::bit_cast<int64_t>(tensor.memory) - layout_.memories;
      tensor.memory = frame.memories + offset / int64_t{sizeof(DeviceMemory)};
    }
    return static_cast<int>(header.step);
  }

  int64_t OffsetOfMemory(int64_t number) const {
    return layout_.memories + number * int64_t{sizeof(DeviceMemory)};
  }

  const Region& region_;
  const Function entry_;
  const int blocks_;
  const RegionLayout layout_{region_};
  int64_t shared_bytes_ = layout_.weights;
  std::vector<int64_t> kept_weights_ = std::vector<int64_t>(region_.calls.size());
};

}  // namespace

bool SuitsDevice(const Region& region) {
  const RegionLayout layout(region);
  // The host is faster at integers alone.
  return !layout.stages.empty() && Count(layout.stages) <= kMaxStages &&
         layout.weights <= kMaxStateBytes;
}

// One block for each multiprocessor: more would only make the barrier slower.
absl::StatusOr<std::unique_ptr<LoadedRegion>> MakeRegionLauncher(const Context& context,
                                                                 const Region& region,
                                                                 Function entry) {
  ASSIGN_OR_RETURN(const int is_cooperative, context.Attribute(kDeviceLaunchesCooperatively));
  ASSIGN_OR_RETURN(const int blocks, context.Attribute(kDeviceMultiprocessors));
  ASSIGN_OR_RETURN(const int max_shared_bytes, context.Attribute(kDeviceMaxSharedBytes));
  if (is_cooperative == 0) return nullptr;
  FunctionHandle function = entry.handle;
  auto launcher = std::make_unique<RegionLauncher>(region, std::move(entry), blocks,
                                                   max_shared_bytes - kStaticSharedBytes);
  int resident = 0;
  RETURN_IF_ERROR(context.While([&] {
    const Driver& driver = context.driver();
    RETURN_IF_ERROR(LIMBER_CALL(driver, cuFuncSetAttribute, function,
                                kFunctionMaxDynamicSharedBytes, launcher->shared_bytes()));
    return LIMBER_CALL(driver, cuOccupancyMaxActiveBlocksPerMultiprocessor, &resident, function,
                       kRegionThreads, launcher->shared_bytes());
  }));
  if (resident == 0) return nullptr;
  return launcher;
}

}  // namespace limber::kernels::cuda
