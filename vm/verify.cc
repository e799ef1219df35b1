#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"
#include "vm/program.h"

namespace limber::vm {
namespace {

bool Below(int64_t index, size_t count) { return index >= 0 && static_cast<size_t>(index) < count; }

bool IsWellFormed(const ValueSpec& spec, const Signature& signature) {
  switch (spec.kind) {
    case ValueKind::kTensor:
      return static_cast<int>(spec.dtype) < kNumDTypes && spec.axes.size() <= kMaxRank;
    case ValueKind::kList:
    case ValueKind::kOptional:
      return spec.element.size() == 1 && IsWellFormed(spec.element[0], signature);
    case ValueKind::kAdt: return Below(spec.adt, signature.adts.size());
  }
  return false;
}

bool IsWellFormed(const StateSpec& state, const Signature& signature) {
  if (!Below(state.input, signature.inputs.size()) ||
      !Below(state.output, signature.outputs.size()))
    return false;
  const ValueSpec& input = signature.inputs[state.input].spec;
  const ValueSpec& output = signature.outputs[state.output].spec;
  return input.kind == ValueKind::kTensor && output.kind == ValueKind::kTensor &&
         input.dtype == output.dtype &&
         (!state.growing_axis || (input.has_rank && Below(*state.growing_axis, input.axes.size())));
}

// The session checks the value against the input's type, as it does one that a caller gives.
bool HasWellFormedDefaults(const Signature& signature) {
  absl::flat_hash_set<int> inputs;
  return std::ranges::all_of(signature.defaults, [&](const DefaultSpec& fallback) {
    return Below(fallback.input, signature.inputs.size()) && inputs.insert(fallback.input).second &&
           signature.inputs[fallback.input].spec.kind == ValueKind::kTensor;
  });
}

bool IsWellFormed(const Signature& signature) {
  const auto fits = [&](const ValueSpec& spec) { return IsWellFormed(spec, signature); };
  for (const AdtSpec& adt : signature.adts) {
    for (const ConstructorSpec& constructor : adt.constructors) {
      if (!std::ranges::all_of(constructor.fields, fits)) return false;
    }
  }
  absl::flat_hash_set<int> inputs;
  absl::flat_hash_set<int> outputs;
  for (const StateSpec& state : signature.states) {
    if (!IsWellFormed(state, signature) || !inputs.insert(state.input).second ||
        !outputs.insert(state.output).second)
      return false;
  }
  if (const std::optional<int> key = signature.random_key;
      key && (!Below(*key, signature.inputs.size()) || inputs.contains(*key) ||
              std::ranges::count(signature.defaults, *key, &DefaultSpec::input) > 0))
    return false;
  return HasWellFormedDefaults(signature) &&
         std::ranges::all_of(signature.inputs, fits, &NamedSpec::spec) &&
         std::ranges::all_of(signature.outputs, fits, &NamedSpec::spec);
}

bool IsWellFormed(const CallSite& site, const Program& program) {
  const auto is_source = [&](int source) { return Below(source, program.sources.size()); };
  return Below(site.kernel, program.kernels.size()) && is_source(site.source) &&
         (site.node_sources.empty() ||
          site.node_sources.size() == program.kernels[site.kernel].nodes.size()) &&
         std::ranges::all_of(site.node_sources, is_source);
}

// No deadline covers loading, so the function may neither loop nor call. Its code is verified.
bool IsWellFormed(const Startup& startup, const Program& program) {
  if (startup.function == 0 || !Below(startup.function, program.functions.size())) return false;
  const Function& function = program.functions[startup.function];
  for (size_t at = 0; at < function.code.size(); at = Decode(function.code, at)->end) {
    const auto opcode = static_cast<Opcode>(function.code[at]);
    if (opcode == Opcode::kLoop || opcode == Opcode::kCall || opcode == Opcode::kTailCall)
      return false;
  }
  const auto is_stored = [&](const ConstantRegister& entry) {
    return entry.constant < Count(program.constants);
  };
  int64_t room = kMaxStartupBytes;
  const auto fits = [&](int64_t bytes) { return bytes >= 0 && (room -= bytes) >= 0; };
  return function.parameters == Arity() &&
         function.results == Arity{Count(startup.result_bytes), 0} &&
         std::ranges::all_of(function.constants, is_stored) &&
         std::ranges::all_of(startup.result_bytes, fits);
}

class FunctionVerifier {
 public:
  FunctionVerifier(const Program& program, const Function& function)
      : program_(program), function_(function), is_start_(function.code.size()) {}

  absl::Status Run() {
    if (!FrameFits()) return Invalid("its registers are malformed");
    std::optional<Opcode> last;
    for (size_t offset = 0; offset < function_.code.size();) {
      const std::optional<Instruction> instruction = Decode(function_.code, offset);
      if (!instruction) return Invalid("there is no instruction at ", offset);
      is_start_[offset] = true;
      last = instruction->opcode;
      offset = instruction->end;
    }
    if (last != Opcode::kReturn && last != Opcode::kFail && last != Opcode::kTailCall)
      return Invalid("it runs past its end");
    for (size_t offset = 0; offset < function_.code.size(); ++offset) {
      if (!is_start_[offset]) continue;
      const Instruction instruction = *Decode(function_.code, offset);
      if (!OperandsFit(instruction, offset) || !CountsFit(instruction)) {
        return Invalid("the ", InfoOf(instruction.opcode).name, " at ", offset,
                       " has a wrong operand");
      }
    }
    return absl::OkStatus();
  }

