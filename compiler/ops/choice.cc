#include "compiler/ops/choice.h"

#include <algorithm>

#include "compiler/ops/branch.h"
#include "compiler/ops/record.h"

namespace limber::ops {

Item ChoiceAmong(const Composer& c, Items alternatives) {
  Items left;
  Ranks ranks;
  for (Item& alternative : alternatives) {
    const Dim present = c.Decide(*alternative.present);
    // Where all are absent, control cannot arrive or the choice is itself an absent optional.
    if (present == 0 && (!left.empty() || &alternative != &alternatives.back())) continue;
    if (present == 1) left.clear();
    ranks |= alternative.ranks;
    left.push_back(std::move(alternative));
    if (present == 1) break;
  }
  if (left.size() == 1) {
    left[0].present.reset();
    return left[0];
  }
  Item choice(Item::Kind::kChoice, nullptr, left[0].dtype, ranks);
  choice.members = std::move(left);
  return choice;
}

Item Narrowed(const Composer& c, const Item& item) {
  if (!item.is_choice()) return item;
  Item narrowed = ChoiceAmong(c, item.members);
  narrowed.present = item.present;
  return narrowed;
}

Item WithEachRank(Composer& c, const Item& item, absl::FunctionRef<Item(Tensor)> use) {
  if (!item.is_choice()) return use({c, item.value});
  const Item& first = item.members[0];
  const auto use_first = [&] { return Items{use({c, first.value})}; };
  const auto use_another = [&] {
    return Items{
        WithEachRank(c, ChoiceAmong(c, {item.members.begin() + 1, item.members.end()}), use)};
  };
  return BuildIf(c, *first.present, use_first, use_another)[0];
}

Item SwitchOnRank(Composer& c, const Dim& rank, const Ranks& ranks,
                  absl::FunctionRef<Item(int)> make) {
  const int highest = HighestOf(ranks);
  const Ranks lower = Ranks(ranks).reset(highest);
  if (lower.none()) return make(highest);
  return BuildIf(
      c, Equal(rank, highest), [&] { return Items{make(highest)}; },
      [&] { return Items{SwitchOnRank(c, rank, lower, make)}; })[0];
}

ir::Value* BoxAnyRank(Composer& c, const Item& item) {
  const auto box = [&](Tensor x) {
    return Item::Object(c.Pack(x.rank(), {{x.value()}, x.dims()}));
  };
  return WithEachRank(c, item, box).value;
}

Item UnboxAnyRank(Composer& c, ir::Value* record, DType dtype, const Ranks& ranks) {
  return SwitchOnRank(c, ranks.count() > 1 ? TagOf(c, record) : 0, ranks,
                      [&](int rank) { return Unbox(c, record, dtype, NewExtents(c, rank)); });
}

}  // namespace limber::ops
