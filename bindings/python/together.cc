// What limber.run_together and limber.Batcher are made of. limber/_together.py has the rest.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <list>

#include "absl/cleanup/cleanup.h"
#include "bindings/cpp/call_server.h"
#include "bindings/python/gil.h"
#include "bindings/python/session.h"
#include "support/status.h"

namespace limber::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

// Settles whether a call was cancelled in time: only one of its two methods can ever succeed.
class Ticket {
 public:
  bool Withdraw() { return Become(State::kWithdrawn); }
  bool Claim() { return Become(State::kClaimed); }
  bool ShouldStop(bool is_last_chance) {
    return is_last_chance ? !Claim() : state_.load(std::memory_order_relaxed) == State::kWithdrawn;
  }

 private:
  enum class State : uint8_t { kOpen, kWithdrawn, kClaimed };

  bool Become(State wanted) {
    State was = State::kOpen;
    return state_.compare_exchange_strong(was, wanted) || was == wanted;
  }

  std::atomic<State> state_ = State::kOpen;
};

PySession& SessionOf(nb::handle object) {
  if (!nb::isinstance<PySession>(object)) throw nb::type_error("a call needs a limber.Session");
  return nb::cast<PySession&>(object);
}

// A call that has been handed to a queue, with the objects of Python that it needs.
struct Pending {
  explicit Pending(nb::object object)
      : holder(std::move(object)), session(SessionOf(holder)), reader(session.NewReader()) {}

  // A dict of outputs, or the error.
  nb::object Outcome() const {
    if (!result.ok()) return ErrorOf(result.status());
    std::string why;
    try {
      return session.ByName(*result);
    } catch (const nb::python_error& error) {
      why = TextOf(error.value());
    } catch (const std::exception& error) {
      why = error.what();
    }
    return ErrorOf(absl::ResourceExhaustedError("cannot make arrays of the outputs: " + why));
  }
  // Needs no GIL.
  void End(CallResult ended) {
    result = std::move(ended);
    session.EndBooking();
  }

  const nb::object holder;
  PySession& session;
  Reader reader;
  CallResult result;
  nb::object future;  // In a batcher.
};

nb::list RunAll(const std::vector<std::pair<nb::object, nb::object>>& calls, int together,
                int threads, std::optional<double> timeout) {
  const TogetherOptions options = {together, threads};
  if (const absl::Status status = CheckOptions(options); !status.ok()) Raise(status);
  std::deque<Pending> pending;
  std::vector<nb::object> refusals(calls.size());
  CallQueue queue(options);
  std::atomic<bool> is_interrupted = false;
  const auto drain = [&] {
    const WithoutGil release;
    for (SignalWatch signals; !queue.empty(); queue.Turn()) {
      if (!is_interrupted && signals.HandlerRaised(false)) is_interrupted = true;
    }
  };
  // Whatever is raised, no session stays booked.
  const absl::Cleanup abandon = [&] {
    is_interrupted = true;
    if (!queue.empty()) drain();
  };
  const Booker booker = {PyThread_get_thread_ident(), [&] {
                           drain();
                           if (PyErr_Occurred() != nullptr) throw nb::python_error();
                         }};
  for (size_t c = 0; c < calls.size(); ++c) {
    Pending& entry = pending.emplace_back(calls[c].first);
    try {
      Call call = entry.session.Book(booker, entry.reader, calls[c].second, timeout);
      call.options.cancelled = &is_interrupted;
      queue.Add({std::move(call), std::bind_front(&Pending::End, &entry)});
    } catch (const nb::python_error& error) {
      if (!error.matches(PythonPart("Error"))) throw;
      refusals[c] = nb::borrow(error.value());
    }
  }
  booker.drain();
  nb::list outcomes;
  for (size_t c = 0; c < calls.size(); ++c)
    outcomes.append(refusals[c].is_valid() ? refusals[c] : pending[c].Outcome());
  return outcomes;
}

