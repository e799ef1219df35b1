// Emits the scalar code that one GPU thread runs of a description. As on the CPU, every node is
// computed in the outermost loop that binds its variables. Where a whole team is at the same place
// in the nest, its members share the reductions there.

#include <algorithm>

#include "kernels/codegen/accumulator.h"
#include "kernels/codegen/scalar_fns.h"
#include "kernels/cuda/llvm/entries.h"
#include "kernels/cuda/llvm/math_library.h"
#include "kernels/cuda/llvm/products.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::kernels::cuda {
namespace {

using codegen::Accumulator;
using llvm::Value;

class ThreadNest {
 public:
  ThreadNest(const Kernel& kernel, Entry entry, Team& team)
      : kernel_(kernel),
        entry_(entry),
        free_(FreeVariables(kernel)),
        roots_(RootsOf(kernel)),
        e_(team.emitter()),
        team_(team),
        products_(kernel, team),
        scope_{std::vector<Value*>(kernel.nodes.size()), std::vector<Value*>(kernel.extents.size()),
               std::vector<Value*>(kernel.products.size())} {}

  void Emit() {
    e_.AllowContraction();
    const Mapping mapping = MappingOf(kernel_, entry_);
    const auto finish_point = [&] { FinishPoint(); };
    if (mapping.kind == Mapping::Kind::kThreadPerPoint) {
      Loop(Among::kThreads, mapping.parallel,
           [&] { Loop(Among::kNobody, mapping.serial, finish_point); });
    } else if (entry_ == Entry::kWhole && !kernel_.products.empty()) {
      EmitProducts();
    } else {
      Loop(Among::kTeams, mapping.parallel, [&] {
        EmitReady(roots_);
        if (mapping.kind == Mapping::Kind::kTeamPerPoint) return team_.OnFirstMember(finish_point);
        Loop(Among::kMembers, {kernel_.rank - 1}, finish_point);
      });
    }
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

  void Repeat(Among among, Value* count, Team::Body body) {
    switch (among) {
      case Among::kNobody: return e_.For(e_.Int(0), count, 1, body);
      case Among::kMembers: return team_.AcrossMembers(count, body);
      case Among::kTeams: return team_.AcrossTeams(count, body);
      case Among::kThreads: return team_.AcrossThreads(count, body);
    }
  }

  void FinishPoint() {
    EmitReady(roots_);
    for (const Store& store : kernel_.stores) Execute(store);
  }

  Value* Volume(absl::Span<const Size> extents) {
    Value* count = e_.Int(1);
    for (const Size& extent : extents) count = e_.CreateMul(count, Length(extent));
    return count;
  }

  // The coordinates of the point with this number, the last changing fastest.
  std::vector<Value*> Coordinates(Value* number, absl::Span<const Size> extents) {
    std::vector<Value*> coordinates(extents.size());
    for (int i = Count(extents) - 1; i >= 0; --i) {
      coordinates[i] = i == 0 ? number : e_.CreateURem(number, Length(extents[i]));
      number = e_.CreateUDiv(number, Length(extents[i]));
    }
    return coordinates;
  }

  void Bind(int variable, Value* value) {
    scope_.variables[variable] = value;
    scope_.bound |= VariableSet{1} << variable;
  }

  // One loop over all the values of the variables.
  void Loop(Among among, absl::Span<const int> variables, absl::FunctionRef<void()> body) {
    const std::vector<Size> extents = ExtentsOf(kernel_, variables);
    Repeat(among, Volume(extents), [&](Value* number) {
      Scope outer = scope_;
      scope_.is_together = among == Among::kTeams;
      const std::vector<Value*> coordinates = Coordinates(number, extents);
      for (int i = 0; i < Count(variables); ++i) Bind(variables[i], coordinates[i]);
      body();
      scope_ = std::move(outer);
    });
  }

  void EmitProducts() {
    products_.KeepWeights();
    Value* rows = Volume(RowExtentsOf(kernel_));
    const int together = products_.RowsInTile();
    const auto on_warps = [&] {
      e_.If(
          together > 1 ? e_.CreateICmpSGT(rows, e_.Int(1)) : e_.getFalse(),
          [&] { ForTiles(rows, together); }, [&] { ForTiles(rows, 1); });
    };
    const auto is_short = [](const Product& product) {
      return !product.depth.is_parameter && product.depth.value <= kMaxDepthForWarp;
    };
    team_.IfWarp(
        on_warps, [&] { ForTiles(rows, 1); }, std::ranges::all_of(kernel_.products, is_short));
  }

  // A team takes one column of `together` rows. In a stage, a column always falls to the same
  // block.
  void ForTiles(Value* rows, int together) {
    const auto round_up = [&](Value* count, Value* step) {
      return e_.CreateUDiv(e_.CreateAdd(count, e_.CreateSub(step, e_.Int(1))), step);
    };
    Value* columns = Length(kernel_.extents[kernel_.rank - 1]);
    Value* blocks = team_.stage() && SharesWeights(kernel_) ? team_.stage()->blocks : e_.Int(1);
    Value* places = e_.CreateMul(round_up(columns, blocks), blocks);
    team_.AcrossTeams(e_.CreateMul(round_up(rows, e_.Int(together)), places), [&](Value* tile) {
      Value* group = rows == e_.Int(1) ? e_.Int(0) : e_.CreateUDiv(tile, places);
      Value* column = e_.CreateSub(tile, e_.CreateMul(group, places));
      e_.If(e_.CreateICmpULT(column, columns),
            [&] { EmitTile(e_.CreateMul(group, e_.Int(together)), together, rows, column); });
    });
  }

  // Past the last row, it stands in for the others.
  void EmitTile(Value* first_row, int together, Value* rows, Value* column) {
    std::vector<Products::Row> tile;
    for (int r = 0; r < together; ++r) {
      tile.push_back(Coordinates(
          e_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, e_.CreateAdd(first_row, e_.Int(r)),
                                   e_.CreateSub(rows, e_.Int(1))),
          RowExtentsOf(kernel_)));
    }
    Scope outer = scope_;
    scope_.products = products_.Multiply(tile, column, true);
    Value* sharers = e_.CreateUDiv(team_.place().members, e_.Int(together));
    Value* row = e_.CreateAdd(first_row, e_.CreateUDiv(team_.place().member, sharers));
    Value* is_first = e_.CreateIsNull(e_.CreateURem(team_.place().member, sharers));
    e_.If(e_.CreateAnd(is_first, e_.CreateICmpSLT(row, rows)), [&] {
      std::vector<Value*> point = Coordinates(row, RowExtentsOf(kernel_));
      point.push_back(column);
      for (int v = 0; v < kernel_.rank; ++v) Bind(v, point[v]);
      FinishPoint();
    });
    scope_ = std::move(outer);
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
        if (scope_.products[node.value] == nullptr) {
          const auto column = scope_.variables.begin() + kernel_.rank - 1;
          scope_.products =
              products_.Multiply({{scope_.variables.begin(), column}}, *column, false);
        }
        return scope_.products[node.value];
    }
    LIMBER_UNREACHABLE();
  }

  Value* Apply(const Node& node) {
    llvm::SmallVector<Value*, 3> operands;
    for (const int n : node.operands) operands.push_back(scope_.nodes[n]);
    if (NeedsMathLibrary(node.fn, node.type)) return CallMathLibrary(e_, node.fn, operands);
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

  const Kernel& kernel_;
  const Entry entry_;
  const std::vector<VariableSet> free_;
  const std::vector<int> roots_;
  Emitter& e_;
  Team& team_;
  Products products_;
  Scope scope_;
};

}  // namespace

void EmitThreadNest(const Kernel& kernel, Entry entry, Team& team) {
  ThreadNest(kernel, entry, team).Emit();
}

}  // namespace limber::kernels::cuda
