// What the VM asks of a back end.

#ifndef LIMBER_KERNELS_BACKEND_H_
#define LIMBER_KERNELS_BACKEND_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "allocator/pool.h"
#include "kernels/description.h"
#include "kernels/device.h"
#include "kernels/region.h"
#include "kernels/thread_team.h"

namespace limber::kernels {

// One call of a kernel.
struct Launch {
  char* const* buffers;
  const int64_t* buffer_bytes;
  const int64_t* parameters;
  allocator::Pool* scratch;
  ThreadTeam* threads;  // May be null.
  // Alternates between the calls of one kernel by one interpreter. It never affects the results.
  bool odd_call;
  Stream* stream = nullptr;  // For a kernel on a device, whose buffers are there too.
};

enum class Outcome : uint8_t { kDone, kOutOfBounds, kOutOfMemory, kDeviceFailed };

// Fewer weights are read faster than a call could wait for others to read them with.
inline constexpr int64_t kLeastSharedWeights = 8192;

// One of several calls whose products run as one.
struct Share {
  const Launch* launch;
  int64_t rows;
  Outcome outcome = Outcome::kDone;
};

// Immutable, and safe to run from several threads at once.
class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;
  // Touches nothing unless every buffer holds all that the kernel could touch.
  virtual Outcome Run(const Launch& launch) const = 0;

  // The rows of a call that is inside its buffers, and so small a product that it would gain from
  // the company of others. Else 0.
  virtual int64_t RowsToShare(const Launch& /*launch*/) const { return 0; }
  // Runs such calls, which all have the same weights and threads.
  virtual void RunTogether(absl::Span<Share> shares) const {
    for (Share& share : shares) share.outcome = Run(*share.launch);
  }
};

struct LoadedKernels {
  std::vector<std::unique_ptr<const LoadedKernel>> kernels = {};
  // If there is a device, all tensors live on it, and each kernel says where it runs.
  std::shared_ptr<const Device> device = nullptr;
  std::vector<bool> is_on_device = {};
  // One for each region that was offered, or null if it is declined. None if all are.
  std::vector<std::unique_ptr<const LoadedRegion>> regions = {};
};

using KernelList = absl::Span<const Kernel* const>;
using RegionList = absl::Span<const Region* const>;

class Backend {
 public:
  virtual ~Backend() = default;
  // The descriptions must be verified, and must outlive the result. The regions call them.
  virtual absl::StatusOr<LoadedKernels> Load(KernelList kernels, RegionList regions) const = 0;
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_BACKEND_H_
