// Emits the scalar code that one GPU thread runs of a description. As on the CPU, every node is
// computed in the outermost loop that binds its variables. Where a whole team is at the same place
// in the nest, its members share the reductions and products there.

#include <algorithm>

#include "kernels/codegen/accumulator.h"
#include "kernels/codegen/scalar_fns.h"
#include "kernels/cuda/llvm/entries.h"
#include "kernels/cuda/llvm/team.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::kernels::cuda {
namespace {

using codegen::Accumulator;
using llvm::Value;

class ThreadNest {
 public:
  ThreadNest(const Kernel& kernel, Entry entry, llvm::Module& module)
      : kernel_(kernel),
        entry_(entry),
        free_(FreeVariables(kernel)),
        roots_(RootsOf(kernel)),
        e_(module),
        team_(e_, EntryName(kernel, entry), Count(kernel.buffers), kernel.num_parameters,
              entry == Entry::kEpilogue),
        scope_{std::vector<Value*>(kernel.nodes.size()), std::vector<Value*>(kernel.extents.size()),
               std::vector<Value*>(kernel.products.size())} {}

  void Emit() {
    e_.AllowContraction();
    const Mapping mapping = MappingOf(kernel_, entry_);
    const auto store = [&] {
      for (const Store& each : kernel_.stores) Execute(each);
    };
    const auto finish_point = [&] {
      EmitReady(roots_);
      store();
    };
    if (mapping.kind == Mapping::Kind::kThreadPerPoint) {
      Loop(Among::kThreads, mapping.parallel,
           [&] { Loop(Among::kNobody, mapping.serial, finish_point); });
    } else {
      Loop(Among::kTeams, mapping.parallel, [&] {
        EmitReady(roots_);
        if (mapping.kind == Mapping::Kind::kTeamPerPoint) return team_.OnFirstMember(store);
        Loop(Among::kMembers, {kernel_.rank - 1}, finish_point);
      });
    }
    e_.CreateRetVoid();
  }

 private:
  // What is known at one place in the nest.
  struct Scope {
    std::vector<Value*> nodes;
    std::vector<Value*> variables;
    std::vector<Value*> products;
    VariableSet bound = 0;
    bool is_together = false;  // Whether the whole team is here, with the same variables.
  };

  // Who shares the iterations of a loop.
  enum class Among : uint8_t { kNobody, kMembers, kTeams, kThreads };

  Value* Buffer(int index) { return team_.argument(index); }
  Value* Parameter(int64_t index) {
    return team_.argument(Count(kernel_.buffers) + static_cast<int>(index));
  }
  Value* Resolve(const Size& size) {
    return size.is_parameter ? Parameter(size.value) : e_.Int(size.value);
  }
  Value* Length(const Size& size) {
    if (!size.is_parameter) return e_.Int(std::max<int64_t>(size.value, 0));
    return e_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, Resolve(size), e_.Int(0));
  }
  Value* AddProduct(Value* sum, Value* a, Value* b) {
    return e_.CreateAdd(sum, e_.CreateMul(a, b));
  }
  Value* Combine(ScalarFn fn, DType type, Value* a, Value* b) {
    return codegen::EmitScalarFn(e_, fn, {a, b}, type, type);
  }
  Value* Cast(Value* value, DType from, DType to) {
    return codegen::EmitScalarFn(e_, ScalarFn::kCast, {value}, from, to);
  }

  void Repeat(Among among, Value* count, Team::Body body) {
    switch (among) {
      case Among::kNobody: return e_.For(e_.Int(0), count, 1, body);
      case Among::kMembers: return team_.AcrossMembers(count, body);
      case Among::kTeams: return team_.AcrossTeams(count, body);
      case Among::kThreads: return team_.AcrossThreads(count, body);
    }
  }

