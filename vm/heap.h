// What reference registers hold, and the counted objects behind them.

#ifndef LIMBER_VM_HEAP_H_
#define LIMBER_VM_HEAP_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "allocator/pool.h"
#include "kernels/device.h"

namespace limber::vm {

struct Object {
  enum class Kind : uint8_t { kBuffer, kDeviceBuffer, kRecord };
  // Where its block goes back to. Only a KeptTensor frees one that is not a pool's.
  enum class Home : uint8_t { kPool, kSource, kMalloc };

  union {
    int64_t references;
    Object* next_to_free;  // Once there are none.
  };
  int64_t block_bytes;
  Kind kind;
  Home home = Home::kPool;
};

// A tensor's bytes or a record. A tensor without an object is borrowed, from an input or from the
// executable, and is never written. Copying a Ref does not count a reference; Heap does that.
struct Ref {
  friend bool operator==(const Ref&, const Ref&) = default;

  Object* object = nullptr;
  char* data = nullptr;
  int64_t bytes = 0;
};

// On the host, its elements follow it, from the next cache line on.
struct Buffer : Object {
  char* end;
  // No tensor reaches past this, so the one that ends here may grow, shared or not.
  char* fill;
};

struct DeviceBuffer : Buffer {
  char* begin;  // Null once a KeptTensor has taken the memory over.
  // A host tensor with the same bytes as those from `mirrored` on. May be empty.
  Ref mirror;
  const char* mirrored;
};

// Its integers follow it, and then its references, with room for more if it is a list.
struct Record : Object {
  int64_t* integers() { return reinterpret_cast<int64_t*>(this + 1); }
  Ref* fields() { return reinterpret_cast<Ref*>(integers() + num_integers); }

  int32_t tag;
  int64_t num_integers;
  int64_t num_fields;
};

// Null if the reference is anything else.
inline Record* AsRecord(const Ref& ref) {
  return ref.object && ref.object->kind == Object::Kind::kRecord ? static_cast<Record*>(ref.object)
                                                                 : nullptr;
}
inline Buffer* AsBuffer(const Ref& ref) {
  return ref.object && ref.object->kind != Object::Kind::kRecord ? static_cast<Buffer*>(ref.object)
                                                                 : nullptr;
}
inline DeviceBuffer* AsDeviceBuffer(const Ref& ref) {
  return ref.object && ref.object->kind == Object::Kind::kDeviceBuffer
             ? static_cast<DeviceBuffer*>(ref.object)
             : nullptr;
}

// Makes, shares and frees a run's objects. A method that returns false has run out of memory
// and changed nothing.
class Heap {
 public:
  // With a stream, tensors are made on its device.
  Heap(allocator::Pool* pool, kernels::Stream* stream) : pool_(pool), stream_(stream) {}

  allocator::Pool& pool() const { return *pool_; }
  kernels::Stream* stream() const { return stream_; }

  static Ref Share(const Ref& ref) {
    if (ref.object != nullptr) ++ref.object->references;
    return ref;
  }
  void Release(const Ref& ref) {
    if (ref.object != nullptr && --ref.object->references == 0) Free(ref.object);
  }
  // Takes over `value`'s reference.
  void Assign(Ref& target, const Ref& value) {
    Object* old = target.object;
    // A word at a time: a wider load of words that were just stored would stall.
    target.object = value.object;
    target.data = value.data;
    target.bytes = value.bytes;
    Release({old});
  }

  // Says which memory ran out.
  absl::Status OutOfMemory() const;

  // These return an empty reference when there is no memory.
  Ref NewTensor(int64_t bytes, int64_t room = 0) {
    return stream_ ? NewDeviceTensor(bytes, room) : NewHostTensor(bytes, room);
  }
  Ref NewHostTensor(int64_t bytes, int64_t room = 0) {
    const size_t block_bytes = pool_->Capacity(allocator::Pool::kAlignment + bytes + room);
    auto* block = static_cast<char*>(pool_->Allocate(block_bytes));
    if (block == nullptr) return {};
    char* begin = block + allocator::Pool::kAlignment;
    return {new (block) Buffer{{{1}, static_cast<int64_t>(block_bytes), Object::Kind::kBuffer},
                               block + block_bytes,
                               begin + bytes},
            begin, bytes};
  }
  Ref CopyOf(const Ref& tensor, int64_t room = 0);
  // The fields start empty, and the integers unwritten.
  Ref NewRecord(int32_t tag, int64_t num_fields, int64_t num_integers, int64_t room = 0);

  // Makes the tensor the only holder of its memory.
  bool Own(Ref& tensor);
  // The spare bytes of a tensor that has outgrown its memory. Small ones double, to move less
  // often.
  static int64_t RoomToGrow(int64_t bytes) {
    return std::max(std::min<int64_t>(bytes, 16 << 10), bytes / 2);
  }
  // Takes amortised time in the size of `tail`.
  bool Append(Ref& tensor, const Ref& tail);

  // Lets the tensor grow in place again, once all that was appended to it has been released.
  void ForgetAppends(const Ref& tensor);
  // Must come before a device tensor's bytes change.
  void DropMirror(const Ref& tensor) {
    if (DeviceBuffer* buffer = AsDeviceBuffer(tensor)) Assign(buffer->mirror, {});
  }

  // `list` is a record without integers and the position is valid. On success they take over
  // `element`'s reference. If the list is not shared, they move only the elements after it.
  bool Insert(Ref& list, int64_t position, const Ref& element);
  bool Replace(Ref& list, int64_t position, const Ref& element);
  bool Erase(Ref& list, int64_t position);

 private:
  void Free(Object* object) {
    if (object->kind == Object::Kind::kBuffer) return pool_->Free(object, object->block_bytes);
    if (object->kind == Object::Kind::kRecord) return FreeRecords(object);
    FreeDeviceBuffer(static_cast<DeviceBuffer*>(object));
  }
  Ref NewDeviceTensor(int64_t bytes, int64_t room);
  void FreeDeviceBuffer(DeviceBuffer* buffer);
  void Copy(char* to, const Ref& from);
  void FreeRecords(Object* first);
  bool OwnList(Ref& list, int64_t extra_fields);

  allocator::Pool* pool_;
  kernels::Stream* stream_;
};

}  // namespace limber::vm

#endif  // LIMBER_VM_HEAP_H_
