#ifndef LIMBER_BINDINGS_CPP_CALL_SERVER_H_
#define LIMBER_BINDINGS_CPP_CALL_SERVER_H_

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "bindings/cpp/call_queue.h"
#include "support/forks.h"

namespace limber {

// A thread that runs the jobs which others hand it. It starts with the first. Safe to use from
// several threads at once.
class CallServer {
 public:
  CallServer(const TogetherOptions& options, int capacity)
      : options_(options), capacity_(capacity) {}
  CallServer(const CallServer&) = delete;
  CallServer& operator=(const CallServer&) = delete;
  // Waits for all its jobs to end. The child of a fork must leak one that it inherits instead.
  ~CallServer();

  bool is_inherited() const { return generation_ != ForkGeneration(); }
  // Whether it can take jobs at all.
  absl::Status Check() const;

  // A job that is refused is not finished. kResourceExhausted says that the server is full.
  absl::Status Submit(Job job);

 private:
  void Serve();
  // Waits for jobs if the queue has none, and gives false once no more will come.
  bool Receive(CallQueue& queue);

  const TogetherOptions options_;
  const int capacity_;
  const int generation_ = ForkGeneration();
  std::atomic<int> num_unfinished_ = 0;
  std::atomic<bool> has_arrivals_ = false;

  std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<Job> arrivals_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_CALL_SERVER_H_
