#include "ir/dim_tensors.h"

#include <algorithm>

#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::ir {
namespace {

using Shape = std::vector<int64_t>;

// How far a read looks back through the arithmetic that made its operand.
constexpr int kMaxReadDepth = 8;

Dim WrapTo(DType type, const Dim& value) {
  const Range range = RangeOf(type);
  if (type == DType::kBool) return NotEqual(value, 0);
  if (value.range().Within(range)) return value;
  return FloorMod(value - range.min, range.max - range.min + 1) + range.min;
}

std::optional<Dim> ApplyToDims(ScalarFn fn, absl::Span<const Dim> x, DType type) {
  using enum ScalarFn;
  const bool is_bool = type == DType::kBool;
  switch (fn) {
    case kCast: return x[0];
    case kSelect: return Select(x[0], x[1], x[2]);
    case kAdd: return x[0] + x[1];
    case kSub: return x[0] - x[1];
    case kMul: return x[0] * x[1];
    case kDiv: return TruncDiv(x[0], x[1]);
    case kFloorDiv: return FloorDiv(x[0], x[1]);
    case kFloorMod: return FloorMod(x[0], x[1]);
    case kMin: return Min(x[0], x[1]);
    case kMax: return Max(x[0], x[1]);
    case kEqual: return Equal(x[0], x[1]);
    case kLess: return Less(x[0], x[1]);
    case kLessEqual: return LessEqual(x[0], x[1]);
    case kNeg: return -x[0];
    case kAbs: return Max(x[0], -x[0]);
    case kNot: return is_bool ? Not(x[0]) : -1 - x[0];
    case kAnd: return is_bool ? std::optional(And(x[0], x[1])) : std::nullopt;
    case kOr: return is_bool ? std::optional(Or(x[0], x[1])) : std::nullopt;
    case kXor: return is_bool ? std::optional(NotEqual(x[0], x[1])) : std::nullopt;
    default: return std::nullopt;
  }
}

Shape ShapeOf(const Value* value) { return *AsConstants(value->dims()); }

// Calls `element` for each position of a non-empty shape, and gives up if it does.
std::optional<Dims> Tabulate(const Shape& shape,
                             absl::FunctionRef<std::optional<Dim>(Shape)> element) {
  Dims elements;
  Shape index(shape.size());
  do {
    std::optional<Dim> value = element(index);
    if (!value) return std::nullopt;
    elements.push_back(*std::move(value));
  } while (NextIndex(shape, absl::MakeSpan(index)));
  return elements;
}

// Computes an op's result from the elements of its operands.
class Evaluator {
 public:
  Evaluator(Builder& builder, const Op& op, std::vector<Dims> operands)
      : builder_(builder), op_(op), operands_(std::move(operands)) {}

  std::optional<Dims> Run() const {
    if (op_.kind == OpKind::kReshape) {
      // The sizes differ after a check that always fails.
      const bool fits = StaticElementCount(op_.result()->type) == Count(operands_[0]);
      return fits ? std::optional(operands_[0]) : std::nullopt;
    }
    return Tabulate(ShapeOf(op_.result()), [&](Shape index) -> std::optional<Dim> {
      switch (op_.kind) {
        case OpKind::kIota: return index[0];
        case OpKind::kMap: return MapAt(index);
        case OpKind::kView: return ViewAt(index);
        case OpKind::kConcat: return ConcatAt(std::move(index));
        case OpKind::kGather: return GatherAt(std::move(index));
        case OpKind::kReduce: return ReduceAt();
        default: return std::nullopt;
      }
    });
  }

 private:
  std::optional<Dim> At(int operand, const Shape& index) const {
    const Shape shape = ShapeOf(op_.operands[operand]);
    int64_t offset = 0;
    for (int axis = 0; axis < Count(shape); ++axis) {
      if (index[axis] < 0 || index[axis] >= shape[axis]) return std::nullopt;
      offset = offset * shape[axis] + index[axis];
    }
    return operands_[operand][offset];
  }

  std::optional<Dim> Apply(ScalarFn fn, absl::Span<const Dim> arguments) const {
    const DType type = op_.result()->dtype();
    const std::optional<Dim> value = ApplyToDims(fn, arguments, type);
    return value ? std::optional(builder_.Abbreviate(WrapTo(type, *value))) : std::nullopt;
  }

  std::optional<Dim> MapAt(const Shape& index) const {
    Dims arguments;
    for (int i = 0; i < Count(operands_); ++i) arguments.push_back(*At(i, index));
    return Apply(MapOp(op_).fn(), arguments);
  }

