#ifndef LIMBER_KERNELS_CUDA_STREAM_H_
#define LIMBER_KERNELS_CUDA_STREAM_H_

#include <bit>
#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/replayer.h"
#include "kernels/device.h"

namespace limber::kernels::cuda {

// An entry, and the module that keeps it loaded.
struct Function {
  std::shared_ptr<OpaqueModule> module;
  FunctionHandle handle = nullptr;
};

// What all the streams of one executable use.
struct StreamSetup {
  std::shared_ptr<const Context> context;
  Function check_inside;
  std::optional<Blas> blas;  // If any kernel has a product.
  bool allow_tf32;
};

// See mapping.h.
struct Grid {
  int64_t teams;
  int members;
};

// The arguments of a launch, each a pointer or an int64.
using Arguments = absl::InlinedVector<int64_t, 32>;
inline int64_t Argument(const void* pointer) { return std::bit_cast<int64_t>(pointer); }

class CudaStream : public Stream, private allocator::Source {
 public:
  static absl::StatusOr<std::unique_ptr<Stream>> Create(StreamSetup setup, allocator::Pool* host);
  ~CudaStream() override;

  void Begin(void* callers_stream) override;
  absl::Status End() override;
  const absl::Status& status() const override { return status_; }
  allocator::DevicePool& pool() override { return pool_; }
  void Upload(char* to, const char* from, int64_t bytes) override;
  void Copy(char* to, const char* from, int64_t bytes) override;
  void Download(char* to, const char* from, int64_t bytes) override;
  void Wait() override;
  void CheckInside(const char* elements, int64_t count, int64_t low, int64_t end,
                   int64_t ticket) override;
  std::optional<Offence> TakeOffence() override;

  // The grid must not be empty.
  void Launch(const Function& function, const Grid& grid, Arguments arguments);
  // An Entry::kTogether, with such a grid for each of up to 2^14 calls.
  void LaunchForCalls(const Function& function, const Grid& grid, const char* table, int64_t calls);
  // Gives false, and queues nothing, if the device cannot hold all the blocks at once.
  bool LaunchTogether(const Function& function, int blocks, int threads, int shared_bytes,
                      Arguments arguments);
  void Multiply(const Gemm& gemm, const char* lhs, const char* rhs, char* out);

  // Queues all that was deferred, and gives whether more may follow.
  bool Flush();
  // Takes on the status of work that was done for it elsewhere.
  void Note(const absl::Status& status) { status_.Update(status); }

 private:
  CudaStream(StreamSetup setup, allocator::Pool* host);

  void* Acquire(size_t bytes) override;
  void Release(void* memory, size_t bytes) override;

  void Defer(absl::Span<const int64_t> key, Replayer::Work work);
  absl::Status StartBlas();
  Offence& offence() { return *reinterpret_cast<Offence*>(offence_.get()); }

  const StreamSetup setup_;
  const Driver& driver_;
  StreamHandle own_handle_ = nullptr;
  StreamHandle handle_ = nullptr;  // That, or the caller's.
  Replayer replayer_{driver_};
  BlasHandle blas_ = nullptr;
  absl::Status status_;
  bool is_current_ = false;
  bool is_idle_ = true;

  // Pinned memory that copies pass through, so that they need not wait. The first `staged_` bytes
  // belong to queued copies.
  std::shared_ptr<char> staging_;
  int64_t staged_ = 0;
  std::shared_ptr<char> offence_;  // Pinned too: checks write straight to it.
  allocator::DevicePool pool_;
};

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_STREAM_H_
