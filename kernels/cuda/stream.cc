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
    return LIMBER_CALL(context.driver(), cuStreamCreate, &stream->handle_, kStreamDefault);
  }));
  return stream;
}

CudaStream::~CudaStream() {
  pool_.Trim();
  const auto destroy = [&] {
    absl::Status status;
    if (blas_) status.Update(LIMBER_CALL(*setup_.blas, cublasDestroy_v2, blas_));
    if (handle_) status.Update(LIMBER_CALL(driver_, cuStreamDestroy_v2, handle_));
    return status;
  };
  setup_.context->While(destroy).IgnoreError();  // There is nobody left to tell.
}

void CudaStream::Begin() {
  status_ = setup_.context->Push();
  is_current_ = status_.ok();
  if (is_current_) offence().ticket = kNoTicket;
}

absl::Status CudaStream::End() {
  Wait();
  if (std::exchange(is_current_, false)) status_.Update(setup_.context->Pop());
  return status_;
}

// It waits after a failure too, since the work before that may still be using memory.
void CudaStream::Wait() {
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
  for (int64_t done = 0; done < bytes && status_.ok();) {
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
  for (int64_t done = 0; done < bytes && status_.ok(); done += kStagingBytes) {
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
  if (bytes == 0 || !status_.ok()) return;
  status_ = LIMBER_CALL(driver_, cuMemcpyDtoDAsync_v2, to, from, bytes, handle_);
  is_idle_ = false;
}

void CudaStream::Launch(const Function& function, const Grid& grid,
                        absl::Span<const void*> arguments) {
  if (!status_.ok()) return;
  const int in_block = grid.members == kWarpThreads
                           ? static_cast<int>(std::min<int64_t>(grid.teams, kWarpTeamsInBlock))
                           : 1;
  const auto blocks = static_cast<unsigned>(std::min(CeilDivide(grid.teams, in_block), kMaxBlocks));
  status_ = LIMBER_CALL(driver_, cuLaunchKernel, function.handle, blocks, 1, 1, grid.members,
                        in_block, 1, 0, handle_, const_cast<void**>(arguments.data()), nullptr);
  is_idle_ = false;
}

bool CudaStream::LaunchTogether(const Function& function, int blocks, int threads, int shared_bytes,
                                absl::Span<const void*> arguments) {
  if (!status_.ok()) return false;
  const int result =
      driver_.cuLaunchCooperativeKernel(function.handle, blocks, 1, 1, threads, 1, 1, shared_bytes,
                                        handle_, const_cast<void**>(arguments.data()));
  // A process that shares the device may have less of it than the occupancy query says.
  if (result == kDriverGridTooLarge) return false;
  status_ = driver_.Check(result, "cuLaunchCooperativeKernel");
  is_idle_ = false;
  return status_.ok();
}

void CudaStream::CheckInside(const char* elements, int64_t count, int64_t low, int64_t end,
                             int64_t ticket) {
  const char* record = offence_.get();
  const void* arguments[] = {Argument(elements), Argument(record), Argument(count),
                             Argument(low),      Argument(end),    Argument(ticket)};
  Launch(setup_.check_inside, {1, count <= kMaxBlockThreads ? kWarpThreads : kMaxBlockThreads},
         absl::MakeSpan(arguments));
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
  absl::Status status = LIMBER_CALL(blas, cublasSetStream_v2, handle, handle_);
  status.Update(LIMBER_CALL(blas, cublasSetMathMode, handle,
                            setup_.allow_tf32 ? kBlasTf32 : kBlasTrueFloat32));
  if (status.ok()) {
    blas_ = handle;
  } else {
    status.Update(LIMBER_CALL(blas, cublasDestroy_v2, handle));
  }
  return status;
}

void CudaStream::Multiply(const Gemm& gemm, const char* lhs, const char* rhs, char* out) {
  if (status_.ok() && blas_ == nullptr) status_ = StartBlas();
  if (!status_.ok()) return;
  const float one = 1;
  const float kept = gemm.accumulates ? 1 : 0;
  status_ = LIMBER_CALL(*setup_.blas, cublasSgemmStridedBatched, blas_, gemm.transposes_rhs, 0,
                        gemm.columns, gemm.rows, gemm.depth, &one, rhs + 4 * gemm.rhs.offset,
                        gemm.rhs.leading, gemm.rhs.batch_stride, lhs + 4 * gemm.lhs.offset,
                        gemm.lhs.leading, gemm.lhs.batch_stride, &kept, out + 4 * gemm.out.offset,
                        gemm.out.leading, gemm.out.batch_stride, gemm.batch);
  is_idle_ = false;
}

}  // namespace limber::kernels::cuda
