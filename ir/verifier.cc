#include "ir/verifier.h"

#include <algorithm>

#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "ir/core/weight_formats.h"
#include "support/status.h"

namespace limber::ir {
namespace {

// Extents may be spelled differently on the two sides of a join, so only ranks are compared.
bool Joins(const Values& a, const Values& b) {
  return std::ranges::equal(a, b, [](const Value* x, const Value* y) {
    return x->type.is_object == y->type.is_object && x->dtype() == y->dtype() &&
           x->rank() == y->rank();
  });
}

bool Joins(const Bundle& a, const Bundle& b) {
  return Joins(a.values, b.values) && a.dims.size() == b.dims.size();
}

bool Below(int index, int count) { return index >= 0 && index < count; }

bool FitsRow(const Op& op) {
  const OpRow& row = RowOf(op.kind);
  const bool makes_one = row.role == Role::kFusible || row.role == Role::kComposite;
  const auto is_object = [](const Value* value) { return value->type.is_object; };
  return row.operands.Admits(Count(op.operands)) && row.dims.Admits(Count(op.dims)) &&
         row.regions == Count(op.regions) &&
         (!makes_one || (op.results.values.size() == 1 && op.results.dims.empty())) &&
         (!IsTensorOp(op.kind) || std::ranges::none_of(op.operands, is_object));
}

// Whether indexing `data` from `axis` on selects something of these dims.
bool Selects(const Value* data, int axis, const Values& indices, const Dims& selected) {
  if (axis < 0 || axis + Count(indices) > data->rank()) return false;
  const Type index_type = {DType::kI64, indices.front()->dims()};
  Dims dims = data->dims();
  dims.insert(dims.erase(dims.begin() + axis, dims.begin() + axis + Count(indices)),
              index_type.dims.begin(), index_type.dims.end());
  return dims == selected &&
         std::ranges::all_of(indices, [&](const Value* i) { return i->type == index_type; });
}

// The dims of a matmul's result, if its operands fit.
std::optional<Dims> ProductDims(Dims a, const Dims& b) {
  if (a.empty() || b.size() < 2 || a.back() != b[b.size() - 2]) return std::nullopt;
  if (b.size() > 2 && (a.size() != b.size() || !std::equal(b.begin(), b.end() - 2, a.begin())))
    return std::nullopt;
  a.back() = b.back();
  return a;
}

// For the ops that need no more than their row says.
template <typename Handle>
bool Fits(Handle /*op*/) {
  return true;
}

bool Fits(FromDimsOp op) { return StaticElementCount(op.result()->type) == Count(op.elements()); }
bool Fits(ViewOp view) { return Count(view.coordinates()) == view.source()->rank(); }
bool Fits(ReadOp read) {
  return StaticElementCount(read.source()->type) == Count(read->results.dims);
}
bool Fits(LetOp let) { return let->results.dims.size() == 1; }
bool Fits(CheckElementsOp check) { return check.elements()->dtype() == DType::kI64; }
bool Fits(MemoOp memo) { return Joins(memo.body().yields, memo->results); }
bool Fits(GatherOp gather) {
  return Selects(gather.data(), gather.axis(), gather.indices(), gather.result()->dims());
}
bool Fits(ScatterOp scatter) {
  return Selects(scatter.data(), scatter.axis(), scatter.indices(), scatter.updates()->dims());
}

bool Fits(MapOp map) {
  std::vector<DType> types;
  for (const Value* argument : map.arguments()) {
    if (argument->dims() != map.result()->dims()) return false;
    types.push_back(argument->dtype());
  }
  return map->attrs.fn &&
         ResultType(map.fn(), types, map.result()->dtype()) == map.result()->dtype();
}

bool Fits(ConcatOp concat) {
  const Type& whole = concat.result()->type;
  const int axis = concat.axis();
  const auto fits = [&](const Value* piece) {
    Type type = piece->type;
    if (type.rank() == whole.rank()) type.dims[axis] = whole.dims[axis];
    return type == whole;
  };
  return Below(axis, whole.rank()) && concat.ends().size() == concat.pieces().size() &&
         concat.ends().back() == whole.dims[axis] && std::ranges::all_of(concat.pieces(), fits);
}

bool Fits(PadOp pad) {
  return Count(pad.offsets()) == pad.result()->rank() &&
         pad.source()->rank() == pad.result()->rank() &&
         pad.fill()->type == Type{pad.result()->dtype()};
}

bool Fits(ReduceOp reduce) {
  const int rank = reduce.source()->rank();
  return reduce->attrs.fn && CanReduce(reduce.fn()) &&
         Accepts(reduce.fn(), reduce.result()->dtype()) &&
         std::ranges::all_of(reduce.axes(), [&](int axis) { return Below(axis, rank); }) &&
         reduce.result()->rank() == rank - Count(reduce.axes());
}

bool Fits(MatMulOp matmul) {
  const WeightFormat* format = FindWeightFormat(matmul.rhs()->dtype());
  if (!format || format->rows != matmul.lhs()->dtype()) return false;
  Dims rhs = matmul.rhs()->dims();
  if (format->has_blocks()) {
    if (matmul.lhs()->rank() == 0 || rhs.size() != 2 || !AsConstants({matmul.depth(), rhs[0]}) ||
        format->BlockOf(matmul.depth().constant(), rhs[0].constant()) == 0)
      return false;
    rhs[0] = matmul.depth();
  }
  return ProductDims(matmul.lhs()->dims(), rhs) == matmul.result()->dims();
}

bool Fits(MixOp mix) {
  return mix.scores()->dtype() == DType::kF32 && mix.values()->dtype() == DType::kF32 &&
         ProductDims(mix.scores()->dims(), mix.values()->dims()) == mix.result()->dims();
}

bool Fits(ConvolutionOp convolution) {
  const int rank = Count(convolution.axes()) + 2;
  return convolution.image()->rank() == rank && convolution.weights()->rank() == rank &&
         convolution.result()->rank() == rank;
}

bool Fits(AttentionOp attention) {
  const std::optional<Dims> scores =
      ProductDims(attention.queries()->dims(), attention.keys()->dims());
  return scores && attention.adjustments() &&
         ProductDims(*scores, attention.values()->dims()) == attention.result()->dims();
}

bool Fits(FourierOp fourier) {
  return fourier.signal()->rank() >= 2 && fourier.result()->rank() == fourier.signal()->rank();
}

bool Fits(IfOp branch) {
  return Joins(branch.then_block().yields, branch->results) &&
         Joins(branch.else_block().yields, branch->results);
}

bool Fits(PairOp pair) {
  Bundle both = pair.first().yields;
  both.Append(pair.second().yields);
  return Joins(both, pair->results);
}

bool Fits(LoopOp loop) {
  const Block& body = loop.body();
  return !body.params.dims.empty() && Joins(body.params, body.yields) &&
         Joins(loop.first(), loop.current()) && Joins(loop.first(), loop->results);
}

class Verifier {
 public:
  explicit Verifier(const Module& module) : module_(module) {}

