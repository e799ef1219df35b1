// Recursive descent. Chains of bindings are read in a loop, so only real nesting uses the stack.

#include <algorithm>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "compiler/relay/ast.h"
#include "compiler/relay/metadata.h"
#include "compiler/relay/patterns.h"
#include "compiler/relay/prelude.h"
#include "compiler/relay/scanner.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/file_kind.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::relay {
namespace {

using Kind = Expr::Kind;

constexpr int kMaxSyntaxDepth = 400;
// Beyond one for each byte of the text, for nodes that are read more than once.
constexpr size_t kSpareExpressions = 100'000;

struct Infix {
  const char* token;
  const char* op;
  int precedence;
};
constexpr Infix kInfixes[] = {{"==", "equal", 1},      {"!=", "not_equal", 1},
                              {"<=", "less_equal", 2}, {">=", "greater_equal", 2},
                              {"<", "less", 2},        {">", "greater", 2},
                              {"+", "add", 3},         {"-", "subtract", 3},
                              {"*", "multiply", 4},    {"/", "divide", 4}};

class Parser {
 public:
  Parser(Program& program, const Source& source) : program_(program), in_(source) {}

  absl::Status Run() {
    if (in_.Accept("#[version")) {
      in_.Expect("=");
      const Location at = in_.here();
      if (in_.String() != "0.0.5") in_.Fail(at, "expected the version \"0.0.5\"");
      in_.Expect("]");
    }
    for (bool is_first = true; !in_.rest().empty() && !in_.Peek("#[metadata]"); is_first = false) {
      if (in_.Accept("def")) {
        ParseGlobal();
      } else if (in_.Accept("extern") || in_.Peek("type")) {
        ParseAdt();
      } else if (is_first) {
        ParseBareExpression();
      } else {
        in_.Expected("'def' or 'type'");
      }
    }
    RETURN_IF_ERROR(in_.status());
    if (in_.Accept("#[metadata]")) {
      absl::StatusOr<Metadata> metadata = ReadMetadata(in_.rest());
      if (!metadata.ok()) return in_.here().Error(metadata.status().message());
      program_.metadata = *std::move(metadata);
    }
    return absl::OkStatus();
  }

 private:
  struct OpenBlock {
    Expr block;
    bool is_operand;  // Stray nodes then go to a block around it, unless it has bindings.
    absl::flat_hash_map<std::string, Variable> repeated = {};  // The stray nodes that it holds.
    std::vector<std::string> wanted = {};                      // Those that it is about to.
  };

  // Counts nesting until the result is destroyed.
  [[nodiscard]] auto Descend() {
    const int outer = depth_;
    Deepen();
    return absl::Cleanup([this, outer] { depth_ = outer; });
  }
  void Deepen() {
    if (++depth_ > kMaxSyntaxDepth)
      in_.Fail(in_.here(), absl::StrCat("expressions are nested more than ", kMaxSyntaxDepth,
                                        " deep; name some parts with let"));
  }

  // Items up to `close`, between commas. Says whether one follows the last.
  bool ParseList(absl::string_view close, absl::FunctionRef<void()> item) {
    bool has_comma = true;
    while (has_comma && !in_.Peek(close) && in_.status().ok()) {
      item();
      has_comma = in_.Accept(",");
    }
    if (!in_.Accept(close)) in_.Expected(absl::StrCat("',' or '", close, "'"));
    return has_comma;
  }

  std::string ParseName(absl::string_view what) {
    std::string name = in_.Word();
    if (name.empty()) in_.Expected(what);
    return name;
  }

  std::vector<std::string> ParseTypeParameters() {
    std::vector<std::string> names;
    if (in_.Accept("[")) ParseList("]", [&] { names.push_back(ParseName("a type parameter")); });
    return names;
  }

  template <typename T>
  void Declare(std::map<std::string, const T*>& table, const std::string& name, const T* entry,
               const Location& at) {
    if (!table.emplace(name, entry).second && !at.source->is_prelude)
      in_.Fail(at, absl::StrCat(Quoted(name), " is defined twice"));
  }

  // Types.

  DType ParseElementType() {
    const Location at = in_.here();
    const std::optional<DType> type = DTypeNamed(in_.Word());
    if (!type) in_.Fail(at, "expected an element type such as float32");
    return type.value_or(DType::kF32);
  }

