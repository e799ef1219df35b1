// Has a loop compute just the part of a large tensor that an iteration reads. A selective scan is
// exported with its decays spelled out for all steps, as a tensor of length x width x state:
//
//   a = exp(dt[:, :, None] * w); loop t { h = a[t] * h }   =>   loop t { h = exp(dt[t, :, None] *
//   w) * h }
//
// Likewise, a step that flattens a growing buffer to read its end reads that where it lies.

#include "absl/container/flat_hash_set.h"
#include "compiler/fusion/position.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Op;
using ir::Value;

constexpr int kMaxSunkDepth = 8;

bool Broadcasts(ir::ViewOp view) {
  for (int axis = 0; axis < view.result()->rank(); ++axis) {
    const auto moves = [&](const Dim& coordinate) { return coordinate.Uses(ir::ViewIndex(axis)); };
    if (view.result()->dims()[axis] != 1 && std::ranges::none_of(view.coordinates(), moves))
      return true;
  }
  return false;
}

// Whether the value is elementwise work on tensors that are all smaller than it is.
bool IsExpansion(const Value* value, int depth = kMaxSunkDepth) {
  const auto is_expansion = [&](const Value* part) {
    return depth > 0 && IsExpansion(part, depth - 1);
  };
  if (const auto view = value->MadeBy<ir::ViewOp>())
    return Broadcasts(view) || is_expansion(view.source());
  const auto map = value->MadeBy<ir::MapOp>();
  return map && std::ranges::all_of(map.arguments(), is_expansion);
}

// The value itself, but if it views an expansion, made from the same view of that one's operands.
Value* Sunk(ir::Builder& builder, Value* value) {
  const auto view = value->MadeBy<ir::ViewOp>();
  const auto map = view ? view.source()->MadeBy<ir::MapOp>() : ir::MapOp();
  if (!map || Broadcasts(view) || !IsExpansion(map.result())) return value;
  ir::Values arguments;
  for (Value* argument : map.arguments())
    arguments.push_back(Sunk(builder, builder.View(argument, value->dims(), view.coordinates())));
  builder.set_source(map->source);
  return builder.Map(map.fn(), arguments, value->dtype());
}

// A view of a reshape, as one of the reshape's source.
Value* ThroughReshape(ir::Builder& builder, ir::ViewOp view, ir::ReshapeOp reshape) {
  const Dims strides = DenseStrides(reshape.result()->dims());
  Dim position;
  for (int axis = 0; axis < Count(strides); ++axis)
    position = position + view.coordinates()[axis] * strides[axis];
  Dims coordinates = reshape.source()->dims();
  for (auto extent = coordinates.rbegin(); extent != coordinates.rend(); ++extent)
    position = FloorDiv(position, std::exchange(*extent, FloorMod(position, *extent)));
  return builder.View(reshape.source(), view.result()->dims(), coordinates);
}

class Sinker {
 public:
  explicit Sinker(ir::Module& module) {
    ir::ForEachBlock(module, [&](const ir::Block& block) {
      for (const Value* value : block.yields.values) needed_whole_.insert(value);
      for (const Op* op : block.ops) {
        if (const auto loop = op->As<ir::LoopOp>()) Survey(loop);
      }
    });
    ir::ForEachBlock(module, [&](const ir::Block& block) {
      for (const Op* op : block.ops) {
        if (!slices_.contains(op)) needed_whole_.insert(op->operands.begin(), op->operands.end());
      }
    });
  }

  Value* Rebuild(ir::Builder& builder, ir::ViewOp view) const {
    if (windows_.contains(&*view))
      return ThroughReshape(builder, view, view.source()->MadeBy<ir::ReshapeOp>());
    Value* sunk = slices_.contains(&*view) && !needed_whole_.contains(view.source())
                      ? Sunk(builder, view.result())
                      : view.result();
    return sunk == view.result() ? nullptr : sunk;
  }

 private:
  void Survey(ir::LoopOp loop) {
    const ir::Definitions varying(loop.body());
    // A guess, which only the speed depends on.
    const auto is_bounded = [&](const Dim& extent) {
      const auto late_in_loop = [&](int64_t value) {
        return extent.Substitute([&](const Atom& symbol) {
          return varying.Contains(symbol) ? std::optional<Dim>(value) : std::nullopt;
        });
      };
      return late_in_loop(1 << 20) == late_in_loop(1 << 21);
    };
    for (const Op* op : loop.body().ops) {
      const auto view = op->As<ir::ViewOp>();
      if (!view || !std::ranges::all_of(view.result()->dims(), is_bounded)) continue;
      if (!varying.Contains(view.source()) && varying.UsedBy(view.coordinates()))
        slices_.insert(op);
      const auto reshape = view.source()->MadeBy<ir::ReshapeOp>();
      if (reshape && !std::ranges::all_of(reshape.result()->dims(), is_bounded) &&
          reshape.source()->MadeBy<ir::ViewOp>() && !fusion::ContiguousOf(reshape.source()))
        windows_.insert(op);
    }
  }

  absl::flat_hash_set<const Op*> slices_;   // Each iteration's own part of something from outside.
  absl::flat_hash_set<const Op*> windows_;  // A bounded part of a copy of something that grows.
  absl::flat_hash_set<const Value*> needed_whole_;
};

}  // namespace

void SinkIntoReads(ir::Module& module) {
  const Sinker sinker(module);
  ReplaceEach<ir::ViewOp>(module, [&](ops::Composer& c, ir::ViewOp view) {
    Value* rebuilt = sinker.Rebuild(c, view);
    return rebuilt ? ops::Tensor(c, rebuilt) : ops::Tensor();
  });
}

}  // namespace limber::passes
