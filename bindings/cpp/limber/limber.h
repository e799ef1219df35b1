// Limber's inference API.
//
//   absl::StatusOr<limber::Executable> model = limber::Executable::Load("model.vmexe");
//   limber::Session session(*model);
//   auto outputs = session.Run({limber::Tensor::Borrow(ids, {1, n})});

#ifndef LIMBER_LIMBER_H_
#define LIMBER_LIMBER_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "limber/value.h"

namespace limber {

// One input or output of a model.
struct Port {
  std::string name;
  // For people: "int64[batch, seq]", "list<float32[?, 3]>".
  std::string description;
  // For a tensor. A size that varies is -1, and a rank that does leaves the shape empty.
  std::optional<ElementType> type;
  std::optional<std::vector<int64_t>> shape;
};

// A compiled model, ready to run at any shape. It is immutable, cheap to copy, and safe to share
// between threads. Its file must not be written in place while it is loaded.
class Executable {
 public:
  static absl::StatusOr<Executable> Load(const std::string& path);
  // Compiles nothing, but runs the library that `vmcompile --native` made for this very file, which
  // must be trusted. Code for another file, release or CPU fails with kFailedPrecondition. The lite
  // runtime loads only in this way.
  static absl::StatusOr<Executable> Load(const std::string& path, const std::string& native_code);

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  // The tensors that each session carries from run to run. They are not among the other two.
  const std::vector<Port>& states() const;
  // The inputs for which the model has values of its own. They are not among inputs().
  const std::vector<Port>& defaults() const;

  Device device() const;

 private:
  friend class Session;
  friend struct Internals;
  struct State;
  explicit Executable(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

struct SessionOptions {
  // The most that a run uses. 0 is all the cores that the process may use, as far as they are free.
  int threads = 0;
  // On the working memory of a run, in bytes. Weights, inputs and returned outputs do not count.
  size_t memory_limit = SIZE_MAX;
  // On nested calls, apart from tail calls.
  int64_t recursion_limit = 10'000'000;
  // Fixes the sequence of random values that the runs draw. Without it, they are unpredictable,
  // except for those of ops that have a seed in the model.
  std::optional<uint64_t> seed = {};
};

struct RunOptions {
  // The run fails with kDeadlineExceeded soon after this, between iterations or kernels.
  std::optional<std::chrono::steady_clock::time_point> deadline = {};
  // It fails with kCancelled once this is true. Another thread or a signal handler may set it.
  const std::atomic<bool>* cancelled = nullptr;
  // It fails at the first NaN, naming the node that made it. Slow.
  bool check_nan = false;
  // Where to put the outputs of a model that is compiled for CUDA.
  Device output_device = Device::kCpu;
  // Values for any of the executable's defaults(), by name, for this run only.
  std::map<std::string, Value> overrides = {};
  // A cudaStream_t of the model's GPU. The run then follows the work that is queued there, in place
  // of that on the legacy default stream. It has still ended when the call returns.
  void* cuda_stream = nullptr;
};

// The deadline that is this far ahead, for up to thirty years.
inline std::chrono::steady_clock::time_point DeadlineAfter(double seconds) {
  const std::chrono::duration<double> time(seconds > 0 ? std::min(seconds, 1e9) : 0);
  return std::chrono::steady_clock::now() +
         std::chrono::duration_cast<std::chrono::nanoseconds>(time);
}

// One stream of runs of an executable: its state, its random values and its limits. A run borrows
// its threads and its memory, so an idle session costs little more than its state. One thread may
// use it at a time. It stays usable after any failure.
class Session {
 public:
  explicit Session(const Executable& executable, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  // Takes a value for each of the executable's inputs(), in order, and reads tensors in place.
  // Gives one for each of its outputs(), which own their memory.
  absl::StatusOr<std::vector<Value>> Run(absl::Span<const Value> inputs,
                                         const RunOptions& options = {});

  // Starts the sequence of random values for this seed, as SessionOptions does. Each run that
  // succeeds moves it on, and nothing else does.
  void SetSeed(uint64_t seed);

  // A run that succeeds moves the state on, and one that fails leaves it as it was. It starts as
  // the model's default, or else as zeros. A size that varies is then 0 if the model concatenates
  // along it, and else that of an input's axis with the same name, or 1.
  void ResetState();
  // A copy of each of the executable's states(), or none at the start.
  absl::StatusOr<std::vector<Value>> GetState();
  // Takes what GetState gave, and copies it.
  absl::Status SetState(absl::Span<const Value> values);

 private:
  friend struct Internals;
  struct State;
  explicit Session(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace limber

#endif  // LIMBER_LIMBER_H_
