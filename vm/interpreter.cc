#include "vm/interpreter.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "ir/core/limits.h"
#include "ir/core/message.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "vm/operands.h"
#include "vm/scheduler.h"

namespace limber::vm {
namespace {

Record* AsList(const Ref& ref) {
  Record* record = AsRecord(ref);
  return record && record->num_integers == 0 ? record : nullptr;
}

}  // namespace

Interpreter::Interpreter(const LoadedProgram* loaded, allocator::Pool* pool,
                         kernels::Stream* stream)
    : loaded_(*loaded),
      program_(loaded->program()),
      pool_(*pool),
      stream_(stream),
      heap_(pool, stream),
      placement_(loaded, &heap_, stream),
      odd_calls_(program_.sites.size()),
      region_habits_(stream != nullptr ? loaded->num_regions() : 0) {}

absl::Status Interpreter::Run(std::vector<Ref>& values, const RunControl& control, int function) {
  control_ = control;
  for (RegionHabit& habit : region_habits_) habit = {habit.arena_bytes};
  passed_references_ = values;
  passed_integers_.clear();
  const Stop stop = RunFunction(FunctionAt(function));
  values.clear();
  // A check that the device has yet to answer comes before whatever ended the run.
  absl::Status status = placement_.Settle();
  if (stop != Stop::kFinished) {
    status.Update(Explain(stop));
    failure_ = {};  // The message is now the caller's alone, and the next run may be on any thread.
  } else if (status.ok()) {
    values = passed_references_;
  } else {
    for (const Ref& result : passed_references_) heap_.Release(result);
  }
  return status;
}

void Interpreter::ShedSurplus() {
  constexpr size_t kUsualFrames = 4096;
  if (frames_.capacity() > kUsualFrames) {
    frames_.shrink_to_fit();
    integers_.shrink_to_fit();
    references_.shrink_to_fit();
  }
  ShedSurplusOfSides();
}

Interpreter::Stop Interpreter::RunFunction(const Function& function) {
  Stop stop = Enter(function, nullptr);
  try {
    if (stop == Stop::kNone) stop = Execute(TopFrame());
  } catch (const std::bad_alloc&) {
    stop = Stop::kOutOfMemory;
  }
  while (!frames_.empty()) Leave();
  return stop;
}

Interpreter::Stop Interpreter::Adopt(absl::Status status) {
  failure_ = std::move(status);
  return failure_.ok() ? Stop::kNone : Stop::kFailed;
}

Interpreter::Stop Interpreter::StopFor(kernels::Outcome outcome) {
  if (outcome == kernels::Outcome::kDeviceFailed) return Adopt(stream_->status());
  return outcome == kernels::Outcome::kOutOfMemory ? Stop::kOutOfMemory : Stop::kMalformed;
}

kernels::Outcome Interpreter::Dispatch(int kernel, const kernels::Launch& launch) const {
  const kernels::LoadedKernel& code = loaded_.kernel(kernel);
  if (control_.scheduler == nullptr) return code.Run(launch);
  return control_.scheduler->Run(program_.kernels[kernel], code, launch);
}

Interpreter::Stop Interpreter::Poll() const {
  if (control_.scheduler == nullptr) return WhyToStop();
  // A device gains from any amount of company.
  const Appetite appetite = {stream_ == nullptr ? pool_.bytes_in_use() : 0,
                             loaded_.constant_bytes()};
  while (control_.scheduler->OfferTurn(appetite)) {
    if (const Stop stop = WhyToStop(); stop != Stop::kNone) return stop;
  }
  return WhyToStop();
}

Interpreter::Stop Interpreter::WhyToStop() const {
  if (control_.is_cancelled()) return Stop::kCancelled;
  return control_.is_late() ? Stop::kDeadline : Stop::kNone;
}

absl::Status Interpreter::Explain(Stop stop) const {
  switch (stop) {
    case Stop::kFailed: return failure_;
    case Stop::kOutOfMemory: return heap_.OutOfMemory();
    case Stop::kCancelled: return absl::CancelledError("the run was cancelled");
    case Stop::kDeadline: return absl::DeadlineExceededError("the run did not end by its deadline");
    case Stop::kTooDeep:
      return absl::ResourceExhaustedError(absl::StrCat(
          "the recursion went deeper than its limit of ", control_.max_call_depth, " calls"));
    default:
      return absl::DataLossError(
          "the executable is malformed: an instruction does not fit the values that it met");
  }
}

Interpreter::Stop Interpreter::Execute(Cursor at) {
  // The operands of the current instruction, as registers.
  const auto i = [&](int operand) -> int64_t& { return at.integers[at.pc[operand]]; };
  const auto r = [&](int operand) -> Ref& { return at.references[at.pc[operand]]; };
  const auto give = [&](int64_t result, int num_operands) {
    i(0) = result;
    at.pc += num_operands;
  };
  const auto jump = [&](bool taken, int label) {
    at.pc = taken ? at.code + at.pc[label] : at.pc + label + 1;
  };
  const auto unless_out_of_memory = [&](bool succeeded, int num_operands) {
    at.pc += num_operands;
    return succeeded ? Stop::kNone : Stop::kOutOfMemory;
  };
  // Handlers get a copy, which lets the cursor itself stay in machine registers.
  const auto handle = [&](Stop (Interpreter::*handler)(Cursor&)) {
    Cursor copy = {at.code, at.pc, at.integers, at.references};
    const Stop stop = (this->*handler)(copy);
    at = {copy.code, copy.pc, copy.integers, copy.references};
    return stop;
  };

  Stop stop = Stop::kNone;
  while (stop == Stop::kNone) {
    switch (static_cast<Opcode>(*at.pc++)) {
      case Opcode::kSet: give(i(1), 2); break;
      case Opcode::kAdd: give(WrappingAdd(i(1), i(2)), 3); break;
      case Opcode::kSub: give(WrappingSub(i(1), i(2)), 3); break;
      case Opcode::kMul: give(WrappingMul(i(1), i(2)), 3); break;
      case Opcode::kDiv: give(FloorDivide(i(1), i(2)), 3); break;
      case Opcode::kMod: give(FloorRemainder(i(1), i(2)), 3); break;
      case Opcode::kMin: give(std::min(i(1), i(2)), 3); break;
      case Opcode::kMax: give(std::max(i(1), i(2)), 3); break;
      case Opcode::kLess: give(i(1) < i(2), 3); break;
      case Opcode::kEqual: give(i(1) == i(2), 3); break;
      case Opcode::kSelect: give(i(1) != 0 ? i(2) : i(3), 4); break;
      case Opcode::kJump: jump(true, 0); break;
      case Opcode::kJumpIf: jump(i(0) != 0, 1); break;
      case Opcode::kJumpUnless: jump(i(0) == 0, 1); break;
      case Opcode::kLoop:
        i(0) = WrappingAdd(i(0), 1);
        jump(i(0) < i(1) && i(2) != 0, 3);
        stop = Poll();
        break;
      case Opcode::kCall: stop = handle(&Interpreter::Call); break;
      case Opcode::kTailCall: stop = handle(&Interpreter::TailCall); break;
      case Opcode::kReturn: stop = handle(&Interpreter::Return); break;
      case Opcode::kFail: stop = handle(&Interpreter::Fail); break;
      case Opcode::kMove:
        heap_.Assign(r(0), Transfer(at.references, at.pc[1]));
        at.pc += 2;
        break;
      case Opcode::kDrop:
        heap_.Assign(r(0), {});
        at.pc += 1;
        break;
      case Opcode::kSame: give(r(1) == r(2), 3); break;
      case Opcode::kAllocate: stop = handle(&Interpreter::Allocate); break;
      case Opcode::kSlice: stop = handle(&Interpreter::Slice); break;
      case Opcode::kOwn: stop = unless_out_of_memory(heap_.Own(r(0)), 1); break;
      case Opcode::kAppend: stop = unless_out_of_memory(heap_.Append(r(0), r(1)), 2); break;
      case Opcode::kLoad: stop = handle(&Interpreter::Load); break;
      case Opcode::kCheck: stop = handle(&Interpreter::Check); break;
      case Opcode::kKernel: stop = handle(&Interpreter::RunKernel); break;
      case Opcode::kPack: stop = handle(&Interpreter::Pack); break;
      case Opcode::kUnpack: stop = handle(&Interpreter::Unpack); break;
      case Opcode::kTag:
        if (AsRecord(r(1)) == nullptr) return Stop::kMalformed;
        give(AsRecord(r(1))->tag, 2);
        break;
      case Opcode::kLength:
        if (AsRecord(r(1)) == nullptr) return Stop::kMalformed;
        give(AsRecord(r(1))->num_fields, 2);
        break;
      case Opcode::kGet: stop = handle(&Interpreter::Get); break;
      case Opcode::kInsert: stop = handle(&Interpreter::Put<true>); break;
      case Opcode::kReplace: stop = handle(&Interpreter::Put<false>); break;
      case Opcode::kErase: stop = handle(&Interpreter::Erase); break;
      case Opcode::kFork: stop = handle(&Interpreter::Fork); break;
      default: stop = handle(&Interpreter::EnterRegion); break;
    }
  }
  return stop;
}

Interpreter::Cursor Interpreter::TopFrame() {
  const Frame& frame = frames_.back();
  const Word* code = frame.function->code.data();
  return {code, code, integers_.data() + frame.first_integer,
          references_.data() + frame.first_reference};
}

// Frames grow with the recursion, so this is where the system's memory can run out.
bool Interpreter::MakeRoomFor(const Function& function) {
  const auto make_room = [](auto& items, size_t more) {
    if (items.size() + more > items.capacity()) items.reserve(2 * items.size() + more);
  };
  try {
    make_room(frames_, 1);
    make_room(integers_, function.integers.size());
    make_room(references_, function.num_references);
  } catch (const std::bad_alloc&) {
    return false;
  }
  return true;
}

Interpreter::Stop Interpreter::Enter(const Function& function, const Word* call) {
  if (!MakeRoomFor(function)) {
    for (const Ref& argument : passed_references_) heap_.Release(argument);
    return Stop::kOutOfMemory;
  }
  frames_.push_back({&function, integers_.size(), references_.size(), call});
  integers_.insert(integers_.end(), function.integers.begin(), function.integers.end());
  references_.resize(references_.size() + function.num_references);
  const Cursor at = TopFrame();
  for (const ConstantRegister& entry : function.constants)
    at.references[entry.reference] = loaded_.constant(entry.constant);
  std::ranges::copy(passed_references_, at.references);
  std::ranges::copy(passed_integers_, at.integers);
  if (std::ssize(frames_) - 1 > control_.max_call_depth) return Stop::kTooDeep;
  const size_t frame_bytes = integers_.size() * sizeof(int64_t) + references_.size() * sizeof(Ref) +
                             frames_.size() * sizeof(Frame);
  return frame_bytes > pool_.limit() - pool_.bytes_in_use() ? Stop::kOutOfMemory : Poll();
}

void Interpreter::Leave() {
  const Frame& frame = frames_.back();
  for (size_t r = frame.first_reference; r < references_.size(); ++r) heap_.Release(references_[r]);
  references_.resize(frame.first_reference);
  integers_.resize(frame.first_integer);
  frames_.pop_back();
}

void Interpreter::Pass(const Cursor& at, const Word* operands) {
  passed_references_.clear();
  passed_integers_.clear();
  for (const Word operand : NextList(operands))
    passed_references_.push_back(Transfer(at.references, operand));
  for (const Word operand : NextList(operands)) passed_integers_.push_back(at.integers[operand]);
}

Interpreter::Stop Interpreter::Call(Cursor& at) {
  const Word* call = at.pc;
  NextList(at.pc);
  NextList(at.pc);
  Pass(at, at.pc + 1);
  const Stop stop = Enter(FunctionAt(*at.pc), call);
  at = TopFrame();
  return stop;
}

Interpreter::Stop Interpreter::TailCall(Cursor& at) {
  const Word* call = frames_.back().call;
  Pass(at, at.pc + 1);
  Leave();
  const Stop stop = Enter(FunctionAt(*at.pc), call);
  if (stop == Stop::kNone) at = TopFrame();
  return stop;
}

Interpreter::Stop Interpreter::Return(Cursor& at) {
  const Word* call = frames_.back().call;
  Pass(at, at.pc);
  Leave();
  if (frames_.empty()) return Stop::kFinished;
  at = TopFrame();
  at.pc = call;
  const Ref* reference = passed_references_.data();
  for (const Word target : NextList(at.pc)) heap_.Assign(at.references[target], *reference++);
  const int64_t* integer = passed_integers_.data();
  for (const Word target : NextList(at.pc)) at.integers[target] = *integer++;
  ++at.pc;
  NextList(at.pc);
  NextList(at.pc);
  return Stop::kNone;
}

absl::Span<const int64_t> Interpreter::ReadBlanks(Cursor& at) {
  passed_integers_.clear();
  for (const Word operand : NextList(at.pc)) passed_integers_.push_back(at.integers[operand]);
  return passed_integers_;
}

Interpreter::Stop Interpreter::Fail(Cursor& at) {
  const std::string& text = program_.messages[*at.pc++];
  return Adopt(Invalid(FillBlanks(text, ReadBlanks(at))));
}

Interpreter::Stop Interpreter::Allocate(Cursor& at) {
  Ref& target = at.references[at.pc[0]];
  const auto type = static_cast<DType>(at.pc[1]);
  at.pc += 2;
  int64_t shape[kMaxRank];
  size_t rank = 0;
  bool fits = true;
  int64_t bytes = SizeOf(type);
  for (const Word operand : NextList(at.pc)) {
    const int64_t extent = shape[rank++] = at.integers[operand];
    fits &= extent >= 0 && extent <= kMaxExtent;
    if (__builtin_mul_overflow(bytes, extent, &bytes)) bytes = INT64_MAX;
  }
  if (!fits || bytes > kMaxTensorBytes) [[unlikely]] {
    failure_ = absl::ResourceExhaustedError(absl::StrCat("a tensor of ", NameOf(type), "[",
                                                         absl::StrJoin(shape, shape + rank, ", "),
                                                         "] is beyond the limits on sizes"));
    return Stop::kFailed;
  }
  heap_.Assign(target, heap_.NewTensor(bytes));
  return target.object != nullptr ? Stop::kNone : Stop::kOutOfMemory;
}

Interpreter::Stop Interpreter::Slice(Cursor& at) {
  const Word* operands = std::exchange(at.pc, at.pc + 5);
  const Ref& source = at.references[operands[1]];
  const int size = SizeOf(static_cast<DType>(operands[2]));
  const int64_t count = at.integers[operands[4]];
  const int64_t first = count == 0 ? 0 : at.integers[operands[3]];
  if (first < 0 || count < 0 || std::max(first, count) > source.bytes ||
      (first + count) * size > source.bytes)
    return Stop::kMalformed;
  heap_.Assign(at.references[operands[0]],
               Heap::Share({source.object, source.data + first * size, count * size}));
  return Stop::kNone;
}

Interpreter::Stop Interpreter::Load(Cursor& at) {
  const Word* operands = std::exchange(at.pc, at.pc + 4);
  const Ref& source = at.references[operands[1]];
  const auto type = static_cast<DType>(operands[2]);
  const int64_t index = at.integers[operands[3]];
  if (index < 0 || index > source.bytes || (index + 1) * SizeOf(type) > source.bytes)
    return Stop::kMalformed;
  const char* data = source.data;
  if (stream_ != nullptr) [[unlikely]] {
    const absl::StatusOr<Ref> on_host = placement_.Fetch(source);
    if (!on_host.ok()) return Adopt(on_host.status());
    data = on_host->data;
  }
  at.integers[operands[0]] = type == DType::kI64 ? LoadUnaligned<int64_t>(data + 8 * index)
                                                 : Scalar::Load(type, data, index).ToInt();
  return Stop::kNone;
}

Interpreter::Stop Interpreter::Check(Cursor& at) {
  const Word* operands = std::exchange(at.pc, at.pc + 4);
  return Adopt(placement_.CheckInside(at.references[operands[0]], at.integers[operands[1]],
                                      at.integers[operands[2]], program_.messages[operands[3]],
                                      ReadBlanks(at)));
}

Interpreter::Stop Interpreter::RunKernel(Cursor& at) {
  const Word site = *at.pc++;
  const int kernel = program_.sites[site].kernel;
  const int num_outputs = program_.kernels[kernel].num_outputs;
  char* buffers[kernels::kMaxBuffers];
  int64_t buffer_bytes[kernels::kMaxBuffers];
  int64_t parameters[kernels::kMaxParameters];
  int count = 0;
  const absl::Span<const Word> tensors = NextList(at.pc);
  for (const Word operand : tensors) {
    const Ref& ref = at.references[operand];
    if (count < num_outputs && ref.object == nullptr) return Stop::kMalformed;
    buffers[count] = ref.data;
    buffer_bytes[count++] = ref.bytes;
  }
  count = 0;
  for (const Word operand : NextList(at.pc)) parameters[count++] = at.integers[operand];

  const kernels::Launch launch = LaunchOf(site, buffers, buffer_bytes, parameters);
  const Clock::time_point start = control_.observer ? Clock::now() : Clock::time_point();
  kernels::Outcome outcome = kernels::Outcome::kDone;
  if (stream_ == nullptr || loaded_.is_on_device(kernel)) [[likely]] {
    outcome = Dispatch(kernel, launch);
  } else {
    std::vector<Ref> operands;
    for (const Word operand : tensors) operands.push_back(at.references[operand]);
    const absl::StatusOr<kernels::Outcome> ran = placement_.RunOnHost(kernel, operands, launch);
    if (!ran.ok()) return Adopt(ran.status());
    outcome = *ran;
  }
  if (outcome != kernels::Outcome::kDone) return StopFor(outcome);
  if (control_.observer) [[unlikely]] {
    if (stream_ != nullptr) stream_->Wait();
    failure_ =
        control_.observer->KernelFinished(static_cast<int>(site), launch, start, Clock::now());
    if (!failure_.ok()) return Stop::kFailed;
  }
  return Poll();
}

Interpreter::Stop Interpreter::Pack(Cursor& at) {
  const Word* operands = std::exchange(at.pc, at.pc + 2);
  const absl::Span<const Word> fields = NextList(at.pc);
  const absl::Span<const Word> integers = NextList(at.pc);
  const Ref result =
      heap_.NewRecord(static_cast<int32_t>(operands[1]), std::ssize(fields), std::ssize(integers));
  Record* record = AsRecord(result);
  if (record == nullptr) return Stop::kOutOfMemory;
  std::ranges::transform(fields, record->fields(),
                         [&](Word operand) { return Transfer(at.references, operand); });
  std::ranges::transform(integers, record->integers(),
                         [&](Word operand) { return at.integers[operand]; });
  heap_.Assign(at.references[operands[0]], result);
  return Stop::kNone;
}

Interpreter::Stop Interpreter::Unpack(Cursor& at) {
  const absl::Span<const Word> fields = NextList(at.pc);
  const absl::Span<const Word> integers = NextList(at.pc);
  const Ref& source = at.references[*at.pc++];
  Record* record = AsRecord(source);
  if (record == nullptr || record->num_fields != std::ssize(fields) ||
      record->num_integers != std::ssize(integers))
    return Stop::kMalformed;
  const Ref held = Heap::Share(source);  // A field may be written over the record's register.
  for (size_t f = 0; f < fields.size(); ++f)
    heap_.Assign(at.references[fields[f]], Heap::Share(record->fields()[f]));
  for (size_t n = 0; n < integers.size(); ++n) at.integers[integers[n]] = record->integers()[n];
  heap_.Release(held);
  return Stop::kNone;
}

Interpreter::Stop Interpreter::Get(Cursor& at) {
  const Word* operands = std::exchange(at.pc, at.pc + 3);
  Record* record = AsRecord(at.references[operands[1]]);
  const int64_t position = at.integers[operands[2]];
  if (record == nullptr || position < 0 || position >= record->num_fields) return Stop::kMalformed;
  heap_.Assign(at.references[operands[0]], Heap::Share(record->fields()[position]));
  return Stop::kNone;
}

template <bool kInserts>
Interpreter::Stop Interpreter::Put(Cursor& at) {
  const Word* operands = std::exchange(at.pc, at.pc + 3);
  const Ref element = Transfer(at.references, operands[1]);
  Ref& list = at.references[operands[0]];
  const int64_t position = at.integers[operands[2]];
  const bool fits =
      AsList(list) != nullptr && position >= 0 && position < AsList(list)->num_fields + kInserts;
  if (fits &&
      (kInserts ? heap_.Insert(list, position, element) : heap_.Replace(list, position, element)))
    return Stop::kNone;
  heap_.Release(element);
  return fits ? Stop::kOutOfMemory : Stop::kMalformed;
}

Interpreter::Stop Interpreter::Erase(Cursor& at) {
  const Word* operands = std::exchange(at.pc, at.pc + 2);
  Ref& list = at.references[operands[0]];
  const int64_t position = at.integers[operands[1]];
  if (AsList(list) == nullptr || position < 0 || position >= AsList(list)->num_fields)
    return Stop::kMalformed;
  return heap_.Erase(list, position) ? Stop::kNone : Stop::kOutOfMemory;
}

}  // namespace limber::vm
