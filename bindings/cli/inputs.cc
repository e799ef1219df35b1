#include "bindings/cli/inputs.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "bindings/cli/json_values.h"
#include "bindings/cpp/convert.h"
#include "support/file_kind.h"
#include "support/files.h"
#include "support/text.h"

namespace limber::cli {
namespace {

bool IsLiteral(const std::string& source) {
  std::error_code error;
  if (source.empty() || std::filesystem::exists(source, error)) return false;
  const std::string word = absl::AsciiStrToLower(source);
  const bool is_number = source.find_first_not_of("0123456789+-.eE") == std::string::npos;
  return is_number || absl::StrContains("[{\"", source[0]) || word == "true" || word == "false" ||
         word == "null" || IsNonFiniteNumber(word);
}

// A literal or a file. It is read once, since it may be a pipe.
struct Source {
  // For messages.
  std::string name() const { return path.empty() ? "the argument" : Quoted(path); }
  std::string origin() const { return path.empty() ? "" : " in " + Quoted(path); }

  std::string path;  // Empty for a literal.
  Bytes content;
  bool is_json;
};

absl::StatusOr<Source> OpenSource(const std::string& source) {
  if (IsLiteral(source)) {
    const bool is_word = absl::ascii_isalpha(source[0]);
    return Source{"", Bytes::CopyOf(is_word ? absl::AsciiStrToLower(source) : source), true};
  }
  ASSIGN_OR_RETURN(const Bytes file, MapFile(source));
  const bool claims_arrays = absl::EndsWith(source, ".npy") || absl::EndsWith(source, ".npz") ||
                             IsSafetensors(file.view());
  return Source{source, file, !claims_arrays && DescribeMistakenFile(file.view()).empty()};
}

absl::StatusOr<NamedTensors> ParseArrays(const Source& source, OtherEntries* others) {
  const absl::string_view file = source.content.view();
  absl::StatusOr<NamedTensors> arrays = NamedTensors();
  if (IsNpz(file)) {
    arrays = ParseNpz(file, others);
  } else if (IsSafetensors(file)) {
    arrays = ParseSafetensors(file);
  } else if (absl::StatusOr<Tensor> array = ParseNpy(file); array.ok()) {
    arrays->emplace_back("", *std::move(array));
  } else {
    arrays = array.status();
  }
  RETURN_IF_ERROR(Prefixed(source.name() + " ", arrays.status()));
  if (others != nullptr) {
    for (auto& [name, refusal] : *others) refusal = Prefixed(source.name() + " ", refusal);
  }
  return arrays;
}

// A tensor takes one array. A list takes any number, in order, and an optional what its content
// does.
absl::StatusOr<Value> FromArrays(const std::vector<Tensor>& arrays, const ValueSpec& spec,
                                 const std::string& what, std::vector<std::string>& notes) {
  if (spec.kind == ValueKind::kAdt)
    return Invalid(what, " is not a tensor, so it must be given as JSON");
  if (spec.kind == ValueKind::kTensor) {
    if (arrays.size() != 1) return Invalid(what, " takes one array, but is given ", arrays.size());
    return ConvertTensor(arrays[0], spec.dtype, what, notes);
  }
  std::vector<Value> elements;
  for (size_t i = 0; i < (spec.kind == ValueKind::kList ? arrays.size() : 1); ++i) {
    ASSIGN_OR_RETURN(Value element,
                     FromArrays(spec.kind == ValueKind::kList ? std::vector{arrays[i]} : arrays,
                                spec.element[0], what, notes));
    elements.push_back(std::move(element));
  }
  return Value::List(std::move(elements));
}

// Takes the input's own arrays. The elements of a list are NAME.0, NAME.1 and so on.
absl::StatusOr<std::vector<Tensor>> TakeArraysOf(const NamedSpec& input,
                                                 std::map<std::string, Tensor>& arrays,
                                                 const OtherEntries& others, const Source& source) {
  if (others.contains(input.name)) return others.at(input.name);
  std::vector<Tensor> found;
  if (auto entry = arrays.extract(input.name)) found.push_back(entry.mapped());
  if (input.spec.kind == ValueKind::kTensor) return found;
  const auto next = [&] { return absl::StrCat(input.name, ".", found.size()); };
  while (auto entry = arrays.extract(next())) found.push_back(entry.mapped());
  if (others.contains(next())) return others.at(next());
  for (const auto& [name, tensor] : arrays) {
    absl::string_view index = name;
    if (!found.empty() && absl::ConsumePrefix(&index, input.name + ".") &&
        std::ranges::all_of(index, absl::ascii_isdigit))
      return Invalid(source.name(), " has ", Quoted(name), ", but no ", Quoted(next()));
  }
  return found;
}

std::string Cite(const NamedSpec& input) { return "input " + Quoted(input.name); }

absl::StatusOr<Value> ValueOf(const Source& source, const NamedSpec& input,
                              const Signature& signature, std::vector<std::string>& notes) {
  if (source.is_json) {
    return ParseJsonValue(source.content.view(), input.spec, signature,
                          Cite(input) + source.origin(), input.name);
  }
  OtherEntries others;
  ASSIGN_OR_RETURN(const NamedTensors named, ParseArrays(source, &others));
  std::map<std::string, Tensor> by_name(named.begin(), named.end());
  ASSIGN_OR_RETURN(std::vector<Tensor> arrays, TakeArraysOf(input, by_name, others, source));
  if (arrays.empty()) {
    // No entry has the input's name, so all of them are meant.
    if (!others.empty()) return others.begin()->second;
    for (const auto& [name, tensor] : named) arrays.push_back(tensor);
  }
  return FromArrays(arrays, input.spec, Cite(input), notes);
}

class Binder {
 public:
  Binder(const Signature& whole, std::vector<std::string>& notes)
      : whole_(whole),
        signature_(AsCalled(whole)),
        num_positional_(signature_.inputs.size()),
        notes_(notes) {
    std::ranges::move(NamedInputsOf(whole), std::back_inserter(signature_.inputs));
  }

