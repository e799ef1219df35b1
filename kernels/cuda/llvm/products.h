#ifndef LIMBER_KERNELS_CUDA_LLVM_PRODUCTS_H_
#define LIMBER_KERNELS_CUDA_LLVM_PRODUCTS_H_

#include <vector>

#include "kernels/codegen/accumulator.h"
#include "kernels/cuda/llvm/team.h"
#include "kernels/cuda/region_layout.h"

namespace limber::kernels::cuda {

// Emits the sums of a kernel's products, for one column and a few rows at a time. The members of a
// team share the depth, and take four terms with each load where the operands allow.
class Products {
 public:
  // The values of the domain's variables, but for the last.
  using Row = std::vector<llvm::Value*>;

  Products(const Kernel& kernel, Team& team)
      : kernel_(kernel),
        team_(team),
        e_(team.emitter()),
        kept_column_bytes_(team.stage() ? KeptColumnBytes(kernel) : 0) {}

  // How many rows a warp takes together if there are several, so that they share its loads.
  int RowsInTile() const;

  // Copies the block's columns to shared memory, if a stage's command says so. All workers must get
  // here.
  void KeepWeights();

  // Gives each product's sum. Without `is_shared`, the thread is alone and has one row. Several
  // rows are dealt out as Team::SumEach does. In a stage, the column must be one of the block's.
  std::vector<llvm::Value*> Multiply(absl::Span<const Row> rows, llvm::Value* column,
                                     bool is_shared);

 private:
  // One product for all rows of the tile.
  struct Operands {
    int product;
    llvm::Value* weights;  // The start of the column.
    std::vector<llvm::Value*> rows;
    std::vector<codegen::Accumulator> sums;
  };

  llvm::Value* Resolve(const Size& size) const;
  llvm::Value* Start(const Matrix& matrix, const Row& row);
  llvm::Value* StartOfColumn(int product, const Row& row, llvm::Value* column);
  llvm::Value* KeptColumn(int product, llvm::Value* turn);
  llvm::Value* WeightInBlock(const Product& product, llvm::Value* column_start, llvm::Value* k);
  llvm::Value* Weight(const Product& product, llvm::Value* column_start, llvm::Value* k);
  llvm::Value* LoadFour(llvm::Value* start, llvm::Value* k);
  llvm::Value* CanLoadFour(absl::Span<const Operands> group);
  void LimitUnrolling(absl::Span<const Operands> group);
  void TakeFours(absl::Span<Operands> group, int64_t depth);
  void TakeOnes(absl::Span<Operands> group, const Size& depth, bool is_shared);

  const Kernel& kernel_;
  Team& team_;
  Emitter& e_;
  const int64_t kept_column_bytes_;
};

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_LLVM_PRODUCTS_H_
