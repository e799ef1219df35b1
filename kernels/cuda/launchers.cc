#include "kernels/cuda/launchers.h"

#include <algorithm>

#include "ir/core/limits.h"
#include "kernels/cuda/mapping.h"
#include "kernels/footprint.h"
#include "support/arithmetic.h"

namespace limber::kernels::cuda {
namespace {

constexpr int64_t kTeamsToFillDevice = 4096;

Grid ForThreads(int64_t threads) {
  if (threads <= kWarpThreads) return {1, kWarpThreads};
  return {CeilDivide(threads, kMaxBlockThreads), kMaxBlockThreads};
}

Grid ForTeams(int64_t teams, double work) {
  const bool needs_block = work > kMaxLoopForWarp && teams < kTeamsToFillDevice;
  return {teams, needs_block ? kMaxBlockThreads : kWarpThreads};
}

CudaStream& StreamOf(const Launch& launch) { return static_cast<CudaStream&>(*launch.stream); }

void AddArguments(const Kernel& kernel, const Launch& launch, Arguments& arguments) {
  for (int b = 0; b < Count(kernel.buffers); ++b) arguments.push_back(Argument(launch.buffers[b]));
  arguments.insert(arguments.end(), launch.parameters, launch.parameters + kernel.num_parameters);
}

Outcome Queue(const Kernel& kernel, const Launch& launch, const Function& function,
              const Grid& grid, const char* products = nullptr) {
  Arguments arguments;
  AddArguments(kernel, launch, arguments);
  if (products != nullptr) arguments.push_back(Argument(products));
  StreamOf(launch).Launch(function, grid, std::move(arguments));
  return launch.stream->status().ok() ? Outcome::kDone : Outcome::kDeviceFailed;
}

// The gates of a cell multiply the same rows by constants that lie one after another, so they can
// be one batched call.
bool Follows(const Launch& launch, const Product& first, const Product& later, int64_t distance) {
  return launch.buffers[later.lhs.buffer] == launch.buffers[first.lhs.buffer] &&
         launch.buffers[later.rhs.buffer] == launch.buffers[first.rhs.buffer] + distance;
}

Gemm Batched(Gemm gemm, int count, int64_t rhs_stride, int64_t out_stride) {
  gemm.batch = count;
  gemm.lhs.batch_stride = 0;
  gemm.rhs.batch_stride = rhs_stride;
  gemm.out.batch_stride = out_stride;
  return gemm;
}

class NestLauncher : public LoadedKernel {
 public:
  NestLauncher(const Kernel& kernel, Entries entries)
      : kernel_(kernel),
        whole_(entries[Entry::kWhole]),
        epilogue_(entries[Entry::kEpilogue]),
        together_(entries[Entry::kTogether]) {}

  Outcome Run(const Launch& launch) const override {
    const std::optional<Domain> domain = footprint_.Check(launch);
    if (!domain) return Outcome::kOutOfBounds;
    if (domain->empty()) return Outcome::kDone;
    const int64_t bytes = CheckedProduct({domain->rows, domain->columns}, 4).value_or(INT64_MAX);
    if (bytes > 4 * kMaxTensorBytes) return Outcome::kOutOfBounds;
    std::vector<std::vector<Gemm>> plans;
    for (const Product& product : kernel_.products) {
      std::optional<std::vector<Gemm>> plan = PlanGemms(kernel_, product, launch.parameters);
      if (!plan) break;
      plans.push_back(*std::move(plan));
    }
    if (!plans.empty() && plans.size() == kernel_.products.size())
      return RunThroughBlas(launch, plans, bytes);
    return Queue(kernel_, launch, whole_, GridOf(whole_mapping_, launch));
  }

  int64_t RowsToShare(const Launch& launch) const override {
    const std::optional<Domain> domain = together_.handle ? footprint_.Check(launch) : std::nullopt;
    if (!domain || domain->rows > kMaxRowsForOwnCode || domain->columns > kMaxExtent) return 0;
    double weights = 0;
    for (const Product& product : kernel_.products) {
      weights += static_cast<double>(product.depth.Resolve(launch.parameters)) *
                 static_cast<double>(domain->columns);
    }
    return weights >= kLeastSharedWeights ? domain->rows : 0;
  }

  // One launch, on the first call's stream. Between two such, each call's work is on its own.
  void RunTogether(absl::Span<Share> shares) const override {
    CudaStream& stream = StreamOf(*shares[0].launch);
    // A call that has failed by itself must not take the others with it.
    const auto goes_on = [](const Share& share) { return StreamOf(*share.launch).Flush(); };
    if (shares.size() == 1 || !std::ranges::all_of(shares, goes_on))
      return LoadedKernel::RunTogether(shares);
    Arguments table;
    Grid grid = {0, kWarpThreads};
    for (const Share& share : shares) {
      AddArguments(kernel_, *share.launch, table);
      const Grid own = GridOf(whole_mapping_, *share.launch);
      grid = {std::max(grid.teams, own.teams), std::max(grid.members, own.members)};
    }
    const int64_t bytes = 8 * std::ssize(table);
    char* on_device = stream.pool().Allocate(bytes);
    if (on_device == nullptr) return LoadedKernel::RunTogether(shares);
    stream.Upload(on_device, reinterpret_cast<const char*>(table.data()), bytes);
    for (const Share& share : shares.subspan(1)) share.launch->stream->Wait();
    stream.LaunchForCalls(together_, grid, on_device, std::ssize(shares));
    stream.Wait();
    stream.pool().Free(on_device, bytes);
    for (Share& share : shares) {
      StreamOf(*share.launch).Note(stream.status());
      if (!share.launch->stream->status().ok()) share.outcome = Outcome::kDeviceFailed;
    }
  }

