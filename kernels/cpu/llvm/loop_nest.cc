// The schedule is one loop over the rows and, inside it, one vector loop over the columns. Every
// node is computed in the outermost loop that binds its variables, so a reduction along a row
// runs once for that row, in a vector loop of its own.

#include "kernels/cpu/llvm/loop_nest.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "kernels/codegen/accumulator.h"
#include "kernels/codegen/scalar_fns.h"
#include "kernels/cpu/llvm/vector_memory.h"
#include "llvm/Analysis/VectorUtils.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::kernels::cpu {
namespace {

using codegen::EmitScalarFn;
using llvm::Value;

VariableSet Only(int variable) { return VariableSet{1} << variable; }

// A node's value in the lanes: a scalar if they all agree, else a vector. An index that rises
// evenly across the lanes is instead kept as its first value and its step.
struct Lanes {
  bool is_vector() const { return value->getType()->isVectorTy(); }
  bool is_uniform() const { return !is_vector() && step == nullptr; }

  Value* value = nullptr;
  Value* step = nullptr;
};

class LoopNest {
 public:
  LoopNest(const Kernel& kernel, const Target& target, llvm::Module& module)
      : kernel_(kernel),
        free_(FreeVariables(kernel)),
        e_(module),
        // Two registers' worth hides the latency of long chains such as tanh.
        max_lanes_(std::min(kPanelWidth, target.vector_bits / 16)) {
    scope_.nodes.resize(kernel.nodes.size());
    scope_.variables.resize(kernel.extents.size());
  }

  void Emit(const std::string& name) {
    llvm::Function* function = e_.Begin(name, {e_.getPtrTy(), e_.getPtrTy(), e_.getPtrTy()});
    for (size_t b = 0; b < kernel_.buffers.size(); ++b)
      buffers_.push_back(e_.LoadField(e_.getPtrTy(), function->getArg(0), 8 * b));
    for (int p = 0; p < kernel_.num_parameters; ++p)
      parameters_.push_back(e_.LoadField(e_.getInt64Ty(), function->getArg(1), size_t{8} * p));
    LoadPatch(function->getArg(2));
    const std::vector<int> roots = RootsOf(kernel_);
    e_.AllowContraction();
    EmitReady(roots);
    ForRows([&] {
      EmitReady(roots);
      ForColumns([&] {
        EmitReady(roots);
        for (const Store& store : kernel_.stores) Execute(store);
        if (kernel_.mixing) LeaveScores();
      });
    });
    e_.CreateRetVoid();
  }

 private:
  // What is known at one place in the nest.
  struct Scope {
    std::vector<Lanes> nodes;
    std::vector<Lanes> variables;
    VariableSet bound = 0;
    int lanes = 0;          // Zero outside vector loops.
    Value* mask = nullptr;  // Set in the last, partial iteration of one.
  };

  void LoadPatch(Value* patch) {
    const auto field = [&](size_t offset) { return e_.LoadField(e_.getInt64Ty(), patch, offset); };
    row_begin_ = field(offsetof(Patch, row_begin));
    row_end_ = field(offsetof(Patch, row_end));
    column_begin_ = field(offsetof(Patch, column_begin));
    column_end_ = field(offsetof(Patch, column_end));
    products_ = e_.LoadField(e_.getPtrTy(), patch, offsetof(Patch, products));
    row_stride_ = field(offsetof(Patch, row_stride));
    product_stride_ = field(offsetof(Patch, product_stride));
  }

  Value* Resolve(const Size& size) {
    return size.is_parameter ? parameters_[size.value] : e_.Int(size.value);
  }

  void Nested(absl::FunctionRef<void()> body) {
    Scope outer = scope_;
    body();
    scope_ = std::move(outer);
  }

  void Bind(int variable, Lanes value) {
    scope_.variables[variable] = value;
    scope_.bound |= Only(variable);
  }

