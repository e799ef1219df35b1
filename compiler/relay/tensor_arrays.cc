// An array is a list of tensors' records. A slot that was never written holds an empty record.

#include "compiler/relay/tensor_arrays.h"

#include "absl/strings/strip.h"
#include "compiler/ops/record.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/recursion.h"
#include "support/text.h"

namespace limber::relay {
namespace {

using ir::OpKind;
using ops::Tensor;
using Kind = Type::Kind;

Term ArrayOf(ir::Value* list, const Type& element) {
  return {list, {.kind = Kind::kArray, .parts = {element}}};
}
const Type& ElementType(const Term& array) { return array.record_type.parts[0]; }

Term Appended(Context& context, const Term& array, const Term& element) {
  const std::optional<Type> type = context.types.Join(ElementType(array), TypeOf(element));
  return ArrayOf(ListOp(context.c, OpKind::kListInsert, {array.record, context.Box(element)},
                        NumFields(context.c, array.record)),
                 *type);
}

Term Tabulate(Context& context, const Dim& length, absl::FunctionRef<Term(const Dim&)> element) {
  return context.Loop(length, 1, ArrayOf(Construct(context.c, 0, {}), {}),
                      [&](const Dim& i, const Term& array) -> Context::Step {
                        return {Appended(context, array, element(i))};
                      });
}

// Front ends also hand these functions lists that they built with Cons.
Term AsArray(Context& context, const Term& term) {
  ops::Composer& c = context.c;
  const Constructor& cons = *context.program.constructors.at("Cons");
  if (term.record_type.adt != cons.adt || cons.fields.size() != 2 || !IsSubtree(cons, 1))
    return term;
  const Type element = context.FieldType(cons, 0, term.record_type);
  const auto is_cell = [&](ir::Value* list) { return Equal(TagOf(c, list), cons.tag); };
  const Term last = context.Loop(
      INT64_MAX, is_cell(term.record), Term::Tuple({term, ArrayOf(Construct(c, 0, {}), element)}),
      [&](const Dim& i, const Term& state) -> Context::Step {
        ir::Value* rest = FieldOf(c, state.parts[0].record, 1);
        ir::Value* longer =
            ListOp(c, OpKind::kListInsert,
                   {state.parts[1].record, FieldOf(c, state.parts[0].record, 0)}, i);
        return {Term::Tuple({{rest, term.record_type}, ArrayOf(longer, element)}), is_cell(rest)};
      });
  return last.is_never() ? last : last.parts[1];
}

Dim CheckedSlot(Context& context, const Term& array, const Dim& index) {
  const Dim length = NumFields(context.c, array.record);
  context.c.Require(InRange(index, 0, length),
                    Message::Of("has the index ", index, ", but the array has length ", length));
  return index;
}

Term Read(Context& context, const Term& array, const Dim& index) {
  ir::Value* slot = FieldOf(context.c, array.record, CheckedSlot(context, array, index));
  context.c.Require(Less(0, NumFields(context.c, slot)),
                    Message::Of("reads slot ", index, ", which was never written"));
  return context.Unbox(slot, ElementType(array));
}

Term Write(Context& context, const Term& array, const Dim& index, Tensor value) {
  const std::optional<Type> type = context.types.Join(ElementType(array), TypeOf(value));
  if (!type)
    return context.FailHere(absl::StrCat("expected ", ToString(ElementType(array)),
                                         " for this array, but found ", ToString(TypeOf(value))));
  return ArrayOf(ListOp(context.c, OpKind::kListReplace, {array.record, Box(value)},
                        CheckedSlot(context, array, index)),
                 *type);
}

// Joins `count` elements along their first axis, or along a new one.
Term Join(Context& context, const Term& array, const Dim& count, bool stacks,
          absl::FunctionRef<Dim(const Dim&)> slot) {
  const Type& type = ElementType(array);
  if (type.is_never()) return Read(context, array, 0);
  if (!stacks && type.shape.empty())
    return context.FailHere("expected an array of tensors with an axis to join along");

  const ops::Composer::Context where = context.c.context();
  const auto piece = [&](const Dim& i) {
    context.c.Enter(where);
    const Tensor element = Read(context, array, slot(i)).tensor;
    return stacks ? Unsqueeze(element, 0) : element;
  };
  const auto join = [&] {
    return context.Loop(count - 1, 1, piece(0),
                        [&](const Dim& i, const Term& so_far) -> Context::Step {
                          return {ops::Concat({so_far.tensor, piece(i + 1)}, 0)};
                        });
  };
  Dims empty = {0};
  for (size_t axis = stacks ? 0 : 1; axis < type.shape.size(); ++axis)
    empty.emplace_back(std::max<int64_t>(type.shape[axis], 0));
  return context.Branch(Less(0, count), join,
                        [&]() -> Term { return Full(context.c, type.dtype, empty, 0); });
}

Dim EntryOf(Tensor vector, const Dim& i) {
  return ReadDim(SelectAt(Reshape(vector, {vector.size()}), 0, i));
}

Term Make(Context& context, const Terms& args) {
  return Tabulate(context, AsExtent(context.c, ReadDim(args[0].tensor)),
                  [](const Dim&) { return Term(); });
}

Term Unstack(Context& context, const Terms& args) {
  return Tabulate(context, args[0].tensor.dim(0),
                  [&](const Dim& i) { return SelectAt(args[0].tensor, 0, i); });
}

template <bool kStacks>
Term JoinAll(Context& context, const Terms& args) {
  return Join(context, args[0], NumFields(context.c, args[0].record), kStacks,
              [](const Dim& i) { return i; });
}

Term Gather(Context& context, const Terms& args) {
  return Join(context, args[0], args[1].tensor.size(), true,
              [&](const Dim& i) { return EntryOf(args[1].tensor, i); });
}

Term Scatter(Context& context, const Terms& args) {
  return context.Loop(
      args[1].tensor.size(), 1, args[0], [&](const Dim& i, const Term& array) -> Context::Step {
        const Term value = Read(context, args[2], i);
        return {value.is_never() ? value
                                 : Write(context, array, EntryOf(args[1].tensor, i), value.tensor)};
      });
}

Term Split(Context& context, const Terms& args) {
  ops::Composer& c = context.c;
  const Tensor whole = args[1].tensor;
  const Term last = context.Loop(
      args[2].tensor.size(), 1, Term::Tuple({args[0], FromDim(c, 0)}),
      [&](const Dim& i, const Term& state) -> Context::Step {
        const Dim start = ReadDim(state.parts[1].tensor);
        const Dim length = AsExtent(c, EntryOf(args[2].tensor, i));
        c.Require(LessEqual(start + length, whole.dim(0)),
                  Message::Of("has lengths that add up to more than ", whole.dim(0)));
        return {Term::Tuple({Write(context, state.parts[0], i, Narrow(whole, 0, start, length)),
                             FromDim(c, start + length)})};
      });
  return last.is_never() ? last : last.parts[0];
}

Term TakeRows(Context&, const Terms& args) {
  std::vector<ops::SliceRange> ranges(args[0].tensor.rank());
  ranges[0] = {ReadDim(args[1].tensor), ReadDim(args[2].tensor)};
  return Slice(args[0].tensor, ranges);
}

// `kinds` has a letter for each argument: an array, a tensor, or a tensor with at least one axis.
template <ArrayFunction kFunction, char... kKinds>
Term Checked(Context& context, const Terms& given) {
  constexpr char kWanted[] = {kKinds...};
  if (given.size() != std::size(kWanted))
    return context.FailHere(absl::StrCat("expected ", Plural(std::size(kWanted), "argument"),
                                         ", but found ", given.size()));
  const ops::Composer::Context where = context.c.context();
  Terms args;
  for (const Term& term : given) {
    const char wanted = kWanted[args.size()];
    const Term& arg = args.emplace_back(wanted == 'a' ? AsArray(context, term) : term);
    const bool fits = wanted == 'a' ? arg.kind == Kind::kArray && ElementType(arg).can_be_tensor()
                                    : arg.is_tensor() && (wanted == 't' || arg.tensor.rank() > 0);
    if (!fits)
      return context.FailHere(
          absl::StrCat("expected ", wanted == 'a' ? "a tensor array" : "a tensor", " as argument ",
                       args.size() - 1, ", but found ", ToString(TypeOf(term))));
  }
  context.c.Enter(where);
  return kFunction(context, args);
}

Term ReadSlot(Context& context, const Terms& args) {
  return Read(context, args[0], ReadDim(args[1].tensor));
}
Term WriteSlot(Context& context, const Terms& args) {
  return Write(context, args[0], ReadDim(args[1].tensor), args[2].tensor);
}
Term GetData(Context&, const Terms& args) { return args[0]; }
Term ExpandDims(Context&, const Terms& args) { return Unsqueeze(args[0].tensor, 0); }
Term Concatenate(Context&, const Terms& args) {
  return ops::Concat({args[0].tensor, args[1].tensor}, 0);
}

constexpr std::pair<absl::string_view, ArrayFunction> kFunctions[] = {
    {"array_", Checked<Make, 't'>},
    {"array_read_", Checked<ReadSlot, 'a', 't'>},
    {"array_write_", Checked<WriteSlot, 'a', 't', 't'>},
    {"array_stack_", Checked<JoinAll<true>, 'a'>},
    {"array_concat_", Checked<JoinAll<false>, 'a'>},
    {"array_unstack_", Checked<Unstack, 'r'>},
    {"array_gather_", Checked<Gather, 'a', 't'>},
    {"array_scatter_", Checked<Scatter, 'a', 't', 'a'>},
    {"array_split_", Checked<Split, 'a', 'r', 't'>},
    {"get_data_", Checked<GetData, 't'>},
    {"expand_dims_", Checked<ExpandDims, 't'>},
    {"concatenate_", Checked<Concatenate, 'r', 'r'>},
    {"take_", Checked<TakeRows, 'r', 't', 't'>},
};

}  // namespace

ArrayFunction FindArrayFunction(absl::string_view name) {
  if (!absl::ConsumePrefix(&name, "@tensor_")) return nullptr;
  for (const auto& [prefix, function] : kFunctions) {
    absl::string_view rest = name;
    if (!absl::ConsumePrefix(&rest, prefix)) continue;
    // The any-rank family has an unstack for each rank, such as unstack_tensor2_float32.
    if (absl::ConsumePrefix(&rest, "tensor")) rest = absl::ClippedSubstr(rest, 2);
    if (DTypeNamed(rest.substr(0, rest.find('_')))) return function;
  }
  return nullptr;
}

Term AsList(Context& context, const Term& term) {
  if (term.kind != Kind::kArray) return term;
  const Location at = context.location();
  const auto& constructors = context.program.constructors;
  const Dim length = NumFields(context.c, term.record);
  const Term nil = context.Construct(*constructors.at("Nil"), {}, at);
  return context.Loop(length, 1, nil, [&](const Dim& i, const Term& list) -> Context::Step {
    return {context.Construct(*constructors.at("Cons"), {Read(context, term, length - 1 - i), list},
                              at)};
  });
}

}  // namespace limber::relay
