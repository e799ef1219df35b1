#include "compiler/ops/tensor.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "ir/analysis.h"

namespace limber::ops {
namespace {

// Takes it on trust that each extent of `x` is 1 or the one that it is stretched to.
Tensor Stretch(Tensor x, const Dims& dims) {
  if (x.dims() == dims) return x;
  Dims coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int target = axis + Count(dims) - x.rank();
    // A single atom, so that a chain of broadcasts multiplies out to a single term.
    const Dim step =
        x.dim(axis) == dims[target] || Equal(x.dim(axis), 1) == 0 ? 1 : Less(1, x.dim(axis));
    coordinates.push_back(ir::ViewIndex(target) * step);
  }
  return x.With(x.composer().View(x.value(), dims, coordinates));
}

}  // namespace

Tensor Constant(Composer& c, const Scalar& scalar) { return {c, c.Constant(scalar)}; }

Tensor MakeConstant(Composer& c, const TensorData& data) {
  return {c, c.Constant({data.dtype, Dims(data.shape.begin(), data.shape.end())}, data.data)};
}

Tensor Full(Composer& c, DType type, Dims dims, double value) {
  return {c, c.Splat(c.Constant(Scalar::FromDouble(type, value)), std::move(dims))};
}

Tensor FromDim(Composer& c, const Dim& dim) { return {c, c.FromDims({DType::kI64}, {dim})}; }

Tensor FromDims(Composer& c, Dims elements) {
  ir::Type type = {DType::kI64, {Count(elements)}};
  return {c, c.FromDims(std::move(type), std::move(elements))};
}

Tensor Iota(Composer& c, const Dim& length) { return {c, c.Iota(length)}; }

Tensor IotaAlong(Composer& c, const Dims& dims, int axis) {
  return {c, c.View(c.Iota(dims[axis]), dims, {ir::ViewIndex(axis)})};
}

Dims ReadDims(Tensor x) {
  Composer& c = x.composer();
  if (x.dtype() == DType::kU64) x = Cast(x, DType::kI64);
  if (ir::CanHoldDims(x.value()->type)) return c.Read(x.value());
  if (IsFloat(x.dtype())) {
    c.Fail(Message::Of("needs integers where it has ", NameOf(x.dtype())));
  } else {
    c.Fail(Message::Of("takes sizes or axes from a tensor whose length is not fixed, or is over ",
                       ir::kMaxDimElements),
           absl::StatusCode::kUnimplemented);
  }
  return {};
}

Dim ReadDim(Tensor x) {
  Composer& c = x.composer();
  c.Require(Equal(x.size(), 1),
            Message::Of("needs a single value where it has the shape ", x.dims()));
  if (c.failed()) return 0;
  const Dims elements = ReadDims(x.With(c.View(x.value(), {}, Dims(x.rank()))));
  return elements.empty() ? 0 : elements[0];
}

Dim AsExtent(Composer& c, const Dim& dim) {
  c.Require(LessEqual(0, dim), Message::Of("would make an axis of the negative size ", dim));
  // Formulas of other extents are left to the check that allocation makes.
  if (dim.range().min > -(int64_t{1} << 62) && !dim.is_constant()) return c.Abbreviate(dim);
  c.Require(LessEqual(dim, kMaxExtent),
            Message::Of("would make an axis of size ", dim, ", over the limit of ", kMaxExtent));
  return c.Abbreviate(Clamp(dim, 0, kMaxExtent));
}