  AxisSpec ParseAxis() {
    if (const std::optional<int> extent = in_.Index()) {
      std::ignore = in_.Accept("i64") || in_.Accept("i32");
      return {*extent};
    }
    if (in_.Accept("?") || (in_.Peek("meta") && ParseMetaReference())) return {};
    return {-1, ParseName("a size, '?' or a name")};
  }

  TypeExpr ParseType() {
    const auto nesting = Descend();
    TypeExpr type = {.location = in_.here()};
    const auto argument = [&] { type.arguments.push_back(ParseType()); };
    if (in_.Accept("_")) return type;
    if (in_.Peek("ref")) RefuseReferences();
    if (in_.Accept("Tensor")) {
      type.kind = TypeExpr::Kind::kTensor;
      for (const char* token : {"[", "("}) in_.Expect(token);
      ParseList(")", [&] { type.tensor.axes.push_back(ParseAxis()); });
      if (type.tensor.axes.size() > kMaxRank)
        in_.Fail(type.location, absl::StrCat("the rank is over the limit of ", kMaxRank));
      in_.Expect(",");
      type.tensor.dtype = ParseElementType();
      in_.Expect("]");
    } else if (in_.Accept("(")) {
      type.kind = TypeExpr::Kind::kTuple;
      ParseList(")", argument);
    } else if (in_.Accept("fn")) {
      type.kind = TypeExpr::Kind::kFunction;
      ParseTypeParameters();
      in_.Expect("(");
      ParseList(")", argument);
      in_.Expect("->");
      argument();
    } else {
      type.name = ParseName("a type");
      const std::optional<DType> dtype = DTypeNamed(type.name);
      type.kind = dtype ? TypeExpr::Kind::kTensor : TypeExpr::Kind::kNamed;
      type.tensor.dtype = dtype.value_or(DType::kF32);
      if (!dtype && in_.Accept("[")) ParseList("]", argument);
    }
    return type;
  }

  void ParseAdt() {
    in_.Expect("type");
    const Location at = in_.here();
    Adt& adt =
        program_.adts.emplace_back(Adt{ParseName("the type's name"), ParseTypeParameters(), {}});
    Declare(program_.types, adt.name, &std::as_const(adt), at);
    if (!in_.Accept("{")) return;
    ParseList("}", [&] {
      const Location name_at = in_.here();
      Constructor& constructor = adt.constructors.emplace_back(
          Constructor{ParseName("a constructor"), &adt, Count(adt.constructors), {}});
      Declare(program_.constructors, constructor.name, &std::as_const(constructor), name_at);
      if (in_.Accept("(")) ParseList(")", [&] { constructor.fields.push_back(ParseType()); });
    });
  }

  // Variables.

  // Forgets the names that are bound until the result is destroyed.
  [[nodiscard]] auto OpenScope() {
    return absl::Cleanup([this, outer = bound_.size()] {
      for (; bound_.size() > outer; bound_.pop_back()) names_[bound_.back()].pop_back();
    });
  }

  Binder ParseBinder() {
    Binder binder = {program_.num_variables++, std::string(in_.PeekDeclaredName()), {}, in_.here()};
    if (binder.name != in_.PeekLongName()) odd_lengths_.insert(binder.name.size());
    if (!in_.Peek("%") || binder.name.size() < 2) in_.Expected("a variable such as %x");
    in_.Advance(binder.name.size());
    if (in_.Accept("{")) ParseList("}", [&] { ParseAttribute(); });
    if (in_.Accept(":")) binder.type = ParseType();
    return binder;
  }

  void Bind(const Binder& binder) {
    names_[binder.name].push_back(binder.variable);
    bound_.push_back(binder.name);
  }

  void Capture(Variable variable) {
    for (auto open = functions_.rbegin();
         open != functions_.rend() && variable < open->first_variable; ++open) {
      Function& function = *open->function;
      if (variable == function.self) return;
      if (std::ranges::count(function.captures, variable) == 0)
        function.captures.push_back(variable);
    }
  }

  // `name` is the text that comes next. Null if no such variable is in scope.
  const Expr* AcceptVariable(absl::string_view name) {
    const Location at = in_.here();
    const auto found = names_.find(name);
    if (found == names_.end() || found->second.empty()) return nullptr;
    in_.Advance(name.size());
    Capture(found->second.back());
    return Add({.kind = Kind::kVariable, .location = at, .index = found->second.back()});
  }

