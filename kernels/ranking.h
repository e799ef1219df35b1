// Puts the elements of an array in order, only as far as they are asked for.

#ifndef LIMBER_KERNELS_RANKING_H_
#define LIMBER_KERNELS_RANKING_H_

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "absl/types/span.h"

namespace limber::kernels {

// For float, double, int64_t and uint64_t. Ties go to the lower index, and NaN counts as the
// largest value.
template <typename T>
class Ranking {
 public:
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  struct Entry {
    Key key;  // The lowest comes first.
    Key index;
  };
  static constexpr uint64_t kMaxSize = std::numeric_limits<Key>::max();

  // `scratch` has room for two entries for each element.
  Ranking(absl::Span<const T> x, bool largest_first, Entry* scratch)
      : x_(x), flip_(largest_first ? ~Key{0} : 0), scratch_(scratch) {}

  // Leaves out all but the elements from `first` on that come strictly before `end`.
  void Restrict(T first, T end);

  // The next elements in order: usually `wanted` or somewhat more, and none only at the end. They
  // last until the next call.
  absl::Span<const Entry> Next(int64_t wanted);

 private:
  Key EstimateKeyAt(int64_t rank) const;
  int64_t Collect(Key last) const;

  absl::Span<const T> x_;
  Key flip_;
  Entry* scratch_;
  // The keys that are still to come.
  Key first_ = 0;
  Key last_ = std::numeric_limits<Key>::max();
  bool is_done_ = false;
  int64_t reach_ = 0;
};

// Puts the indices of the first k elements of that order in `best`, for 0 < k <= x.size(). It needs
// no scratch, and is the faster way for a small k.
template <typename T>
void SelectFew(absl::Span<const T> x, bool largest_first, int64_t k, int64_t* best);

// A strict weak order in which NaN is the largest value.
template <typename T>
bool Before(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_RANKING_H_