Dims Concatenated(std::initializer_list<Dims> parts) {
  Dims all;
  for (const Dims& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Dim RequireEqual(Composer& c, const Dim& a, const Dim& b, absl::string_view what) {
  if (a == b) return a;
  c.Require(Equal(a, b), Message::Of("needs ", what, " to agree, but they are ", a, " and ", b));
  return b.complexity() < a.complexity() ? b : a;
}

Dims BroadcastDims(Composer& c, const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    if (x == y) continue;
    const Dim extent = BroadcastExtent(x, y);
    const auto fits = [&](const Dim& side) { return Or(Equal(side, extent), Equal(side, 1)); };
    for (const Dim& side : {x, y})
      c.Require(fits(side), Message::Of("cannot broadcast ", a, " with ", b));
    result[result.size() - back] = c.Abbreviate(extent);
  }
  return result;
}

Tensor BroadcastTo(Tensor x, const Dims& dims) {
  Composer& c = x.composer();
  if (x.dims() == dims) return x;
  const Message complaint = Message::Of("cannot broadcast ", x.dims(), " to ", dims);
  if (x.rank() > Count(dims)) {
    c.Fail(complaint);
    return x.With(c.Undefined({x.dtype(), dims}));
  }
  for (int back = 1; back <= x.rank(); ++back) {
    c.Require(Or(Equal(x.dim(-back), dims[dims.size() - back]), Equal(x.dim(-back), 1)), complaint);
  }
  return Stretch(x, dims);
}

Tensor Argument::As(Composer& c, DType type) const {
  if (tensor_) return tensor_;
  if (!integer_) return Constant(c, Scalar::FromDouble(type, number_));
  return integer_->is_constant() ? Constant(c, Scalar::FromInt(type, integer_->constant()))
                                 : Cast(FromDim(c, *integer_), type);
}

Tensor Apply(ScalarFn fn, absl::Span<const Argument> arguments) {
  // A select's condition says nothing of the type of its numbers.
  Tensor model;
  for (const Argument& argument : arguments) {
    if (argument.tensor()) model = argument.tensor();
  }
  Composer& c = model.composer();
  Tensors operands;
  std::vector<DType> types;
  Dims dims;
  for (const Argument& argument : arguments) {
    operands.push_back(argument.As(c, model.dtype()));
    types.push_back(operands.back().dtype());
    dims = BroadcastDims(c, dims, operands.back().dims());
  }
  if (!ResultType(fn, types, model.dtype())) {
    const auto name = [](std::string* out, DType type) { *out += NameOf(type); };
    c.Fail(
        Message::Of("cannot apply ", InfoOf(fn).name, " to ", absl::StrJoin(types, " and ", name)));
    return {c, c.Undefined({model.dtype(), dims})};
  }
  ir::Values values;
  for (const Tensor& operand : operands) values.push_back(Stretch(operand, dims).value());
  return {c, c.Map(fn, std::move(values))};
}

Tensor Cast(Tensor x, DType type) {
  return x.dtype() == type ? x : x.With(x.composer().Map(ScalarFn::kCast, {x.value()}, type));
}

Tensor Widen(Tensor x) { return IsHalf(x.dtype()) ? Cast(x, DType::kF32) : x; }

Tensor CheckedDivision(ScalarFn fn, Tensor a, Tensor b) {
  const Tensor result = Apply(fn, {a, b});
  if (IsInteger(b.dtype())) {
    a.composer().RequireElements(
        Cast(IsEqual(b, 0), DType::kI64).value(), 0, 1,
        [](const Message&) { return Message::Of("divides an integer by zero"); });
  }
  return result;
}

Tensor Power(Tensor base, Tensor exponent) {
  if (IsFloat(base.dtype())) return Apply(ScalarFn::kPow, {base, Cast(exponent, base.dtype())});
  const Tensor approximate = Cast(
      Apply(ScalarFn::kPow, {Cast(base, DType::kF64), Cast(exponent, DType::kF64)}), base.dtype());
  if (IsFloat(exponent.dtype()) || SizeOf(base.dtype()) < 8) return approximate;
  // A double cannot hold every int64, but squaring is exact, and 64 is the last exponent to fit.
  const Tensor bits = Cast(exponent, base.dtype());
  Tensor result = Full(base.composer(), base.dtype(), {}, 1);
  for (int bit = 1; bit < 64; bit *= 2, base = base * base)
    result = Where(IsEqual(bits & bit, 0), result, result * base);
  return Where(IsEqual(bits & 63, bits), result, approximate);
}

}  // namespace limber::ops