  absl::Status Add(const std::string& argument) {
    // Names and paths may both contain '='.
    const NamedSpec* named = nullptr;
    for (const NamedSpec& input : signature_.inputs) {
      if (absl::StartsWith(argument, input.name + "=") &&
          (!named || input.name.size() > named->name.size()))
        named = &input;
    }
    if (named != nullptr)
      return Bind(*named,
                  ReadValue(argument.substr(named->name.size() + 1), *named, signature_, notes_));
    std::error_code error;
    if (const size_t equals = argument.find('='); equals != std::string::npos &&
                                                  argument[0] != '{' &&
                                                  !std::filesystem::exists(argument, error)) {
      RETURN_IF_ERROR(CheckIsNoWeight(whole_, argument.substr(0, equals)));
      return Invalid("the model has no input ", Quoted(argument.substr(0, equals)), ListInputs());
    }
    ASSIGN_OR_RETURN(const Source source, OpenSource(argument));
    if (source.is_json) return AddJson(source);
    const bool has_names =
        absl::EndsWith(argument, ".npz") ||
        (!IsNpy(source.content.view()) && (num_positional_ > 1 || NamesAnInitializer(source)));
    if (const NamedSpec* input = OnlyInputLeft(); input && !has_names)
      return Bind(*input, ValueOf(source, *input, signature_, notes_));
    return AddArchive(source);
  }

  absl::StatusOr<Inputs> Finish() {
    Inputs inputs;
    for (const NamedSpec& input : absl::MakeConstSpan(signature_.inputs).subspan(num_positional_)) {
      if (bound_.contains(&input)) inputs.overrides.emplace(input.name, bound_.at(&input));
    }
    for (const NamedSpec& input : positional()) {
      if (input.spec.kind == ValueKind::kOptional) bound_.try_emplace(&input, Value::List({}));
      if (!bound_.contains(&input)) {
        return Invalid(Cite(input), " is missing",
                       unused_.empty()
                           ? ""
                           : ", and the model has no input named " + absl::StrJoin(unused_, " or "),
                       ListInputs());
      }
      inputs.positional.push_back(bound_.at(&input));
    }
    if (!unused_.empty())
      notes_.push_back("the model has no input named " + absl::StrJoin(unused_, " or "));
    return inputs;
  }

 private:
  absl::Span<const NamedSpec> positional() const {
    return {signature_.inputs.data(), num_positional_};
  }

