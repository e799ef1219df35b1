#include <algorithm>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/choice.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/sequence.h"
#include "compiler/ops/shape.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

using ops::LoopStep;

absl::StatusOr<Dim> ReadCondition(ops::Composer& c, const Item& item) {
  if (!item.is_tensor() && !item.is_choice())
    return Invalid("needs a tensor as its condition, but has ", Describe(item));
  const Item holds = WithEachRank(
      c, item, [&](Tensor x) { return FromDim(c, ReadDim(ops::Cast(x, DType::kBool))); });
  return ops::ReadDim({c, holds.value});
}

absl::Status CheckArity(const Graph& body, int inputs, int outputs) {
  if (Count(body.inputs) == inputs && Count(body.outputs) == outputs) return absl::OkStatus();
  return Invalid("needs a body with ", Plural(inputs, "input"), " and ", Plural(outputs, "output"),
                 ", but it has ", body.inputs.size(), " and ", body.outputs.size());
}

// The carries of a loop are its states, then a sequence for each output that it collects.
Items WithCollectors(Items states, int num_collected) {
  states.insert(states.end(), num_collected, Item::EmptySequence(DType::kF32));
  return states;
}

Items NextCarries(ops::Composer& c, const Items& carries, absl::Span<const Item> outputs,
                  int num_states) {
  if (c.failed()) return carries;
  Items next(outputs.begin(), outputs.end());
  for (int i = num_states; i < Count(next); ++i) {
    if (!next[i].is_tensor() && !next[i].is_choice())
      c.Fail(Invalid("can collect only tensors from its body, but has ", Describe(next[i])));
    next[i] = c.failed() ? carries[i] : Insert(c, carries[i], next[i], Length(c, carries[i]));
  }
  return next;
}

Item Stacked(ops::Composer& c, const Item& collected) {
  return WithOneRank(c, collected, [&](const Item& rows) { return StackElements(c, rows, 0); });
}

absl::Status If(Node& n) {
  ASSIGN_OR_RETURN(const Dim condition, ReadCondition(n.composer(), n.ItemAt(0)));
  const std::optional<bool> taken = n.Choose(condition);
  if (!taken || n.composer().failed()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Graph* branch, n.Body(*taken ? "then_branch" : "else_branch"));
  n.Ignore({*taken ? "else_branch" : "then_branch"});
  return n.Become(*branch);
}

absl::Status Loop(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Graph* body, n.Body("body"));
  Items states;
  for (int i = 2; i < n.num_inputs(); ++i) states.push_back(n.HasInput(i) ? n.ItemAt(i) : Item());
  const int num_states = Count(states);
  const int num_results = std::max({n.num_outputs(), num_states, Count(body->outputs) - 1});
  RETURN_IF_ERROR(CheckArity(*body, 2 + num_states, 1 + num_results));
  Dim trip_count = INT64_MAX;
  if (n.HasInput(0)) {
    ASSIGN_OR_RETURN(const Tensor count, n.TensorAt(0));
    trip_count = ReadDim(count);
  }
  ASSIGN_OR_RETURN(const Dim condition, n.HasInput(1) ? ReadCondition(c, n.ItemAt(1)) : Dim(1));

  Items results = BuildLoop(
      c, trip_count, condition, WithCollectors(states, num_results - num_states),
      [&](const Dim& counter, const Items& carries) -> LoopStep {
        Items inputs = {FromDim(c, counter),
                        Full(c, DType::kBool, n.HasInput(1) ? Dims(n[1].rank(), 1) : Dims(), 1)};
        inputs.insert(inputs.end(), carries.begin(), carries.begin() + num_states);
        const Items outputs = n.BuildBody(*body, inputs);
        if (c.failed()) return {carries};
        // By the specification, a loop without a condition ignores its body's. But exporters write
        // `break` this way, and ONNX Runtime obeys it.
        const absl::StatusOr<Dim> continues = ReadCondition(c, outputs[0]);
        c.Fail(continues.status());
        return {NextCarries(c, carries, absl::MakeConstSpan(outputs).subspan(1), num_states),
                continues.value_or(1)};
      });
  for (int i = num_states; i < num_results; ++i) results[i] = Stacked(c, results[i]);
  return n.GiveItems(results);
}

