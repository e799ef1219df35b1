#include "kernels/ranking.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <optional>

#include "support/widest_vectors.h"

namespace limber::kernels {
namespace {

constexpr int64_t kRun = 32;

// A value that at least k of the elements reach, and seldom many more: the kth best of the winners
// at each place of a run. Nothing if they are too few, or if one is NaN.
template <typename T, bool kLargest>
[[gnu::always_inline]] inline std::optional<T> LeastOfTop(const T* x, int64_t n, int64_t k) {
  if (k > kRun / 2 || n < 2 * kRun) return std::nullopt;
  const auto is_better = [](T a, T b) { return kLargest ? a > b : a < b; };
  T winners[kRun];
  std::copy_n(x, kRun, winners);
  for (int64_t start = kRun; start + kRun <= n; start += kRun) {
#pragma clang loop unroll(full)
    for (int64_t i = 0; i < kRun; ++i)
      winners[i] = is_better(winners[i], x[start + i]) ? winners[i] : x[start + i];
  }
  T bar = winners[0];
  int most_better = -1;
  for (const T winner : winners) {
    if (std::isnan(winner)) return std::nullopt;
    int better = 0;
    for (const T other : winners) better += is_better(other, winner);
    const bool is_nearer = better < k && better > most_better;
    bar = is_nearer ? winner : bar;
    most_better = is_nearer ? better : most_better;
  }
  return bar;
}

// Puts the indices of the best k in `best`, in order.
template <typename T, bool kLargest>
[[gnu::always_inline]] inline void SelectTop(const T* x, int64_t n, int64_t k, int64_t* best) {
  const auto beats = [](T a, T b) { return kLargest ? Before(b, a) : Before(a, b); };
  const auto ranks_higher = [&](int64_t i, int64_t j) {
    return beats(x[i], x[j]) || (i < j && !beats(x[j], x[i]));
  };
  // `best` is a heap with the worst on top, and only what is no worse than `bar` may enter it.
  int64_t size = 0;
  const auto offer = [&](int64_t i) {
    if (size == k) {
      if (!beats(x[i], x[best[0]])) return;
      std::pop_heap(best, best + size--, ranks_higher);
    }
    best[size++] = i;
    std::push_heap(best, best + size, ranks_higher);
  };
  std::optional<T> bar = LeastOfTop<T, kLargest>(x, n, k);
  const auto may_enter = [&](T a) { return kLargest ? !(a < *bar) : !(a > *bar); };
  for (int64_t start = 0; start < n; start += kRun) {
    if (!bar || start + kRun > n) {
      for (int64_t i = start; i < std::min(n, start + kRun); ++i) offer(i);
    } else {
      // Most runs hold nothing good enough, which this finds with a few vector instructions.
      uint32_t candidates = 0;
      for (int64_t i = 0; i < kRun; ++i) candidates |= may_enter(x[start + i]) ? 1U << i : 0;
      if (candidates == 0) continue;
      do {
        offer(start + std::countr_zero(candidates));
      } while ((candidates &= candidates - 1) != 0);
    }
    if (size == k) bar = x[best[0]];
  }
  std::sort_heap(best, best + k, ranks_higher);
}

// A decoder searches its whole vocabulary in each step.
struct LargestFloats {
  template <int kVectorBytes>
  [[gnu::always_inline]] static void Run(const float* x, int64_t n, int64_t k, int64_t* best) {
    SelectTop<float, true>(x, n, k, best);
  }
};

// An unsigned integer that is ordered as Before orders `x`.
template <typename T, typename Key = Ranking<T>::Key>
Key KeyOf(T x) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key>(x + 0);  // The sum has no negative zero.
    const Key key = bits ^ (bits & kSign ? ~Key{0} : kSign);
    return std::isnan(x) ? ~Key{0} : key;
  } else {
    return static_cast<Key>(x) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

// A stable sort of keys from `first` to `last`, digit by digit. Gives `entries` or `spare`,
// whichever has the result.
template <int kDigitBits, typename Entry, typename Key>
Entry* RadixSort(Entry* entries, Entry* spare, int64_t n, Key first, Key last) {
  constexpr int kMostDigits = (8 * sizeof(Key) + kDigitBits - 1) / kDigitBits;
  const auto digit = [&](const Entry& entry, int place) {
    return (entry.key - first) >> (place * kDigitBits) & ((1 << kDigitBits) - 1);
  };
  for (int place = 0; place < kMostDigits && (last - first) >> (place * kDigitBits) != 0; ++place) {
    std::array<Key, 1 << kDigitBits> starts = {};
    for (int64_t i = 0; i < n; ++i) ++starts[digit(entries[i], place)];
    if (starts[digit(entries[0], place)] == static_cast<Key>(n)) continue;
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), Key{0});
    for (int64_t i = 0; i < n; ++i) spare[starts[digit(entries[i], place)]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

template <typename Entry, typename Key>
Entry* Sort(Entry* entries, Entry* spare, int64_t n, Key first, Key last) {
  if (n > 2000) return RadixSort<11>(entries, spare, n, first, last);
  if (n > 48) return RadixSort<8>(entries, spare, n, first, last);
  std::sort(entries, entries + n, [](const Entry& a, const Entry& b) {
    return a.key != b.key ? a.key < b.key : a.index < b.index;
  });
  return entries;
}

}  // namespace

template <typename T>
void Ranking<T>::Restrict(T first, T end) {
  first_ = KeyOf(first) ^ flip_;
  last_ = (KeyOf(end) ^ flip_) - 1;
  is_done_ = (KeyOf(end) ^ flip_) <= first_;
}

// From a sample, and on the high side.
template <typename T>
Ranking<T>::Key Ranking<T>::EstimateKeyAt(int64_t rank) const {
  constexpr int64_t kMostSamples = 256;
  const int64_t n = std::ssize(x_);
  const int64_t samples = std::min(kMostSamples, n / 16);
  if (samples < 16 || rank > n / 2) return last_;
  const int64_t step = n / samples;
  std::array<Key, kMostSamples> keys;
  // Uneven steps keep the sample from following a period of the data.
  for (int64_t i = 0; i < samples; ++i) keys[i] = KeyOf(x_[i * step + i * 7 % 16]) ^ flip_;
  const auto chosen = keys.begin() + (rank + rank / 4) / step + 2;
  std::nth_element(keys.begin(), chosen, keys.begin() + samples);
  return std::clamp(*chosen, first_, last_);
}

// Lists the elements with keys up to `last`, and counts them.
template <typename T>
int64_t Ranking<T>::Collect(Key last) const {
  constexpr int64_t kShortRun = 16;
  const Key first = first_;
  const Key flip = flip_;
  Entry* next = scratch_;
  const auto is_taken = [&](Key key) { return key - first <= last - first; };
  const auto offer = [&](Key key, int64_t i) {
    *next = {key, static_cast<Key>(i)};
    next += is_taken(key);
  };
  const T* x = x_.data();
  const int64_t n = std::ssize(x_);
  int64_t start = 0;
  for (; start + kShortRun <= n; start += kShortRun) {
    std::array<Key, kShortRun> keys;
    Key taken = 0;
#pragma clang loop unroll(disable)
    for (int64_t i = 0; i < kShortRun; ++i) {
      keys[i] = KeyOf(x[start + i]) ^ flip;
      taken += is_taken(keys[i]);
    }
    if (taken == 0) continue;
    for (int64_t i = 0; i < kShortRun; ++i) offer(keys[i], start + i);
  }
  for (; start < n; ++start) offer(KeyOf(x[start]) ^ flip, start);
  return next - scratch_;
}

template <typename T>
absl::Span<const typename Ranking<T>::Entry> Ranking<T>::Next(int64_t wanted) {
  while (!is_done_) {
    // Each round reads the whole array, so their reach grows quickly.
    reach_ = std::min(4 * reach_ + wanted, std::ssize(x_));
    const Key first = first_;
    const Key last = EstimateKeyAt(reach_);
    const int64_t count = Collect(last);
    is_done_ = last == last_;
    first_ = last + 1;
    if (count > 0)
      return absl::MakeSpan(Sort(scratch_, scratch_ + x_.size(), count, first, last), count);
  }
  return {};
}

template <typename T>
void SelectFew(absl::Span<const T> x, bool largest_first, int64_t k, int64_t* best) {
  if constexpr (std::is_same_v<T, float>) {
    if (largest_first) return RunWithWidestVectors<LargestFloats>(x.data(), std::ssize(x), k, best);
  }
  (largest_first ? SelectTop<T, true> : SelectTop<T, false>)(x.data(), std::ssize(x), k, best);
}

template class Ranking<float>;
template class Ranking<double>;
template class Ranking<int64_t>;
template class Ranking<uint64_t>;
template void SelectFew(absl::Span<const float>, bool, int64_t, int64_t*);
template void SelectFew(absl::Span<const double>, bool, int64_t, int64_t*);
template void SelectFew(absl::Span<const int64_t>, bool, int64_t, int64_t*);
template void SelectFew(absl::Span<const uint64_t>, bool, int64_t, int64_t*);

}  // namespace limber::kernels
