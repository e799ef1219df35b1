#include "bindings/cpp/workspace_shelf.h"

#include <algorithm>
#include <bit>

#include "support/forks.h"
#include "support/status.h"

namespace limber {
namespace {

// A workspace goes once each of the others could have been taken so many times without it.
constexpr int64_t kIdleRounds = 16;

}  // namespace

absl::StatusOr<WorkspaceShelf::Lease> WorkspaceShelf::Take(size_t memory_limit) {
  allocator::PoolOptions options = options_;
  options.limit = std::min(options.limit, memory_limit);
  std::unique_lock lock(ProcessMutex());
  ++leases_;
  for (auto idle = idle_.rbegin(); idle != idle_.rend(); ++idle) {
    if (idle->workspace->pool().limit() != options.limit) continue;
    Lease lease(idle->workspace.release(), {this});
    idle_.erase(std::next(idle).base());
    return lease;
  }
  lock.unlock();
  ASSIGN_OR_RETURN(std::unique_ptr<Workspace> made, Workspace::Create(loaded_, options));
  lock.lock();
  // Putting it back must not fail.
  idle_.reserve(std::bit_ceil<size_t>(++num_workspaces_));
  return Lease(made.release(), {this});
}

void WorkspaceShelf::Put(Workspace* workspace) {
  std::unique_ptr<Workspace> stale;  // It is destroyed after the lock is released.
  const std::scoped_lock lock(ProcessMutex());
  idle_.push_back({std::unique_ptr<Workspace>(workspace), leases_});
  if (leases_ - idle_.front().since <= kIdleRounds * num_workspaces_) return;
  stale = std::move(idle_.front().workspace);
  idle_.erase(idle_.begin());
  --num_workspaces_;
}

}  // namespace limber
