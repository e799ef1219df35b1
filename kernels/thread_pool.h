#ifndef LIMBER_KERNELS_THREAD_POOL_H_
#define LIMBER_KERNELS_THREAD_POOL_H_

#include <atomic>
#include <memory>
#include <thread>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "support/arithmetic.h"

namespace limber::kernels {

// The cores that this process may use, given its affinity and its container's quota.
int AvailableCores();

// Runs the parts of one kernel side by side. Part i goes to thread i every time, so within a loop
// each thread keeps its own slice of the weights in its cache. Workers spin between the kernels of
// a run and sleep when it is over. One thread at a time may call Run.
class ThreadPool {
 public:
  // The calling thread counts as one. Workers start when they are first needed.
  explicit ThreadPool(int threads) : size_(threads) {}
  ~ThreadPool();

  int size() const { return size_; }

  // Calls task(0), ..., task(parts - 1) and waits for them. `parts` is at most size().
  // The calling thread calls `while_waiting` now and then, once its own parts are done.
  // A copy of the task is in the cache line that starts a worker, so what it captures by value
  // arrives at no further cost.
  template <typename Task>
  void Run(int parts, const Task& task, absl::FunctionRef<void()> while_waiting = [] {}) {
    static_assert(std::is_trivially_copyable_v<Task> && sizeof task <= sizeof(Job::task));
    Job job = {[](const void* copy, int part) { (*static_cast<const Task*>(copy))(part); }};
    new (job.task) Task(task);
    RunJob(parts, job, while_waiting);
  }

  // Calls task(0, ...) and task(1, ...) side by side, and lends each half of the threads, or null
  // if that is just its own.
  void RunHalves(absl::FunctionRef<void(int, ThreadPool*)> task,
                 absl::FunctionRef<void()> while_waiting);

 private:
  enum class State : int { kIdle, kPosted, kRunning, kQuit };

  struct Job {
    void (*call)(const void* task, int part) = nullptr;
    alignas(8) char task[48] = {};
  };

  struct Worker {
    alignas(64) std::atomic<State> state = State::kIdle;
    int part = 0;
    Job job;
    // Apart, since it is seldom written, and so stays in the caller's cache. Only an int has a
    // futex of its own.
    alignas(64) std::atomic<int> is_asleep = 0;
    std::thread thread;
  };
  using Team = absl::Span<const std::unique_ptr<Worker>>;

  // Borrows its workers.
  explicit ThreadPool(Team team) : size_(Count(team) + 1), team_(team), is_lent_(true) {}

  // Forgets the workers if they were left behind by a fork.
  void DropWorkersOfParent();
  // As many as the system allows.
  void StartWorkers(int count);
  void RunJob(int parts, const Job& job, absl::FunctionRef<void()> while_waiting);
  static void Wake(Worker& worker);
  static void Work(Worker& worker);

  int size_;
  int generation_ = 0;  // The forks that led to the process that has the workers.
  std::vector<std::unique_ptr<Worker>> workers_;
  Team team_;  // Those, or the ones that it was lent.
  bool is_lent_ = false;
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_THREAD_POOL_H_
