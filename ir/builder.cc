#include "ir/builder.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "ir/core/weight_formats.h"
#include "ir/dim_tensors.h"
#include "ir/rewrite_rules.h"
#include "support/status.h"

namespace limber::ir {
namespace {

// Of a constant's start and of its end.
constexpr size_t kMaxHashedBytes = 1024;

// Views of larger constants stay views, to be read in place when the weights are packed.
constexpr int64_t kMaxFoldedViewElements = 1 << 12;

// Folding may grow the executable by this much; beyond it, fills and broadcasts stay ops.
constexpr int64_t kMaxFoldedGrowthElements = 1 << 12;

constexpr int kMaxDimComplexity = 48;

bool IsWorthFolding(const Op& op) {
  if (!IsTensorOp(op.kind) || IsComposite(op.kind) || !std::ranges::all_of(op.operands, IsConstant))
    return false;
  if (op.kind != OpKind::kView && !AsConstants(op.dims)) return false;
  int64_t read = 0;

  for (Value* operand : op.operands) {
    const int64_t count = *StaticElementCount(operand->type);
    const int64_t stored = *StaticElementCount(BaseOf(operand)->type);
    if (count > std::max(stored, kMaxFoldedGrowthElements) && op.kind != OpKind::kMap) return false;
    read += std::min(count, stored);
  }
  for (const Value* result : op.results.values) {
    const std::optional<int64_t> written = StaticElementCount(result->type);
    if (!written) return false;
    if (op.kind == OpKind::kView) {
      return IsConstant(result) && *written <= std::min(read, kMaxFoldedViewElements);
    }
    if (*written > 2 * read + kMaxFoldedGrowthElements) return false;
  }
  if (const auto matmul = op.As<MatMulOp>()) {
    constexpr int64_t kMaxFoldedMultiplications = 1 << 26;
    return op.result()->dims().back().constant() <=
           kMaxFoldedMultiplications /
               std::max<int64_t>(*StaticElementCount(matmul.lhs()->type), 1);
  }
  return true;
}

}  // namespace

Range RangeOf(DType type) {
  if (type == DType::kU64) return {};
  return {Scalar::Lowest(type).ToInt(), Scalar::Highest(type).ToInt()};
}

size_t Builder::OpHash::operator()(const Op* op) const {
  const absl::string_view data = op->attrs.data.view();
  size_t hash = absl::HashOf(op->kind, op->operands, op->dims, op->attrs.fn, op->attrs.index);
  for (const Value* result : op->results.values) hash = absl::HashOf(hash, result->dims());
  const size_t hashed = std::min(data.size(), kMaxHashedBytes);
  return absl::HashOf(hash, data.substr(0, hashed), data.substr(data.size() - hashed));
}

bool Builder::OpEqual::operator()(const Op* a, const Op* b) const {
  const Attrs& x = a->attrs;
  const Attrs& y = b->attrs;
  const bool same_data = x.data.size() == y.data.size() &&
                         (x.data.data() == y.data.data() || x.data.view() == y.data.view());
  return a->kind == b->kind && a->operands == b->operands && a->dims == b->dims && x.fn == y.fn &&
         x.index == y.index && x.list == y.list && x.text == y.text && same_data &&
         std::ranges::equal(a->results.values, b->results.values, {}, &Value::type, &Value::type);
}

Builder::Scope* Builder::NewScope(Scope* parent, Block* block) {
  return &scopes_.emplace_back(
      Scope{.block = block ? block : module_->NewBlock(), .parent = parent});
}

void Builder::Absorb(Scope* child) {
  std::vector<Op*>& ops = scope_->block->ops;
  ops.insert(ops.end(), child->block->ops.begin(), child->block->ops.end());
  scope_->ops.merge(child->ops);
  scope_->facts.merge(child->facts);
}

Dim Builder::Decide(const Dim& condition) const {
  if (condition.is_constant()) return condition;
  const Dim opposite = Not(condition);
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->parent) {
    if (scope->facts.contains(condition)) return 1;
    if (scope->facts.contains(opposite)) return 0;
  }
  return condition;
}

const Op* Builder::FindInScope(const Op& op) const {
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->parent) {
    if (const auto found = scope->ops.find(&op); found != scope->ops.end()) return *found;
  }
  return nullptr;
}

