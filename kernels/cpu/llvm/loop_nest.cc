// The schedule is one loop over the rows and, inside it, one vector loop over the columns. A
// reduction along a row runs once for that row, in a vector loop of its own.

#include "kernels/cpu/llvm/loop_nest.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/codegen/accumulator.h"
#include "kernels/cpu/llvm/nest_plan.h"
#include "kernels/cpu/llvm/nest_values.h"
#include "kernels/cpu/llvm/stack_tiles.h"
#include "llvm/Analysis/VectorUtils.h"

namespace limber::kernels::cpu {
namespace {

using codegen::Accumulator;
using llvm::Value;

constexpr int kBandColumns = 512;

class LoopNest : public NestValues {
 public:
  LoopNest(const Kernel& kernel, const Target& target, const std::string& name,
           llvm::Module& module)
      : NestValues(kernel, name, module),
        plan_(kernel, target),
        roots_(RootsOf(kernel)),
        inner_row_(kernel.rank - 2) {}

  void Emit() {
    e_.AllowContraction();
    EmitReady(roots_);
    scope_.row = row_begin_;
    if (kernel_.rank == 1) {
      FinishRow();
    } else {
      ForRunsOfRows([&](Value* begin, Value* end) {
        EmitReady(roots_);
        if (!plan_.transposed_loads.empty()) return TransposeRows(begin, end);
        plan_.shared_reduction ? ShareRows(begin, end) : TakeRows(begin, end);
      });
    }
    e_.CreateRetVoid();
  }

 private:
  // Rows.

  // Binds the outer row variables, and calls `body` with each range of the innermost. They count
  // like an odometer, so only the first row costs divisions.
  void ForRunsOfRows(absl::FunctionRef<void(Value*, Value*)> body) {
    run_origin_ = e_.Int(0);
    if (inner_row_ == 0) return body(row_begin_, row_end_);
    Value* length = Resolve(kernel_.extents[inner_row_]);
    Value* runs_before = e_.CreateUDiv(row_begin_, length);
    std::vector<llvm::AllocaInst*> digits(inner_row_);
    Value* rest = runs_before;
    for (int v = inner_row_ - 1; v > 0; --v) {
      digits[v] = e_.Variable(e_.CreateURem(rest, Resolve(kernel_.extents[v])));
      rest = e_.CreateUDiv(rest, Resolve(kernel_.extents[v]));
    }
    digits[0] = e_.Variable(rest);
    e_.For(e_.CreateMul(runs_before, length), row_end_, length, [&](Value* origin) {
      run_origin_ = origin;
      Value* carry = e_.Int(1);
      for (int v = inner_row_ - 1; v >= 0; --v) {
        Bind(v, {e_.Get(digits[v])});
        Value* next = e_.CreateAdd(scope_.variables[v].value, carry);
        Value* wraps = v == 0 ? e_.getFalse() : e_.CreateICmpEQ(next, Resolve(kernel_.extents[v]));
        e_.Set(digits[v], e_.CreateSelect(wraps, e_.Int(0), next));
        carry = e_.CreateZExt(wraps, e_.getInt64Ty());
      }
      body(Combine(ScalarFn::kMax, DType::kI64, e_.CreateSub(row_begin_, origin), e_.Int(0)),
           Least(e_.CreateSub(row_end_, origin), length));
    });
  }

  Value* Least(Value* a, Value* b) { return Combine(ScalarFn::kMin, DType::kI64, a, b); }

  void TakeRows(Value* begin, Value* end) {
    ScalarLoop(inner_row_, begin, end, [&] {
      scope_.row = e_.CreateAdd(run_origin_, scope_.variables[inner_row_].value);
      EmitReady(roots_);
      FinishRow();
    });
  }

  void FinishRow() {
    const auto finish = [&] { FinishPoint(); };
    if (plan_.vectorizes_columns) return ForColumnVectors(finish);
    ScalarLoop(kernel_.rank - 1, column_begin_, column_end_, finish);
  }

  // Finishes a vector of columns in each row of a group. `tiles` has some nodes' values for each.
  void FinishGroup(Value* first, Value* end,
                   absl::Span<const std::pair<int, llvm::AllocaInst*>> tiles) {
    ScalarLoop(inner_row_, first, end, [&] {
      Value* row = e_.CreateSub(scope_.variables[inner_row_].value, first);
      for (const auto& [node, tile] : tiles)
        scope_.nodes[node] = {LoadTileRow(e_, tile, row, scope_.lanes)};
      FinishPoint();
    });
  }

