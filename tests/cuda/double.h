// A stand-in for libcuda.so.1 and libcublas.so.13 that runs on the CPU.
//
// It is stricter than a GPU. The host faults on a device address, memory starts as garbage and
// ends at a guard page, and no work is done until someone waits for it. A call that breaks a rule
// of NVIDIA's documentation ends the process. For a whole process, CUDA_DOUBLE_MEMORY sets the
// device's bytes, and an empty CUDA_VISIBLE_DEVICES hides it.
//
// The blocks of a cooperative launch run in a random order between barriers, and a race between
// them, or a barrier that is not reached by all, ends the process too.

#ifndef LIMBER_TESTS_CUDA_DOUBLE_H_
#define LIMBER_TESTS_CUDA_DOUBLE_H_

#include <cstdint>

struct CudaDouble {
  // What a test can plant in cooperative launches, to see it caught.
  enum class Fault : uint8_t {
    kNone,
    kNoWaiting,     // No block waits at a barrier of the grid.
    kAbsentThread,  // One thread passes the barriers of its block by.
    kAbsentBlock,   // One block does not arrive at those of the grid.
    kBusyDevice,    // A multiprocessor that the device reports is not to be had.
  };

  int64_t launches = 0;
  int64_t cooperative_launches = 0;  // These count as launches too.
  int64_t refused_launches = 0;
  int64_t grid_barriers = 0;
  int64_t graph_launches = 0;  // What is in them is counted too, as it runs.
  int64_t gemms = 0;
  int64_t tf32_gemms = 0;
  int64_t uploads = 0;
  int64_t downloads = 0;
  int64_t device_copies = 0;
  int64_t waits = 0;
  int64_t allocations = 0;
  int64_t live_allocations = 0;
  // The call that finds this at zero fails. Those that release something do not count.
  int64_t calls_until_failure = -1;
  Fault fault = Fault::kNone;
};

extern "C" CudaDouble* cuda_double();

#endif  // LIMBER_TESTS_CUDA_DOUBLE_H_
