#include "compiler/fusion/loops.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ir/core/dim_math.h"

namespace limber::fusion {
namespace {

using kernels::Access;
using kernels::Kernel;
using kernels::Matrix;
using kernels::Node;
using kernels::NodeKind;
using kernels::Size;
using kernels::Subscript;

class LoopTidier {
 public:
  explicit LoopTidier(KernelCall& call) : parameters_(call.parameters), kernel_(call.kernel) {
    for (Node& node : kernel_.nodes) {
      if (node.kind == NodeKind::kLoad) accesses_.push_back(&node.access);
    }
    for (kernels::Store& store : kernel_.stores) accesses_.push_back(&store.access);
    for (kernels::Product& product : kernel_.products)
      matrices_.insert(matrices_.end(), {&product.lhs, &product.rhs});
    if (kernel_.mixing)
      matrices_.insert(matrices_.end(), {&kernel_.mixing->values, &kernel_.mixing->out});
  }

  void Run() {
    const bool is_plain = matrices_.empty() && Count(kernel_.extents) == kernel_.rank;
    for (int outer = kernel_.rank - (is_plain ? 2 : 3); outer >= 0; --outer) {
      if (CanMerge(outer)) Merge(outer);
    }
    if (kernel_.rank > 2 && matrices_.empty() && !IsOrdered(kernel_))
      MoveVariable(BestInnermostRow(is_plain), kernel_.rank - 2);
    OrderReductions();
    DropUnusedParameters();
  }

 private:
  Dim DimOf(const Size& size) const {
    return size.is_parameter ? parameters_[size.value] : size.value;
  }

  Size SizeOf(const Dim& dim) {
    if (dim.is_constant()) return {dim.constant()};
    const auto index = static_cast<int>(std::ranges::find(parameters_, dim) - parameters_.begin());
    if (index == Count(parameters_)) parameters_.push_back(dim);
    return Size::Parameter(index);
  }

  bool IsVariable(int node, int variable) const {
    return kernel_.nodes[node].kind == NodeKind::kVariable && kernel_.nodes[node].value == variable;
  }

  // Nothing unless the variable is at most a plain subscript of the access.
  std::optional<Dim> StrideOf(const Access& access, int variable) const {
    Dim stride;
    for (const Subscript& subscript : access.subscripts) {
      if (!IsVariable(subscript.coordinate, variable)) continue;
      if (!IsAlwaysInRange(kernel_, subscript) || stride != 0) return std::nullopt;
      stride = DimOf(subscript.stride);
    }
    return stride;
  }

  bool CanMerge(int outer) const {
    const int inner = outer + 1;
    const Dim length = DimOf(kernel_.extents[inner]);
    const auto is_either = [&](int node) {
      return IsVariable(node, outer) || IsVariable(node, inner);
    };
    const auto computes_with_them = [&](const Node& node) {
      return std::ranges::any_of(node.operands, is_either);
    };
    const auto walks_as_one = [&](const Access* access) {
      const std::optional<Dim> step = StrideOf(*access, inner);
      return step && StrideOf(*access, outer) == *step * length;
    };
    const auto has_even_rows = [&](const Matrix* matrix) {
      return DimOf(matrix->row_strides[outer]) == DimOf(matrix->row_strides[inner]) * length;
    };
    return std::ranges::none_of(kernel_.nodes, computes_with_them) &&
           std::ranges::none_of(kernel_.stores, is_either, &kernels::Store::value) &&
           std::ranges::all_of(accesses_, walks_as_one) &&
           std::ranges::all_of(matrices_, has_even_rows);
  }

