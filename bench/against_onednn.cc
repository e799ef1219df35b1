// Times generated matmuls and convolutions beside oneDNN's, on one thread. Both may prepare
// constant weights beforehand. Convolutions have their channels last, and those of floats end in a
// ReLU. The last column is for those that the compiler gives to the routine `convolution`, which
// pays for copying its tiles and for a separate ReLU. An argument selects the rows that contain it.

#include <chrono>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "compiler/fusion/fold.h"
#include "compiler/ops/activation.h"
#include "compiler/ops/convolution.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/shape.h"
#include "compiler/passes/passes.h"
#include "oneapi/dnnl/dnnl.hpp"
#include "support/status.h"
#include "tests/harness/graph.h"

namespace limber {
namespace {

using Shape = std::vector<int64_t>;
using dnnl::memory;
using Type = memory::data_type;

double BestMicroseconds(absl::FunctionRef<void()> run) {
  double best = 1e18;
  for (double total = 0; total < 150'000;) {
    const auto start = std::chrono::steady_clock::now();
    run();
    const double took =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    best = std::min(best, took);
    total += took;
  }
  return best;
}

// Padded to keep the size, but for the stride.
struct Layer {
  std::string Name() const {
    std::string name =
        absl::StrCat(is_transposed ? "transposed " : "", is_int8 ? "int8 " : "", "conv ",
                     absl::StrJoin(sizes, "x"), ", ", channels, " to ", filters, ", size ", kernel);
    if (stride > 1) absl::StrAppend(&name, ", stride ", stride);
    if (dilation > 1) absl::StrAppend(&name, ", dilation ", dilation);
    if (groups > 1) absl::StrAppend(&name, ", ", groups, " groups");
    return name;
  }
  int64_t padding() const { return is_transposed ? (kernel - stride) / 2 : kernel / 2 * dilation; }
  Shape WithKernel(Shape shape) const {
    shape.insert(shape.end(), sizes.size(), kernel);
    return shape;
  }
  Shape Input() const {
    Shape shape = {1};
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    shape.push_back(channels);
    return shape;
  }

  Shape sizes;
  int64_t channels, filters, kernel;
  int64_t groups = 1, stride = 1, dilation = 1;
  bool is_transposed = false, is_int8 = false;
};

class Contest {
 public:
  explicit Contest(std::string wanted) : wanted_(std::move(wanted)) {}

  void MatMul(int64_t m, int64_t k, int64_t n, bool has_weights) {
    const std::string name =
        absl::StrCat("matmul ", m, "x", k, "x", n, has_weights ? ", weights" : ", two inputs");
    if (!absl::StrContains(name, wanted_)) return;
    testing::Graph graph;
    const ops::Tensor a = graph.Input("a", DType::kF32, {m, k});
    const ops::Tensor y = ops::MatMul(
        a, has_weights ? graph.Weights({k, n}, random_) : graph.Input("b", DType::kF32, {k, n}));
    std::vector<Value> inputs = {Value(testing::RandomFloats({m, k}, random_))};
    if (!has_weights) inputs.emplace_back(testing::RandomFloats({k, n}, random_));
    const auto matrix = [](const Shape& shape, bool is_plain = true) {
      return memory::desc(shape, Type::f32,
                          is_plain ? memory::format_tag::ab : memory::format_tag::any);
    };
    Report(name, TimeLimber(testing::Compile(std::move(graph).Finish({y})), inputs),
           TimeOneDnn(dnnl::matmul::primitive_desc(engine_, matrix({m, k}),
                                                   matrix({k, n}, !has_weights), matrix({m, n}))));
  }

