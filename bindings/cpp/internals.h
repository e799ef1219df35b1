// What Limber's own tools, bindings and tests need beyond the public API.

#ifndef LIMBER_BINDINGS_CPP_INTERNALS_H_
#define LIMBER_BINDINGS_CPP_INTERNALS_H_

#include <functional>

#include "limber/limber.h"
#include "vm/interpreter.h"

namespace limber {

class WorkspaceShelf;

struct Executable::State {
  std::unique_ptr<const vm::LoadedProgram> loaded;
  Signature signature;  // The program's, as it is called.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> states;
  std::vector<Port> defaults;
  // That of its sessions, for as long as there are any. ProcessMutex guards it.
  mutable std::weak_ptr<WorkspaceShelf> shelf;
};

struct Internals {
  using ExecutableState = Executable::State;

  // The program must be verified. Without a back end, it gets the one for its target.
  static absl::StatusOr<Executable> Load(vm::Program program);
  static absl::StatusOr<Executable> Load(vm::Program program, const kernels::Backend& backend);
  static const vm::Program& ProgramOf(const Executable& executable);
  // What callers pass to a run by position, and get back.
  static const Signature& SignatureOf(const Executable& executable);

  // A session that shares its workspaces with no other.
  static Session NewSession(const Executable& executable, const SessionOptions& options,
                            allocator::PoolOptions pool);
  // That of its next run, if no other session runs first.
  static const allocator::Pool& PoolOf(const Session& session);
  // The observer sees later runs, unless they check for NaN. Null removes it.
  static void Observe(Session& session, vm::Observer* observer);
  // With both, later runs take the schedule that an observed one does.
  static void ForbidForks(Session& session);
  static void ForbidRegions(Session& session);
  // Later runs ask this wherever they can be cancelled, and are if it says so. The last chance
  // is just before a run moves the state on.
  static void CancelWhen(Session& session, std::function<bool(bool is_last_chance)> should_stop);

  // Session::Run, for the running task of a scheduler. It has that one's threads, and asks the
  // `should_stop` that it is given, if that is set.
  static absl::StatusOr<std::vector<Value>> RunAsTask(
      vm::Scheduler& scheduler, Session& session, absl::Span<const Value> inputs,
      const RunOptions& options, const std::function<bool(bool)>& should_stop = {});
};

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_INTERNALS_H_