  // One loop over all the values of the variables, the last changing fastest.
  void Loop(Among among, absl::Span<const int> variables, absl::FunctionRef<void()> body) {
    Value* count = e_.Int(1);
    for (const int v : variables) count = e_.CreateMul(count, Length(kernel_.extents[v]));
    Repeat(among, count, [&](Value* rest) {
      Scope outer = scope_;
      scope_.is_together = among == Among::kTeams;
      for (int i = Count(variables) - 1; i >= 0; --i) {
        Value* extent = Length(kernel_.extents[variables[i]]);
        scope_.variables[variables[i]] = i == 0 ? rest : e_.CreateURem(rest, extent);
        scope_.bound |= VariableSet{1} << variables[i];
        rest = e_.CreateUDiv(rest, extent);
      }
      body();
      scope_ = std::move(outer);
    });
  }

  void EmitReady(absl::Span<const int> roots) {
    const auto is_emitted = [&](int n) { return scope_.nodes[n] != nullptr; };
    for (const int n : MissingNodes(kernel_, roots, is_emitted)) {
      if (is_emitted(n) || (free_[n] & ~scope_.bound)) continue;
      Value* value = Compute(kernel_.nodes[n]);
      scope_.nodes[n] = value;
    }
  }

  Value* Compute(const Node& node) {
    switch (node.kind) {
      case NodeKind::kLiteral: return e_.Literal(Scalar::FromBits(node.type, node.value));
      case NodeKind::kParameter: return Parameter(node.value);
      case NodeKind::kVariable: return scope_.variables[node.value];
      case NodeKind::kApply: return Apply(node);
      case NodeKind::kLoad: return Load(node);
      case NodeKind::kReduce: return Reduce(node);
      case NodeKind::kProduct:
        if (entry_ == Entry::kEpilogue) return LoadProduct(node);
        if (!scope_.products[node.value]) MultiplyAllOfDepth(kernel_.products[node.value].depth);
        return scope_.products[node.value];
    }
    LIMBER_UNREACHABLE();
  }

  Value* Apply(const Node& node) {
    llvm::SmallVector<Value*, 3> operands;
    for (const int n : node.operands) operands.push_back(scope_.nodes[n]);
    return codegen::EmitScalarFn(e_, node.fn, operands, kernel_.nodes[node.operands.back()].type,
                                 node.type);
  }

  // Runs `body` on the element's index, unless a coordinate is outside its extent.
  void IfInside(const Access& access, Team::Body body) {
    Value* index = Resolve(access.offset);
    Value* inside = e_.getTrue();
    for (const Subscript& subscript : access.subscripts) {
      Value* coordinate = scope_.nodes[subscript.coordinate];
      index = AddProduct(index, coordinate, Resolve(subscript.stride));
      if (!IsAlwaysInRange(kernel_, subscript))
        inside = e_.CreateAnd(e_.CreateICmpULT(coordinate, Length(subscript.extent)), inside);
    }
    e_.If(inside, [&] { body(index); });
  }

  Value* Load(const Node& node) {
    llvm::AllocaInst* result = e_.Variable(llvm::Constant::getNullValue(e_.TypeOf(node.type)));
    IfInside(node.access, [&](Value* index) {
      e_.Set(result, team_.Load(node.type, Buffer(node.access.buffer), index));
    });
    return e_.Get(result);
  }

  void Execute(const Store& store) {
    const DType type = kernel_.buffers[store.access.buffer];
    Value* buffer = Buffer(store.access.buffer);
    IfInside(store.access, [&](Value* index) {
      Value* value = scope_.nodes[store.value];
      if (store.combine)
        value = Combine(*store.combine, type, team_.Load(type, buffer, index), value);
      team_.Store(type, buffer, index, value);
    });
  }

  Among Sharers() const { return scope_.is_together ? Among::kMembers : Among::kNobody; }

  int LeastSharers() const { return scope_.is_together ? kWarpThreads : 1; }

  Value* Total(ScalarFn fn, DType type, const Accumulator& own_part) {
    return scope_.is_together ? team_.Reduce(fn, type, own_part.Result()) : own_part.Result();
  }

