#ifndef LIMBER_BINDINGS_PYTHON_SESSION_H_
#define LIMBER_BINDINGS_PYTHON_SESSION_H_

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "bindings/python/values.h"
#include "limber/together.h"
#include "support/coarse_clock.h"
#include "support/forks.h"

namespace limber::python {

inline constexpr int64_t kSignalIntervalNs = 20'000'000;

// Lets Python handle signals during work that has released the GIL.
class SignalWatch {
 public:
  // Only this thread runs Python's signal handlers.
  static inline uint64_t main_thread = 0;

  // Looks only now and then, unless it must. If a handler has raised, its exception is pending.
  bool HandlerRaised(bool must_look);

 private:
  bool is_main_ = PyThread_get_thread_ident() == main_thread;
  int64_t next_look_ = CoarseNanoseconds() + kSignalIntervalNs;
};

// Any thread may set it, to cancel the runs that were given it.
struct Flag {
  std::atomic<bool> is_set = false;
};

// A queue of calls, which has their sessions until they end.
struct Booker {
  // If one thread both books the calls and runs them: that one, and how it runs those so far. It
  // must not wait for a session while it holds others.
  uint64_t thread = 0;
  std::function<void()> drain = [] {};
};

// Threads that share one take turns. All but EndBooking need the GIL.
class PySession {
 public:
  PySession(const Executable& model, const SessionOptions& options);

  nb::object Call(const nb::args& positional, const nb::kwargs& named);
  nb::dict Run(nb::handle inputs, std::optional<double> timeout, bool check_nan,
               bool keep_on_device, uintptr_t cuda_stream, const Flag* cancelled);
  void SetSeed(uint64_t seed);
  void ResetState();
  nb::dict GetState();
  void SetState(nb::handle state);

  Reader NewReader() const { return Reader(signature_); }
  // A call that refers to what the reader holds. Until its booking ends, only other calls for the
  // same booker can have the session.
  limber::Call Book(const Booker& booker, Reader& reader, nb::handle inputs,
                    std::optional<double> timeout);
  void EndBooking() { --bookings_; }
  nb::dict ByName(const std::vector<Value>& outputs) const;

 private:
  // Waits for this thread's turn in a way that Ctrl-C and the deadline can end.
  void TakeTurn(const RunOptions& options, absl::FunctionRef<void()> before_waiting = [] {});
  bool TryTurn(std::chrono::nanoseconds patience);
  void EndTurn();
  template <typename Work>
  std::invoke_result_t<Work> Exclusively(Work work, const RunOptions& options = {});

  // Gives the inputs, and puts the arguments that replace defaults in the options.
  std::vector<Value> ReadInputs(Reader& reader, const nb::tuple& positional, const nb::dict& named,
                                RunOptions& options) const;
  std::vector<Value> Execute(const nb::tuple& positional, const nb::dict& named,
                             RunOptions options);
  nb::object Output(const std::vector<Value>& outputs, int index) const;

  const Executable model_;
  const Signature& signature_;
  const Signature& whole_;
  const std::vector<NamedSpec> defaults_;
  std::timed_mutex mutex_;
  std::atomic<uint64_t> user_ = 0;     // The thread that holds the mutex.
  int generation_ = ForkGeneration();  // Of the process that last took it. The GIL guards this.
  std::atomic<int> bookings_ = 0;      // It leaves 0 only in a turn.
  const Booker* booked_by_ = nullptr;
  uint64_t booking_thread_ = 0;
  Session session_;
  SignalWatch signals_;
};

// These add the module's classes and functions.
void DefineSessionMethods(nb::module_& module, nb::class_<PySession> session);
void DefineTogether(nb::module_& module);

}  // namespace limber::python

#endif  // LIMBER_BINDINGS_PYTHON_SESSION_H_
