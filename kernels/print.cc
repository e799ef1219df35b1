#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/description.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::kernels {
namespace {

std::string Text(const Size& size) {
  return absl::StrCat(size.is_parameter ? "p" : "", size.value);
}

// Leaves are written where they are used.
std::string NameOfNode(const Kernel& kernel, int index) {
  const Node& node = kernel.nodes[index];
  switch (node.kind) {
    case NodeKind::kLiteral: return Scalar::FromBits(node.type, node.value).ToString();
    case NodeKind::kParameter: return absl::StrCat("p", node.value);
    case NodeKind::kVariable: return absl::StrCat("v", node.value);
    case NodeKind::kProduct: return absl::StrCat("m", node.value);
    default: return absl::StrCat("%", index);
  }
}

std::string Text(const Kernel& kernel, const Access& access) {
  std::vector<std::string> terms;
  if (!access.offset.Is(0) || access.subscripts.empty()) terms.push_back(Text(access.offset));
  for (const Subscript& subscript : access.subscripts) {
    std::string term = NameOfNode(kernel, subscript.coordinate);
    if (!IsAlwaysInRange(kernel, subscript))
      term = absl::StrCat("(", term, " < ", Text(subscript.extent), ")");
    terms.push_back(subscript.stride.Is(1) ? term
                                           : absl::StrCat(term, "*", Text(subscript.stride)));
  }
  return absl::StrCat("b", access.buffer, "[", absl::StrJoin(terms, " + "), "]");
}

std::string Text(const Matrix& matrix, const std::string& rest) {
  std::string text = absl::StrCat("b", matrix.buffer, "[", Text(matrix.offset));
  for (int v = 0; v < Count(matrix.row_strides); ++v) {
    if (!matrix.row_strides[v].Is(0))
      absl::StrAppend(&text, " + v", v, "*", Text(matrix.row_strides[v]));
  }
  return absl::StrCat(text, " + ", rest, "]");
}

std::string Loops(const Kernel& kernel, const std::vector<int>& variables) {
  return absl::StrJoin(variables, ", ", [&](std::string* out, int v) {
    absl::StrAppend(out, "v", v, " < ", Text(kernel.extents[v]));
  });
}

}  // namespace

std::string Summarize(const Kernel& kernel) {
  if (kernel.routine) return NameOf(*kernel.routine);
  const auto extent = [](const Size& size) { return size.is_parameter ? "?" : Text(size); };
  std::vector<std::string> words;
  const auto add = [&](const std::string& word) {
    if (std::ranges::find(words, word) == words.end()) words.push_back(word);
  };
  if (!kernel.products.empty()) {
    add(absl::StrCat(kernel.products.size() > 1 ? absl::StrCat(kernel.products.size(), "*") : "",
                     "matmul<k=", extent(kernel.products[0].depth), ">"));
  }
  for (const Node& node : kernel.nodes) {
    if (node.kind == NodeKind::kReduce) add(absl::StrCat("reduce_", InfoOf(node.fn).name));
    if (node.kind == NodeKind::kApply && InfoOf(node.fn).is_costly && IsFloat(node.type))
      add(InfoOf(node.fn).name);
  }
  if (kernel.mixing) add("softmax_matmul");
  if (words.empty()) add(IsOrdered(kernel) ? "scatter" : "map");
  const std::string domain =
      absl::StrJoin(kernel.extents.begin(), kernel.extents.begin() + kernel.rank, "x",
                    [&](std::string* out, const Size& size) { *out += extent(size); });
  return absl::StrCat(absl::StrJoin(words, "+"), "[", domain, "]");
}

std::string Print(const Kernel& kernel) {
  std::string text = "  ";
  for (int b = 0; b < Count(kernel.buffers); ++b) {
    absl::StrAppend(&text, b > 0 ? ", " : "", b < kernel.num_outputs ? "out " : "", "b", b, ": ",
                    NameOf(kernel.buffers[b]));
  }
  if (kernel.routine) return absl::StrCat(text, "\n  ", NameOf(*kernel.routine), "\n");
  std::vector<int> domain(kernel.rank);
  for (int v = 0; v < kernel.rank; ++v) domain[v] = v;
  absl::StrAppend(&text, "\n  for ", Loops(kernel, domain), ":\n");
  for (int m = 0; m < Count(kernel.products); ++m) {
    const Product& product = kernel.products[m];
    const std::string rhs = product.layout == Layout::kPanels
                                ? "panels"
                                : absl::StrCat("k*", Text(product.depth_stride), " + v",
                                               kernel.rank - 1, "*", Text(product.column_stride));
    absl::StrAppend(&text, "    m", m, " = sum(k < ", Text(product.depth), ") ",
                    Text(product.lhs, "k"), " * ", Text(product.rhs, rhs),
                    product.skips_zeros ? ", skipping zeros" : "",
                    product.has_small_pairs ? ", in small pairs" : "",
                    product.block != 0 ? absl::StrCat(", in blocks of ", product.block) : "", "\n");
  }
  const auto name = [&](std::string* out, int node) { *out += NameOfNode(kernel, node); };
  for (int n = 0; n < Count(kernel.nodes); ++n) {
    const Node& node = kernel.nodes[n];
    std::string value;
    if (node.kind == NodeKind::kLoad) value = Text(kernel, node.access);
    if (node.kind == NodeKind::kApply)
      value =
          absl::StrCat(InfoOf(node.fn).name, "(", absl::StrJoin(node.operands, ", ", name), ")");
    if (node.kind == NodeKind::kReduce)
      value = absl::StrCat(InfoOf(node.fn).name, "(", Loops(kernel, node.variables), ") ",
                           NameOfNode(kernel, node.operands[0]));
    if (!value.empty())
      absl::StrAppend(&text, "    %", n, ": ", NameOf(node.type), " = ", value, "\n");
  }
  for (const Store& store : kernel.stores) {
    absl::StrAppend(&text, "    ", Text(kernel, store.access), " ",
                    store.combine ? InfoOf(*store.combine).name : "", "= ",
                    NameOfNode(kernel, store.value), "\n");
  }
  if (const std::optional<Mixing>& mixing = kernel.mixing) {
    const std::string column = absl::StrCat("v", kernel.rank - 1);
    absl::StrAppend(&text, "    ", Text(mixing->out, "(j < " + Text(mixing->width) + ")"),
                    " = sum(", column, ") softmax(", NameOfNode(kernel, mixing->scores), ") * ",
                    Text(mixing->values, column + "*" + Text(mixing->value_stride) + " + j"),
                    mixing->zeroes_nan ? ", or 0 for NaN" : "", "\n");
  }
  return text;
}

}  // namespace limber::kernels
