#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "bindings/cpp/carried_state.h"
#include "bindings/cpp/internals.h"
#include "bindings/cpp/random_keys.h"
#include "bindings/cpp/tensors.h"
#include "limber/limber.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"
#include "vm/nan_check.h"

namespace limber {
namespace {

constexpr int kMaxThreads = 1024;

std::string NamesOf(const std::vector<Port>& ports) {
  const auto name = [](std::string* out, const Port& port) { *out += Quoted(port.name); };
  return absl::StrJoin(ports, ", ", name);
}

// The parts of a session that cannot be made before its stream.
class Machine {
 public:
  // `stream` is null for the CPU. The other pointers must outlive it.
  Machine(const vm::LoadedProgram& loaded, allocator::Pool* pool, kernels::ThreadTeam* threads,
          RandomKeys* keys, std::unique_ptr<kernels::Stream> stream)
      : signature_(loaded.program().signature),
        positional_(signature_.PositionalInputs()),
        keys_(*keys),
        stream_(std::move(stream)),
        interpreter_(&loaded, pool, threads, stream_.get()),
        marshaller_(&signature_, &interpreter_.heap(), &interpreter_.placement()),
        carried_(&signature_, &interpreter_.heap(), &marshaller_),
        loans_(&interpreter_.heap(), pool) {
    for (const DefaultSpec& fallback : signature_.defaults) {
      if (!signature_.IsStateInput(fallback.input))
        defaults_.emplace_back(fallback.input, TensorOf(fallback, signature_));
    }
  }

  CarriedState& carried() { return carried_; }
  Loans& loans() { return loans_; }

  // All that touches tensors goes through here. The device has finished it on return.
  absl::Status Perform(absl::FunctionRef<absl::Status()> work, void* callers_stream = nullptr) {
    if (stream_ != nullptr) stream_->Begin(callers_stream);
    absl::Status status;
    try {
      status = work();
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError("out of memory");
    }
    if (stream_ != nullptr) status.Update(stream_->End());
    return status;
  }

  absl::StatusOr<std::vector<Value>> Run(absl::Span<const Value> inputs, const RunOptions& options,
                                         const vm::RunControl& control) {
    std::vector<Value> outputs;
    absl::Status status = Perform(
        [&] {
          loans_.Settle();
          RETURN_IF_ERROR(Bind(inputs, options.overrides));
          RETURN_IF_ERROR(interpreter_.Run(records_, control));
          RETURN_IF_ERROR(Collect(options.output_device, outputs));
          const bool moves_on = !signature_.states.empty() || signature_.random_key;
          const bool is_cancelled = moves_on && control.should_stop && (*control.should_stop)(true);
          return is_cancelled ? absl::CancelledError("the run was cancelled") : absl::OkStatus();
        },
        options.cuda_stream);
    if (status.ok()) {
      carried_.Commit(records_);
      keys_.Advance();
    }
    for (const vm::Ref& record : records_) interpreter_.heap().Release(record);
    records_.clear();
    if (status.ok()) return outputs;
    carried_.RollBack();
    return status;
  }

 private:
  absl::Status Bind(int input, const Value& value) {
    ASSIGN_OR_RETURN(records_[input], marshaller_.ToRecord(value, signature_.inputs[input]));
    return absl::OkStatus();
  }

  absl::Status Bind(absl::Span<const Value> inputs, const std::map<std::string, Value>& overrides) {
    records_.resize(signature_.inputs.size());
    for (int i = 0; i < Count(positional_); ++i) RETURN_IF_ERROR(Bind(positional_[i], inputs[i]));
    for (const auto& [input, fallback] : defaults_) {
      const auto given = overrides.find(signature_.inputs[input].name);
      RETURN_IF_ERROR(Bind(input, given == overrides.end() ? fallback : given->second));
    }
    if (signature_.random_key) RETURN_IF_ERROR(Bind(*signature_.random_key, keys_.Peek()));
    return carried_.Lend(records_);
  }

  absl::Status Collect(Device device, std::vector<Value>& outputs) {
    outputs.reserve(records_.size());
    for (int i = 0; i < Count(records_); ++i) {
      if (signature_.IsStateOutput(i)) continue;
      ASSIGN_OR_RETURN(Value output, marshaller_.FromRecord(records_[i], signature_.outputs[i].spec,
                                                            device, &loans_));
      outputs.push_back(std::move(output));
    }
    return carried_.Prepare(records_);
  }

  const Signature& signature_;
  const std::vector<int> positional_;
  std::vector<std::pair<int, Value>> defaults_;
  RandomKeys& keys_;
  std::unique_ptr<kernels::Stream> stream_;
  vm::Interpreter interpreter_;
  Marshaller marshaller_;
  CarriedState carried_;
  Loans loans_;
  std::vector<vm::Ref> records_;  // The inputs of a run, and then its outputs.
};

}  // namespace

struct Session::State {
  State(std::shared_ptr<const Executable::State> shared, const SessionOptions& options,
        allocator::PoolOptions pool_options)
      : executable(std::move(shared)),
        recursion_limit(options.recursion_limit),
        keys(options.seed),
        pool(pool_options),
        num_threads(options.threads > 0 ? std::min(options.threads, kMaxThreads)
                                        : kernels::AvailableCores()),
        threads(num_threads) {}

