#include "compiler/fusion/describe.h"

#include <algorithm>

#include "compiler/fusion/loops.h"
#include "compiler/fusion/weights.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "support/status.h"

namespace limber::fusion {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;
using kernels::NodeKind;

ir::Values OutputsOf(const Group& group) {
  ir::Values outputs = group.side_outputs;
  outputs.insert(outputs.begin(), group.root->result());
  return outputs;
}

class Describer {
 public:
  Describer(const Group& group, absl::FunctionRef<bool(const Value*)> inlined, WeightPacker pack)
      : group_(group), inlined_(inlined), pack_(pack), builder_(OutputsOf(group)) {}

  KernelCall Run() && {
    const Position point = group_.Enter(space_);
    for (const int axis : group_.loop_order) loops_.push_back(point.coordinates[axis]);
    if (loops_.empty()) loops_.push_back(space_.NewVariable(1));
    for (const Dim& variable : loops_) builder_.AddVariable(variable);
    builder_.kernel().rank = Count(loops_);

    StoreRoot(*group_.root, point);
    for (int i = 0; i < Count(group_.side_outputs); ++i) {
      Value* output = group_.side_outputs[i];
      Store(1 + i, output, point, ValueAt(output, point));
    }
    KernelCall call = std::move(builder_).Finish();
    TidyLoops(call);
    return call;
  }

 private:
  void Store(int buffer, const Value* output, const Position& at, int node,
             std::optional<ScalarFn> combine = {}) {
    kernels::Access access = builder_.AccessTo(buffer, output->dims(), at);
    builder_.kernel().stores.push_back({std::move(access), node, combine});
  }

  void StoreRoot(const Op& root, const Position& point) {
    if (const auto scatter = root.As<ir::ScatterOp>()) {
      const Position target = ReadIndices(IndexedSourceOf(scatter, point, space_));
      return Store(0, root.result(), target, ValueAt(scatter.updates(), point), scatter.combine());
    }
    if (const auto mix = root.As<ir::MixOp>()) return Mix(mix, point);
    const auto concat = root.As<ir::ConcatOp>();
    if (!concat) return Store(0, root.result(), point, Compute(root, point));
    Position target = point;
    target.coordinates[concat.axis()] =
        point.coordinates[concat.axis()] + concat.start(group_.piece);
    Store(0, root.result(), target, ValueAt(concat.pieces()[group_.piece], point));
  }

  void Mix(ir::MixOp mix, const Position& point) {
    const absl::Span<const Dim> rows =
        absl::MakeConstSpan(point.coordinates).first(mix.result()->rank() - 1);
    const Strided values = InRuns(mix.values());
    const int batch_rank = mix.values()->rank() - 2;
    builder_.kernel().mixing = {
        .scores = ValueAt(mix.scores(), point),
        .width = builder_.SizeOf(mix.result()->dims().back()),
        .values =
            MatrixAt(values.base, values.offset + Dot(rows.first(batch_rank), values.strides)),
        .value_stride = builder_.SizeOf(values.strides[batch_rank]),
        .out = MatrixIn(0, Dot(rows, DenseStrides(mix.result()->dims()))),
        .zeroes_nan = mix.zeroes_nan()};
  }

  int ValueAt(Value* value, const Position& at) {
    const std::tuple key(value, at.coordinates, at.guarded);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    int node = 0;
    if (inlined_(value) || std::ranges::count(group_.side_outputs, value) > 0) {
      node = Compute(*value->def, at);
    } else if (const std::optional<Scalar> splat =
                   value->MadeBy<ir::ConstantOp>() ? ir::AsSplat(value) : std::nullopt) {
      node = builder_.Literal(*splat);
    } else {
      node = builder_.Add(
          {.kind = NodeKind::kLoad,
           .type = value->dtype(),
           .access = builder_.AccessTo(builder_.InputBuffer(value), value->dims(), at)});
    }
    return known_[key] = node;
  }

  int Compute(const Op& op, const Position& at) {
    switch (op.kind) {
      case OpKind::kIota: return builder_.Index(at.coordinates[0]);
      case OpKind::kFromDims: return FromDimsAt(ir::FromDimsOp(op), at);
      case OpKind::kView: return ValueAt(ir::ViewOp(op).source(), ViewSource(ir::ViewOp(op), at));
      case OpKind::kGather: return GatherAt(ir::GatherOp(op), at);
      case OpKind::kMap: return MapAt(ir::MapOp(op), at);
      case OpKind::kPad: return PadAt(ir::PadOp(op), at);
      case OpKind::kReduce: return ReduceAt(ir::ReduceOp(op), at);
      case OpKind::kMatMul: return ProductAt(ir::MatMulOp(op), at);
      default: LIMBER_UNREACHABLE();
    }
  }

