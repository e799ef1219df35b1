// A parsed Relay module. Variables are resolved to numbers; globals, types and constructors keep
// their names, since they may be used before they are defined.

#ifndef LIMBER_COMPILER_RELAY_AST_H_
#define LIMBER_COMPILER_RELAY_AST_H_

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ops/pins.h"
#include "ir/core/scalar.h"
#include "ir/core/signature.h"

namespace limber::relay {

struct Source {
  std::string path;
  absl::string_view text;
  std::vector<size_t> line_starts = {};
  bool is_prelude = false;
};

struct Location {
  // "model.relay:4:12".
  std::string Cite() const;
  // The line and a caret under the place, each after a line break.
  std::string Excerpt() const;
  absl::Status Error(absl::string_view what) const;

  const Source* source = nullptr;
  size_t offset = 0;
};

struct TypeExpr {
  enum class Kind : uint8_t { kUnknown, kTensor, kTuple, kFunction, kNamed };

  Kind kind = Kind::kUnknown;
  Location location = {};
  ValueSpec tensor = {};
  std::string name = {};  // Of an ADT or a type variable.
  std::vector<TypeExpr> arguments = {};
};

struct Adt;
struct Constructor {
  std::string name;
  const Adt* adt;
  int tag;
  std::vector<TypeExpr> fields;
};

struct Adt {
  std::string name;
  std::vector<std::string> parameters;
  std::deque<Constructor> constructors;
};

using Variable = int;

struct Binder {
  Variable variable = -1;  // Negative if the value is dropped.
  std::string name = {};
  TypeExpr type = {};
  Location location = {};
};

struct Pattern {
  enum class Kind : uint8_t { kAnything, kConstructor, kTuple };

  Kind kind = Kind::kAnything;
  Location location = {};
  Binder binder = {};  // For kAnything.
  std::string constructor = {};
  std::vector<Pattern> parts = {};
};

// Lists are flattened, and None is an attribute that is absent. What is neither a number nor a
// string is described in `text`, so that reading it as a number fails.
struct Attribute {
  std::vector<Scalar> numbers;
  std::string text;
  bool is_list = false;
};
using Attributes = std::map<std::string, Attribute>;

struct Function;

struct Expr {
  enum class Kind : uint8_t {
    kLiteral,
    kConstant,  // meta[name][index]
    kVariable,  // index
    kGlobal,    // name
    kName,      // A constructor or an operator.
    kFunction,
    kTuple,
    kProjection,  // Field `index` of the one child.
    kCall,        // The callee, then the arguments.
    kIf,
    kMatch,  // The subject, then an arm for each pattern.
    kBlock,  // A value for each binder, then the result.
  };

  Kind kind;
  Location location;
  std::vector<const Expr*> children = {};
  std::string name = {};
  int index = 0;
  Scalar literal = {};
  bool is_flexible = false;  // An integer without a suffix, or a `match?`.
  Attributes attributes = {};
  std::vector<Binder> binders = {};
  std::vector<Pattern> patterns = {};
  const Function* function = nullptr;
};

struct Function {
  int id;
  std::string name;  // "@main", "%loop" or "fn".
  Location location;
  std::vector<std::string> type_parameters = {};
  std::vector<Binder> parameters = {};
  TypeExpr result = {};
  const Expr* body = nullptr;
  std::vector<Variable> captures = {};
  Variable self = -1;  // The variable by which a local function calls itself.
};

struct Metadata {
  std::vector<ops::TensorData> constants;                     // meta[relay.Constant]
  std::map<std::string, std::vector<Attributes>> attributes;  // meta[relay.attrs.*]
};

// It refers to the text that it was parsed from.
struct Program {
  Program() = default;
  Program(Program&&) noexcept = default;

  // The module's own definitions hide those of the prelude.
  std::map<std::string, const Function*> globals;
  std::map<std::string, const Adt*> types;
  std::map<std::string, const Constructor*> constructors;
  std::optional<Metadata> metadata;

  std::deque<Source> sources;
  std::deque<Adt> adts;
  std::deque<Function> functions;
  std::deque<Expr> expressions;
  int num_variables = 0;
};

// Parses a module, adds the prelude, and checks that each `match` is exhaustive.
absl::StatusOr<Program> Parse(absl::string_view text, const std::string& path);

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_AST_H_
