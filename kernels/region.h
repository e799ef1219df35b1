// A region is a whole loop, with the loops inside it, as a back end is offered it: integer work,
// branches, checks and kernel calls, on memory that is planned. It counts no references and, once
// its slots have grown to their sizes, allocates nothing. vm/regions/ makes it from bytecode, which
// says what each step means.

#ifndef LIMBER_KERNELS_REGION_H_
#define LIMBER_KERNELS_REGION_H_

#include <optional>
#include <string>
#include <vector>

#include "allocator/pool.h"
#include "kernels/description.h"
#include "kernels/device.h"
#include "kernels/thread_team.h"

namespace limber::kernels {

// One instruction. Registers are numbered within the region, and each bank from 0.
struct Step {
  enum class Kind : uint8_t {
    // These write an integer.
    kCompute,  // `fn` of the integers. kCast copies.
    kLoad,     // Of `type`, from the tensor, at the integer.
    kSame,     // Whether two tensors are the same memory.
    kLoop,     // Of a counter, a trip count and a condition: counts, and goes back to `target`.
    // These write a tensor.
    kMove,
    kDrop,
    kSlice,     // The tensor's elements of `type` from one integer on, as many as the other.
    kAllocate,  // Of `type`, with the integers as its shape.
    kOwn,       // The tensor, or a copy of it if another holds its memory.
    kAppend,    // The bytes of both tensors.
    // These write no register.
    kJump,    // Forward to `target`: always, or if the truth of its integer is `when`.
    kKernel,  // Call number `target`, on the tensors and the integers.
    kCheck,   // Stops unless each int64 of the tensor is from one integer to below the next.
    kFail,    // Stops.
  };

  Kind kind;
  int result = -1;
  std::vector<int> integers = {};
  std::vector<int> tensors = {};
  int target = 0;  // Jumping past the last step ends the region.
  bool when = false;
  ScalarFn fn = ScalarFn::kCast;
  DType type = DType::kI64;

  // A step that needs memory takes the first of the slots from `slot` on that none of `occupants`
  // lies in. It has one more slot than there are of those.
  int slot = 0;
  std::vector<int> occupants = {};
  // The other live tensors that may lie in the memory which kOwn or kAppend would write.
  std::vector<int> sharers = {};
};

struct Region {
  struct Register {
    // An integer's value, or a tensor's size in bytes, if it is always the same.
    std::optional<int64_t> constant = {};
    bool is_written = false;
    bool is_input = false;
    bool is_output = false;
  };

  std::vector<Step> steps;
  std::vector<Register> integers;
  std::vector<Register> tensors;
  std::vector<const Kernel*> calls;
  int num_slots = 0;
};

// Shows `visit` each field of a region but its calls, in the order that Encode writes them.
template <typename SomeRegion, typename Visitor>
void VisitFields(SomeRegion& region, Visitor& visit) {
  visit.Number(region.num_slots);
  for (auto& step : visit.List(region.steps)) {
    visit.Number(step.kind, step.result, step.target, step.when, step.fn, step.type, step.slot);
    for (auto* list : {&step.integers, &step.tensors, &step.occupants, &step.sharers}) {
      for (auto& r : visit.List(*list)) visit.Number(r);
    }
  }
  for (auto* bank : {&region.integers, &region.tensors}) {
    for (auto& r : visit.List(*bank)) {
      visit.Optional(r.constant);
      visit.Number(r.is_written, r.is_input, r.is_output);
    }
  }
}

// Bytes that are equal just when the regions are, as a key for their code: numbers with a space
// after each, and last each call's description after its length.
std::string Encode(const Region& region);

// A block that tensors lie in: one of the region's slots, or that of a tensor that it was given.
struct RegionMemory {
  char* begin = nullptr;
  int64_t capacity = -1;  // From `begin`. A slot gets its memory when it is first needed.
  char* fill = nullptr;   // No tensor reaches past this, so the one that ends here may grow.
  int64_t is_held_outside = 0;
};

struct RegionTensor {
  friend bool operator==(const RegionTensor&, const RegionTensor&) = default;

  RegionMemory* memory;  // Null if the bytes are borrowed.
  char* data;
  int64_t bytes;
};

// What a running region asks of the VM. After a call that gives false, it must halt.
class RegionHost {
 public:
  // Gives a slot new memory for at least `bytes`, and with `grows`, room for more.
  virtual bool Reserve(RegionMemory& slot, int64_t bytes, bool grows) noexcept = 0;
  // Runs a call as the interpreter would, with all its checks and threads.
  virtual bool Call(int call, char* const* buffers, const int64_t* buffer_bytes,
                    const int64_t* parameters) noexcept = 0;
  // Looks at the deadline.
  virtual bool Poll() noexcept = 0;

 protected:
  ~RegionHost() = default;
};

// What a region on a device is given beside its registers. It has no host to ask while it runs.
struct DeviceStretch {
  Stream* stream;
  int first_step;  // That of any of its loops.
  int num_memories;
  // Its slots are cut from this.
  char* arena;
  int64_t arena_bytes;

  // How it went.
  int64_t iterations = 0;
  int64_t arena_bytes_wanted = 0;  // If it ended for want of them.
};

// The inputs on entry, and the outputs once it has finished. On a device, all registers are both.
struct RegionFrame {
  RegionHost* host;
  int64_t* integers;
  RegionTensor* tensors;
  RegionMemory* memories;  // The slots come first.
  ThreadTeam* threads;     // May be null.
  DeviceStretch* stretch = nullptr;
  int64_t shares_products = 0;  // Whether those that other runs could join go through the host.
  allocator::Pool* spare_memory = nullptr;  // On the CPU, for what only saves time. May be null.
};

// How a region ends. A number from 0 up is a step that it leaves to the interpreter. On the CPU
// that is one which fails, and its operands are then in the frame. A device may leave any, and
// halts only if its stream has failed.
inline constexpr int kRegionFinished = -1;
inline constexpr int kRegionHalted = -2;
inline constexpr int kRegionMalformed = -3;

// Immutable, and safe to run from several threads at once.
class LoadedRegion {
 public:
  virtual ~LoadedRegion() = default;
  virtual int Run(const RegionFrame& frame) const = 0;
  // On a device, an arena that is likely to do.
  virtual int64_t usual_arena_bytes() const { return 0; }
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_REGION_H_
