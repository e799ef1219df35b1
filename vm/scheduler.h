// Runs many calls on one thread, so that their products with the same weights run as one. Each call
// is a task with a stack of its own, and runs as it would alone until it comes to such a product.
//
// The product that most are waiting for goes first. A crowd that goes round a loop thus picks up
// those that stand anywhere in it, and newcomers gather until they are a crowd. Nothing is padded
// or masked, and any control flow works.
//
// Once the tasks' own memory outweighs the weights, as attention caches soon do, more company saves
// little and spoils the cache. Some are then benched.

#ifndef LIMBER_VM_SCHEDULER_H_
#define LIMBER_VM_SCHEDULER_H_

#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "support/coarse_clock.h"
#include "vm/fiber.h"

namespace limber::vm {

// What a task reads from step to step, in bytes.
struct Appetite {
  size_t own = 0;
  size_t weights = 0;
};

// One thread may use it.
class Scheduler {
 public:
  enum class Aim : uint8_t {
    // For a list that is done when all of it is. The newest are benched, and do not even start.
    kThroughput,
    // For callers who each wait for their own. They take turns on the bench, and a third of the
    // products go to those who have waited longest.
    kFairness,
  };

  // Its kernels use at most this many threads, or for 0 all the cores.
  Scheduler(int threads, Aim aim) : aim_(aim), threads_(threads) {}

  // The tasks that have not ended. All must have before it is destroyed.
  int size() const { return Count(tasks_); }
  // A task runs interpreters whose RunControl names this scheduler, and must not throw.
  absl::Status Add(std::function<void()> body);
  // Takes each task that can go on to its next product or its end, or else runs one product.
  void Turn();

  // The rest is for the task that is running.
  kernels::ThreadTeam* threads() { return threads_.OrNull(); }
  // Runs a kernel, after any wait for others that call it with the same weights.
  kernels::Outcome Run(const kernels::Kernel& kernel, const kernels::LoadedKernel& code,
                       const kernels::Launch& launch);
  // Lets the others go on if it has kept them waiting for a few milliseconds, or is benched. Gives
  // true if it still is: it should then look at its deadline, and offer again.
  bool OfferTurn(const Appetite& appetite) {
    running_->appetite = appetite;
    return (running_->is_benched || CoarseNanoseconds() != running_since_) && PauseIfDue();
  }

 private:
  struct Task {
    std::unique_ptr<Fiber> fiber;
    kernels::Outcome outcome = kernels::Outcome::kDone;  // Of the product that it waited for.
    Appetite appetite;
    bool is_benched = false;
    bool has_started = false;
  };
  using TaskHandle = std::list<Task>::iterator;

  // The tasks that wait for one product.
  struct Queue {
    const kernels::LoadedKernel* code = nullptr;
    int64_t since = 0;  // In products.
    std::vector<TaskHandle> tasks = {};
    std::vector<kernels::Share> shares = {};
  };
  using QueueHandle = std::list<Queue>::iterator;

  bool PauseIfDue();
  void PickPlayers();
  void ResumeReady();
  QueueHandle ChooseQueue();
  void Serve(QueueHandle queue);

  const Aim aim_;
  kernels::ThreadTeam threads_;
  std::list<Task> tasks_;  // Those at the front are the last to be benched.
  int64_t rotated_at_ = 0;
  TaskHandle running_;
  int64_t running_since_ = 0;  // By the coarse clock.
  std::optional<std::chrono::steady_clock::time_point> overdue_at_;
  // These two have room for all tasks.
  std::vector<TaskHandle> ready_;
  std::vector<TaskHandle> paused_;
  int resumptions_ = 0;      // Since the last product.
  int64_t tick_ = 0;         // Those that are paused wait for the next.
  std::list<Queue> queues_;  // The oldest first.
  std::list<Queue> spare_queues_;
  int64_t products_ = 0;
};

}  // namespace limber::vm

#endif  // LIMBER_VM_SCHEDULER_H_
