// The walk goes forward once. It takes both sides of a branch that it cannot decide, and where they
// meet it forgets the integers that differ. Of a loop it takes the first iteration, and then
// forgets all that the loop writes. Tensors and other functions are never looked into.

#include "bindings/cli/size_checks.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/core/dim_math.h"
#include "support/arithmetic.h"

namespace limber::cli {
namespace {

using vm::Opcode;
using vm::Word;

constexpr int kMaxComplexity = 120;
constexpr int kWorkOfStep = 8;

// The integer registers that an instruction writes.
absl::Span<const Word> IntegerResults(const vm::Instruction& instruction) {
  switch (instruction.opcode) {
    case Opcode::kCall:
    case Opcode::kUnpack: return instruction.operands[1];
    case Opcode::kJumpIf:
    case Opcode::kJumpUnless: return {};
    default:
      return vm::InfoOf(instruction.opcode).operands[0] == 'i' ? instruction.operands[0]
                                                               : absl::Span<const Word>();
  }
}

// The reference registers that it may write.
absl::Span<const Word> ReferenceResults(const vm::Instruction& instruction) {
  const char first = vm::InfoOf(instruction.opcode).operands[0];
  return first == 'r' || first == 'R' ? instruction.operands[0] : absl::Span<const Word>();
}

std::optional<size_t> ForwardTarget(const vm::Instruction& instruction) {
  const Opcode opcode = instruction.opcode;
  if (opcode != Opcode::kJump && opcode != Opcode::kJumpIf && opcode != Opcode::kJumpUnless)
    return std::nullopt;
  return instruction.operands.back()[0];
}

bool Returns(const vm::Instruction& instruction) {
  return instruction.opcode == Opcode::kReturn || instruction.opcode == Opcode::kTailCall;
}

Dim Truth(const Dim& x) { return x.range().Within(kConditionRange) ? x : NotEqual(x, 0); }

// Where a condition says that two integers are equal, the simpler one replaces the other.
void Assume(const Dim& condition, Dims& integers) {
  const Atom* atom = condition.AsAtom();
  if (atom == nullptr) return;
  if (atom->kind == AtomKind::kMin && atom->range.min >= 0) {
    for (const Dim& part : atom->operands) Assume(part, integers);
  } else if (atom->kind == AtomKind::kEqual) {
    const auto [simple, complex] = std::ranges::minmax(atom->operands, {}, &Dim::complexity);
    if (simple.complexity() < complex.complexity()) std::ranges::replace(integers, complex, simple);
  }
}

}  // namespace

class SizeChecks::Walk {
 public:
  Walk(const SizeChecks& checks, absl::Span<const Dims> shapes, absl::Span<const Dim> untrue)
      : code_(checks.code_),
        work_left_(checks.work_left_),
        shapes_(shapes),
        untrue_(untrue),
        is_input_(shapes.size(), true),
        integers_(checks.entry_.integers.begin(), checks.entry_.integers.end()) {}

  SizeOutcome Run() && {
    for (const auto& [offset, instruction] : code_) {
      work_left_ -= kWorkOfStep;
      if (work_left_ < 0) return {};
      if (auto arrival = waiting_.extract(offset)) {
        if (is_reached_) Merge(integers_, arrival.mapped());
        integers_ = std::move(arrival.mapped());
        is_reached_ = true;
      }
      if (is_reached_) Step(instruction);
    }
    return std::move(outcome_);
  }

 private:
  Dim Unknown(Range range = {}) { return Dim::Symbol(next_unknown_++, range); }

  void Merge(const Dims& from, Dims& into) {
    work_left_ -= Count(into);
    for (int i = 0; i < Count(into); ++i) {
      if (from[i] == into[i]) continue;
      const Range a = from[i].range();
      const Range b = into[i].range();
      into[i] = Unknown({std::min(a.min, b.min), std::max(a.max, b.max)});
    }
  }

  void SendTo(size_t target, Dims integers) {
    if (const auto earlier = waiting_.find(target); earlier != waiting_.end())
      return Merge(integers, earlier->second);
    waiting_.emplace(target, std::move(integers));
  }

  bool Fails(size_t offset) const {
    const auto found = code_.find(offset);
    return found != code_.end() && found->second.opcode == Opcode::kFail;
  }

  void Branch(const Dim& is_taken, size_t target, size_t next) {
    const bool may_jump = is_taken != 0 && !Fails(target);
    is_reached_ = is_taken != 1 && !Fails(next);
    if (may_jump && is_reached_) {
      work_left_ -= Count(integers_);
      Dims taken = integers_;
      Assume(is_taken, taken);
      SendTo(target, std::move(taken));
      return Assume(Not(is_taken), integers_);
    }
    if (may_jump) SendTo(target, std::exchange(integers_, {}));
    if (!is_taken.is_constant()) outcome_.checks.push_back(may_jump ? is_taken : Not(is_taken));
  }

