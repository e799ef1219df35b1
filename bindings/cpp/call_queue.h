#ifndef LIMBER_BINDINGS_CPP_CALL_QUEUE_H_
#define LIMBER_BINDINGS_CPP_CALL_QUEUE_H_

#include <deque>
#include <functional>
#include <list>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "limber/together.h"
#include "vm/scheduler.h"

namespace limber {

inline constexpr int kMostTogether = 1024;
absl::Status CheckOptions(const TogetherOptions& options);

struct Job {
  Call call;
  // Hears how it ended, on the thread of the queue and outside any task.
  std::function<void(CallResult)> finish;
  // If set, it is asked as Internals::CancelWhen says.
  std::function<bool(bool is_last_chance)> should_stop = {};
};

// Starts calls on a scheduler as there is room, and those of one session one after another. One
// thread may use it, and must take turns until it is empty.
class CallQueue {
 public:
  // The options must be valid.
  explicit CallQueue(const TogetherOptions& options,
                     vm::Scheduler::Aim aim = vm::Scheduler::Aim::kThroughput)
      : most_running_(options.together), scheduler_(options.threads, aim) {}

  bool empty() const { return by_session_.empty(); }
  void Add(Job job);
  void Turn();
  // Ends the calls that have been cancelled or have timed out before they could start.
  void DropAbandoned();

 private:
  // The calls of one session. The first is running, or the session is among the startable.
  struct Line {
    std::list<Job> jobs;
    bool is_running = false;
    CallResult result;
  };

  void Start(Session* session);
  void Finish(Session* session);

  const int most_running_;
  vm::Scheduler scheduler_;
  absl::node_hash_map<Session*, Line> by_session_;
  std::deque<Session*> startable_;
  std::vector<Session*> ended_;
};

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_CALL_QUEUE_H_
