#include <algorithm>

#include "ir/core/limits.h"
#include "kernels/description.h"
#include "kernels/routines.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::kernels {
namespace {

bool Below(int64_t index, int64_t count) { return index >= 0 && index < count; }
bool IsKnown(DType type) { return static_cast<int>(type) < kNumDTypes; }
bool IsKnown(ScalarFn fn) { return static_cast<size_t>(fn) < std::size(kScalarFns); }

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel) {}

  absl::Status Run() {
    const Kernel& k = kernel_;
    if (Count(k.buffers) > kMaxBuffers || !Below(k.num_outputs - int64_t{1}, Count(k.buffers)) ||
        !Below(k.num_parameters, kMaxParameters + 1) ||
        !std::ranges::all_of(k.buffers, [](DType type) { return IsKnown(type); })) {
      return Invalid("its operands are malformed");
    }
    if (k.routine) {
      const bool is_bare = k.rank == 0 && k.extents.empty() && k.nodes.empty() &&
                           k.stores.empty() && k.products.empty() && !k.mixing;
      return is_bare && FitsRoutine(k) ? absl::OkStatus() : Invalid("it misuses a routine");
    }
    if (Count(k.extents) > kMaxVariables || !Below(k.rank - int64_t{1}, Count(k.extents)) ||
        !AllFit(k.extents)) {
      return Invalid("its loops are malformed");
    }
    if (Count(k.products) > kMaxProducts || !AllFit(k.products))
      return Invalid("a product is malformed");
    if (Count(k.nodes) > kMaxNodes) return Invalid("it has too many nodes");
    for (const Node& node : k.nodes) {
      if (!Fits(node)) return Invalid("node ", num_defined_, " is malformed");
      ++num_defined_;
    }
    free_ = FreeVariables(k);
    if (k.mixing && !Fits(*k.mixing)) return Invalid("its mixing is malformed");
    return AllFit(k.stores) ? absl::OkStatus() : Invalid("a store is malformed");
  }

 private:
  template <typename T>
  bool AllFit(const std::vector<T>& items) {
    return std::ranges::all_of(items, [&](const T& item) { return Fits(item); });
  }

  bool Fits(const Size& size) const {
    return !size.is_parameter || Below(size.value, kernel_.num_parameters);
  }

  bool Has(int node, DType type) const {
    return Below(node, num_defined_) && kernel_.nodes[node].type == type;
  }

  bool Fits(const Subscript& subscript) const {
    return Has(subscript.coordinate, DType::kI64) && Fits(subscript.extent) &&
           Fits(subscript.stride);
  }

  bool Fits(const Access& access) {
    return Below(access.buffer, Count(kernel_.buffers)) && Fits(access.offset) &&
           Count(access.subscripts) <= 2 * kMaxVariables && AllFit(access.subscripts);
  }

  bool Fits(const Matrix& matrix) {
    return Below(matrix.buffer, Count(kernel_.buffers)) && Fits(matrix.offset) &&
           Count(matrix.row_strides) == kernel_.rank - 1 && AllFit(matrix.row_strides);
  }

  bool Fits(const Product& product) {
    if (!Fits(product.lhs) || !Fits(product.rhs) || !Fits(product.depth) ||
        !Fits(product.depth_stride) || !Fits(product.column_stride)) {
      return false;
    }
    const WeightFormat* format = FindWeightFormat(kernel_.buffers[product.rhs.buffer]);
    if (format == nullptr || format->rows != kernel_.buffers[product.lhs.buffer]) return false;
    if (product.skips_zeros && (product.layout != Layout::kPanels || !IsFloat(format->weights)))
      return false;
    if (product.has_small_pairs && IsFloat(format->rows)) return false;
    const bool has_whole_blocks = std::ranges::count(kBlockSizes, product.block) == 1 &&
                                  Below(product.depth.value, kMaxExtent) &&
                                  product.depth.value % product.block == 0;
    if (format->has_blocks() ? !has_whole_blocks : product.block != 0) return false;
    if (product.layout == Layout::kStrided) return !format->is_narrow();
    return product.layout == Layout::kPanels && !product.depth.is_parameter &&
           product.depth.value % format->depth_of_step == 0;
  }

  bool ApplyFits(const Node& node) const {
    std::vector<DType> types;
    for (const int operand : node.operands) {
      if (!Below(operand, num_defined_)) return false;
      types.push_back(kernel_.nodes[operand].type);
    }
    return node.variables.empty() && IsKnown(node.fn) &&
           ResultType(node.fn, types, node.type) == node.type;
  }

  // Each variable outside the domain belongs to one reduction.
  bool ReduceFits(const Node& node) {
    for (const int variable : node.variables) {
      if (variable < kernel_.rank || variable >= Count(kernel_.extents) ||
          (reduced_ >> variable & 1))
        return false;
      reduced_ |= VariableSet{1} << variable;
    }
    return !node.variables.empty() && node.operands.size() == 1 &&
           Has(node.operands[0], node.type) && CanReduce(node.fn) && Accepts(node.fn, node.type);
  }

  bool Fits(const Node& node) {
    if (!IsKnown(node.type)) return false;
    switch (node.kind) {
      case NodeKind::kLiteral: return true;
      case NodeKind::kParameter:
        return node.type == DType::kI64 && Below(node.value, kernel_.num_parameters);
      case NodeKind::kVariable:
        return node.type == DType::kI64 && Below(node.value, Count(kernel_.extents));
      case NodeKind::kApply: return ApplyFits(node);
      case NodeKind::kLoad:
        return Fits(node.access) && kernel_.buffers[node.access.buffer] == node.type;
      case NodeKind::kReduce: return ReduceFits(node);
      case NodeKind::kProduct:
        return Below(node.value, Count(kernel_.products)) &&
               node.type == FormatOf(kernel_, kernel_.products[node.value]).sums;
    }
    return false;
  }

  bool Fits(const Mixing& mixing) {
    const auto holds_floats = [&](const Matrix& matrix) {
      return Fits(matrix) && kernel_.buffers[matrix.buffer] == DType::kF32;
    };
    const std::vector<Product>& products = kernel_.products;
    return kernel_.stores.empty() && products.size() <= 1 &&
           (products.empty() || products.front().layout == Layout::kStrided) &&
           Has(mixing.scores, DType::kF32) && free_[mixing.scores] >> (kernel_.rank - 1) <= 1 &&
           Fits(mixing.width) && Fits(mixing.value_stride) && holds_floats(mixing.values) &&
           holds_floats(mixing.out) && mixing.out.buffer < kernel_.num_outputs;
  }

  bool Fits(const Store& store) {
    if (!Fits(store.access) || store.access.buffer >= kernel_.num_outputs) return false;
    const DType type = kernel_.buffers[store.access.buffer];
    if (!Has(store.value, type)) return false;
    VariableSet used = free_[store.value];
    for (const Subscript& subscript : store.access.subscripts) used |= free_[subscript.coordinate];
    const bool stays_in_domain = used >> (kernel_.rank - 1) <= 1;
    return stays_in_domain &&
           (!store.combine || (CanReduce(*store.combine) && Accepts(*store.combine, type)));
  }

  const Kernel& kernel_;
  int num_defined_ = 0;
  VariableSet reduced_ = 0;
  std::vector<VariableSet> free_;
};

}  // namespace

absl::Status Verify(const Kernel& kernel) { return Verifier(kernel).Run(); }

}  // namespace limber::kernels
