// Symbolic integers: the sizes, indices, counters and conditions of a program.
//
// A Dim is a polynomial in canonical form over atoms, which are symbols or the functions that are
// not polynomial. `a == b` therefore says that two dims are provably equal, while `Equal(a, b)` is
// the dim that is 1 when they turn out equal at run time. Conditions are dims that are 0 or 1.

#ifndef LIMBER_IR_CORE_DIM_H_
#define LIMBER_IR_CORE_DIM_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "ir/core/limits.h"

namespace limber {

// Inclusive bounds.
struct Range {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;

  bool Within(const Range& other) const { return min >= other.min && max <= other.max; }
};
inline constexpr Range kExtentRange = {0, kMaxExtent};
inline constexpr Range kConditionRange = {0, 1};

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient;
  std::vector<AtomPtr> factors;  // Sorted, and never empty.
};

class Dim {
 public:
  Dim() = default;
  Dim(int64_t value) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(AtomPtr atom);
  Dim(int64_t constant, std::vector<Term> terms);

  // Symbols with the same id are the same symbol.
  static Dim Symbol(int id, Range range = {}, std::string label = "");
  // A symbol that counts from 0 and stays below `limit`.
  static Dim Counter(int id, const Dim& limit);

  bool is_constant() const { return sum_ == nullptr; }
  // The dim is constant() plus the sum of terms().
  int64_t constant() const { return constant_; }
  absl::Span<const Term> terms() const;

  // The atom that this dim is, or null if it is anything else.
  const Atom* AsAtom() const;
  // This dim must be a symbol.
  const Atom& symbol() const;

  Range range() const;
  // The number of atoms in the expression, written out as a tree.
  int complexity() const;
  uint64_t hash() const;

  // Replaces each symbol for which `replacement` gives a value, and simplifies.
  Dim Substitute(absl::FunctionRef<std::optional<Dim>(const Atom&)> replacement) const;
  Dim Substitute(const Dim& symbol, const Dim& value) const;

  bool AnySymbol(absl::FunctionRef<bool(const Atom&)> predicate) const;
  void ForEachSymbol(absl::FunctionRef<void(const Atom&)> visit) const;
  bool Uses(const Dim& symbol) const;

  // If this dim is `a * symbol + b`, where neither uses the symbol, gives `a`.
  std::optional<Dim> CoefficientOf(const Dim& symbol) const;

  // Symbols appear as their labels if they have one, and as s<id> otherwise.
  std::string ToString() const;

  friend bool operator==(const Dim& a, const Dim& b);
  template <typename H>
  friend H AbslHashValue(H state, const Dim& dim) {
    return H::combine(std::move(state), dim.hash());
  }

 private:
  struct Sum;

  int64_t constant_ = 0;
  std::shared_ptr<const Sum> sum_;
};

using Dims = std::vector<Dim>;

enum class AtomKind : uint8_t {
  kSymbol,
  kFloorDiv,
  kFloorMod,
  kMin,
  kMax,
  kLess,
  kEqual,
  kSelect,
  kBroadcast,  // The first operand that is not 1, or 1.
};

struct AtomRow {
  const char* name;
  int arity;  // -1 for any.
};
inline constexpr AtomRow kAtomRows[] = {{"", 0},      {"div", 2},    {"mod", 2},
                                        {"min", 2},   {"max", 2},    {"less", 2},
                                        {"equal", 2}, {"select", 3}, {"broadcast", -1}};

struct Atom {
  AtomKind kind = AtomKind::kSymbol;
  Dims operands = {};
  Range range = {};
  uint64_t hash = 0;

  // For symbols.
  int id = 0;
  std::string label = {};
  std::optional<Dim> limit = {};
};

// Makes an atom as it stands. Prefer the functions of dim_math.h, which simplify.
Dim MakeAtom(AtomKind kind, Dims operands, Range range);

// These wrap, like the VM's integers.
Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);

// "[batch, 3]".
std::string ToString(absl::Span<const Dim> dims);

}  // namespace limber

#endif  // LIMBER_IR_CORE_DIM_H_
