// A kernel description says what a fused group computes, and leaves how to the back end.
//
// A kernel visits every point of a box, its domain. At each it evaluates a graph of scalar nodes
// and stores some of them. The last axis of the domain is the columns, and the others together
// are the rows. A row softmax, say, has two variables in its domain and two that are reduced:
//
//   out[i, j] = exp(x[i, j] - max_k x[i, k]) / sum_l exp(x[i, l] - max_k x[i, k])
//
// Matrix products are kept whole, as nodes whose value at a point is that element of the product,
// so all other nodes of such a kernel are its epilogue. A kernel cannot fail once its buffers are
// known to be large enough. The vocabulary is part of the file format, and only grows.

#ifndef LIMBER_KERNELS_DESCRIPTION_H_
#define LIMBER_KERNELS_DESCRIPTION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ir/core/routine.h"
#include "ir/core/scalar_fn.h"
#include "ir/core/weight_formats.h"

namespace limber::kernels {

// A constant, or one of the kernel's integer parameters.
struct Size {
  static Size Parameter(int index) { return {index, true}; }
  int64_t Resolve(const int64_t* params) const { return is_parameter ? params[value] : value; }
  bool Is(int64_t constant) const { return !is_parameter && value == constant; }

  friend bool operator==(const Size&, const Size&) = default;
  int64_t value = 0;
  bool is_parameter = false;
};

struct Subscript {
  friend bool operator==(const Subscript&, const Subscript&) = default;

  int coordinate = 0;  // An int64 node.
  Size extent;
  Size stride;
};

// The element at `offset` plus each coordinate times its stride. If a coordinate lies outside its
// extent, a load gives zero and a store does nothing.
struct Access {
  friend bool operator==(const Access&, const Access&) = default;

  int buffer = 0;
  Size offset = {};
  std::vector<Subscript> subscripts = {};
};

enum class NodeKind : uint8_t {
  kLiteral,    // `value` holds its bits.
  kParameter,  // Integer parameter `value`.
  kVariable,   // Loop variable `value`.
  kApply,      // `fn` of the operands.
  kLoad,       // The element at `access`.
  kReduce,     // `fn` folded over the one operand, for all values of `variables`.
  kProduct,    // This point's element of matrix product `value`.
};

inline constexpr const char* kNodeKindNames[] = {"literal", "parameter", "variable", "apply",
                                                 "load",    "reduce",    "product"};

struct Node {
  friend bool operator==(const Node&, const Node&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Node& node) {
    return H::combine(std::move(state), node.kind, node.value, node.fn, node.operands,
                      node.access.buffer, node.access.offset.value);
  }

  NodeKind kind = NodeKind::kLiteral;
  DType type = DType::kI64;
  int64_t value = 0;
  ScalarFn fn = ScalarFn::kCast;
  std::vector<int> operands = {};  // Earlier nodes.
  std::vector<int> variables = {};
  Access access = {};
};

struct Store {
  Access access;
  int value = 0;
  std::optional<ScalarFn> combine = {};  // Of what is there and the value.
};

// How the right-hand side of a product lies in its buffer.
enum class Layout : uint8_t {
  // By its strides.
  kStrided,
  // [ceil(n / 16)][k / s][16][s], padded with zeros, where s is the format's depth_of_step
  // and k its StoredDepth.
  kPanels,
};
inline constexpr int kPanelWidth = 16;

struct Matrix {
  int buffer = 0;
  Size offset = {};
  std::vector<Size> row_strides = {};  // One for each row variable.
};

// The sum over k < depth of lhs[rows, k] * rhs[rows, k, column], with lhs contiguous along k.
// The element types are those of a WeightFormat. Narrow weights are always in panels.
struct Product {
  Size depth = {};
  Matrix lhs = {};
  Matrix rhs = {};
  Layout layout = Layout::kStrided;
  Size depth_stride = {};  // Of a strided rhs.
  Size column_stride = {};
  // The float32 lhs often holds zeros and the panels are finite, so those terms may be left out.
  bool skips_zeros = false;
  // In the int8 panels, w[2i] + w[2i + 1] is within kMaxSmallPair of 0 all along each column.
  bool has_small_pairs = false;
  int64_t block = 0;  // How many weights share a scale, if their format has blocks.
};
// Such a pair times any two uint8 fits an int16, in which AVX2 multiplies bytes fastest.
inline constexpr int kMaxSmallPair = 128;

// What attention does with its scores, which are a float32 node. For each row and each j < width:
//
//   out[row, j] = sum over the columns of softmax(scores[row])[column] * values[row, column, j]
//
// Both matrices are contiguous along j. Values whose weight is 0 need not be read.
struct Mixing {
  int scores = 0;
  Size width = {};
  Matrix values = {};
  Size value_stride = {};  // From one column to the next.
  Matrix out = {};
  bool zeroes_nan = false;  // Whether a row whose softmax is NaN gives zeros.
};

inline constexpr int kMaxVariables = 64;
inline constexpr int kMaxProducts = 16;
inline constexpr int kMaxNodes = 4096;
inline constexpr int kMaxBuffers = 256;
inline constexpr int kMaxParameters = 1024;

struct Kernel {
  std::vector<DType> buffers;  // The outputs come first.
  int num_outputs = 0;
  int num_parameters = 0;

