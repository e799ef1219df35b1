#include "bindings/cpp/call_server.h"

#include <utility>

#include "support/status.h"
#include "support/text.h"

namespace limber {

CallServer::~CallServer() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  has_news_.notify_one();
  if (thread_.joinable()) thread_.join();
}

absl::Status CallServer::Check() const {
  RETURN_IF_ERROR(CheckOptions(options_));
  if (capacity_ < 1)
    return Invalid("a batcher needs room for a call, but its capacity is ", capacity_);
  if (is_inherited())
    return Invalid("the batcher was made before a fork\n  hint: make a new one in the child");
  return absl::OkStatus();
}

absl::Status CallServer::Submit(Job job) {
  RETURN_IF_ERROR(Check());
  // Whoever hears that a call has ended finds room for another.
  job.finish = [this, finish = std::move(job.finish)](CallResult result) {
    --num_unfinished_;
    finish(std::move(result));
  };
  std::unique_lock lock(mutex_);
  if (num_unfinished_ >= capacity_)
    return absl::ResourceExhaustedError("the batcher is full, with " + Plural(capacity_, "call"));
  try {
    if (!thread_.joinable()) thread_ = std::thread(&CallServer::Serve, this);
  } catch (const std::system_error& error) {
    return absl::UnavailableError(
        absl::StrCat("cannot start the batcher's thread: ", error.what()));
  }
  arrivals_.push_back(std::move(job));
  ++num_unfinished_;
  has_arrivals_ = true;
  lock.unlock();
  has_news_.notify_one();
  return absl::OkStatus();
}

bool CallServer::Receive(CallQueue& queue) {
  if (!queue.empty() && !has_arrivals_.load(std::memory_order_relaxed)) return true;
  std::unique_lock lock(mutex_);
  has_news_.wait(lock, [&] { return !arrivals_.empty() || is_closing_; });
  std::vector<Job> arrivals = std::exchange(arrivals_, {});
  has_arrivals_ = false;
  lock.unlock();
  for (Job& job : arrivals) queue.Add(std::move(job));
  return !arrivals.empty();
}

void CallServer::Serve() {
  CallQueue queue(options_, vm::Scheduler::Aim::kFairness);
  for (int64_t tick = 0; Receive(queue);) {
    queue.Turn();
    if (const int64_t now = CoarseNanoseconds(); std::exchange(tick, now) != now)
      queue.DropAbandoned();
  }
}

}  // namespace limber
