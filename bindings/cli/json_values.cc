#include "bindings/cli/json_values.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "bindings/cpp/convert.h"
#include "bindings/cpp/tensors.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::cli {
namespace {

using Json = nlohmann::json;

// Finds where a text stops being JSON.
struct ErrorLocator : nlohmann::detail::json_sax_acceptor<Json> {
  bool parse_error(size_t, const std::string&,
                   const Json::exception& error) {  // NOLINT(readability-identifier-naming)
    message = error.what();
    return false;
  }
  std::string message;
};

std::optional<double> NonFiniteNumber(absl::string_view word) {
  const double sign = absl::ConsumePrefix(&word, "-") ? -1 : 1;
  if (absl::EqualsIgnoreCase(word, "nan")) return NAN;
  if (absl::EqualsIgnoreCase(word, "inf") || absl::EqualsIgnoreCase(word, "infinity"))
    return sign * INFINITY;
  return std::nullopt;
}

// Python's json writes NaN and Infinity bare, which the parser takes only as strings.
std::string QuoteNonFiniteNumbers(absl::string_view text) {
  std::string quoted;
  for (size_t at = 0, end = 1; at < text.size(); at = end++) {
    if (text[at] == '"') {
      while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
      ++end;
    } else if (text[at] == '-' || absl::ascii_isalpha(text[at])) {
      while (end < text.size() && absl::ascii_isalpha(text[end])) ++end;
    }
    const absl::string_view token = text.substr(at, end - at);
    const absl::string_view quote = IsNonFiniteNumber(token) ? "\"" : "";
    absl::StrAppend(&quoted, quote, token, quote);
  }
  return quoted;
}

absl::StatusOr<Json> Parse(absl::string_view text, const std::string& what) {
  Json root = Json::parse(text.begin(), text.end(), nullptr, false);
  if (!root.is_discarded()) return root;
  const std::string quoted = QuoteNonFiniteNumbers(text);
  root = Json::parse(quoted, nullptr, false);
  if (!root.is_discarded()) return root;
  ErrorLocator locator;
  Json::sax_parse(quoted, &locator);
  return Invalid(what, " is not valid JSON: ",
                 Printable(locator.message.substr(locator.message.find(' ') + 1, 200)));
}

std::optional<Scalar> ScalarOf(const Json& json) {
  if (json.is_boolean()) return Scalar::FromInt(DType::kBool, json.get<bool>());
  if (json.is_number_unsigned()) return Scalar::FromBits(DType::kU64, json.get<uint64_t>());
  if (json.is_number_integer()) return Scalar::FromInt(DType::kI64, json.get<int64_t>());
  if (json.is_number_float()) return Scalar::FromDouble(DType::kF64, json.get<double>());
  const std::optional<double> special =
      json.is_string() ? NonFiniteNumber(json.get_ref<const std::string&>()) : std::nullopt;
  if (!special) return std::nullopt;
  return Scalar::FromDouble(DType::kF64, *special);
}

// Gives the first part that does not fit the shape, or null.
const Json* Flatten(const Json& json, absl::Span<const int64_t> shape,
                    std::vector<Scalar>& elements) {
  if (shape.empty()) {
    const std::optional<Scalar> scalar = ScalarOf(json);
    if (scalar) elements.push_back(*scalar);
    return scalar ? nullptr : &json;
  }
  if (!json.is_array() || std::cmp_not_equal(json.size(), shape[0])) return &json;
  for (const Json& row : json) {
    if (const Json* misfit = Flatten(row, shape.subspan(1), elements)) return misfit;
  }
  return nullptr;
}

std::string Describe(const Json& json) {
  if (json.is_array()) return "an array of " + Plural(json.size(), "element");
  if (!json.is_object()) return Printable(json.dump().substr(0, 40));
  return json.empty() ? "{}" : "an object with the key " + Quoted(json.begin().key());
}

absl::StatusOr<Value> TensorOf(const Json& json, const ValueSpec& spec, const std::string& what) {
  std::vector<int64_t> shape;
  for (const Json* row = &json; row != nullptr && row->is_array() && shape.size() <= kMaxRank;
       row = row->empty() ? nullptr : &row->front()) {
    shape.push_back(static_cast<int64_t>(row->size()));
  }
  std::vector<Scalar> elements;
  if (const Json* misfit = Flatten(json, shape, elements)) {
    return Invalid(what, " needs a number, or arrays of numbers of equal lengths, where it has ",
                   Describe(*misfit));
  }
  // An empty array cannot show its inner sizes, and one number may stand for a tensor of one.
  if (elements.empty() || shape.empty()) {
    for (size_t axis = shape.size(); axis < spec.axes.size(); ++axis)
      shape.push_back(elements.empty() ? std::max<int64_t>(spec.axes[axis].extent, 0) : 1);
  }
  char* data = nullptr;
  Tensor tensor = AllocateTensor(spec.dtype, shape, &data);
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    const uint64_t bits = elements[i].bits();
    std::vector<std::string> ignored;
    ASSIGN_OR_RETURN(const Tensor converted,
                     ConvertTensor({ToElementType(elements[i].type()),
                                    {},
                                    &bits,
                                    static_cast<size_t>(SizeOf(elements[i].type()))},
                                   spec.dtype, what, ignored));
    ElementAt(converted, 0).Store(data, i);
  }
  return Value(std::move(tensor));
}

