#ifndef LIMBER_COMPILER_PASSES_COPIER_H_
#define LIMBER_COMPILER_PASSES_COPIER_H_

#include <functional>

#include "absl/container/flat_hash_map.h"
#include "ir/builder.h"
#include "ir/ops.h"

namespace limber::passes {

// Builds ops again at the end of the builder's scope, and remembers what has become of each value
// and symbol. One that it has not been told of stays as it is. It resolves control flow as
// simplify.cc describes.
class Copier {
 public:
  explicit Copier(ir::Builder& builder) : module_(builder.module()), builder_(builder) {}

  // These say what something is in the copy. Symbols come before the values whose types use them.
  void Bind(const Dim& symbol, const Dim& value);
  void Bind(const ir::Value* old, ir::Value* value);
  void Bind(const ir::Bundle& old, const ir::Bundle& bundle);
  // Binds each to a new symbol or to a new value without a definition, as parameters are.
  ir::Bundle BindFresh(const ir::Bundle& old);
  // An atom that is not a symbol, such as a comparison, is this constant wherever it appears.
  void Decide(const Dim& atom, int64_t value) { decided_.emplace_back(atom, value); }
  // Where the op would be copied, `build` makes its one result instead.
  void Replace(const ir::Op* op, std::function<ir::Value*()> build) {
    replacements_[op] = std::move(build);
  }

  Dim New(const Dim& dim) const;
  Dims New(const Dims& dims) const;
  ir::Type New(const ir::Type& type) const { return {type.dtype, New(type.dims), type.is_object}; }
  ir::Value* New(ir::Value* value);
  ir::Bundle New(const ir::Bundle& bundle);

  void Copy(const ir::Op& op);
  // Gives what the block yields.
  ir::Bundle CopyBody(const ir::Block& block);
  // In the copy's first iteration, the body finds its counter at `start`.
  void CopyLoop(ir::LoopOp loop, const Dim& start = 0);

 private:
  std::vector<ir::Type> NewTypes(const ir::Values& values) const;
  Dims FreshSymbols(const Dims& old);
  ir::Values FreshValues(const ir::Values& old);
  void Skip(const ir::Op& op);
  ir::Block* CopyRegion(const ir::Block& region, const Dim& assumption);
  ir::Bundle Create(const ir::Op& op, std::vector<ir::Block*> regions);
  void CopyPlainOp(const ir::Op& op);
  void CopyIf(ir::IfOp branch);
  ir::Block* CopyLoopBody(ir::LoopOp loop, const ir::Bundle& first,
                          const std::vector<std::optional<Dim>>& steps, const Dim& trip_count,
                          const Dim& start);

  ir::Module& module_;
  ir::Builder& builder_;
  absl::flat_hash_map<const ir::Value*, ir::Value*> values_;
  absl::flat_hash_map<int, Dim> symbols_;
  std::vector<std::pair<Dim, int64_t>> decided_;
  absl::flat_hash_map<const ir::Op*, std::function<ir::Value*()>> replacements_;
  mutable absl::flat_hash_map<Dim, Dim> dims_;  // What New has made of them under these symbols.
};

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_COPIER_H_