  void LeaveLoop(const vm::Instruction& loop) {
    for (auto at = code_.find(loop.operands.back()[0]); at != code_.lower_bound(loop.end); ++at) {
      const vm::Instruction& inner = at->second;
      for (const Word result : IntegerResults(inner)) integers_[result] = Unknown();
      Overwrite(ReferenceResults(inner));
      // A later iteration might take a way out that the first did not.
      if (Returns(inner) || ForwardTarget(inner) >= loop.end) outcome_.must_fail = false;
    }
  }

  void Overwrite(absl::Span<const Word> references) {
    for (const Word reference : references) {
      if (reference < is_input_.size()) is_input_[reference] = false;
    }
  }

  Dim Decided(const Dim& comparison) const {
    if (std::ranges::find(untrue_, comparison) != untrue_.end()) return 0;
    return std::ranges::find(untrue_, Not(comparison)) != untrue_.end() ? 1 : comparison;
  }

  Dim Divisor(const Dim& x) {
    if (x.is_constant()) outcome_.divisors.push_back(x.constant());
    return x;
  }

  // The value of an instruction's integer result.
  Dim Evaluate(const vm::Instruction& instruction, int result) {
    const auto in = [&](int operand) { return integers_[instruction.operands[operand][0]]; };
    switch (instruction.opcode) {
      case Opcode::kSet: return in(1);
      case Opcode::kAdd: return in(1) + in(2);
      case Opcode::kSub: return in(1) - in(2);
      case Opcode::kMul: return in(1) * in(2);
      case Opcode::kDiv: return FloorDiv(in(1), Divisor(in(2)));
      case Opcode::kMod: return FloorMod(in(1), Divisor(in(2)));
      case Opcode::kMin: return Min(in(1), in(2));
      case Opcode::kMax: return Max(in(1), in(2));
      case Opcode::kLess: return Decided(Less(in(1), in(2)));
      case Opcode::kEqual: return Decided(Equal(in(1), in(2)));
      case Opcode::kSelect: return Select(Truth(in(1)), in(2), in(3));
      case Opcode::kUnpack: {
        const Word record = instruction.operands[2][0];
        const bool is_known = record < is_input_.size() && is_input_[record] &&
                              shapes_[record].size() == instruction.operands[1].size();
        return is_known ? shapes_[record][result] : Unknown();
      }
      default: return Unknown();
    }
  }

  void Step(const vm::Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    if (const std::optional<size_t> target = ForwardTarget(instruction)) {
      const Dim test = opcode == Opcode::kJump ? 1 : Truth(integers_[instruction.operands[0][0]]);
      Branch(opcode == Opcode::kJumpUnless ? Not(test) : test, *target, instruction.end);
    } else if (opcode == Opcode::kLoop) {
      LeaveLoop(instruction);
    } else if (opcode == Opcode::kFail || Returns(instruction)) {
      outcome_.must_fail &= opcode == Opcode::kFail;
      is_reached_ = false;
    } else {
      const absl::Span<const Word> results = IntegerResults(instruction);
      for (int i = 0; i < Count(results); ++i) {
        const Dim value = Evaluate(instruction, i);
        integers_[results[i]] =
            value.complexity() > kMaxComplexity ? Unknown(value.range()) : value;
      }
      Overwrite(ReferenceResults(instruction));
    }
  }

  const std::map<size_t, vm::Instruction>& code_;
  int64_t& work_left_;
  absl::Span<const Dims> shapes_;
  absl::Span<const Dim> untrue_;
  std::vector<bool> is_input_;  // Whether a parameter's register still holds it.
  Dims integers_;
  bool is_reached_ = true;
  std::map<size_t, Dims> waiting_;  // The integers of the jumps to later instructions.
  int next_unknown_ = kFirstUnknown;
  SizeOutcome outcome_ = {.must_fail = true};
};

SizeChecks::SizeChecks(const vm::Program& program) : entry_(program.functions.front()) {
  size_t offset = 0;
  while (std::optional<vm::Instruction> instruction = vm::Decode(entry_.code, offset)) {
    const size_t end = instruction->end;
    code_.emplace(std::exchange(offset, end), std::move(*instruction));
  }
}

SizeOutcome SizeChecks::Run(absl::Span<const Dims> shapes, absl::Span<const Dim> untrue) const {
  work_left_ -= Count(entry_.integers);
  return work_left_ < 0 ? SizeOutcome() : Walk(*this, shapes, untrue).Run();
}

}  // namespace limber::cli