  // Whether an archive has an entry for a default or a weight.
  bool NamesAnInitializer(const Source& source) const {
    if (whole_.defaults.empty() && whole_.weights.empty()) return false;
    const std::vector<NamedSpec> named = NamedInputsOf(whole_);
    OtherEntries others;
    const auto is_initializer = [&](const auto& entry) {
      return std::ranges::count(named, entry.first, &NamedSpec::name) > 0 ||
             std::ranges::count(whole_.weights, entry.first) > 0;
    };
    return std::ranges::any_of(ParseArrays(source, &others).value_or(NamedTensors()),
                               is_initializer);
  }

  absl::Status NoteUnused(const std::string& name) {
    unused_.push_back(Quoted(name));
    return CheckIsNoWeight(whole_, name);
  }

  std::string ListInputs() const {
    std::string text;
    for (size_t i = 0; i < signature_.inputs.size(); ++i) {
      const auto& [name, spec] = signature_.inputs[i];
      absl::StrAppend(&text, i < num_positional_ ? "\n  it takes " : "\n  it may take ",
                      Quoted(name), ": ", ToString(spec, signature_));
    }
    return text;
  }

  absl::Status Bind(const NamedSpec& input, absl::StatusOr<Value> value) {
    RETURN_IF_ERROR(value.status());
    bound_.insert_or_assign(&input, *std::move(value));
    return absl::OkStatus();
  }

  // The one that a source without a name can mean, or null.
  const NamedSpec* OnlyInputLeft() const {
    if (num_positional_ == 1) return signature_.inputs.data();
    const auto is_left = [&](const NamedSpec& input) { return !bound_.contains(&input); };
    if (std::ranges::count_if(positional(), is_left) != 1) return nullptr;
    return &*std::ranges::find_if(signature_.inputs, is_left);
  }

  absl::Status RefuseUnnamed(const Source& source) const {
    return Invalid(source.name(),
                   " does not say which input it is for\n  hint: write --input NAME=FILE",
                   ListInputs());
  }

  absl::Status AddJson(const Source& source) {
    ASSIGN_OR_RETURN(
        const std::optional<JsonInputs> inputs,
        ParseJsonInputs(source.content.view(), signature_, OnlyInputLeft(), source.origin()));
    if (!inputs) return RefuseUnnamed(source);
    for (const auto& [input, value] : inputs->values) bound_.insert_or_assign(input, value);
    for (const std::string& key : inputs->other_keys) RETURN_IF_ERROR(NoteUnused(key));
    return absl::OkStatus();
  }

  absl::Status AddArchive(const Source& source) {
    OtherEntries others;
    ASSIGN_OR_RETURN(const NamedTensors arrays, ParseArrays(source, &others));
    std::map<std::string, Tensor> rest(arrays.begin(), arrays.end());
    if (rest.contains("")) return RefuseUnnamed(source);
    for (const NamedSpec& input : signature_.inputs) {
      ASSIGN_OR_RETURN(const std::vector<Tensor> found, TakeArraysOf(input, rest, others, source));
      if (!found.empty())
        RETURN_IF_ERROR(Bind(input, FromArrays(found, input.spec, Cite(input), notes_)));
    }
    for (const auto& [name, tensor] : rest) RETURN_IF_ERROR(NoteUnused(name));
    for (const auto& [name, refusal] : others) RETURN_IF_ERROR(NoteUnused(name));
    return absl::OkStatus();
  }

  const Signature& whole_;
  Signature signature_;  // As it is called, and then the inputs that have defaults.
  const size_t num_positional_;
  std::vector<std::string>& notes_;
  std::map<const NamedSpec*, Value> bound_;
  std::vector<std::string> unused_;
};

}  // namespace

absl::StatusOr<NamedTensors> ReadArrays(const std::string& path, OtherEntries* others) {
  ASSIGN_OR_RETURN(const Bytes file, MapFile(path));
  return ParseArrays({path, file, false}, others);
}

absl::StatusOr<Value> ReadValue(const std::string& source, const NamedSpec& input,
                                const Signature& signature, std::vector<std::string>& notes) {
  ASSIGN_OR_RETURN(const Source opened, OpenSource(source));
  return ValueOf(opened, input, signature, notes);
}

absl::StatusOr<Inputs> BindInputs(const std::vector<std::string>& arguments,
                                  const Signature& signature, std::vector<std::string>& notes) {
  Binder binder(signature, notes);
  for (const std::string& argument : arguments) RETURN_IF_ERROR(binder.Add(argument));
  return binder.Finish();
}

}  // namespace limber::cli
