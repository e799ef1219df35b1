#include "ir/core/dim.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "ir/core/dim_math.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber {

struct Dim::Sum {
  std::vector<Term> terms;
  Range range;
  uint64_t hash = 0;
  int complexity = 0;
};

namespace {

// Deterministic, because the order of terms, and so the emitted code, follows it.
uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value ^ hash >> 29) * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019;
  return (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
}

bool SameAtom(const AtomPtr& a, const AtomPtr& b) {
  return a == b ||
         (a->hash == b->hash && a->kind == b->kind && a->id == b->id && a->operands == b->operands);
}

bool AtomBefore(const AtomPtr& a, const AtomPtr& b) {
  return std::tie(a->kind, a->id, a->hash) < std::tie(b->kind, b->id, b->hash);
}

bool SameFactors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors, SameAtom);
}

// Sorts the terms, adds up like ones and drops those that vanish.
std::vector<Term> Canonical(std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    return std::ranges::lexicographical_compare(a.factors, b.factors, AtomBefore);
  });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (merged.empty() || !SameFactors(merged.back(), term)) {
      merged.push_back(std::move(term));
    } else {
      merged.back().coefficient = WrappingAdd(merged.back().coefficient, term.coefficient);
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  return merged;
}

// A product of extents counts the elements of a tensor, which allocation has shown to fit, so it
// keeps its lower bound when its upper bound overflows. Anything else that overflows may wrap.
Range RangeOfSum(int64_t constant, absl::Span<const Term> terms) {
  using Wide = __int128;
  const auto clamp = [](Wide x) { return std::clamp<Wide>(x, Wide{INT64_MIN} + 1, INT64_MAX); };
  Wide low = constant;
  Wide high = constant;
  bool only_extents = constant <= kMaxTensorBytes;
  for (const Term& term : terms) {
    Wide term_low = term.coefficient;
    Wide term_high = term.coefficient;
    only_extents &= term.coefficient > 0 && term.coefficient <= kMaxTensorBytes;
    for (const AtomPtr& factor : term.factors) {
      const Range& range = factor->range;
      const auto [least, most] = std::minmax({term_low * range.min, term_low * range.max,
                                              term_high * range.min, term_high * range.max});
      if (least < INT64_MIN) return {};
      only_extents &= range.min >= 0;
      if (most > INT64_MAX && !only_extents) return {};
      term_low = least == INT64_MIN ? least : clamp(least);
      term_high = clamp(most);
    }
    low += term_low;
    high += term_high;
  }
  if (low < INT64_MIN || low > INT64_MAX || (high > INT64_MAX && !only_extents)) return {};
  return {static_cast<int64_t>(low), static_cast<int64_t>(clamp(high))};
}

std::string AtomText(const Atom& atom) {
  if (atom.kind == AtomKind::kSymbol) {
    return atom.label.empty() ? absl::StrCat("s", atom.id) : atom.label;
  }
  const std::string operands = ToString(atom.operands);
  return absl::StrCat(kAtomRows[static_cast<int>(atom.kind)].name, "(",
                      operands.substr(1, operands.size() - 2), ")");
}

}  // namespace

Dim::Dim(AtomPtr atom) : Dim(0, {Term{1, {std::move(atom)}}}) {}

Dim::Dim(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  Sum sum{.terms = Canonical(std::move(terms)), .range = {}};
  if (sum.terms.empty()) return;
  sum.range = RangeOfSum(constant, sum.terms);
  int64_t complexity = 0;
  for (const Term& term : sum.terms) {
    sum.hash = Mix(sum.hash, term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      sum.hash = Mix(sum.hash, factor->hash);
      ++complexity;
      for (const Dim& operand : factor->operands) complexity += operand.complexity();
    }
  }
  sum.complexity = static_cast<int>(std::min<int64_t>(complexity, INT32_MAX));
  sum_ = std::make_shared<const Sum>(std::move(sum));
}

Dim Dim::Symbol(int id, Range range, std::string label) {
  return Dim(std::make_shared<const Atom>(
      Atom{.range = range, .hash = Mix(0, id), .id = id, .label = std::move(label)}));
}

Dim Dim::Counter(int id, const Dim& limit) {
  const Range range = {0, std::max<int64_t>(limit.range().max, 1) - 1};
  return Dim(std::make_shared<const Atom>(
      Atom{.range = range, .hash = Mix(0, id), .id = id, .limit = limit}));
}

Dim MakeAtom(AtomKind kind, Dims operands, Range range) {
  if (range.min == range.max) return range.min;
  uint64_t hash = Mix(1, static_cast<uint64_t>(kind));
  for (const Dim& operand : operands) hash = Mix(hash, operand.hash());
  return Dim(std::make_shared<const Atom>(
      Atom{.kind = kind, .operands = std::move(operands), .range = range, .hash = hash}));
}

absl::Span<const Term> Dim::terms() const {
  return sum_ ? absl::MakeConstSpan(sum_->terms) : absl::Span<const Term>();
}

const Atom* Dim::AsAtom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

