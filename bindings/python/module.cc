// The extension behind limber.Executable and limber.Session. limber/_native.pyi documents it.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <ctime>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "bindings/cpp/internals.h"
#include "bindings/python/gil.h"
#include "bindings/python/values.h"
#include "support/arithmetic.h"
#include "support/forks.h"
#include "support/status.h"
#include "support/text.h"
#include "vm/format/file.h"

namespace limber::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

constexpr int64_t kSignalIntervalNs = 20'000'000;

// Only this thread runs Python's signal handlers.
uint64_t main_thread = 0;

int64_t CoarseNanoseconds() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

template <typename Work>
auto InBackground(Work work) {
  const WithoutGil release;
  return work();
}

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

// Threads that share one take turns.
class PySession {
 public:
  PySession(const Executable& model, const SessionOptions& options)
      : model_(model),
        signature_(Internals::SignatureOf(model)),
        whole_(Internals::ProgramOf(model).signature),
        defaults_(NamedInputsOf(whole_)),
        session_(model, options) {
    for (const StateSpec& state : whole_.states) states_.push_back(whole_.inputs[state.input]);
    Internals::CancelWhen(session_,
                          [this](bool is_last_chance) { return HandlerRaised(is_last_chance); });
  }

  nb::object Call(const nb::args& positional, const nb::kwargs& named) {
    const std::vector<Value> outputs = Execute(positional, named, {});
    if (outputs.size() == 1) return Output(outputs, 0);
    nb::list results;
    for (int i = 0; i < Count(outputs); ++i) results.append(Output(outputs, i));
    return nb::tuple(results);
  }

  nb::dict Run(nb::handle inputs, std::optional<double> timeout, bool check_nan,
               bool keep_on_device, uintptr_t cuda_stream) {
    RunOptions options = {.check_nan = check_nan,
                          .output_device = keep_on_device ? model_.device() : Device::kCpu,
                          .cuda_stream = std::bit_cast<void*>(cuda_stream)};
    if (timeout) options.deadline = DeadlineAfter(*timeout);
    const std::vector<Value> outputs = Execute(nb::tuple(), AsDict(inputs), std::move(options));
    nb::dict results;
    for (int i = 0; i < Count(outputs); ++i)
      results[signature_.outputs[i].name.c_str()] = Output(outputs, i);
    return results;
  }

  void SetSeed(uint64_t seed) {
    Exclusively([&] { session_.SetSeed(seed); });
  }

  void ResetState() {
    Exclusively([&] { session_.ResetState(); });
  }

  nb::dict GetState() {
    const std::vector<Value> values = OrRaise(Exclusively([&] { return session_.GetState(); }));
    nb::dict state;
    for (int s = 0; s < Count(values); ++s)
      state[states_[s].name.c_str()] = ToPython(values[s], states_[s].spec, signature_);
    return state;
  }

  void SetState(nb::handle state) {
    const nb::dict named = AsDict(state);
    if (named.empty()) return ResetState();
    Reader reader(signature_);
    const std::vector<Value> values = Bind(reader, "state", states_, nb::tuple(), named);
    const absl::Status status = Exclusively([&] { return session_.SetState(values); });
    if (!status.ok()) Raise(status);
  }

 private:
  static nb::dict AsDict(nb::handle mapping) {
    const nb::handle type = reinterpret_cast<PyObject*>(&PyDict_Type);
    return nb::borrow<nb::dict>(nb::isinstance<nb::dict>(mapping) ? nb::borrow(mapping)
                                                                  : type(mapping));
  }