  // The inner variable takes over both loops.
  void Merge(int outer) {
    const Size merged = SizeOf(DimOf(kernel_.extents[outer]) * DimOf(kernel_.extents[outer + 1]));
    for (Access* access : accesses_) {
      std::erase_if(access->subscripts,
                    [&](const Subscript& s) { return IsVariable(s.coordinate, outer); });
      for (Subscript& subscript : access->subscripts) {
        if (IsVariable(subscript.coordinate, outer + 1)) subscript.extent = merged;
      }
    }
    for (Matrix* matrix : matrices_) matrix->row_strides.erase(matrix->row_strides.begin() + outer);
    for (int n = 0; n < Count(kernel_.nodes); ++n) {
      if (IsVariable(n, outer)) kernel_.nodes[n] = {};
    }
    kernel_.extents[outer + 1] = merged;
    MoveVariable(outer, Count(kernel_.extents) - 1);
    kernel_.extents.pop_back();
    --kernel_.rank;
  }

  // For from <= to.
  void MoveVariable(int from, int to) {
    const auto renumber = [&](auto& v) { v = v == from ? to : v - (v > from && v <= to); };
    for (Node& node : kernel_.nodes) {
      if (node.kind == NodeKind::kVariable) renumber(node.value);
      std::ranges::for_each(node.variables, renumber);
    }
    const auto first = kernel_.extents.begin();
    std::rotate(first + from, first + from + 1, first + to + 1);
  }

  int BestInnermostRow(bool is_plain) const {
    constexpr int64_t kLeastLongLoop = 8;
    const std::vector<kernels::VariableSet> free = FreeVariables(kernel_);
    const int column = kernel_.rank - 1;
    const auto is_short = [&](int v) {
      return Less(DimOf(kernel_.extents[v]), kLeastLongLoop) == 1;
    };
    for (int n = 0; n < Count(kernel_.nodes); ++n) {
      for (int row = column - 1; row >= 0 && free[n] >> column == 1; --row) {
        const Access& access = kernel_.nodes[n].access;
        if (IsContiguousAlong(kernel_, free, access, row) &&
            !IsContiguousAlong(kernel_, free, access, column))
          return row;
      }
    }
    // A copy of windows would spend its time starting short loops.
    const bool swaps = is_plain && is_short(column - 1) && !is_short(column - 2) && column > 2;
    return swaps ? column - 2 : column - 1;
  }

  void OrderReductions() {
    const std::vector<kernels::VariableSet> free = FreeVariables(kernel_);
    for (Node& node : kernel_.nodes) {
      const auto contiguous = std::ranges::find_if(node.variables, [&](int v) {
        return std::ranges::any_of(accesses_, [&](const Access* access) {
          return IsContiguousAlong(kernel_, free, *access, v);
        });
      });
      if (contiguous != node.variables.end())
        std::rotate(contiguous, contiguous + 1, node.variables.end());
    }
  }

  void DropUnusedParameters() {
    const Dims old = std::exchange(parameters_, {});
    std::vector<Size*> sizes;
    for (Size& extent : kernel_.extents) sizes.push_back(&extent);
    for (Access* access : accesses_) {
      sizes.push_back(&access->offset);
      for (Subscript& subscript : access->subscripts)
        sizes.insert(sizes.end(), {&subscript.extent, &subscript.stride});
    }
    for (Matrix* matrix : matrices_) {
      sizes.push_back(&matrix->offset);
      for (Size& stride : matrix->row_strides) sizes.push_back(&stride);
    }
    for (kernels::Product& product : kernel_.products)
      sizes.insert(sizes.end(), {&product.depth, &product.depth_stride, &product.column_stride});
    if (kernel_.mixing)
      sizes.insert(sizes.end(), {&kernel_.mixing->width, &kernel_.mixing->value_stride});
    for (Size* size : sizes) {
      if (size->is_parameter) *size = SizeOf(old[size->value]);
    }
    for (Node& node : kernel_.nodes) {
      if (node.kind == NodeKind::kParameter) node.value = SizeOf(old[node.value]).value;
    }
    kernel_.num_parameters = Count(parameters_);
  }

  Dims& parameters_;
  Kernel& kernel_;
  std::vector<Access*> accesses_;
  std::vector<Matrix*> matrices_;
};

}  // namespace

void TidyLoops(KernelCall& call) { LoopTidier(call).Run(); }

}  // namespace limber::fusion
