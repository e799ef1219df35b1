#ifndef LIMBER_VM_KEPT_TENSOR_H_
#define LIMBER_VM_KEPT_TENSOR_H_

#include <optional>
#include <utility>

#include "vm/heap.h"

namespace limber::vm {

// A tensor that belongs to no heap, and so can last from a run on one to a run on another. Runs may
// share it and append to it. It must outlast their references.
class KeptTensor {
 public:
  // A small tensor is copied, and the memory of any other leaves the heap's pools. One that `grows`
  // gets room to. Nothing if there is no memory. `device` is that of the heap's stream, or null.
  static std::optional<KeptTensor> Of(const Ref& tensor, bool grows, Heap& heap,
                                      const kernels::Device* device);

  KeptTensor(KeptTensor&& other) noexcept
      : ref_(std::exchange(other.ref_, {})), source_(other.source_), device_(other.device_) {}
  KeptTensor& operator=(KeptTensor&&) = delete;
  ~KeptTensor() { Release(nullptr); }

  const Ref& ref() const { return ref_; }
  // What counts towards a limit on memory. A small copy does not, since an arena has room for it.
  size_t counted_bytes() const;

  // Lets go of it. If there is a heap, its pools take any memory that is freed.
  void Release(Heap* heap);

 private:
  KeptTensor(const Ref& ref, const Heap& heap, const kernels::Device* device)
      : ref_(ref), source_(heap.pool().options().source), device_(device) {}

  Ref ref_;
  allocator::Source* source_;
  const kernels::Device* device_;
};

}  // namespace limber::vm

#endif  // LIMBER_VM_KEPT_TENSOR_H_
