#include "ir/parser.h"

#include <random>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "ir/core/message.h"
#include "ir/scanner.h"
#include "ir/verifier.h"
#include "support/text.h"

namespace limber::ir {
namespace {

constexpr int64_t kMaxConstantElements = 1 << 24;
constexpr int kMaxDepth = 256;

// The number of a name such as "s12".
std::optional<int> NumberAfter(absl::string_view letter, absl::string_view name) {
  int number = 0;
  return absl::ConsumePrefix(&name, letter) && absl::SimpleAtoi(name, &number)
             ? std::optional(number)
             : std::nullopt;
}

template <typename Enum, typename Row, size_t kCount>
std::optional<Enum> FindRow(const Row (&rows)[kCount], absl::string_view name) {
  const Row* found = std::ranges::find_if(rows, [&](const Row& row) { return name == row.name; });
  return found == std::end(rows) ? std::nullopt : std::optional(static_cast<Enum>(found - rows));
}

class Parser {
 public:
  explicit Parser(absl::string_view text) : in_(text) {}

  absl::StatusOr<Module> Run() && {
    while (in_.Eat("state")) ParseState();
    do {
      if (in_.Eat("startup")) {
        module_.startup = Count(module_.functions);
      } else {
        in_.Expect("function");
      }
      module_.functions.push_back({std::string(in_.Word()), ParseBlock(nullptr)});
    } while (!in_.at_end());
    RETURN_IF_ERROR(in_.status());
    if (const absl::Status status = Verify(module_); !status.ok()) return Invalid(status.message());
    return std::move(module_);
  }

 private:
  void ParseState() {
    StateSpec& state = module_.signature.states.emplace_back();
    state.input = SmallInteger();
    in_.Expect("from");
    state.output = SmallInteger();
    if (!in_.Eat("grows")) return;
    in_.Expect("along");
    state.growing_axis = SmallInteger();
  }

  int SmallInteger() { return static_cast<int>(in_.Integer()); }

  template <typename ParseItem>
  void ParseList(char closer, ParseItem parse_item) {
    if (in_.Eat(closer)) return;
    do parse_item();
    while (in_.Eat(',') || in_.Eat(';'));
    in_.Expect(closer);
  }

  Dim ParseSum() {
    if (++depth_ > kMaxDepth) in_.Fail("a dim is nested too deeply");
    Dim sum = in_.Eat('-') ? -ParseProduct() : ParseProduct();
    while (in_.next() == '+' || in_.next() == '-')
      sum = in_.Eat('+') ? sum + ParseProduct() : (in_.Eat('-'), sum - ParseProduct());
    --depth_;
    return sum;
  }

  Dim ParseProduct() {
    Dim product = ParseFactor();
    while (in_.Eat('*')) product = product * ParseFactor();
    return product;
  }

  Dim ParseFactor() {
    if (absl::ascii_isdigit(in_.next())) return in_.Integer();
    const bool is_call = in_.AfterWord() == '(';
    const absl::string_view name = in_.Word();
    if (is_call) return ParseCall(name);
    if (const std::optional<int> axis = NumberAfter("i", name); axis && *axis < kMaxRank)
      return ViewIndex(*axis);
    if (const auto found = symbols_.find(name); found != symbols_.end()) return found->second;
    in_.Fail(absl::StrCat(Quoted(name), " is not defined"));
    return 0;
  }

  Dim ParseCall(absl::string_view name) {
    Dims operands;
    in_.Expect('(');
    ParseList(')', [&] { operands.push_back(ParseSum()); });
    const std::optional<AtomKind> kind = FindRow<AtomKind>(kAtomRows, name);
    if (kind && (kind == AtomKind::kBroadcast ||
                 kAtomRows[static_cast<int>(*kind)].arity == Count(operands)))
      return Apply(*kind, operands);
    in_.Fail(absl::StrCat("no function ", Quoted(name), " takes ", Plural(operands.size(), "dim")));
    return 0;
  }

  Type ParseType() {
    if (in_.Eat("object")) return Type::Object();
    const std::optional<DType> dtype = DTypeNamed(in_.Word());
    if (!dtype) in_.Fail("a type is missing");
    Type type = {dtype.value_or(DType::kBool)};
    if (in_.Eat('[')) ParseList(']', [&] { type.dims.push_back(ParseSum()); });
    return type;
  }

  Scalar ParseElement(DType type) {
    if (!IsFloat(type)) return Scalar::FromInt(type, in_.Integer());
    double number = 0;
    if (!absl::SimpleAtod(in_.Until(",}"), &number)) in_.Fail("a number is missing");
    return Scalar::FromDouble(type, number);
  }

  // Constants that are written alike are one value.
  Value* ParseConstant() {
    const Type type = ParseType();
    const int64_t count = StaticElementCount(type).value_or(INT64_MAX);
    if (count > kMaxConstantElements)
      in_.Fail("a constant has too many elements, or no fixed number");
    in_.Expect('{');
    if (in_.at_end()) return nullptr;
    char* data = nullptr;
    const Bytes bytes = Bytes::Allocate(count * SizeOf(type.dtype), &data);
    if (in_.Eat('@')) {
      std::minstd_rand random(SmallInteger() + 1);
      const double scale = IsFloat(type.dtype) ? 1.0 / 64 : 1;
      for (int64_t i = 0; i < count; ++i)
        Scalar::FromDouble(type.dtype, (static_cast<double>(random() % 65) - 32) * scale)
            .Store(data, i);
    } else {
      for (int64_t i = 0; i < count && (i == 0 || (in_.Expect(','), !in_.at_end())); ++i)
        ParseElement(type.dtype).Store(data, i);
    }
    in_.Expect('}');
    Value*& constant = constants_[absl::StrCat(type.ToString(), bytes.view())];
    if (constant == nullptr)
      constant = module_.NewOp(ConstantOp::Make(bytes), {{module_.NewValue(type)}}, 0)->result();
    return constant;
  }

