#include "bindings/python/session.h"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <bit>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "bindings/cpp/internals.h"
#include "bindings/python/gil.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

// Puts arguments in the order of `specs`. A missing optional is None.
std::vector<Value> Bind(Reader& reader, const char* noun, const std::vector<NamedSpec>& specs,
                        const nb::tuple& positional, const nb::dict& named) {
  const auto refuse = [&](const auto&... why) {
    const auto quote = [](std::string* out, const NamedSpec& spec) { *out += Quoted(spec.name); };
    Raise(Invalid(why..., "; the model takes ",
                  specs.empty() ? "none" : absl::StrJoin(specs, ", ", quote)));
  };
  if (positional.size() > specs.size()) refuse("there are ", Plural(positional.size(), noun));
  std::vector<nb::handle> objects(specs.size());
  for (size_t i = 0; i < positional.size(); ++i) objects[i] = positional[i];
  for (const auto [key, object] : named) {
    const std::string name = TextOf(key);
    const size_t index = std::ranges::find(specs, name, &NamedSpec::name) - specs.begin();
    if (index == specs.size()) refuse("there is no ", noun, " ", Quoted(name));
    if (objects[index].is_valid()) refuse(noun, " ", Quoted(name), " is given twice");
    objects[index] = object;
  }
  std::vector<Value> values;
  values.reserve(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    if (!objects[i].is_valid() && specs[i].spec.kind != ValueKind::kOptional)
      refuse(noun, " ", Quoted(specs[i].name), " is missing");
    values.push_back(reader.Read(objects[i].is_valid() ? objects[i] : nb::none(), specs[i]));
  }
  return values;
}

nb::dict AsDict(nb::handle mapping) {
  const nb::handle type = reinterpret_cast<PyObject*>(&PyDict_Type);
  return nb::borrow<nb::dict>(nb::isinstance<nb::dict>(mapping) ? nb::borrow(mapping)
                                                                : type(mapping));
}

std::vector<NamedSpec> StatesOf(const Signature& whole) {
  std::vector<NamedSpec> states;
  for (const StateSpec& state : whole.states) states.push_back(whole.inputs[state.input]);
  return states;
}

}  // namespace

bool SignalWatch::HandlerRaised(bool must_look) {
  if (!is_main_ || (!must_look && CoarseNanoseconds() < next_look_)) return false;
  const nb::gil_scoped_acquire acquire;
  next_look_ = CoarseNanoseconds() + kSignalIntervalNs;
  return PyErr_CheckSignals() != 0;
}

PySession::PySession(const Executable& model, const SessionOptions& options)
    : model_(model),
      signature_(Internals::SignatureOf(model)),
      whole_(Internals::ProgramOf(model).signature),
      defaults_(NamedInputsOf(whole_)),
      session_(model, options) {
  Internals::CancelWhen(
      session_, [this](bool is_last_chance) { return signals_.HandlerRaised(is_last_chance); });
}

nb::object PySession::Call(const nb::args& positional, const nb::kwargs& named) {
  const std::vector<Value> outputs = Execute(positional, named, {});
  if (outputs.size() == 1) return Output(outputs, 0);
  nb::list results;
  for (int i = 0; i < Count(outputs); ++i) results.append(Output(outputs, i));
  return nb::tuple(results);
}

nb::dict PySession::Run(nb::handle inputs, std::optional<double> timeout, bool check_nan,
                        bool keep_on_device, uintptr_t cuda_stream, const Flag* cancelled) {
  RunOptions options = {.cancelled = cancelled != nullptr ? &cancelled->is_set : nullptr,
                        .check_nan = check_nan,
                        .output_device = keep_on_device ? model_.device() : Device::kCpu,
                        .cuda_stream = std::bit_cast<void*>(cuda_stream)};
  if (timeout) options.deadline = DeadlineAfter(*timeout);
  return ByName(Execute(nb::tuple(), AsDict(inputs), std::move(options)));
}

nb::dict PySession::ByName(const std::vector<Value>& outputs) const {
  nb::dict results;
  for (int i = 0; i < Count(outputs); ++i)
    results[signature_.outputs[i].name.c_str()] = Output(outputs, i);
  return results;
}

template <typename Work>
std::invoke_result_t<Work> PySession::Exclusively(Work work, const RunOptions& options) {
  TakeTurn(options);
  const WithoutGil release;
  const absl::Cleanup end_turn = [&] { EndTurn(); };
  return work();
}

void PySession::SetSeed(uint64_t seed) {
  Exclusively([&] { session_.SetSeed(seed); });
}

void PySession::ResetState() {
  Exclusively([&] { session_.ResetState(); });
}

nb::dict PySession::GetState() {
  const std::vector<Value> values = OrRaise(Exclusively([&] { return session_.GetState(); }));
  nb::dict state;
  for (int s = 0; s < Count(values); ++s) {
    const auto& [name, spec] = whole_.inputs[whole_.states[s].input];
    state[name.c_str()] = ToPython(values[s], spec, signature_);
  }
  return state;
}

