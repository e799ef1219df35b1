#include "ir/core/dim_math.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/status.h"

namespace limber {
namespace {

// Whether the dim behaves like a mathematical integer, so that differences decide comparisons.
// An integer read from a tensor does not: it may lie anywhere, and sums of it wrap.
bool IsTame(const Dim& dim) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  return dim.range().min > -kHuge && dim.constant() < kHuge;
}

// Bounds the dim by replacing one atom at a time with something that it cannot exceed.
bool ProveNonNegative(const Dim& dim, int depth) {
  if (dim.range().min >= 0) return true;
  if (depth == 0 || dim.range().max < 0 || dim.complexity() > 24) return false;
  for (const Term& term : dim.terms()) {
    if (term.factors.size() != 1) continue;
    const Atom& atom = *term.factors[0];
    const bool subtracted = term.coefficient < 0;
    const auto holds_with = [&](const Dim& value) {
      const Dim replaced = dim + (value - Dim(term.factors[0])) * term.coefficient;
      return IsTame(value) && ProveNonNegative(replaced, depth - 1);
    };
    const absl::Span<const Dim> operands = atom.operands;
    switch (atom.kind) {
      case AtomKind::kSymbol:
        if (subtracted && atom.limit && holds_with(*atom.limit - 1)) return true;
        break;
      case AtomKind::kMin:
      case AtomKind::kMax:
        if (subtracted == (atom.kind == AtomKind::kMin)
                ? std::ranges::any_of(operands, holds_with)
                : std::ranges::all_of(operands, holds_with)) {
          return true;
        }
        break;
      case AtomKind::kSelect:
        if (std::ranges::all_of(operands.subspan(1), holds_with)) return true;
        break;
      case AtomKind::kFloorDiv:
        if (subtracted && operands[0].range().min >= 0 && operands[1].range().min >= 0 &&
            holds_with(operands[0])) {
          return true;
        }
        break;
      default: break;
    }
  }
  return false;
}

// Whether nothing is known of the dim but its range.
bool IsOpaque(const Dim& dim) {
  const Atom* atom = dim.AsAtom();
  return dim.is_constant() || (atom && atom->kind == AtomKind::kSymbol && !atom->limit);
}

bool ProveGap(const Dim& a, const Dim& b, int gap) {
  if (a.range().max < b.range().min || (gap == 0 && a.range().max == b.range().min)) return true;
  if (a == b) return gap == 0;
  if (IsOpaque(a) && IsOpaque(b)) return false;
  return IsTame(a) && IsTame(b) && ProveNonNegative(b - a - gap, 3);
}

bool ProvablyLess(const Dim& a, const Dim& b) { return ProveGap(a, b, 1); }

Dims InCanonicalOrder(Dims operands) {
  std::ranges::sort(operands, {}, &Dim::hash);
  return operands;
}

// Splits `a` into quotient * divisor + rest, taking into the quotient all that divides evenly.
std::pair<Dim, Dim> SplitMultiples(const Dim& a, int64_t divisor) {
  std::vector<Term> quotient;
  std::vector<Term> rest;
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor == 0) {
      quotient.push_back({term.coefficient / divisor, term.factors});
    } else {
      rest.push_back(term);
    }
  }
  return {Dim(FloorDivide(a.constant(), divisor), std::move(quotient)),
          Dim(FloorRemainder(a.constant(), divisor), std::move(rest))};
}

// Whether `other` can only be 1 or `size`, given that they broadcast, because `size` is 1 only if
// `other` is too. A length is so beside a slice `[:length]`.
bool Decides(const Dim& size, const Dim& other) {
  constexpr int kMaxComplexity = 16;
  const Atom* atom = size.AsAtom();
  return atom && atom->kind == AtomKind::kSymbol && other.complexity() <= kMaxComplexity &&
         other.Substitute(size, 1) == 1;
}

