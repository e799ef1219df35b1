#include "compiler/ops/boundary.h"

#include <set>

#include "absl/strings/str_join.h"
#include "compiler/ops/branch.h"
#include "compiler/ops/choice.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/record.h"
#include "compiler/ops/sequence.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::ops {
namespace {

using Kind = Item::Kind;

// An input without a declared shape is compiled for each rank up to this one.
constexpr int kMaxUndeclaredRank = 5;
constexpr Ranks kUndeclaredRanks = (2 << kMaxUndeclaredRank) - 1;

void CheckUndeclaredRank(Composer& c, ir::Value* record) {
  const Dim rank = TagOf(c, record);
  c.Require(LessEqual(rank, kMaxUndeclaredRank),
            Message::Of("has rank ", rank, ", but without a declared shape it may have at most ",
                        kMaxUndeclaredRank,
                        "\n  hint: give it a shape when you export; every size may be left open"));
}

Item ListFromRecord(Composer& c, ir::Value* record, const ValueSpec& element) {
  if (element.has_rank) return {Kind::kList, record, element.dtype, Count(element.axes)};
  BuildLoop(c, NumFields(c, record), 1, {}, [&](const Dim& i, const Items&) {
    CheckUndeclaredRank(c, FieldOf(c, record, i));
    return LoopStep();
  });
  return {Kind::kList, record, element.dtype, kUndeclaredRanks};
}

Item FromRecord(Composer& c, ir::Value* record, const ValueSpec& spec, const std::string& name) {
  switch (spec.kind) {
    case ValueKind::kAdt: return Item::Object(record);
    case ValueKind::kList: return ListFromRecord(c, record, spec.element[0]);
    case ValueKind::kOptional: {
      const Dim present = Less(0, c.Inspect(ir::OpKind::kListLength, record));
      const auto content = [&]() -> Items {
        return {FromRecord(
            c,
            c.CreateOne({.kind = ir::OpKind::kListGet, .operands = {record}, .dims = {0}},
                        ir::Type::Object()),
            spec.element[0], name)};
      };
      Item item = BuildIf(c, present, content, [] { return Items(1); })[0];
      item.present = present;
      return item;
    }
    case ValueKind::kTensor: break;
  }
  if (!spec.has_rank) {
    CheckUndeclaredRank(c, record);
    return UnboxAnyRank(c, record, spec.dtype, kUndeclaredRanks);
  }
  Dims dims;
  for (const AxisSpec& axis : spec.axes) {
    dims.push_back(axis.extent >= 0
                       ? axis.extent
                       : c.NewInputExtent(axis.label, absl::StrCat("axis ", dims.size(),
                                                                   " of input ", Quoted(name))));
  }
  return Unbox(c, record, spec.dtype, dims);
}

}  // namespace

absl::Status PinExtents(const std::map<std::string, int64_t>& extents,
                        std::vector<NamedSpec>& inputs) {
  std::set<std::string> labels;
  for (NamedSpec& input : inputs) {
    for (AxisSpec& axis : input.spec.axes) {
      if (axis.extent >= 0 || axis.label.empty()) continue;
      labels.insert(axis.label);
      if (const auto pinned = extents.find(axis.label); pinned != extents.end())
        axis = {pinned->second};
    }
  }
  for (const auto& [label, extent] : extents) {
    if (extent < 0 || extent > kMaxExtent)
      return Invalid("the dim ", Quoted(label), " cannot have the size ", extent);
    if (!labels.contains(label)) {
      return Invalid("no input has a dim named ", Quoted(label),
                     labels.empty() ? "" : "; there are ", Printable(absl::StrJoin(labels, ", ")));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Item> AddInput(Composer& c, const NamedSpec& input) {
  c.Enter({.subject = absl::StrCat("input ", Quoted(input.name))});
  c.module().signature.inputs.push_back(input);
  ir::Value* record =
      c.scope()->block->params.values.emplace_back(c.module().NewValue(ir::Type::Object()));
  return FromRecord(c, record, input.spec, input.name);
}

// The regions under construction have yet to join the entry's ops, so they will follow this.
Tensor RandomKey(Composer& c) {
  if (c.random_key() == nullptr) {
    ir::Builder::Scope* const scope = c.scope();
    const Composer::Context context = c.context();
    while (c.scope()->parent != nullptr) c.set_scope(c.scope()->parent);
    LIMBER_CHECK(c.scope()->block == c.module().functions[0].body);
    c.module().signature.random_key = Count(c.module().signature.inputs);
    c.random_key() =
        AddInput(c, {"random key", {.dtype = DType::kU64, .axes = {{kRandomKeyWords}}}})->value;
    c.set_scope(scope);
    c.Enter(context);
  }
  return {c, c.random_key()};
}

ir::Value* ToRecord(Composer& c, const Item& item) {
  if (item.kind == Kind::kNothing) return c.Pack(0, {});
  if (item.present) {
    Item content = item;
    content.present.reset();
    const auto some = [&]() -> Items {
      return {Item::Object(c.Pack(0, {{ToRecord(c, content)}}))};
    };
    const auto none = [&]() -> Items { return {Item::Object(c.Pack(0, {}))}; };
    return BuildIf(c, *item.present, some, none)[0].value;
  }
  if (item.is_sequence()) return AsList(c, item).value;
  if (item.kind == Kind::kObject) return item.value;
  return WithEachRank(c, item, [](Tensor x) { return Item::Object(Box(x)); }).value;
}

ValueSpec SpecOf(const Item& item) {
  const bool has_rank = item.value != nullptr && !item.has_mixed_ranks();
  ValueSpec spec = {.dtype = item.dtype,
                    .has_rank = has_rank,
                    .axes = std::vector<AxisSpec>(has_rank ? item.rank : 0)};
  for (int axis = 0; item.is_tensor() && axis < item.rank; ++axis) {
    const Dim& dim = item.value->dims()[axis];
    const std::string formula = FormulaOf(dim);
    spec.axes[axis] =
        dim.is_constant() ? AxisSpec{dim.constant()} : AxisSpec{-1, formula == "?" ? "" : formula};
  }
  if (item.is_sequence()) spec = {.kind = ValueKind::kList, .element = {spec}};
  if (item.present || item.kind == Kind::kNothing)
    spec = {.kind = ValueKind::kOptional, .element = {spec}};
  return spec;
}

ValueSpec WidenSpec(Composer& c, const std::optional<ValueSpec>& so_far, const ValueSpec& spec) {
  if (!so_far) return spec;
  ValueSpec wide = *so_far;
  if (wide.kind != spec.kind || wide.dtype != spec.dtype) {
    c.Fail(Unsupported("has different types in different branches"));
  } else if (!wide.element.empty()) {
    wide.element[0] = WidenSpec(c, wide.element[0], spec.element[0]);
  } else if (wide.axes.size() != spec.axes.size() || !spec.has_rank) {
    wide = {.dtype = spec.dtype, .has_rank = false};
  }
  for (size_t axis = 0; axis < std::min(wide.axes.size(), spec.axes.size()); ++axis) {
    if (wide.axes[axis].extent != spec.axes[axis].extent ||
        wide.axes[axis].label != spec.axes[axis].label)
      wide.axes[axis] = {};
  }
  return wide;
}

}  // namespace limber::ops
