#include "compiler/onnx/op_table.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/sequence.h"
#include "compiler/ops/shape.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

using ops::LoopStep;

absl::StatusOr<Dim> ReadCondition(ops::Composer& c, const Item& item) {
  if (!item.is_tensor())
    return Invalid("needs a tensor as its condition, but has ", Describe(item));
  return ReadDim(ops::Cast({c, item.value}, DType::kBool));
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
    if (!next[i].is_tensor())
      c.Fail(Invalid("can collect only tensors from its body, but has ", Describe(next[i])));
    next[i] = c.failed() ? carries[i] : ops::Append(carries[i], {c, next[i].value});
  }
  return next;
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
        // A loop that is given only a trip count ignores its body's condition.
        const absl::StatusOr<Dim> continues =
            n.HasInput(0) && !n.HasInput(1) ? Dim(1) : ReadCondition(c, outputs[0]);
        c.Fail(continues.status());
        return {NextCarries(c, carries, absl::MakeConstSpan(outputs).subspan(1), num_states),
                continues.value_or(1)};
      });
  for (int i = num_states; i < num_results; ++i) results[i] = StackElements(c, results[i], 0);
  return n.GiveItems(results);
}

// Entry `index` of a list attribute that defaults to zeros.
int64_t Entry(const Node& n, const std::string& name, int index) {
  const std::vector<int64_t> entries = n.Ints(name);
  return index < Count(entries) ? entries[index] : 0;
}

absl::StatusOr<Items> ScanOnce(const Node& n, const Graph& body, const Tensors& inputs,
                               int num_states, const char* directions) {
  ops::Composer& c = n.composer();
  Tensors scanned;
  for (int i = 0; i + num_states < Count(inputs); ++i) {
    ASSIGN_OR_RETURN(const int axis,
                     NormalizeAxis(Entry(n, "scan_input_axes", i), inputs[num_states + i].rank()));
    const Tensor x = MoveAxis(inputs[num_states + i], axis, 0);
    scanned.push_back(Entry(n, directions, i) ? Flip(x, 0) : x);
    RequireEqual(c, scanned[0].dim(0), x.dim(0), "the lengths of its scanned inputs");
  }
  const Items initial = WithCollectors(Items(inputs.begin(), inputs.begin() + num_states),
                                       Count(body.outputs) - num_states);
  Items results = BuildLoop(
      c, scanned[0].dim(0), 1, initial, [&](const Dim& counter, const Items& carries) -> LoopStep {
        Items arguments(carries.begin(), carries.begin() + num_states);
        for (const Tensor& x : scanned) arguments.emplace_back(SelectAt(x, 0, counter));
        return {NextCarries(c, carries, n.BuildBody(body, arguments), num_states)};
      });
  for (int i = 0; i + num_states < Count(results) && !c.failed(); ++i) {
    const Tensor rows = StackElements(c, results[num_states + i], 0);
    ASSIGN_OR_RETURN(const int axis, NormalizeAxis(Entry(n, "scan_output_axes", i), rows.rank()));
    results[num_states + i] =
        MoveAxis(Entry(n, "scan_output_directions", i) ? Flip(rows, 0) : rows, 0, axis);
  }
  return results;
}

// In opset 8, everything has a batch axis in front.
absl::Status ScanEachOfBatch(Node& n, const Graph& body, int num_states) {
  ops::Composer& c = n.composer();
  if (n.HasInput(0)) return Unsupported("has sequence lengths, which only opset 8 allowed");
  const Tensors inputs = n.Inputs();
  for (const Tensor& x : inputs) {
    if (x.rank() == 0 || inputs[0].rank() == 0) return Invalid("needs a batch axis on each input");
    RequireEqual(c, inputs[0].dim(0), x.dim(0), "the batch sizes of its inputs");
  }
  Items results = BuildLoop(c, inputs[0].dim(0), 1, WithCollectors({}, Count(body.outputs)),
                            [&](const Dim& row, const Items& carries) -> LoopStep {
                              Tensors slices;
                              for (const Tensor& x : inputs) slices.push_back(SelectAt(x, 0, row));
                              const absl::StatusOr<Items> outputs =
                                  ScanOnce(n, body, slices, num_states, "directions");
                              c.Fail(outputs.status());
                              return {NextCarries(c, carries, outputs.value_or(carries), 0)};
                            });
  for (Item& result : results) result = StackElements(c, result, 0);
  return n.GiveItems(results);
}

absl::Status Scan(Node& n) {
  ASSIGN_OR_RETURN(const Graph* body, n.Body("body"));
  const int num_inputs = Count(n.Inputs());
  const int64_t num_scanned = n.Int("num_scan_inputs", 0);
  if (num_scanned < 1 || num_scanned > num_inputs)
    return Invalid("cannot scan ", num_scanned, " of its ", Plural(num_inputs, "input"));
  const int num_states = num_inputs - static_cast<int>(num_scanned);
  RETURN_IF_ERROR(CheckArity(*body, num_inputs, std::max(num_states, Count(body->outputs))));
  if (Count(body->outputs) == num_states) n.Ignore({"scan_output_axes", "scan_output_directions"});
  if (n.opset() < 9) return ScanEachOfBatch(n, *body, num_states);
  ASSIGN_OR_RETURN(Items results,
                   ScanOnce(n, *body, n.Inputs(), num_states, "scan_input_directions"));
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
                                                           ? ElementAt(c, n.ItemAt(i), counter)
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