std::optional<Bundle> Builder::Fold(const Op& op) {
  if (options_.folder == nullptr || !IsWorthFolding(op)) return std::nullopt;
  const std::optional<std::vector<Bytes>> data = options_.folder(op);
  if (!data) return std::nullopt;
  Bundle results;
  for (int i = 0; i < Count(*data); ++i) {
    results.values.push_back(Constant(op.results.values[i]->type, (*data)[i]));
  }
  return results;
}

Bundle Builder::Create(Op op, std::vector<Type> types) {
  // The results live on the stack until the op is known to be needed.
  std::vector<Value> drafts(types.size());
  for (int i = 0; i < Count(types); ++i) {
    drafts[i] = {.type = std::move(types[i]), .def = &op};
    op.results.values.push_back(&drafts[i]);
  }
  op.source = source_;
  if (const auto check = op.As<CheckOp>()) {
    if (Decide(check.condition()) == 1) return {};
    Assume(check.condition());
  }
  if (IsCheck(op.kind) && !options_.checks) return {};
  const bool is_constant = op.kind == OpKind::kConstant;
  const bool can_share = options_.simplify && op.regions.empty();
  if (is_constant) {
    if (const auto found = constants_.find(&op); found != constants_.end())
      return (*found)->results;
  } else if (can_share) {
    if (const Op* equal = FindInScope(op)) return equal->results;
    if (std::optional<Bundle> results = EvaluateOnDims(*this, op)) return *results;
    if (std::optional<Bundle> results = ApplyRewriteRules(*this, op)) return *results;
    if (std::optional<Bundle> results = Fold(op)) return *results;
  }
  for (Value*& result : op.results.values) result = module_->NewValue(std::move(result->type));
  Op* stored = module_->NewOp(std::move(op));
  if (is_constant) {
    constants_.insert(stored);
  } else {
    scope_->block->ops.push_back(stored);
    if (can_share) scope_->ops.insert(stored);
  }
  return stored->results;
}

Values Builder::Copy(const Op& op, Values operands) {
  std::vector<Type> types;
  for (const Value* result : op.results.values) types.push_back(result->type);
  return Create({op.kind, std::move(operands), op.dims, op.attrs}, std::move(types)).values;
}

Value* Builder::Constant(Type type, Bytes data) {
  return CreateOne(ConstantOp::Make(std::move(data)), std::move(type));
}

Value* Builder::Constant(const Scalar& scalar) {
  char* data = nullptr;
  Bytes bytes = Bytes::Allocate(SizeOf(scalar.type()), &data);
  scalar.Store(data);
  return Constant({scalar.type()}, std::move(bytes));
}

Value* Builder::Undefined(Type type) {
  return CreateOne({.kind = OpKind::kUndefined}, std::move(type));
}

Value* Builder::Iota(const Dim& length) {
  return CreateOne({.kind = OpKind::kIota}, {DType::kI64, {length}});
}

Value* Builder::FromDims(Type type, Dims elements) {
  if (!AsConstants(elements)) {
    return CreateOne({.kind = OpKind::kFromDims, .dims = std::move(elements)}, std::move(type));
  }
  char* data = nullptr;
  Bytes bytes = Bytes::Allocate(elements.size() * SizeOf(type.dtype), &data);
  for (int i = 0; i < Count(elements); ++i)
    Scalar::FromInt(type.dtype, elements[i].constant()).Store(data, i);
  return Constant(std::move(type), std::move(bytes));
}

Value* Builder::Map(ScalarFn fn, Values operands, DType cast_to) {
  std::vector<DType> types;
  for (const Value* operand : operands) types.push_back(operand->dtype());
  const std::optional<DType> result = ResultType(fn, types, cast_to);
  LIMBER_CHECK(result.has_value());
  Type type = {*result, operands[0]->dims()};
  return CreateOne({.kind = OpKind::kMap, .operands = std::move(operands), .attrs = {.fn = fn}},
                   std::move(type));
}

Value* Builder::View(Value* x, Dims dims, Dims coordinates) {
  LIMBER_CHECK(Count(coordinates) == x->rank());
  return CreateOne({.kind = OpKind::kView, .operands = {x}, .dims = std::move(coordinates)},
                   {x->dtype(), std::move(dims)});
}

Value* Builder::MoveAxis(Value* x, int from, int to) {
  const auto move = [](Dims items, int source, int target) {
    const Dim item = items[source];
    items.erase(items.begin() + source);
    items.insert(items.begin() + target, item);
    return items;
  };
  return View(x, move(x->dims(), from, to), move(ViewIndices(x->rank()), to, from));
}

Value* Builder::Splat(Value* scalar, Dims dims) {
  return View(scalar, std::move(dims), Dims(scalar->rank()));
}

