// Gets the host the bytes that it needs, wherever they live.
//
// With a device, every tensor lives there. One may also have a mirror on the host: an input's is
// the caller's own array, a constant's is the file, and any other gets one when the host first
// reads it. Only that read copies and waits. A check of indices that have no mirror does not: the
// device makes it in its turn, and its answer is collected at the next wait. Until then the run
// goes on with unspecified values, which no kernel can be harmed by.

#ifndef LIMBER_VM_PLACEMENT_H_
#define LIMBER_VM_PLACEMENT_H_

#include <optional>
#include <string>
#include <vector>

#include "vm/heap.h"
#include "vm/loaded_program.h"

namespace limber::vm {

class Placement {
 public:
  // `stream` is null if tensors live on the host.
  Placement(const LoadedProgram* loaded, Heap* heap, kernels::Stream* stream)
      : loaded_(*loaded), heap_(*heap), stream_(stream) {}

  // Null if there is none.
  const kernels::Device* device() const { return loaded_.device(); }

  // A tensor with the caller's bytes, which must outlive it.
  absl::StatusOr<Ref> Borrow(const char* data, int64_t bytes, bool is_on_device);
  // A copy that belongs to the caller.
  absl::StatusOr<std::shared_ptr<const void>> CopyOut(const Ref& tensor, bool to_device);

  // A device tensor's bytes on the host. No reference is counted for the result, which lasts until
  // the tensor's buffer is next fetched, written or freed.
  absl::StatusOr<Ref> Fetch(const Ref& tensor);

  // Fails with the message, now or later, unless each int64 of the tensor is in [low, end).
  absl::Status CheckInside(const Ref& tensor, int64_t low, int64_t end, const std::string& message,
                           absl::Span<const int64_t> blanks);
  // Gives the first failure of the checks that were put off, and waits if there are any.
  absl::Status Settle();

  // Runs a kernel that the device has no code for on mirrors, and sends back its outputs.
  absl::StatusOr<kernels::Outcome> RunOnHost(int kernel, absl::Span<const Ref> tensors,
                                             kernels::Launch launch);

 private:
  struct PendingCheck {
    const std::string* message;
    size_t first_blank;
  };

  std::optional<Ref> FindOnHost(const Ref& tensor) const;

  const LoadedProgram& loaded_;
  Heap& heap_;
  kernels::Stream* stream_;
  std::vector<PendingCheck> pending_;  // By ticket.
  std::vector<int64_t> blanks_;
};

}  // namespace limber::vm

#endif  // LIMBER_VM_PLACEMENT_H_
