#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "bindings/cpp/carried_state.h"
#include "bindings/cpp/internals.h"
#include "bindings/cpp/random_keys.h"
#include "bindings/cpp/workspace_shelf.h"
#include "limber/limber.h"
#include "support/forks.h"
#include "support/status.h"
#include "support/text.h"
#include "vm/nan_check.h"
#include "vm/scheduler.h"

namespace limber {
namespace {

using ExecutableState = Internals::ExecutableState;

std::string NamesOf(const std::vector<Port>& ports) {
  const auto name = [](std::string* out, const Port& port) { *out += Quoted(port.name); };
  return absl::StrJoin(ports, ", ", name);
}

absl::Status CheckCall(const ExecutableState& executable, size_t num_inputs,
                       const RunOptions& options) {
  const vm::LoadedProgram& loaded = *executable.loaded;
  if (num_inputs != executable.inputs.size()) {
    return Invalid("the model takes ", Plural(executable.inputs.size(), "input"), " (",
                   NamesOf(executable.inputs), "), but was given ", num_inputs);
  }
  const std::vector<Port>& defaults = executable.defaults;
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
  return absl::OkStatus();
}

std::shared_ptr<WorkspaceShelf> ShelfOf(const ExecutableState& executable) {
  const std::scoped_lock lock(ProcessMutex());
  std::shared_ptr<WorkspaceShelf> shelf = executable.shelf.lock();
  if (shelf == nullptr) {
    executable.shelf = shelf =
        std::make_shared<WorkspaceShelf>(executable.loaded.get(), allocator::PoolOptions());
  }
  return shelf;
}

}  // namespace

struct Session::State {
  State(std::shared_ptr<const Executable::State> shared, std::shared_ptr<WorkspaceShelf> workspaces,
        const SessionOptions& options)
      : executable(std::move(shared)),
        shelf(std::move(workspaces)),
        memory_limit(options.memory_limit),
        recursion_limit(options.recursion_limit),
        keys(options.seed),
        carried(&executable->loaded->program().signature),
        threads(options.threads) {}

  absl::StatusOr<WorkspaceShelf::Lease> TakeWorkspace() const { return shelf->Take(memory_limit); }

  // `control` says where it runs, and gets the rest here.
  absl::StatusOr<std::vector<Value>> Run(absl::Span<const Value> inputs, const RunOptions& options,
                                         vm::RunControl control) {
    RETURN_IF_ERROR(CheckCall(*executable, inputs.size(), options));
    ASSIGN_OR_RETURN(const WorkspaceShelf::Lease workspace, TakeWorkspace());
    vm::NanCheck nan_check(executable->loaded->program());
    control.deadline = options.deadline;
    control.cancelled = options.cancelled;
    control.max_call_depth = recursion_limit;
    control.observer = options.check_nan ? &nan_check : observer;
    control.may_fork = may_fork;
    control.may_use_regions = may_use_regions;
    return workspace->Run(inputs, options, control, carried, keys);
  }

  const std::shared_ptr<const Executable::State> executable;
  const std::shared_ptr<WorkspaceShelf> shelf;
  const size_t memory_limit;
  const int64_t recursion_limit;
  RandomKeys keys;
  CarriedState carried;
  kernels::ThreadTeam threads;  // It has workers only during a run.
  vm::Observer* observer = nullptr;
  bool may_fork = true;
  bool may_use_regions = true;
  std::function<bool(bool)> should_stop;
};

Session::Session(const Executable& executable, const SessionOptions& options)
    : state_(std::make_unique<State>(executable.state_, ShelfOf(*executable.state_), options)) {}
Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

absl::StatusOr<std::vector<Value>> Session::Run(absl::Span<const Value> inputs,
                                                const RunOptions& options) {
  const absl::Cleanup dismiss = [&] { state_->threads.Dismiss(); };
  return state_->Run(inputs, options,
                     {.should_stop = state_->should_stop ? &state_->should_stop : nullptr,
                      .threads = state_->threads.OrNull()});
}

absl::StatusOr<std::vector<Value>> Internals::RunAsTask(
    vm::Scheduler& scheduler, Session& session, absl::Span<const Value> inputs,
    const RunOptions& options, const std::function<bool(bool)>& should_stop) {
  try {
    return session.state_->Run(inputs, options,
                               {.should_stop = should_stop ? &should_stop : nullptr,
                                .threads = scheduler.threads(),
                                .scheduler = &scheduler});
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  }
}

void Session::SetSeed(uint64_t seed) { state_->keys = RandomKeys(seed); }

void Session::ResetState() { state_->carried.Reset(); }

absl::StatusOr<std::vector<Value>> Session::GetState() {
  ASSIGN_OR_RETURN(const WorkspaceShelf::Lease workspace, state_->TakeWorkspace());
  return workspace->GetState(state_->carried);
}

absl::Status Session::SetState(absl::Span<const Value> values) {
  ASSIGN_OR_RETURN(const WorkspaceShelf::Lease workspace, state_->TakeWorkspace());
  return workspace->SetState(values, state_->carried);
}

Session Internals::NewSession(const Executable& executable, const SessionOptions& options,
                              allocator::PoolOptions pool) {
  auto shelf = std::make_shared<WorkspaceShelf>(executable.state_->loaded.get(), pool);
  return Session(std::make_unique<Session::State>(executable.state_, std::move(shelf), options));
}

const allocator::Pool& Internals::PoolOf(const Session& session) {
  return session.state_->TakeWorkspace().value()->pool();
}

void Internals::Observe(Session& session, vm::Observer* observer) {
  session.state_->observer = observer;
}

void Internals::ForbidForks(Session& session) { session.state_->may_fork = false; }

void Internals::ForbidRegions(Session& session) { session.state_->may_use_regions = false; }

void Internals::CancelWhen(Session& session, std::function<bool(bool)> should_stop) {
  session.state_->should_stop = std::move(should_stop);
}

}  // namespace limber
