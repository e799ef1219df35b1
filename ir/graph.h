// The graph IR: SSA with flat op lists and nested regions.
//
// It has two kinds of operand, as the VM has two banks of registers. Values are tensors and
// objects. Integers are dims, over symbols that each have one defining point. A tensor has no
// shape of its own at run time: its type says how to compute it from the symbols in scope, so
// every join passes the extents that vary as integers beside the tensors.

#ifndef LIMBER_IR_GRAPH_H_
#define LIMBER_IR_GRAPH_H_

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "ir/core/dim.h"
#include "ir/core/dtype.h"
#include "ir/core/scalar_fn.h"
#include "ir/core/signature.h"
#include "ir/op_kind.h"
#include "support/arithmetic.h"
#include "support/bytes.h"

namespace limber::ir {

struct Type {
  // A record or a list. What it holds is the front end's business.
  static Type Object() { return {.is_object = true}; }

  int rank() const { return Count(dims); }
  std::string ToString() const;
  friend bool operator==(const Type&, const Type&) = default;

  DType dtype = DType::kBool;
  Dims dims = {};
  bool is_object = false;
};

struct Op;
struct Block;

struct Value {
  DType dtype() const { return type.dtype; }
  const Dims& dims() const { return type.dims; }
  int rank() const { return type.rank(); }

  // The defining op if it is of this kind, else null.
  Op* DefinedBy(OpKind kind) const;
  // The same as a handle from ops.h, which is null if the op is of another kind.
  template <typename Handle>
  Handle MadeBy() const {
    return DefinedBy(Handle::kKind) ? Handle(*def) : Handle();
  }

  Type type;
  Op* def = nullptr;  // Null for a block's parameter.
  int id = 0;
};
using Values = std::vector<Value*>;

// Values and integers that travel together: an op's results, a block's parameters, its yields.
struct Bundle {
  void Append(const Bundle& more) {
    values.insert(values.end(), more.values.begin(), more.values.end());
    dims.insert(dims.end(), more.dims.begin(), more.dims.end());
  }

  Values values = {};
  Dims dims = {};
};

struct Attrs {
  std::optional<ScalarFn> fn = {};
  int index = 0;
  std::vector<int> list = {};
  std::string text = {};
  Bytes data = {};
};

// The storage of any op. The classes of ops.h say what lies where.
struct Op {
  Value* result() const { return results.values[0]; }
  // A handle from ops.h, which is null if the op is of another kind.
  template <typename Handle>
  Handle As() const {
    return kind == Handle::kKind ? Handle(*this) : Handle();
  }

  OpKind kind = OpKind::kUndefined;
  Values operands = {};
  Dims dims = {};
  Attrs attrs = {};
  std::vector<Block*> regions = {};
  Bundle results = {};  // Its dims are symbols.
  int source = 0;       // An index into Module::sources.
};

struct Block {
  Bundle params;  // Its dims are symbols.
  std::vector<Op*> ops;
  Bundle yields;
};

inline Op* Value::DefinedBy(OpKind kind) const { return def && def->kind == kind ? def : nullptr; }

// `dim` with each of `symbols` replaced by its entry in `values`.
Dim Substituted(const Dim& dim, const Dims& symbols, const Dims& values);
Type Substituted(Type type, const Dims& symbols, const Dims& values);

// The symbol by which a view's coordinates refer to an axis of its result. Its id is negative.
Dim ViewIndex(int axis);
Dims ViewIndices(int rank);

// Indices that are known to lie within these extents.
Dims ViewIndicesWithin(const Dims& extents);
// The coordinates of `view`'s operand at `position` in its result.
Dims ViewCoordinates(absl::Span<const Dim> coordinates, absl::Span<const Dim> position);

struct Function {
  std::string name;
  Block* body;
};

// Owns a program. The first function is the entry: it takes and yields one record for each input
// and output of the signature.
class Module {
 public:
  Module() = default;
  Module(Module&&) noexcept = default;
  Module& operator=(Module&&) noexcept = default;

  Value* NewValue(Type type);
  // Also makes the op the definition of its results.
  Op* NewOp(Op op);
  Op* NewOp(Op op, Bundle results, int source);
  Block* NewBlock() { return &blocks_.emplace_back(); }
  Dim NewSymbol(Range range = {}, std::string label = "");
  Dim NewCounter(const Dim& limit) { return Dim::Counter(num_symbols_++, limit); }
  // A new symbol with the range and label of `symbol`.
  Dim NewSymbolLike(const Dim& symbol);

  Block& entry() const { return *functions.front().body; }
  // All that were ever made.
  int num_ops() const { return Count(ops_); }
  int num_values() const { return Count(values_); }

  std::vector<Function> functions;
  // The function that runs when the program is loaded, and yields the precomputed tensors.
  std::optional<int> startup;
  Signature signature;
  // Where ops came from, as messages cite it: "Gather '/embed/Gather'". The first is unknown.
  std::vector<std::string> sources = {""};

 private:
  std::deque<Value> values_;
  std::deque<Op> ops_;
  std::deque<Block> blocks_;
  int num_symbols_ = 0;
};

}  // namespace limber::ir

#endif  // LIMBER_IR_GRAPH_H_