// The server's thread never takes the GIL. One of Python's own collects the calls that have ended.
class PyBatcher {
 public:
  PyBatcher(int together, int threads, int capacity)
      : server_(std::make_unique<CallServer>(TogetherOptions{together, threads}, capacity)) {
    if (const absl::Status status = server_->Check(); !status.ok()) Raise(status);
  }
  PyBatcher(const PyBatcher&) = delete;
  PyBatcher& operator=(const PyBatcher&) = delete;
  ~PyBatcher() {
    is_abandoned_ = true;
    if (!server_->is_inherited()) return;
    // They wait for threads that are not in this process.
    std::ignore = server_.release();
    std::ignore = mailbox_.release();
  }

  // The future must keep the ticket alive.
  void Submit(nb::object session, nb::handle inputs, std::optional<double> timeout, Ticket& ticket,
              nb::object future) {
    std::list<Pending> added;
    Pending& entry = added.emplace_back(std::move(session));
    entry.future = std::move(future);
    Call call = entry.session.Book(booker_, entry.reader, inputs, timeout);
    call.options.cancelled = &is_abandoned_;
    const auto end = [this, place = added.begin()](CallResult result) {
      place->End(std::move(result));
      const std::scoped_lock lock(mailbox_->mutex);
      mailbox_->ended.push_back(place);
      mailbox_->has_news.notify_one();
    };
    const absl::Status status =
        is_closed_ ? Invalid("the batcher is closed")
                   : server_->Submit(
                         {std::move(call), end, std::bind_front(&Ticket::ShouldStop, &ticket)});
    if (status.ok()) return pending_.splice(pending_.end(), added);
    entry.End(status);
    if (!absl::IsResourceExhausted(status)) Raise(status);
    PyErr_SetString(PythonPart("Busy").ptr(), std::string(status.message()).c_str());
    throw nb::python_error();
  }

  // Waits for calls to end, and gives each one's future and outcome. Nothing once it is closed and
  // has no calls.
  std::optional<nb::list> TakeEnded() {
    if (is_closed_ && pending_.empty()) return std::nullopt;
    const std::vector<Place> ended = InBackground([&] {
      std::unique_lock lock(mailbox_->mutex);
      mailbox_->has_news.wait(lock,
                              [&] { return !mailbox_->ended.empty() || mailbox_->was_closed; });
      mailbox_->was_closed = false;
      return std::exchange(mailbox_->ended, {});
    });
    nb::list results;
    for (const Place place : ended) {
      results.append(nb::make_tuple(place->future, place->Outcome()));
      pending_.erase(place);
    }
    return results;
  }

  void Close(bool abandons) {
    is_closed_ = true;
    if (server_->is_inherited()) return;
    if (abandons) is_abandoned_ = true;
    const std::scoped_lock lock(mailbox_->mutex);
    mailbox_->was_closed = true;
    mailbox_->has_news.notify_one();
  }

 private:
  using Place = std::list<Pending>::iterator;
  struct Mailbox {
    std::mutex mutex;
    std::condition_variable has_news;
    std::vector<Place> ended;
    bool was_closed = false;  // Since the last wait.
  };

  const Booker booker_;
  // The GIL guards these two.
  std::list<Pending> pending_;
  bool is_closed_ = false;
  std::atomic<bool> is_abandoned_ = false;
  std::unique_ptr<Mailbox> mailbox_ = std::make_unique<Mailbox>();
  std::unique_ptr<CallServer> server_;  // Last, so that its thread ends before the rest.
};

}  // namespace

void DefineTogether(nb::module_& module) {
  module.def("run_all", RunAll, "calls"_a, "together"_a, "threads"_a, "timeout"_a.none());
  nb::class_<Ticket>(module, "Ticket")
      .def(nb::init())
      .def("withdraw", &Ticket::Withdraw)
      .def("claim", &Ticket::Claim);
  nb::class_<PyBatcher>(module, "Server")
      .def(nb::init<int, int, int>())
      .def("submit", &PyBatcher::Submit, "session"_a, "inputs"_a, "timeout"_a.none(), "ticket"_a,
           "future"_a)
      .def("take_ended", &PyBatcher::TakeEnded)
      .def("close", &PyBatcher::Close, "abandons"_a);
}

}  // namespace limber::python
