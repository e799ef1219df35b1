#ifndef LIMBER_VM_INTERPRETER_H_
#define LIMBER_VM_INTERPRETER_H_

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "vm/heap.h"
#include "vm/loaded_program.h"
#include "vm/placement.h"

namespace limber::vm {

class Scheduler;

using Clock = std::chrono::steady_clock;

// Sees every kernel call of a run.
class Observer {
 public:
  virtual ~Observer() = default;
  // A failed status ends the run.
  virtual absl::Status KernelFinished(int site, const kernels::Launch& launch,
                                      Clock::time_point start, Clock::time_point end) = 0;
};

struct RunControl {
  bool is_cancelled() const {
    return (cancelled && cancelled->load(std::memory_order_relaxed)) ||
           (should_stop && (*should_stop)(false));
  }
  bool is_late() const { return deadline && Clock::now() > *deadline; }

  std::optional<Clock::time_point> deadline = {};
  const std::atomic<bool>* cancelled = nullptr;
  const std::function<bool(bool)>* should_stop =
      nullptr;  // Given false wherever `cancelled` is read.
  int64_t max_call_depth = INT64_MAX;
  Observer* observer = nullptr;
  bool may_fork = true;
  bool may_use_regions = true;  // No run with an observer does.
  kernels::ThreadTeam* threads = nullptr;
  // If the run is one of its tasks. It then has no fork, and on a device no region.
  Scheduler* scheduler = nullptr;
};

// Runs a verified program. Frames live on the heap, and once it has run it allocates only from
// its pools. One thread may use it at a time.
class Interpreter {
 public:
  // All three must outlive it. `stream` is null unless there is a device.
  Interpreter(const LoadedProgram* loaded, allocator::Pool* pool, kernels::Stream* stream);

  Heap& heap() { return heap_; }
  Placement& placement() { return placement_; }

  // Takes over the references in `values`, one for each input, and replaces them with one for
  // each output, or with none if it fails. Any stream must have begun.
  absl::Status Run(std::vector<Ref>& values, const RunControl& control, int function = 0);

  // Between runs: gives back the memory of a deep recursion, and the surplus of a fork's pools.
  void ShedSurplus();

 private:
  // Why execution stopped. Statuses are made from these off the hot path.
  enum class Stop : uint8_t {
    kNone,
    kFinished,
    kFailed,
    kMalformed,
    kOutOfMemory,
    kCancelled,
    kDeadline,
    kTooDeep
  };

  struct Frame {
    const Function* function;
    size_t first_integer;
    size_t first_reference;
    const Word* call;  // The operands of the caller's call instruction.
  };

  // The registers of the running frame, and the next word of its code.
  struct Cursor {
    const Word* code;
    const Word* pc;
    int64_t* integers;
    Ref* references;
  };

  // One of a fork's two calls, with an interpreter and memory of its own. See fork.cc.
  class Side;
  // Runs side 0 or 1, and says if it succeeded.
  using SideTask = absl::FunctionRef<bool(int, const RunControl&, kernels::ThreadTeam*)>;
  Stop RunSides(SideTask run);
  void ShedSurplusOfSides();

  // One run of a region, and the vectors that all of them reuse. See regions/run.cc.
  class RegionRun;
  struct RegionRoom {
    std::vector<int64_t> integers;
    std::vector<kernels::RegionTensor> tensors;
    std::vector<kernels::RegionMemory> memories;  // The slots, and then those of the inputs.
    std::vector<Object*> objects;                 // A reference for each of those.
  };

  // What a region on a device has shown so far.
  struct RegionHabit {
    int64_t arena_bytes = 0;
    // In this run: the iterations for which it will not be tried, and how many that was last time.
    int rest = 0;
    int last_rest = 0;
    bool is_short_of_memory = false;
  };

  const Function& FunctionAt(Word number) const {
    const bool uses_regions = control_.may_use_regions && control_.observer == nullptr &&
                              (control_.scheduler == nullptr || stream_ == nullptr);
    return (uses_regions ? loaded_.functions_with_regions() : program_.functions)[number];
  }
  kernels::Launch LaunchOf(Word site, char* const* buffers, const int64_t* buffer_bytes,
                           const int64_t* parameters) {
    return {buffers, buffer_bytes,     parameters,
            &pool_,  control_.threads, (odd_calls_[site] ^= 1) != 0,
            stream_};
  }
  kernels::Outcome Dispatch(int kernel, const kernels::Launch& launch) const;

  // Takes its arguments from the passed_ vectors, and leaves its results there.
  Stop RunFunction(const Function& function);
  Stop Execute(Cursor at);
  Stop Poll() const;
  Stop WhyToStop() const;
  absl::Status Explain(Stop stop) const;
  Stop Adopt(absl::Status status);
  absl::Span<const int64_t> ReadBlanks(Cursor& at);

  Cursor TopFrame();
  // Enter takes its arguments from the passed_ vectors, and Pass fills them.
  Stop Enter(const Function& function, const Word* call);
  bool MakeRoomFor(const Function& function);
  void Leave();
  void Pass(const Cursor& at, const Word* operands);

  // Each runs one instruction whose operands start at `at.pc`, and moves past it.
  Stop Call(Cursor& at);
  Stop TailCall(Cursor& at);
  Stop Return(Cursor& at);
  Stop Fail(Cursor& at);
  Stop Allocate(Cursor& at);
  Stop Slice(Cursor& at);
  Stop Load(Cursor& at);
  Stop Check(Cursor& at);
  Stop RunKernel(Cursor& at);
  Stop Pack(Cursor& at);
  Stop Unpack(Cursor& at);
  Stop Get(Cursor& at);
  template <bool kInserts>
  Stop Put(Cursor& at);
  Stop Erase(Cursor& at);
  Stop Fork(Cursor& at);
  Stop EnterRegion(Cursor& at);
  Stop LoopOnDevice(Cursor& at, int number);

  Stop StopFor(kernels::Outcome outcome);

  const LoadedProgram& loaded_;
  const Program& program_;
  allocator::Pool& pool_;
  kernels::Stream* stream_;
  Heap heap_;
  Placement placement_;

  RunControl control_;
  absl::Status failure_;
  std::vector<Frame> frames_;
  std::vector<int64_t> integers_;
  std::vector<Ref> references_;
  std::vector<int64_t> passed_integers_;
  std::vector<Ref> passed_references_;
  std::vector<uint8_t> odd_calls_;  // For each call site.
  RegionRoom region_room_;
  std::vector<RegionHabit> region_habits_;
  std::shared_ptr<Side> sides_[2];  // Made at the first fork.
};

}  // namespace limber::vm

#endif  // LIMBER_VM_INTERPRETER_H_
