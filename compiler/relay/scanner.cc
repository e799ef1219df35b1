#include "compiler/relay/scanner.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "support/text.h"

namespace limber::relay {
namespace {

char At(absl::string_view text, size_t index) { return index < text.size() ? text[index] : '\0'; }

size_t SkipDigits(absl::string_view text, size_t from) {
  while (absl::ascii_isdigit(At(text, from))) ++from;
  return from;
}

// A comment may follow a name directly.
size_t SkipWord(absl::string_view text, size_t from) {
  while (Scanner::IsWordCharacter(At(text, from)) && text.substr(from, 2) != "/*" &&
         text.substr(from, 2) != "//")
    ++from;
  return from;
}

// Such as "f16" or "i64".
std::optional<DType> TypeOfSuffix(absl::string_view suffix) {
  return DTypeNamed(absl::StrCat(suffix[0] == 'f'   ? "float"
                                 : suffix[0] == 'i' ? "int"
                                 : suffix[0] == 'u' ? "uint"
                                                    : "?",
                                 suffix.substr(1)));
}

}  // namespace

Scanner::Scanner(const Source& source) : source_(&source) { SkipSpace(); }

bool Scanner::IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '/'; }

void Scanner::Fail(const Location& at, absl::string_view what) {
  status_.Update(at.Error(what));
  position_ = source_->text.size();
}

void Scanner::Expected(absl::string_view what) {
  if (!status_.ok()) return;
  const bool is_name =
      !rest().empty() && (IsWordCharacter(rest()[0]) || absl::StrContains("%@", rest()[0]));
  const size_t length = is_name ? std::min<size_t>(SkipWord(rest(), 1), 40) : 1;
  const std::string found =
      rest().empty() ? "the end of the file" : Quoted(rest().substr(0, length));
  Fail(here(), absl::StrCat("expected ", what, ", but found ", found));
}

void Scanner::SkipSpace() {
  const absl::string_view text = source_->text;
  while (true) {
    while (absl::ascii_isspace(At(text, position_))) ++position_;
    if (absl::StartsWith(rest(), "//")) {
      position_ = std::min(text.find_first_of("\r\n", position_), text.size());
      continue;
    }
    if (!absl::StartsWith(rest(), "/*")) return;
    const Location start = here();
    int depth = 0;
    do {
      if (rest().empty()) return Fail(start, "this comment is never closed");
      const int change = absl::StartsWith(rest(), "/*") - absl::StartsWith(rest(), "*/");
      depth += change;
      position_ += change == 0 ? 1 : 2;
    } while (depth > 0);
  }
}

void Scanner::Advance(size_t count) {
  position_ = std::min(position_ + count, source_->text.size());
  SkipSpace();
}

void Scanner::Rewind(const Location& to) {
  if (status_.ok()) position_ = to.offset;
}

bool Scanner::Peek(absl::string_view token) const {
  const bool is_word = token != "/" && IsWordCharacter(token.back());
  return absl::StartsWith(rest(), token) &&
         (!is_word || SkipWord(rest(), token.size()) == token.size());
}

bool Scanner::Accept(absl::string_view token) {
  const bool found = Peek(token);
  if (found) Advance(token.size());
  return found;
}

void Scanner::Expect(absl::string_view token) {
  if (!Accept(token)) Expected(absl::StrCat("'", token, "'"));
}

std::string Scanner::Word(bool dotted) {
  const absl::string_view text = rest();
  const auto starts_word = [&](size_t at) {
    return absl::ascii_isalpha(At(text, at)) || At(text, at) == '_';
  };
  if (!starts_word(0)) return "";
  size_t end = SkipWord(text, 0);
  while (dotted && At(text, end) == '.' && starts_word(end + 1)) end = SkipWord(text, end + 1);
  Advance(end);
  return std::string(text.substr(0, end));
}

absl::string_view Scanner::PeekLongName() const {
  const absl::string_view text = rest();
  size_t end = SkipWord(text, 1);
  // Names from other frameworks are like "encoder.0.weight", "input:0" and "onnx::MatMul-7".
  while (end > 1) {
    const size_t separator = text.substr(end, 2) == "::" ? 2 : 1;
    const char next = At(text, end + separator);
    const bool joins = At(text, end) == ':' ? separator == 2 || absl::ascii_isdigit(next)
                                            : At(text, end) == '.' || At(text, end) == '-';
    if (!joins || !(absl::ascii_isalnum(next) || next == '_')) break;
    end = SkipWord(text, end + separator);
  }
  return text.substr(0, end);
}

