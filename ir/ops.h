// Every op of the graph IR: what it means, its row, and a typed handle that names its parts. Only
// these classes know where in an Op each part lies.
//
// An op takes values and dims, and defines values and symbols. Tensor ops cannot fail. What must
// hold of their shapes and indices is stated by the checks that come before them, and only checks
// have an effect. Where there is no Make, the builder has a method.

#ifndef LIMBER_IR_OPS_H_
#define LIMBER_IR_OPS_H_

#include <optional>
#include <string>
#include <vector>

#include "ir/core/message.h"
#include "ir/core/routine.h"
#include "ir/graph.h"
#include "support/status.h"

namespace limber::ir {

// How many operands or dims an op has.
struct Quantity {
  constexpr Quantity(int count, bool or_more = false)  // NOLINT(google-explicit-constructor)
      : count(count), or_more(or_more) {}
  bool Admits(int actual) const { return or_more ? actual >= count : actual == count; }

  int count;
  bool or_more;
};
constexpr Quantity AtLeast(int count) { return {count, true}; }
inline constexpr Quantity kAnyNumber = AtLeast(0);

enum class Role : uint8_t {
  kFusible,    // Makes a tensor by a formula for each element.
  kLibrary,    // Makes tensors some other way.
  kComposite,  // Makes a tensor, and stands for other ops until a back end takes or declines it.
  kCheck,
  kOther,
};

// What the printed op has between angle brackets.
enum class Attribute : uint8_t { kNone, kIndex, kList };

struct OpRow {
  const char* name;
  Role role;
  Quantity operands;
  Quantity dims;
  Attribute attribute = Attribute::kNone;
  int regions = 0;
};

// A pointer to an op of one kind, which may be null. Like any pointer, it is passed by value, and
// does not make the op constant.
template <OpKind kOwnKind>
class Handle {
 public:
  static constexpr OpKind kKind = kOwnKind;

  Handle() = default;
  explicit Handle(const Op& op) : op_(const_cast<Op*>(&op)) { LIMBER_CHECK(op.kind == kKind); }

  explicit operator bool() const { return op_ != nullptr; }
  Op& operator*() const { return *op_; }
  Op* operator->() const { return op_; }
  Value* result() const { return op_->result(); }

 protected:
  Value*& operand(int index) const { return op_->operands[index]; }
  Values operands_from(int first) const {
    return {op_->operands.begin() + first, op_->operands.end()};
  }
  Dim& dim(int index) const { return op_->dims[index]; }
  absl::Span<Dim> dims_from(int first) const { return absl::MakeSpan(op_->dims).subspan(first); }
  Block& region(int index) const { return *op_->regions[index]; }

