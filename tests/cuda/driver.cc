#include <cstring>
#include <utility>

#include "support/bytes.h"
#include "support/status.h"
#include "tests/cuda/device.h"
#include "tests/cuda/double.h"
#include "tests/cuda/host_module.h"

namespace limber::cuda_double {
namespace {

// Few, so that tests are quick, and odd, so that work does not divide evenly.
constexpr int kMultiprocessors = 3;
constexpr int kMaxSharedBytes = 64 << 10;

int BlocksOnMultiprocessor(FunctionHandle function, unsigned threads, size_t shared_bytes) {
  return threads <= function->max_threads &&
         std::cmp_less_equal(shared_bytes, function->max_dynamic_shared_bytes);
}

void QueueLaunch(FunctionHandle function, const Shape& shape, StreamHandle stream,
                 void** parameters) {
  LIMBER_CHECK(shape.blocks >= 1 && shape.blocks <= INT32_MAX && shape.x >= 1 && shape.y >= 1);
  LIMBER_CHECK(shape.x * shape.y <= std::min(function->max_threads, 1024U));
  LIMBER_CHECK(8 * function->num_arguments <= 4096);
  std::vector<int64_t> arguments;
  for (int a = 0; a < function->num_arguments; ++a)
    arguments.push_back(LoadUnaligned<int64_t>(parameters[a]));
  stream->queue.emplace_back([=] {
    ++::cuda_double()->launches;
    RunGrid(function->run, arguments.data(), shape, function->meets);
  });
}

int QueueCopy(StreamHandle stream, void* to, const void* from, size_t bytes, int64_t& count) {
  const auto distance = std::abs(static_cast<char*>(to) - static_cast<const char*>(from));
  LIMBER_CHECK(static_cast<size_t>(distance) >= bytes);
  stream->queue.emplace_back([=, &count] {
    ++count;
    std::memcpy(to, from, bytes);
  });
  return 0;
}

}  // namespace

extern "C" {

#define LIMBER_DECLARE(name, ...) int name(__VA_ARGS__);
LIMBER_CUDA_DRIVER(LIMBER_DECLARE)

int cuGetErrorString(int, const char** text) {
  *text = "a failure of the double";
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}

int cuInit(unsigned flags) {
  LIMBER_CHECK(flags == 0);
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && *visible == '\0' ? kDriverNoDevice : 0;
}

int cuDeviceGet(int* device, int ordinal) { return *device = ordinal; }

int cuDevicePrimaryCtxRetain(ContextHandle* context, int) {
  *context = reinterpret_cast<ContextHandle>(&TheMemory());
  return 0;
}

int cuDevicePrimaryCtxRelease_v2(int) { return 0; }

int cuCtxPushCurrent_v2(ContextHandle context) {
  LIMBER_CHECK(context == reinterpret_cast<ContextHandle>(&TheMemory()));
  ++PushedContexts();
  return 0;
}

int cuCtxPopCurrent_v2(ContextHandle*) {
  LIMBER_CHECK(PushedContexts()-- > 0);
  return 0;
}

int cuModuleLoadDataEx(ModuleHandle* module, const void* image, unsigned, int*, void**) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  *module = new OpaqueModule(static_cast<const char*>(image));
  return 0;
}

int cuModuleUnload(ModuleHandle module) {
  const Call call;
  delete module;
  return 0;
}

int cuModuleGetFunction(FunctionHandle* function, ModuleHandle module, const char* name) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  *function = &module->entries.at(name);
  return 0;
}

int cuMemAlloc_v2(char** address, size_t bytes) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  *address = TheMemory().Allocate(bytes);
  if (*address == nullptr) return kDriverOutOfMemory;
  ++::cuda_double()->allocations;
  ++::cuda_double()->live_allocations;
  return 0;
}

int cuMemFree_v2(char* address) {
  const Call call;
  TheMemory().Free(address);
  --::cuda_double()->live_allocations;
  return 0;
}

int cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  *memory = TheMemory().AllocatePinned(bytes);
  return 0;
}

int cuMemFreeHost(void* memory) {
  const Call call;
  TheMemory().FreePinned(memory);
  return 0;
}

int cuMemcpyHtoDAsync_v2(char* to, const void* from, size_t bytes, StreamHandle stream) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  LIMBER_CHECK(TheMemory().IsPinned(from, bytes));
  return QueueCopy(stream, TheMemory().Resolve(to, bytes), from, bytes, ::cuda_double()->uploads);
}

int cuMemcpyDtoHAsync_v2(void* to, const char* from, size_t bytes, StreamHandle stream) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  LIMBER_CHECK(TheMemory().IsPinned(to, bytes));
  return QueueCopy(stream, to, TheMemory().Resolve(from, bytes), bytes, ::cuda_double()->downloads);
}

int cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, StreamHandle stream) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  return QueueCopy(stream, TheMemory().Resolve(to, bytes), TheMemory().Resolve(from, bytes), bytes,
                   ::cuda_double()->device_copies);
}

int cuStreamCreate(StreamHandle* stream, unsigned flags) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  *stream = new OpaqueStream{{}, flags != kStreamNonBlocking};
  return 0;
}

int cuStreamSynchronize(StreamHandle stream) {
  const Call call;
  LIMBER_CHECK(!stream->is_capturing);
  ++::cuda_double()->waits;
  for (const std::function<void()>& work : std::exchange(stream->queue, {})) work();
  return call.IsDoomed() ? kInjectedFailure : 0;
}

int cuStreamDestroy_v2(StreamHandle stream) {
  const Call call;
  LIMBER_CHECK(stream->queue.empty());
  delete stream;
  return 0;
}

int cuStreamBeginCapture_v2(StreamHandle stream, int mode) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  // Any other would make calls fail in threads that know nothing of it.
  LIMBER_CHECK(!stream->waits_for_default && mode == kCaptureRelaxed);
  LIMBER_CHECK(stream->queue.empty() && !std::exchange(stream->is_capturing, true));
  return 0;
}

int cuStreamEndCapture(StreamHandle stream, GraphHandle* graph) {
  const Call call;
  LIMBER_CHECK(std::exchange(stream->is_capturing, false));
  OpaqueGraph captured = {std::exchange(stream->queue, {})};
  *graph = call.IsDoomed() ? nullptr : new OpaqueGraph(std::move(captured));
  return *graph == nullptr ? kInjectedFailure : 0;
}

int cuGraphInstantiateWithFlags(GraphExecHandle* executable, GraphHandle graph,
                                unsigned long long) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  *executable = new OpaqueGraphExec{*graph};
  return 0;
}

int cuGraphDestroy(GraphHandle graph) {
  const Call call;
  delete graph;
  return 0;
}

int cuGraphLaunch(GraphExecHandle graph, StreamHandle stream) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  ++::cuda_double()->graph_launches;
  stream->queue.insert(stream->queue.end(), graph->work.begin(), graph->work.end());
  return 0;
}

int cuGraphExecDestroy(GraphExecHandle graph) {
  const Call call;
  delete graph;
  return 0;
}

int cuLaunchKernel(FunctionHandle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned x, unsigned y, unsigned z, unsigned shared_bytes, StreamHandle stream,
                   void** parameters, void** extra) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  LIMBER_CHECK(grid_y == 1 && grid_z == 1 && z == 1 && shared_bytes == 0 && extra == nullptr);
  QueueLaunch(function, {grid_x, x, y}, stream, parameters);
  return 0;
}

int cuLaunchCooperativeKernel(FunctionHandle function, unsigned grid_x, unsigned grid_y,
                              unsigned grid_z, unsigned x, unsigned y, unsigned z,
                              unsigned shared_bytes, StreamHandle stream, void** parameters) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  LIMBER_CHECK(grid_y == 1 && grid_z == 1 && z == 1);
  const int free = kMultiprocessors - (::cuda_double()->fault == CudaDouble::Fault::kBusyDevice);
  if (std::cmp_greater(grid_x, free * BlocksOnMultiprocessor(function, x * y, shared_bytes))) {
    ++::cuda_double()->refused_launches;
    return kDriverGridTooLarge;
  }
  ++::cuda_double()->cooperative_launches;
  QueueLaunch(function, {grid_x, x, y, shared_bytes, true}, stream, parameters);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  LIMBER_CHECK(attribute == kDeviceMultiprocessors || attribute == kDeviceMaxSharedBytes ||
               attribute == kDeviceLaunchesCooperatively);
  *value = attribute == kDeviceMultiprocessors  ? kMultiprocessors
           : attribute == kDeviceMaxSharedBytes ? kMaxSharedBytes
                                                : 1;
  return 0;
}

int cuFuncSetAttribute(FunctionHandle function, int attribute, int value) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  LIMBER_CHECK(attribute == kFunctionMaxDynamicSharedBytes &&
               value + kFixedSharedBytes <= kMaxSharedBytes);
  function->max_dynamic_shared_bytes = value;
  return 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, FunctionHandle function, int threads,
                                                size_t shared_bytes) {
  const Call call;
  if (call.IsDoomed()) return kInjectedFailure;
  *blocks = BlocksOnMultiprocessor(function, threads, shared_bytes);
  return 0;
}

}  // extern "C"

}  // namespace limber::cuda_double
