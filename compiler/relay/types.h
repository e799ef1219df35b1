// Types are not inferred ahead of lowering, but found by it: a value's type is the join of all
// that can flow into it. `Nil` is a List of Never, and joining it with a list of tensors gives the
// latter. Records look the same whatever their type's arguments, so such a join costs nothing.

#ifndef LIMBER_COMPILER_RELAY_TYPES_H_
#define LIMBER_COMPILER_RELAY_TYPES_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/ops/tensor.h"
#include "compiler/relay/ast.h"

namespace limber::relay {

struct Type {
  enum class Kind : uint8_t {
    kNever,  // No value: control does not get here.
    kTensor,
    kTuple,
    kClosure,  // Of a known function. Its parts are what it captures.
    kAdt,      // Its parts are the type's arguments.
    kArray,    // A tensor array. Its one part is its elements.
    kBoxed,    // A closure that is known only at run time.
  };

  bool is_never() const { return kind == Kind::kNever; }
  bool can_be_tensor() const { return is_never() || kind == Kind::kTensor; }
  bool is_record() const {
    return kind == Kind::kAdt || kind == Kind::kArray || kind == Kind::kBoxed;
  }

  Kind kind = Kind::kNever;
  std::vector<Type> parts = {};

  DType dtype = DType::kF32;
  std::vector<int64_t> shape = {};     // -1 where it varies.
  std::optional<Bytes> constant = {};  // The elements, if they are always the same.

  const Function* function = nullptr;
  const Adt* adt = nullptr;
  std::set<int> closures = {};  // Those that a boxed one may be, as numbered by TypeTable.
};

bool operator==(const Type& a, const Type& b);

// As the user would write it.
std::string ToString(const Type& type);
// The same for all types that can be joined.
std::string Skeleton(const Type& type);
int CountNodes(const Type& type);

// A value at compile time. Tuples and known closures exist only here.
struct Term {
  Term() = default;
  Term(ops::Tensor tensor)  // NOLINT(google-explicit-constructor): a tensor is a term.
      : kind(Type::Kind::kTensor), tensor(tensor) {}
  Term(ir::Value* record, Type type)
      : kind(type.kind), record(record), record_type(std::move(type)) {}
  static Term Tuple(std::vector<Term> fields);
  static Term Closure(const Function* function, std::vector<Term> captures);

  bool is_never() const { return kind == Type::Kind::kNever; }
  bool is_tensor() const { return kind == Type::Kind::kTensor; }

  Type::Kind kind = Type::Kind::kNever;
  ops::Tensor tensor;
  bool is_flexible = false;  // An integer literal that takes on the type that it meets.
  std::vector<Term> parts;
  const Function* function = nullptr;
  ir::Value* record = nullptr;
  Type record_type;
};
using Terms = std::vector<Term>;

// With `keeps_weights`, constant tensors other than scalars keep their elements.
Type TypeOf(const Term& term, bool keeps_weights = false);

// What is known of the closures that live in records. It only ever widens, and lowering starts
// over until it no longer does.
class TypeTable {
 public:
  // A closure's tag is its number.
  const Type& closure(int number) const { return closures_[number]; }
  int NumberOf(const Type& closure);

  // The type of the same values inside a record.
  Type Boxed(const Type& type);
  std::optional<Type> Join(const Type& a, const Type& b);
  // Joins `more` into `type`, noting any change. False if they cannot be joined.
  bool Widen(Type& type, const Type& more);

  void NoteChange() { changed_ = true; }
  bool TakeChanged() { return std::exchange(changed_, false); }

 private:
  std::deque<Type> closures_;
  std::map<std::string, int> numbers_;
  bool changed_ = false;
};

// The type that an annotation names, given its type variables. Nothing if it leaves a part open.
std::optional<Type> Resolve(const Program& program, const TypeExpr& expr,
                            const std::vector<std::string>& variables = {},
                            const std::vector<Type>& values = {});

// "Tensor[(?, 3), float32]".
std::string ToString(const TypeExpr& expr);

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_TYPES_H_
