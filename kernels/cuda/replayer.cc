#include "kernels/cuda/replayer.h"

#include "absl/cleanup/cleanup.h"
#include "absl/hash/hash.h"
#include "support/status.h"

namespace limber::kernels::cuda {
namespace {

// Fewer launches take no longer than a graph's, and more would keep the device waiting.
constexpr size_t kLeastInGraph = 6;
constexpr size_t kMostInGraph = 256;
// None is ever dropped, since making one costs as much as a few runs without it.
constexpr size_t kMaxGraphs = 64;
constexpr size_t kMaxSeen = 4096;

}  // namespace

void Replayer::Add(absl::Span<const int64_t> key, Work work) {
  key_.push_back(std::ssize(key));
  key_.insert(key_.end(), key.begin(), key.end());
  pending_.push_back(std::move(work));
}

bool Replayer::is_full() const { return pending_.size() >= kMostInGraph; }

void Replayer::Discard() {
  pending_.clear();
  key_.clear();
}

absl::Status Replayer::Flush(StreamHandle stream) {
  const absl::Cleanup discard = [&] { Discard(); };
  if (pending_.size() < kLeastInGraph) return Queue(stream);
  auto graph = graphs_.find(key_);
  if (graph == graphs_.end()) {
    if (seen_.size() == kMaxSeen) seen_.clear();
    if (graphs_.size() == kMaxGraphs || seen_.insert(absl::HashOf(key_)).second)
      return Queue(stream);
    ASSIGN_OR_RETURN(GraphExecHandle captured, Capture());
    graph = graphs_.emplace(key_, captured).first;
  }
  return LIMBER_CALL(driver_, cuGraphLaunch, graph->second, stream);
}

absl::Status Replayer::Queue(StreamHandle stream) const {
  for (const Work& work : pending_) RETURN_IF_ERROR(work(stream));
  return absl::OkStatus();
}

absl::StatusOr<GraphExecHandle> Replayer::Capture() {
  if (capturing_ == nullptr)
    RETURN_IF_ERROR(LIMBER_CALL(driver_, cuStreamCreate, &capturing_, kStreamNonBlocking));
  RETURN_IF_ERROR(LIMBER_CALL(driver_, cuStreamBeginCapture_v2, capturing_, kCaptureRelaxed));
  absl::Status status = Queue(capturing_);
  GraphHandle graph = nullptr;
  GraphExecHandle executable = nullptr;
  status.Update(LIMBER_CALL(driver_, cuStreamEndCapture, capturing_, &graph));
  if (status.ok())
    status = LIMBER_CALL(driver_, cuGraphInstantiateWithFlags, &executable, graph, 0);
  if (graph != nullptr) status.Update(LIMBER_CALL(driver_, cuGraphDestroy, graph));
  RETURN_IF_ERROR(status);
  return executable;
}

absl::Status Replayer::Release() {
  absl::Status status;
  for (const auto& [key, graph] : graphs_)
    status.Update(LIMBER_CALL(driver_, cuGraphExecDestroy, graph));
  if (capturing_ != nullptr) status.Update(LIMBER_CALL(driver_, cuStreamDestroy_v2, capturing_));
  return status;
}

}  // namespace limber::kernels::cuda
