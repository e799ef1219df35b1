// How items cross a join. Each side converts its item to a layout that both can take, and passes
// it as some values and some integers.

#ifndef LIMBER_COMPILER_OPS_LAYOUT_H_
#define LIMBER_COMPILER_OPS_LAYOUT_H_

#include <optional>
#include <vector>

#include "compiler/ops/item.h"

namespace limber::ops {

// A small integer tensor travels as its elements if they are known as dims. A scalar may always.
enum class Scalars : uint8_t { kAsTheyAre, kAsDims };

struct Layout {
  static Layout Of(const Item& item, Scalars scalars);
  friend bool operator==(const Layout&, const Layout&) = default;

  Item::Kind kind;
  DType dtype;
  Ranks ranks;
  bool is_optional;
  std::optional<Dims> element_shape = {};  // Set if it travels as its elements.
  // If there are any, it travels as these: the alternatives of a choice, or the elements of a list
  // in which each position keeps a rank of its own.
  std::vector<Layout> members = {};
};

// Nothing if the two cannot be joined.
std::optional<Layout> CommonLayout(const Layout& a, const Layout& b);

bool CanJoin(const Item& a, const Item& b);
// Whether a join would also forget nothing of their ranks.
bool AgreeInRank(const Item& a, const Item& b);

struct Parts {
  ir::Values values = {};
  Dims numbers = {};  // Presence if it is optional, then extents, elements or the members' numbers.
};

// What has no shape of its own, such as an empty sequence or an absent alternative, takes its
// numbers from `borrowed`, unless that is empty.
Parts TakeApart(Composer& c, const Item& item, const Layout& layout,
                absl::Span<const Dim> borrowed = {});
Item PutTogether(Composer& c, const Layout& layout, const Parts& parts);

// The numbers, with 0 for each that only the block knows.
Dims KnownOutside(const ir::Block& block, Dims numbers);

std::vector<ir::Type> TypesOfValues(const Layout& layout, absl::Span<const Dim> numbers);
std::vector<Range> RangesOfNumbers(const Layout& layout);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_LAYOUT_H_
