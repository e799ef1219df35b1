#include "compiler/passes/loop_stages.h"

#include "absl/container/flat_hash_map.h"
#include "compiler/passes/origins.h"
#include "compiler/passes/vectorize.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

using ir::Op;
using ir::Value;
using Edges = std::vector<std::vector<int>>;

// Appends the nodes that `root` reaches and that are not yet seen, each after those that it
// reaches.
void VisitFrom(int root, const Edges& edges, std::vector<bool>& seen, std::vector<int>& order) {
  if (seen[root]) return;
  seen[root] = true;
  for (std::vector<std::pair<int, int>> path = {{root, 0}}; !path.empty();) {
    auto& [node, next] = path.back();
    if (next == Count(edges[node])) {
      order.push_back(node);
      path.pop_back();
    } else if (const int to = edges[node][next++]; !seen[to]) {
      seen[to] = true;
      path.emplace_back(to, 0);
    }
  }
}

// The strongly connected components, each after those that it needs, by Kosaraju's method.
Edges Components(const Edges& needs) {
  Edges feeds(needs.size());
  for (int node = 0; node < Count(needs); ++node) {
    for (const int needed : needs[node]) feeds[needed].push_back(node);
  }
  std::vector<bool> seen(needs.size());
  std::vector<int> order;
  for (int node = 0; node < Count(needs); ++node) VisitFrom(node, feeds, seen, order);
  seen.assign(needs.size(), false);
  Edges components;
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    if (!seen[*node]) VisitFrom(*node, needs, seen, components.emplace_back());
  }
  return components;
}

bool IsCheap(const Op& op) {
  bool is_cheap = !ir::HasEffect(op);
  ir::ForEachOp({.params = {}, .ops = {const_cast<Op*>(&op)}, .yields = {}}, [&](const Op& part) {
    is_cheap &= !part.As<ir::MatMulOp>() && !part.As<ir::LoopOp>() && !part.As<ir::RoutineOp>();
  });
  return is_cheap;
}

// The nodes of its graph are the body's ops, then the carried tensors, then the carried integers.
class Sorter {
 public:
  Sorter(ir::Module& module, ir::LoopOp loop)
      : loop_(loop),
        ops_(loop.body().ops),
        varying_(loop.body()),
        nodes_(ops_.size() + loop.num_values() + loop.num_integers()),
        needs_(nodes_.size()) {
    for (int slot = 0; slot < loop.num_values(); ++slot)
      Define(ValueNode(slot), {{loop.value(slot).current}});
    for (int slot = 0; slot < loop.num_integers(); ++slot)
      Define(IntegerNode(slot), {.dims = {loop.integer(slot).current}});
    for (int n = 0; n < Count(ops_); ++n) Define(n, ops_[n]->results);
    FindVectorOps(module);
    for (int n = 0; n < Count(ops_); ++n) AddOp(n);
    for (int slot = 0; slot < loop.num_values(); ++slot) {
      Use(ValueNode(slot), loop.value(slot).next);
      for (const Dim& dim : loop.value(slot).current->dims()) Use(ValueNode(slot), dim);
    }
    for (int slot = 0; slot < loop.num_integers(); ++slot)
      Use(IntegerNode(slot), loop.integer(slot).next);
  }

  std::optional<LoopStages> Run() && {
    for (const std::vector<int>& component : Components(needs_)) Place(component);
    LoopStages stages;
    for (int n = 0; n < Count(nodes_); ++n) {
      const Node& node = nodes_[n];
      stages.last = std::max(stages.last, node.place.stage);
      for (const Value* used : node.values) {
        const LoopStages::Place& from = nodes_[makers_.at(used)].place;
        if (from.stage != node.place.stage && !(from.is_repeatable && IsSerial(node.place.stage)))
          stages.crossing.insert(used);
      }
      if (n >= Count(ops_)) {
        (n < IntegerNode(0) ? stages.values : stages.integers).push_back(node.place.stage);
        continue;
      }
      stages.ops.push_back(node.place);
      if (ir::HasEffect(*ops_[n]) && node.place.stage != 1) return std::nullopt;
      if (!ops_[n]->As<ir::MatMulOp>() || IsSerial(node.place.stage)) continue;
      stages.products.emplace_back(*ops_[n]);
      stages.has_late_product |= node.place.stage > 0;
    }
    return stages;
  }

 private:
  struct Node {
    LoopStages::Place place;
    bool can_vectorize = false;
    std::vector<const Value*> values;  // Those of the body that it uses.
  };

  int ValueNode(int slot) const { return Count(ops_) + slot; }
  int IntegerNode(int slot) const { return ValueNode(loop_.num_values()) + slot; }

