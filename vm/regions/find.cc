#include "vm/regions/find.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "vm/regions/plan_memory.h"

namespace limber::vm {
namespace {

using kernels::Step;
using Kind = Step::Kind;

// A longer loop spends its time in its kernels, and would take LLVM long.
constexpr int kMaxInstructions = 2000;

std::optional<ScalarFn> IntegerFunctionOf(Opcode opcode) {
  switch (opcode) {
    case Opcode::kSet: return ScalarFn::kCast;
    case Opcode::kAdd: return ScalarFn::kAdd;
    case Opcode::kSub: return ScalarFn::kSub;
    case Opcode::kMul: return ScalarFn::kMul;
    case Opcode::kDiv: return ScalarFn::kFloorDiv;
    case Opcode::kMod: return ScalarFn::kFloorMod;
    case Opcode::kMin: return ScalarFn::kMin;
    case Opcode::kMax: return ScalarFn::kMax;
    case Opcode::kLess: return ScalarFn::kLess;
    case Opcode::kEqual: return ScalarFn::kEqual;
    case Opcode::kSelect: return ScalarFn::kSelect;
    default: return std::nullopt;
  }
}

absl::Span<const Word> IntegersWrittenBy(const Instruction& instruction) {
  const Opcode opcode = instruction.opcode;
  if (opcode == Opcode::kCall || opcode == Opcode::kUnpack) return instruction.operands[1];
  const bool only_tests = opcode == Opcode::kJumpIf || opcode == Opcode::kJumpUnless;
  if (InfoOf(opcode).operands[0] != 'i' || only_tests) return {};
  return instruction.operands[0];
}

// A function's instructions, and what is true of its registers throughout.
struct Listing {
  // The first and the last instruction that name a register, other than to drop it.
  struct Mentions {
    bool AreWithin(int begin, int end) const { return begin <= first && last < end; }
    int first = INT32_MAX;
    int last = -1;
  };

  Listing(const Program& program, const Function& function)
      : integers(function.integers.size()),
        references(function.num_references),
        constant_integers(function.integers.begin(), function.integers.end()),
        constant_bytes(function.num_references) {
    std::fill_n(constant_integers.begin(), function.parameters.integers, std::nullopt);
    for (size_t at = 0; at < function.code.size(); at = instructions.back().end) {
      offsets.push_back(at);
      instructions.push_back(*Decode(function.code, at));
      for (const Word written : IntegersWrittenBy(instructions.back()))
        constant_integers[written].reset();
      if (instructions.back().opcode != Opcode::kDrop) NoteMentions(instructions.back());
    }
    offsets.push_back(function.code.size());
    for (const auto& [reference, constant] : function.constants) {
      const int stored = Count(program.constants);
      constant_bytes[reference] = constant < stored
                                      ? std::ssize(program.constants[constant])
                                      : program.startup->result_bytes[constant - stored];
    }
  }

  int IndexOf(Word offset) const {
    return static_cast<int>(std::ranges::lower_bound(offsets, offset) - offsets.begin());
  }

  std::vector<Instruction> instructions;
  std::vector<Word> offsets;
  std::vector<Mentions> integers;
  std::vector<Mentions> references;
  std::vector<std::optional<int64_t>> constant_integers;
  std::vector<std::optional<int64_t>> constant_bytes;

 private:
  void NoteMentions(const Instruction& instruction) {
    const char* kinds = InfoOf(instruction.opcode).operands;
    for (const absl::Span<const Word> words : instruction.operands) {
      const char kind = absl::ascii_tolower(*kinds++);
      if (kind != 'i' && kind != 'r' && kind != 't') continue;
      for (const Word word : words) {
        Mentions& mentions =
            kind == 'i' ? integers[word] : references[kind == 't' ? word / 2 : word];
        mentions.last = Count(instructions) - 1;
        mentions.first = std::min(mentions.first, mentions.last);
      }
    }
  }
};

// Turns the instructions from `begin` to before `end` into steps.
class Translator {
 public:
  Translator(const Program& program, const Listing& listing, int begin, int end)
      : program_(program), listing_(listing), begin_(begin), end_(end) {}

  std::optional<LoopRegion> Run() && {
    std::vector<int> first_steps;
    for (int i = begin_; i < end_; ++i) {
      first_steps.push_back(Count(region_.steps));
      if (!Translate(listing_.instructions[i])) return std::nullopt;
      loop_.offsets.resize(region_.steps.size(), listing_.offsets[i]);
    }
    first_steps.push_back(Count(region_.steps));
    for (Step& step : region_.steps) {
      if (step.kind != Kind::kJump && step.kind != Kind::kLoop) continue;
      const int target = listing_.IndexOf(step.target);
      if (target < begin_ || target > end_) return std::nullopt;
      step.target = first_steps[target - begin_];
    }
    // On a device, a slot that is used again would cost a barrier.
    if (!PlanMemory(region_, program_.target == Target::kCpu)) return std::nullopt;
    loop_.begin = listing_.offsets[begin_];
    loop_.end = listing_.offsets[end_];
    return std::move(loop_);
  }

