// Guesses short statements about the sizes, and keeps one only if the code is proved to fail
// wherever it does not hold. Each that is kept helps to prove the next.

#include "bindings/cli/size_constraints.h"

#include <algorithm>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "bindings/cli/size_checks.h"
#include "ir/core/dim_math.h"
#include "support/arithmetic.h"
#include "support/text.h"

namespace limber::cli {
namespace {

// Higher bounds only say that an axis or a tensor would pass Limber's limits.
constexpr int64_t kMaxBound = 1 << 24;
constexpr int kMaxProbes = 100;
constexpr int kRounds = 3;
constexpr int kMaxAlternatives = 3;
constexpr int kMaxCandidates = 200;
constexpr int kMaxComplexity = 8;
constexpr int64_t kMaxFactor = 64;
constexpr int kSamples = 400;
constexpr int kSampleBits = 12;
constexpr int kMaxBroadcastSizes = 4;

// Comparisons of which one must hold.
using Clause = Dims;

// Whether a person would read it as arithmetic on the sizes.
bool IsPlain(const Dim& dim) {
  const auto is_plain = [](const AtomPtr& atom) {
    return atom->kind == AtomKind::kSymbol
               ? atom->id < kFirstUnknown
               : atom->kind <= AtomKind::kMax && std::ranges::all_of(atom->operands, IsPlain);
  };
  return std::ranges::all_of(
      dim.terms(), [&](const Term& term) { return std::ranges::all_of(term.factors, is_plain); });
}

// The index of the size that a dim is, or -1.
int IndexOf(const Dim& dim) {
  const Atom* atom = dim.AsAtom();
  return atom && atom->kind == AtomKind::kSymbol ? atom->id : -1;
}

// The atom that a condition is, or is the negation of.
std::pair<const Atom*, bool> AtomOf(const Dim& condition) {
  if (const Atom* atom = condition.AsAtom()) return {atom, false};
  if (Not(condition).AsAtom() == nullptr) return {nullptr, false};
  return {condition.terms()[0].factors[0].get(), true};
}

// Those of a condition's clauses that are short.
std::vector<Clause> ClausesOf(const Dim& condition) {
  const auto [atom, is_negated] = AtomOf(condition);
  if (atom == nullptr) return {};
  if (atom->kind == AtomKind::kEqual || atom->kind == AtomKind::kLess) {
    if (condition.complexity() > kMaxComplexity || !std::ranges::all_of(atom->operands, IsPlain))
      return {};
    return {{condition}};
  }
  if (atom->kind != AtomKind::kMin && atom->kind != AtomKind::kMax) return {};
  std::vector<Clause> left = ClausesOf(is_negated ? Not(atom->operands[0]) : atom->operands[0]);
  std::vector<Clause> right = ClausesOf(is_negated ? Not(atom->operands[1]) : atom->operands[1]);
  if ((atom->kind == AtomKind::kMin) != is_negated) {
    left.insert(left.end(), right.begin(), right.end());
    return left;
  }
  std::vector<Clause> clauses;
  for (const Clause& a : left) {
    for (Clause b : right) {
      std::erase_if(b, [&](const Dim& x) { return std::ranges::find(a, x) != a.end(); });
      b.insert(b.end(), a.begin(), a.end());
      if (Count(b) <= kMaxAlternatives) clauses.push_back(std::move(b));
    }
  }
  return clauses;
}

bool IsEquation(const Dim& condition) {
  return condition.AsAtom() && condition.AsAtom()->kind == AtomKind::kEqual;
}

// Writes x - k * (x // k), which is how a reshape checks its size, as x % k.
Dim AsRemainder(const Dim& difference) {
  for (const Term& term : difference.terms()) {
    const Atom& atom = *term.factors[0];
    if (atom.kind != AtomKind::kFloorDiv || atom.operands[1].range().min < 1) continue;
    const Dim remainder = atom.operands[0] - atom.operands[1] * Dim(term.factors[0]);
    if (difference == remainder || difference == -remainder)
      return FloorMod(atom.operands[0], atom.operands[1]);
  }
  return difference;
}

// That each two of the sizes in a check broadcast. Its own clauses speak of the broadcast's result.
std::vector<Clause> BroadcastsIn(const Dim& check) {
  std::map<int, Dim> sizes;
  check.ForEachSymbol([&](const Atom& symbol) {
    if (symbol.id < kFirstUnknown) sizes.emplace(symbol.id, Dim::Symbol(symbol.id, symbol.range));
  });
  if (Count(sizes) > kMaxBroadcastSizes) return {};
  std::vector<Clause> clauses;
  for (auto a = sizes.begin(); a != sizes.end(); ++a) {
    for (auto b = std::next(a); b != sizes.end(); ++b) {
      Clause clause = {Equal(a->second, b->second), Equal(a->second, 1), Equal(b->second, 1)};
      std::erase(clause, 0);
      if (!clause.empty() && std::ranges::all_of(clause, IsEquation))
        clauses.push_back(std::move(clause));
    }
  }
  return clauses;
}

bool Includes(const Clause& whole, const Clause& part) {
  return std::ranges::all_of(
      part, [&](const Dim& x) { return std::ranges::find(whole, x) != whole.end(); });
}

bool IsWord(const std::string& label) {
  const auto is_letter = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
  return !label.empty() && !absl::ascii_isdigit(label[0]) && std::ranges::all_of(label, is_letter);
}

class Finder {
 public:
  explicit Finder(const vm::Program& program) : signature_(program.signature), checks_(program) {
    for (int input = 0; input < Count(signature_.inputs); ++input) {
      const ValueSpec& spec = signature_.inputs[input].spec;
      Dims& shape = fixed_.emplace_back();
      if (spec.kind != ValueKind::kTensor || !spec.has_rank) continue;
      for (const AxisSpec& axis : spec.axes) {
        if (axis.extent < 0) sizes_.push_back({input, Count(shape), axis.label, Count(sizes_)});
        shape.emplace_back(axis.extent);
      }
    }
  }

