// Runs a region in place of the loop that it was made from.

#include <algorithm>
#include <new>

#include "absl/cleanup/cleanup.h"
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

  // These two give one of the region's endings.
  int Run(const kernels::LoadedRegion& code) {
    if (!LendRegisters()) return kernels::kRegionMalformed;
    const int ending = code.Run(Frame(nullptr));
    if (ending == kernels::kRegionFinished) TakeOutputs();
    if (ending < 0) return ending;
    const kernels::Step& step = region_.steps[ending];
    for (const int r : step.integers) Integer(r) = room_.integers[r];
    for (const int r : step.tensors) TakeBack(r);
    return ending;
  }

  // The interpreter can go on from any ending, so it takes back every register.
  int RunOnDevice(const kernels::LoadedRegion& code, kernels::DeviceStretch& stretch) {
    if (!LendRegisters()) return kernels::kRegionMalformed;
    stretch.num_memories = Count(room_.memories);
    const int ending = code.Run(Frame(&stretch));
    if (!GoesOn(in_.Adopt(in_.placement_.Settle()))) return kernels::kRegionHalted;
    TakeFills();
    for (int r = 0; r < Count(region_.integers); ++r) Integer(r) = room_.integers[r];
    for (int r = 0; r < Count(region_.tensors); ++r) {
      if (!region_.tensors[r].is_written) continue;
      const RegionMemory* memory = room_.tensors[r].memory;
      if (memory == nullptr || memory >= room_.memories.data() + region_.num_slots) {
        TakeBack(r);
      } else if (!CopyOutOfArena(r)) {
        return kernels::kRegionHalted;
      }
    }
    return ending;
  }

  Stop why_halted() const { return stop_; }

  bool Reserve(RegionMemory& slot, int64_t bytes, bool grows) noexcept override {
    Object*& object = room_.objects[&slot - room_.memories.data()];
    // A size that has grown once is likely to grow again.
    const int64_t spare = grows                            ? Heap::RoomToGrow(bytes)
                          : object && in_.pool_.recycles() ? bytes / 2
                                                           : 0;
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
      const kernels::Outcome outcome = in_.Dispatch(
          in_.program_.sites[site].kernel, in_.LaunchOf(site, buffers, buffer_bytes, parameters));
      return outcome == kernels::Outcome::kDone ? Poll() : GoesOn(in_.StopFor(outcome));
    } catch (const std::bad_alloc&) {
      return GoesOn(Stop::kOutOfMemory);
    }
  }

  bool Poll() noexcept override { return GoesOn(in_.Poll()); }

 private:
  int64_t& Integer(int r) const { return at_.integers[loop_.integer_registers[r]]; }
  Ref& Reference(int r) const { return at_.references[loop_.reference_registers[r]]; }

  bool GoesOn(Stop stop) { return (stop_ = stop) == Stop::kNone; }

  kernels::RegionFrame Frame(kernels::DeviceStretch* stretch) {
    return {this,
            room_.integers.data(),
            room_.tensors.data(),
            room_.memories.data(),
            in_.control_.threads,
            stretch,
            in_.control_.scheduler != nullptr,
            in_.pool_.limit() == SIZE_MAX ? &in_.pool_ : nullptr};
  }

  // Gives false if a constant is not what the code was made for.
  bool LendRegisters() {
    for (int r = 0; r < Count(region_.integers); ++r) room_.integers[r] = Integer(r);
    for (int r = 0; r < Count(region_.tensors); ++r) {
      const kernels::Region::Register& tensor = region_.tensors[r];
      if (tensor.constant && *tensor.constant != Reference(r).bytes) return false;
      if (tensor.is_input || in_.stream_ != nullptr) Lend(r);
    }
    return true;
  }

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
    if (region_.tensors[r].is_written) in_.heap_.DropMirror(ref);
  }

  void TakeBack(int r) {
    if (!region_.tensors[r].is_written) return;
    const auto& [memory, data, bytes] = room_.tensors[r];
    Object* object = memory ? room_.objects[memory - room_.memories.data()] : nullptr;
    in_.heap_.Assign(Reference(r), Heap::Share({object, data, bytes}));
  }

  // Registers that held one tensor still do, and one that was growing keeps its room.
  bool CopyOutOfArena(int r) {
    const auto& [memory, data, bytes] = room_.tensors[r];
    for (int earlier = 0; earlier < r; ++earlier) {
      if (room_.tensors[earlier] != room_.tensors[r]) continue;
      in_.heap_.Assign(Reference(r), Heap::Share(Reference(earlier)));
      return true;
    }
    const int64_t room =
        data + bytes == memory->fill ? memory->begin + memory->capacity - memory->fill : 0;
    const Ref copy = in_.heap_.CopyOf({nullptr, data, bytes}, room);
    if (copy.object == nullptr) return GoesOn(Stop::kOutOfMemory);
    in_.heap_.Assign(Reference(r), copy);
    return true;
  }

  void TakeFills() {
    for (int m = 0; m < Count(room_.objects); ++m) {
      if (Buffer* buffer = AsBuffer({room_.objects[m]})) buffer->fill = room_.memories[m].fill;
    }
  }

  void TakeOutputs() {
    TakeFills();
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
  if (stream_ != nullptr) return LoopOnDevice(at, number);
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

// A `loop` instruction, which hands the iterations that follow to the device. The first iteration
// has thus been interpreted, with the large products that begin a chunk of steps.
Interpreter::Stop Interpreter::LoopOnDevice(Cursor& at, int number) {
  constexpr int kMaxRest = 1024;
  const Word* operands = std::exchange(at.pc, at.pc + 4);
  int64_t& counter = at.integers[operands[0]];
  counter = WrappingAdd(counter, 1);
  if (counter >= at.integers[operands[1]] || at.integers[operands[2]] == 0) return Poll();
  at.pc = at.code + operands[3];
  RegionHabit& habit = region_habits_[number];
  // An arena holds more than the interpreter needs, so a limit on memory rules it out.
  if (const Stop stop = Poll();
      stop != Stop::kNone || pool_.limit() != SIZE_MAX || habit.rest-- > 0)
    return stop;

  const LoopRegion& loop = loaded_.region(number);
  const int first_step =
      static_cast<int>(std::ranges::lower_bound(loop.offsets, operands[3]) - loop.offsets.begin());
  const kernels::LoadedRegion& code = loaded_.region_code(number);
  habit.arena_bytes = std::max(habit.arena_bytes, code.usual_arena_bytes());
  kernels::DeviceStretch stretch = {stream_, first_step, 0,
                                    stream_->pool().Allocate(habit.arena_bytes), habit.arena_bytes};
  int ending = first_step;
  if (stretch.arena != nullptr) {
    const absl::Cleanup free = [&] { stream_->pool().Free(stretch.arena, stretch.arena_bytes); };
    RegionRun run(*this, loop, at);
    ending = run.RunOnDevice(code, stretch);
    if (ending == kernels::kRegionHalted) return run.why_halted();
    if (ending == kernels::kRegionMalformed) return Stop::kMalformed;
  } else {
    habit.arena_bytes = 0;
    habit.is_short_of_memory = true;
  }
  at.pc = at.code + (ending == kernels::kRegionFinished ? loop.end : loop.offsets[ending]);

  // A loop that has to leave in every iteration is better off interpreted, for longer each time.
  habit.arena_bytes = std::max(habit.arena_bytes, 2 * stretch.arena_bytes_wanted);
  const bool was_vain = ending != kernels::kRegionFinished && stretch.iterations < 2 &&
                        (stretch.arena_bytes_wanted == 0 || habit.is_short_of_memory);
  habit.rest = habit.last_rest = was_vain ? std::min(2 * habit.last_rest + 1, kMaxRest) : 0;
  return Stop::kNone;
}

}  // namespace limber::vm
