#include "kernels/codegen/accumulator.h"

#include "kernels/codegen/scalar_fns.h"
#include "support/arithmetic.h"

namespace limber::kernels::codegen {
namespace {

using llvm::Value;

constexpr int kChainTerms = 64;

}  // namespace

Accumulator::Accumulator(Emitter& e, ScalarFn fn, DType type, int lanes,
                         std::optional<int64_t> max_terms)
    : e_(e), fn_(fn), type_(type), identity_(e.Literal(IdentityOf(fn, type))) {
  if (lanes > 0) identity_ = e.Spread(identity_, lanes);
  chain_ = e.Variable(identity_);
  if (fn != ScalarFn::kAdd || !IsFloat(type) || max_terms.value_or(INT64_MAX) <= kChainTerms)
    return;
  total_ = e.Variable(EmitScalarFn(e, ScalarFn::kCast, {identity_}, type, DType::kF64));
  terms_left_ = e.Variable(e.getInt32(kChainTerms));
}

void Accumulator::Take(Value* term) {
  e_.Set(chain_, EmitScalarFn(e_, fn_, {term, e_.Get(chain_)}, type_, type_));
  if (total_ == nullptr) return;
  e_.Set(terms_left_, e_.CreateSub(e_.Get(terms_left_), e_.getInt32(1)));
  e_.Rarely(e_.CreateIsNull(e_.Get(terms_left_)), [&] {
    e_.Set(total_, TotalWithChain());
    e_.Set(chain_, identity_);
    e_.Set(terms_left_, e_.getInt32(kChainTerms));
  });
}

Value* Accumulator::Result() const {
  if (total_ == nullptr) return e_.Get(chain_);
  return EmitScalarFn(e_, ScalarFn::kCast, {TotalWithChain()}, DType::kF64, type_);
}

Value* Accumulator::TotalWithChain() const {
  return e_.CreateFAdd(e_.Get(total_),
                       EmitScalarFn(e_, ScalarFn::kCast, {e_.Get(chain_)}, type_, DType::kF64));
}

std::optional<int64_t> MaxTerms(const Kernel& kernel, const Node& reduce, int sharers) {
  std::vector<int64_t> extents;
  for (const int variable : reduce.variables) {
    if (kernel.extents[variable].is_parameter) return std::nullopt;
    extents.push_back(std::max<int64_t>(kernel.extents[variable].value, 0));
  }
  extents.back() = CeilDivide(extents.back(), sharers);
  return CheckedProduct(extents);
}

}  // namespace limber::kernels::codegen
