#ifndef LIMBER_BINDINGS_CPP_WORKSPACE_SHELF_H_
#define LIMBER_BINDINGS_CPP_WORKSPACE_SHELF_H_

#include <memory>
#include <vector>

#include "bindings/cpp/workspace.h"

namespace limber {

// The workspaces that the sessions of one executable share: as many as have lately run at once.
// Safe to use from several threads at once.
class WorkspaceShelf {
 public:
  struct PutBack {
    void operator()(Workspace* workspace) const { shelf->Put(workspace); }
    WorkspaceShelf* shelf;
  };
  using Lease = std::unique_ptr<Workspace, PutBack>;

  // The program must outlive it, and it its leases.
  WorkspaceShelf(const vm::LoadedProgram* loaded, const allocator::PoolOptions& options)
      : loaded_(*loaded), options_(options) {}

  // The one with this limit that was used last, and so is likeliest to be in the cache.
  absl::StatusOr<Lease> Take(size_t memory_limit);

 private:
  struct Idle {
    std::unique_ptr<Workspace> workspace;
    int64_t since;  // In leases.
  };

  void Put(Workspace* workspace);

  const vm::LoadedProgram& loaded_;
  const allocator::PoolOptions options_;
  // ProcessMutex guards these.
  std::vector<Idle> idle_;  // The longest unused comes first.
  int64_t num_workspaces_ = 0;
  int64_t leases_ = 0;
};

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_WORKSPACE_SHELF_H_
