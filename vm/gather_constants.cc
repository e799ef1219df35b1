// The second-level cache is indexed by physical address, so weights that would just fit in it evict
// one another if they lie in the file's scattered pages. Larger ones, if each step of a loop reads
// them all, stall the prefetcher at every page. A copy slows the start, so there are limits to
// both.

#include "vm/gather_constants.h"

#include <algorithm>
#include <set>

#include "allocator/pool.h"
#include "support/arithmetic.h"

namespace limber::vm {
namespace {

using kernels::Step;

constexpr int64_t kLargestSmall = 1 << 20;
constexpr int64_t kLeastTotal = 256 << 10;
constexpr int64_t kMostSmallBytes = 8 << 20;
// More do not stay in the last-level cache, and main memory is slower than the pages.
constexpr int64_t kMostRecurrentBytes = 32 << 20;

std::set<int> SmallConstants(const std::vector<Bytes>& constants) {
  std::set<int> small;
  for (int c = 0; c < Count(constants); ++c) {
    if (std::ssize(constants[c]) <= kLargestSmall) small.insert(c);
  }
  return small;
}

// The registers that hold the right-hand sides of products in innermost loops, by function.
std::set<std::pair<int, int>> RecurrentFactors(absl::Span<const LoopRegion> regions) {
  const auto is_loop = [](const Step& step) { return step.kind == Step::Kind::kLoop; };
  std::set<std::pair<int, int>> factors;
  for (const LoopRegion& loop : regions) {
    const absl::Span<const Step> steps = loop.region.steps;
    for (int end = 0; end < Count(steps); ++end) {
      if (!is_loop(steps[end])) continue;
      const absl::Span<const Step> body = steps.first(end).subspan(steps[end].target);
      if (std::any_of(body.rbegin(), body.rend(), is_loop)) continue;
      for (const Step& step : body) {
        if (step.kind != Step::Kind::kKernel) continue;
        for (const kernels::Product& product : loop.region.calls[step.target]->products)
          factors.emplace(loop.function,
                          loop.reference_registers[step.tensors[product.rhs.buffer]]);
      }
    }
  }
  return factors;
}

std::set<int> RecurrentWeights(const Program& program, absl::Span<const LoopRegion> regions) {
  const std::set<std::pair<int, int>> factors = RecurrentFactors(regions);
  std::set<int> weights;
  for (int f = 0; f < Count(program.functions); ++f) {
    for (const ConstantRegister& entry : program.functions[f].constants) {
      if (factors.contains({f, entry.reference})) weights.insert(entry.constant);
    }
  }
  return weights;
}

int64_t RoomFor(const Bytes& constant) {
  return RoundUp(std::ssize(constant), allocator::Pool::kAlignment);
}

}  // namespace

void GatherConstants(const Program& program, absl::Span<const LoopRegion> regions,
                     std::vector<Bytes>& constants) {
  const auto room_for = [&](const std::set<int>& some) {
    int64_t total = 0;
    for (const int c : some) total += RoomFor(constants[c]);
    return total;
  };
  std::set<int> chosen = RecurrentWeights(program, regions);
  if (room_for(chosen) > kMostRecurrentBytes) chosen.clear();
  if (std::set<int> small = SmallConstants(constants); room_for(small) <= kMostSmallBytes)
    chosen.merge(small);
  if (room_for(chosen) < kLeastTotal) return;

  const int64_t total = RoundUp(room_for(chosen), allocator::kHugePageBytes);
  auto* next = static_cast<char*>(allocator::SystemPages().Acquire(total));
  if (next == nullptr) return;
  const std::shared_ptr<void> pages(
      next, [total](void* memory) { allocator::SystemPages().Release(memory, total); });
  for (const int c : chosen) {
    CopyBytes(next, constants[c].data(), constants[c].size());
    constants[c] = Bytes(pages, next, constants[c].size());
    next += RoomFor(constants[c]);
  }
}

}  // namespace limber::vm
