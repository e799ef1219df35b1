#ifndef LIMBER_BINDINGS_CPP_CARRIED_STATE_H_
#define LIMBER_BINDINGS_CPP_CARRIED_STATE_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "bindings/cpp/marshal.h"
#include "vm/kept_tensor.h"

namespace limber {

// The tensors that a session carries from one run to the next, outside any workspace. It holds on
// to them while a run uses them, so the run overwrites only copies, and what it appends lies beyond
// their ends. A failed run therefore changes nothing.
class CarriedState {
 public:
  // The signature must outlive it. The other calls take the marshaller of the workspace at hand.
  explicit CarriedState(const Signature* signature) : signature_(*signature) {}

  void Reset() { tensors_.clear(); }
  // Empty before the first run.
  absl::StatusOr<std::vector<Value>> Get(const Marshaller& marshaller) const;

  // Adds the states to the records of the other inputs, each in its place. Before the first run
  // they are their defaults, or zeros sized to suit those inputs. They count towards the pool's
  // limit until Conclude.
  absl::Status Lend(const Marshaller& marshaller, std::vector<vm::Ref>& inputs);

  // These make ready the next state: from the results of a run, or from what Get gave.
  absl::Status Prepare(const Marshaller& marshaller, absl::Span<const vm::Ref> outputs);
  absl::Status Prepare(const Marshaller& marshaller, absl::Span<const Value> values);
  // Takes that on or drops it, once all records have been released and the device has finished.
  void Conclude(bool moves_on, vm::Heap& heap);

 private:
  struct Shaped {
    vm::KeptTensor elements;
    absl::InlinedVector<int64_t, 4> shape;
  };

  static absl::StatusOr<vm::Ref> RecordOf(const Shaped& tensor, vm::Heap& heap);
  // These two give a record that does not borrow the value's elements.
  absl::StatusOr<vm::Ref> Store(const Marshaller& marshaller, const StateSpec& state,
                                const Value& value) const;
  absl::StatusOr<vm::Ref> First(const Marshaller& marshaller, const StateSpec& state,
                                absl::Span<const vm::Ref> inputs) const;
  absl::Status AddNext(const Marshaller& marshaller, const vm::Ref& elements,
                       absl::Span<const int64_t> shape);

  const Signature& signature_;
  std::vector<Shaped> tensors_;  // One for each state, or none.
  std::vector<Shaped> next_;
  size_t charged_bytes_ = 0;
};

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_CARRIED_STATE_H_
