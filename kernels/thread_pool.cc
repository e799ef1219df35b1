#include "kernels/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "support/arithmetic.h"
#include "support/forks.h"

namespace limber::kernels {
namespace {

// Longer than the serial stretches within a run, and short enough not to be seen as load.
constexpr std::chrono::microseconds kSpinTime(1000);
constexpr int kSpinsBetweenChecks = 256;

void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// The cores' worth of time that the control group allows, or 0 if it has no quota.
int64_t QuotaCores() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::max<int64_t>(quota / period, 1) : 0;
}

}  // namespace

int AvailableCores() {
  cpu_set_t allowed;
  int64_t cores = std::thread::hardware_concurrency();
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  if (const int64_t quota = QuotaCores()) cores = std::min(cores, quota);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

void ThreadPool::DropWorkersOfParent() {
  if (std::exchange(generation_, ForkGeneration()) == ForkGeneration()) return;
  // Their threads can be neither joined nor destroyed here, so they are leaked.
  for (std::unique_ptr<Worker>& worker : workers_) std::ignore = worker.release();
  workers_.clear();
}

void ThreadPool::StartWorkers(int count) {
  if (is_lent_ || (count <= Count(team_) && generation_ == ForkGeneration())) return;
  DropWorkersOfParent();
  team_ = {};
  try {
    workers_.reserve(count);
    while (Count(workers_) < count) {
      auto worker = std::make_unique<Worker>();
      worker->thread = std::thread(Work, std::ref(*worker));
      workers_.push_back(std::move(worker));
    }
  } catch (const std::exception&) {
    size_ = Count(workers_) + 1;
  }
  team_ = workers_;
}

ThreadPool::~ThreadPool() {
  DropWorkersOfParent();
  for (const std::unique_ptr<Worker>& worker : workers_) {
    worker->state = State::kQuit;
    Wake(*worker);
  }
  for (const std::unique_ptr<Worker>& worker : workers_) worker->thread.join();
}

void ThreadPool::Wake(Worker& worker) {
  if (worker.is_asleep == 0) return;
  worker.is_asleep = 0;
  worker.is_asleep.notify_one();
}

void ThreadPool::Work(Worker& worker) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point bedtime;
  for (int64_t spins = 1;; ++spins) {
    State state = worker.state.load(std::memory_order_acquire);
    if (state == State::kQuit) return;
    if (state == State::kPosted && worker.state.compare_exchange_strong(state, State::kRunning)) {
      worker.job.call(worker.job.task, worker.part);
      worker.state.store(State::kIdle, std::memory_order_release);
      spins = 0;
      continue;
    }
    Relax();
    if (spins % kSpinsBetweenChecks != 0) continue;
    if (spins == kSpinsBetweenChecks) bedtime = Clock::now() + kSpinTime;
    if (Clock::now() <= bedtime) continue;
    worker.is_asleep = 1;
    if (worker.state == State::kIdle) worker.is_asleep.wait(1);
    worker.is_asleep = 0;
    spins = 0;
  }
}

void ThreadPool::RunJob(int parts, const Job& job, absl::FunctionRef<void()> while_waiting) {
  const auto task = [&](int part) { job.call(job.task, part); };
  StartWorkers(parts - 1);
  for (; parts > size_; --parts) task(parts - 1);
  for (int part = 1; part < parts; ++part) {
    Worker& worker = *team_[part - 1];
    worker.job = job;
    worker.part = part;
    // No fence, which would wait for the line. A worker that falls asleep just now misses this job.
    worker.state.store(State::kPosted, std::memory_order_release);
    Wake(worker);
  }
  task(0);
  // A worker that has not started by now is asleep or has no core: do its part for it.
  for (int part = 1; part < parts; ++part) {
    State posted = State::kPosted;
    std::atomic<State>& state = team_[part - 1]->state;
    if (state.load(std::memory_order_relaxed) == posted &&
        state.compare_exchange_strong(posted, State::kIdle))
      task(part);
  }
  for (int part = 1; part < parts; ++part) {
    for (int64_t spins = 1;
         team_[part - 1]->state.load(std::memory_order_acquire) == State::kRunning; ++spins) {
      Relax();
      if (spins % (kSpinsBetweenChecks * 16) != 0) continue;
      while_waiting();
      std::this_thread::yield();
    }
  }
}

void ThreadPool::RunHalves(absl::FunctionRef<void(int, ThreadPool*)> task,
                           absl::FunctionRef<void()> while_waiting) {
  StartWorkers(size_ - 1);
  if (team_.empty()) {
    for (const int half : {0, 1}) task(half, nullptr);
    return;
  }
  // The first worker leads the second half.
  const Team others = team_.subspan(1);
  const size_t with_caller = (others.size() + 1) / 2;
  ThreadPool halves[] = {ThreadPool(others.first(with_caller)),
                         ThreadPool(others.subspan(with_caller))};
  Run(
      2, [&](int half) { task(half, halves[half].size() > 1 ? &halves[half] : nullptr); },
      while_waiting);
}

}  // namespace limber::kernels