  int GatherAt(ir::GatherOp op, const Position& at) {
    return ValueAt(op.data(), ReadIndices(IndexedSourceOf(op, at, space_)));
  }

  int FromDimsAt(ir::FromDimsOp op, const Position& at) {
    const Dim flat = Dot(at.coordinates, DenseStrides(op.result()->dims()));
    Dim element = op.elements().back();
    for (int i = Count(op.elements()) - 2; i >= 0; --i)
      element = Select(Equal(flat, i), op.elements()[i], element);
    return builder_.Apply(ScalarFn::kCast, {builder_.Index(element)}, op.result()->dtype());
  }

  int MapAt(ir::MapOp op, const Position& at) {
    std::vector<int> operands;
    for (Value* operand : op.arguments()) operands.push_back(ValueAt(operand, at));
    builder_.set_source(op->source);
    if (op.fn() == ScalarFn::kMul && SelectsOrZero(operands[0])) {
      const auto weights = ir::BaseOf(op.arguments()[1])->MadeBy<ir::ConstantOp>();
      if (weights && IsFinite(weights)) return MultiplySelected(operands[0], operands[1]);
    }
    return builder_.Apply(op.fn(), std::move(operands), op.result()->dtype());
  }

  bool SelectsOrZero(int index) {
    const std::vector<kernels::Node>& nodes = builder_.kernel().nodes;
    if (nodes[index].kind != NodeKind::kApply || nodes[index].fn != ScalarFn::kSelect) return false;
    const kernels::Node& otherwise = nodes[nodes[index].operands[2]];
    return otherwise.kind == NodeKind::kLiteral && otherwise.value == 0;
  }

  // where(c, x, 0) * w is where(c, x * w, 0) for a finite w, so a filter's sum can skip its
  // padding.
  int MultiplySelected(int node, int factor) {
    if (!SelectsOrZero(node)) return builder_.Apply(ScalarFn::kMul, {node, factor});
    std::vector<int> operands = builder_.kernel().nodes[node].operands;
    operands[1] = MultiplySelected(operands[1], factor);
    return builder_.Apply(ScalarFn::kSelect, operands);
  }

  int PadAt(ir::PadOp op, const Position& at) {
    const Position source = PadSource(op, at);
    int node = ValueAt(op.source(), source);
    const int fill = ValueAt(op.fill(), {});
    for (int axis = 0; axis < op.result()->rank(); ++axis) {
      if (!source.is_guarded(axis)) continue;
      const Dim& coordinate = source.coordinates[axis];
      const Dim& extent = op.source()->dims()[axis];
      if (InRange(coordinate, 0, extent) == 1) continue;
      // Without a sign, one comparison serves for both ends. It is the one that guards the load.
      const auto without_sign = [&](int index) {
        return builder_.Apply(ScalarFn::kCast, {index}, DType::kU64);
      };
      int end = builder_.Index(extent);
      if (!extent.is_constant()) end = builder_.Apply(ScalarFn::kMax, {end, builder_.Index(0)});
      const int inside = builder_.Apply(
          ScalarFn::kLess, {without_sign(builder_.Index(coordinate)), without_sign(end)});
      node = builder_.Apply(ScalarFn::kSelect, {inside, node, fill});
    }
    return node;
  }

  int ReduceAt(ir::ReduceOp op, const Position& at) {
    const Position source = ReduceSource(op, at, space_);
    std::vector<int> variables;
    for (const int axis : op.axes()) {
      if (source.coordinates[axis] != 0)
        variables.push_back(builder_.AddVariable(source.coordinates[axis]));
    }
    const int item = ValueAt(op.source(), source);
    if (variables.empty()) return item;
    builder_.set_source(op->source);
    return builder_.Add({.kind = NodeKind::kReduce,
                         .type = op.result()->dtype(),
                         .fn = op.fn(),
                         .operands = {item},
                         .variables = std::move(variables)});
  }

  // Reads the indices of a gather or a scatter, and gives the position in its data.
  Position ReadIndices(const IndexedSource& source) {
    for (int i = 0; i < Count(source.index_tensors); ++i) {
      const int index = ValueAt(source.index_tensors[i], source.in_indices);
      const int is_negative = builder_.Apply(ScalarFn::kLess, {index, builder_.Index(0)});
      const int wrapped =
          builder_.Apply(ScalarFn::kAdd, {index, builder_.Index(source.index_extents[i])});
      builder_.BindIndex(source.index_symbols[i],
                         builder_.Apply(ScalarFn::kSelect, {is_negative, wrapped, index}));
    }
    return source.in_data;
  }