  std::optional<Dim> ViewAt(const Shape& index) const {
    const std::optional<Shape> source =
        AsConstants(ViewCoordinates(ViewOp(op_).coordinates(), Dims(index.begin(), index.end())));
    return source ? At(0, *source) : std::nullopt;
  }

  std::optional<Dim> ConcatAt(Shape index) const {
    const int axis = ConcatOp(op_).axis();
    for (int i = 0; i < Count(operands_); ++i) {
      if (std::optional<Dim> element = At(i, index)) return element;
      index[axis] -= ShapeOf(op_.operands[i])[axis];
    }
    return std::nullopt;
  }

  std::optional<Dim> GatherAt(Shape index) const {
    if (operands_.size() != 2) return std::nullopt;
    const GatherOp gather(op_);
    const int axis = gather.axis();
    const auto first = index.begin() + axis;
    const auto last = first + gather.indices().front()->rank();
    const Dim chosen = *At(1, Shape(first, last));
    if (!chosen.is_constant()) return std::nullopt;
    const int64_t extent = ShapeOf(gather.data())[axis];
    index.insert(index.erase(first, last),
                 chosen.constant() + (chosen.constant() < 0 ? extent : 0));
    return At(0, index);
  }

  std::optional<Dim> ReduceAt() const {
    if (StaticElementCount(op_.result()->type) != 1) return std::nullopt;
    const ScalarFn fn = ReduceOp(op_).fn();
    std::optional<Dim> total = IdentityOf(fn, op_.result()->dtype()).ToInt();
    for (const Dim& element : operands_[0]) total = Apply(fn, {*total, element});
    return total;
  }

  Builder& builder_;
  const Op& op_;
  std::vector<Dims> operands_;
};

bool WorksOnDims(const Op& op) {
  return IsFusible(op.kind) && CanHoldDims(op.result()->type) &&
         StaticElementCount(op.result()->type) != 0 &&
         std::ranges::all_of(op.operands, [](const Value* x) { return CanHoldDims(x->type); });
}

// Whether reading the operands and computing on dims beats running a kernel and reading that.
bool IsWorthReadingThrough(const Value* value, int depth) {
  const Op* op = value->def;
  if (depth == 0 || op == nullptr || !WorksOnDims(*op)) return false;
  const bool is_shape_arithmetic = op->kind == OpKind::kMap || op->kind == OpKind::kConcat ||
                                   op->kind == OpKind::kReshape || op->kind == OpKind::kView;
  return is_shape_arithmetic && std::ranges::all_of(op->operands, [&](const Value* operand) {
           return *StaticElementCount(operand->type) <= *StaticElementCount(value->type);
         });
}

std::optional<Dims> ReadThrough(Builder& builder, const Value* value, int depth) {
  if (std::optional<Dims> known = AsDims(value)) return known;
  if (!IsWorthReadingThrough(value, depth)) return std::nullopt;
  std::vector<Dims> operands;
  for (Value* operand : value->def->operands) {
    std::optional<Dims> elements = ReadThrough(builder, operand, depth - 1);
    if (!elements && IsWorthReadingThrough(operand, 1)) return std::nullopt;
    operands.push_back(elements ? *std::move(elements) : builder.Read(operand));
  }
  return Evaluator(builder, *value->def, std::move(operands)).Run();
}

}  // namespace

std::optional<Bundle> EvaluateOnDims(Builder& builder, const Op& op) {
  if (const auto read = op.As<ReadOp>()) {
    std::optional<Dims> elements = ReadThrough(builder, read.source(), kMaxReadDepth);
    return elements ? std::optional(Bundle{.dims = *std::move(elements)}) : std::nullopt;
  }
  if (op.kind == OpKind::kFromDims && AsConstants(op.dims)) {
    return Bundle{{builder.FromDims(op.result()->type, op.dims)}};
  }
  if (op.kind == OpKind::kFromDims || !WorksOnDims(op)) return std::nullopt;
  std::vector<Dims> operands;
  for (const Value* operand : op.operands) {
    std::optional<Dims> elements = AsDims(operand);
    if (!elements) return std::nullopt;
    operands.push_back(*std::move(elements));
  }
  std::optional<Dims> elements = Evaluator(builder, op, std::move(operands)).Run();
  if (!elements) return std::nullopt;
  return Bundle{{builder.FromDims(op.result()->type, *std::move(elements))}};
}

}  // namespace limber::ir