  // The row variables count like an odometer, so only the first row costs divisions.
  void ForRows(absl::FunctionRef<void()> body) {
    row_ = row_begin_;
    const int count = kernel_.rank - 1;
    if (count == 0) return body();
    std::vector<llvm::AllocaInst*> digits(count);
    Value* rest = row_begin_;
    for (int v = count - 1; v > 0; --v) {
      digits[v] = e_.Variable(e_.CreateURem(rest, Resolve(kernel_.extents[v])));
      rest = e_.CreateUDiv(rest, Resolve(kernel_.extents[v]));
    }
    digits[0] = e_.Variable(rest);
    e_.For(row_begin_, row_end_, 1, [&](Value* row) {
      row_ = row;
      Value* carry = e_.Int(1);
      for (int v = count - 1; v >= 0; --v) {
        Bind(v, {e_.Get(digits[v])});
        Value* next = e_.CreateAdd(scope_.variables[v].value, carry);
        Value* wraps = v == 0 ? e_.getFalse() : e_.CreateICmpEQ(next, Resolve(kernel_.extents[v]));
        e_.Set(digits[v], e_.CreateSelect(wraps, e_.Int(0), next));
        carry = e_.CreateZExt(wraps, e_.getInt64Ty());
      }
      body();
    });
  }

  void ForColumns(absl::FunctionRef<void()> body) {
    const int column = kernel_.rank - 1;
    if (ShouldVectorizeColumns()) return VectorLoop(column, column_begin_, column_end_, body);
    ScalarLoop(column, column_begin_, column_end_, body);
  }

  void ScalarLoop(int variable, Value* begin, Value* end, absl::FunctionRef<void()> body) {
    e_.For(begin, end, 1, [&](Value* i) {
      Nested([&] {
        Bind(variable, {i});
        body();
      });
    });
  }