  Op* op_ = nullptr;
};

// Tensors from nothing.

// Constants lie in no block and are visible in all.
struct ConstantOp : Handle<OpKind::kConstant> {
  static constexpr OpRow kRow = {"constant", Role::kOther, 0, 0};
  using Handle::Handle;
  static Op Make(Bytes data) { return {.kind = kKind, .attrs = {.data = std::move(data)}}; }
  const Bytes& data() const { return op_->attrs.data; }
  Scalar At(int64_t index) const { return Scalar::Load(result()->dtype(), data().data(), index); }
};

// Stands where control cannot arrive, or where a value is never looked at.
struct UndefinedOp : Handle<OpKind::kUndefined> {
  static constexpr OpRow kRow = {"undefined", Role::kOther, 0, 0};
  using Handle::Handle;
};

// One of the tensors that the module's startup function yields.
struct PrecomputedOp : Handle<OpKind::kPrecomputed> {
  static constexpr OpRow kRow = {"precomputed", Role::kOther, 0, 0, Attribute::kIndex};
  using Handle::Handle;
  static Op Make(int number) { return {.kind = kKind, .attrs = {.index = number}}; }
  int number() const { return op_->attrs.index; }
};

// The int64 vector 0, 1, 2, ...
struct IotaOp : Handle<OpKind::kIota> {
  static constexpr OpRow kRow = {"iota", Role::kFusible, 0, 0};
  using Handle::Handle;
};

// A small tensor of integers or booleans.
struct FromDimsOp : Handle<OpKind::kFromDims> {
  static constexpr OpRow kRow = {"from_dims", Role::kFusible, 0, kAnyNumber};
  using Handle::Handle;
  const Dims& elements() const { return op_->dims; }
};

// Tensors from tensors.

// A scalar function of operands of one shape. It is printed as the function's name.
struct MapOp : Handle<OpKind::kMap> {
  static constexpr OpRow kRow = {"map", Role::kFusible, AtLeast(1), 0};
  using Handle::Handle;
  ScalarFn fn() const { return *op_->attrs.fn; }
  const Values& arguments() const { return op_->operands; }
};

// result[i0, i1, ...] = source[coordinates], which are written in terms of ViewIndex(0), ...
// Slices, transposes, broadcasts and sliding windows are all views.
struct ViewOp : Handle<OpKind::kView> {
  static constexpr OpRow kRow = {"view", Role::kFusible, 1, kAnyNumber};
  using Handle::Handle;
  Value* source() const { return operand(0); }
  const Dims& coordinates() const { return op_->dims; }
};

// The same elements in the same row-major order.
struct ReshapeOp : Handle<OpKind::kReshape> {
  static constexpr OpRow kRow = {"reshape", Role::kFusible, 1, 0};
  using Handle::Handle;
  static Op Make(Value* source) { return {.kind = kKind, .operands = {source}}; }
  Value* source() const { return operand(0); }
};

// Joins pieces along an axis. Where each ends is a dim of its own, so that a long sum of lengths
// can be abbreviated. The ends are printed only if one is.
struct ConcatOp : Handle<OpKind::kConcat> {
  static constexpr OpRow kRow = {"concat", Role::kFusible, AtLeast(1), AtLeast(1),
                                 Attribute::kIndex};
  using Handle::Handle;
  int axis() const { return op_->attrs.index; }
  const Values& pieces() const { return op_->operands; }
  const Dims& ends() const { return op_->dims; }
  Dim start(int piece) const { return piece == 0 ? 0 : dim(piece - 1); }
};

// `source` placed at `offsets` in a tensor that is filled with a scalar.
struct PadOp : Handle<OpKind::kPad> {
  static constexpr OpRow kRow = {"pad", Role::kFusible, 2, kAnyNumber};
  using Handle::Handle;
  Value* source() const { return operand(0); }
  Value* fill() const { return operand(1); }
  const Dims& offsets() const { return op_->dims; }
};

// Replaces k axes of `data`, from `axis` on, with the one shape of k index tensors. Negative
// indices count from the end, and others that are out of range give unspecified values.
struct GatherOp : Handle<OpKind::kGather> {
  static constexpr OpRow kRow = {"gather", Role::kFusible, AtLeast(2), 0, Attribute::kIndex};
  using Handle::Handle;
  Value* data() const { return operand(0); }
  int axis() const { return op_->attrs.index; }
  Values indices() const { return operands_from(1); }
};

// `data` with `updates` written, in order, where a gather would read them, or combined with what
// is there.
struct ScatterOp : Handle<OpKind::kScatter> {
  static constexpr OpRow kRow = {"scatter", Role::kFusible, AtLeast(3), 0, Attribute::kIndex};
  using Handle::Handle;
  Value* data() const { return operand(0); }
  Value* updates() const { return operand(1); }
  int axis() const { return op_->attrs.index; }
  Values indices() const { return operands_from(2); }
  std::optional<ScalarFn> combine() const { return op_->attrs.fn; }
};

// Removes `axes`, which are sorted, by folding `fn` over them in any order.
struct ReduceOp : Handle<OpKind::kReduce> {
  static constexpr OpRow kRow = {"reduce", Role::kFusible, 1, 0, Attribute::kList};
  using Handle::Handle;
  Value* source() const { return operand(0); }
  ScalarFn fn() const { return *op_->attrs.fn; }
  const std::vector<int>& axes() const { return op_->attrs.list; }
};

// [rows..., k] x [k, n], or [batch..., m, k] x [batch..., k, n], with the types of a WeightFormat.
// Only a constant [k, n] may be narrow. One in blocks has its format's StoredDepth in place of k.
struct MatMulOp : Handle<OpKind::kMatMul> {
  static constexpr OpRow kRow = {"matmul", Role::kFusible, 2, 0};
  using Handle::Handle;
  Value* lhs() const { return operand(0); }
  Value* rhs() const { return operand(1); }
  const Dim& depth() const { return lhs()->dims().back(); }
  bool is_batched() const { return rhs()->rank() > 2; }
};

// softmax(scores) @ values in float32, with the softmax along the last axis. It is a kernel of its
// own, into which the scores are fused, so that they need never be in memory.
struct MixOp : Handle<OpKind::kMix> {
  static constexpr OpRow kRow = {"mix", Role::kFusible, 2, 1};
  using Handle::Handle;
  static Op Make(Value* scores, Value* values, bool zeroes_nan) {
    return {kKind, {scores, values}, {zeroes_nan}};
  }
  Value* scores() const { return operand(0); }
  Value* values() const { return operand(1); }
  bool zeroes_nan() const { return dim(0) != 0; }  // As for attention.
};

// It is printed as the routine's name.
struct RoutineOp : Handle<OpKind::kRoutine> {
  static constexpr OpRow kRow = {"routine", Role::kLibrary, kAnyNumber, kAnyNumber};
  using Handle::Handle;
  static Op Make(Routine routine, Values inputs, Dims parameters) {
    return {kKind, std::move(inputs), std::move(parameters), {.index = static_cast<int>(routine)}};
  }
  Routine routine() const { return static_cast<Routine>(op_->attrs.index); }
  const Values& inputs() const { return op_->operands; }
  const Dims& parameters() const { return op_->dims; }
};

// Composites. The definition of each is its Decompose function in compiler/ops/.

// [batch, spatial..., channels] by [filters, channels / groups, kernel...] gives
// [batch, positions..., filters].
struct ConvolutionOp : Handle<OpKind::kConvolution> {
  static constexpr OpRow kRow = {"convolution", Role::kComposite, 2, AtLeast(5)};
  using Handle::Handle;
  struct Axis {
    int64_t stride, dilation;
    Dim before, after;  // The zeros that pad it.
  };
  static Op Make(Value* image, Value* weights, int64_t groups, const std::vector<Axis>& axes);
  Value* image() const { return operand(0); }
  Value* weights() const { return operand(1); }
  int64_t groups() const { return dim(0).constant(); }
  std::vector<Axis> axes() const;
};

// softmax(adjust(queries @ keys)) @ values, where the keys are already transposed, and the softmax
// is along the last axis.
struct AttentionOp : Handle<OpKind::kAttention> {
  static constexpr OpRow kRow = {"attention", Role::kComposite, AtLeast(3), 1, Attribute::kList};
  using Handle::Handle;
  // A scale, a bias, a mask or a cap: a scalar function of the scores and of other tensors of their
  // shape. The scores are the argument that is null.
  struct Adjustment {
    ScalarFn fn;
    Values arguments;
  };
  static Op Make(Value* queries, Value* keys, Value* values,
                 const std::vector<Adjustment>& adjustments, bool zeroes_nan);
  Value* queries() const { return operand(0); }
  Value* keys() const { return operand(1); }
  Value* values() const { return operand(2); }
  // In order. Nothing if the op is malformed.
  std::optional<std::vector<Adjustment>> adjustments() const;
  // Whether weights that are NaN, as those of a row that is all masked are, count as 0.
  bool zeroes_nan() const { return dim(0) != 0; }
};

// The first bins of the discrete Fourier transform of [..., samples, 1 or 2], padded with zeros to
// `length`, as [..., bins, 2]. The last axis holds the real part and any imaginary one.
struct FourierOp : Handle<OpKind::kFourier> {
  static constexpr OpRow kRow = {"fourier", Role::kComposite, 1, 2};
  using Handle::Handle;
  static Op Make(Value* signal, const Dim& length, bool is_inverse) {
    return {kKind, {signal}, {length, is_inverse}};
  }
  Value* signal() const { return operand(0); }
  const Dim& length() const { return dim(0); }
  const Dim& bins() const { return result()->dims()[result()->rank() - 2]; }
  // Only the exponent's sign differs: nothing is divided by the length.
  bool is_inverse() const { return dim(1) != 0; }
};

// Integers and checks.

// Defines a symbol for each element of a small tensor of integers or booleans.
struct ReadOp : Handle<OpKind::kRead> {
  static constexpr OpRow kRow = {"read", Role::kOther, 1, 0};
  using Handle::Handle;
  Value* source() const { return operand(0); }
};

// Gives an expression a symbol, which keeps large ones from growing further.
struct LetOp : Handle<OpKind::kLet> {
  static constexpr OpRow kRow = {"let", Role::kOther, 0, 1};
  using Handle::Handle;
  static Op Make(const Dim& symbol, const Dim& value) {
    return {.kind = kKind, .dims = {value}, .results = {.dims = {symbol}}};
  }
  const Dim& symbol() const { return op_->results.dims[0]; }
  const Dim& value() const { return dim(0); }
};

// Fails unless the condition holds.
struct CheckOp : Handle<OpKind::kCheck> {
  static constexpr OpRow kRow = {"check", Role::kCheck, 0, AtLeast(1)};
  using Handle::Handle;
  const Dim& condition() const { return dim(0); }
  const std::string& message() const { return op_->attrs.text; }
  absl::Span<Dim> blanks() const { return dims_from(1); }
};

// Fails unless low <= e < end for each element e of an int64 tensor.
struct CheckElementsOp : Handle<OpKind::kCheckElements> {
  static constexpr OpRow kRow = {"check_elements", Role::kCheck, 1, AtLeast(2)};
  using Handle::Handle;
  Value* elements() const { return operand(0); }
  const Dim& low() const { return dim(0); }
  const Dim& end() const { return dim(1); }
  const std::string& message() const { return op_->attrs.text; }
  absl::Span<Dim> blanks() const { return dims_from(2); }
};

// Records and lists.

// A record: a tuple, an ADT's node, or a tensor together with its shape. One without integers is
// also a list.
struct PackOp : Handle<OpKind::kPack> {
  static constexpr OpRow kRow = {"pack", Role::kOther, kAnyNumber, kAnyNumber, Attribute::kIndex};
  using Handle::Handle;
  int tag() const { return op_->attrs.index; }
  const Values& fields() const { return op_->operands; }
  const Dims& integers() const { return op_->dims; }
};

template <OpKind kOwnKind>
struct OnRecord : Handle<kOwnKind> {
  using Handle<kOwnKind>::Handle;
  Value* record() const { return this->operand(0); }
};

// Defines a value for each of a record's fields and a symbol for each integer.
struct UnpackOp : OnRecord<OpKind::kUnpack> {
  static constexpr OpRow kRow = {"unpack", Role::kOther, 1, 0};
  using OnRecord::OnRecord;
};

struct TagOp : OnRecord<OpKind::kTag> {
  static constexpr OpRow kRow = {"tag", Role::kOther, 1, 0};
  using OnRecord::OnRecord;
};

struct ListLengthOp : OnRecord<OpKind::kListLength> {
  static constexpr OpRow kRow = {"list_length", Role::kOther, 1, 0};
  using OnRecord::OnRecord;
};

// The position is known to be valid.
template <OpKind kOwnKind>
struct AtPosition : Handle<kOwnKind> {
  using Handle<kOwnKind>::Handle;
  Value* list() const { return this->operand(0); }
  const Dim& position() const { return this->dim(0); }
};

struct ListGetOp : AtPosition<OpKind::kListGet> {
  static constexpr OpRow kRow = {"list_get", Role::kOther, 1, 1};
  using AtPosition::AtPosition;
};

struct ListInsertOp : AtPosition<OpKind::kListInsert> {
  static constexpr OpRow kRow = {"list_insert", Role::kOther, 2, 1};
  using AtPosition::AtPosition;
  Value* element() const { return operand(1); }
};

struct ListReplaceOp : AtPosition<OpKind::kListReplace> {
  static constexpr OpRow kRow = {"list_replace", Role::kOther, 2, 1};
  using AtPosition::AtPosition;
  Value* element() const { return operand(1); }
};

struct ListEraseOp : AtPosition<OpKind::kListErase> {
  static constexpr OpRow kRow = {"list_erase", Role::kOther, 1, 1};
  using AtPosition::AtPosition;
};

// Control.

// Runs one of two blocks, and defines what that yields.
struct IfOp : Handle<OpKind::kIf> {
  static constexpr OpRow kRow = {"if", Role::kOther, 0, 1, Attribute::kNone, 2};
  using Handle::Handle;
  static Op Make(const Dim& condition, Block* then_block, Block* else_block) {
    return {.kind = kKind, .dims = {condition}, .regions = {then_block, else_block}};
  }
  const Dim& condition() const { return dim(0); }
  Block& then_block() const { return region(0); }
  Block& else_block() const { return region(1); }
  Block& side(bool truth) const { return truth ? then_block() : else_block(); }
};

// One tensor or integer on its way through a loop.
template <typename T>
struct Carry {
  T& first;    // As it enters the loop.
  T& current;  // As an iteration finds it: a parameter of the body.
  T& next;     // As the iteration leaves it.
  T& last;     // The loop's result.
};

// Runs its body while the condition holds and the counter is below the trip count. As printed:
//
//   last... = loop(first...; trip_count, condition, first...) |current...; counter, current...| {
//     yield(next...; continues, next...)
//   }
struct LoopOp : Handle<OpKind::kLoop> {
  static constexpr OpRow kRow = {"loop", Role::kOther, kAnyNumber, AtLeast(2), Attribute::kNone, 1};
  using Handle::Handle;
  // A body that carries nothing yet.
  static Block* NewBody(Module& module, const Dim& trip_count);
  static Op Make(const Dim& trip_count, const Dim& condition, const Bundle& first, Block* body);
  // What a body with its counter in place is given, and what it yields.
  static void Bind(Block& body, const Bundle& current) { body.params.Append(current); }
  static void Yield(Block& body, const Dim& continues, const Bundle& next);
  static const Dim& CounterOf(const Block& body) { return body.params.dims[0]; }

