#ifndef LIMBER_KERNELS_THREAD_POOL_H_
#define LIMBER_KERNELS_THREAD_POOL_H_

#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "kernels/cores.h"

namespace limber::kernels {

// A thread that runs one job at a time, for whoever has borrowed it. It spins while the next may be
// near, and else sleeps. It lasts as long as the process.
class Worker {
 public:
  struct Job {
    void (*call)(const void* task, int part) = nullptr;
    alignas(8) char task[48] = {};
  };

  void Post(const Job& job, int part);
  // Takes the job back if it has not started, because the worker is asleep or has no core.
  bool Recall();
  // Calls `while_waiting` now and then until the job has ended.
  void Await(absl::FunctionRef<void()> while_waiting) const;
  // Whether it has no job, neither running nor waiting to.
  bool is_idle() const { return state_.load(std::memory_order_acquire) == State::kIdle; }

 private:
  friend class ThreadPool;
  enum class State : int { kIdle, kPosted, kRunning };

  [[noreturn]] void Work();

  alignas(64) std::atomic<State> state_ = State::kIdle;
  int part_ = 0;
  Job job_;
  // Apart, since they are seldom written, and so stay in the borrower's cache. Only an int has a
  // futex of its own.
  alignas(64) std::atomic<int> is_asleep_ = 0;
  std::atomic<bool> is_lent_ = false;
};

using Workers = absl::InlinedVector<Worker*, 4>;

// The workers of the process. They start when they are first borrowed, and no more are lent than
// leave a core for each borrower. Safe to use from several threads at once.
class ThreadPool {
 public:
  // The child of a fork has a new one.
  static ThreadPool& OfProcess();

  // A borrower counts as busy from its arrival until it leaves, and gives back its workers.
  void Arrive() { ++busy_; }
  void Leave(absl::Span<Worker* const> workers);
  // Adds workers until they and the borrower are `threads`, or none are free. One that asks for
  // more threads than there are cores is taken at its word.
  void Lend(int threads, Workers& workers);

 private:
  // Adds an idle one, if the system allows it.
  bool StartWorker();

  const int cores_ = AvailableCores();
  std::atomic<int> busy_ = 0;  // Borrowers and the workers that they have.
  std::mutex mutex_;
  std::deque<Worker> workers_;
  std::vector<Worker*> idle_;
  bool can_start_more_ = true;
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_THREAD_POOL_H_
