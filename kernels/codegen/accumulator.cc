#include "kernels/codegen/accumulator.h"

#include "kernels/codegen/scalar_fns.h"
#include "support/arithmetic.h"

namespace limber::kernels::codegen {
namespace {

using llvm::Value;

}  // namespace

Accumulator::Accumulator(Emitter& e, ScalarFn fn, DType type, int lanes,
                         std::optional<int64_t> max_terms)
    : e_(e), fn_(fn), type_(type), identity_(e.Literal(IdentityOf(fn, type))) {
  if (lanes > 0) identity_ = e.Spread(identity_, lanes);
  chain_ = e.Variable(identity_);
  if ((fn == ScalarFn::kMin || fn == ScalarFn::kMax) && IsFloat(type) && lanes > 0)
    nans_ = e.Variable(
        llvm::Constant::getNullValue(Emitter::Like(identity_, e.getIntNTy(8 * SizeOf(type)))));
  if (IsOneChain(fn, type, max_terms)) return;
  total_ = e.Variable(EmitScalarFn(e, ScalarFn::kCast, {identity_}, type, DType::kF64));
  terms_left_ = e.Variable(e.getInt32(kChainTerms));
}

void Accumulator::Take(Value* term) {
  if (nans_ != nullptr) {
    // One instruction, where the whole rule for NaN would be three in a row.
    Value* best = e_.Get(chain_);
    Value* wins =
        fn_ == ScalarFn::kMin ? e_.CreateFCmpOLT(term, best) : e_.CreateFCmpOGT(term, best);
    e_.Set(chain_, e_.CreateSelect(wins, term, best));
    Value* is_nan = e_.CreateSExt(e_.CreateFCmpUNO(term, term), nans_->getAllocatedType());
    return e_.Set(nans_, e_.CreateOr(e_.Get(nans_), is_nan));
  }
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
  if (nans_ != nullptr) {
    Value* bits = e_.CreateBitCast(e_.Get(chain_), nans_->getAllocatedType());
    return e_.CreateBitCast(e_.CreateOr(bits, e_.Get(nans_)), identity_->getType());
  }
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