  // "%i.1" may be a name or a projection, so this takes the longest name in scope.
  const Expr* ParseVariable() {
    const Location at = in_.here();
    for (const size_t length : odd_lengths_) {
      if (length <= in_.PeekLongName().size()) break;
      if (const Expr* variable = AcceptVariable(in_.rest().substr(0, length))) return variable;
    }
    for (absl::string_view name = in_.PeekLongName();;
         name = name.substr(0, name.find_last_of(".:-"))) {
      if (const Expr* variable = AcceptVariable(name)) return variable;
      if (IsNodeName(name) && NodeDefinitions().contains(name)) {
        in_.Advance(name.size());
        return UseStrayNode(std::string(name), at);
      }
      if (name.find_last_of(".:-") != absl::string_view::npos) continue;
      in_.Fail(at, absl::StrCat(Quoted(in_.PeekLongName()), " is not defined here"));
      return Add({Kind::kTuple, at});
    }
  }

  // Numbered nodes. One is no variable but part of a DAG, and the printer defines it in the block
  // where it first meets it. It may be used outside that block, and earlier in the text. Such a
  // stray use reads the definition again, as a binding of the block that is open.

  static bool IsNodeName(absl::string_view name) {
    return name.size() > 1 && std::ranges::all_of(name.substr(1), absl::ascii_isdigit);
  }

  // Where the value of each starts. As in TVM, the first definition wins.
  const absl::flat_hash_map<std::string, Location>& NodeDefinitions() {
    if (definitions_) return *definitions_;
    definitions_.emplace();
    for (Scanner text(*in_.here().source); !text.rest().empty() && !text.Peek("#[metadata]");) {
      const std::string name(text.Peek("%") ? text.PeekLongName() : "");
      text.Advance(std::max<size_t>(name.size(), 1));
      if (IsNodeName(name) && !text.Peek("==") && !text.Peek("=>") && text.Accept("="))
        definitions_->try_emplace(name, text.here());
    }
    return *definitions_;
  }

  std::optional<Variable> FindRepeatedNode(const std::string& name) const {
    for (const OpenBlock* open : blocks_) {
      if (const auto found = open->repeated.find(name); found != open->repeated.end())
        return found->second;
    }
    return std::nullopt;
  }

  const Expr* UseStrayNode(const std::string& name, const Location& at) {
    const auto holder = std::ranges::find_if(blocks_.rbegin(), blocks_.rend(), [](OpenBlock* open) {
      return !open->is_operand || !open->block.binders.empty();
    });
    if (holder == blocks_.rend()) {
      in_.Fail(at, absl::StrCat(Quoted(name), " is not defined here"));
    } else if (!FindRepeatedNode(name)) {
      OpenBlock& open = **holder;
      open.wanted.push_back(name);
      if (open.wanted.size() == 1) RepeatWantedNodes(open);
    }
    const std::optional<Variable> variable = FindRepeatedNode(name);
    if (!variable) return Add({Kind::kTuple, at});  // It is wanted, and this reading is dropped.
    Capture(*variable);
    return Add({.kind = Kind::kVariable, .location = at, .index = *variable});
  }

  // A definition that turns out to want others is read again after them, so that a long chain
  // needs no stack.
  void RepeatWantedNodes(OpenBlock& open) {
    const Location resume = in_.here();
    absl::flat_hash_map<std::string, int> readings;
    while (!open.wanted.empty() && in_.status().ok()) {
      const std::string name = open.wanted.back();
      const size_t count = open.wanted.size();
      if (!open.repeated.contains(name)) {
        const Location at = NodeDefinitions().at(name);
        if (++readings[name] > 2)
          in_.Fail(at, absl::StrCat(Quoted(name), " is defined in terms of itself"));
        if (program_.expressions.size() > kSpareExpressions + at.source->text.size())
          in_.Fail(at, "too many nodes are used outside the blocks that define them");
        in_.Rewind(at);
        const Expr* value = ParseExpression();
        if (open.wanted.size() > count) continue;
        open.repeated[name] = program_.num_variables;
        open.block.binders.push_back({program_.num_variables++, name, {}, at});
        open.block.children.push_back(value);
      }
      open.wanted.pop_back();
    }
    in_.Rewind(resume);
  }

  // Functions.

  Function& BeginFunction(std::string name, const Location& at) {
    Function& function =
        program_.functions.emplace_back(Function{Count(program_.functions), std::move(name), at});
    functions_.push_back({&function, program_.num_variables});
    return function;
  }