// A list or node whose children are being read.
struct Open {
  std::string constructor;
  std::vector<std::pair<const Json*, const ValueSpec*>> sources;
  std::vector<Value> children = {};
  // For a linked list that is written as an array: the constructor that ends it.
  std::string terminator = {};
};

// A tuple, or a type that is a linked list, may be written as an array.
std::optional<Open> OpenArray(const Json& json, const AdtSpec& adt, int self) {
  const std::vector<ConstructorSpec>& constructors = adt.constructors;
  if (constructors.size() == 1 && constructors[0].fields.size() == json.size()) {
    Open open = {constructors[0].name, {}};
    for (size_t i = 0; i < json.size(); ++i)
      open.sources.emplace_back(&json[i], &constructors[0].fields[i]);
    return open;
  }
  if (constructors.size() != 2) return std::nullopt;
  const ConstructorSpec& cell = constructors[constructors[0].fields.empty()];
  const ConstructorSpec& end = constructors[!constructors[0].fields.empty()];
  if (cell.fields.size() != 2 || cell.fields[1].kind != ValueKind::kAdt ||
      cell.fields[1].adt != self || !end.fields.empty())
    return std::nullopt;
  Open open = {.constructor = cell.name, .sources = {}, .terminator = end.name};
  for (const Json& element : json) open.sources.emplace_back(&element, cell.fields.data());
  return open;
}

Value Close(Open open) {
  if (open.terminator.empty())
    return Value::Node(std::move(open.constructor), std::move(open.children));
  Value list = Value::Node(open.terminator);
  for (; !open.children.empty(); open.children.pop_back())
    list = Value::Node(open.constructor, {open.children.back(), list});
  return list;
}

absl::StatusOr<Open> OpenNode(const Json& json, const AdtSpec& adt, const std::string& what) {
  const bool has_fields = json.is_object() && json.size() == 1 && json.front().is_array();
  if (!has_fields && !json.is_string()) {
    return Invalid(what, " needs {\"Constructor\": [fields...]} for its ", Printable(adt.name),
                   ", where it has a JSON ", json.type_name());
  }
  Open open = {has_fields ? json.begin().key() : json.get<std::string>(), {}};
  const auto constructor =
      std::ranges::find(adt.constructors, open.constructor, &ConstructorSpec::name);
  if (constructor == adt.constructors.end())
    return Invalid(what, " has ", Quoted(open.constructor), ", which is no constructor of ",
                   Printable(adt.name));
  const size_t given = has_fields ? json.front().size() : 0;
  if (given != constructor->fields.size()) {
    return Invalid(what, " gives ", Quoted(open.constructor), " ", Plural(given, "field"),
                   ", but it has ", constructor->fields.size());
  }
  for (size_t i = 0; i < given; ++i)
    open.sources.emplace_back(&json.front()[i], &constructor->fields[i]);
  return open;
}

absl::StatusOr<Open> OpenValue(const Json& json, const ValueSpec& spec, const Signature& signature,
                               const std::string& what) {
  if (spec.kind == ValueKind::kAdt) {
    std::optional<Open> array =
        json.is_array() ? OpenArray(json, signature.adts[spec.adt], spec.adt) : std::nullopt;
    return array ? *std::move(array) : OpenNode(json, signature.adts[spec.adt], what);
  }
  Open open;
  if (spec.kind == ValueKind::kOptional) {
    if (!json.is_null()) open.sources.emplace_back(&json, spec.element.data());
    return open;
  }
  if (!json.is_array())
    return Invalid(what, " needs an array for its list, where it has a JSON ", json.type_name());
  for (const Json& element : json) open.sources.emplace_back(&element, spec.element.data());
  return open;
}

