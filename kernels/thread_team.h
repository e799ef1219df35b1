#ifndef LIMBER_KERNELS_THREAD_TEAM_H_
#define LIMBER_KERNELS_THREAD_TEAM_H_

#include <algorithm>
#include <chrono>
#include <new>
#include <type_traits>

#include "kernels/meeting_cost.h"
#include "kernels/thread_pool.h"
#include "support/arithmetic.h"

namespace limber::kernels {

// The caller and the workers that it borrows from the pool of the process, to run the parts of its
// kernels side by side. Part i goes to thread i every time, so within a loop each thread keeps its
// own slice of the weights in its cache. One thread at a time may use it.
class ThreadTeam {
 public:
  // At most this many threads, of which the caller is one, or for 0 as many as there are cores.
  explicit ThreadTeam(int threads)
      : most_(threads > 0 ? std::min(threads, kMaxThreads) : AvailableCores()) {}
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;
  ~ThreadTeam() { Dismiss(); }

  // Null if it is only ever the caller.
  ThreadTeam* OrNull() { return most_ > 1 ? this : nullptr; }

  // How many threads are at hand for work that could be cut into so many shares, each of which
  // takes about so long. A run does not wake workers until it, or the one before, has had work
  // enough to repay that, and runs in quick succession count as one. No thread gets less work than
  // it costs to meet.
  int Muster(double shares, double microseconds_each) {
    if (!(shares >= 2)) return 1;
    microseconds_of_run_ += shares * microseconds_each;
    const int wanted = static_cast<int>(std::min<double>(shares, most_));
    if (size() < wanted && (was_worth_waking_ || is_worth_waking())) Borrow(wanted);
    const int threads = std::min(wanted, size());
    const double work = shares * microseconds_each;
    if (threads == 1 || work >= threads * MeetingCost::kMost) return threads;
    if (meeting_.IsDueAfter(work)) TimeRoundTrip(threads);
    return meeting_.Repaid(threads, work);
  }
  // For shares that are long.
  int Muster(int shares) { return Muster(shares, kMicrosecondsWorthWaking); }

  // Ends a run, and gives the workers back.
  void Dismiss();

  // Calls task(0), ..., task(parts - 1) and waits for them. `parts` is at most what Muster gave.
  // The calling thread calls `while_waiting` now and then, once its own parts are done.
  // A copy of the task is in the cache line that starts a worker, so what it captures by value
  // arrives at no further cost.
  template <typename Task>
  void Run(int parts, const Task& task, absl::FunctionRef<void()> while_waiting = [] {}) {
    static_assert(std::is_trivially_copyable_v<Task> && sizeof task <= sizeof(Worker::Job::task));
    Worker::Job job = {[](const void* copy, int part) { (*static_cast<const Task*>(copy))(part); }};
    new (job.task) Task(task);
    RunJob(parts, job, while_waiting);
  }

  // Calls task(0, ...) and task(1, ...) side by side, and lends each half of the threads, or null
  // if that is just its own.
  void RunHalves(absl::FunctionRef<void(int, ThreadTeam*)> task,
                 absl::FunctionRef<void()> while_waiting);

 private:
  static constexpr int kMaxThreads = 1024;
  // Waking a worker takes tens of microseconds, and it then spins for as long after the run.
  static constexpr double kMicrosecondsWorthWaking = 50;

  // A part of another team.
  explicit ThreadTeam(absl::Span<Worker* const> workers)
      : most_(Count(workers) + 1), workers_(workers.begin(), workers.end()) {}

  int size() const { return Count(workers_) + 1; }
  bool is_worth_waking() const { return microseconds_of_run_ >= kMicrosecondsWorthWaking; }
  void Borrow(int threads);
  void TimeRoundTrip(int threads);
  void RunJob(int parts, const Worker::Job& job, absl::FunctionRef<void()> while_waiting);

  const int most_;
  Workers workers_;
  ThreadPool* lender_ = nullptr;
  double microseconds_of_run_ = 0;  // Of the work that could be shared.
  bool was_worth_waking_ = false;
  std::chrono::steady_clock::time_point dismissed_at_;
  MeetingCost meeting_;
};

// As ThreadTeam::Muster, for a team that may be null.
inline int Muster(ThreadTeam* team, double shares, double microseconds_each) {
  return team == nullptr ? 1 : team->Muster(shares, microseconds_each);
}

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_THREAD_TEAM_H_