  const Function* ParseFunction(std::string name, const Location& at, Variable self = -1) {
    const auto scope = OpenScope();
    Function& function = BeginFunction(std::move(name), at);
    function.self = self;
    function.type_parameters = ParseTypeParameters();
    in_.Expect("(");
    ParseList(")", [&] {
      if (!IsAtAttribute()) return Bind(function.parameters.emplace_back(ParseBinder()));
      ParseAttribute();
    });
    if (in_.Accept("->")) function.result = ParseType();
    function.body = ParseBraces();
    functions_.pop_back();
    return &function;
  }

  void ParseGlobal() {
    const Location at = in_.here();
    const std::string name(in_.PeekLongName());
    if (!in_.Peek("@") || name.size() < 2) in_.Expected("a name such as @main");
    in_.Advance(name.size());
    Declare(program_.globals, name, ParseFunction(name, at), at);
  }

  void ParseBareExpression() {
    bare_main_ = &BeginFunction("@main", in_.here());
    bare_main_->body = ParseBody();
    program_.globals["@main"] = std::exchange(bare_main_, nullptr);
    functions_.pop_back();
  }

  // Attributes.

  bool IsAtAttribute() {
    const Location start = in_.here();
    const bool found = !in_.Word(true).empty() && in_.Peek("=") && !in_.Peek("==");
    in_.Rewind(start);
    return found;
  }

  // Says whether there is a value.
  bool ParseAttributeValue(Attribute& attribute) {
    const auto nesting = Descend();
    if (in_.Accept("None") || in_.Accept("nullptr")) return false;
    if (in_.Accept("?")) {
      attribute.numbers.push_back(Scalar::FromInt(DType::kI64, -1));
    } else if (const std::optional<Scanner::Literal> number = in_.Number()) {
      // Attributes are doubles, though they are printed with float32's suffix.
      attribute.numbers.push_back(IsFloat(number->value.type())
                                      ? Scalar::FromDouble(DType::kF64, number->written)
                                      : number->value);
    } else if (const std::optional<std::string> text = in_.String()) {
      attribute.text = *text;
    } else if (const bool is_list = in_.Accept("["); is_list || in_.Accept("(")) {
      attribute.is_list |= is_list;
      ParseList(is_list ? "]" : ")", [&] {
        if (!ParseAttributeValue(attribute)) attribute.text = "None";
      });
    } else if (IsAtAttribute()) {
      ParseAttribute();
    } else {
      // Such as a device, or what duplicates an argument.
      const Expr* expr = ParseCalls();
      attribute.text = expr->name.empty() ? "an expression" : expr->name;
    }
    return true;
  }

  std::pair<std::string, std::optional<Attribute>> ParseAttribute() {
    std::string name = in_.Word(true);
    in_.Expect("=");
    Attribute attribute;
    return {std::move(name),
            ParseAttributeValue(attribute) ? std::optional(attribute) : std::nullopt};
  }

  // Expressions.

  const Expr* Add(Expr expr) { return &program_.expressions.emplace_back(std::move(expr)); }

  void RefuseReferences() {
    in_.Fail(in_.here(),
             "mutable references are not supported; pass the state as an argument and return the "
             "new one");
  }

  const Expr* ParseMetaReference() {
    Expr expr = {Kind::kConstant, in_.here()};
    for (const char* token : {"meta", "["}) in_.Expect(token);
    expr.name = in_.Word(true);
    for (const char* token : {"]", "["}) in_.Expect(token);
    const std::optional<int> index = in_.Index();
    if (!index) in_.Expected("an index");
    expr.index = index.value_or(0);
    in_.Expect("]");
    return Add(std::move(expr));
  }

  const Expr* ParseBraces() {
    in_.Expect("{");
    const Expr* body = ParseBody();
    in_.Expect("}");
    return body;
  }

  bool IsAtNodeBinding() {
    const Location start = in_.here();
    const bool found = in_.Accept("%") && in_.Index() && in_.Peek("=") && !in_.Peek("==");
    in_.Rewind(start);
    return found;
  }

  void ParseBinding(Expr& block, bool is_node) {
    const Binder binder = ParseBinder();
    in_.Expect("=");
    const Location at = in_.here();
    if (!is_node && in_.Accept("fn")) {
      Bind(binder);
      block.children.push_back(Add({.kind = Kind::kFunction,
                                    .location = at,
                                    .function = ParseFunction(binder.name, at, binder.variable)}));
    } else {
      block.children.push_back(ParseExpression());
      Bind(binder);
    }
    block.binders.push_back(binder);
    in_.Expect(";");
  }