  std::vector<std::string> Run() && {
    if (sizes_.empty()) return {};
    for (int round = 0; round < kRounds && !Outcome().must_fail; ++round) {
      FindEqualSizes();
      for (const int size : Leaders()) FindBounds(size);
    }
    if (Outcome().must_fail) return {"no sizes work"};
    std::vector<Clause> clauses = FindClauses();
    const std::vector<int64_t> divisors = Outcome().divisors;
    for (const int size : Leaders()) FindStride(size, {divisors.begin(), divisors.end()});
    std::erase_if(clauses, [&](const Clause& clause) { return !SaysSomething(clause); });

    std::vector<std::string> lines;
    for (int size = 0; size < Count(sizes_); ++size) Describe(size, lines);
    for (const Clause& clause : clauses) lines.push_back(Alternatives(clause));
    return lines;
  }

 private:
  // An axis that varies. Its symbol's id is its index.
  struct Size {
    int input;
    int axis;
    std::string label;
    int leader;  // The first size that it equals. What follows is known only of leaders.
    Range range = kExtentRange;
    int64_t stride = 1;
    int64_t remainder = 0;
  };

  std::vector<int> Leaders() const {
    std::vector<int> leaders;
    for (int size = 0; size < Count(sizes_); ++size) {
      if (sizes_[size].leader == size) leaders.push_back(size);
    }
    return leaders;
  }

  // With a stride, the symbol counts strides.
  static Dim ValueOf(const Size& size) {
    const Range range = {
        CeilDivide(std::max<int64_t>(size.range.min - size.remainder, 0), size.stride),
        FloorDivide(size.range.max - size.remainder, size.stride)};
    const Dim steps = range.min >= range.max ? range.min : Dim::Symbol(size.leader, range);
    return steps * size.stride + size.remainder;
  }

  Dims Values() const {
    Dims values;
    for (const Size& size : sizes_) values.push_back(ValueOf(sizes_[size.leader]));
    return values;
  }

  SizeOutcome Outcome(const Dims& values, const Clause& untrue = {}) const {
    std::vector<Dims> shapes = fixed_;
    for (int i = 0; i < Count(sizes_); ++i) shapes[sizes_[i].input][sizes_[i].axis] = values[i];
    return checks_.Run(shapes, untrue);
  }
  SizeOutcome Outcome() const { return Outcome(Values()); }

