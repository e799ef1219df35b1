#include "vm/heap.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "ir/core/limits.h"
#include "support/bytes.h"

namespace limber::vm {
namespace {

size_t RecordBytes(int64_t num_fields, int64_t num_integers) {
  return sizeof(Record) + num_integers * sizeof(int64_t) + num_fields * sizeof(Ref);
}

}  // namespace

absl::Status Heap::OutOfMemory() const {
  if (stream_ != nullptr && !stream_->status().ok()) return stream_->status();
  if (stream_ != nullptr && stream_->pool().is_exhausted()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of device memory: the run needs more than the ",
                     pool_->peak_bytes_in_use(), " bytes that it had reached, beside the weights"));
  }
  if (pool_->limit() == SIZE_MAX) return absl::ResourceExhaustedError("out of memory");
  return absl::ResourceExhaustedError(absl::StrCat(
      "out of memory: the run needs more than its limit of ", pool_->limit(), " bytes"));
}

Ref Heap::NewRecord(int32_t tag, int64_t num_fields, int64_t num_integers, int64_t room) {
  const size_t block_bytes = pool_->Capacity(RecordBytes(num_fields + room, num_integers));
  auto* record = static_cast<Record*>(pool_->Allocate(block_bytes));
  if (record == nullptr) return {};
  *record = {{{1}, static_cast<int64_t>(block_bytes), Object::Kind::kRecord},
             tag,
             num_integers,
             num_fields};
  std::uninitialized_value_construct_n(record->fields(), num_fields);
  return {record};
}

Ref Heap::NewDeviceTensor(int64_t bytes, int64_t room) {
  void* block = pool_->Allocate(sizeof(DeviceBuffer));
  if (block == nullptr) return {};
  const size_t capacity = stream_->pool().Capacity(bytes + room);
  char* begin = stream_->pool().Allocate(capacity);
  if (begin == nullptr) {
    pool_->Free(block, sizeof(DeviceBuffer));
    return {};
  }
  const Object header = {{1}, sizeof(DeviceBuffer), Object::Kind::kDeviceBuffer};
  const Buffer extent = {header, begin + capacity, begin + bytes};
  return {new (block) DeviceBuffer{extent, begin, {}, nullptr}, begin, bytes};
}

void Heap::FreeDeviceBuffer(DeviceBuffer* buffer) {
  Release(buffer->mirror);
  if (buffer->begin != nullptr) stream_->pool().Free(buffer->begin, buffer->end - buffer->begin);
  pool_->Free(buffer, buffer->block_bytes);
}

void Heap::Copy(char* to, const Ref& from) {
  if (stream_ != nullptr) return stream_->Copy(to, from.data, from.bytes);
  CopyBytes(to, from.data, from.bytes);
}

// Dead records are chained through themselves, so a list of any length needs no stack.
void Heap::FreeRecords(Object* first) {
  first->next_to_free = nullptr;
  for (Object* pending = first; pending != nullptr;) {
    auto* record = static_cast<Record*>(std::exchange(pending, pending->next_to_free));
    for (int64_t i = 0; i < record->num_fields; ++i) {
      Object* field = record->fields()[i].object;
      if (field == nullptr || --field->references != 0) continue;
      if (field->kind != Object::Kind::kRecord) {
        Free(field);
      } else {
        field->next_to_free = std::exchange(pending, field);
      }
    }
    pool_->Free(record, record->block_bytes);
  }
}

Ref Heap::CopyOf(const Ref& tensor, int64_t room) {
  const Ref copy = NewTensor(tensor.bytes, room);
  if (copy.object != nullptr) Copy(copy.data, tensor);
  return copy;
}

bool Heap::Own(Ref& tensor) {
  if (const Buffer* buffer = AsBuffer(tensor); buffer && buffer->references == 1) {
    DropMirror(tensor);
    return true;
  }
  const Ref copy = CopyOf(tensor);
  if (copy.object == nullptr) return false;
  Assign(tensor, copy);
  return true;
}

bool Heap::Append(Ref& tensor, const Ref& tail) {
  const Ref added = tail;  // It may be the same register.
  Buffer* buffer = AsBuffer(tensor);
  char* end = tensor.data + tensor.bytes;
  if (buffer && (end == buffer->fill || buffer->references == 1) &&
      added.bytes <= buffer->end - end) {
    if (end != buffer->fill) DropMirror(tensor);
    Copy(end, added);
    buffer->fill = end + added.bytes;
    tensor.bytes += added.bytes;
    return true;
  }
  const int64_t bytes = tensor.bytes + added.bytes;
  if (bytes > kMaxTensorBytes) return false;
  Ref grown = NewTensor(bytes, RoomToGrow(bytes));
  if (grown.object == nullptr) grown = NewTensor(bytes);
  if (grown.object == nullptr) return false;
  Copy(grown.data, tensor);
  Copy(grown.data + tensor.bytes, added);
  Assign(tensor, grown);
  return true;
}

void Heap::ForgetAppends(const Ref& tensor) {
  Buffer* buffer = AsBuffer(tensor);
  if (buffer == nullptr || buffer->references != 1) return;
  buffer->fill = tensor.data + tensor.bytes;
  DropMirror(tensor);
}

bool Heap::OwnList(Ref& list, int64_t extra_fields) {
  Record* old = AsRecord(list);
  const int64_t length = old->num_fields;
  if (old->references == 1 &&
      RecordBytes(length + extra_fields, 0) <= static_cast<size_t>(old->block_bytes))
    return true;
  const Ref copy = NewRecord(old->tag, length, 0, extra_fields * (length + 1));
  if (copy.object == nullptr) return false;
  std::transform(old->fields(), old->fields() + length, AsRecord(copy)->fields(), Share);
  Assign(list, copy);
  return true;
}

bool Heap::Insert(Ref& list, int64_t position, const Ref& element) {
  if (!OwnList(list, 1)) return false;
  Record* record = AsRecord(list);
  Ref* fields = record->fields();
  std::copy_backward(fields + position, fields + record->num_fields,
                     fields + record->num_fields + 1);
  fields[position] = element;
  ++record->num_fields;
  return true;
}

bool Heap::Replace(Ref& list, int64_t position, const Ref& element) {
  if (!OwnList(list, 0)) return false;
  Assign(AsRecord(list)->fields()[position], element);
  return true;
}

bool Heap::Erase(Ref& list, int64_t position) {
  if (!OwnList(list, 0)) return false;
  Record* record = AsRecord(list);
  Ref* fields = record->fields();
  Release(fields[position]);
  std::copy(fields + position + 1, fields + record->num_fields--, fields + position);
  return true;
}

}  // namespace limber::vm
