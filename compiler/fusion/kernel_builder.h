#ifndef LIMBER_COMPILER_FUSION_KERNEL_BUILDER_H_
#define LIMBER_COMPILER_FUSION_KERNEL_BUILDER_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/fusion/position.h"
#include "kernels/description.h"

namespace limber::fusion {

// A kernel together with what one call of it is given.
struct KernelCall {
  kernels::Kernel kernel;
  ir::Values buffers;  // The outputs, then the inputs.
  Dims parameters;
  std::vector<int> node_sources;
};

// Writes a description, turning the graph's values and dims into buffers, parameters and nodes.
// Equal nodes are shared.
class KernelBuilder {
 public:
  explicit KernelBuilder(const ir::Values& outputs);

  kernels::Kernel& kernel() { return call_.kernel; }
  KernelCall Finish() && { return std::move(call_); }

  // The source of the nodes that follow.
  void set_source(int source) { source_ = source; }

  // Gives the loop variable its number in the kernel.
  int AddVariable(const Dim& variable);
  // Makes the node the value of a symbol from IndexSpace::NewIndex.
  void BindIndex(const Dim& symbol, int node) { local_nodes_[symbol.symbol().id] = node; }

  int InputBuffer(ir::Value* value);
  kernels::Size SizeOf(const Dim& dim);

  int Add(kernels::Node node);
  int Literal(const Scalar& scalar);
  int Apply(ScalarFn fn, std::vector<int> operands, DType cast_to = DType::kI64);
  // An int64 node.
  int Index(const Dim& dim);
  // A bool node, for a dim that is 0 or 1.
  int Condition(const Dim& dim);

  // The element at `at` of a dense tensor with these dims.
  kernels::Access AccessTo(int buffer, const Dims& dims, const Position& at);

 private:
  int IndexOfAtom(const Atom& atom);

  KernelCall call_;
  int source_ = 0;
  absl::flat_hash_map<kernels::Node, int> nodes_;
  absl::flat_hash_map<int, int> local_nodes_;
};

}  // namespace limber::fusion

#endif  // LIMBER_COMPILER_FUSION_KERNEL_BUILDER_H_