// The operands become a flat, sorted set, so that the order in which extents meet does not matter.
Dim BroadcastOfAll(absl::Span<const Dim> extents) {
  Dims all;
  for (const Dim& side : extents) {
    const Atom* atom = side.AsAtom();
    for (const Dim& extent :
         atom && atom->kind == AtomKind::kBroadcast ? atom->operands : Dims{side}) {
      if (extent.is_constant() && extent != 1) return extent;
      if (extent != 1 && std::ranges::find(all, extent) == all.end()) all.push_back(extent);
    }
  }
  const auto is_not_one = [](const Dim& extent) { return Equal(extent, 1) == 0; };
  if (const auto found = std::ranges::find_if(all, is_not_one); found != all.end()) return *found;
  for (int i = Count(all) - 1; i >= 0; --i) {
    if (all[i].complexity() == 1 && all[i].AsAtom()) continue;
    const auto decides = [&](const Dim& size) { return Decides(size, all[i]); };
    if (std::ranges::any_of(all, decides)) all.erase(all.begin() + i);
  }
  if (all.size() <= 1) return all.empty() ? 1 : all.front();
  Range range = all.front().range();
  for (const Dim& extent : all)
    range = {std::min(range.min, extent.range().min), std::max(range.max, extent.range().max)};
  return MakeAtom(AtomKind::kBroadcast, InCanonicalOrder(std::move(all)), range);
}

bool IsPositiveConstant(const Dim& dim) { return dim.is_constant() && dim.constant() > 0; }

}  // namespace

bool ProvablyLessEqual(const Dim& a, const Dim& b) { return ProveGap(a, b, 0); }

Dim FloorDiv(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return FloorDivide(a.constant(), b.constant());
  if (b == 1 || a == 0) return a;
  if (!IsPositiveConstant(b)) {
    const bool non_negative = a.range().min >= 0 && b.range().min >= 0;
    const bool may_cancel = non_negative && b.range().min > 0 && a.range().max < INT64_MAX;
    if (const std::optional<Dim> exact = may_cancel ? DivideExactly(a, b) : std::nullopt)
      return *exact;
    return MakeAtom(AtomKind::kFloorDiv, {a, b}, non_negative ? Range{0, a.range().max} : Range{});
  }
  const int64_t divisor = b.constant();
  const auto [quotient, rest] = IsTame(a) ? SplitMultiples(a, divisor) : std::pair(Dim(0), a);
  const Range range = {FloorDivide(rest.range().min, divisor),
                       FloorDivide(rest.range().max, divisor)};
  return quotient + MakeAtom(AtomKind::kFloorDiv, {rest, b}, range);
}

Dim FloorMod(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return FloorRemainder(a.constant(), b.constant());
  Dim rest = IsPositiveConstant(b) && IsTame(a) ? SplitMultiples(a, b.constant()).second : a;
  if (rest.range().min >= 0 && ProvablyLess(rest, b)) return rest;
  const Range range =
      b.range().min >= 0 ? Range{0, std::max<int64_t>(b.range().max - 1, 0)} : Range{};
  return MakeAtom(AtomKind::kFloorMod, {rest, b}, range);
}

Dim CeilDiv(const Dim& a, const Dim& b) {
  const bool small_divisor = IsPositiveConstant(b) && b.constant() <= kMaxExtent;
  return small_divisor && IsTame(a) ? FloorDiv(a + b - 1, b) : -FloorDiv(-a, b);
}

Dim TruncDiv(const Dim& a, const Dim& b) {
  const Dim signs_differ = NotEqual(Less(a, 0), Less(b, 0));
  return FloorDiv(a, b) + And(signs_differ, NotEqual(FloorMod(a, b), 0));
}

