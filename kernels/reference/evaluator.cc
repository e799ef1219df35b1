#include "kernels/reference/evaluator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/footprint.h"
#include "kernels/panels.h"
#include "kernels/routines.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::kernels {
namespace {

class Evaluation {
 public:
  Evaluation(const Kernel& kernel, const Launch& launch)
      : kernel_(kernel),
        launch_(launch),
        free_(FreeVariables(kernel)),
        variables_(kernel.extents.size()),
        values_(kernel.nodes.size()),
        known_(kernel.nodes.size()) {}

  void Run() {
    if (kernel_.mixing)
      return ForAll(Variables(kernel_.rank - 1), [&] { MixRow(*kernel_.mixing); });
    ForEachStore([&](const Store& store) { Execute(store); });
  }

  std::optional<int> TraceNan() {
    std::optional<int> origin;
    ForEachStore([&](const Store& store) {
      if (!origin && IsNan(store.value)) origin = OriginOfNan(store.value);
    });
    if (const std::optional<Mixing>& mixing = kernel_.mixing) {
      ForAll(Variables(kernel_.rank), [&] {
        if (!origin && IsNan(mixing->scores)) origin = OriginOfNan(mixing->scores);
      });
    }
    return origin;
  }

 private:
  static std::vector<int> Variables(int count) {
    std::vector<int> variables(count);
    std::iota(variables.begin(), variables.end(), 0);
    return variables;
  }

  void ForEachStore(absl::FunctionRef<void(const Store&)> visit) {
    ForAll(Variables(kernel_.rank), [&] { std::ranges::for_each(kernel_.stores, visit); });
  }

  bool IsNan(int node) { return std::isnan(ValueOf(node).ToDouble()); }

  int OriginOfNan(int index) {
    const Node& node = kernel_.nodes[index];
    std::optional<int> origin;
    ForAll(node.variables, [&] {
      for (const int operand : node.operands) {
        if (!origin && IsNan(operand)) origin = OriginOfNan(operand);
      }
    });
    return origin.value_or(index);
  }
  int64_t Resolve(const Size& size) const { return size.Resolve(launch_.parameters); }

  void ForAll(absl::Span<const int> variables, absl::FunctionRef<void()> body) {
    if (variables.empty()) return body();
    const int v = variables[0];
    for (variables_[v] = 0; variables_[v] < Resolve(kernel_.extents[v]); ++variables_[v]) {
      for (size_t n = 0; n < free_.size(); ++n) known_[n] &= ~free_[n] >> v & 1;
      ForAll(variables.subspan(1), body);
    }
  }

  std::optional<int64_t> Locate(const Access& access) {
    int64_t offset = Resolve(access.offset);
    for (const Subscript& subscript : access.subscripts) {
      const auto coordinate = static_cast<int64_t>(ValueOf(subscript.coordinate).bits());
      if (coordinate < 0 || coordinate >= Resolve(subscript.extent)) return std::nullopt;
      offset = WrappingAdd(offset, WrappingMul(coordinate, Resolve(subscript.stride)));
    }
    return offset;
  }

  Scalar Element(int buffer, int64_t offset) const {
    return Scalar::Load(kernel_.buffers[buffer], launch_.buffers[buffer], offset);
  }

  int64_t RowOffset(const Matrix& matrix) const {
    int64_t offset = Resolve(matrix.offset);
    for (int v = 0; v < Count(matrix.row_strides); ++v) {
      offset = WrappingAdd(offset, WrappingMul(variables_[v], Resolve(matrix.row_strides[v])));
    }
    return offset;
  }

  // Element k of this point's column, in a right-hand side that starts at `start`.
  double Weight(const Product& product, int64_t start, int64_t k) const {
    const int64_t column = variables_[kernel_.rank - 1];
    const auto stored = [&](int64_t at) {
      const int64_t within =
          product.layout == Layout::kPanels
              ? PanelOffset(kernel_.buffers[product.rhs.buffer], StoredDepthOf(kernel_, product),
                            at, column)
              : at * Resolve(product.depth_stride) + column * Resolve(product.column_stride);
      return Element(product.rhs.buffer, start + within);
    };
    if (product.block == 0) return stored(k).ToDouble();
    const WeightFormat& format = FormatOf(kernel_, product);
    const auto word = [&](int64_t at) {
      return static_cast<uint32_t>(stored(format.StoredDepth(k, product.block) + at).bits());
    };
    const uint32_t codes = word(kBlockHeaderWords + k % product.block / format.codes_in_word());
    const uint32_t code =
        codes >> k % format.codes_in_word() * format.code_bits & ((1 << format.code_bits) - 1);
    return (static_cast<double>(code) - std::bit_cast<float>(word(1))) *
           std::bit_cast<float>(word(0));
  }