void PySession::SetState(nb::handle state) {
  const nb::dict named = AsDict(state);
  if (named.empty()) return ResetState();
  Reader reader = NewReader();
  const std::vector<Value> values = Bind(reader, "state", StatesOf(whole_), nb::tuple(), named);
  const absl::Status status = Exclusively([&] { return session_.SetState(values); });
  if (!status.ok()) Raise(status);
}

limber::Call PySession::Book(const Booker& booker, Reader& reader, nb::handle inputs,
                             std::optional<double> timeout) {
  limber::Call call = {&session_};
  if (timeout) call.options.deadline = DeadlineAfter(*timeout);
  call.inputs = ReadInputs(reader, nb::tuple(), AsDict(inputs), call.options);
  for (int others = bookings_; others > 0 && booked_by_ == &booker;) {
    if (bookings_.compare_exchange_weak(others, others + 1)) return call;
  }
  TakeTurn(call.options, booker.drain);
  booked_by_ = &booker;
  booking_thread_ = booker.thread;
  ++bookings_;
  EndTurn();
  return call;
}

bool PySession::TryTurn(std::chrono::nanoseconds patience) {
  if (!(patience.count() == 0 ? mutex_.try_lock() : mutex_.try_lock_for(patience))) return false;
  if (bookings_ == 0) return true;
  mutex_.unlock();
  std::this_thread::sleep_for(patience / 100);
  return false;
}

void PySession::TakeTurn(const RunOptions& options, absl::FunctionRef<void()> before_waiting) {
  const uint64_t thread = PyThread_get_thread_ident();
  const bool is_own = user_ == thread || (bookings_ > 0 && booking_thread_ == thread);
  if (is_own && generation_ == ForkGeneration())
    Raise(Invalid("a signal handler cannot use the session that it interrupted"));
  const auto gets_turn = [&] { return TryTurn(std::chrono::nanoseconds(kSignalIntervalNs)); };
  const bool is_free = TryTurn({});
  if (!is_free) before_waiting();
  while (!is_free && !InBackground(gets_turn)) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (generation_ != ForkGeneration()) {
      Raise(
          Invalid("another thread was using the session when this process was forked\n  hint: "
                  "make a new limber.Session in the child"));
    }
    if (options.deadline && vm::Clock::now() > *options.deadline)
      Raise(absl::DeadlineExceededError("other threads kept the session until the deadline"));
  }
  user_ = thread;
  generation_ = ForkGeneration();
}

void PySession::EndTurn() {
  user_ = 0;
  mutex_.unlock();
}

std::vector<Value> PySession::ReadInputs(Reader& reader, const nb::tuple& positional,
                                         const nb::dict& named, RunOptions& options) const {
  if (defaults_.empty() && whole_.weights.empty())
    return Bind(reader, "input", signature_.inputs, positional, named);
  nb::dict rest;
  for (const auto [key, object] : named) {
    const std::string name = TextOf(key);
    const auto input = std::ranges::find(defaults_, name, &NamedSpec::name);
    if (input != defaults_.end()) {
      options.overrides.emplace(name, reader.Read(object, *input));
    } else if (const absl::Status status = CheckIsNoWeight(whole_, name); !status.ok()) {
      Raise(status);
    } else {
      rest[key] = object;
    }
  }
  return Bind(reader, "input", signature_.inputs, positional, rest);
}

std::vector<Value> PySession::Execute(const nb::tuple& positional, const nb::dict& named,
                                      RunOptions options) {
  Reader reader = NewReader();
  const std::vector<Value> inputs = ReadInputs(reader, positional, named, options);
  absl::StatusOr<std::vector<Value>> outputs = Exclusively(
      [&] {
        signals_ = SignalWatch();
        return session_.Run(inputs, options);
      },
      options);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return OrRaise(std::move(outputs));
}

nb::object PySession::Output(const std::vector<Value>& outputs, int index) const {
  return ToPython(outputs[index], signature_.outputs[index].spec, signature_);
}

void DefineSessionMethods(nb::module_& module, nb::class_<PySession> session) {
  nb::class_<Flag>(module, "Flag")
      .def(nb::init())
      .def_prop_rw(
          "is_set", [](const Flag& self) { return self.is_set.load(); },
          [](Flag& self, bool is_set) { self.is_set = is_set; });
  session.def("__call__", &PySession::Call)
      .def("run", &PySession::Run, "inputs"_a, nb::kw_only(), "timeout"_a = nb::none(),
           "check_nan"_a = false, "keep_on_device"_a = false, "cuda_stream"_a = 0,
           "cancelled"_a = nb::none())
      .def("set_seed", &PySession::SetSeed, "seed"_a)
      .def("reset_state", &PySession::ResetState)
      .def("get_state", &PySession::GetState)
      .def("set_state", &PySession::SetState, "state"_a);
}

}  // namespace limber::python
