#ifndef LIMBER_COMPILER_RELAY_SCANNER_H_
#define LIMBER_COMPILER_RELAY_SCANNER_H_

#include <optional>
#include <string>

#include "compiler/relay/ast.h"

namespace limber::relay {

// Reads tokens on demand, because what a name may contain depends on where it stands. It always
// rests at the start of a token. After the first error it acts as if the text had ended.
class Scanner {
 public:
  explicit Scanner(const Source& source);

  Location here() const { return {source_, position_}; }
  absl::string_view rest() const { return source_->text.substr(position_); }
  const absl::Status& status() const { return status_; }

  void Fail(const Location& at, absl::string_view what);
  // "expected WHAT, but found ..."
  void Expected(absl::string_view what);

  void Advance(size_t count);
  void Rewind(const Location& to);

  // A word must not be the start of a longer one.
  bool Peek(absl::string_view token) const;
  bool Accept(absl::string_view token);
  void Expect(absl::string_view token);

  // Letters, digits, '_' and '/', and if `dotted` also dots between words. Empty if there is none.
  std::string Word(bool dotted = false);
  // The longest text that could be the name after a '%' or an '@'.
  absl::string_view PeekLongName() const;
  // The same where a variable is declared. The printer copies any characters from a framework's
  // name, so this takes all up to the ": " of a type, if nothing else could be meant.
  absl::string_view PeekDeclaredName() const;

  struct Literal {
    Scalar value;
    bool has_suffix = true;  // Whether its type was written.
    double written = 0;      // A float before it was rounded to its type.
  };
  std::optional<Literal> Number();
  // Digits alone.
  std::optional<int> Index();
  std::optional<std::string> String();

  static bool IsWordCharacter(char c);

 private:
  void SkipSpace();
  std::optional<Literal> NonFiniteNumber();

  const Source* source_;
  size_t position_ = 0;
  absl::Status status_;
};

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_SCANNER_H_
