#include "kernels/thread_team.h"

#include <chrono>
#include <utility>

namespace limber::kernels {
namespace {

using Clock = std::chrono::steady_clock;

// From the end of one run to the end of the next. A worker stays awake between such runs.
constexpr std::chrono::microseconds kQuickSuccession(60);

}  // namespace

void ThreadTeam::Borrow(int threads) {
  if (lender_ == nullptr) (lender_ = &ThreadPool::OfProcess())->Arrive();
  lender_->Lend(threads, workers_);
}

void ThreadTeam::TimeRoundTrip(int threads) {
  // In microseconds. A worker that takes longer is asleep or has no core, and may be near or far.
  constexpr double kLongestTrip = 2.5;
  const absl::Span<Worker* const> others = absl::MakeConstSpan(workers_).first(threads - 1);
  const Clock::time_point start = Clock::now();
  for (Worker* worker : others) worker->Post({[](const void*, int) {}}, 0);
  bool have_answered = false;
  double trip = 0;
  while (!have_answered && trip < kLongestTrip) {
    have_answered = std::ranges::all_of(others, &Worker::is_idle);
    trip = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  }
  if (have_answered) return meeting_.Record(trip);
  for (Worker* worker : others) {
    if (!worker->Recall()) worker->Await([] {});
  }
}

void ThreadTeam::Dismiss() {
  if (lender_ != nullptr) std::exchange(lender_, nullptr)->Leave(workers_);
  workers_.erase(workers_.begin(), workers_.end());
  was_worth_waking_ = is_worth_waking();
  if (microseconds_of_run_ == 0) return;
  const Clock::time_point now = Clock::now();
  if (now - std::exchange(dismissed_at_, now) > kQuickSuccession) microseconds_of_run_ = 0;
}

void ThreadTeam::RunJob(int parts, const Worker::Job& job,
                        absl::FunctionRef<void()> while_waiting) {
  for (int part = 1; part < parts; ++part) workers_[part - 1]->Post(job, part);
  job.call(job.task, 0);
  for (int part = 1; part < parts; ++part) {
    if (workers_[part - 1]->Recall()) job.call(job.task, part);
  }
  for (int part = 1; part < parts; ++part) workers_[part - 1]->Await(while_waiting);
}

void ThreadTeam::RunHalves(absl::FunctionRef<void(int, ThreadTeam*)> task,
                           absl::FunctionRef<void()> while_waiting) {
  if (Muster(most_) == 1) {
    for (const int half : {0, 1}) task(half, nullptr);
    return;
  }
  // The first worker leads the second half.
  const absl::Span<Worker* const> others = absl::MakeConstSpan(workers_).subspan(1);
  const size_t with_caller = (others.size() + 1) / 2;
  ThreadTeam halves[] = {ThreadTeam(others.first(with_caller)),
                         ThreadTeam(others.subspan(with_caller))};
  Run(2, [&](int half) { task(half, halves[half].OrNull()); }, while_waiting);
}

}  // namespace limber::kernels
