#include "kernels/thread_team.h"

#include <utility>

namespace limber::kernels {

void ThreadTeam::Borrow(int threads) {
  if (lender_ == nullptr) (lender_ = &ThreadPool::OfProcess())->Arrive();
  lender_->Lend(threads, workers_);
}

void ThreadTeam::Dismiss() {
  if (lender_ != nullptr) std::exchange(lender_, nullptr)->Leave(workers_);
  workers_.erase(workers_.begin(), workers_.end());
  was_worth_waking_ = is_worth_waking();
  microseconds_of_run_ = 0;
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