std::optional<Dim> DivideExactly(const Dim& a, const Dim& b) {
  if (b == 0 || b.constant() < 0) return a == b && b != 0 ? std::optional<Dim>(1) : std::nullopt;
  // Long division by the term of `b` that has the most factors.
  const auto degree = [](const Term& term) { return term.factors.size(); };
  const Term lead =
      b.is_constant() ? Term{b.constant(), {}} : std::ranges::max(b.terms(), {}, degree);
  if (lead.coefficient <= 0) return std::nullopt;
  const auto divide_term = [&](Term term) -> std::optional<Dim> {
    if (term.coefficient == 0 || term.coefficient % lead.coefficient != 0) return std::nullopt;
    term.coefficient /= lead.coefficient;
    for (const AtomPtr& factor : lead.factors) {
      const auto found = std::ranges::find(term.factors, factor->hash, &Atom::hash);
      if (found == term.factors.end()) return std::nullopt;
      term.factors.erase(found);
    }
    return term.factors.empty() ? Dim(term.coefficient) : Dim(0, {term});
  };
  Dim quotient;
  Dim rest = a;
  for (int round = 0; round < 16 && rest != 0; ++round) {
    std::optional<Dim> step = divide_term({rest.constant(), {}});
    for (const Term& term : rest.terms()) {
      if (!step) step = divide_term(term);
    }
    if (!step) break;
    quotient = quotient + *step;
    rest = rest - *step * b;
  }
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

Dim Min(const Dim& a, const Dim& b) {
  if (ProvablyLessEqual(a, b)) return a;
  if (ProvablyLessEqual(b, a)) return b;
  const Range range = {std::min(a.range().min, b.range().min),
                       std::min(a.range().max, b.range().max)};
  return MakeAtom(AtomKind::kMin, InCanonicalOrder({a, b}), range);
}

Dim Max(const Dim& a, const Dim& b) {
  if (ProvablyLessEqual(a, b)) return b;
  if (ProvablyLessEqual(b, a)) return a;
  const Range range = {std::max(a.range().min, b.range().min),
                       std::max(a.range().max, b.range().max)};
  return MakeAtom(AtomKind::kMax, InCanonicalOrder({a, b}), range);
}

Dim Clamp(const Dim& x, const Dim& low, const Dim& high) { return Min(Max(x, low), high); }

Dim Less(const Dim& a, const Dim& b) {
  if (ProvablyLess(a, b)) return 1;
  if (ProvablyLessEqual(b, a)) return 0;
  return MakeAtom(AtomKind::kLess, {a, b}, kConditionRange);
}

Dim LessEqual(const Dim& a, const Dim& b) { return Not(Less(b, a)); }

Dim Equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (ProvablyLess(a, b) || ProvablyLess(b, a)) return 0;
  if (a.is_constant()) return Equal(b, a);
  if (a.range().Within(kConditionRange) && b.is_constant()) return b == 1 ? a : Not(a);
  return MakeAtom(AtomKind::kEqual, InCanonicalOrder({a, b}), kConditionRange);
}

Dim NotEqual(const Dim& a, const Dim& b) { return Not(Equal(a, b)); }

Dim InRange(const Dim& x, const Dim& low, const Dim& end) {
  return And(LessEqual(low, x), Less(x, end));
}

Dim Not(const Dim& condition) { return 1 - condition; }
Dim And(const Dim& a, const Dim& b) { return Min(a, b); }
Dim Or(const Dim& a, const Dim& b) { return Max(a, b); }

Dim Select(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  if (condition.is_constant()) return condition != 0 ? if_true : if_false;
  if (if_true == if_false) return if_true;
  if (if_true == 1 && if_false == 0) return condition;
  if (if_true == 0 && if_false == 1) return Not(condition);
  const Atom* test = condition.AsAtom();
  if (test && test->kind == AtomKind::kEqual &&
      test->operands == InCanonicalOrder({if_true, if_false})) {
    return if_false;
  }
  const Range range = {std::min(if_true.range().min, if_false.range().min),
                       std::max(if_true.range().max, if_false.range().max)};
  return MakeAtom(AtomKind::kSelect, {condition, if_true, if_false}, range);
}

Dim BroadcastExtent(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  return BroadcastOfAll({a, b});
}

Dim Apply(AtomKind kind, absl::Span<const Dim> operands) {
  switch (kind) {
    case AtomKind::kFloorDiv: return FloorDiv(operands[0], operands[1]);
    case AtomKind::kFloorMod: return FloorMod(operands[0], operands[1]);
    case AtomKind::kMin: return Min(operands[0], operands[1]);
    case AtomKind::kMax: return Max(operands[0], operands[1]);
    case AtomKind::kLess: return Less(operands[0], operands[1]);
    case AtomKind::kEqual: return Equal(operands[0], operands[1]);
    case AtomKind::kSelect: return Select(operands[0], operands[1], operands[2]);
    case AtomKind::kBroadcast: return BroadcastOfAll(operands);
    default: LIMBER_UNREACHABLE();
  }
}

Dim Product(absl::Span<const Dim> dims) {
  Dim product = 1;
  for (const Dim& dim : dims) product = product * dim;
  return product;
}

Dims DenseStrides(absl::Span<const Dim> dims) {
  Dims strides(dims.size(), 1);
  for (int axis = Count(dims) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

std::optional<std::vector<int64_t>> AsConstants(absl::Span<const Dim> dims) {
  std::vector<int64_t> values;
  for (const Dim& dim : dims) {
    if (!dim.is_constant()) return std::nullopt;
    values.push_back(dim.constant());
  }
  return values;
}

}  // namespace limber