const Atom& Dim::symbol() const {
  const Atom* atom = AsAtom();
  LIMBER_CHECK(atom != nullptr && atom->kind == AtomKind::kSymbol);
  return *atom;
}

Range Dim::range() const { return sum_ ? sum_->range : Range{constant_, constant_}; }
int Dim::complexity() const { return sum_ ? sum_->complexity : 0; }
uint64_t Dim::hash() const { return Mix(sum_ ? sum_->hash : 0, constant_); }

Dim Dim::Substitute(absl::FunctionRef<std::optional<Dim>(const Atom&)> replacement) const {
  if (!AnySymbol([&](const Atom& symbol) { return replacement(symbol).has_value(); })) return *this;
  const auto substitute_atom = [&](const AtomPtr& atom) {
    if (atom->kind == AtomKind::kSymbol) {
      std::optional<Dim> value = replacement(*atom);
      return value ? *std::move(value) : Dim(atom);
    }
    Dims operands;
    for (const Dim& operand : atom->operands) operands.push_back(operand.Substitute(replacement));
    return operands == atom->operands ? Dim(atom) : Apply(atom->kind, operands);
  };
  int64_t constant = constant_;
  std::vector<Term> sum;
  for (const Term& term : terms()) {
    Dim product = term.coefficient;
    for (const AtomPtr& factor : term.factors) product = product * substitute_atom(factor);
    constant = WrappingAdd(constant, product.constant());
    sum.insert(sum.end(), product.terms().begin(), product.terms().end());
  }
  return {constant, std::move(sum)};
}

Dim Dim::Substitute(const Dim& symbol, const Dim& value) const {
  return Substitute([&, id = symbol.symbol().id](const Atom& atom) {
    return atom.id == id ? std::optional(value) : std::nullopt;
  });
}

bool Dim::AnySymbol(absl::FunctionRef<bool(const Atom&)> predicate) const {
  for (const Term& term : terms()) {
    for (const AtomPtr& factor : term.factors) {
      if (factor->kind == AtomKind::kSymbol && predicate(*factor)) return true;
      for (const Dim& operand : factor->operands) {
        if (operand.AnySymbol(predicate)) return true;
      }
    }
  }
  return false;
}

void Dim::ForEachSymbol(absl::FunctionRef<void(const Atom&)> visit) const {
  AnySymbol([&](const Atom& symbol) {
    visit(symbol);
    return false;
  });
}

bool Dim::Uses(const Dim& symbol) const {
  return AnySymbol([id = symbol.symbol().id](const Atom& atom) { return atom.id == id; });
}

std::optional<Dim> Dim::CoefficientOf(const Dim& symbol) const {
  const AtomPtr& wanted = symbol.terms()[0].factors[0];
  Dim coefficient;
  for (Term term : terms()) {
    const auto found =
        std::ranges::find_if(term.factors, [&](const AtomPtr& f) { return SameAtom(f, wanted); });
    const bool is_factor = found != term.factors.end();
    if (is_factor) term.factors.erase(found);
    const Dim rest = term.factors.empty() ? Dim(term.coefficient) : Dim(0, {term});
    if (rest.Uses(symbol)) return std::nullopt;
    if (is_factor) coefficient = coefficient + rest;
  }
  return coefficient;
}

std::string Dim::ToString() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    const uint64_t magnitude = coefficient < 0 ? -static_cast<uint64_t>(coefficient) : coefficient;
    text += text.empty() ? (coefficient < 0 ? "-" : "") : (coefficient < 0 ? " - " : " + ");
    if (magnitude != 1 || factors.empty())
      absl::StrAppend(&text, magnitude, factors.empty() ? "" : "*");
    text += factors;
  };
  for (const Term& term : terms()) {
    append(term.coefficient,
           absl::StrJoin(term.factors, "*",
                         [](std::string* out, const AtomPtr& atom) { *out += AtomText(*atom); }));
  }
  if (constant_ != 0 || text.empty()) append(constant_, "");
  return text;
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return false;
  if (a.sum_ == b.sum_) return true;
  return a.hash() == b.hash() &&
         std::ranges::equal(a.terms(), b.terms(), [](const Term& x, const Term& y) {
           return x.coefficient == y.coefficient && SameFactors(x, y);
         });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {WrappingAdd(a.constant(), b.constant()), std::move(terms)};
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    terms.push_back({WrappingMul(x.coefficient, b.constant()), x.factors});
    for (const Term& y : b.terms()) {
      Term& product = terms.emplace_back(Term{WrappingMul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors), AtomBefore);
    }
  }
  for (const Term& y : b.terms()) {
    terms.push_back({WrappingMul(y.coefficient, a.constant()), y.factors});
  }
  return {WrappingMul(a.constant(), b.constant()), std::move(terms)};
}

std::string ToString(absl::Span<const Dim> dims) {
  const auto format = [](std::string* out, const Dim& dim) { *out += dim.ToString(); };
  return absl::StrCat("[", absl::StrJoin(dims, ", ", format), "]");
}

}  // namespace limber