  void Convolution(const Layer& layer) {
    if (!absl::StrContains(layer.Name(), wanted_)) return;
    const std::vector<Value> inputs = {
        Value(testing::MakeTensor(layer.is_int8 ? DType::kU8 : DType::kF32, layer.Input(),
                                  [](int64_t) { return Scalar(); }))};
    vm::Program usual = testing::Compile(ModuleOf(layer));
    const bool is_taken =
        std::ranges::any_of(usual.kernels, [](const auto& k) { return k.routine.has_value(); });
    const double time = TimeLimber(std::move(usual), inputs);
    if (!is_taken) return Report(layer.Name(), time, TimeOneDnn(PlanOf(layer)));
    ir::Module declined = ModuleOf(layer);
    passes::DecomposeComposites(declined, {.target = TargetInfo::Of(vm::Target::kCpu)});
    Report(layer.Name(), TimeLimber(testing::Compile(std::move(declined)), inputs),
           TimeOneDnn(PlanOf(layer)), absl::StrFormat("%.1f", time));
  }

 private:
  ir::Module ModuleOf(const Layer& layer) {
    const int last = Count(layer.sizes) + 1;
    testing::Graph graph({.folder = fusion::FoldConstant});
    const ops::Tensor x = MoveAxis(
        graph.Input("x", layer.is_int8 ? DType::kU8 : DType::kF32, layer.Input()), last, 1);
    const ops::Tensor weights = graph.Weights(
        layer.WithKernel(layer.is_transposed ? Shape{layer.channels, layer.filters / layer.groups}
                                             : Shape{layer.filters, layer.channels / layer.groups}),
        random_);
    const ops::Window window(layer.sizes.size(), {layer.kernel, layer.stride, layer.dilation,
                                                  layer.padding(), layer.padding()});
    const auto convolve = layer.is_transposed ? ops::ConvolveTransposed : ops::Convolve;
    const ops::Tensor y = layer.is_int8 ? ConvolveIntegers(x, {}, Cast(weights * 250, DType::kI8),
                                                           {}, window, layer.groups)
                                        : Relu(convolve(x, weights, window, layer.groups));
    return std::move(graph).Finish({MoveAxis(y, 1, last)});
  }

  dnnl::primitive_desc PlanOf(const Layer& layer) const {
    using Format = memory::format_tag;
    const size_t axes = layer.sizes.size();
    Shape input = {1, layer.channels};
    Shape output = {1, layer.filters};
    for (const int64_t size : layer.sizes) {
      input.push_back(size);
      output.push_back(layer.is_transposed ? size * layer.stride : CeilDivide(size, layer.stride));
    }
    Shape kernel = layer.WithKernel({layer.filters / layer.groups, layer.channels / layer.groups});
    if (layer.groups > 1) kernel.insert(kernel.begin(), layer.groups);
    const Format format = std::array{Format::nwc, Format::nhwc, Format::ndhwc}[axes - 1];
    const memory::desc x(input, layer.is_int8 ? Type::u8 : Type::f32, format);
    const memory::desc weights(kernel, layer.is_int8 ? Type::s8 : Type::f32, Format::any);
    const memory::desc y(output, layer.is_int8 ? Type::s32 : Type::f32, format);
    dnnl::post_ops relu;
    if (!layer.is_int8) relu.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(relu);
    const Shape padding(axes, layer.padding());
    const auto plan = [&]<typename Op>(dnnl::algorithm algorithm) {
      return typename Op::primitive_desc(engine_, dnnl::prop_kind::forward_inference, algorithm, x,
                                         weights, y, Shape(axes, layer.stride),
                                         Shape(axes, layer.dilation - 1), padding, padding,
                                         attributes, /*allow_empty=*/true);
    };
    if (layer.is_transposed)
      return plan.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct);
    return plan.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
  }

  static void Report(const std::string& name, double limber, std::optional<double> onednn,
                     const std::string& routine = "") {
    absl::PrintF("| %s | %.1f | %s | %s |\n", name, limber,
                 onednn ? absl::StrFormat("%.1f | %.2fx", *onednn, *onednn / limber) : "|",
                 routine);
  }

  static double TimeLimber(vm::Program program, const std::vector<Value>& inputs) {
    Session session(testing::Load(std::move(program)), {.threads = 1});
    return BestMicroseconds([&] { LIMBER_CHECK(session.Run(inputs).ok()); });
  }

