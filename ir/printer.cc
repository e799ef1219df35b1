#include "ir/printer.h"

#include <charconv>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "ir/analysis.h"
#include "ir/core/message.h"

namespace limber::ir {
namespace {

constexpr int64_t kMaxPrintedElements = 16;
// Beyond any of a module's, so that no symbol is taken for its own replacement.
constexpr int kFirstPrintedId = 1 << 29;

// The shortest text that reads back as the same element.
std::string ExactText(const Scalar& scalar) {
  if (scalar.type() == DType::kU64) return absl::StrCat(scalar.bits());
  if (!IsFloat(scalar.type())) return absl::StrCat(scalar.ToInt());
  char text[32];
  const double number = scalar.ToDouble();
  return {text, scalar.type() == DType::kF64
                    ? std::to_chars(text, std::end(text), number).ptr
                    : std::to_chars(text, std::end(text), static_cast<float>(number)).ptr};
}

// A label from a model, or a function's name, with all that is not a letter or a digit as '_'.
std::string AsName(std::string label) {
  std::ranges::replace_if(label, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  const bool is_reserved =
      label.size() > 1 && (label[0] == 's' || label[0] == 'i') && absl::ascii_isdigit(label[1]);
  return is_reserved || absl::ascii_isdigit(label[0]) ? "_" + label : label;
}

bool HasPlainEnds(ConcatOp concat) {
  for (int piece = 0; piece < Count(concat.pieces()); ++piece) {
    if (concat.ends()[piece] != concat.start(piece) + concat.pieces()[piece]->dims()[concat.axis()])
      return false;
  }
  return true;
}

class Printer {
 public:
  explicit Printer(const Module& module) : module_(module) {}

  std::string Run() {
    for (const StateSpec& state : module_.signature.states) {
      absl::StrAppend(&text_, "state ", state.input, " from ", state.output);
      if (state.growing_axis) absl::StrAppend(&text_, " grows along ", *state.growing_axis);
      text_ += "\n";
    }
    for (int f = 0; f < Count(module_.functions); ++f) {
      absl::StrAppend(&text_, f == module_.startup ? "startup " : "function ",
                      AsName(module_.functions[f].name));
      PrintBlock(*module_.functions[f].body, "");
      text_ += "\n";
    }
    return std::move(text_);
  }

 private:
  // Symbols are made anew in the order of the text, as the parser makes them, since their numbers
  // decide the order of terms.
  std::string Define(const Dim& symbol, const Dim* trip_count) {
    const Atom& old = symbol.symbol();
    const std::string label = old.label.empty() ? "" : AsName(old.label);
    const int uses = label_uses_[label]++;
    const int id = kFirstPrintedId + Count(symbols_);
    Atom renamed =
        (trip_count ? Dim::Counter(id, Renamed(*trip_count)) : Dim::Symbol(id, old.range)).symbol();
    std::string name = renamed.label = label.empty() ? absl::StrCat("s", uses)
                                       : uses == 0   ? label
                                                     : absl::StrCat(label, ".", uses);
    symbols_[old.id] = Dim(std::make_shared<const Atom>(std::move(renamed)));
    if (trip_count || (old.range.Within(kExtentRange) && kExtentRange.Within(old.range)))
      return name;
    const auto bound = [](int64_t end) {
      return end == INT64_MIN || end == INT64_MAX ? "" : absl::StrCat(end);
    };
    return absl::StrCat(name, " in ", bound(old.range.min), ":", bound(old.range.max));
  }

  Dim Renamed(const Dim& dim) const {
    return dim.Substitute([&](const Atom& symbol) -> std::optional<Dim> {
      const auto found = symbols_.find(symbol.id);
      return found == symbols_.end() ? std::nullopt : std::optional(found->second);
    });
  }

  std::string Name(const Dim& dim) { return Renamed(dim).ToString(); }

  std::string Name(const Type& type) {
    return type.is_object ? "object" : absl::StrCat(NameOf(type.dtype), "[", Join(type.dims), "]");
  }

  std::string Name(const Value* value) {
    const auto constant = value->MadeBy<ConstantOp>();
    if (!constant)
      return absl::StrCat("%", values_.try_emplace(value, Count(values_)).first->second);
    const int64_t count = std::ssize(constant.data()) / SizeOf(value->dtype());
    std::vector<std::string> elements;
    for (int64_t i = 0; count <= kMaxPrintedElements && i < count; ++i)
      elements.push_back(ExactText(constant.At(i)));
    if (count > kMaxPrintedElements)
      elements = {
          absl::StrCat("@", constants_.try_emplace(value, Count(constants_)).first->second)};
    return absl::StrCat(value->rank() == 0 ? NameOf(value->dtype()) : Name(value->type), "{",
                        absl::StrJoin(elements, ", "), "}");
  }

  template <typename T>
  std::string Join(const std::vector<T>& items) {
    return absl::StrJoin(items, ", ", [&](std::string* out, const T& item) { *out += Name(item); });
  }

  static std::string Both(const std::string& values, const std::string& dims) {
    return absl::StrCat(values, values.empty() || dims.empty() ? "" : "; ", dims);
  }

  std::string Uses(const Values& values, const Dims& dims) {
    return absl::StrCat("(", Both(Join(values), Join(dims)), ")");
  }

  // With a trip count, the first symbol is a loop's counter.
  std::string Definition(const Bundle& bundle, const Dim* trip_count = nullptr) {
    std::vector<std::string> symbols;
    for (const Dim& symbol : bundle.dims)
      symbols.push_back(Define(symbol, std::exchange(trip_count, nullptr)));
    const auto typed = [&](std::string* out, const Value* value) {
      absl::StrAppend(out, Name(value), ": ", Name(value->type));
    };
    return Both(absl::StrJoin(bundle.values, ", ", typed), absl::StrJoin(symbols, ", "));
  }

  static std::string Mnemonic(const Op& op) {
    if (const auto map = op.As<MapOp>()) return InfoOf(map.fn()).name;
    if (const auto routine = op.As<RoutineOp>())
      return absl::StrCat("routine.", NameOf(routine.routine()));
    const Attrs& attrs = op.attrs;
    std::string name =
        absl::StrCat(NameOf(op.kind), attrs.fn ? "." : "", attrs.fn ? InfoOf(*attrs.fn).name : "");
    const Attribute attribute = RowOf(op.kind).attribute;
    if (attribute == Attribute::kNone) return name;
    return absl::StrCat(
        name, "<",
        absl::StrJoin(attribute == Attribute::kIndex ? std::vector{attrs.index} : attrs.list, ", "),
        ">");
  }

  // Only the first line of the message, and the dims that fill its blanks.
  void PrintCheck(const Op& check) {
    const std::string line = check.attrs.text.substr(0, check.attrs.text.find('\n'));
    Dims dims = check.dims;
    dims.resize(std::min<size_t>(
        dims.size(),
        RowOf(check.kind).dims.count + std::ranges::count(line, Message::kNextArgument)));
    const std::string text = absl::StrReplaceAll(
        line,
        {{{&Message::kNextArgument, 1}, "{}"}, {{&Message::kOffendingElement, 1}, "{element}"}});
    absl::StrAppend(&text_, NameOf(check.kind), Uses(check.operands, dims), " \"",
                    absl::StrReplaceAll(text, {{"\"", "'"}}), "\"\n");
  }

  void PrintOp(const Op& op, const std::string& indent) {
    text_ += indent;
    if (IsCheck(op.kind)) return PrintCheck(op);
    const std::string results = Definition(op.results);
    const auto concat = op.As<ConcatOp>();
    absl::StrAppend(&text_, results, results.empty() ? "" : " = ", Mnemonic(op),
                    Uses(op.operands, concat && HasPlainEnds(concat) ? Dims() : op.dims));
    const auto loop = op.As<LoopOp>();
    for (const Block* region : op.regions)
      PrintBlock(*region, indent, loop ? &loop.trip_count() : nullptr);
    const std::string& source = module_.sources[op.source];
    absl::StrAppend(&text_, source.empty() ? "" : "  # ", source.substr(0, source.find('\n')),
                    "\n");
  }

  void PrintBlock(const Block& block, const std::string& indent, const Dim* trip_count = nullptr) {
    const std::string params = Definition(block.params, trip_count);
    absl::StrAppend(&text_, params.empty() ? "" : " |" + params + "|", " {\n");
    for (const Op* op : block.ops) PrintOp(*op, indent + "  ");
    absl::StrAppend(&text_, indent, "  yield", Uses(block.yields.values, block.yields.dims), "\n",
                    indent, "}");
  }

  const Module& module_;
  std::string text_;
  absl::flat_hash_map<const Value*, int> values_;
  absl::flat_hash_map<const Value*, int> constants_;
  absl::flat_hash_map<int, Dim> symbols_;
  absl::flat_hash_map<std::string, int> label_uses_;
};

}  // namespace

std::string Print(const Module& module) { return Printer(module).Run(); }

}  // namespace limber::ir
