#ifndef LIMBER_KERNELS_CPU_LLVM_NEST_VALUES_H_
#define LIMBER_KERNELS_CPU_LLVM_NEST_VALUES_H_

#include <optional>
#include <string>
#include <vector>

#include "kernels/codegen/emitter.h"
#include "kernels/cpu/llvm/vector_memory.h"
#include "kernels/description.h"

namespace limber::kernels::cpu {

inline VariableSet Only(int variable) { return VariableSet{1} << variable; }

// A node's value in the lanes: a scalar if they all agree, else a vector. An index that rises
// evenly across the lanes is instead kept as a run: lane l has value + l / repeats * step.
struct Lanes {
  bool is_vector() const { return value->getType()->isVectorTy(); }
  bool is_uniform() const { return !is_vector() && step == nullptr; }

  llvm::Value* value = nullptr;
  llvm::Value* step = nullptr;
  int repeats = 1;
  bool is_aligned =
      false;  // Whether the run is a vector loop's own, which starts at a multiple of its lanes.
};

// The values of a kernel's nodes at one place in a PatchFunction. Every node is computed in the
// outermost loop that binds its variables. The loops themselves are the subclass's.
class NestValues {
 public:
  virtual ~NestValues() = default;

 protected:
  // What is known at one place in the nest.
  struct Scope {
    std::vector<Lanes> nodes;
    std::vector<Lanes> variables;
    std::vector<Subscript> in_range;  // In all lanes.
    VariableSet bound = 0;
    llvm::Value* row = nullptr;         // Counted over all the row variables.
    int lanes = 0;                      // Zero outside vector loops.
    llvm::Value* live_lanes = nullptr;  // Set where only the first so many count.
  };

  // Begins the function.
  NestValues(const Kernel& kernel, const std::string& name, llvm::Module& module);

  virtual llvm::Value* Reduce(const Node& node) = 0;

  llvm::Value* Resolve(const Size& size);
  // What the body learns is forgotten afterwards.
  void Nested(absl::FunctionRef<void()> body);
  void Bind(int variable, Lanes value);
  bool IsReady(int node) const { return (free_[node] & ~scope_.bound) == 0; }
  // Emits each node that `roots` need, that is not emitted yet and whose variables are bound.
  void EmitReady(absl::Span<const int> roots);
  llvm::Value* AsVector(const Lanes& lanes);
  llvm::Value* IsInRange(const Subscript& subscript);
  // Null if all lanes count.
  llvm::Value* LiveMask();
  llvm::Value* Combine(ScalarFn fn, DType type, llvm::Value* a, llvm::Value* b);
  // Does what the kernel does at a point, or at one for each lane.
  void FinishPoint();

  const Kernel& kernel_;
  const std::vector<VariableSet> free_;
  Emitter e_;
  Scope scope_;
  // The patch.
  llvm::Value* row_begin_;
  llvm::Value* row_end_;
  llvm::Value* column_begin_;
  llvm::Value* column_end_;

 private:
  Lanes Compute(const Node& node);
  std::optional<Lanes> ApplyToIndices(const Node& node);
  std::optional<Lanes> DivideRun(const Node& node);
  Lanes Apply(const Node& node);
  llvm::Value* IsBelow(const Lanes& index, llvm::Value* end);
  Address Locate(const Access& access);
  Address LocateProduct(int64_t product, DType type);
  void PrefetchForNextPatch(const Access& access, const Address& address);
  llvm::Value* LoadRepeated(const Access& access, int coordinate);
  llvm::Value* Load(const Access& access);
  llvm::Value* Stored(int node);
  void Execute(const Store& store);

  std::vector<llvm::Value*> buffers_;
  std::vector<llvm::Value*> parameters_;
  llvm::Value* products_;
  llvm::Value* row_stride_;
  llvm::Value* product_stride_;
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_NEST_VALUES_H_
