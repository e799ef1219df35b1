#ifndef LIMBER_COMPILER_OPS_COMPOSER_H_
#define LIMBER_COMPILER_OPS_COMPOSER_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/builder.h"
#include "ir/core/dim_math.h"

namespace limber::ops {

// The builder that front ends and composite ops use. It knows which part of the model is being
// built, so that every error can say where it is and what its operands look like.
//
// Errors are sticky: after one, ops still give well-formed results, so a composite reads straight
// through, and its caller asks once at the end.
class Composer : public ir::Builder {
 public:
  struct Operand {
    std::string name;
    const ir::Value* value;
    Message history = {};  // Such as "from Squeeze '/squeeze'".
  };
  // The part of the model being built.
  struct Context {
    std::string subject;  // Such as "Gather '/embed/Gather'".
    std::vector<Operand> operands = {};
    std::string footer = {};  // Lines to end each message with.
    int source = 0;
  };
  struct Failure {
    absl::Status ToStatus() const { return {code, message.ToString()}; }

    // Only an invalid argument may be put off until the code runs.
    absl::StatusCode code;
    Message message;
  };

  using Builder::Builder;

  const Context& context() const { return context_; }
  void Enter(Context context);

  // A symbol for an extent that the caller chooses. `origin` is like "axis 1 of input 'text'".
  Dim NewInputExtent(const std::string& label, std::string origin);

  // `what` continues a sentence that starts with the subject: "needs rank 3".
  void Fail(const Message& what, absl::StatusCode code = absl::StatusCode::kInvalidArgument);
  void Fail(const absl::Status& what);
  void Resume(Failure failure);
  bool failed() const { return failure_.has_value(); }
  std::optional<Failure> TakeFailure() { return std::exchange(failure_, std::nullopt); }

  // Fails now if the condition cannot hold, and else checks it at run time unless it must.
  void Require(const Dim& condition, const Message& what);
  // The same for low <= e < end of each element of an int64 tensor. `what` is given the element.
  void RequireElements(ir::Value* x, const Dim& low, const Dim& end,
                       absl::FunctionRef<Message(const Message&)> what);

  // Notes something that is valid but probably not meant. Repeats are dropped.
  void Warn(const std::string& text);
  const std::vector<std::string>& warnings() const { return warnings_; }

  // The loops under construction.
  struct LoopNest {
    Dims counters;         // Outermost first.
    int64_t attempts = 0;  // At all their bodies.
  };
  LoopNest& loop_nest() { return loop_nest_; }

  // Null until something draws from it.
  ir::Value*& random_key() { return random_key_; }

  // "batch = 2 is axis 0 of input 'x'", a line for each input extent in the dims that is not
  // explained in `so_far`.
  Message ExplainExtents(absl::Span<const Dim> dims, absl::string_view so_far = "") const;

 private:
  Message InContext(const Message& what) const;
  void NoteConstraint(const Dim& condition, const Message& what);
  void WarnIfPinned(const Dim& condition);

  Context context_;
  std::optional<Failure> failure_;
  std::vector<std::string> warnings_;
  LoopNest loop_nest_;
  ir::Value* random_key_ = nullptr;
  absl::flat_hash_map<int, std::string> origins_;
};

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_COMPOSER_H_