  // If set, the kernel is this routine, and the fields below are empty.
  std::optional<Routine> routine;

  std::vector<Size> extents;  // Of each variable. The first `rank`, at least one, are the domain.
  int rank = 0;
  std::vector<Node> nodes;
  std::vector<Store> stores;
  std::vector<Product> products;
  // In place of any stores. The kernel then has at most one product, which is strided.
  std::optional<Mixing> mixing = {};
};

inline const WeightFormat& FormatOf(const Kernel& kernel, const Product& product) {
  return WeightFormatOf(kernel.buffers[product.rhs.buffer]);
}

// The elements of each column in panels.
inline int64_t StoredDepthOf(const Kernel& kernel, const Product& product) {
  return FormatOf(kernel, product).StoredDepth(product.depth.value, product.block);
}

// The extents of these variables.
std::vector<Size> ExtentsOf(const Kernel& kernel, absl::Span<const int> variables);
// Those of the domain's variables, without the last.
inline absl::Span<const Size> RowExtentsOf(const Kernel& kernel) {
  return absl::MakeConstSpan(kernel.extents).first(kernel.rank - 1);
}

// The nodes whose values `node` is computed from.
std::vector<int> InputsOf(const Node& node);

// The nodes that the stores or the mixing use.
std::vector<int> RootsOf(const Kernel& kernel);

// In order, the nodes that must be computed to have `roots`, given those that are at hand.
std::vector<int> MissingNodes(const Kernel& kernel, absl::Span<const int> roots,
                              absl::FunctionRef<bool(int)> is_at_hand);

// For each node, the variables that its value depends on, one bit each.
using VariableSet = uint64_t;
std::vector<VariableSet> FreeVariables(const Kernel& kernel);

// Whether the coordinate is a variable that runs over exactly the subscript's extent.
bool IsAlwaysInRange(const Kernel& kernel, const Subscript& subscript);

// Whether the access walks memory one element at a time as `variable` rises.
bool IsContiguousAlong(const Kernel& kernel, absl::Span<const VariableSet> free,
                       const Access& access, int variable);

// Whether a GPU's code has no instructions of its own for the function, and calls a library.
bool NeedsMathLibrary(ScalarFn fn, DType result);

// Whether all rows have the same right-hand sides.
bool SharesWeights(const Kernel& kernel);

// Whether two points may store to one element, so that they must be visited in order.
bool IsOrdered(const Kernel& kernel);

// Back ends may rely on a description that has passed this check.
absl::Status Verify(const Kernel& kernel);

// Bytes that are equal just when the descriptions are, as a key for their code, and the inverse.
std::string Encode(const Kernel& kernel);
absl::StatusOr<Kernel> DecodeKernel(absl::string_view bytes);

// A few words for profiles, such as "matmul[?x512x2048] add sigmoid".
std::string Summarize(const Kernel& kernel);
// The whole description, a line for each node.
std::string Print(const Kernel& kernel);

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_DESCRIPTION_H_
