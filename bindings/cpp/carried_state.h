#ifndef LIMBER_BINDINGS_CPP_CARRIED_STATE_H_
#define LIMBER_BINDINGS_CPP_CARRIED_STATE_H_

#include <vector>

#include "bindings/cpp/marshal.h"

namespace limber {

// The tensors that a session carries from one run to the next. It holds on to them while a run
// uses them, so the run overwrites only copies, and what it appends lies beyond their ends. A
// failed run therefore changes nothing.
class CarriedState {
 public:
  // All three must outlive it.
  CarriedState(const Signature* signature, vm::Heap* heap, const Marshaller* marshaller)
      : signature_(*signature), heap_(*heap), marshaller_(*marshaller) {}
  CarriedState(const CarriedState&) = delete;
  CarriedState& operator=(const CarriedState&) = delete;
  ~CarriedState() { Reset(); }

  void Reset();
  // Empty before the first run.
  absl::StatusOr<std::vector<Value>> Get() const;
  absl::Status Set(absl::Span<const Value> values);

  // Adds the states to the records of the other inputs, each in its place. Before the first run
  // they are their defaults, or zeros sized to suit those inputs.
  absl::Status Lend(std::vector<vm::Ref>& inputs);
  // Sees that the results of a run can be its next state, which Commit then makes them.
  absl::Status Prepare(absl::Span<const vm::Ref> outputs) const;
  void Commit(absl::Span<const vm::Ref> outputs);
  // After a failed run, once its records have been released.
  void RollBack();

 private:
  absl::StatusOr<vm::Ref> Store(const StateSpec& state, const Value& value) const;
  absl::StatusOr<vm::Ref> First(const StateSpec& state, absl::Span<const vm::Ref> inputs) const;

  const Signature& signature_;
  vm::Heap& heap_;
  const Marshaller& marshaller_;
  std::vector<vm::Ref> records_;  // One for each state, or none.
};

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_CARRIED_STATE_H_
