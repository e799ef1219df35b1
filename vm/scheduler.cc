#include "vm/scheduler.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace limber::vm {
namespace {

// One product in so many is the oldest. The crowd must be faster than that, to catch up with it.
constexpr int64_t kFairShare = 3;
// For throughput, those who wait need only get to look at their deadlines.
constexpr int64_t kPatience = 32;
constexpr int64_t kPatientShare = 8;

constexpr std::chrono::microseconds kGrace(200);

// None is benched among so few, who just fill a tile, or for so little memory.
constexpr int kLeastPlayers = 6;
constexpr size_t kCachedBytes = 8 << 20;
// One comes off the bench this often, which is long against fetching its memory.
constexpr int64_t kRotationNs = 16'000'000;

bool HaveSameWeights(const kernels::Kernel& kernel, const kernels::Launch& a,
                     const kernels::Launch& b) {
  return std::ranges::all_of(kernel.products, [&](const kernels::Product& product) {
    const kernels::Matrix& rhs = product.rhs;
    return a.buffers[rhs.buffer] == b.buffers[rhs.buffer] &&
           rhs.offset.Resolve(a.parameters) == rhs.offset.Resolve(b.parameters);
  });
}

}  // namespace

absl::Status Scheduler::Add(std::function<void()> body) {
  for (auto* list : {&ready_, &paused_}) list->reserve(std::bit_ceil(tasks_.size() + 1));
  std::list<Task> added(1);
  added.front().fiber = Fiber::Create(std::move(body));
  if (added.front().fiber == nullptr) return absl::ResourceExhaustedError("out of memory");
  ready_.push_back(added.begin());
  tasks_.splice(aim_ == Aim::kFairness ? tasks_.begin() : tasks_.end(), added);
  PickPlayers();
  return absl::OkStatus();
}

void Scheduler::Turn() {
  // The second starts those that replace any that ended in the first. More could go on for ever.
  if (!ready_.empty() && ++resumptions_ <= 2) return ResumeReady();
  resumptions_ = 0;
  // One that was paused has left the others until this tick, which is about as long as it took.
  const int64_t now = CoarseNanoseconds();
  if (std::exchange(tick_, now) != now || (queues_.empty() && ready_.empty())) {
    PickPlayers();
    ready_.insert(ready_.end(), paused_.begin(), paused_.end());
    paused_.clear();
  }
  if (!queues_.empty()) Serve(ChooseQueue());
}

void Scheduler::PickPlayers() {
  if (aim_ == Aim::kFairness && !tasks_.empty() && tick_ - rotated_at_ >= kRotationNs) {
    rotated_at_ = tick_;
    tasks_.splice(tasks_.begin(), tasks_, std::prev(tasks_.end()));
  }
  int place = 0;
  size_t bytes = 0;
  for (Task& task : tasks_) {
    bytes += task.appetite.own;
    task.is_benched =
        ++place > kLeastPlayers && bytes > std::max(task.appetite.weights, kCachedBytes);
  }
}

void Scheduler::ResumeReady() {
  for (const TaskHandle task : ready_) {
    if (task->is_benched && !task->has_started) {
      paused_.push_back(task);
      continue;
    }
    task->has_started = true;
    running_ = task;
    running_since_ = CoarseNanoseconds();
    overdue_at_.reset();
    if (!task->fiber->Resume()) tasks_.erase(task);
  }
  ready_.clear();
  if (tasks_.empty()) threads_.Dismiss();
}

bool Scheduler::PauseIfDue() {
  if (!running_->is_benched) {
    // A tick may come just after a task has resumed, so it only starts the exact clock.
    const auto now = std::chrono::steady_clock::now();
    if (!overdue_at_) overdue_at_ = now + kGrace;
    if (now < *overdue_at_) return false;
    tick_ = CoarseNanoseconds();
    PickPlayers();
  }
  paused_.push_back(running_);
  running_->fiber->Suspend();
  return running_->is_benched;
}

kernels::Outcome Scheduler::Run(const kernels::Kernel& kernel, const kernels::LoadedKernel& code,
                                const kernels::Launch& launch) {
  const int64_t rows = code.RowsToShare(launch);
  if (rows == 0) return code.Run(launch);
  auto queue = std::ranges::find_if(queues_, [&](const Queue& other) {
    return other.code == &code && HaveSameWeights(kernel, launch, *other.shares[0].launch);
  });
  const bool is_first = queue == queues_.end();
  if (is_first && spare_queues_.empty()) spare_queues_.emplace_back();
  if (is_first) queue = spare_queues_.begin();
  // Nothing may throw once the task is in a queue.
  queue->tasks.reserve(ready_.capacity());
  queue->shares.reserve(ready_.capacity());
  if (is_first) {
    queues_.splice(queues_.end(), spare_queues_, queue);
    queue->code = &code;
    queue->since = products_;
  }
  queue->tasks.push_back(running_);
  queue->shares.push_back({&launch, rows});
  running_->fiber->Suspend();
  return running_->outcome;
}

Scheduler::QueueHandle Scheduler::ChooseQueue() {
  const int64_t waited = ++products_ - queues_.front().since;
  if (aim_ == Aim::kFairness ? products_ % kFairShare == 0
                             : products_ % kPatientShare == 0 && waited > kPatience)
    return queues_.begin();
  return std::ranges::max_element(queues_, {}, [](const Queue& q) { return q.tasks.size(); });
}

void Scheduler::Serve(QueueHandle queue) {
  try {
    queue->code->RunTogether(absl::MakeSpan(queue->shares));
  } catch (const std::bad_alloc&) {
    for (kernels::Share& share : queue->shares) share.outcome = kernels::Outcome::kOutOfMemory;
  }
  for (int t = 0; t < Count(queue->tasks); ++t) queue->tasks[t]->outcome = queue->shares[t].outcome;
  ready_.insert(ready_.end(), queue->tasks.begin(), queue->tasks.end());
  queue->tasks.clear();
  queue->shares.clear();
  spare_queues_.splice(spare_queues_.begin(), queues_, queue);
}

}  // namespace limber::vm
