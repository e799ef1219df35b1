#include "limber/together.h"

#include <algorithm>

#include "bindings/cpp/call_server.h"
#include "support/status.h"

namespace limber {

std::vector<CallResult> RunTogether(absl::Span<const Call> calls, const TogetherOptions& options) {
  std::vector<CallResult> results(calls.size());
  if (const absl::Status status = CheckOptions(options); !status.ok()) {
    std::ranges::fill(results, status);
    return results;
  }
  CallQueue queue(options);
  for (size_t c = 0; c < calls.size(); ++c)
    queue.Add({calls[c], [&results, c](CallResult result) { results[c] = std::move(result); }});
  while (!queue.empty()) queue.Turn();
  return results;
}

struct Batcher::State : CallServer {
  using CallServer::CallServer;
};

Batcher::Batcher(const TogetherOptions& options, int capacity)
    : state_(std::make_unique<State>(options, capacity)) {}

Batcher::~Batcher() {
  if (state_->is_inherited()) std::ignore = state_.release();
}

absl::StatusOr<std::future<CallResult>> Batcher::Submit(Call call) {
  const auto promise = std::make_shared<std::promise<CallResult>>();
  std::future<CallResult> future = promise->get_future();
  RETURN_IF_ERROR(state_->Submit(
      {std::move(call), [promise](CallResult result) { promise->set_value(std::move(result)); }}));
  return future;
}

}  // namespace limber