 private:
  Outcome RunThroughBlas(const Launch& launch, const std::vector<std::vector<Gemm>>& plans,
                         int64_t bytes_each) const {
    CudaStream& stream = StreamOf(launch);
    char* products = stream.pool().Allocate(plans.size() * bytes_each);
    if (products == nullptr) return Outcome::kOutOfMemory;
    for (int p = 0, count = 0; p < Count(plans); p += count) {
      const Product& product = kernel_.products[p];
      const int64_t stride = RoundUp(launch.buffer_bytes[product.rhs.buffer], kConstantAlignment);
      for (count = 1; p + count < Count(plans) && plans[p + count] == plans[p]; ++count) {
        if (plans[p].front().batch > 1 ||
            !Follows(launch, product, kernel_.products[p + count], count * stride))
          break;
      }
      for (Gemm gemm : plans[p]) {
        if (count > 1) gemm = Batched(gemm, count, stride / 4, bytes_each / 4);
        stream.Multiply(gemm, launch.buffers[product.lhs.buffer],
                        launch.buffers[product.rhs.buffer], products + p * bytes_each);
      }
    }
    const Outcome outcome =
        Queue(kernel_, launch, epilogue_, GridOf(epilogue_mapping_, launch), products);
    stream.pool().Free(products, plans.size() * bytes_each);
    return outcome;
  }

  Grid GridOf(const Mapping& mapping, const Launch& launch) const {
    const auto size = [&](const Size& s) { return s.Resolve(launch.parameters); };
    int64_t count = 1;
    for (const int v : mapping.parallel) count *= size(kernel_.extents[v]);
    if (mapping.kind == Mapping::Kind::kThreadPerPoint) return ForThreads(count);
    double work = 0;
    for (const std::vector<Size>& loop : mapping.loops) {
      double length = 1;
      for (const Size& extent : loop) length *= static_cast<double>(size(extent));
      work = std::max(work, length);
    }
    for (const Product& product : kernel_.products)
      work = std::max(
          work, static_cast<double>(size(product.depth)) * kMaxLoopForWarp / kMaxDepthForWarp);
    return ForTeams(count, work);
  }

  const Kernel& kernel_;
  const Function whole_;
  const Function epilogue_;
  const Function together_;
  const Footprint footprint_{kernel_};
  const Mapping whole_mapping_ = MappingOf(kernel_, Entry::kWhole);
  const Mapping epilogue_mapping_ = MappingOf(kernel_, Entry::kEpilogue);
};

class RoutineLauncher : public LoadedKernel {
 public:
  RoutineLauncher(const Kernel& kernel, Function function)
      : kernel_(kernel), function_(std::move(function)) {}

  Outcome Run(const Launch& launch) const override {
    const int64_t* sizes = launch.parameters;
    const int element = SizeOf(kernel_.buffers.back());
    const auto holds = [&](int buffer, absl::Span<const int64_t> shape, int size) {
      return CheckedProduct(shape, size).value_or(INT64_MAX) <= launch.buffer_bytes[buffer];
    };
    if (kernel_.routine == Routine::kCumulative) {
      if (!holds(0, {sizes, 3}, element) || !holds(1, {sizes, 3}, element))
        return Outcome::kOutOfBounds;
      if (CheckedProduct({sizes, 3}) == 0) return Outcome::kDone;
      return Queue(kernel_, launch, function_, ForThreads(sizes[0] * sizes[2]));
    }
    const int64_t chosen[] = {sizes[0], std::min(sizes[2], sizes[1])};
    if (!holds(0, chosen, element) || !holds(1, chosen, 8) || !holds(2, {sizes, 2}, element))
      return Outcome::kOutOfBounds;
    if (CheckedProduct(chosen) == 0) return Outcome::kDone;
    return Queue(kernel_, launch, function_, ForTeams(sizes[0], static_cast<double>(sizes[1])));
  }

 private:
  const Kernel& kernel_;
  const Function function_;
};

}  // namespace

std::unique_ptr<LoadedKernel> MakeLauncher(const Kernel& kernel, Entries entries) {
  if (kernel.routine) return std::make_unique<RoutineLauncher>(kernel, entries[Entry::kWhole]);
  return std::make_unique<NestLauncher>(kernel, std::move(entries));
}

}  // namespace limber::kernels::cuda
