// Runs a grid of GPU threads, each on a stack of its own if they meet one another.

#ifndef LIMBER_TESTS_CUDA_THREADS_H_
#define LIMBER_TESTS_CUDA_THREADS_H_

#include <cstdint>

namespace limber::cuda_double {

// A block's shared memory starts with this much for the variables of fixed size.
inline constexpr unsigned kFixedSharedBytes = 256;

struct Shape {
  unsigned blocks;
  unsigned x;
  unsigned y;
  unsigned dynamic_shared_bytes = 0;
  bool is_cooperative = false;  // Whether all its blocks run at once.
};

using ThreadFunction = void (*)(const int64_t* arguments);
void RunGrid(ThreadFunction function, const int64_t* arguments, const Shape& shape, bool meets);

// What generated code calls in place of NVVM's intrinsics and of PTX's instructions.
enum class Register : int32_t { kTidX, kTidY, kNtidX, kNtidY, kCtaidX, kNctaidX };
uint32_t ReadRegister(Register which);
char* SharedMemory();
void Barrier();
void NamedBarrier(uint32_t name, uint32_t threads);
uint32_t ShuffleButterfly(uint32_t members, uint32_t value, uint32_t lane_bits, uint32_t last_lane);
void ReleaseAddOne(uint32_t* counter);
uint32_t AcquireLoad(const uint32_t* counter);
// Comes before each load and store of a cooperative kernel.
void NoteAccess(const char* address, uint32_t bytes, uint32_t writes);

}  // namespace limber::cuda_double

#endif  // LIMBER_TESTS_CUDA_THREADS_H_