  // `changed` is a leader, of which more is assumed.
  bool FailsWith(const Size& changed) const {
    Dims values = Values();
    for (int i = 0; i < Count(sizes_); ++i) {
      if (sizes_[i].leader == changed.leader) values[i] = ValueOf(changed);
    }
    return Outcome(values).must_fail;
  }

  std::vector<Clause> Candidates() const {
    std::vector<Clause> candidates;
    for (const Dim& check : Outcome().checks) {
      std::vector<Clause> clauses = ClausesOf(check);
      std::ranges::move(BroadcastsIn(check), std::back_inserter(clauses));
      for (Clause& clause : clauses) {
        const auto is_same = [&](const Clause& c) {
          return c.size() == clause.size() && Includes(c, clause);
        };
        if (Count(candidates) < kMaxCandidates && std::ranges::none_of(candidates, is_same))
          candidates.push_back(std::move(clause));
      }
    }
    return candidates;
  }

  // Whether the code fails wherever one leader exceeds another and the clause does not hold.
  bool FailsAbove(const Dim& larger, const Dim& smaller, Clause clause) const {
    const Dim excess = smaller + Dim::Symbol(larger.symbol().id, {1, kMaxExtent});
    Dims values = Values();
    for (Dims* dims : {&values, &clause}) {
      for (Dim& dim : *dims) dim = dim.Substitute(larger, excess);
    }
    return Outcome(values, clause).must_fail;
  }

  // Two sizes that differ are taken in each order, which decides their minimum and maximum.
  bool IsProved(const Clause& clause) const {
    const auto holds_in_both_orders = [&](const Dim& comparison) {
      if (!IsEquation(comparison)) return false;
      const Dims& x = comparison.AsAtom()->operands;
      return IndexOf(x[0]) >= 0 && IndexOf(x[1]) >= 0 && FailsAbove(x[0], x[1], clause) &&
             FailsAbove(x[1], x[0], clause);
    };
    return Outcome(Values(), clause).must_fail || std::ranges::any_of(clause, holds_in_both_orders);
  }

  void FindEqualSizes() {
    std::set<std::pair<int, int>> pairs;
    for (const Clause& clause : Candidates()) {
      for (const Dim& comparison : clause) {
        const Dims& sides = AtomOf(comparison).first->operands;
        pairs.insert(std::minmax({IndexOf(sides[0]), IndexOf(sides[1])}));
      }
    }
    for (int a = 0; a < Count(sizes_); ++a) {
      const auto first = std::ranges::find(sizes_, sizes_[a].label, &Size::label);
      if (!first->label.empty()) pairs.emplace(first - sizes_.begin(), a);
    }
    for (const auto& [x, y] : pairs) {
      if (x < 0) continue;
      const auto [a, b] = std::minmax({sizes_[x].leader, sizes_[y].leader});
      if (a == b || !IsProved({Equal(ValueOf(sizes_[a]), ValueOf(sizes_[b]))})) continue;
      Range& range = sizes_[a].range;
      range = {std::max(range.min, sizes_[b].range.min), std::min(range.max, sizes_[b].range.max)};
      for (Size& size : sizes_) size.leader = size.leader == b ? a : size.leader;
    }
  }

  // Cuts ranges that fail off both ends, in steps that grow while they succeed.
  void FindBounds(int index) {
    Range& range = sizes_[index].range;
    const auto fails_in = [&](int64_t low, int64_t high) {
      Size part = sizes_[index];
      part.range = {low, high};
      return FailsWith(part);
    };
    if (range.min < kMaxBound && range.max > kMaxBound && fails_in(kMaxBound, range.max))
      range.max = kMaxBound - 1;
    for (const bool is_low : {true, false}) {
      int64_t step = 1;
      for (int probe = 0; probe < kMaxProbes && step > 0; ++probe) {
        const int64_t cut = std::min(step, range.max - range.min);
        if (cut <= 0 || (!is_low && range.max == kMaxExtent)) break;
        const bool fails = is_low ? fails_in(range.min, range.min + cut - 1)
                                  : fails_in(range.max - cut + 1, range.max);
        if (fails) (is_low ? range.min : range.max) += is_low ? cut : -cut;
        step = fails ? 2 * cut : cut / 2;
      }
    }
  }

