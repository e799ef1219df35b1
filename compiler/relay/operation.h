// What an operator sees of its call.
//
// It notes which attributes are read, and a call that has any other is refused. So an operator
// reads all that it understands on every path, and ignores by name those that change nothing.

#ifndef LIMBER_COMPILER_RELAY_OPERATION_H_
#define LIMBER_COMPILER_RELAY_OPERATION_H_

#include <initializer_list>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "compiler/ops/reduce.h"
#include "compiler/relay/ast.h"
#include "support/status.h"

namespace limber::relay {

using ops::Axes;
using ops::Tensor;
using ops::Tensors;

// An error's message continues a sentence that starts with the operator's name. A reader that gives
// no status fails through the composer when the value is of the wrong kind, and gives its fallback.
class Operation {
 public:
  Operation(ops::Composer& composer, Tensors arguments, std::vector<DType> given_types,
            const Attributes& attributes)
      : c(composer),
        arguments(std::move(arguments)),
        given_types(std::move(given_types)),
        attributes_(attributes) {}

  // A null tensor beyond the last.
  Tensor operator[](int index) const {
    return index < Count(arguments) ? arguments[index] : Tensor();
  }
  absl::StatusOr<Tensor> OfRank(int index, int least, int most = kMaxRank) const;
  absl::StatusOr<Tensor> FloatsOfRank(int index, int least, int most = kMaxRank) const;

  // These two do not count as reading.
  bool Has(const std::string& name) const { return attributes_.contains(name); }
  bool HasList(const std::string& name) const { return Has(name) && attributes_.at(name).is_list; }

  int64_t Int(const std::string& name, int64_t fallback) const;
  bool Flag(const std::string& name, bool fallback = false) const {
    return Int(name, fallback) != 0;
  }
  double Float(const std::string& name, double fallback) const;
  std::vector<int64_t> Ints(const std::string& name, std::vector<int64_t> fallback = {}) const;
  std::vector<double> Floats(const std::string& name, std::vector<double> fallback = {}) const;
  // An empty string also gives the fallback.
  std::string String(const std::string& name, const std::string& fallback) const;
  // What the option with the attribute's text stands for. The first is the fallback.
  template <typename T>
  T Choice(const std::string& name,
           std::initializer_list<std::pair<absl::string_view, T>> options) const {
    std::vector<absl::string_view> texts;
    for (const auto& option : options) texts.push_back(option.first);
    return options.begin()[IndexAmong(name, texts)].second;
  }
  absl::StatusOr<DType> ElementType(const std::string& name, DType fallback) const;
  absl::StatusOr<int> Axis(int64_t fallback, int rank, const std::string& name = "axis") const;
  // A dyn. operator has them as an argument, and its static twin as an attribute. Floats are
  // truncated.
  Dims Integers(int argument, const std::string& name) const;
  // For an attribute that repeats sizes of the arguments: checks that it agrees, if it is given.
  void Confirm(const std::string& name, const Dims& sizes) const;

  // For attributes that cannot change the result.
  void Ignore(std::initializer_list<const char*> names) const {
    read_.insert(names.begin(), names.end());
  }
  absl::Status CheckAllAttributesRead() const;

  ops::Composer& c;
  const Tensors arguments;  // With a tuple's fields in its place, and 16-bit floats as float32.
  const std::vector<DType> given_types;  // Before any was widened.

 private:
  const Attribute* Read(const std::string& name) const;
  // Null if the attribute is absent, or not what is asked for.
  const std::vector<Scalar>* ReadNumbers(const std::string& name, bool whole, bool single) const;
  const std::string* ReadText(const std::string& name) const;
  int IndexAmong(const std::string& name, const std::vector<absl::string_view>& texts) const;

  const Attributes& attributes_;
  mutable std::set<std::string> read_;
};
using Op = const Operation&;

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_OPERATION_H_
