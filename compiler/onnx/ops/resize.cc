#include "compiler/onnx/op_table.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/interpolate.h"
#include "compiler/ops/shape.h"
#include "ir/analysis.h"

namespace limber::onnx {
namespace {

using ops::Interpolation;

enum Mapping : uint8_t {
  kHalfPixel,
  kSymmetric,
  kPyTorch,
  kAlignCorners,
  kAsymmetric,
  kTfHalfPixel,
  kCrop
};
enum Rounding : uint8_t { kHalfDown, kHalfUp, kDown, kUp, kUpIfShrinking };

// The float32 scalars that say how one axis is resized.
struct AxisPlan {
  int axis;
  Dim extent;
  Tensor scale;
  bool has_given_size = false;  // Then the scale is a ratio of extents, rounded.
  Tensor crop_start = {};
  Tensor crop_end = {};
};

class Resizer {
 public:
  explicit Resizer(Node& n) : n_(n), c_(n.composer()) {}

  absl::Status Run() {
    const bool is_old = n_.opset() < 11;
    antialiases_ = n_.Int("antialias", 0) != 0;
    excludes_outside_ = n_.Int("exclude_outside", 0) != 0;
    cubic_coefficient_ = n_.Float("cubic_coeff_a", -0.75);
    ASSIGN_OR_RETURN(const int filter,
                     n_.Choice("mode", {"nearest", "linear", "cubic", "bilinear"}));
    filter_ = filter == 3 ? Interpolation::kLinear : static_cast<Interpolation>(filter);
    ASSIGN_OR_RETURN(mapping_, is_old
                                   ? kAsymmetric
                                   : n_.Choice("coordinate_transformation_mode",
                                               {"half_pixel", "half_pixel_symmetric",
                                                "pytorch_half_pixel", "align_corners", "asymmetric",
                                                "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
    ASSIGN_OR_RETURN(rounding_,
                     is_old ? kUpIfShrinking
                            : n_.Choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                         "floor", "ceil"}));
    ASSIGN_OR_RETURN(const std::vector<AxisPlan> plans, PlanAxes(is_old ? 1 : 2));

    const DType type = n_[0].dtype();
    Tensor y = filter_ == Interpolation::kNearest || IsFloat(type)
                   ? n_[0]
                   : Cast(n_[0], SizeOf(type) < 4 ? DType::kF32 : DType::kF64);
    Tensor is_outside = Full(c_, DType::kBool, {}, 0);
    for (const AxisPlan& plan : plans) {
      const std::optional<Scalar> scale = ir::AsSplat(plan.scale.value());
      if (plan.extent == y.dim(plan.axis) && scale && scale->ToDouble() == 1 &&
          mapping_ < kTfHalfPixel)
        continue;
      const Dim extent = y.dim(plan.axis);
      c_.Require(Or(Less(0, extent), Equal(plan.extent, 0)),
                 Message::Of("cannot resize the empty axis ", plan.axis));
      if (const std::optional<Dim> factor = Repeats(plan, extent)) {
        y = ViewAlong(y, plan.axis, plan.extent,
                      [&](const Dim& i) { return FloorDiv(i, *factor); });
        continue;
      }
      const Tensor positions = SourcePositions(plan, extent);
      if (mapping_ == kCrop)
        is_outside =
            is_outside | AlongAxis((positions < 0) | (positions > extent - 1), plan.axis, y.rank());
      y = filter_ == Interpolation::kNearest ? GatherClamped(y, plan.axis, Nearest(plan, positions))
                                             : Filter(y, plan, positions);
    }
    y = Where(is_outside, n_.Float("extrapolation_value", 0), y);
    return n_.Give(y.dtype() == type ? y : Cast(Round(y), type));
  }

 private:
  Tensor Number(const Dim& dim) const { return Cast(FromDim(c_, dim), DType::kF32); }
  Dim ToExtent(Tensor size) const { return AsExtent(c_, ReadDim(Cast(size, DType::kI64))); }

  absl::StatusOr<std::vector<AxisPlan>> PlanAxes(int scales_input) const {
    const Tensor x = n_[0];
    ASSIGN_OR_RETURN(const Axes axes, n_.Find("axes") ? NormalizeAxes(n_.Ints("axes"), x.rank())
                                                      : ops::AxisRange(0, x.rank()));
    const int count = Count(axes);
    std::vector<AxisPlan> plans;
    if (n_.HasInput(3) && n_[3].size() != 0) {
      if (n_.HasInput(2))
        c_.Require(Equal(n_[2].size(), 0), Message::Of("has both scales and sizes"));
      const Dims sizes = ReadDims(Conform(n_[3], {count}, "its sizes"));
      for (int i = 0; i < Count(sizes); ++i) {
        const Dim size = AsExtent(c_, sizes[i]);
        plans.push_back({axes[i], size,
                         size == x.dim(axes[i]) ? Number(1) : Number(size) / x.dim(axes[i]), true});
      }
      RETURN_IF_ERROR(KeepAspectRatio(plans));
    } else {
      n_.Ignore({"keep_aspect_ratio_policy"});  // It is for sizes.
      ASSIGN_OR_RETURN(const Tensor given,
                       n_.opset() < 9 ? ScalesAttribute() : n_.TensorAt(scales_input));
      const Tensor scales = Cast(Conform(given, {count}, "its scales"), DType::kF32);
      for (int i = 0; i < count; ++i) plans.push_back(PlanByScale(axes[i], SelectAt(scales, 0, i)));
    }
    if (mapping_ != kCrop) return plans;
    ASSIGN_OR_RETURN(const Tensor given, n_.TensorAt(1));
    const Tensor region = Cast(Conform(given, {2 * count}, "its region"), DType::kF32);
    for (int i = 0; i < Count(plans); ++i)
      std::tie(plans[i].crop_start, plans[i].crop_end) =
          std::pair(SelectAt(region, 0, i), SelectAt(region, 0, count + i));
    return plans;
  }

  Tensor ScalesAttribute() const {
    std::vector<double> given = {1, 1, n_.Float("height_scale", 1), n_.Float("width_scale", 1)};
    if (const Attribute* all = n_.Find("scales"))
      given.assign(all->floats.begin(), all->floats.end());
    Tensors scales = {Full(c_, DType::kF32, {0}, 0)};
    for (const double scale : given) scales.push_back(Full(c_, DType::kF32, {1}, scale));
    return Concat(scales, 0);
  }

  AxisPlan PlanByScale(int axis, Tensor scale) const {
    const Dim& extent = n_[0].dim(axis);
    // A whole factor keeps the size a formula of the input's.
    const double known = ir::AsSplat(scale.value()).value_or(Scalar()).ToDouble();
    const bool is_whole = known >= 1 && known <= kMaxExtent && known == static_cast<int32_t>(known);
    return {
        axis,
        is_whole ? AsExtent(c_, extent * static_cast<int32_t>(known)) : ToExtent(scale * extent),
        scale};
  }

  absl::Status KeepAspectRatio(std::vector<AxisPlan>& plans) const {
    ASSIGN_OR_RETURN(const int policy, n_.Choice("keep_aspect_ratio_policy",
                                                 {"stretch", "not_larger", "not_smaller"}));
    if (policy == 0 || plans.empty()) return absl::OkStatus();
    Tensor scale = plans[0].scale;
    for (const AxisPlan& plan : plans)
      scale = policy == 1 ? Minimum(scale, plan.scale) : Maximum(scale, plan.scale);
    for (AxisPlan& plan : plans)
      plan = {plan.axis, ToExtent(scale * n_[0].dim(plan.axis) + 0.5), scale};
    return absl::OkStatus();
  }

  // How many times each element is repeated, if that is all that happens.
  std::optional<Dim> Repeats(const AxisPlan& plan, const Dim& extent) const {
    std::optional<Dim> factor = DivideExactly(plan.extent, extent);
    if (filter_ != Interpolation::kNearest || !factor || !factor->is_constant() ||
        factor->constant() < 1 ||
        !(plan.has_given_size ||
          ir::IsSplatOf(plan.scale.value(), static_cast<double>(factor->constant()))))
      return std::nullopt;
    const bool rounds_down = rounding_ == kDown || rounding_ == kUpIfShrinking;
    const bool is_centred =
        mapping_ == kHalfPixel || mapping_ == kSymmetric || mapping_ == kPyTorch;
    const bool is_from_corner = mapping_ == kAsymmetric || mapping_ == kTfHalfPixel;
    return (is_from_corner && rounds_down) || (is_centred && rounding_ <= kHalfUp) ? factor
                                                                                   : std::nullopt;
  }

  Tensor SourcePositions(const AxisPlan& plan, const Dim& extent) const {
    const Tensor i = Cast(Iota(c_, plan.extent), DType::kF32);
    // Dividing by a rounded ratio would put some positions just short of an element or a tie.
    const auto unscaled = [&](Tensor x) {
      return plan.has_given_size ? x * extent / plan.extent : x / plan.scale;
    };
    const Tensor centred = unscaled(i + 0.5) - 0.5;
    const Tensor is_single = Number(plan.extent) <= 1;
    switch (mapping_) {
      case kSymmetric: return unscaled(i - Number(plan.extent - 1) / 2) + Number(extent - 1) / 2;
      case kPyTorch: return Where(is_single, 0, centred);
      case kAlignCorners: return Where(is_single, 0, i * (extent - 1) / (plan.extent - 1));
      case kAsymmetric: return unscaled(i);
      case kTfHalfPixel: return unscaled(i + 0.5);
      case kCrop:
        return (plan.crop_start +
                Where(is_single, 0.5, i / (plan.extent - 1)) * (plan.crop_end - plan.crop_start)) *
               (extent - 1);
      default: return centred;
    }
  }

  Tensor Nearest(const AxisPlan& plan, Tensor positions) const {
    // Opset 10 does not say how to round. This is what ONNX Runtime does.
    if (rounding_ == kUpIfShrinking)
      return Where(plan.scale < 1, Ceil(positions), Floor(positions));
    if (rounding_ == kHalfDown) return Ceil(positions - 0.5);
    return rounding_ == kUp ? Ceil(positions)
                            : Floor(rounding_ == kHalfUp ? positions + 0.5 : positions);
  }

  static Tensor GatherClamped(Tensor x, int axis, Tensor indices) {
    return GatherUnchecked(x, axis, {Clip(Cast(indices, DType::kI64), 0, x.dim(axis) - 1)});
  }

  // Antialiasing stretches the filter when shrinking, so that it takes in every element.
  Tensor Filter(Tensor x, const AxisPlan& plan, Tensor positions) const {
    const Tensor squeeze = antialiases_ ? Minimum(plan.scale, 1) : Number(1);
    const Dim reach = ToExtent(Ceil(Reach(filter_) / squeeze));
    const Tensor indices =
        Floor(positions) + Unsqueeze(Cast(Iota(c_, 2 * reach), DType::kF32), 1) - (reach - 1);
    Tensor weights = FilterWeight(filter_, (indices - positions) * squeeze, cubic_coefficient_);
    if (excludes_outside_)
      weights = Where((indices >= 0) & (indices < x.dim(plan.axis)), weights, 0);
    if (excludes_outside_ || antialiases_) weights = weights / Sum(weights, {0});
    const Dims laid_out = ops::Concatenated({weights.dims(), Dims(x.rank() - plan.axis - 1, 1)});
    return DropAxes(
        Sum(GatherClamped(x, plan.axis, indices) * Reshape(Cast(weights, x.dtype()), laid_out),
            {plan.axis}),
        {plan.axis});
  }

  Node& n_;
  ops::Composer& c_;
  Interpolation filter_ = Interpolation::kNearest;
  int mapping_ = kHalfPixel;
  int rounding_ = kHalfDown;
  bool antialiases_ = false;
  bool excludes_outside_ = false;
  double cubic_coefficient_ = 0;
};

absl::Status Resize(Node& n) { return Resizer(n).Run(); }

constexpr OpRow kRows[] = {
    {"Resize", Resize, 1},
    {"Upsample", Resize, 1},
};

}  // namespace

OpFamily ResizeOps() { return {"Resizing", kRows}; }

}  // namespace limber::onnx
