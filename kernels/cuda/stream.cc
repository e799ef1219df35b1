#include "kernels/cuda/stream.h"

#include <algorithm>

#include "kernels/cuda/mapping.h"
#include "support/arithmetic.h"
#include "support/bytes.h"
#include "support/status.h"

namespace limber::kernels::cuda {
namespace {

constexpr int64_t kStagingBytes = 4 << 20;
constexpr int64_t kStagingAlignment = 256;
constexpr int kWarpTeamsInBlock = 4;
// Far more than any GPU runs at once, and far below the driver's limit of 2^31 - 1.
constexpr int64_t kMaxBlocks = 1 << 16;

// The driver takes each by its address.
absl::InlinedVector<void*, 32> AddressesOf(Arguments& arguments) {
  absl::InlinedVector<void*, 32> addresses;
  for (int64_t& argument : arguments) addresses.push_back(&argument);
  return addresses;
}

// The first word of a key for the Replayer.
enum WorkKind : uint8_t { kLaunch, kCopy, kGemm };

}  // namespace

CudaStream::CudaStream(StreamSetup setup, allocator::Pool* host)
    : setup_(std::move(setup)), driver_(setup_.context->driver()), pool_(this, host) {}

absl::StatusOr<std::unique_ptr<Stream>> CudaStream::Create(StreamSetup setup,
                                                           allocator::Pool* host) {
  std::unique_ptr<CudaStream> stream(new CudaStream(std::move(setup), host));
  const Context& context = *stream->setup_.context;
  ASSIGN_OR_RETURN(stream->staging_, context.AllocatePinned(kStagingBytes));
  ASSIGN_OR_RETURN(stream->offence_, context.AllocatePinned(sizeof(Offence)));
  RETURN_IF_ERROR(context.While([&] {
    return LIMBER_CALL(context.driver(), cuStreamCreate, &stream->own_handle_, kStreamDefault);
  }));
  return stream;
}

CudaStream::~CudaStream() {
  pool_.Trim();
  const auto destroy = [&] {
    absl::Status status = replayer_.Release();
    if (blas_) status.Update(LIMBER_CALL(*setup_.blas, cublasDestroy_v2, blas_));
    if (own_handle_) status.Update(LIMBER_CALL(driver_, cuStreamDestroy_v2, own_handle_));
    return status;
  };
  setup_.context->While(destroy).IgnoreError();  // There is nobody left to tell.
}

void CudaStream::Begin(void* callers_stream) {
  handle_ = callers_stream != nullptr ? static_cast<StreamHandle>(callers_stream) : own_handle_;
  status_ = setup_.context->Push();
  is_current_ = status_.ok();
  if (is_current_) offence().ticket = kNoTicket;
}

absl::Status CudaStream::End() {
  Wait();
  if (std::exchange(is_current_, false)) status_.Update(setup_.context->Pop());
  return status_;
}

void CudaStream::Defer(absl::Span<const int64_t> key, Replayer::Work work) {
  if (!status_.ok()) return;
  replayer_.Add(key, std::move(work));
  is_idle_ = false;
  if (replayer_.is_full()) Flush();
}

bool CudaStream::Flush() {
  if (status_.ok()) status_ = replayer_.Flush(handle_);
  replayer_.Discard();
  return status_.ok();
}

// It waits after a failure too, since the work before that may still be using memory.
void CudaStream::Wait() {
  Flush();
  if (!is_idle_) status_.Update(LIMBER_CALL(driver_, cuStreamSynchronize, handle_));
  is_idle_ = true;
  staged_ = 0;
}

void* CudaStream::Acquire(size_t bytes) {
  char* memory = nullptr;
  const absl::Status status =
      setup_.context->While([&] { return LIMBER_CALL(driver_, cuMemAlloc_v2, &memory, bytes); });
  if (!absl::IsResourceExhausted(status)) status_.Update(status);
  return status.ok() ? memory : nullptr;
}

void CudaStream::Release(void* memory, size_t) {
  Wait();
  status_.Update(setup_.context->While(
      [&] { return LIMBER_CALL(driver_, cuMemFree_v2, static_cast<char*>(memory)); }));
}

void CudaStream::Upload(char* to, const char* from, int64_t bytes) {
  for (int64_t done = 0; done < bytes && Flush();) {
    if (staged_ == kStagingBytes) Wait();
    const int64_t piece = std::min(bytes - done, kStagingBytes - staged_);
    char* stage = staging_.get() + staged_;
    CopyBytes(stage, from + done, piece);
    status_.Update(LIMBER_CALL(driver_, cuMemcpyHtoDAsync_v2, to + done, stage, piece, handle_));
    is_idle_ = false;
    staged_ += RoundUp(piece, kStagingAlignment);
    done += piece;
  }
}

// The stream's order lets this reuse the staging memory of uploads that are still queued.
void CudaStream::Download(char* to, const char* from, int64_t bytes) {
  for (int64_t done = 0; done < bytes && Flush(); done += kStagingBytes) {
    const int64_t piece = std::min(bytes - done, kStagingBytes);
    status_ =
        LIMBER_CALL(driver_, cuMemcpyDtoHAsync_v2, staging_.get(), from + done, piece, handle_);
    is_idle_ = false;
    Wait();
    CopyBytes(to + done, staging_.get(), piece);
  }
  Wait();
}

void CudaStream::Copy(char* to, const char* from, int64_t bytes) {
  if (bytes == 0) return;
  Defer({kCopy, Argument(to), Argument(from), bytes}, [=, this](StreamHandle stream) {
    return LIMBER_CALL(driver_, cuMemcpyDtoDAsync_v2, to, from, bytes, stream);
  });
}

void CudaStream::Launch(const Function& function, const Grid& grid, Arguments arguments) {
  const int in_block = grid.members == kWarpThreads
                           ? static_cast<int>(std::min<int64_t>(grid.teams, kWarpTeamsInBlock))
                           : 1;
  const auto blocks = static_cast<unsigned>(std::min(CeilDivide(grid.teams, in_block), kMaxBlocks));
  Arguments key = {kLaunch, Argument(function.handle), grid.teams, grid.members};
  key.insert(key.end(), arguments.begin(), arguments.end());
  Defer(key, [=, this, entry = function.handle](StreamHandle stream) mutable {
    return LIMBER_CALL(driver_, cuLaunchKernel, entry, blocks, 1, 1, grid.members, in_block, 1, 0,
                       stream, AddressesOf(arguments).data(), nullptr);
  });
}

void CudaStream::LaunchForCalls(const Function& function, const Grid& grid, const char* table,
                                int64_t calls) {
  const int in_block = grid.members == kWarpThreads ? kWarpTeamsInBlock : 1;
  const int64_t blocks_each = std::min(CeilDivide(grid.teams, in_block), kMaxBlocks / calls);
  Launch(function, {calls * blocks_each * in_block, grid.members}, {Argument(table), calls});
}

bool CudaStream::LaunchTogether(const Function& function, int blocks, int threads, int shared_bytes,
                                Arguments arguments) {
  if (!Flush()) return false;
  const int result =
      driver_.cuLaunchCooperativeKernel(function.handle, blocks, 1, 1, threads, 1, 1, shared_bytes,
                                        handle_, AddressesOf(arguments).data());
  // A process that shares the device may have less of it than the occupancy query says.
  if (result == kDriverGridTooLarge) return false;
  status_ = driver_.Check(result, "cuLaunchCooperativeKernel");
  is_idle_ = false;
  return status_.ok();
}

void CudaStream::CheckInside(const char* elements, int64_t count, int64_t low, int64_t end,
                             int64_t ticket) {
  Launch(setup_.check_inside, {1, count <= kMaxBlockThreads ? kWarpThreads : kMaxBlockThreads},
         {Argument(elements), Argument(offence_.get()), count, low, end, ticket});
}

std::optional<Stream::Offence> CudaStream::TakeOffence() {
  if (!is_current_) return std::nullopt;
  const Offence first = std::exchange(offence(), {kNoTicket, 0});
  return first.ticket == kNoTicket ? std::nullopt : std::optional(first);
}

absl::Status CudaStream::StartBlas() {
  const Blas& blas = *setup_.blas;
  BlasHandle handle = nullptr;
  RETURN_IF_ERROR(LIMBER_CALL(blas, cublasCreate_v2, &handle));
  absl::Status status = LIMBER_CALL(blas, cublasSetMathMode, handle,
                                    setup_.allow_tf32 ? kBlasTf32 : kBlasTrueFloat32);
  if (status.ok()) {
    blas_ = handle;
  } else {
    status.Update(LIMBER_CALL(blas, cublasDestroy_v2, handle));
  }
  return status;
}

void CudaStream::Multiply(const Gemm& gemm, const char* lhs, const char* rhs, char* out) {
  if (status_.ok() && blas_ == nullptr) status_ = StartBlas();
  lhs += 4 * gemm.lhs.offset;
  rhs += 4 * gemm.rhs.offset;
  out += 4 * gemm.out.offset;
  Defer({kGemm, Argument(lhs), Argument(rhs), Argument(out), gemm.transposes_rhs, gemm.columns,
         gemm.rows, gemm.depth, gemm.batch, gemm.accumulates, gemm.lhs.leading, gemm.rhs.leading,
         gemm.out.leading, gemm.lhs.batch_stride, gemm.rhs.batch_stride, gemm.out.batch_stride},
        [=, this](StreamHandle stream) -> absl::Status {
          const float one = 1;
          const float kept = gemm.accumulates ? 1 : 0;
          RETURN_IF_ERROR(LIMBER_CALL(*setup_.blas, cublasSetStream_v2, blas_, stream));
          return LIMBER_CALL(*setup_.blas, cublasSgemmStridedBatched, blas_, gemm.transposes_rhs, 0,
                             gemm.columns, gemm.rows, gemm.depth, &one, rhs, gemm.rhs.leading,
                             gemm.rhs.batch_stride, lhs, gemm.lhs.leading, gemm.lhs.batch_stride,
                             &kept, out, gemm.out.leading, gemm.out.batch_stride, gemm.batch);
        });
}

}  // namespace limber::kernels::cuda
