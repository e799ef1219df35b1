#include "kernels/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "support/arithmetic.h"

namespace limber::kernels {
namespace {

// Longer than the serial stretches within a run.
constexpr std::chrono::microseconds kSpinWhileLent(1000);
// Longer than the gap between the runs of a caller that has nothing else to do.
constexpr std::chrono::microseconds kSpinWhileFree(60);
constexpr int kSpinsBetweenChecks = 256;

void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void Worker::Post(const Job& job, int part) {
  job_ = job;
  part_ = part;
  // No fence, which would wait for the line. A worker that falls asleep just now misses this job.
  state_.store(State::kPosted, std::memory_order_release);
  if (is_asleep_ == 0) return;
  is_asleep_ = 0;
  is_asleep_.notify_one();
}

bool Worker::Recall() {
  State posted = State::kPosted;
  return state_.load(std::memory_order_relaxed) == posted &&
         state_.compare_exchange_strong(posted, State::kIdle);
}

void Worker::Await(absl::FunctionRef<void()> while_waiting) const {
  for (int64_t spins = 1; state_.load(std::memory_order_acquire) == State::kRunning; ++spins) {
    Relax();
    if (spins % (kSpinsBetweenChecks * 16) != 0) continue;
    while_waiting();
    std::this_thread::yield();
  }
}

void Worker::Work() {
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_job;
  Clock::time_point last_lent;
  for (int64_t spins = 1;; ++spins) {
    State state = state_.load(std::memory_order_acquire);
    if (state == State::kPosted && state_.compare_exchange_strong(state, State::kRunning)) {
      job_.call(job_.task, part_);
      state_.store(State::kIdle, std::memory_order_release);
      spins = 0;
      continue;
    }
    Relax();
    if (spins % kSpinsBetweenChecks != 0) continue;
    const Clock::time_point now = Clock::now();
    if (spins == kSpinsBetweenChecks) last_job = last_lent = now;
    if (is_lent_.load(std::memory_order_relaxed)) last_lent = now;
    if (now - last_job <= kSpinWhileLent && now - last_lent <= kSpinWhileFree) continue;
    is_asleep_ = 1;
    if (state_ == State::kIdle) is_asleep_.wait(1);
    is_asleep_ = 0;
    spins = 0;
  }
}

ThreadPool& ThreadPool::OfProcess() {
  // A child has none of its parent's threads, and may find its lock taken, so it leaks that pool.
  static ThreadPool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
    return new ThreadPool;
  }();
  return *pool;
}

// The last to be lent comes back first, so a borrower gets its workers in the same order each time.
void ThreadPool::Leave(absl::Span<Worker* const> workers) {
  if (!workers.empty()) {
    const std::scoped_lock lock(mutex_);
    for (Worker* worker : workers) worker->is_lent_.store(false, std::memory_order_relaxed);
    idle_.insert(idle_.end(), workers.rbegin(), workers.rend());
  }
  busy_ -= Count(workers) + 1;
}

void ThreadPool::Lend(int threads, Workers& workers) {
  const auto may_lend = [&] {
    return Count(workers) + 1 < threads &&
           busy_.load(std::memory_order_relaxed) < std::max(cores_, threads);
  };
  if (!may_lend()) return;
  workers.reserve(threads - 1);
  const std::scoped_lock lock(mutex_);
  while (may_lend() && (!idle_.empty() || StartWorker())) {
    workers.push_back(idle_.back());
    idle_.pop_back();
    workers.back()->is_lent_.store(true, std::memory_order_relaxed);
    ++busy_;
  }
}

bool ThreadPool::StartWorker() {
  if (!can_start_more_) return false;
  try {
    idle_.reserve(workers_.size() + 1);
    std::thread(&Worker::Work, &workers_.emplace_back()).detach();
    idle_.push_back(&workers_.back());
  } catch (const std::exception&) {
    can_start_more_ = false;
  }
  return can_start_more_;
}

}  // namespace limber::kernels
