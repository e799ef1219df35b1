// What a .vmexe holds.

#ifndef LIMBER_VM_PROGRAM_H_
#define LIMBER_VM_PROGRAM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "ir/core/signature.h"
#include "kernels/description.h"
#include "support/bytes.h"
#include "vm/instructions.h"
#include "vm/metadata.h"

namespace limber::vm {

struct ConstantRegister {
  int reference = 0;
  int constant = 0;
};

struct Arity {
  friend bool operator==(const Arity&, const Arity&) = default;
  int references = 0;
  int integers = 0;
};

struct Function {
  std::string name;
  Arity parameters;  // They arrive in the first registers of each bank.
  Arity results;
  // How a frame starts. Constants are registers that no instruction writes.
  std::vector<int64_t> integers;
  int num_references = 0;
  std::vector<ConstantRegister> constants;
  std::vector<Word> code;
};

// One use of a kernel, and the parts of the model that it computes there.
struct CallSite {
  int kernel = 0;
  int source = 0;                 // The one that costs most.
  std::vector<int> node_sources;  // For each of the kernel's nodes, or empty if unknown.
  std::string result;             // For people: "float32[batch, 3]".
};

enum class Target : uint8_t { kCpu, kCuda };

// Computes constants from other constants, once, when the program is loaded. The function takes
// nothing and runs straight through. Its results are numbered on from the stored constants.
struct Startup {
  int function = 0;
  std::vector<int64_t> result_bytes;
};

struct Program {
  int num_constants() const {
    return static_cast<int>(constants.size() + (startup ? startup->result_bytes.size() : 0));
  }

  Target target = Target::kCpu;
  bool allow_tf32 = false;  // In the products that cuBLAS computes.
  Signature signature;
  std::vector<Function> functions;  // The first is the entry.
  std::vector<kernels::Kernel> kernels;
  std::vector<CallSite> sites;
  std::vector<std::string> messages;
  std::vector<std::string> sources;
  std::vector<Bytes> constants;
  std::optional<Startup> startup;
  std::optional<Metadata> metadata;
};

struct Instruction {
  Opcode opcode;
  // The words of each operand, without the count of a list.
  std::vector<absl::Span<const Word>> operands;
  size_t end;
};

// Nothing if there is no whole instruction at `offset`.
std::optional<Instruction> Decode(absl::Span<const Word> code, size_t offset);

// Checks all that the interpreter and the back ends take on trust. What depends on the values in
// registers is checked as the program runs.
absl::Status Verify(const Program& program);

std::string Disassemble(const Program& program);

}  // namespace limber::vm

#endif  // LIMBER_VM_PROGRAM_H_