  const Expr* ParseOperand() { return ParseBody(/*is_operand=*/true); }

  const Expr* ParseBody(bool is_operand = false) {
    const auto scope = OpenScope();
    OpenBlock open = {{Kind::kBlock, in_.here()}, is_operand};
    blocks_.push_back(&open);
    const absl::Cleanup close = [this] { blocks_.pop_back(); };
    Expr& block = open.block;
    while (true) {
      if (const bool is_node = IsAtNodeBinding(); is_node || in_.Accept("let")) {
        ParseBinding(block, is_node);
      } else if (bare_main_ != nullptr && functions_.size() == 1 && in_.Accept("free_var")) {
        Bind(bare_main_->parameters.emplace_back(ParseBinder()));
        in_.Expect(";");
      } else {
        block.children.push_back(ParseExpression());
        if (!in_.Accept(";"))
          return block.binders.empty() ? block.children[0] : Add(std::move(block));
        block.binders.emplace_back();
      }
    }
  }

  const Expr* ParseExpression(int least_precedence = 1) {
    const auto nesting = Descend();
    const Expr* left = ParseCalls();
    while (true) {
      const Location at = in_.here();
      const Infix* infix = std::ranges::find_if(
          kInfixes, [&](const Infix& candidate) { return in_.Peek(candidate.token); });
      if (infix == std::end(kInfixes) || infix->precedence < least_precedence) return left;
      in_.Accept(infix->token);
      Deepen();
      left = Add(
          {Kind::kCall,
           at,
           {Add({Kind::kName, at, {}, infix->op}), left, ParseExpression(infix->precedence + 1)}});
    }
  }

  void ParseArgument(Expr& call) {
    if (IsAtAttribute()) {
      const Location at = in_.here();
      auto [name, value] = ParseAttribute();
      if (value && !call.attributes.emplace(name, *std::move(value)).second)
        in_.Fail(at, absl::StrCat("the attribute ", Quoted(name), " is given twice"));
      return;
    }
    call.children.push_back(ParseOperand());
  }

  const Expr* ParseCalls() {
    const auto nesting = Descend();
    const Expr* expr = ParsePrimary();
    for (;; Deepen()) {
      if (in_.Accept("(")) {
        Expr call = {Kind::kCall, expr->location, {expr}};
        ParseList(")", [&] { ParseArgument(call); });
        expr = Add(std::move(call));
      } else if (const Location at = in_.here(); in_.Accept(".")) {
        const std::optional<int> field = in_.Index();
        if (!field) in_.Expected("the number of a field");
        expr = Add({.kind = Kind::kProjection,
                    .location = at,
                    .children = {expr},
                    .index = field.value_or(0)});
      } else {
        return expr;
      }
    }
  }

  Pattern ParsePattern() {
    const auto nesting = Descend();
    Pattern pattern = {.location = in_.here()};
    if (in_.Accept("_")) return pattern;
    if (in_.Peek("%")) {
      Bind(pattern.binder = ParseBinder());
      return pattern;
    }
    pattern.kind = in_.Peek("(") ? Pattern::Kind::kTuple : Pattern::Kind::kConstructor;
    if (pattern.kind == Pattern::Kind::kConstructor) pattern.constructor = ParseName("a pattern");
    if (in_.Accept("(")) ParseList(")", [&] { pattern.parts.push_back(ParsePattern()); });
    return pattern;
  }

  const Expr* ParseMatch(const Location& at) {
    Expr match = {.kind = Kind::kMatch, .location = at, .is_flexible = in_.Accept("?")};
    match.children.push_back(ParseCalls());
    in_.Expect("{");
    ParseList("}", [&] {
      const auto scope = OpenScope();
      match.patterns.push_back(ParsePattern());
      in_.Expect("=>");
      match.children.push_back(ParseBody());
    });
    return Add(std::move(match));
  }

  const Expr* ParseIf(const Location& at) {
    in_.Expect("(");
    const Expr* condition = ParseOperand();
    in_.Expect(")");
    const Expr* then_body = ParseBraces();
    in_.Expect("else");
    return Add(
        {Kind::kIf, at, {condition, then_body, in_.Peek("if") ? ParseCalls() : ParseBraces()}});
  }

