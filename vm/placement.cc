#include "vm/placement.h"

#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "ir/core/message.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::vm {
namespace {

// Bounds the memory that a loop which never waits spends on remembering its checks.
constexpr size_t kMaxPendingChecks = 1 << 16;

}  // namespace

absl::StatusOr<Ref> Placement::Borrow(const char* data, int64_t bytes, bool is_on_device) {
  const Ref borrowed = {nullptr, const_cast<char*>(data), bytes};
  if (stream_ == nullptr) return borrowed;
  const Ref tensor = heap_.NewTensor(bytes);
  DeviceBuffer* buffer = AsDeviceBuffer(tensor);
  if (buffer == nullptr) return heap_.OutOfMemory();
  if (is_on_device) {
    stream_->Copy(tensor.data, data, bytes);
  } else {
    stream_->Upload(tensor.data, data, bytes);
    buffer->mirror = borrowed;
    buffer->mirrored = tensor.data;
  }
  return tensor;
}

absl::StatusOr<std::shared_ptr<const void>> Placement::CopyOut(const Ref& tensor, bool to_device) {
  if (to_device) {
    ASSIGN_OR_RETURN(std::shared_ptr<char> copy, loaded_.device()->Allocate(tensor.bytes));
    stream_->Copy(copy.get(), tensor.data, tensor.bytes);
    stream_->Wait();
    return copy;
  }
  std::shared_ptr<void> copy(std::malloc(std::max<int64_t>(tensor.bytes, 1)), std::free);
  if (copy == nullptr) return absl::ResourceExhaustedError("out of memory");
  if (const std::optional<Ref> on_host = FindOnHost(tensor)) {
    CopyBytes(copy.get(), on_host->data, tensor.bytes);
  } else {
    stream_->Download(static_cast<char*>(copy.get()), tensor.data, tensor.bytes);
  }
  return copy;
}

std::optional<Ref> Placement::FindOnHost(const Ref& tensor) const {
  if (stream_ == nullptr) return tensor;
  if (tensor.bytes == 0) return Ref();
  const DeviceBuffer* buffer = AsDeviceBuffer(tensor);
  if (buffer == nullptr) return loaded_.OnHost(tensor);
  if (buffer->mirror.bytes == 0) return std::nullopt;
  const int64_t offset = tensor.data - buffer->mirrored;
  if (offset < 0 || offset + tensor.bytes > buffer->mirror.bytes) return std::nullopt;
  return Ref{buffer->mirror.object, buffer->mirror.data + offset, tensor.bytes};
}

absl::StatusOr<Ref> Placement::Fetch(const Ref& tensor) {
  if (const std::optional<Ref> on_host = FindOnHost(tensor)) return *on_host;
  const Ref mirror = heap_.NewHostTensor(tensor.bytes);
  if (mirror.object == nullptr) return heap_.OutOfMemory();
  DeviceBuffer* buffer = AsDeviceBuffer(tensor);
  heap_.Assign(buffer->mirror, mirror);
  buffer->mirrored = tensor.data;
  stream_->Download(mirror.data, tensor.data, tensor.bytes);
  RETURN_IF_ERROR(Settle());
  return mirror;
}

absl::Status Placement::CheckInside(const Ref& tensor, int64_t low, int64_t end,
                                    const std::string& message, absl::Span<const int64_t> blanks) {
  if (const std::optional<Ref> on_host = FindOnHost(tensor)) {
    for (int64_t offset = 0; offset + 8 <= tensor.bytes; offset += 8) {
      const auto element = LoadUnaligned<int64_t>(on_host->data + offset);
      if (element < low || element >= end) return Invalid(FillBlanks(message, blanks, element));
    }
    return absl::OkStatus();
  }
  stream_->CheckInside(tensor.data, tensor.bytes / 8, low, end, Count(pending_));
  pending_.push_back({&message, blanks_.size()});
  blanks_.insert(blanks_.end(), blanks.begin(), blanks.end());
  return pending_.size() < kMaxPendingChecks ? absl::OkStatus() : Settle();
}

absl::Status Placement::Settle() {
  if (stream_ == nullptr) return absl::OkStatus();
  if (pending_.empty()) return stream_->status();
  stream_->Wait();
  absl::Status status = stream_->status();
  if (const std::optional<kernels::Stream::Offence> offence = stream_->TakeOffence()) {
    const PendingCheck& check = pending_[offence->ticket];
    status.Update(
        Invalid(FillBlanks(*check.message, absl::MakeConstSpan(blanks_).subspan(check.first_blank),
                           offence->element)));
  }
  pending_.clear();
  blanks_.clear();
  return status;
}

absl::StatusOr<kernels::Outcome> Placement::RunOnHost(int kernel, absl::Span<const Ref> tensors,
                                                      kernels::Launch launch) {
  const int num_outputs = loaded_.program().kernels[kernel].num_outputs;
  std::vector<Ref> mirrors;
  std::vector<char*> buffers;
  const absl::Cleanup release = [&] {
    for (const Ref& mirror : mirrors) heap_.Release(mirror);
  };
  for (int b = 0; b < Count(tensors); ++b) {
    // Outputs are fetched too, since a kernel may write only a part, and never to borrowed memory.
    if (b < num_outputs) heap_.DropMirror(tensors[b]);
    ASSIGN_OR_RETURN(const Ref mirror, Fetch(tensors[b]));
    mirrors.push_back(Heap::Share(mirror));
    buffers.push_back(mirror.data);
  }
  launch.buffers = buffers.data();
  const kernels::Outcome outcome = loaded_.kernel(kernel).Run(launch);
  for (int b = 0; b < num_outputs; ++b)
    stream_->Upload(tensors[b].data, buffers[b], tensors[b].bytes);
  return outcome;
}

}  // namespace limber::vm