  // The one remainder that is left if the size's stride grows by a factor.
  std::optional<Size> WithOneRemainder(const Size& size, int64_t factor) const {
    std::optional<Size> survivor;
    for (int64_t i = 0; i < factor; ++i) {
      Size part = size;
      part.remainder += i * size.stride;
      part.stride *= factor;
      if (FailsWith(part)) continue;
      if (survivor) return std::nullopt;
      survivor = part;
    }
    return survivor;
  }

  void FindStride(int index, const std::set<int64_t>& divisors) {
    Size size = sizes_[index];
    for (int64_t factor = 2; factor <= kMaxFactor && size.range.min < size.range.max; ++factor) {
      if (std::ranges::none_of(divisors, [&](int64_t d) { return d > 0 && d % factor == 0; }))
        continue;
      while (size.stride < std::min(size.range.max, kMaxBound)) {
        const std::optional<Size> narrower = WithOneRemainder(size, factor);
        if (!narrower) break;
        size = *narrower;
      }
    }
    if (size.stride < kMaxBound) sizes_[index] = size;
  }

  std::vector<Clause> FindClauses() const {
    std::vector<Clause> proved;
    for (Clause& clause : Candidates()) {
      if (!IsProved(clause)) continue;
      for (int i = Count(clause) - 1; i >= 0 && clause.size() > 1; --i) {
        Clause shorter = clause;
        shorter.erase(shorter.begin() + i);
        if (IsProved(shorter)) clause = std::move(shorter);
      }
      if (std::ranges::any_of(proved, [&](const Clause& c) { return Includes(clause, c); }))
        continue;
      std::erase_if(proved, [&](const Clause& c) { return Includes(c, clause); });
      proved.push_back(std::move(clause));
    }
    return proved;
  }

  // Whether some sizes that the rest allows are found to break it. Many checks are of what always
  // holds, or of sizes beyond all use.
  bool SaysSomething(const Clause& clause) const {
    const Dims values = Values();
    std::minstd_rand random;  // NOLINT(cert-msc51-cpp): the output must not vary.
    for (int sample = 0; sample < kSamples; ++sample) {
      std::map<int, int64_t> drawn;
      const auto draw = [&](const Atom& steps) {
        const auto above = static_cast<int64_t>(random() % (2 << (sample % kSampleBits)));
        return drawn.try_emplace(steps.id, std::min(steps.range.min + above, steps.range.max))
            .first->second;
      };
      const auto size = [&](const Atom& symbol) { return values[symbol.id].Substitute(draw); };
      if (std::ranges::all_of(clause, [&](const Dim& x) { return x.Substitute(size) == 0; }))
        return true;
    }
    return false;
  }

  // With `is_shared`, a label may stand for all the equal sizes that have it.
  std::string NameOf(int index, bool is_shared = true) const {
    const Size& size = sizes_[index];
    const std::string input = Printable(signature_.inputs[size.input].name);
    bool is_alone = true;
    bool is_alone_in_input = IsWord(size.label);
    for (const Size& other : sizes_) {
      if (&other == &size || other.label != size.label) continue;
      if (is_shared && other.leader == size.leader) continue;
      is_alone = false;
      is_alone_in_input &= other.input != size.input;
    }
    if (!is_alone_in_input) return absl::StrCat("axis ", size.axis, " of ", input);
    return is_alone ? size.label : absl::StrCat(size.label, " of ", input);
  }

  void Describe(int index, std::vector<std::string>& lines) const {
    const Size& size = sizes_[index];
    if (size.leader != index) {
      lines.push_back(absl::StrCat(NameOf(size.leader, false), " == ", NameOf(index, false)));
      return;
    }
    const std::string name = NameOf(index);
    const Range range = ValueOf(size).range();
    if (range.min == range.max) {
      lines.push_back(absl::StrCat(name, " == ", range.min));
      return;
    }
    if (size.range.min > 0) lines.push_back(absl::StrCat(name, " >= ", range.min));
    if (size.range.max < kMaxExtent) lines.push_back(absl::StrCat(name, " <= ", range.max));
    if (size.stride > 1)
      lines.push_back(absl::StrCat(name, " % ", size.stride, " == ", size.remainder));
  }