absl::string_view Scanner::PeekDeclaredName() const {
  constexpr size_t kMaxLength = 1024;
  const absl::string_view plain = PeekLongName();
  const absl::string_view text = rest().substr(0, kMaxLength);
  const size_t end = text.find(": ");
  if (end == absl::string_view::npos || end <= plain.size()) return plain;
  const absl::string_view name = text.substr(0, end);
  const bool is_one_name = name.find_first_of("%,=(){}*\t\r\n", 1) == absl::string_view::npos &&
                           !absl::StrContains(name, "//") && name.back() != ' ';
  return is_one_name ? name : plain;
}

// The printer writes C++'s "nan" or "inf", with any sign, and then the type's suffix.
std::optional<Scanner::Literal> Scanner::NonFiniteNumber() {
  const bool is_negative = At(rest(), 0) == '-';
  const absl::string_view word =
      rest().substr(is_negative, SkipWord(rest(), is_negative) - is_negative);
  const bool is_nan = absl::StartsWith(word, "nan");
  if (!is_nan && !absl::StartsWith(word, "inf")) return std::nullopt;
  const absl::string_view suffix = word.substr(3);
  const std::optional<DType> type = suffix.empty() || suffix == "f" ? DType::kF32
                                    : suffix[0] == 'f'              ? TypeOfSuffix(suffix)
                                                                    : std::nullopt;
  if (!type) return std::nullopt;
  Advance(is_negative + word.size());
  const double value = std::copysign(is_nan ? std::nan("") : HUGE_VAL, is_negative ? -1 : 1);
  return Literal{.value = Scalar::FromDouble(*type, value), .written = value};
}

std::optional<Scanner::Literal> Scanner::Number() {
  const absl::string_view text = rest();
  const Location start = here();
  if (Accept("True") || Accept("False"))
    return Literal{Scalar::FromInt(DType::kBool, text[0] == 'T')};
  if (std::optional<Literal> literal = NonFiniteNumber()) return literal;
  const size_t first = At(text, 0) == '-';
  const size_t whole = SkipDigits(text, first);
  if (whole == first) return std::nullopt;
  size_t end = At(text, whole) == '.' ? SkipDigits(text, whole + 1) : whole;
  if (absl::ascii_tolower(At(text, end)) == 'e')
    end = SkipDigits(text, end + 1 + (At(text, end + 1) == '-' || At(text, end + 1) == '+'));
  size_t after = end;
  while (absl::ascii_isalnum(At(text, after))) ++after;
  const absl::string_view suffix = text.substr(end, after - end);
  Advance(after);

  int64_t integer = 0;
  double real = 0;
  const bool is_integer = end == whole && !absl::StartsWith(suffix, "f");
  std::optional<DType> type = is_integer ? DType::kI32 : DType::kF32;
  if (suffix.size() > (is_integer ? 0 : 1)) type = TypeOfSuffix(suffix);
  if (type && IsFloat(*type) != is_integer &&
      (is_integer ? absl::SimpleAtoi(text.substr(0, end), &integer)
                  : absl::SimpleAtod(text.substr(0, end), &real))) {
    if (!is_integer) return Literal{.value = Scalar::FromDouble(*type, real), .written = real};
    const bool fits = Scalar::FromInt(*type, integer).ToInt() == integer;
    if (fits || suffix.empty())
      return Literal{Scalar::FromInt(fits ? *type : DType::kI64, integer), !suffix.empty()};
  }
  Fail(start, "expected a number such as 7, 7i64 or 0.5f that fits its type");
  return Literal();
}

std::optional<int> Scanner::Index() {
  const size_t end = SkipDigits(rest(), 0);
  int index = 0;
  if (!absl::SimpleAtoi(rest().substr(0, end), &index)) return std::nullopt;
  Advance(end);
  return index;
}

std::optional<std::string> Scanner::String() {
  const absl::string_view text = rest();
  if (At(text, 0) != '"') return std::nullopt;
  const size_t end = text.find('"', 1);
  if (end == absl::string_view::npos) Fail(here(), "this string is never closed");
  Advance(end + 1);
  return std::string(text.substr(1, end - 1));
}

}  // namespace limber::relay