  // Making a stream can fail, so it is left to the first call that can say so.
  absl::Status Start() {
    if (machine) return absl::OkStatus();
    const vm::LoadedProgram& loaded = *executable->loaded;
    std::unique_ptr<kernels::Stream> stream;
    if (loaded.device() != nullptr) {
      ASSIGN_OR_RETURN(stream, loaded.device()->NewStream(&pool));
    }
    machine.emplace(loaded, &pool, num_threads > 1 ? &threads : nullptr, &keys, std::move(stream));
    return absl::OkStatus();
  }

  std::shared_ptr<const Executable::State> executable;
  int64_t recursion_limit;
  RandomKeys keys;
  allocator::Pool pool;
  int num_threads;
  kernels::ThreadTeam threads;
  std::optional<Machine> machine;
  vm::Observer* observer = nullptr;
  bool may_fork = true;
  bool may_use_regions = true;
  std::function<bool(bool)> should_stop;
};

Session::Session(const Executable& executable, const SessionOptions& options)
    : Session(Internals::NewSession(executable, options, {.limit = options.memory_limit})) {}
Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

absl::StatusOr<std::vector<Value>> Session::Run(absl::Span<const Value> inputs,
                                                const RunOptions& options) {
  const std::vector<Port>& ports = state_->executable->inputs;
  const vm::LoadedProgram& loaded = *state_->executable->loaded;
  if (inputs.size() != ports.size()) {
    return Invalid("the model takes ", Plural(ports.size(), "input"), " (", NamesOf(ports),
                   "), but was given ", inputs.size());
  }
  const std::vector<Port>& defaults = state_->executable->defaults;
  for (const auto& [name, value] : options.overrides) {
    if (std::ranges::find(defaults, name, &Port::name) != defaults.end()) continue;
    RETURN_IF_ERROR(CheckIsNoWeight(loaded.program().signature, name));
    return Invalid("the model has no default ", Quoted(name), " to override; it has ",
                   defaults.empty() ? "none" : NamesOf(defaults));
  }
  if (loaded.device() != nullptr && options.check_nan)
    return Unsupported("NaNs are traced only on the CPU\n  hint: compile with --target cpu");
  if (loaded.device() == nullptr && options.output_device != Device::kCpu)
    return Invalid("outputs cannot stay on a GPU, because the model is compiled for the CPU");
  if (loaded.device() == nullptr && options.cuda_stream != nullptr)
    return Invalid("a CUDA stream is of no use, because the model is compiled for the CPU");
  RETURN_IF_ERROR(state_->Start());
  const absl::Cleanup dismiss = [&] { state_->threads.Dismiss(); };
  vm::NanCheck nan_check(loaded.program());
  return state_->machine->Run(
      inputs, options,
      {options.deadline, options.cancelled, state_->should_stop ? &state_->should_stop : nullptr,
       state_->recursion_limit, options.check_nan ? &nan_check : state_->observer, state_->may_fork,
       state_->may_use_regions});
}

void Session::SetSeed(uint64_t seed) { state_->keys = RandomKeys(seed); }

void Session::ResetState() {
  if (state_->machine) state_->machine->loans().Settle();
  if (state_->machine) state_->machine->carried().Reset();
}

absl::StatusOr<std::vector<Value>> Session::GetState() {
  RETURN_IF_ERROR(state_->Start());
  std::vector<Value> values;
  RETURN_IF_ERROR(state_->machine->Perform([&] {
    ASSIGN_OR_RETURN(values, state_->machine->carried().Get());
    return absl::OkStatus();
  }));
  return values;
}

absl::Status Session::SetState(absl::Span<const Value> values) {
  RETURN_IF_ERROR(state_->Start());
  return state_->machine->Perform([&] { return state_->machine->carried().Set(values); });
}

Session Internals::NewSession(const Executable& executable, const SessionOptions& options,
                              allocator::PoolOptions pool) {
  return Session(std::make_unique<Session::State>(executable.state_, options, pool));
}

const allocator::Pool& Internals::PoolOf(const Session& session) { return session.state_->pool; }

void Internals::Observe(Session& session, vm::Observer* observer) {
  session.state_->observer = observer;
}

void Internals::ForbidForks(Session& session) { session.state_->may_fork = false; }

void Internals::ForbidRegions(Session& session) { session.state_->may_use_regions = false; }

void Internals::CancelWhen(Session& session, std::function<bool(bool)> should_stop) {
  session.state_->should_stop = std::move(should_stop);
}

}  // namespace limber
