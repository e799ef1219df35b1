// Running many calls at once, so that each product with the model's weights serves them all. The
// calls may differ in their lengths, their branches, their states and their seeds.
//
//   std::vector<limber::Call> calls;
//   for (Stream& stream : streams) calls.push_back({&stream.session, {stream.chunk}});
//   std::vector<limber::CallResult> results = limber::RunTogether(calls);

#ifndef LIMBER_TOGETHER_H_
#define LIMBER_TOGETHER_H_

#include <future>
#include <memory>
#include <vector>

#include "limber/limber.h"

namespace limber {

// What Session::Run takes. Until the call has ended, the session and what the inputs and options
// refer to must last, and nothing but other calls that are run in the same way may use the session.
// Those run one after another, in their order.
struct Call {
  Session* session = nullptr;
  std::vector<Value> inputs = {};
  RunOptions options = {};
};

// What Session::Run gives, but for the last bits of floats. A call that fails, times out or is
// cancelled does so alone, and leaves its session's state as it was.
using CallResult = absl::StatusOr<std::vector<Value>>;

struct TogetherOptions {
  // The most calls that run at once, from 1 to 1024. Each has its own working memory.
  int together = 32;
  // The most that they use between them, whatever their sessions' options say. 0 is all the cores.
  int threads = 0;
};

// Gives a result for each call. One that ends makes room for the next.
std::vector<CallResult> RunTogether(absl::Span<const Call> calls,
                                    const TogetherOptions& options = {});

// Runs calls together as they come, on a thread of its own. A call joins those that are running,
// and waits for no others to come. Safe to use from several threads at once.
class Batcher {
 public:
  // At most `capacity` calls may be running or waiting.
  explicit Batcher(const TogetherOptions& options = {}, int capacity = 1024);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  // Waits for all its calls to end.
  ~Batcher();

  // Fails at once, with kResourceExhausted, if it is full.
  absl::StatusOr<std::future<CallResult>> Submit(Call call);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace limber

#endif  // LIMBER_TOGETHER_H_
