#ifndef LIMBER_KERNELS_CODEGEN_ACCUMULATOR_H_
#define LIMBER_KERNELS_CODEGEN_ACCUMULATOR_H_

#include <optional>

#include "ir/core/scalar_fn.h"
#include "kernels/codegen/emitter.h"
#include "kernels/description.h"

namespace limber::kernels::codegen {

// The running result of a reduction, as a scalar or in each lane of a vector.
//
// The rounding error of a float sum grows with its length, until new terms are lost altogether. So
// terms are added in short chains, and only those in float64.
class Accumulator {
 public:
  static constexpr int kChainTerms = 64;

  // Whether no more is needed than to combine each term with one running value.
  static bool IsOneChain(ScalarFn fn, DType type, std::optional<int64_t> max_terms) {
    return fn != ScalarFn::kAdd || !IsFloat(type) || max_terms.value_or(INT64_MAX) <= kChainTerms;
  }

  // `lanes` is 0 for a scalar. `max_terms` is the most times that Take can run, if that is known.
  Accumulator(Emitter& e, ScalarFn fn, DType type, int lanes, std::optional<int64_t> max_terms);

  llvm::Value* identity() const { return identity_; }
  void Take(llvm::Value* term);
  llvm::Value* Result() const;

 private:
  llvm::Value* TotalWithChain() const;

  Emitter& e_;
  ScalarFn fn_;
  DType type_;
  llvm::Value* identity_;
  llvm::AllocaInst* chain_;
  llvm::AllocaInst* nans_ = nullptr;  // Of a vector of extremes: all ones where a term was NaN.
  // These are null if one chain will do.
  llvm::AllocaInst* total_ = nullptr;
  llvm::AllocaInst* terms_left_ = nullptr;
};

// The most terms that one accumulator takes of a reduction, if `sharers` divide its last
// variable among them. Nothing if that depends on a parameter.
std::optional<int64_t> MaxTerms(const Kernel& kernel, const Node& reduce, int sharers);

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_ACCUMULATOR_H_