 private:
  bool FrameFits() const {
    const Function& f = function_;
    // Every register is named somewhere, which bounds what a frame can make us allocate.
    const size_t most_references = f.code.size() + f.constants.size() + kMaxUnusedParameters;
    const auto fits = [&](const ConstantRegister& entry) {
      return entry.reference >= f.parameters.references && entry.reference < f.num_references &&
             Below(entry.constant, program_.num_constants());
    };
    return Below(f.num_references, most_references) &&
           Below(f.parameters.references, f.num_references + 1) &&
           Below(f.parameters.integers, f.integers.size() + 1) &&
           std::ranges::all_of(f.constants, fits);
  }

  bool OperandFits(char kind, Word word, bool goes_back, size_t offset) const {
    switch (kind) {
      case 'i': return word < function_.integers.size();
      case 'r': return Below(word, function_.num_references);
      case 't': return Below(word / 2, function_.num_references);
      case 'd': return word < kNumDTypes;
      // Only `loop` goes back, so only it needs to look at the deadline.
      case 'l': return word < is_start_.size() && is_start_[word] && (word <= offset) == goes_back;
      case 'f': return word < program_.functions.size();
      case 'k': return word < program_.sites.size();
      case 'm': return word < program_.messages.size();
      default: return word <= INT32_MAX;
    }
  }

  bool OperandsFit(const Instruction& instruction, size_t offset) const {
    const char* kinds = InfoOf(instruction.opcode).operands;
    for (const absl::Span<const Word> words : instruction.operands) {
      const char kind = absl::ascii_tolower(*kinds++);
      for (const Word word : words) {
        if (!OperandFits(kind, word, instruction.opcode == Opcode::kLoop, offset)) return false;
      }
    }
    return true;
  }

  // Neither a fork nor a call ends a function, so there is an instruction after each.
  bool IsCall(size_t offset) const {
    return static_cast<Opcode>(function_.code[offset]) == Opcode::kCall;
  }

  bool CountsFit(const Instruction& instruction) const {
    const auto& operands = instruction.operands;
    const auto arity = [&](int first) {
      return Arity{Count(operands[first]), Count(operands[first + 1])};
    };
    switch (instruction.opcode) {
      case Opcode::kCall: {
        const Function& callee = program_.functions[operands[2][0]];
        return arity(0) == callee.results && arity(3) == callee.parameters;
      }
      case Opcode::kTailCall: {
        const Function& callee = program_.functions[operands[0][0]];
        return function_.results == callee.results && arity(1) == callee.parameters;
      }
      case Opcode::kFork:
        return IsCall(instruction.end) && IsCall(Decode(function_.code, instruction.end)->end);
      case Opcode::kReturn: return arity(0) == function_.results;
      case Opcode::kAllocate: return operands[2].size() <= kMaxRank;
      case Opcode::kLoad: return !IsFloat(static_cast<DType>(operands[2][0]));
      case Opcode::kKernel: {
        const kernels::Kernel& kernel = program_.kernels[program_.sites[operands[0][0]].kernel];
        return arity(1) == Arity{Count(kernel.buffers), kernel.num_parameters};
      }
      default: return true;
    }
  }

  static constexpr size_t kMaxUnusedParameters = 1 << 16;

  const Program& program_;
  const Function& function_;
  std::vector<bool> is_start_;
};

}  // namespace

absl::Status Verify(const Program& program) {
  const Signature& signature = program.signature;
  if (program.target != Target::kCpu && program.target != Target::kCuda)
    return Invalid("its target is unknown");
  if (!IsWellFormed(signature)) return Invalid("the signature is malformed");
  if (program.functions.empty() ||
      program.functions[0].parameters != Arity{Count(signature.inputs), 0} ||
      program.functions[0].results != Arity{Count(signature.outputs), 0}) {
    return Invalid("the entry function does not match the signature");
  }
  for (int k = 0; k < Count(program.kernels); ++k) {
    RETURN_IF_ERROR(
        Prefixed(absl::StrCat("kernel ", k, ": "), kernels::Verify(program.kernels[k])));
  }
  for (const CallSite& site : program.sites) {
    if (!IsWellFormed(site, program)) return Invalid("a kernel call site is malformed");
  }
  for (const Function& function : program.functions) {
    RETURN_IF_ERROR(Prefixed(absl::StrCat("function ", Quoted(function.name), ": "),
                             FunctionVerifier(program, function).Run()));
  }
  if (program.startup && !IsWellFormed(*program.startup, program))
    return Invalid("the startup function is malformed");
  return absl::OkStatus();
}

}  // namespace limber::vm
