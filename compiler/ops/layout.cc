#include "compiler/ops/layout.h"

#include <algorithm>
#include <map>

#include "compiler/ops/choice.h"
#include "compiler/ops/sequence.h"
#include "ir/analysis.h"

namespace limber::ops {
namespace {

using Kind = Item::Kind;
using Numbers = absl::Span<const Dim>;

// These two are for a layout without members.
bool HasValue(const Layout& layout) {
  return layout.kind != Kind::kNothing && layout.kind != Kind::kEmptySequence &&
         !layout.element_shape;
}

int NumExtents(const Layout& layout) {
  if (layout.element_shape) return static_cast<int>(Product(*layout.element_shape).constant());
  return layout.kind == Kind::kTensor  ? HighestOf(layout.ranks)
         : layout.kind == Kind::kStack ? HighestOf(layout.ranks) + 1
                                       : 0;
}

// Takes the first `count` off the front, or all if there are fewer.
Numbers Take(Numbers& numbers, size_t count) {
  const Numbers front = numbers.subspan(0, count);
  numbers.remove_prefix(front.size());
  return front;
}

ir::Type TypeOf(const Layout& layout, Numbers extents) {
  if (layout.kind == Kind::kList || layout.kind == Kind::kObject) return ir::Type::Object();
  return {layout.dtype, Dims(extents.begin(), extents.end())};
}

// Where two kinds can be joined, the result is of the one that comes later here.
ptrdiff_t Generality(Kind kind) {
  static constexpr Kind kOrder[] = {Kind::kNothing,       Kind::kTensor, Kind::kChoice,
                                    Kind::kEmptySequence, Kind::kStack,  Kind::kList,
                                    Kind::kObject};
  return std::ranges::find(kOrder, kind) - kOrder;
}

// Of two tensors or choices.
std::vector<Layout> MergeAlternatives(const Layout& a, const Layout& b) {
  std::map<int, Layout> by_rank;
  for (const Layout* side : {&a, &b}) {
    for (Layout alternative : side->kind == Kind::kChoice ? side->members : std::vector{*side}) {
      alternative.is_optional = true;
      Layout& merged = by_rank.try_emplace(HighestOf(alternative.ranks), alternative).first->second;
      if (merged.element_shape != alternative.element_shape) merged.element_shape.reset();
    }
  }
  std::vector<Layout> alternatives;
  for (auto& [rank, alternative] : by_rank) alternatives.push_back(std::move(alternative));
  return alternatives;
}

// Of two sequences of one element type. None, unless both have as many.
std::vector<Layout> MergeElements(const Layout& a, const Layout& b) {
  std::vector<Layout> elements;
  for (size_t i = 0; a.members.size() == b.members.size() && i < a.members.size(); ++i)
    elements.push_back(*CommonLayout(a.members[i], b.members[i]));
  return elements;
}

bool AgreeInRank(const Layout& a, const Layout& b) {
  const auto has_no_shape = [](const Layout& layout) {
    return layout.kind == Kind::kNothing || layout.kind == Kind::kEmptySequence;
  };
  const auto agree = [](const Layout& x, const Layout& y) { return x.ranks == y.ranks; };
  return has_no_shape(a) || has_no_shape(b) ||
         (agree(a, b) && (a.members.size() != b.members.size() ||
                          std::ranges::equal(a.members, b.members, agree)));
}

// What the item has for member `index` of the layout.
Item MemberOf(const Item& item, const Layout& layout, int index) {
  if (item.kind == Kind::kNothing) return {};
  if (layout.kind != Kind::kChoice) return item.members[index];
  Items alternatives = item.is_choice() ? item.members : Items{item};
  if (!item.is_choice()) alternatives[0].present.reset();
  const auto found = std::ranges::find(alternatives, layout.members[index].ranks, &Item::ranks);
  return found == alternatives.end() ? Item() : *found;
}

void AddParts(Composer& c, const Item& item, const Layout& layout, Numbers& borrowed,
              Parts& parts) {
  if (layout.is_optional) {
    parts.numbers.push_back(item.present.value_or(item.kind != Kind::kNothing));
    Take(borrowed, 1);
  }
  for (int i = 0; i < Count(layout.members); ++i)
    AddParts(c, MemberOf(item, layout, i), layout.members[i], borrowed, parts);
  if (!layout.members.empty()) return;

  Dims extents(NumExtents(layout));
  std::ranges::copy(Take(borrowed, extents.size()), extents.begin());
  if (layout.kind == Kind::kStack) extents[0] = 0;
  if (layout.element_shape) {
    if (item.value != nullptr) extents = c.Read(item.value);
  } else if (item.kind == Kind::kNothing) {
    if (HasValue(layout)) parts.values.push_back(c.Undefined(TypeOf(layout, extents)));
  } else if (layout.kind == Kind::kList) {
    parts.values.push_back(AsList(c, item).value);
  } else if (item.kind == Kind::kEmptySequence) {
    if (HasValue(layout)) parts.values.push_back(Full(c, layout.dtype, extents, 0).value());
  } else {
    parts.values.push_back(item.value);
    extents = item.value->dims();
  }
  parts.numbers.insert(parts.numbers.end(), extents.begin(), extents.end());
}

Item TakeItem(Composer& c, const Layout& layout, ir::Values::const_iterator& value,
              Numbers& numbers) {
  std::optional<Dim> present;
  if (layout.is_optional) present = Take(numbers, 1)[0];
  Item item(layout.kind, nullptr, layout.dtype, layout.ranks);
  if (layout.members.empty()) {
    const Numbers own = Take(numbers, NumExtents(layout));
    if (HasValue(layout)) item.value = *value++;
    if (layout.element_shape)
      item.value = c.FromDims({layout.dtype, *layout.element_shape}, Dims(own.begin(), own.end()));
  } else {
    Items members;
    for (const Layout& member : layout.members)
      members.push_back(TakeItem(c, member, value, numbers));
    item = item.is_choice() ? ChoiceAmong(c, std::move(members)) : ListOf(c, std::move(members));
  }
  item.present = present;
  return item;
}

void AddTypes(const Layout& layout, Numbers& numbers, std::vector<ir::Type>& types) {
  Take(numbers, layout.is_optional);
  for (const Layout& member : layout.members) AddTypes(member, numbers, types);
  const Numbers extents = Take(numbers, NumExtents(layout));
  if (layout.members.empty() && HasValue(layout)) types.push_back(TypeOf(layout, extents));
}

}  // namespace

Layout Layout::Of(const Item& item, Scalars scalars) {
  Layout layout = {item.kind, item.dtype, item.ranks, item.present.has_value()};
  if (item.is_tensor() && ir::CanHoldDims(item.value->type) &&
      ((scalars == Scalars::kAsDims && item.rank == 0) || ir::AsDims(item.value)))
    layout.element_shape = item.value->dims();
  if (!item.has_mixed_ranks()) return layout;
  for (const Item& member : item.members) layout.members.push_back(Of(member, scalars));
  return layout;
}

std::optional<Layout> CommonLayout(const Layout& a, const Layout& b) {
  if (Generality(a.kind) > Generality(b.kind)) return CommonLayout(b, a);
  Layout common = b;
  common.is_optional |= a.is_optional;
  if (a.kind == Kind::kNothing) return common;
  const bool both_tensors = b.kind == Kind::kTensor || b.kind == Kind::kChoice;
  const bool both_sequences = Item::IsSequence(a.kind) && Item::IsSequence(b.kind);
  common.members.clear();
  // Exporters leave an empty sequence at the default type.
  if (a.kind == Kind::kEmptySequence && both_sequences) return common;
  if ((a.kind != b.kind && !both_tensors && !both_sequences) || a.dtype != b.dtype)
    return std::nullopt;
  if (a.element_shape != b.element_shape) common.element_shape.reset();
  common.ranks |= a.ranks;
  if (common.ranks.count() > 1) {
    common.kind = both_tensors ? Kind::kChoice : Kind::kList;
    common.members = both_tensors ? MergeAlternatives(a, b) : MergeElements(a, b);
  }
  return common;
}

bool CanJoin(const Item& a, const Item& b) {
  return CommonLayout(Layout::Of(a, Scalars::kAsTheyAre), Layout::Of(b, Scalars::kAsTheyAre))
      .has_value();
}

bool AgreeInRank(const Item& a, const Item& b) {
  return CanJoin(a, b) &&
         AgreeInRank(Layout::Of(a, Scalars::kAsTheyAre), Layout::Of(b, Scalars::kAsTheyAre));
}

Parts TakeApart(Composer& c, const Item& item, const Layout& layout, Numbers borrowed) {
  Parts parts;
  AddParts(c, item, layout, borrowed, parts);
  return parts;
}

Item PutTogether(Composer& c, const Layout& layout, const Parts& parts) {
  auto value = parts.values.begin();
  Numbers numbers = parts.numbers;
  return TakeItem(c, layout, value, numbers);
}

Dims KnownOutside(const ir::Block& block, Dims numbers) {
  const ir::Definitions inside(block);
  std::ranges::replace_if(numbers, [&](const Dim& number) { return inside.UsedBy(number); }, 0);
  return numbers;
}

std::vector<ir::Type> TypesOfValues(const Layout& layout, Numbers numbers) {
  std::vector<ir::Type> types;
  AddTypes(layout, numbers, types);
  return types;
}

std::vector<Range> RangesOfNumbers(const Layout& layout) {
  std::vector<Range> ranges(layout.is_optional, kConditionRange);
  for (const Layout& member : layout.members)
    std::ranges::copy(RangesOfNumbers(member), std::back_inserter(ranges));
  ranges.insert(ranges.end(), NumExtents(layout),
                layout.element_shape ? ir::RangeOf(layout.dtype) : kExtentRange);
  return ranges;
}

}  // namespace limber::ops