// How a Scan goes along one of its inputs or outputs.
struct Course {
  int64_t axis;
  bool is_reversed;
};

struct ScanPlan {
  const Graph* body;
  int num_states;
  std::vector<Course> inputs;
  std::vector<Course> outputs;
};

absl::StatusOr<std::vector<Course>> ReadCourses(const Node& n, int count, const char* axes_name,
                                                const char* directions_name) {
  const std::vector<int64_t> axes = n.Ints(axes_name, std::vector<int64_t>(count));
  const std::vector<int64_t> directions = n.Ints(directions_name, std::vector<int64_t>(count));
  if (Count(axes) != count || Count(directions) != count) {
    return Invalid("needs ", Plural(count, "value"), " in ",
                   Count(axes) != count ? axes_name : directions_name);
  }
  std::vector<Course> courses;
  for (int i = 0; i < count; ++i) {
    if (directions[i] != 0 && directions[i] != 1)
      return Invalid("has ", directions[i], " in ", directions_name, ", which takes only 0 and 1");
    courses.push_back({axes[i], directions[i] == 1});
  }
  return courses;
}

Tensor LaidAlong(Tensor rows, const Course& course) {
  const absl::StatusOr<int> axis = NormalizeAxis(course.axis, rows.rank());
  rows.composer().Fail(axis.status());
  return MoveAxis(course.is_reversed ? Flip(rows, 0) : rows, 0, axis.value_or(0));
}

// With a `length`, only that many steps are taken, and zeros fill the rest of each output.
absl::StatusOr<Items> ScanOnce(const Node& n, const ScanPlan& plan, const Tensors& inputs,
                               const std::optional<Dim>& length = {}) {
  ops::Composer& c = n.composer();
  const int num_states = plan.num_states;
  Tensors scanned;
  for (int i = 0; i < Count(plan.inputs); ++i) {
    const Tensor x = inputs[num_states + i];
    ASSIGN_OR_RETURN(const int axis, NormalizeAxis(plan.inputs[i].axis, x.rank()));
    scanned.push_back(MoveAxis(x, axis, 0));
    RequireEqual(c, scanned[0].dim(0), x.dim(axis), "the lengths of its scanned inputs");
  }
  const Dim whole = scanned[0].dim(0);
  if (length) {
    c.Require(InRange(*length, 0, whole + 1),
              Message::Of("has the sequence length ", *length, ", but its inputs have ", whole));
  }
  const Dim steps = length ? Clamp(*length, 0, whole) : whole;
  for (int i = 0; i < Count(scanned); ++i) {
    if (length) scanned[i] = Narrow(scanned[i], 0, 0, steps);
    if (plan.inputs[i].is_reversed) scanned[i] = Flip(scanned[i], 0);
  }
  const Items initial =
      WithCollectors(Items(inputs.begin(), inputs.begin() + num_states), Count(plan.outputs));
  Items results =
      BuildLoop(c, steps, 1, initial, [&](const Dim& counter, const Items& carries) -> LoopStep {
        Items arguments(carries.begin(), carries.begin() + num_states);
        for (const Tensor& x : scanned) arguments.emplace_back(SelectAt(x, 0, counter));
        return {NextCarries(c, carries, n.BuildBody(*plan.body, arguments), num_states)};
      });
  for (int i = 0; i < Count(plan.outputs) && !c.failed(); ++i) {
    results[num_states + i] =
        WithEachRank(c, Stacked(c, results[num_states + i]), [&](Tensor rows) {
          Dims after(rows.rank());
          after[0] = whole - rows.dim(0);
          return LaidAlong(length ? Pad(rows, Dims(rows.rank()), after, 0) : rows, plan.outputs[i]);
        });
  }
  return results;
}