  // The last group may overlap the one before, and store the same again.
  void ForGroups(Value* begin, Value* end, absl::FunctionRef<void(Value*)> body) {
    Value* last = e_.CreateSub(end, e_.Int(plan_.rows_in_group));
    e_.For(begin, end, plan_.rows_in_group, [&](Value* next) { body(Least(next, last)); });
  }

  void ReduceGroup(Value* first) {
    const int count = plan_.rows_in_group;
    const int node = *plan_.shared_reduction;
    std::vector<Value*> rows(count);
    for (int r = 0; r < count; ++r) rows[r] = e_.CreateAdd(first, e_.Int(r));
    EmitReady(roots_);
    llvm::AllocaInst* tile = NewTile(e_, kernel_.nodes[node].type, count, scope_.lanes);
    const std::vector<Value*> results = ReduceEachLane(kernel_.nodes[node], rows);
    for (int r = 0; r < count; ++r) StoreTileRow(e_, tile, e_.Int(r), results[r]);
    FinishGroup(first, e_.CreateAdd(first, e_.Int(count)), {{node, tile}});
  }

  void ShareRows(Value* begin, Value* end) {
    const auto has_rows = [&](int count) {
      return e_.CreateICmpSGE(e_.CreateSub(end, begin), e_.Int(count));
    };
    const auto in_groups = [&] {
      ForGroups(begin, end, [&](Value* first) { ForColumnVectors([&] { ReduceGroup(first); }); });
    };
    const auto without_strips = [&] {
      e_.If(has_rows(plan_.rows_in_group), in_groups, [&] { TakeRows(begin, end); });
    };
    if (!plan_.strip) return without_strips();
    Value* terms = Resolve(kernel_.extents[StripVariable()]);
    e_.If(
        e_.CreateAnd(has_rows(kLeastStripRows), e_.CreateICmpSLE(terms, e_.Int(kMaxStripTerms))),
        [&] { ShareStrips(begin, end, terms); }, without_strips);
  }

  int StripVariable() const { return kernel_.nodes[*plan_.shared_reduction].variables.front(); }

  void ShareStrips(Value* begin, Value* end, Value* terms) {
    const int load = *plan_.strip;
    llvm::AllocaInst* strip = NewTile(e_, kernel_.nodes[load].type, kMaxStripTerms,
                                      plan_.LanesFor(kernel_.extents[kernel_.rank - 1]));
    ForColumnVectors([&] {
      ScalarLoop(StripVariable(), e_.Int(0), terms, [&] {
        EmitReady({load});
        StoreTileRow(e_, strip, scope_.variables[StripVariable()].value,
                     AsVector(scope_.nodes[load]));
      });
      filled_strip_ = strip;
      ForGroups(begin, end, [&](Value* first) { Nested([&] { ReduceGroup(first); }); });
      filled_strip_ = nullptr;
    });
  }

  // In bands of columns, so that the lines that one group leaves are still cached for the next.
  void TransposeRows(Value* begin, Value* end) {
    Value* const first_column = column_begin_;
    Value* const last_column = column_end_;
    e_.For(first_column, last_column, kBandColumns, [&](Value* band) {
      column_begin_ = band;
      column_end_ = Least(e_.CreateAdd(band, e_.Int(kBandColumns)), last_column);
      e_.For(begin, end, kTransposedRows, [&](Value* first) {
        TransposeGroup(first, Least(e_.CreateSub(end, first), e_.Int(kTransposedRows)));
      });
    });
    column_begin_ = first_column;
    column_end_ = last_column;
  }

  void TransposeGroup(Value* first, Value* height) {
    ForColumnVectors([&] {
      EmitReady(roots_);
      std::vector<std::pair<int, llvm::AllocaInst*>> tiles;
      for (const int load : plan_.transposed_loads)
        tiles.emplace_back(load, LoadTransposed(load, first, height));
      FinishGroup(first, e_.CreateAdd(first, height), tiles);
    });
  }