  // Over the shorter of the two.
  static Dim Dot(absl::Span<const Dim> coordinates, absl::Span<const Dim> strides) {
    Dim sum;
    for (size_t i = 0; i < std::min(coordinates.size(), strides.size()); ++i)
      sum = sum + coordinates[i] * strides[i];
    return sum;
  }

  kernels::Matrix MatrixAt(Value* base, const Dim& offset) {
    return MatrixIn(builder_.InputBuffer(base), offset);
  }

  kernels::Matrix MatrixIn(int buffer, Dim offset) {
    kernels::Matrix matrix = {.buffer = buffer};
    for (int v = 0; v + 1 < Count(loops_); ++v) {
      const Dim stride = *offset.CoefficientOf(loops_[v]);
      matrix.row_strides.push_back(builder_.SizeOf(stride));
      offset = offset - stride * loops_[v];
    }
    matrix.offset = builder_.SizeOf(offset);
    return matrix;
  }

  int ProductAt(ir::MatMulOp op, const Position& at) {
    const absl::Span<const Dim> rows =
        absl::MakeConstSpan(at.coordinates).first(at.coordinates.size() - 1);
    const Dim& depth = op.depth();
    const Strided lhs = LhsOf(op);
    const Strided rhs = RhsOf(op);
    const int batch_rank = Count(rhs.strides) - 2;
    const Dim& depth_stride = rhs.strides[batch_rank];
    const Dim& column_stride = rhs.strides[batch_rank + 1];
    const Dim rhs_offset = rhs.offset + (at.coordinates.back() - loops_.back()) * column_stride +
                           Dot(rows.first(batch_rank), rhs.strides);

    kernels::Product product = {.depth = builder_.SizeOf(depth),
                                .lhs = MatrixAt(lhs.base, lhs.offset + Dot(rows, lhs.strides))};
    if (HasPackedWeights(op)) {
      const DType type = rhs.base->dtype();
      const char* first =
          rhs.base->MadeBy<ir::ConstantOp>().data().data() + rhs_offset.constant() * SizeOf(type);
      const int64_t columns = loops_.back().symbol().limit->constant();
      const int64_t stored_depth = op.rhs()->dims().front().constant();
      product.block = WeightFormatOf(type).BlockOf(depth.constant(), stored_depth);
      const PackedWeights packed = pack_(
          type, {first, stored_depth, columns, depth_stride.constant(), column_stride.constant()});
      product.layout = packed.layout;
      product.rhs = MatrixAt(packed.constant, 0);
      if (packed.layout == kernels::Layout::kStrided) {
        product.depth_stride = {1};
        product.column_stride = product.depth;
      } else {
        NoteShortcuts(op.lhs(), packed.constant->MadeBy<ir::ConstantOp>(), product);
      }
    } else {
      product.rhs = MatrixAt(rhs.base, rhs_offset);
      product.depth_stride = builder_.SizeOf(depth_stride);
      product.column_stride = builder_.SizeOf(column_stride);
    }
    std::vector<kernels::Product>& products = builder_.kernel().products;
    products.push_back(std::move(product));
    builder_.set_source(op->source);
    return builder_.Add(
        {.kind = NodeKind::kProduct, .type = op.result()->dtype(), .value = Count(products) - 1});
  }

  const Group& group_;
  absl::FunctionRef<bool(const Value*)> inlined_;
  WeightPacker pack_;
  KernelBuilder builder_;
  IndexSpace space_;
  Dims loops_;
  absl::flat_hash_map<std::tuple<const Value*, Dims, uint64_t>, int> known_;
};

}  // namespace

KernelCall Describe(const Group& group, absl::FunctionRef<bool(const Value*)> inlined,
                    WeightPacker pack) {
  return Describer(group, inlined, pack).Run();
}

KernelCall DescribeRoutine(ir::RoutineOp op) {
  KernelCall call = KernelBuilder(op->results.values).Finish();
  for (Value* operand : op.inputs()) {
    call.buffers.push_back(operand);
    call.kernel.buffers.push_back(operand->dtype());
  }
  call.parameters = op.parameters();
  call.kernel.num_parameters = Count(op.parameters());
  call.kernel.routine = op.routine();
  return call;
}

}  // namespace limber::fusion
