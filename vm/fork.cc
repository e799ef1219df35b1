// Runs the two calls after a `fork` at once, each with half of the threads. Neither pools nor
// counts of references are thread-safe, so each side has its own pool, borrows its arguments, and
// has its results copied out. Where that cannot be done, the calls just run in turn.

#include <algorithm>
#include <thread>
#include <utility>

#include "support/bytes.h"
#include "vm/interpreter.h"
#include "vm/operands.h"

namespace limber::vm {
namespace {

struct CallOperands {
  // Moves `pc` from the call's opcode to the next instruction.
  explicit CallOperands(const Word*& pc)
      : results(NextList(++pc)),
        integer_results(NextList(pc)),
        function(*pc++),
        arguments(NextList(pc)),
        integer_arguments(NextList(pc)) {}

  absl::Span<const Word> results;
  absl::Span<const Word> integer_results;
  Word function;
  absl::Span<const Word> arguments;
  absl::Span<const Word> integer_arguments;
};

}  // namespace

class Interpreter::Side {
 public:
  explicit Side(const Interpreter& parent)
      : pool_(parent.pool_.options()), interpreter_(&parent.loaded_, &pool_, nullptr) {}

  bool succeeded() const { return stop_ == Stop::kFinished; }

  // Only reads the caller's registers.
  void Run(const CallOperands& call, const Cursor& at, const RunControl& control,
           kernels::ThreadTeam* threads) {
    Interpreter& in = interpreter_;
    in.control_ = control;
    in.control_.may_fork = false;
    in.control_.threads = threads;
    try {
      in.passed_references_.clear();
      in.passed_integers_.clear();
      for (const Word operand : call.arguments) {
        const Ref& argument = at.references[operand / 2];
        in.passed_references_.push_back({nullptr, argument.data, argument.bytes});
      }
      for (const Word operand : call.integer_arguments)
        in.passed_integers_.push_back(at.integers[operand]);
      stop_ = in.RunFunction(in.FunctionAt(call.function));
    } catch (const std::bad_alloc&) {
      stop_ = Stop::kOutOfMemory;
    }
  }

  // Leaves the results in `copies`, as tensors of the caller's.
  Stop CopyResults(Interpreter& caller, std::vector<Ref>& copies) {
    if (stop_ == Stop::kFailed) caller.failure_ = std::exchange(interpreter_.failure_, {});
    if (!succeeded()) return stop_;
    for (const Ref& result : interpreter_.passed_references_) {
      if (AsRecord(result) != nullptr) return Stop::kMalformed;
      const Ref& copy = copies.emplace_back(caller.heap_.NewTensor(result.bytes));
      if (copy.object == nullptr) return Stop::kOutOfMemory;
      CopyBytes(copy.data, result.data, result.bytes);
    }
    return Stop::kNone;
  }

  const std::vector<int64_t>& integer_results() const { return interpreter_.passed_integers_; }

  void ReleaseResults() {
    if (!succeeded()) return;
    for (const Ref& result : interpreter_.passed_references_) interpreter_.heap_.Release(result);
  }

  void ShedSurplus() { pool_.ShedSurplus(); }

 private:
  allocator::Pool pool_;
  Interpreter interpreter_;
  Stop stop_ = Stop::kNone;
};

void Interpreter::ShedSurplusOfSides() {
  for (const std::shared_ptr<Side>& side : sides_) {
    if (side != nullptr) side->ShedSurplus();
  }
}

// The first side's failure is the one to report, so it ends the second, and not the reverse. Only
// the calling thread may ask `should_stop`, so it goes on asking while it waits.
Interpreter::Stop Interpreter::RunSides(SideTask run) {
  std::atomic<bool> is_abandoned = false;
  const std::function<bool(bool)> should_abandon = [&](bool) { return is_abandoned.load(); };
  const std::thread::id caller = std::this_thread::get_id();
  Stop stop = Stop::kNone;
  const auto run_half = [&](int half, kernels::ThreadTeam* threads) {
    RunControl control = control_;
    control.max_call_depth -= std::ssize(frames_);
    if (std::this_thread::get_id() != caller || is_abandoned) control.should_stop = &should_abandon;
    if (!run(half, control, threads) && half == 0) is_abandoned = true;
  };
  control_.threads->RunHalves(run_half, [&] {
    if (is_abandoned) return;
    stop = Poll();
    is_abandoned = stop != Stop::kNone;
  });
  return stop;
}

Interpreter::Stop Interpreter::Fork(Cursor& at) {
  // A limit on memory is kept by one pool, and an observer sees one kernel at a time.
  if (control_.threads == nullptr || stream_ != nullptr || !control_.may_fork ||
      control_.observer != nullptr || control_.scheduler != nullptr || pool_.limit() != SIZE_MAX)
    return Stop::kNone;
  const Word* end = at.pc;
  const CallOperands calls[] = {CallOperands(end), CallOperands(end)};
  const auto is_record = [&](Word operand) { return AsRecord(at.references[operand / 2]); };
  for (const CallOperands& call : calls) {
    if (std::ranges::any_of(call.arguments, is_record)) return Stop::kNone;
  }
  for (std::shared_ptr<Side>& side : sides_) {
    if (side == nullptr) side = std::make_shared<Side>(*this);
  }
  passed_references_.clear();
  passed_references_.reserve(calls[0].results.size() + calls[1].results.size());

  Stop stop = RunSides([&](int half, const RunControl& control, kernels::ThreadTeam* threads) {
    sides_[half]->Run(calls[half], at, control, threads);
    return sides_[half]->succeeded();
  });
  for (const std::shared_ptr<Side>& side : sides_) {
    if (stop == Stop::kNone) stop = side->CopyResults(*this, passed_references_);
    side->ReleaseResults();
  }
  if (stop != Stop::kNone) {
    for (const Ref& copy : passed_references_) heap_.Release(copy);
    return stop;
  }
  const Ref* copy = passed_references_.data();
  for (const int half : {0, 1}) {
    const CallOperands& call = calls[half];
    for (const Word operand : call.arguments) heap_.Release(Transfer(at.references, operand));
    for (const Word target : call.results) heap_.Assign(at.references[target], *copy++);
    const int64_t* integer = sides_[half]->integer_results().data();
    for (const Word target : call.integer_results) at.integers[target] = *integer++;
  }
  at.pc = end;
  return Stop::kNone;
}

}  // namespace limber::vm