  // Loads each column of the current vector down the rows, and transposes those.
  llvm::AllocaInst* LoadTransposed(int load, Value* first_row, Value* height) {
    const int column = kernel_.rank - 1;
    Value* first_column = scope_.variables[column].value;
    Value* width = scope_.live_lanes ? scope_.live_lanes : e_.Int(scope_.lanes);
    llvm::AllocaInst* columns =
        NewTile(e_, kernel_.nodes[load].type, scope_.lanes, kTransposedRows);
    e_.For(e_.Int(0), width, 1, [&](Value* lane) {
      Nested([&] {
        for (int n = 0; n < Count(kernel_.nodes); ++n) {
          if (free_[n] & Only(column)) scope_.nodes[n] = {};
        }
        Bind(column, {e_.CreateAdd(first_column, lane)});
        Bind(inner_row_, {first_row, e_.Int(1)});
        scope_.lanes = kTransposedRows;
        scope_.live_lanes = height;
        EmitReady({load});
        StoreTileRow(e_, columns, lane, AsVector(scope_.nodes[load]));
      });
    });
    return TransposeTile(e_, columns, height);
  }

  // Loops.

  void ScalarLoop(int variable, Value* begin, Value* end, absl::FunctionRef<void()> body) {
    e_.For(begin, end, 1, [&](Value* i) {
      Nested([&] {
        Bind(variable, {i});
        if (filled_strip_ != nullptr && variable == StripVariable())
          scope_.nodes[*plan_.strip] = {LoadTileRow(e_, filled_strip_, i, scope_.lanes)};
        body();
      });
    });
  }

  void ForColumnVectors(absl::FunctionRef<void()> body) {
    const int column = kernel_.rank - 1;
    if (plan_.edge_subscripts.empty()) return VectorLoop(column, column_begin_, column_end_, body);
    const int lanes = plan_.LanesFor(kernel_.extents[column]);
    const auto without_masks = [&] {
      scope_.in_range = plan_.edge_subscripts;
      for (const int test : plan_.edge_tests) scope_.nodes[test] = {e_.getTrue()};
      body();
    };
    e_.For(column_begin_, column_end_, lanes, [&](Value* first) {
      Value* last = e_.CreateAdd(first, e_.Int(lanes - 1));
      Value* is_inner = e_.CreateICmpSLT(last, column_end_);
      for (Value* end : {first, last}) is_inner = e_.CreateAnd(is_inner, PassesEdges(end));
      e_.If(
          is_inner, [&] { InVector(column, first, nullptr, without_masks); },
          [&] {
            InVector(column, first, Least(e_.CreateSub(column_end_, first), e_.Int(lanes)), body);
          });
    });
  }

  Value* PassesEdges(Value* column) {
    Value* passes = e_.getTrue();
    Nested([&] {
      Bind(kernel_.rank - 1, {column});
      EmitReady(plan_.edge_tests);
      for (const int test : plan_.edge_tests)
        passes = e_.CreateAnd(passes, scope_.nodes[test].value);
      for (const Subscript& subscript : plan_.edge_subscripts) {
        EmitReady({subscript.coordinate});
        passes = e_.CreateAnd(passes, IsInRange(subscript));
      }
    });
    return passes;
  }

  void InVector(int variable, Value* first, Value* live_lanes, absl::FunctionRef<void()> body) {
    Nested([&] {
      Bind(variable, {.value = first, .step = e_.Int(1), .is_aligned = true});
      scope_.lanes = plan_.LanesFor(kernel_.extents[variable]);
      scope_.live_lanes = live_lanes;
      body();
    });
  }

  // `begin` is a multiple of the lanes, and so is `end` unless it is the variable's extent.
  void VectorLoop(int variable, Value* begin, Value* end, absl::FunctionRef<void()> body) {
    const Size& extent = kernel_.extents[variable];
    const int lanes = plan_.LanesFor(extent);
    Value* whole_end = e_.CreateAnd(end, e_.Int(-lanes));
    if (extent.is_parameter || extent.value >= lanes)
      e_.For(begin, whole_end, lanes,
             [&](Value* first) { InVector(variable, first, nullptr, body); });
    if (!extent.is_parameter && extent.value % lanes == 0) return;
    e_.If(e_.CreateAnd(e_.CreateICmpSLT(whole_end, end), e_.CreateICmpSGT(end, e_.Int(0))), [&] {
      InVector(variable, whole_end, e_.CreateAnd(Resolve(extent), e_.Int(lanes - 1)), body);
    });
  }

  // Reductions.

  Value* Reduce(const Node& node) override {
    return scope_.lanes == 0 ? ReduceAcrossLanes(node) : ReduceEachLane(node, {nullptr}).front();
  }

