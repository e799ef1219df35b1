#ifndef LIMBER_KERNELS_CUDA_LLVM_TEAM_H_
#define LIMBER_KERNELS_CUDA_LLVM_TEAM_H_

#include <optional>
#include <string>
#include <vector>

#include "ir/core/scalar_fn.h"
#include "kernels/codegen/emitter.h"

namespace limber::kernels::cuda {

using codegen::Emitter;

// NVPTX's address spaces.
inline constexpr int kGlobalMemory = 1;
inline constexpr int kSharedMemory = 3;

// Starts an entry whose blocks have at most this many threads.
llvm::Function* BeginEntry(Emitter& e, const std::string& name,
                           llvm::ArrayRef<llvm::Type*> arguments, int max_threads);
// One of the special registers, as an int64.
llvm::Value* ReadRegister(Emitter& e, llvm::Intrinsic::ID id);
// A pointer to the device's memory, in a form for which LLVM chooses the faster instructions.
llvm::Value* AsGlobal(Emitter& e, llvm::Value* pointer);

// A kernel's code under construction, as a member of a team of threads sees it. See mapping.h.
class Team {
 public:
  using Body = absl::FunctionRef<void(llvm::Value*)>;

  struct Place {
    llvm::Value* member;
    llvm::Value* members;
    llvm::Value* team;
    llvm::Value* teams;
  };
  // What a stage of a region has beside. Team t lies in block t modulo the blocks.
  struct Stage {
    llvm::Value* blocks;
    llvm::Value* block;
    llvm::Value* worker;  // In its block.
    // Where in shared memory the block keeps its weights, if `keeps_weights`, and whether it has
    // still to put them there.
    llvm::Value* kept_weights;
    llvm::Value* keeps_weights;
    llvm::Value* fills_weights;
  };

  // Starts an entry that takes these pointers and then these integers, and maybe a last pointer.
  static Team OfNewEntry(Emitter& e, const std::string& name, int pointers, int integers,
                         bool last_pointer = false);
  // Starts an Entry::kTogether, whose calls each have these pointers and then these integers.
  static Team OfNewEntryForCalls(Emitter& e, const std::string& name, int pointers, int integers);
  Team(Emitter& e, std::vector<llvm::Value*> arguments, const Place& place,
       std::optional<Stage> stage = std::nullopt)
      : e_(e), arguments_(std::move(arguments)), place_(place), stage_(stage) {}

  Emitter& emitter() const { return e_; }
  llvm::Value* argument(int index) const { return arguments_[index]; }
  const Place& place() const { return place_; }
  const std::optional<Stage>& stage() const { return stage_; }

  // Runs `body` if the team is a warp, and else `otherwise`. In both, its size is a constant.
  void IfWarp(absl::FunctionRef<void()> body, absl::FunctionRef<void()> otherwise,
              bool is_always_warp);

  // Each runs `body` once for each number below `count`: shared out among the threads of the grid,
  // among its teams, or among the members of this team.
  void AcrossThreads(llvm::Value* count, Body body);
  void AcrossTeams(llvm::Value* count, Body body);
  void AcrossMembers(llvm::Value* count, Body body);

  void OnFirstMember(absl::FunctionRef<void()> body);
  // All the workers of the block must get here.
  void MeetBlock();

  // Gives every member the fold of their values. All of them must get here.
  llvm::Value* Reduce(ScalarFn fn, DType type, llvm::Value* value);
  // The team is a warp, whose members each have n terms, a power of two. Gives the first nth of
  // them the sum of all their first terms, and so on, in hardly more shuffles than one sum takes.
  llvm::Value* SumEach(DType type, std::vector<llvm::Value*> terms);

  llvm::Value* Load(DType type, llvm::Value* buffer, llvm::Value* index);
  void Store(DType type, llvm::Value* buffer, llvm::Value* index, llvm::Value* value);

 private:
  llvm::Value* Exchange(llvm::Value* value, int lane_bit);
  llvm::Value* SharedSlot(llvm::Value* warp);

  Emitter& e_;
  std::vector<llvm::Value*> arguments_;
  Place place_;
  std::optional<Stage> stage_;
};

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_LLVM_TEAM_H_
