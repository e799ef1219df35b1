#ifndef LIMBER_BINDINGS_CPP_MARSHAL_H_
#define LIMBER_BINDINGS_CPP_MARSHAL_H_

#include "absl/status/statusor.h"
#include "bindings/cpp/loans.h"
#include "ir/core/signature.h"
#include "limber/value.h"
#include "vm/placement.h"

namespace limber {

// Between the API's values and the VM's records. Neither direction recurses.
class Marshaller {
 public:
  // All three must outlive it.
  Marshaller(const Signature* signature, vm::Heap* heap, vm::Placement* placement)
      : signature_(*signature), heap_(*heap), placement_(*placement) {}

  vm::Heap& heap() const { return heap_; }
  vm::Placement& placement() const { return placement_; }

  // Checks the value against the input's spec. Tensors are borrowed, and the caller owns the
  // result.
  absl::StatusOr<vm::Ref> ToRecord(const Value& value, const NamedSpec& input) const;

  // Copies the tensors to `device`, so that the result outlives the session. With `loans`, the
  // record is about to be released, and its tensors may be lent instead.
  absl::StatusOr<Value> FromRecord(const vm::Ref& root, const ValueSpec& root_spec, Device device,
                                   Loans* loans = nullptr) const;

 private:
  absl::StatusOr<Value> TakeTensor(vm::Record* record, DType type, Device device,
                                   Loans* loans) const;

  const Signature& signature_;
  vm::Heap& heap_;
  vm::Placement& placement_;
};

// Whether a result is a tensor whose bytes agree with its shape. `record` may be null.
absl::Status CheckTensorRecord(vm::Record* record, DType type);

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_MARSHAL_H_