  // In parentheses unless it is a name or a number.
  std::string Operand(const Dim& dim) const {
    const bool is_bare = dim.is_constant() || IndexOf(dim) >= 0;
    return is_bare ? Formula(dim) : absl::StrCat("(", Formula(dim), ")");
  }

  std::string Formula(const Atom& atom, bool is_factor) const {
    if (atom.kind == AtomKind::kSymbol) return NameOf(atom.id);
    const Dims& x = atom.operands;
    if (atom.kind == AtomKind::kMin || atom.kind == AtomKind::kMax) {
      const char* name = kAtomRows[static_cast<int>(atom.kind)].name;
      return absl::StrCat(name, "(", Formula(x[0]), ", ", Formula(x[1]), ")");
    }
    const char* symbol = atom.kind == AtomKind::kFloorDiv ? " // " : " % ";
    const std::string text = absl::StrCat(Operand(x[0]), symbol, Operand(x[1]));
    return is_factor ? absl::StrCat("(", text, ")") : text;
  }

  std::string Formula(const Dim& dim) const {
    std::string text;
    const auto add = [&](int64_t coefficient, absl::Span<const AtomPtr> factors) {
      std::vector<std::string> parts;
      const uint64_t size = coefficient < 0 ? -static_cast<uint64_t>(coefficient) : coefficient;
      if (size != 1 || factors.empty()) parts.push_back(absl::StrCat(size));
      const bool is_factor = parts.size() + factors.size() > 1 || (coefficient < 0 && text.empty());
      for (const AtomPtr& factor : factors) parts.push_back(Formula(*factor, is_factor));
      const char* sign = coefficient < 0 ? (text.empty() ? "-" : " - ") : text.empty() ? "" : " + ";
      absl::StrAppend(&text, sign, absl::StrJoin(parts, " * "));
    };
    for (const Term& term : dim.terms()) add(term.coefficient, term.factors);
    if (dim.constant() != 0 || text.empty()) add(dim.constant(), {});
    return text;
  }

  // Each term goes to the side where it is added.
  std::string Comparison(const Dim& condition) const {
    const auto [atom, is_negated] = AtomOf(condition);
    const Dim difference = atom->operands[0] - atom->operands[1];
    const bool is_order = atom->kind == AtomKind::kLess;
    // It is compared with 0, by ==, != or >=.
    Dim excess = is_order && !is_negated ? -difference - 1 : difference;
    if (!is_order) excess = AsRemainder(excess);
    const char* relation = is_order ? " >= " : is_negated ? " != " : " == ";
    const auto is_added = [](const Term& term) { return term.coefficient > 0; };
    if (std::ranges::none_of(excess.terms(), is_added)) {
      excess = -excess;
      if (is_order) relation = " <= ";
    }
    std::vector<Term> added;
    std::ranges::copy_if(excess.terms(), std::back_inserter(added), is_added);
    const bool has_two_sides = added.size() < excess.terms().size();
    const Dim left(has_two_sides ? std::max<int64_t>(excess.constant(), 0) : 0, added);
    return absl::StrCat(Formula(left), relation, Formula(left - excess));
  }

  // Broadcasting's exceptions for a size of 1 come last.
  std::string Alternatives(const Clause& clause) const {
    std::vector<std::pair<bool, std::string>> parts;
    for (const Dim& comparison : clause) {
      const Dims& sides = AtomOf(comparison).first->operands;
      const bool is_exception = sides[0] == 1 || sides[1] == 1;
      parts.emplace_back(is_exception, Comparison(comparison));
    }
    std::ranges::sort(parts);
    return absl::StrJoin(parts, " or ",
                         [](std::string* out, const auto& part) { *out += part.second; });
  }

  const Signature& signature_;
  SizeChecks checks_;
  std::vector<Dims> fixed_;  // Each input's declared shape.
  std::vector<Size> sizes_;
};

}  // namespace

std::vector<std::string> SizeConstraints(const vm::Program& program) {
  return Finder(program).Run();
}

}  // namespace limber::cli
