#include "vm/kept_tensor.h"

#include <cstdlib>

#include "support/bytes.h"

namespace limber::vm {
namespace {

constexpr int64_t kLine = allocator::Pool::kAlignment;
// A tensor that fills less of its buffer than one part in so many does not keep the rest.
constexpr int64_t kMostWaste = 4;

size_t CapacityOf(const DeviceBuffer& buffer) { return buffer.end - buffer.begin; }

bool MayLeavePool(const Ref& tensor, const allocator::Pool& pool) {
  if (const DeviceBuffer* buffer = AsDeviceBuffer(tensor)) {
    return buffer->begin != nullptr &&
           buffer->end - buffer->begin <= kMostWaste * (tensor.bytes + kLine);
  }
  const Buffer* buffer = AsBuffer(tensor);
  return buffer != nullptr && pool.IsSeparate(buffer->block_bytes) &&
         buffer->block_bytes <= kMostWaste * (tensor.bytes + kLine);
}

// These give a counted reference, or an empty one if there is no memory.
Ref LeavePool(const Ref& tensor, Heap& heap) {
  DeviceBuffer* old = AsDeviceBuffer(tensor);
  if (old == nullptr) {
    heap.pool().Refund(tensor.object->block_bytes);
    tensor.object->home = Object::Home::kSource;
    return Heap::Share(tensor);
  }
  // The header lies in an arena, and has to stay.
  void* block = std::malloc(sizeof(DeviceBuffer));
  if (block == nullptr) return {};
  heap.stream()->pool().Disown(CapacityOf(*old));
  const Object header = {{1}, sizeof(DeviceBuffer), old->kind, Object::Home::kMalloc};
  const Buffer extent = {header, old->end, old->fill};
  return {new (block) DeviceBuffer{extent, std::exchange(old->begin, nullptr), {}, nullptr},
          tensor.data, tensor.bytes};
}

Ref CopyOutsidePool(const Ref& tensor, int64_t room) {
  const int64_t block_bytes = 2 * kLine + tensor.bytes + room;
  auto* block = static_cast<char*>(std::malloc(block_bytes));
  if (block == nullptr) return {};
  char* begin = block + kLine + -reinterpret_cast<uintptr_t>(block) % kLine;
  CopyBytes(begin, tensor.data, tensor.bytes);
  const Object header = {{1}, block_bytes, Object::Kind::kBuffer, Object::Home::kMalloc};
  return {new (block) Buffer{header, block + block_bytes, begin + tensor.bytes}, begin,
          tensor.bytes};
}

Ref Keep(const Ref& tensor, int64_t room, Heap& heap) {
  if (tensor.object != nullptr && tensor.object->home != Object::Home::kPool)
    return Heap::Share(tensor);
  if (MayLeavePool(tensor, heap.pool())) return LeavePool(tensor, heap);
  if (heap.stream() == nullptr && !heap.pool().IsSeparate(kLine + tensor.bytes + room))
    return CopyOutsidePool(tensor, room);
  const Ref copy = heap.CopyOf(tensor, room);
  const Ref kept = copy.object != nullptr ? LeavePool(copy, heap) : Ref();
  heap.Release(copy);
  return kept;
}

}  // namespace

std::optional<KeptTensor> KeptTensor::Of(const Ref& tensor, bool grows, Heap& heap,
                                         const kernels::Device* device) {
  const Ref kept = Keep(tensor, grows ? tensor.bytes : 0, heap);
  if (kept.object == nullptr) return std::nullopt;
  return KeptTensor(kept, heap, device);
}

size_t KeptTensor::counted_bytes() const {
  if (const DeviceBuffer* buffer = AsDeviceBuffer(ref_)) return CapacityOf(*buffer);
  return ref_.object->home == Object::Home::kSource ? ref_.object->block_bytes : 0;
}

void KeptTensor::Release(Heap* heap) {
  const Ref ref = std::exchange(ref_, {});
  Object* object = ref.object;
  if (object == nullptr || --object->references != 0) return;
  if (const DeviceBuffer* buffer = AsDeviceBuffer(ref)) {
    heap != nullptr ? heap->stream()->pool().Adopt(buffer->begin, CapacityOf(*buffer))
                    : device_->Free(buffer->begin);
  }
  if (object->home == Object::Home::kMalloc) return std::free(object);
  heap != nullptr ? heap->pool().Adopt(object, object->block_bytes)
                  : source_->Release(object, object->block_bytes);
}

}  // namespace limber::vm