 private:
  int Integer(Word word) {
    const auto [entry, is_new] = integers_.try_emplace(word, Count(integers_));
    if (is_new) {
      loop_.integer_registers.push_back(word);
      region_.integers.push_back({.constant = listing_.constant_integers[word],
                                  .is_output = !listing_.integers[word].AreWithin(begin_, end_)});
    }
    return entry->second;
  }

  int Tensor(Word word) {
    const auto [entry, is_new] = tensors_.try_emplace(word, Count(tensors_));
    if (is_new) {
      loop_.reference_registers.push_back(word);
      region_.tensors.push_back({.constant = listing_.constant_bytes[word],
                                 .is_output = !listing_.references[word].AreWithin(begin_, end_)});
    }
    return entry->second;
  }

  // A step whose operands are the instruction's registers, in order, after any result.
  Step& Add(Kind kind, const Instruction& instruction, bool has_result) {
    Step step = {kind};
    const char* letters = InfoOf(instruction.opcode).operands;
    for (const absl::Span<const Word> words : instruction.operands) {
      const char letter = absl::ascii_tolower(*letters++);
      for (const Word word : words) {
        if (letter == 'd') step.type = static_cast<DType>(word);
        if (letter == 'l') step.target = static_cast<int>(word);
        if (letter != 'i' && letter != 'r' && letter != 't') continue;
        const int number = letter == 'i' ? Integer(word) : Tensor(letter == 't' ? word / 2 : word);
        if (std::exchange(has_result, false)) {
          step.result = number;
        } else {
          (letter == 'i' ? step.integers : step.tensors).push_back(number);
        }
      }
    }
    return region_.steps.emplace_back(std::move(step));
  }

  // For an instruction that changes its first operand.
  void AddUpdate(Kind kind, const Instruction& instruction) {
    Step& step = Add(kind, instruction, false);
    step.result = kind == Kind::kLoop ? step.integers.front() : step.tensors.front();
  }

  void AddMove(const Instruction& instruction) {
    const Step move = Add(Kind::kMove, instruction, true);
    const bool hands_over = instruction.operands[1][0] % 2 == 1;
    if (hands_over && move.tensors.front() != move.result)
      region_.steps.push_back({Kind::kDrop, move.tensors.front()});
  }

  void AddCall(const Instruction& instruction) {
    const Word site = instruction.operands[0][0];
    Add(Kind::kKernel, instruction, false).target = Count(loop_.sites);
    loop_.sites.push_back(site);
    region_.calls.push_back(&program_.kernels[program_.sites[site].kernel]);
  }

  bool Translate(const Instruction& instruction) {
    if (const std::optional<ScalarFn> fn = IntegerFunctionOf(instruction.opcode)) {
      Add(Kind::kCompute, instruction, true).fn = *fn;
      return true;
    }
    switch (instruction.opcode) {
      case Opcode::kJump:
      case Opcode::kJumpUnless: Add(Kind::kJump, instruction, false); break;
      case Opcode::kJumpIf: Add(Kind::kJump, instruction, false).when = true; break;
      case Opcode::kLoop: AddUpdate(Kind::kLoop, instruction); break;
      case Opcode::kFail: Add(Kind::kFail, instruction, false); break;
      case Opcode::kMove: AddMove(instruction); break;
      case Opcode::kDrop: Add(Kind::kDrop, instruction, true); break;
      case Opcode::kSame: Add(Kind::kSame, instruction, true); break;
      case Opcode::kAllocate: Add(Kind::kAllocate, instruction, true); break;
      case Opcode::kSlice: Add(Kind::kSlice, instruction, true); break;
      case Opcode::kOwn: AddUpdate(Kind::kOwn, instruction); break;
      case Opcode::kAppend: AddUpdate(Kind::kAppend, instruction); break;
      case Opcode::kLoad: Add(Kind::kLoad, instruction, true); break;
      case Opcode::kCheck: Add(Kind::kCheck, instruction, false); break;
      case Opcode::kKernel: AddCall(instruction); break;
      default: return false;
    }
    return true;
  }

  const Program& program_;
  const Listing& listing_;
  const int begin_;
  const int end_;
  LoopRegion loop_;
  kernels::Region& region_ = loop_.region;
  absl::flat_hash_map<Word, int> integers_;
  absl::flat_hash_map<Word, int> tensors_;
};

}  // namespace

std::vector<LoopRegion> FindRegions(const Program& program) {
  std::vector<LoopRegion> found;
  for (int f = 0; f < Count(program.functions); ++f) {
    const Listing listing(program, program.functions[f]);
    // Loops nest only so deep, unless the file is made to waste our time.
    int64_t budget = int64_t{4} * kMaxLoopNesting * Count(listing.instructions);
    // Backwards, so that a loop comes before those inside it.
    for (int end = Count(listing.instructions); end > 0; --end) {
      const Instruction& last = listing.instructions[end - 1];
      if (last.opcode != Opcode::kLoop) continue;
      const int begin = listing.IndexOf(last.operands[3][0]);
      if (end - begin > std::min<int64_t>(kMaxInstructions, budget)) continue;
      budget -= end - begin;
      if (std::optional<LoopRegion> loop = Translator(program, listing, begin, end).Run()) {
        found.emplace_back(*std::move(loop)).function = f;
        end = begin + 1;
      }
    }
  }
  return found;
}

}  // namespace limber::vm