absl::StatusOr<Value> ValueOf(const Json& root, const ValueSpec& root_spec,
                              const Signature& signature, const std::string& what) {
  std::vector<Open> path = {{"", {{&root, &root_spec}}}};
  while (true) {
    Open& top = path.back();
    if (top.children.size() == top.sources.size()) {
      if (path.size() == 1) return top.children[0];
      Value value = Close(std::move(top));
      path.pop_back();
      path.back().children.push_back(std::move(value));
    } else if (const auto [json, spec] = top.sources[top.children.size()];
               spec->kind == ValueKind::kTensor) {
      ASSIGN_OR_RETURN(Value tensor, TensorOf(*json, *spec, what));
      top.children.push_back(std::move(tensor));
    } else {
      ASSIGN_OR_RETURN(Open open, OpenValue(*json, *spec, signature, what));
      path.push_back(std::move(open));
    }
  }
}

// A constructor may have the name of an input, and then it is the constructor that is meant.
bool IsNode(const Json& json, const ValueSpec& spec, const Signature& signature) {
  return spec.kind == ValueKind::kAdt && json.size() == 1 &&
         std::ranges::any_of(
             signature.adts[spec.adt].constructors,
             [&](const ConstructorSpec& constructor) { return json.contains(constructor.name); });
}

void AppendTensor(const Tensor& tensor, size_t axis, int64_t& next, std::string& text) {
  if (axis == tensor.shape().size()) {
    const Scalar element = ElementAt(tensor, next++);
    text += std::isfinite(element.ToDouble()) ? element.ToString()
            : std::isnan(element.ToDouble())  ? "\"nan\""
                                              : JsonString(element.ToString());
    return;
  }
  text += '[';
  for (int64_t i = 0; i < tensor.shape()[axis]; ++i) {
    if (i > 0) text += ", ";
    AppendTensor(tensor, axis + 1, next, text);
  }
  text += ']';
}

}  // namespace

std::string JsonString(absl::string_view text) { return Json(Printable(text)).dump(); }

bool IsNonFiniteNumber(absl::string_view word) { return NonFiniteNumber(word).has_value(); }

absl::StatusOr<Value> ParseJsonValue(absl::string_view text, const ValueSpec& spec,
                                     const Signature& signature, const std::string& what,
                                     const std::string& key) {
  ASSIGN_OR_RETURN(const Json root, Parse(text, what));
  const bool is_keyed = root.contains(key) && !IsNode(root, spec, signature);
  return ValueOf(is_keyed ? root[key] : root, spec, signature, what);
}

absl::StatusOr<std::optional<JsonInputs>> ParseJsonInputs(absl::string_view text,
                                                          const Signature& signature,
                                                          const NamedSpec* unnamed,
                                                          const std::string& origin) {
  ASSIGN_OR_RETURN(const Json root, Parse(text, "the input" + origin));
  JsonInputs inputs;
  const auto read = [&](const Json& json, const NamedSpec& input) {
    absl::StatusOr<Value> value =
        ValueOf(json, input.spec, signature, absl::StrCat("input ", Quoted(input.name), origin));
    if (value.ok()) inputs.values.emplace_back(&input, *value);
    return value.status();
  };
  const bool names_inputs = std::ranges::any_of(
      signature.inputs, [&](const NamedSpec& input) { return root.contains(input.name); });
  if (unnamed != nullptr && (!names_inputs || IsNode(root, unnamed->spec, signature))) {
    RETURN_IF_ERROR(read(root, *unnamed));
    return inputs;
  }
  if (!root.is_object()) return std::nullopt;
  for (const auto& member : root.items()) {
    const auto input = std::ranges::find(signature.inputs, member.key(), &NamedSpec::name);
    if (input == signature.inputs.end()) {
      inputs.other_keys.push_back(member.key());
    } else {
      RETURN_IF_ERROR(read(member.value(), *input));
    }
  }
  return inputs;
}

std::string FormatJsonValue(const Value& root) {
  std::string text;
  std::vector<std::pair<const Value*, size_t>> path = {{&root, 0}};
  while (!path.empty()) {
    const Value& value = *path.back().first;
    const size_t next = path.back().second++;
    const bool is_node = !value.constructor().empty();
    if (const Tensor* tensor = value.tensor()) {
      int64_t first = 0;
      AppendTensor(*tensor, 0, first, text);
      path.pop_back();
      continue;
    }
    if (next == 0)
      text += is_node ? absl::StrCat("{", JsonString(value.constructor()), ": [") : "[";
    if (next == value.children().size()) {
      text += is_node ? "]}" : "]";
      path.pop_back();
    } else {
      if (next > 0) text += ", ";
      path.emplace_back(&value.children()[next], 0);
    }
  }
  return text;
}

}  // namespace limber::cli