  // Waits for this thread's turn in a way that Ctrl-C and the deadline can end.
  void TakeTurn(const RunOptions& options) {
    const uint64_t thread = PyThread_get_thread_ident();
    if (user_ == thread && generation_ == ForkGeneration())
      Raise(Invalid("a signal handler cannot use the session that it interrupted"));
    const auto waits = [&] {
      return !mutex_.try_lock_for(std::chrono::nanoseconds(kSignalIntervalNs));
    };
    while (!mutex_.try_lock() && InBackground(waits)) {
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

  template <typename Work>
  std::invoke_result_t<Work> Exclusively(Work work, const RunOptions& options = {}) {
    TakeTurn(options);
    const WithoutGil release;
    const absl::Cleanup end_turn = [&] {
      user_ = 0;
      mutex_.unlock();
    };
    return work();
  }

  // Reads the arguments that replace defaults, and gives the others.
  nb::dict TakeOverrides(Reader& reader, const nb::dict& named, RunOptions& options) const {
    if (defaults_.empty() && whole_.weights.empty()) return named;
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
    return rest;
  }

  std::vector<Value> Execute(const nb::tuple& positional, const nb::dict& named,
                             RunOptions options) {
    Reader reader(signature_);
    const std::vector<Value> inputs =
        Bind(reader, "input", signature_.inputs, positional, TakeOverrides(reader, named, options));
    absl::StatusOr<std::vector<Value>> outputs = Exclusively(
        [&] {
          next_signal_check_ = CoarseNanoseconds() + kSignalIntervalNs;
          return session_.Run(inputs, options);
        },
        options);
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return OrRaise(std::move(outputs));
  }

  nb::object Output(const std::vector<Value>& outputs, int index) const {
    return ToPython(outputs[index], signature_.outputs[index].spec, signature_);
  }

  // Now and then, lets Python handle signals. KeyboardInterrupt is then pending.
  bool HandlerRaised(bool is_last_chance) {
    if (user_ != main_thread || (!is_last_chance && CoarseNanoseconds() < next_signal_check_))
      return false;
    const nb::gil_scoped_acquire acquire;
    next_signal_check_ = CoarseNanoseconds() + kSignalIntervalNs;
    return PyErr_CheckSignals() != 0;
  }

  const Executable model_;
  const Signature& signature_;
  const Signature& whole_;
  const std::vector<NamedSpec> defaults_;
  std::vector<NamedSpec> states_;
  std::timed_mutex mutex_;
  std::atomic<uint64_t> user_ = 0;     // The thread that holds the mutex.
  int generation_ = ForkGeneration();  // Of the process that last took it. The GIL guards this.
  Session session_;
  int64_t next_signal_check_ = 0;
};

struct PyExecutable {
  explicit PyExecutable(const Executable& loaded) : model(loaded), own_session(loaded, {}) {}

  Executable model;
  PySession own_session;
};

absl::StatusOr<Executable> LoadBytes(absl::string_view content) {
  absl::StatusOr<vm::Program> program = vm::ParseProgram(Bytes::CopyOf(content));
  RETURN_IF_ERROR(Prefixed("the pickled executable ", program.status()));
  return Internals::Load(*std::move(program));
}

nb::tuple PortsOf(const std::vector<Port>& ports) {
  nb::list result;
  for (const Port& port : ports) {
    const nb::object type = port.type ? nb::str(NameOf(*port.type)) : nb::none();
    const nb::object shape = port.shape ? nb::tuple(nb::cast(*port.shape)) : nb::none();
    result.append(PythonPart("Port")("name"_a = port.name, "description"_a = port.description,
                                     "dtype"_a = type, "shape"_a = shape));
  }
  return nb::tuple(result);
}

void DefineSession(nb::module_& module) {
  nb::class_<PySession>(module, "Session")
      .def(
          "__init__",
          [](PySession* self, const PyExecutable& executable, int threads,
             std::optional<size_t> memory_limit, int64_t recursion_limit,
             std::optional<uint64_t> seed) {
            new (self) PySession(executable.model,
                                 {threads, memory_limit.value_or(SIZE_MAX), recursion_limit, seed});
          },
          "executable"_a, nb::kw_only(), "threads"_a = 0, "memory_limit"_a = nb::none(),
          "recursion_limit"_a = SessionOptions().recursion_limit, "seed"_a = nb::none())
      .def("__call__", &PySession::Call)
      .def("run", &PySession::Run, "inputs"_a, nb::kw_only(), "timeout"_a = nb::none(),
           "check_nan"_a = false, "keep_on_device"_a = false, "cuda_stream"_a = 0)
      .def("set_seed", &PySession::SetSeed, "seed"_a)
      .def("reset_state", &PySession::ResetState)
      .def("get_state", &PySession::GetState)
      .def("set_state", &PySession::SetState, "state"_a);
}

void DefineExecutable(nb::module_& module) {
  nb::class_<PyExecutable>(module, "Executable")
      .def_prop_ro("inputs", [](const PyExecutable& self) { return PortsOf(self.model.inputs()); })
      .def_prop_ro("outputs",
                   [](const PyExecutable& self) { return PortsOf(self.model.outputs()); })
      .def_prop_ro("states", [](const PyExecutable& self) { return PortsOf(self.model.states()); })
      .def_prop_ro("defaults",
                   [](const PyExecutable& self) { return PortsOf(self.model.defaults()); })
      .def_prop_ro("device",
                   [](const PyExecutable& self) {
                     return self.model.device() == Device::kCpu ? "cpu" : "cuda";
                   })
      .def("__call__",
           [](PyExecutable& self, const nb::args& positional, const nb::kwargs& named) {
             if (!self.model.states().empty())
               Raise(Invalid(
                   "the model has state\n  hint: call a limber.Session(model), which carries it"));
             return self.own_session.Call(positional, named);
           })
      .def(
          "save",
          [](const PyExecutable& self, const std::filesystem::path& path) {
            const absl::Status status = InBackground(
                [&] { return vm::SaveProgram(Internals::ProgramOf(self.model), path); });
            if (!status.ok()) Raise(status);
          },
          "path"_a)
      .def("__getstate__",
           [](const PyExecutable& self) {
             const Bytes file = vm::SerializeProgram(Internals::ProgramOf(self.model));
             return nb::bytes(file.data(), file.size());
           })
      .def("__setstate__", [](PyExecutable* self, const nb::bytes& file) {
        const absl::string_view content(file.c_str(), file.size());
        new (self) PyExecutable(OrRaise(InBackground([&] { return LoadBytes(content); })));
      });
  module.def(
      "load",
      [](const std::filesystem::path& path) {
        return std::make_unique<PyExecutable>(
            OrRaise(InBackground([&] { return Executable::Load(path); })));
      },
      "path"_a);
}

}  // namespace

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  nb::set_leak_warnings(false);
  main_thread =
      nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  module.attr("__version__") = LIMBER_VERSION;
  DefineExecutable(module);
  DefineSession(module);
}

}  // namespace limber::python
