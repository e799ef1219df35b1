#include "compiler/relay/operation.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "compiler/ops/axes.h"
#include "support/text.h"

namespace limber::relay {
namespace {

std::string Describe(const Attribute& attribute) {
  if (!attribute.text.empty() || (attribute.numbers.empty() && !attribute.is_list))
    return Quoted(attribute.text);
  const std::string numbers = absl::StrJoin(
      attribute.numbers, ", ", [](std::string* out, const Scalar& n) { *out += n.ToString(); });
  return attribute.is_list ? absl::StrCat("[", numbers, "]") : numbers;
}

bool IsWhole(const Scalar& number) {
  return !IsFloat(number.type()) || static_cast<double>(number.ToInt()) == number.ToDouble();
}

}  // namespace

absl::StatusOr<Tensor> Operation::OfRank(int index, int least, int most) const {
  const int rank = arguments[index].rank();
  if (rank >= least && rank <= most) return arguments[index];
  return Invalid("expects rank ", least,
                 least == most      ? ""
                 : most == kMaxRank ? " or more"
                                    : absl::StrCat(" to ", most),
                 " for argument ", index, ", but it has rank ", rank);
}

absl::StatusOr<Tensor> Operation::FloatsOfRank(int index, int least, int most) const {
  if (IsFloat(given_types[index])) return OfRank(index, least, most);
  return Invalid("expects floats as argument ", index, ", but it is ", NameOf(given_types[index]));
}

const Attribute* Operation::Read(const std::string& name) const {
  if (!Has(name)) return nullptr;
  read_.insert(name);
  return &attributes_.at(name);
}

const std::vector<Scalar>* Operation::ReadNumbers(const std::string& name, bool whole,
                                                  bool single) const {
  const Attribute* attribute = Read(name);
  if (attribute == nullptr) return nullptr;
  const std::vector<Scalar>& numbers = attribute->numbers;
  const bool count_fits = single ? numbers.size() == 1 : attribute->is_list || !numbers.empty();
  if (attribute->text.empty() && count_fits && (!whole || std::ranges::all_of(numbers, IsWhole)))
    return &numbers;
  c.Fail(Invalid("expects ", single ? "one " : "", whole ? "integer" : "number", single ? "" : "s",
                 " as ", name, ", but has ", Describe(*attribute)));
  return nullptr;
}

const std::string* Operation::ReadText(const std::string& name) const {
  const Attribute* attribute = Read(name);
  if (attribute == nullptr) return nullptr;
  if (attribute->numbers.empty() && !attribute->is_list) return &attribute->text;
  c.Fail(Invalid("expects a string as ", name, ", but has ", Describe(*attribute)));
  return nullptr;
}

int64_t Operation::Int(const std::string& name, int64_t fallback) const {
  const std::vector<Scalar>* numbers = ReadNumbers(name, /*whole=*/true, /*single=*/true);
  return numbers ? numbers->front().ToInt() : fallback;
}

double Operation::Float(const std::string& name, double fallback) const {
  const std::vector<Scalar>* numbers = ReadNumbers(name, /*whole=*/false, /*single=*/true);
  return numbers ? numbers->front().ToDouble() : fallback;
}

std::vector<int64_t> Operation::Ints(const std::string& name, std::vector<int64_t> fallback) const {
  const std::vector<Scalar>* numbers = ReadNumbers(name, /*whole=*/true, /*single=*/false);
  if (numbers == nullptr) return fallback;
  std::vector<int64_t> values;
  for (const Scalar& number : *numbers) values.push_back(number.ToInt());
  return values;
}

std::vector<double> Operation::Floats(const std::string& name, std::vector<double> fallback) const {
  const std::vector<Scalar>* numbers = ReadNumbers(name, /*whole=*/false, /*single=*/false);
  if (numbers == nullptr) return fallback;
  std::vector<double> values;
  for (const Scalar& number : *numbers) values.push_back(number.ToDouble());
  return values;
}

std::string Operation::String(const std::string& name, const std::string& fallback) const {
  const std::string* text = ReadText(name);
  return text && !text->empty() ? *text : fallback;
}

int Operation::IndexAmong(const std::string& name,
                          const std::vector<absl::string_view>& texts) const {
  const std::string* text = ReadText(name);
  if (text == nullptr) return 0;
  if (const auto found = std::ranges::find(texts, *text); found != texts.end())
    return static_cast<int>(found - texts.begin());
  c.Fail(Unsupported("has ", Quoted(*text), " as ", name, ", which is not supported; it takes '",
                     absl::StrJoin(texts, "', '"), "'"));
  return 0;
}

absl::StatusOr<DType> Operation::ElementType(const std::string& name, DType fallback) const {
  const std::string text = String(name, "void");
  if (const std::optional<DType> type = text == "void" ? fallback : DTypeNamed(text)) return *type;
  return Invalid("expects an element type as ", name, ", but has ", Quoted(text));
}

absl::StatusOr<int> Operation::Axis(int64_t fallback, int rank, const std::string& name) const {
  return ops::NormalizeAxis(Int(name, fallback), rank);
}

Dims Operation::Integers(int argument, const std::string& name) const {
  const std::vector<int64_t> values = Ints(name);
  if (argument >= Count(arguments)) return {values.begin(), values.end()};
  if (!values.empty()) c.Fail(Invalid("has ", name, " both as an argument and as an attribute"));
  const Tensor given = arguments[argument];
  return ReadDims(IsFloat(given.dtype()) ? Cast(given, DType::kI64) : given);
}

void Operation::Confirm(const std::string& name, const Dims& sizes) const {
  const std::vector<int64_t> given = Ints(name);
  if (given.empty()) return;
  const Message complaint = Message::Of("has ", Describe(attributes_.at(name)), " as ", name,
                                        ", but its arguments make that ", sizes);
  if (given.size() != 1 && given.size() != sizes.size()) return c.Fail(complaint);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t size = given[i % given.size()];
    if (size != -1) c.Require(Equal(sizes[i], size), complaint);  // -1 is '?'.
  }
}

absl::Status Operation::CheckAllAttributesRead() const {
  std::vector<std::string> unread;
  for (const auto& [name, value] : attributes_) {
    if (!read_.contains(name)) unread.push_back(Quoted(name));
  }
  if (unread.empty()) return absl::OkStatus();
  return Unsupported("does not support the attribute", unread.size() > 1 ? "s " : " ",
                     absl::StrJoin(unread, ", "));
}

}  // namespace limber::relay
