// Runs a region in place of the loop that it was made from.

#include <algorithm>
#include <new>

#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "vm/interpreter.h"

namespace limber::vm {

using kernels::RegionMemory;

// Lends a region the frame's tensors, and owns its slots. Until the region has finished, the frame
// keeps all its references, so a failure has nothing to undo.
class Interpreter::RegionRun final : public kernels::RegionHost {
 public:
  RegionRun(Interpreter& interpreter, const LoopRegion& loop, const Cursor& at)
      : in_(interpreter), loop_(loop), region_(loop.region), at_(at), room_(in_.region_room_) {
    room_.integers.resize(region_.integers.size());
    room_.tensors.resize(region_.tensors.size());
    // Tensors point into these, so they must not move.
    room_.memories.reserve(region_.num_slots + region_.tensors.size());
    room_.objects.reserve(room_.memories.capacity());
    room_.memories.assign(region_.num_slots, {});
    room_.objects.assign(region_.num_slots, nullptr);
  }
  RegionRun(const RegionRun&) = delete;
  RegionRun& operator=(const RegionRun&) = delete;
  ~RegionRun() {
    for (Object* object : room_.objects) in_.heap_.Release({object});
  }

  // Gives one of the region's endings.
  int Run(const kernels::LoadedRegion& code) {
    for (int r = 0; r < Count(region_.integers); ++r) room_.integers[r] = Integer(r);
    for (int r = 0; r < Count(region_.tensors); ++r) {
      const kernels::Region::Register& tensor = region_.tensors[r];
      if (tensor.constant && *tensor.constant != Reference(r).bytes)
        return kernels::kRegionMalformed;
      if (tensor.is_input) Lend(r);
    }
    const int ending = code.Run(
        {this, room_.integers.data(), room_.tensors.data(), room_.memories.data(), in_.threads_});
    if (ending == kernels::kRegionFinished) TakeOutputs();
    if (ending < 0) return ending;
    const kernels::Step& step = region_.steps[ending];
    for (const int r : step.integers) Integer(r) = room_.integers[r];
    for (const int r : step.tensors) TakeBack(r);
    return ending;
  }

  Stop why_halted() const { return stop_; }

  bool Reserve(RegionMemory& slot, int64_t bytes, bool grows) noexcept override {
    Object*& object = room_.objects[&slot - room_.memories.data()];
    // A size that has grown once is likely to grow again.
    const int64_t spare = grows ? bytes : object && in_.pool_.recycles() ? bytes / 2 : 0;
    in_.heap_.Release({std::exchange(object, nullptr)});
    Ref block = bytes > kMaxTensorBytes ? Ref() : in_.heap_.NewHostTensor(bytes, spare);
    if (block.object == nullptr && bytes <= kMaxTensorBytes && spare > 0)
      block = in_.heap_.NewHostTensor(bytes);
    if (block.object == nullptr) return GoesOn(Stop::kOutOfMemory);
    object = block.object;
    slot = {block.data, AsBuffer(block)->end - block.data};
    return true;
  }

  bool Call(int call, char* const* buffers, const int64_t* buffer_bytes,
            const int64_t* parameters) noexcept override {
    const Word site = loop_.sites[call];
    try {
      const kernels::Outcome outcome =
          in_.loaded_.kernel(in_.program_.sites[site].kernel)
              .Run(in_.LaunchOf(site, buffers, buffer_bytes, parameters));
      if (outcome == kernels::Outcome::kDone) return Poll();
      return GoesOn(outcome == kernels::Outcome::kOutOfMemory ? Stop::kOutOfMemory
                                                              : Stop::kMalformed);
    } catch (const std::bad_alloc&) {
      return GoesOn(Stop::kOutOfMemory);
    }
  }

  bool Poll() noexcept override { return GoesOn(in_.Poll()); }

 private:
  int64_t& Integer(int r) const { return at_.integers[loop_.integer_registers[r]]; }
  Ref& Reference(int r) const { return at_.references[loop_.reference_registers[r]]; }

  bool GoesOn(Stop stop) { return (stop_ = stop) == Stop::kNone; }

  // The region may write memory that is held only by registers which it may also overwrite.
  void Lend(int r) {
    const Ref& ref = Reference(r);
    room_.tensors[r] = {nullptr, ref.data, ref.bytes};
    if (ref.object == nullptr) return;
    const auto index = std::ranges::find(room_.objects, ref.object) - room_.objects.begin();
    if (index == std::ssize(room_.objects)) {
      const Buffer* buffer = AsBuffer(ref);
      room_.memories.push_back(buffer ? RegionMemory{buffer->fill, buffer->end - buffer->fill,
                                                     buffer->fill, buffer->references}
                                      : RegionMemory{.is_held_outside = INT64_MAX});
      room_.objects.push_back(Heap::Share(ref).object);
    }
    room_.memories[index].is_held_outside -= region_.tensors[r].is_written;
    room_.tensors[r].memory = &room_.memories[index];
  }

  void TakeBack(int r) {
    if (!region_.tensors[r].is_written) return;
    const auto& [memory, data, bytes] = room_.tensors[r];
    Object* object = memory ? room_.objects[memory - room_.memories.data()] : nullptr;
    in_.heap_.Assign(Reference(r), Heap::Share({object, data, bytes}));
  }

  void TakeOutputs() {
    for (int m = 0; m < Count(room_.objects); ++m) {
      if (Buffer* buffer = AsBuffer({room_.objects[m]})) buffer->fill = room_.memories[m].fill;
    }
    for (int r = 0; r < Count(region_.integers); ++r) {
      if (region_.integers[r].is_output) Integer(r) = room_.integers[r];
    }
    for (int r = 0; r < Count(region_.tensors); ++r) {
      if (region_.tensors[r].is_output) TakeBack(r);
    }
  }

  Interpreter& in_;
  const LoopRegion& loop_;
  const kernels::Region& region_;
  const Cursor at_;
  RegionRoom& room_;
  Stop stop_ = Stop::kNone;
};

Interpreter::Stop Interpreter::EnterRegion(Cursor& at) {
  const int number = static_cast<int>(at.pc[-1] - LoadedProgram::kFirstRegionOpcode);
  const LoopRegion& loop = loaded_.region(number);
  RegionRun run(*this, loop, at);
  const int ending = run.Run(loaded_.region_code(number));
  if (ending == kernels::kRegionHalted) return run.why_halted();
  if (ending == kernels::kRegionMalformed) return Stop::kMalformed;
  // An instruction that fails is run again, and words its own message.
  if (ending != kernels::kRegionFinished) at.code = program_.functions[loop.function].code.data();
  at.pc = at.code + (ending == kernels::kRegionFinished ? loop.end : loop.offsets[ending]);
  return Stop::kNone;
}

}  // namespace limber::vm