// In opset 8, everything has a batch axis in front, and the first input may give a length for each.
absl::Status ScanEachOfBatch(Node& n, const ScanPlan& plan, const Tensors& inputs) {
  ops::Composer& c = n.composer();
  for (const Tensor& x : inputs) {
    if (x.rank() == 0) return Invalid("needs a batch axis on each input");
    RequireEqual(c, inputs[0].dim(0), x.dim(0), "the batch sizes of its inputs");
  }
  const Dim batch = inputs[0].dim(0);
  const Tensor lengths = n.HasInput(0) ? Conform(n[0], {batch}, "its sequence lengths") : Tensor();
  const auto scan_row = [&](const Dim& row, const Items& carries) -> LoopStep {
    Tensors slices;
    for (const Tensor& x : inputs) slices.push_back(SelectAt(x, 0, row));
    std::optional<Dim> length;
    if (lengths) length = ReadDim(SelectAt(lengths, 0, row));
    const absl::StatusOr<Items> outputs = ScanOnce(n, plan, slices, length);
    c.Fail(outputs.status());
    return {NextCarries(c, carries, outputs.value_or(carries), 0)};
  };
  Items results = BuildLoop(c, batch, 1, WithCollectors({}, Count(plan.body->outputs)), scan_row);
  for (Item& result : results) result = Stacked(c, result);
  return n.GiveItems(results);
}

absl::Status Scan(Node& n) {
  const bool has_batch = n.opset() < 9;
  Tensors inputs;
  for (int i = has_batch; i < n.num_inputs(); ++i) {
    ASSIGN_OR_RETURN(inputs.emplace_back(), n.TensorAt(i));
  }
  const int64_t num_scanned = n.Int("num_scan_inputs", 0);
  if (num_scanned < 1 || num_scanned > Count(inputs))
    return Invalid("cannot scan ", num_scanned, " of its ", Plural(inputs.size(), "input"));
  const int num_states = Count(inputs) - static_cast<int>(num_scanned);
  ASSIGN_OR_RETURN(const Graph* body, n.Body("body"));
  RETURN_IF_ERROR(CheckArity(*body, Count(inputs), std::max(num_states, Count(body->outputs))));
  ScanPlan plan = {body, num_states, {}, {}};
  ASSIGN_OR_RETURN(plan.inputs, ReadCourses(n, Count(inputs) - num_states, "scan_input_axes",
                                            has_batch ? "directions" : "scan_input_directions"));
  ASSIGN_OR_RETURN(plan.outputs, ReadCourses(n, Count(body->outputs) - num_states,
                                             "scan_output_axes", "scan_output_directions"));
  if (has_batch) return ScanEachOfBatch(n, plan, inputs);
  ASSIGN_OR_RETURN(Items results, ScanOnce(n, plan, inputs));
  return n.GiveItems(std::move(results));
}

absl::Status SequenceMap(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Graph* body, n.Body("body"));
  ASSIGN_OR_RETURN(const Item first, n.SequenceAt(0));
  RETURN_IF_ERROR(CheckArity(*body, n.num_inputs(), n.num_outputs()));
  for (int i = 1; i < n.num_inputs(); ++i) {
    if (!n.HasInput(i)) return Invalid("lacks its input ", i);
    if (n.ItemAt(i).is_sequence())
      RequireEqual(c, Length(c, first), Length(c, n.ItemAt(i)), "the lengths of its sequences");
  }
  return n.GiveItems(BuildLoop(c, Length(c, first), 1, WithCollectors({}, n.num_outputs()),
                               [&](const Dim& counter, const Items& carries) -> LoopStep {
                                 Items arguments;
                                 for (int i = 0; i < n.num_inputs(); ++i)
                                   arguments.push_back(n.ItemAt(i).is_sequence()
                                                           ? ItemAt(c, n.ItemAt(i), counter)
                                                           : n.ItemAt(i));
                                 return {NextCarries(c, carries, n.BuildBody(*body, arguments), 0)};
                               }));
}

constexpr OpRow kRows[] = {
    {"Identity", [](Node& n) { return n.GiveItems({n.ItemAt(0)}); }, 1, Takes::kAnything},
    {"If", If, 1, Takes::kTensors},
    {"Loop", Loop, 0, Takes::kAnything},
    {"Scan", Scan, 0, Takes::kTensors},
    {"SequenceMap", SequenceMap, 1, Takes::kAnything},
};

}  // namespace

OpFamily ControlFlowOps() { return {"Control flow", kRows}; }

}  // namespace limber::onnx
