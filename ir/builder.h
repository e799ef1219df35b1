#ifndef LIMBER_IR_BUILDER_H_
#define LIMBER_IR_BUILDER_H_

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "ir/core/message.h"
#include "ir/ops.h"

namespace limber::ir {

// Computes the elements of an op's results when its operands are constants, or declines.
using Folder = std::optional<std::vector<Bytes>> (*)(const Op&);

struct BuilderOptions {
  // Without it, ops are built just as they are asked for, which tests compare against.
  bool simplify = true;
  Folder folder = nullptr;
  // Without it, checks are taken to hold, as when ops are built for one whose checks have been
  // made.
  bool checks = true;
};

// Appends ops to blocks. It simplifies and folds each op, and reuses an equal one that is in
// scope, so the result of a call need not be a new op of that kind.
//
// The methods for tensor ops hold each op's rule for its result's type. They trust their operands.
class Builder {
  struct OpHash {
    size_t operator()(const Op* op) const;
  };
  struct OpEqual {
    bool operator()(const Op* a, const Op* b) const;
  };

 public:
  // A block under construction. Several may be open at once.
  struct Scope {
    Block* block = nullptr;
    Scope* parent = nullptr;
    absl::flat_hash_set<const Op*, OpHash, OpEqual> ops = {};
    absl::flat_hash_set<Dim> facts = {};  // Conditions known to hold here.
  };

  explicit Builder(Module* module, BuilderOptions options = {})
      : module_(module), options_(options) {}

  Module& module() const { return *module_; }
  const BuilderOptions& options() const { return options_; }
  void set_folder(Folder folder) { options_.folder = folder; }

  Scope* scope() const { return scope_; }
  void set_scope(Scope* scope) { scope_ = scope; }
  // Opens `block`, or a new one, inside `parent`, which is null for a function's body.
  Scope* NewScope(Scope* parent, Block* block = nullptr);
  // Moves the ops of a child scope to the end of the current one.
  void Absorb(Scope* child);

  int source() const { return source_; }
  void set_source(int source) { source_ = source; }

  void Assume(const Dim& condition) { scope_->facts.insert(condition); }
  // 1 or 0 if the scope's facts decide the condition, else the condition itself.
  Dim Decide(const Dim& condition) const;

  // Builds any op. The caller gives it new symbols, if it defines any, but no result values.
  Bundle Create(Op op, std::vector<Type> types);
  Value* CreateOne(Op op, Type type) { return Create(std::move(op), {std::move(type)}).values[0]; }

  // Builds a tensor op again, on other operands of the same types.
  Values Copy(const Op& op, Values operands);

  Value* Constant(Type type, Bytes data);
  Value* Constant(const Scalar& scalar);
  Value* Undefined(Type type);
  Value* Iota(const Dim& length);
  Value* FromDims(Type type, Dims elements);
  Value* Map(ScalarFn fn, Values operands, DType cast_to = DType::kBool);
  Value* View(Value* x, Dims dims, Dims coordinates);
  Value* MoveAxis(Value* x, int from, int to);
  // `scalar` has one element.
  Value* Splat(Value* scalar, Dims dims);
  Value* Reshape(Value* x, Dims dims);
  Value* Concat(Values pieces, int axis);
  // With the ends that another concat of such pieces has.
  Value* Concat(Values pieces, int axis, Dims ends);
  Value* Pad(Value* x, Value* scalar, Dims offsets, Dims dims);
  Value* Gather(Value* x, int axis, const Values& indices);
  Value* Scatter(Value* x, Value* updates, int axis, const Values& indices,
                 std::optional<ScalarFn> combine);
  Value* Reduce(ScalarFn fn, Value* x, std::vector<int> axes);
  Value* MatMul(Value* a, Value* b);

  // The elements of a tensor whose type CanHoldDims.
  Dims Read(Value* x);
  // `dim` itself, or a symbol for it if it is a large expression.
  Dim Abbreviate(const Dim& dim);
  void Check(const Dim& condition, const Message& message);
  void CheckElements(Value* x, const Dim& low, const Dim& end, const Message& message);

  Value* Pack(int tag, Bundle fields);
  // Builds an op that reads one integer of an object: its tag or its length.
  Dim Inspect(OpKind kind, Value* object);

 private:
  std::optional<Bundle> Fold(const Op& op);
  const Op* FindInScope(const Op& op) const;

  Module* module_;
  BuilderOptions options_;
  std::deque<Scope> scopes_;
  Scope* scope_ = nullptr;
  int source_ = 0;
  absl::flat_hash_set<const Op*, OpHash, OpEqual> constants_;
};

// The values that an element of this type can have, as far as a dim can hold them.
Range RangeOf(DType type);

}  // namespace limber::ir

#endif  // LIMBER_IR_BUILDER_H_