  Scalar Multiply(const Product& product, DType type) const {
    const int64_t depth = Resolve(product.depth);
    const int64_t lhs = RowOffset(product.lhs);
    const int64_t rhs = RowOffset(product.rhs);
    double sum = 0;  // Exact for the integers too.
    for (int64_t k = 0; k < depth; ++k)
      sum += Element(product.lhs.buffer, lhs + k).ToDouble() * Weight(product, rhs, k);
    return IsFloat(type) ? Scalar::FromDouble(type, sum)
                         : Scalar::FromInt(type, static_cast<int64_t>(sum));
  }

  Scalar Reduce(const Node& node) {
    const DType wide = IsFloat(node.type) ? DType::kF64 : node.type;
    Scalar total = IdentityOf(node.fn, wide);
    ForAll(node.variables, [&] {
      total = Evaluate(node.fn, {total, ValueOf(node.operands[0]).CastTo(wide)}, wide);
    });
    return total.CastTo(node.type);
  }

  Scalar Compute(const Node& node) {
    switch (node.kind) {
      case NodeKind::kLiteral: return Scalar::FromBits(node.type, node.value);
      case NodeKind::kParameter: return Scalar::FromBits(node.type, launch_.parameters[node.value]);
      case NodeKind::kVariable: return Scalar::FromBits(node.type, variables_[node.value]);
      case NodeKind::kApply: {
        Scalar operands[3];
        for (int i = 0; i < Count(node.operands); ++i) operands[i] = ValueOf(node.operands[i]);
        return Evaluate(node.fn, {operands, node.operands.size()}, node.type);
      }
      case NodeKind::kLoad: {
        const std::optional<int64_t> offset = Locate(node.access);
        return offset ? Element(node.access.buffer, *offset) : Scalar::FromBits(node.type, 0);
      }
      case NodeKind::kReduce: return Reduce(node);
      case NodeKind::kProduct: return Multiply(kernel_.products[node.value], node.type);
    }
    LIMBER_UNREACHABLE();
  }

  Scalar ValueOf(int node) {
    if (!known_[node]) values_[node] = Compute(kernel_.nodes[node]);
    known_[node] = true;
    return values_[node];
  }

  void Execute(const Store& store) {
    const std::optional<int64_t> offset = Locate(store.access);
    if (!offset) return;
    Scalar value = ValueOf(store.value);
    if (store.combine)
      value =
          Evaluate(*store.combine, {Element(store.access.buffer, *offset), value}, value.type());
    value.Store(launch_.buffers[store.access.buffer], *offset);
  }

  void MixRow(const Mixing& mixing) {
    std::vector<double> weights;
    ForAll({kernel_.rank - 1}, [&] { weights.push_back(ValueOf(mixing.scores).ToDouble()); });
    const double largest = weights.empty() ? 0 : std::ranges::max(weights);
    double sum = 0;
    for (double& weight : weights) sum += weight = std::exp(weight - largest);
    for (int64_t j = 0; j < Resolve(mixing.width); ++j) {
      double mixed = 0;
      for (int64_t column = 0; column < std::ssize(weights); ++column) {
        const int64_t at = RowOffset(mixing.values) + column * Resolve(mixing.value_stride) + j;
        mixed += weights[column] / sum * Element(mixing.values.buffer, at).ToDouble();
      }
      Scalar::FromDouble(DType::kF32, mixing.zeroes_nan && std::isnan(sum) ? 0 : mixed)
          .Store(launch_.buffers[mixing.out.buffer], RowOffset(mixing.out) + j);
    }
  }

  const Kernel& kernel_;
  const Launch& launch_;
  std::vector<VariableSet> free_;
  std::vector<int64_t> variables_;
  // A node's value is kept until one of its variables changes.
  std::vector<Scalar> values_;
  std::vector<uint8_t> known_;
};

class ReferenceKernel : public LoadedKernel {
 public:
  explicit ReferenceKernel(const Kernel& kernel) : kernel_(kernel), footprint_(kernel) {}

  Outcome Run(const Launch& launch) const override {
    const std::optional<Domain> domain = footprint_.Check(launch);
    if (!domain) return Outcome::kOutOfBounds;
    if (domain->rows > 0) Evaluation(kernel_, launch).Run();
    return Outcome::kDone;
  }

 private:
  const Kernel& kernel_;
  Footprint footprint_;
};

}  // namespace

std::unique_ptr<LoadedKernel> LoadReference(const Kernel& kernel) {
  if (kernel.routine) return LoadRoutine(kernel);
  return std::make_unique<ReferenceKernel>(kernel);
}

std::optional<int> TraceNan(const Kernel& kernel, const Launch& launch) {
  return Evaluation(kernel, launch).TraceNan();
}

absl::StatusOr<LoadedKernels> ReferenceBackend::Load(KernelList kernels,
                                                     RegionList /*regions*/) const {
  LoadedKernels loaded;
  for (const Kernel* kernel : kernels) loaded.kernels.push_back(LoadReference(*kernel));
  return loaded;
}

}  // namespace limber::kernels
