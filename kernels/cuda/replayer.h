#ifndef LIMBER_KERNELS_CUDA_REPLAYER_H_
#define LIMBER_KERNELS_CUDA_REPLAYER_H_

#include <functional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/types/span.h"
#include "kernels/cuda/api.h"

namespace limber::kernels::cuda {

// Holds launches back until something has to follow them. A run of them that has come before, with
// the same sizes and addresses, then goes to the device as one CUDA graph. The context must be
// current for each call.
class Replayer {
 public:
  // Queues itself on the stream that it is given.
  using Work = std::function<absl::Status(StreamHandle)>;

  explicit Replayer(const Driver& driver) : driver_(driver) {}

  // Work with equal keys does the same.
  void Add(absl::Span<const int64_t> key, Work work);
  // Whether the device should be given what there is.
  bool is_full() const;
  absl::Status Flush(StreamHandle stream);
  void Discard();

  // Must be the last call.
  absl::Status Release();

 private:
  absl::Status Queue(StreamHandle stream) const;
  absl::StatusOr<GraphExecHandle> Capture();

  const Driver& driver_;
  std::vector<Work> pending_;
  std::vector<int64_t> key_;
  absl::flat_hash_set<size_t> seen_;  // The hashes of keys.
  absl::flat_hash_map<std::vector<int64_t>, GraphExecHandle> graphs_;
  // It does not wait for the default stream, so a capture cannot upset other threads that use that.
  StreamHandle capturing_ = nullptr;
};

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_REPLAYER_H_
