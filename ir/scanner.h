#ifndef LIMBER_IR_SCANNER_H_
#define LIMBER_IR_SCANNER_H_

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/string_view.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::ir {

// Hands the parser names, numbers and punctuation. After the first error it has none left.
class Scanner {
 public:
  explicit Scanner(absl::string_view text) : text_(text), rest_(text) { SkipSpace(); }

  const absl::Status& status() const { return status_; }
  bool at_end() const { return rest_.empty(); }
  char next() const { return at_end() ? '\0' : rest_.front(); }

  void Fail(absl::string_view what) {
    const absl::string_view read = text_.substr(0, text_.size() - rest_.size());
    status_.Update(Invalid("line ", 1 + std::ranges::count(read, '\n'), ": ", what));
    rest_ = {};
  }

  // Empty if there is none. Numbers count as words.
  absl::string_view PeekWord() const {
    const auto ends = [](char c) { return !absl::ascii_isalnum(c) && c != '_' && c != '.'; };
    return rest_.substr(0, std::ranges::find_if(rest_, ends) - rest_.begin());
  }
  char AfterWord() const {
    return PeekWord().size() < rest_.size() ? rest_[PeekWord().size()] : '\0';
  }

  absl::string_view Word() {
    if (PeekWord().empty()) Fail("a name or a number is missing");
    return Take(PeekWord().size());
  }

  bool Eat(char mark) { return next() == mark && !Take(1).empty(); }
  bool Eat(absl::string_view word) { return PeekWord() == word && !Take(word.size()).empty(); }
  template <typename Token>
  void Expect(Token token) {
    if (!Eat(token)) Fail(absl::StrCat(Quoted(std::string() + token), " is missing"));
  }

  // Wraps, so that the lowest int64 can be written with its sign apart.
  int64_t Integer() {
    const bool is_negative = Eat('-');
    uint64_t magnitude = 0;
    if (!absl::SimpleAtoi(Word(), &magnitude)) Fail("an integer is missing");
    return static_cast<int64_t>(is_negative ? -magnitude : magnitude);
  }

  // All up to one of the marks, which stays.
  absl::string_view Until(absl::string_view marks) {
    return Take(std::min(rest_.find_first_of(marks), rest_.size()));
  }

  absl::string_view QuotedText() {
    const size_t end = next() == '"' ? rest_.find('"', 1) : absl::string_view::npos;
    if (end != absl::string_view::npos) return Take(end + 1).substr(1, end - 1);
    Fail("a message is missing");
    return {};
  }

 private:
  absl::string_view Take(size_t length) {
    const absl::string_view token = rest_.substr(0, length);
    rest_.remove_prefix(token.size());
    SkipSpace();
    return token;
  }

  void SkipSpace() {
    while (rest_ = absl::StripLeadingAsciiWhitespace(rest_), next() == '#')
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  }

  absl::string_view text_;
  absl::string_view rest_;
  absl::Status status_;
};

}  // namespace limber::ir

#endif  // LIMBER_IR_SCANNER_H_