  Value* Reduce(const Node& node) {
    EmitReady(node.operands);
    Accumulator part(e_, node.fn, node.type, 0, codegen::MaxTerms(kernel_, node, LeastSharers()));
    Loop(Sharers(), node.variables, [&] {
      EmitReady(node.operands);
      part.Take(scope_.nodes[node.operands[0]]);
    });
    return Total(node.fn, node.type, part);
  }

  Value* LoadProduct(const Node& node) {
    Value* index = e_.Int(node.value);
    for (int v = 0; v < kernel_.rank; ++v)
      index = AddProduct(scope_.variables[v], index, Resolve(kernel_.extents[v]));
    return team_.Load(node.type, Parameter(kernel_.num_parameters), index);
  }

  DType SumTypeOf(const Product& product) const {
    return kernel_.buffers[product.lhs.buffer] == DType::kF32 ? DType::kF32 : DType::kI32;
  }

  Value* Element(const Matrix& matrix, Value* within_row, DType as) {
    Value* start = Resolve(matrix.offset);
    for (int v = 0; v < Count(matrix.row_strides); ++v)
      start = AddProduct(start, scope_.variables[v], Resolve(matrix.row_strides[v]));
    const DType type = kernel_.buffers[matrix.buffer];
    return Cast(team_.Load(type, Buffer(matrix.buffer), e_.CreateAdd(start, within_row)), type, as);
  }

  // Where element (k, this column) lies in the right-hand side. For panels, as in PanelOffset.
  Value* RhsIndex(const Product& product, Value* k) {
    Value* column = scope_.variables[kernel_.rank - 1];
    if (product.layout == Layout::kStrided) {
      return AddProduct(e_.CreateMul(column, Resolve(product.column_stride)), k,
                        Resolve(product.depth_stride));
    }
    Value* step = e_.Int(FormatOf(kernel_, product).depth_of_step);
    Value* in_panel = e_.CreateURem(column, e_.Int(kPanelWidth));
    Value* panel = e_.CreateMul(e_.CreateSub(column, in_panel), Resolve(product.depth));
    Value* place = AddProduct(in_panel, e_.CreateUDiv(k, step), e_.Int(kPanelWidth));
    return AddProduct(e_.CreateAdd(panel, e_.CreateURem(k, step)), place, step);
  }

  // One loop serves the gates of a cell, which share their loads of the state and keep several
  // loads of weights in flight.
  void MultiplyAllOfDepth(const Size& depth) {
    const std::optional<int64_t> max_terms =
        depth.is_parameter ? std::nullopt : std::optional(CeilDivide(depth.value, LeastSharers()));
    std::vector<std::pair<int, Accumulator>> sums;
    for (int p = 0; p < Count(kernel_.products); ++p) {
      const Product& product = kernel_.products[p];
      if (product.depth == depth)
        sums.emplace_back(p, Accumulator(e_, ScalarFn::kAdd, SumTypeOf(product), 0, max_terms));
    }
    Repeat(Sharers(), Resolve(depth), [&](Value* k) {
      for (auto& [p, sum] : sums) {
        const Product& product = kernel_.products[p];
        const DType type = SumTypeOf(product);
        Value* left = Element(product.lhs, k, type);
        sum.Take(
            Combine(ScalarFn::kMul, type, left, Element(product.rhs, RhsIndex(product, k), type)));
      }
    });
    for (const auto& [p, sum] : sums)
      scope_.products[p] = Total(ScalarFn::kAdd, SumTypeOf(kernel_.products[p]), sum);
  }

  const Kernel& kernel_;
  const Entry entry_;
  const std::vector<VariableSet> free_;
  const std::vector<int> roots_;
  Emitter e_;
  Team team_;
  Scope scope_;
};

}  // namespace

void EmitThreadNest(const Kernel& kernel, Entry entry, llvm::Module& module) {
  ThreadNest(kernel, entry, module).Emit();
}

}  // namespace limber::kernels::cuda