  absl::Status VerifyBlock(const Block& block) {
    if (!Define(block.params)) return Fault("a parameter is defined twice or has an unknown size");
    for (const Op* op : block.ops) {
      const auto fault = [&](absl::string_view what) {
        return Fault(absl::StrCat(NameOf(op->kind), op->source == 0 ? "" : " from ",
                                  module_.sources[op->source], " ", what));
      };
      if (!Visible({op->operands, op->dims})) return fault("uses something that is not in scope");
      for (const Block* region : op->regions) RETURN_IF_ERROR(VerifyBlock(*region));
      if (!IsWellFormed(*op)) return fault("does not fit its operands");
      const auto defines = [&](const Value* result) { return result->def == op; };
      if (!Define(op->results) || !std::ranges::all_of(op->results.values, defines)) {
        return fault("has a result that is defined twice or has an unknown size");
      }
    }
    if (!Visible(block.yields)) return Fault("a block yields something that is not in scope");
    in_scope_.Remove(block.params);
    for (const Op* op : block.ops) in_scope_.Remove(op->results);
    return absl::OkStatus();
  }

 private:
  static absl::Status Fault(absl::string_view what) {
    return absl::InternalError(absl::StrCat("invalid IR: ", what));
  }

  bool Visible(const Bundle& bundle) const {
    const auto unknown = [&](const Atom& symbol) {
      return symbol.id >= 0 && !in_scope_.Contains(symbol);
    };
    return std::ranges::none_of(bundle.dims,
                                [&](const Dim& dim) { return dim.AnySymbol(unknown); }) &&
           std::ranges::all_of(bundle.values, [&](const Value* value) {
             return in_scope_.Contains(value) || value->DefinedBy(OpKind::kConstant);
           });
  }

  bool Define(const Bundle& bundle) {
    if (ever_defined_.ContainsAnyOf(bundle)) return false;
    ever_defined_.Add(bundle);
    in_scope_.Add(bundle);
    return std::ranges::all_of(
        bundle.values, [&](const Value* value) { return Visible({.dims = value->dims()}); });
  }

  bool IsWellFormed(const Op& op) const {
    if (!FitsRow(op)) return false;
    if (const auto call = op.As<CallOp>()) {
      if (!Below(call.function(), Count(module_.functions))) return false;
      const Block& callee = *module_.functions[call.function()].body;
      return Joins(call.arguments(), callee.params) && Joins(op.results, callee.yields);
    }
    if (const auto precomputed = op.As<PrecomputedOp>()) {
      return module_.startup && op.results.values.size() == 1 &&
             Below(precomputed.number(),
                   Count(module_.functions[*module_.startup].body->yields.values));
    }
    switch (op.kind) {
#define LIMBER_CASE(name) \
  case OpKind::k##name: return Fits(name##Op(op));
      LIMBER_IR_OPS(LIMBER_CASE)
#undef LIMBER_CASE
    }
    return false;
  }

  const Module& module_;
  Definitions in_scope_;
  Definitions ever_defined_;
};

}  // namespace

absl::Status Verify(const Module& module) {
  Verifier verifier(module);
  for (const Function& function : module.functions)
    RETURN_IF_ERROR(verifier.VerifyBlock(*function.body));
  return absl::OkStatus();
}

}  // namespace limber::ir