  Bundle ParseUses() {
    Bundle uses;
    in_.Expect('(');
    ParseList(')', [&] {
      if (in_.Eat('%')) {
        const absl::string_view name = in_.Word();
        if (uses.values.emplace_back(values_[name]) == nullptr)
          in_.Fail(absl::StrCat("%", name, " is not defined"));
      } else if (in_.AfterWord() == '[' || in_.AfterWord() == '{') {
        uses.values.push_back(ParseConstant());
      } else {
        uses.dims.push_back(ParseSum());
      }
    });
    return uses;
  }

  Dim ParseSymbol(const Dim* trip_count) {
    const absl::string_view name = in_.Word();
    Range range = kExtentRange;
    if (in_.Eat("in")) {
      range.min = in_.next() == ':' ? INT64_MIN : in_.Integer();
      in_.Expect(':');
      range.max = in_.next() == '-' || absl::ascii_isdigit(in_.next()) ? in_.Integer() : INT64_MAX;
    }
    const std::string label(NumberAfter("s", name) ? "" : name.substr(0, name.find('.')));
    return symbols_[name] =
               trip_count ? module_.NewCounter(*trip_count) : module_.NewSymbol(range, label);
  }

  // The values' types may use the symbols that follow them, so those are read first.
  Bundle ParseDefinitions(char closer, const Dim* trip_count) {
    Bundle defined;
    Scanner at_values = in_;
    if (in_.next() == '%') in_.Until(std::string{';', closer});
    in_.Eat(';');
    ParseList(closer,
              [&] { defined.dims.push_back(ParseSymbol(std::exchange(trip_count, nullptr))); });
    std::swap(in_, at_values);
    while (in_.Eat('%')) {
      const absl::string_view name = in_.Word();
      in_.Expect(':');
      values_[name] = defined.values.emplace_back(module_.NewValue(ParseType()));
      in_.Eat(',');
    }
    if (in_.status().ok()) in_ = at_values;
    return defined;
  }

  void ParseMnemonic(Op& op) {
    const absl::string_view word = in_.Word();
    const absl::string_view name = word.substr(0, word.find('.'));
    const absl::string_view detail = word.substr(std::min(name.size() + 1, word.size()));
    op.attrs.fn = FindRow<ScalarFn>(kScalarFns, word);
    const std::optional<OpKind> kind = op.attrs.fn ? OpKind::kMap : FindRow<OpKind>(kOpRows, name);
    const std::optional<Routine> routine = FindRow<Routine>(kRoutines, detail);
    if (!op.attrs.fn) op.attrs.fn = FindRow<ScalarFn>(kScalarFns, detail);
    if (!kind || kind == OpKind::kConstant ||
        (kind == OpKind::kRoutine ? !routine : !detail.empty() && !op.attrs.fn))
      return in_.Fail(absl::StrCat("there is no op ", Quoted(word)));
    op.kind = *kind;
    if (routine) op.attrs.index = static_cast<int>(*routine);
    const Attribute attribute = RowOf(op.kind).attribute;
    if (attribute == Attribute::kNone) return;
    in_.Expect('<');
    ParseList('>', [&] {
      (attribute == Attribute::kIndex ? op.attrs.index : op.attrs.list.emplace_back()) =
          SmallInteger();
    });
  }

  static void AddPlainEnds(ConcatOp concat) {
    for (const Value* piece : concat.pieces()) {
      if (concat.axis() < 0 || concat.axis() >= piece->rank()) return;
      concat->dims.push_back(concat.start(Count(concat.ends())) + piece->dims()[concat.axis()]);
    }
  }

  Op* ParseOp() {
    Op op;
    if (in_.AfterWord() != '(' && in_.AfterWord() != '<')
      op.results = ParseDefinitions('=', nullptr);
    ParseMnemonic(op);
    Bundle uses = ParseUses();
    op.operands = std::move(uses.values);
    op.dims = std::move(uses.dims);
    if (in_.at_end()) return nullptr;
    if (op.kind == OpKind::kConcat && op.dims.empty()) AddPlainEnds(ConcatOp(op));
    if (IsCheck(op.kind)) {
      op.attrs.text = absl::StrReplaceAll(
          in_.QuotedText(),
          {{"{}", {&Message::kNextArgument, 1}}, {"{element}", {&Message::kOffendingElement, 1}}});
    }
    const bool has_counter = op.kind == OpKind::kLoop && !op.dims.empty();
    for (int r = 0; r < RowOf(op.kind).regions; ++r)
      op.regions.push_back(ParseBlock(has_counter ? &LoopOp(op).trip_count() : nullptr));
    return module_.NewOp(std::move(op));
  }

  Block* ParseBlock(const Dim* trip_count) {
    if (++depth_ > kMaxDepth) in_.Fail("blocks are nested too deeply");
    Block* block = module_.NewBlock();
    if (in_.Eat('|')) block->params = ParseDefinitions('|', trip_count);
    in_.Expect('{');
    while (!in_.at_end() && !in_.Eat("yield")) block->ops.push_back(ParseOp());
    block->yields = ParseUses();
    in_.Expect('}');
    --depth_;
    return block;
  }

  Scanner in_;
  Module module_;
  int depth_ = 0;
  absl::flat_hash_map<std::string, Value*> values_;
  absl::flat_hash_map<std::string, Value*> constants_;
  absl::flat_hash_map<std::string, Dim> symbols_;
};

}  // namespace

absl::StatusOr<Module> Parse(absl::string_view text) { return Parser(text).Run(); }

}  // namespace limber::ir