  // Branches on those of the term's conditions that are known here and the same in all lanes, as
  // where a window hangs over its padding. `body` gets the term without them.
  void UnlessSkipped(const Term& term, absl::FunctionRef<void(const Term&)> body) {
    EmitReady(term.conditions);
    const auto decided = std::ranges::find_if(
        term.conditions, [&](int n) { return IsReady(n) && scope_.nodes[n].is_uniform(); });
    if (decided == term.conditions.end()) {
      EmitReady({term.value});
      return body(term);
    }
    Value* condition = scope_.nodes[*decided].value;
    Term rest = term;
    std::erase(rest.conditions, *decided);
    e_.If(condition, [&] { Nested([&] { UnlessSkipped(rest, body); }); });
  }

  void ForTerms(const Term& term, absl::Span<const int> variables,
                absl::FunctionRef<void(const Term&)> body) {
    UnlessSkipped(term, [&](const Term& rest) {
      if (variables.empty()) return body(rest);
      ScalarLoop(variables[0], e_.Int(0), Resolve(kernel_.extents[variables[0]]),
                 [&] { ForTerms(rest, variables.subspan(1), body); });
    });
  }

  void Take(const Term& term, Accumulator& total, Value* mask = nullptr) {
    Value* value = AsVector(scope_.nodes[term.value]);
    for (const int condition : term.conditions)
      value = e_.CreateSelect(scope_.nodes[condition].value, value, total.identity());
    total.Take(mask ? e_.CreateSelect(mask, value, total.identity()) : value);
  }

  // Inside a vector loop, each lane has a reduction of its own. Gives one for each of these values
  // of the innermost row variable, where null leaves that as it is.
  std::vector<Value*> ReduceEachLane(const Node& node, absl::Span<Value* const> rows) {
    const auto accumulators = [&](std::optional<int64_t> terms) {
      std::vector<Accumulator> made;
      for (size_t r = 0; r < rows.size(); ++r)
        made.emplace_back(e_, node.fn, node.type, scope_.lanes, terms);
      return made;
    };
    const auto take = [&](const Term& shared, std::vector<Accumulator>& sums) {
      for (size_t r = 0; r < rows.size(); ++r) {
        Nested([&] {
          if (rows[r] != nullptr) Bind(inner_row_, {rows[r]});
          UnlessSkipped(shared, [&](const Term& own) { Take(own, sums[r]); });
        });
      }
    };
    const std::optional<int64_t> terms = codegen::MaxTerms(kernel_, node, 1);
    std::vector<Accumulator> totals = accumulators(terms);
    if (Accumulator::IsOneChain(node.fn, node.type, terms)) {
      ForTerms({kernel_, node}, node.variables, [&](const Term& term) { take(term, totals); });
    } else {
      // In pieces, so that the innermost loop counts nothing.
      const int inner = node.variables.back();
      ForTerms({kernel_, node}, OuterVariables(node), [&](const Term& term) {
        e_.ForPieces(Resolve(kernel_.extents[inner]), Accumulator::kChainTerms,
                     [&](Value* begin, Value* end) {
                       std::vector<Accumulator> sums = accumulators(Accumulator::kChainTerms);
                       ScalarLoop(inner, begin, end, [&] {
                         UnlessSkipped(term, [&](const Term& rest) { take(rest, sums); });
                       });
                       for (size_t r = 0; r < rows.size(); ++r) totals[r].Take(sums[r].Result());
                     });
      });
    }
    std::vector<Value*> results;
    for (const Accumulator& total : totals) results.push_back(total.Result());
    return results;
  }

  Value* ReduceAcrossLanes(const Node& node) {
    const int inner = node.variables.back();
    const int lanes = plan_.LanesFor(kernel_.extents[inner]);
    Accumulator total(e_, node.fn, node.type, lanes, codegen::MaxTerms(kernel_, node, lanes));
    ForTerms({kernel_, node}, OuterVariables(node), [&](const Term& term) {
      VectorLoop(inner, e_.Int(0), Resolve(kernel_.extents[inner]), [&] {
        EmitReady(term.conditions);
        EmitReady({term.value});
        Take(term, total, LiveMask());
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

  static absl::Span<const int> OuterVariables(const Node& node) {
    return absl::MakeConstSpan(node.variables).first(node.variables.size() - 1);
  }

  const NestPlan plan_;
  const std::vector<int> roots_;
  const int inner_row_;          // The innermost row variable.
  Value* run_origin_ = nullptr;  // The row at which that is 0.
  llvm::AllocaInst* filled_strip_ = nullptr;
};

}  // namespace

void EmitLoopNest(const Kernel& kernel, const Target& target, const std::string& name,
                  llvm::Module& module) {
  LoopNest(kernel, target, name, module).Emit();
}

}  // namespace limber::kernels::cpu