  const Dim& trip_count() const { return dim(0); }
  const Dim& condition() const { return dim(1); }  // For the first iteration.
  Block& body() const { return region(0); }
  const Dim& counter() const { return CounterOf(body()); }
  const Dim& continues() const { return body().yields.dims[0]; }
  // Whether it always runs until its trip count.
  bool is_counted() const { return condition() == 1 && continues() == 1; }
  // The condition for it to run at all.
  Dim is_entered() const;

  int num_values() const { return Count(op_->operands); }
  int num_integers() const { return Count(op_->dims) - 2; }
  Carry<Value*> value(int slot) const {
    return {operand(slot), body().params.values[slot], body().yields.values[slot],
            op_->results.values[slot]};
  }
  Carry<Dim> integer(int slot) const {
    return {dim(2 + slot), body().params.dims[1 + slot], body().yields.dims[1 + slot],
            op_->results.dims[slot]};
  }
  Bundle first() const;
  Bundle current() const;
  Bundle next() const;
  // A dim of the body as it is in the first iteration.
  Dim InFirstIteration(const Dim& dim) const;

  void AddCarries(const Carry<const Bundle>& carries) const;
  void KeepCarries(const std::vector<bool>& values, const std::vector<bool>& integers) const;
};

struct CallOp : Handle<OpKind::kCall> {
  static constexpr OpRow kRow = {"call", Role::kOther, kAnyNumber, kAnyNumber, Attribute::kIndex};
  using Handle::Handle;
  static Op Make(int function, Bundle arguments) {
    return {kKind, std::move(arguments.values), std::move(arguments.dims), {.index = function}};
  }
  int function() const { return op_->attrs.index; }
  Bundle arguments() const { return {op_->operands, op_->dims}; }
};

// Defines what its body yields, but reuses the last results while its keys are the same objects
// and the same numbers.
struct MemoOp : Handle<OpKind::kMemo> {
  static constexpr OpRow kRow = {"memo", Role::kOther, kAnyNumber, kAnyNumber, Attribute::kNone, 1};
  using Handle::Handle;
  static Op Make(const Bundle& keys, Block* body) {
    return {.kind = kKind, .operands = keys.values, .dims = keys.dims, .regions = {body}};
  }
  Bundle keys() const { return {op_->operands, op_->dims}; }
  Block& body() const { return region(0); }
};

// After fusion, the next four stand for all tensor ops, and tensors are dense buffers.

// Runs a call site's kernel, which writes new tensors.
struct KernelOp : Handle<OpKind::kKernel> {
  static constexpr OpRow kRow = {"kernel", Role::kOther, kAnyNumber, kAnyNumber, Attribute::kIndex};
  using Handle::Handle;
  static Op Make(int site, Values inputs, Dims parameters) {
    return {kKind, std::move(inputs), std::move(parameters), {.index = site}};
  }
  int site() const { return op_->attrs.index; }
  const Values& inputs() const { return op_->operands; }
  const Dims& parameters() const { return op_->dims; }
};

// The same, but the first result starts as `target`, and takes its memory if nothing else holds it.
struct UpdateOp : Handle<OpKind::kUpdate> {
  static constexpr OpRow kRow = {"update", Role::kOther, AtLeast(1), kAnyNumber, Attribute::kIndex};
  using Handle::Handle;
  static Op Make(Value* target, Op kernel);
  Value* target() const { return operand(0); }
  int site() const { return op_->attrs.index; }
  Values inputs() const { return operands_from(1); }
  const Dims& parameters() const { return op_->dims; }
};

// Shares the run of the source's elements that starts at `offset`.
struct AliasOp : Handle<OpKind::kAlias> {
  static constexpr OpRow kRow = {"alias", Role::kOther, 1, 1};
  using Handle::Handle;
  static Op Make(Value* source, const Dim& offset) { return {kKind, {source}, {offset}}; }
  Value* source() const { return operand(0); }
  const Dim& offset() const { return dim(0); }
};

// The elements of both, in the head's memory if that has room after them.
struct AppendOp : Handle<OpKind::kAppend> {
  static constexpr OpRow kRow = {"append", Role::kOther, 2, 0};
  using Handle::Handle;
  static Op Make(Value* head, Value* tail) { return {kKind, {head, tail}}; }
  Value* head() const { return operand(0); }
  Value* tail() const { return operand(1); }
};

// Runs both blocks, maybe at once, and defines what the first and then the second yields.
struct PairOp : Handle<OpKind::kPair> {
  static constexpr OpRow kRow = {"pair", Role::kOther, 0, 0, Attribute::kNone, 2};
  using Handle::Handle;
  static Op Make(Block* first, Block* second) {
    return {.kind = kKind, .regions = {first, second}};
  }
  Block& first() const { return region(0); }
  Block& second() const { return region(1); }
};

inline constexpr OpRow kOpRows[] = {
#define LIMBER_ROW(name) name##Op::kRow,
    LIMBER_IR_OPS(LIMBER_ROW)
#undef LIMBER_ROW
};

constexpr const OpRow& RowOf(OpKind kind) { return kOpRows[static_cast<int>(kind)]; }
constexpr const char* NameOf(OpKind kind) { return RowOf(kind).name; }

constexpr bool IsFusible(OpKind kind) { return RowOf(kind).role == Role::kFusible; }
constexpr bool IsComposite(OpKind kind) { return RowOf(kind).role == Role::kComposite; }
constexpr bool IsCheck(OpKind kind) { return RowOf(kind).role == Role::kCheck; }
// Whether the op makes tensors from tensors and dims, before fusion.
constexpr bool IsTensorOp(OpKind kind) {
  return IsFusible(kind) || IsComposite(kind) || RowOf(kind).role == Role::kLibrary;
}

// Drops the results of an `if` or a memo whose flag is not set, and what the regions yield for
// them.
void KeepResults(Op& op, const std::vector<bool>& values, const std::vector<bool>& integers);

// Adds to the end of what a check of either kind says.
void AddToMessage(Op& check, const Message& more);

// Makes the op define these too.
void AddResults(Op& op, const Bundle& results);

// Which of its op's results the value is.
int SlotOf(const Value* value);

}  // namespace limber::ir

#endif  // LIMBER_IR_OPS_H_