  const Expr* ParsePrimary() {
    const Location at = in_.here();
    // A constructor may be called "inf".
    const bool is_constructor = program_.constructors.contains(std::string(in_.PeekLongName()));
    if (const std::optional<Scanner::Literal> number =
            is_constructor && !in_.Peek("True") && !in_.Peek("False") ? std::nullopt
                                                                      : in_.Number()) {
      return Add({.kind = Kind::kLiteral,
                  .location = at,
                  .literal = number->value,
                  .is_flexible = !number->has_suffix});
    }
    if (in_.Peek("%")) return ParseVariable();
    if (in_.Peek("{")) return ParseBraces();
    if (in_.Peek("meta")) return ParseMetaReference();
    if (in_.Accept("if")) return ParseIf(at);
    if (in_.Accept("match")) return ParseMatch(at);
    if (in_.Accept("fn"))
      return Add({.kind = Kind::kFunction, .location = at, .function = ParseFunction("fn", at)});
    if (in_.Peek("ref") || in_.Peek("ref_read") || in_.Peek("ref_write")) RefuseReferences();
    if (in_.Accept("(")) {
      Expr tuple = {Kind::kTuple, at};
      const bool has_comma = ParseList(")", [&] { tuple.children.push_back(ParseOperand()); });
      return tuple.children.size() == 1 && !has_comma ? tuple.children[0] : Add(std::move(tuple));
    }
    if (in_.Peek("@")) {
      const std::string name(in_.PeekLongName());
      in_.Advance(name.size());
      return Add({Kind::kGlobal, at, {}, name});
    }
    const std::string name = in_.Word(true);
    if (name.empty()) in_.Expected("an expression");
    return Add({Kind::kName, at, {}, name});
  }

  struct OpenFunction {
    Function* function;
    Variable first_variable;
  };

  Program& program_;
  Scanner in_;
  int depth_ = 0;
  absl::flat_hash_map<std::string, std::vector<Variable>> names_;
  std::vector<std::string> bound_;
  std::set<size_t, std::greater<>> odd_lengths_;  // Of names that only their declaration delimits.
  std::optional<absl::flat_hash_map<std::string, Location>> definitions_;
  std::vector<OpenBlock*> blocks_;
  std::vector<OpenFunction> functions_;
  Function* bare_main_ = nullptr;
};

// A call's last argument may be its attributes, kept in the metadata.
absl::Status ResolveAttributes(const Program& program, Expr& call) {
  const Expr& last = *call.children.back();
  if (call.children.size() < 2 || last.kind != Kind::kConstant ||
      !absl::StartsWith(last.name, "relay.attrs."))
    return absl::OkStatus();
  if (!program.metadata || !program.metadata->attributes.contains(last.name) ||
      last.index >= Count(program.metadata->attributes.at(last.name))) {
    return last.location.Error(MissingMetadata(program, last.name, last.index));
  }
  for (const auto& attribute : program.metadata->attributes.at(last.name)[last.index]) {
    if (!call.attributes.insert(attribute).second)
      return last.location.Error(
          absl::StrCat("the attribute ", Quoted(attribute.first), " is given twice"));
  }
  call.children.pop_back();
  return absl::OkStatus();
}

const Source& AddSource(Program& program, Source source) {
  source.line_starts = {0};
  for (size_t i = 0; i < source.text.size(); ++i) {
    if (source.text[i] == '\n') source.line_starts.push_back(i + 1);
  }
  return program.sources.emplace_back(std::move(source));
}

}  // namespace

absl::StatusOr<Program> Parse(absl::string_view text, const std::string& path) {
  if (const std::string kind = DescribeMistakenFile(text); !kind.empty())
    return Invalid(Quoted(path), " ", kind);
  if (absl::StartsWith(text, "\xff\xfe") || absl::StartsWith(text, "\xfe\xff"))
    return Invalid(Quoted(path), " is UTF-16 text\n  hint: save it as UTF-8");
  Program program;
  RETURN_IF_ERROR(
      Parser(program, AddSource(program, {path, absl::StripPrefix(text, "\xef\xbb\xbf")})).Run());
  RETURN_IF_ERROR(
      Parser(program, AddSource(program, {.path = "prelude", .text = kPrelude, .is_prelude = true}))
          .Run());
  for (Expr& expr : program.expressions) {
    if (expr.location.source->is_prelude) break;
    if (expr.kind == Kind::kMatch) RETURN_IF_ERROR(CheckMatch(program, expr));
    if (expr.kind == Kind::kCall) RETURN_IF_ERROR(ResolveAttributes(program, expr));
  }
  return program;
}

}  // namespace limber::relay