  memory Zeros(const memory::desc& desc) const {
    memory result(desc, engine_);
    std::memset(result.get_data_handle(), 0, desc.get_size());
    return result;
  }

  // Gives nothing if the part of oneDNN that is built has no code for it.
  std::optional<double> TimeOneDnn(const dnnl::primitive_desc& plan) const {
    if (!plan) return std::nullopt;
    const dnnl::primitive primitive(plan);
    const std::unordered_map<int, memory> arguments = {
        {DNNL_ARG_SRC, Zeros(plan.src_desc())},
        {DNNL_ARG_WEIGHTS, Zeros(plan.weights_desc())},
        {DNNL_ARG_DST, Zeros(plan.dst_desc())}};
    return BestMicroseconds([&] { primitive.execute(stream_, arguments); });
  }

  std::string wanted_;
  std::mt19937 random_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

std::vector<Layer> Layers() {
  return {
      // Dense.
      {{4}, 128, 64, 3},
      {{3000}, 384, 384, 3},
      {{20000}, 32, 32, 7},
      {{4000}, 128, 128, 7, 1, 1, 5},
      {{224, 224}, 3, 64, 7, 1, 2},
      {{56, 56}, 64, 256, 1},
      {{56, 56}, 64, 64, 3},
      {{14, 14}, 256, 256, 3},
      {{56, 56}, 32, 32, 7},
      {{16, 28, 28}, 32, 32, 3},
      {{16, 28, 28}, 16, 16, 5},
      // Depthwise, then with several filters for a channel.
      {{56, 56}, 144, 144, 3, 144},
      {{14, 14}, 384, 384, 7, 384},
      {{56, 56}, 8, 8, 3, 8},
      {{56, 56}, 32, 64, 3, 32},
      {{56, 56}, 8, 64, 3, 8},
      // Grouped.
      {{56, 56}, 64, 64, 3, 32},
      {{56, 56}, 128, 128, 3, 32},
      {{56, 56}, 256, 256, 3, 32, 2},
      {{28, 28}, 256, 256, 3, 32},
      {{14, 14}, 512, 512, 3, 32},
      {{7, 7}, 1024, 1024, 3, 32},
      {{28, 28}, 96, 96, 3, 4},
      {{28, 28}, 96, 96, 1, 8},
      {{28, 28}, 240, 240, 1, 3},
      {{1000}, 64, 256, 41, 16, 4},
      {{200}, 768, 768, 127, 16},
      {{33}, 16, 16, 5, 2},
      {{4}, 16, 16, 3, 4},
      // Transposed.
      {{400}, 256, 128, 16, 1, 8, 1, true},
      {{28, 28}, 128, 64, 4, 1, 2, 1, true},
      {{28, 28}, 128, 128, 4, 32, 2, 1, true},
      {{4000}, 64, 64, 12, 64, 2, 1, true},
      // In int8.
      {{56, 56}, 64, 64, 3, 1, 1, 1, false, true},
      {{56, 56}, 144, 144, 3, 144, 1, 1, false, true},
      {{28, 28}, 256, 256, 3, 32, 1, 1, false, true},
      {{7, 7}, 1024, 1024, 3, 32, 1, 1, false, true},
  };
}

}  // namespace
}  // namespace limber

int main(int argc, char** argv) {
  absl::PrintF("| Op | Limber's kernels | oneDNN | Speed-up | Routine |\n|---|--:|--:|--:|--:|\n");
  limber::Contest contest(argc > 1 ? argv[1] : "");
  contest.MatMul(1, 512, 2048, true);
  contest.MatMul(37, 768, 3072, true);
  contest.MatMul(512, 768, 3072, true);
  contest.MatMul(128, 64, 128, false);
  contest.MatMul(512, 512, 512, false);
  contest.MatMul(1500, 1500, 64, false);
  for (const limber::Layer& layer : limber::Layers()) contest.Convolution(layer);
}