  void Define(int node, const ir::Bundle& defined) {
    for (const Value* value : defined.values) makers_[value] = node;
    for (const Dim& symbol : defined.dims) symbol_makers_[symbol.symbol().id] = node;
  }

  // Whether a chunk's instances of the value can be kept as one tensor. Those of a table that is
  // updated in place could, but each would be a copy of it all.
  bool CanStack(Value* value) const {
    if (value->type.is_object || value->rank() + 1 >= kMaxRank || varying_.UsedBy(value->dims()))
      return false;
    const Value* base = ir::BaseOf(value);
    if (const auto found = makers_.find(base); found != makers_.end() && !base->def)
      base = loop_.value(found->second - ValueNode(0)).next;
    const auto is_update = [](const Value* origin, const Value*) {
      return static_cast<bool>(origin->MadeBy<ir::ScatterOp>());
    };
    return !varying_.Contains(base) || !AnyOrigin(base, nullptr, is_update);
  }

  // By trial, in a block that is thrown away.
  void FindVectorOps(ir::Module& module) {
    ir::Builder builder(&module, {.simplify = false});
    builder.set_scope(builder.NewScope(nullptr));
    const Dim count = module.NewSymbol({1, kMaxExtent});
    for (int n = 0; n < Count(ops_); ++n) {
      IterationVectorizer vectorizer(builder, varying_, loop_.counter(), count);
      for (Value* operand : ops_[n]->operands) {
        if (!varying_.Contains(operand) || !CanStack(operand)) continue;
        Dims dims = operand->dims();
        dims.insert(dims.begin(), count);
        vectorizer.Provide(operand, module.NewValue({operand->dtype(), std::move(dims)}));
      }
      nodes_[n].can_vectorize = vectorizer.Vectorize(*ops_[n]) != nullptr;
    }
  }

  void AddOp(int n) {
    ir::ForEachUsedValue(*ops_[n], [&](Value* value) { Use(n, value); });
    ir::ForEachUsedDim(*ops_[n], [&](const Dim& dim) { Use(n, dim); });
    nodes_[n].place.is_repeatable =
        IsCheap(*ops_[n]) && std::ranges::all_of(needs_[n], [&](int needed) {
          return nodes_[needed].place.is_repeatable;
        });
  }

  // What cannot be kept for a later stage ties its user to its maker.
  void Depend(int user, int maker, bool can_be_kept) {
    if (user == maker) return;
    needs_[user].push_back(maker);
    if (!can_be_kept && !nodes_[maker].place.is_repeatable) needs_[maker].push_back(user);
  }

  void Use(int user, Value* value) {
    const auto found = makers_.find(value);
    if (found == makers_.end()) return;
    nodes_[user].values.push_back(value);
    Depend(user, found->second, CanStack(value));
  }

  void Use(int user, const Dim& dim) {
    dim.ForEachSymbol([&](const Atom& symbol) {
      if (const auto found = symbol_makers_.find(symbol.id); found != symbol_makers_.end())
        Depend(user, found->second, false);
    });
  }

  // Each goes as early as it can. Only a product is worth leaving a serial stage for.
  void Place(const std::vector<int>& component) {
    const int first = component.front();
    const bool is_serial = component.size() > 1 || !nodes_[first].can_vectorize;
    int stage = 0;
    for (const int node : component) {
      for (const int needed : needs_[node]) {
        const LoopStages::Place& place = nodes_[needed].place;
        if (!is_serial || !place.is_repeatable) stage = std::max(stage, place.stage);
      }
    }
    if (is_serial || ops_[first]->As<ir::MatMulOp>()) stage += IsSerial(stage) != is_serial;
    for (const int node : component) nodes_[node].place.stage = stage;
  }

  const ir::LoopOp loop_;
  const std::vector<Op*>& ops_;
  const ir::Definitions varying_;
  std::vector<Node> nodes_;
  Edges needs_;
  absl::flat_hash_map<const Value*, int> makers_;
  absl::flat_hash_map<int, int> symbol_makers_;
};

}  // namespace

std::optional<LoopStages> LoopStages::Of(ir::Module& module, ir::LoopOp loop) {
  const ir::Definitions varying(loop.body());
  // Ops that run ahead for a whole chunk may rely on such a check.
  const auto checks_shapes = [&](const Op* op) {
    const auto check = op->As<ir::CheckOp>();
    return check && !varying.UsedBy(check.condition());
  };
  const auto multiplies = [](const Op* op) { return static_cast<bool>(op->As<ir::MatMulOp>()); };
  if (!loop.is_counted() || std::ranges::any_of(loop.body().ops, checks_shapes) ||
      std::ranges::none_of(loop.body().ops, multiplies))
    return std::nullopt;
  return Sorter(module, loop).Run();
}

}  // namespace limber::passes