Value* Builder::Reshape(Value* x, Dims dims) {
  if (x->dims() == dims) return x;
  return CreateOne(ReshapeOp::Make(x), {x->dtype(), std::move(dims)});
}

Value* Builder::Concat(Values pieces, int axis) {
  Dims ends;
  for (const Value* piece : pieces)
    ends.push_back(ends.empty() ? piece->dims()[axis]
                                : Abbreviate(ends.back() + piece->dims()[axis]));
  return Concat(std::move(pieces), axis, std::move(ends));
}

Value* Builder::Concat(Values pieces, int axis, Dims ends) {
  Type type = pieces[0]->type;
  type.dims[axis] = ends.back();
  return CreateOne({OpKind::kConcat, std::move(pieces), std::move(ends), {.index = axis}},
                   std::move(type));
}

Value* Builder::Pad(Value* x, Value* scalar, Dims offsets, Dims dims) {
  return CreateOne({.kind = OpKind::kPad, .operands = {x, scalar}, .dims = std::move(offsets)},
                   {x->dtype(), std::move(dims)});
}

Value* Builder::Gather(Value* x, int axis, const Values& indices) {
  Type type = x->type;
  const auto position =
      type.dims.erase(type.dims.begin() + axis, type.dims.begin() + axis + Count(indices));
  type.dims.insert(position, indices[0]->dims().begin(), indices[0]->dims().end());
  Op op = {.kind = OpKind::kGather, .operands = indices, .attrs = {.index = axis}};
  op.operands.insert(op.operands.begin(), x);
  return CreateOne(std::move(op), std::move(type));
}

Value* Builder::Scatter(Value* x, Value* updates, int axis, const Values& indices,
                        std::optional<ScalarFn> combine) {
  Op op = {.kind = OpKind::kScatter, .operands = indices, .attrs = {.fn = combine, .index = axis}};
  op.operands.insert(op.operands.begin(), {x, updates});
  return CreateOne(std::move(op), x->type);
}

Value* Builder::Reduce(ScalarFn fn, Value* x, std::vector<int> axes) {
  std::ranges::sort(axes);
  Type type = {x->dtype()};
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) type.dims.push_back(x->dims()[axis]);
  }
  return CreateOne(
      {.kind = OpKind::kReduce, .operands = {x}, .attrs = {.fn = fn, .list = std::move(axes)}},
      std::move(type));
}

Value* Builder::MatMul(Value* a, Value* b) {
  Type type = {WeightFormatOf(b->dtype()).sums, a->dims()};
  type.dims.back() = b->dims().back();
  return CreateOne({.kind = OpKind::kMatMul, .operands = {a, b}}, std::move(type));
}

Dims Builder::Read(Value* x) {
  LIMBER_CHECK(CanHoldDims(x->type));
  Op op = {.kind = OpKind::kRead, .operands = {x}};
  for (int64_t i = *StaticElementCount(x->type); i > 0; --i) {
    op.results.dims.push_back(module_->NewSymbol(RangeOf(x->dtype())));
  }
  return Create(std::move(op), {}).dims;
}

Dim Builder::Abbreviate(const Dim& dim) {
  if (dim.complexity() <= kMaxDimComplexity) return dim;
  return Create(LetOp::Make(module_->NewSymbol(dim.range()), dim), {}).dims[0];
}

void Builder::Check(const Dim& condition, const Message& message) {
  Op op = {.kind = OpKind::kCheck, .dims = message.arguments(), .attrs = {.text = message.text()}};
  op.dims.insert(op.dims.begin(), condition);
  Create(std::move(op), {});
}

void Builder::CheckElements(Value* x, const Dim& low, const Dim& end, const Message& message) {
  Op op = {.kind = OpKind::kCheckElements,
           .operands = {x},
           .dims = message.arguments(),
           .attrs = {.text = message.text()}};
  op.dims.insert(op.dims.begin(), {low, end});
  Create(std::move(op), {});
}

Value* Builder::Pack(int tag, Bundle fields) {
  return CreateOne({.kind = OpKind::kPack,
                    .operands = std::move(fields.values),
                    .dims = std::move(fields.dims),
                    .attrs = {.index = tag}},
                   Type::Object());
}

Dim Builder::Inspect(OpKind kind, Value* object) {
  const Bundle symbol = {.dims = {module_->NewSymbol(kExtentRange)}};
  return Create({.kind = kind, .operands = {object}, .results = symbol}, {}).dims[0];
}

}  // namespace limber::ir