  int LanesFor(int variable) const {
    const Size& extent = kernel_.extents[variable];
    if (extent.is_parameter || extent.value >= max_lanes_) return max_lanes_;
    return static_cast<int>(
        std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(extent.value, 2))));
  }

  // `begin` is a multiple of the lanes, and so is `end` unless it is the variable's extent.
  void VectorLoop(int variable, Value* begin, Value* end, absl::FunctionRef<void()> body) {
    const int lanes = LanesFor(variable);
    const auto iteration = [&](Value* first, Value* mask) {
      Nested([&] {
        Bind(variable, {first, e_.Int(1)});
        scope_.lanes = lanes;
        scope_.mask = mask;
        body();
      });
    };
    Value* whole_end = e_.CreateAnd(end, e_.Int(-lanes));
    const Size& extent = kernel_.extents[variable];
    if (extent.is_parameter || extent.value >= lanes) {
      e_.For(begin, whole_end, lanes, [&](Value* first) { iteration(first, nullptr); });
    }
    if (!extent.is_parameter && extent.value % lanes == 0) return;
    e_.If(e_.CreateAnd(e_.CreateICmpSLT(whole_end, end), e_.CreateICmpSGT(end, e_.Int(0))), [&] {
      iteration(whole_end, e_.FirstLanes(e_.CreateAnd(Resolve(extent), e_.Int(lanes - 1)), lanes));
    });
  }

  bool IsContiguousAlong(const Access& access, int variable) const {
    return kernels::IsContiguousAlong(kernel_, free_, access, variable);
  }

  // Not if a store cannot be a vector, or if a long reduction reads best along its own variable.
  bool ShouldVectorizeColumns() const {
    const int column = kernel_.rank - 1;
    const auto is_contiguous = [&](const Store& store) {
      return IsContiguousAlong(store.access, column);
    };
    if (kernel_.extents[column].Is(1) || !std::ranges::all_of(kernel_.stores, is_contiguous))
      return false;
    for (const Node& reduce : kernel_.nodes) {
      if (reduce.kind != NodeKind::kReduce) continue;
      const int inner = reduce.variables.back();
      if (!kernel_.extents[inner].is_parameter && kernel_.extents[inner].value < 8) continue;
      for (int n = 0; n < Count(kernel_.nodes); ++n) {
        const Access& access = kernel_.nodes[n].access;
        if ((free_[n] & Only(column)) && IsContiguousAlong(access, inner) &&
            !IsContiguousAlong(access, column))
          return false;
      }
    }
    return true;
  }

  // Emits each node that `roots` need, that is not emitted yet and whose variables are bound.
  void EmitReady(absl::Span<const int> roots) {
    const auto is_emitted = [&](int n) { return scope_.nodes[n].value != nullptr; };
    for (const int n : MissingNodes(kernel_, roots, is_emitted)) {
      if (is_emitted(n) || (free_[n] & ~scope_.bound)) continue;
      const Lanes value = Compute(kernel_.nodes[n]);
      scope_.nodes[n] = value;
    }
  }

  Value* AsVector(const Lanes& lanes) {
    Value* spread = e_.Spread(lanes.value, scope_.lanes);
    if (lanes.step == nullptr) return spread;
    return e_.CreateAdd(spread, e_.CreateMul(e_.Spread(lanes.step, scope_.lanes),
                                             e_.LaneNumbers(e_.getInt64Ty(), scope_.lanes)));
  }

  Lanes Compute(const Node& node) {
    switch (node.kind) {
      case NodeKind::kLiteral: return {e_.Literal(Scalar::FromBits(node.type, node.value))};
      case NodeKind::kParameter: return {parameters_[node.value]};
      case NodeKind::kVariable: return scope_.variables[node.value];
      case NodeKind::kApply: return Apply(node);
      case NodeKind::kLoad: return {Load(node.access)};
      case NodeKind::kReduce:
        return {scope_.lanes == 0 ? ReduceAcrossLanes(node) : ReduceEachLane(node)};
      case NodeKind::kProduct:
        return {EmitLoad(e_, LocateProduct(node.value, node.type), scope_.lanes)};
    }
    LIMBER_UNREACHABLE();
  }

  // Sums and multiples of evenly rising indices rise evenly.
  std::optional<Lanes> ApplyToIndices(const Node& node) {
    Lanes a = scope_.nodes[node.operands.front()];
    Lanes b = scope_.nodes[node.operands.back()];
    if (a.step == nullptr) std::swap(a, b);
    if (a.step == nullptr || b.is_vector()) return std::nullopt;
    if (node.fn == ScalarFn::kAdd)
      return Lanes{e_.CreateAdd(a.value, b.value), b.step ? e_.CreateAdd(a.step, b.step) : a.step};
    if (node.fn == ScalarFn::kMul && !b.step)
      return Lanes{e_.CreateMul(a.value, b.value), e_.CreateMul(a.step, b.value)};
    return std::nullopt;
  }

  // Vectors of integers are divided lane by lane. A run of indices passes at most one multiple of
  // a divisor that is no less than its length, so there one division serves all lanes.
  std::optional<Lanes> DivideRun(const Node& node) {
    const Lanes& run = scope_.nodes[node.operands.front()];
    const Lanes& divisor = scope_.nodes[node.operands.back()];
    if ((node.fn != ScalarFn::kFloorDiv && node.fn != ScalarFn::kFloorMod) ||
        run.step != e_.Int(1) || !divisor.is_uniform())
      return std::nullopt;
    llvm::AllocaInst* result = e_.Variable(AsVector(run));
    const auto at_once = [&] {
      Value* rest =
          AsVector({Combine(ScalarFn::kFloorMod, node.type, run.value, divisor.value), run.step});
      Value* wraps = e_.CreateICmpUGE(rest, AsVector(divisor));
      if (node.fn == ScalarFn::kFloorMod)
        return e_.Set(result, e_.CreateSelect(wraps, e_.CreateSub(rest, AsVector(divisor)), rest));
      Value* first = AsVector({Combine(node.fn, node.type, run.value, divisor.value)});
      e_.Set(result, e_.CreateAdd(first, e_.CreateZExt(wraps, first->getType())));
    };
    const auto by_lane = [&] {
      e_.Set(result, Combine(node.fn, node.type, AsVector(run), AsVector(divisor)));
    };
    e_.If(e_.CreateAnd(e_.CreateICmpSGE(divisor.value, e_.Int(scope_.lanes)),
                       e_.CreateICmpSLE(run.value, e_.Int(INT64_MAX - scope_.lanes))),
          at_once, by_lane);
    return Lanes{e_.Get(result)};
  }

  Lanes Apply(const Node& node) {
    if (const std::optional<Lanes> index = ApplyToIndices(node)) return *index;
    if (const std::optional<Lanes> index = DivideRun(node)) return *index;
    const bool uniform =
        std::ranges::all_of(node.operands, [&](int n) { return scope_.nodes[n].is_uniform(); });
    llvm::SmallVector<Value*, 3> operands;
    for (const int n : node.operands)
      operands.push_back(uniform ? scope_.nodes[n].value : AsVector(scope_.nodes[n]));
    return {
        EmitScalarFn(e_, node.fn, operands, kernel_.nodes[node.operands.back()].type, node.type)};
  }

  Address Locate(const Access& access) {
    Address address = {kernel_.buffers[access.buffer], buffers_[access.buffer],
                       Resolve(access.offset)};
    address.mask = scope_.mask;
    const auto add = [&](Value*& sum, Value* term) { sum = sum ? e_.CreateAdd(sum, term) : term; };
    for (const Subscript& subscript : access.subscripts) {
      const Lanes& coordinate = scope_.nodes[subscript.coordinate];
      Value* stride = Resolve(subscript.stride);
      if (coordinate.is_vector()) {
        add(address.scattered, e_.CreateMul(coordinate.value, e_.Spread(stride, scope_.lanes)));
      } else {
        add(address.offset, e_.CreateMul(coordinate.value, stride));
        if (coordinate.step) add(address.step, e_.CreateMul(coordinate.step, stride));
      }
      if (IsAlwaysInRange(kernel_, subscript)) continue;
      Value* extent =
          e_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, Resolve(subscript.extent), e_.Int(0));
      Value* inside = coordinate.is_uniform()
                          ? e_.CreateICmpULT(coordinate.value, extent)
                          : e_.CreateICmpULT(AsVector(coordinate), e_.Spread(extent, scope_.lanes));
      Value*& condition = coordinate.is_uniform() ? address.guard : address.mask;
      condition = condition ? e_.CreateAnd(condition, inside) : inside;
    }
    return address;
  }

  // An epilogue takes a short piece of each of a few rows, which no hardware prefetcher follows. So
  // it asks for the same rows of the next patch.
  void PrefetchForNextPatch(const Access& access, const Address& address) {
    const auto follows_rows = [&](const Subscript& subscript) {
      return (free_[subscript.coordinate] & (Only(kernel_.rank - 1) - 1)) != 0;
    };
    if (!kernel_.products.empty() && address.step == e_.Int(1) && !address.scattered &&
        std::ranges::any_of(access.subscripts, follows_rows))
      EmitPrefetch(e_, address, e_.CreateSub(column_end_, column_begin_));
  }

  Value* Load(const Access& access) {
    const Address address = Locate(access);
    PrefetchForNextPatch(access, address);
    return EmitLoad(e_, address, scope_.lanes);
  }

  // The rows of products are padded to whole panels, so they need no mask.
  Address LocateProduct(int64_t product, DType type) {
    const Lanes& column = scope_.variables[kernel_.rank - 1];
    Value* offset = e_.CreateAdd(e_.CreateMul(product_stride_, e_.Int(product)),
                                 e_.CreateMul(row_stride_, e_.CreateSub(row_, row_begin_)));
    offset = e_.CreateAdd(offset, e_.CreateSub(column.value, column_begin_));
    return {type, products_, offset, column.step};
  }

  void LeaveScores() {
    const Lanes& scores = scope_.nodes[kernel_.mixing->scores];
    EmitStore(e_, LocateProduct(0, DType::kF32),
              scope_.lanes == 0 ? scores.value : AsVector(scores));
  }

  Value* Combine(ScalarFn fn, DType type, Value* a, Value* b) {
    return EmitScalarFn(e_, fn, {a, b}, type, type);
  }

  // Loops over `variables` of the reduction, and emits what is ready before each loop.
  void ForVariables(const Node& node, absl::Span<const int> variables,
                    absl::FunctionRef<void()> body) {
    if (variables.empty()) return body();
    EmitReady(node.operands);
    ScalarLoop(variables[0], e_.Int(0), Resolve(kernel_.extents[variables[0]]),
               [&] { ForVariables(node, variables.subspan(1), body); });
  }

  // Takes the term, unless it is the identity in all lanes, as where a window hangs over its
  // padding.
  void TakeTerm(const Node& reduce, int term, codegen::Accumulator& total) {
    const Node& node = kernel_.nodes[term];
    const auto is_identity = [&](const Node& fill) {
      return fill.kind == NodeKind::kLiteral &&
             static_cast<uint64_t>(fill.value) == IdentityOf(reduce.fn, reduce.type).bits();
    };
    if (node.kind == NodeKind::kApply && node.fn == ScalarFn::kSelect &&
        is_identity(kernel_.nodes[node.operands[2]])) {
      EmitReady({node.operands[0]});
      if (const Lanes condition = scope_.nodes[node.operands[0]]; condition.is_uniform())
        return e_.If(condition.value,
                     [&] { Nested([&] { TakeTerm(reduce, node.operands[1], total); }); });
    }
    EmitReady({term});
    total.Take(AsVector(scope_.nodes[term]));
  }

  // Inside a vector loop, each lane has a reduction of its own.
  Value* ReduceEachLane(const Node& node) {
    codegen::Accumulator total(e_, node.fn, node.type, scope_.lanes,
                               codegen::MaxTerms(kernel_, node, 1));
    ForVariables(node, node.variables, [&] { TakeTerm(node, node.operands[0], total); });
    return total.Result();
  }

  Value* ReduceAcrossLanes(const Node& node) {
    const int inner = node.variables.back();
    const int lanes = LanesFor(inner);
    codegen::Accumulator total(e_, node.fn, node.type, lanes,
                               codegen::MaxTerms(kernel_, node, lanes));
    ForVariables(node, absl::MakeConstSpan(node.variables).first(node.variables.size() - 1), [&] {
      EmitReady(node.operands);
      VectorLoop(inner, e_.Int(0), Resolve(kernel_.extents[inner]), [&] {
        EmitReady(node.operands);
        Value* item = AsVector(scope_.nodes[node.operands[0]]);
        total.Take(scope_.mask ? e_.CreateSelect(scope_.mask, item, total.identity()) : item);
      });
    });
    Value* partial = total.Result();
    for (int half = lanes / 2; half > 0; half /= 2) {
      const auto part = [&](int first) {
        return e_.CreateShuffleVector(partial, llvm::createSequentialMask(first, half, 0));
      };
      partial = Combine(node.fn, node.type, part(0), part(half));
    }
    return e_.CreateExtractElement(partial, uint64_t{0});
  }

  void Execute(const Store& store) {
    const Address address = Locate(store.access);
    PrefetchForNextPatch(store.access, address);
    const Lanes& lanes = scope_.nodes[store.value];
    Value* value = scope_.lanes == 0 ? lanes.value : AsVector(lanes);
    if (store.combine)
      value = Combine(*store.combine, address.type, EmitLoad(e_, address, scope_.lanes), value);
    EmitStore(e_, address, value);
  }

  const Kernel& kernel_;
  const std::vector<VariableSet> free_;
  Emitter e_;
  const int max_lanes_;
  Scope scope_;

  std::vector<Value*> buffers_;
  std::vector<Value*> parameters_;
  Value* row_ = nullptr;
  Value* row_begin_ = nullptr;
  Value* row_end_ = nullptr;
  Value* column_begin_ = nullptr;
  Value* column_end_ = nullptr;
  Value* products_ = nullptr;
  Value* row_stride_ = nullptr;
  Value* product_stride_ = nullptr;
};

}  // namespace

void EmitLoopNest(const Kernel& kernel, const Target& target, const std::string& name,
                  llvm::Module& module) {
  LoopNest(kernel, target, module).Emit(name);
}

}  // namespace limber::kernels::cpu
