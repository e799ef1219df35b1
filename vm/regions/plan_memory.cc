// Plans a loop's memory by following each tensor back to the steps that may have made its memory. A
// step gets one slot, and one more for each register that may still hold what it made before:
//
//   allocate r1; kernel (r1 r0)     r1 is dead when its step comes again: one slot
//   allocate r2; kernel (r2 r1)     r0 then holds what was r2: two slots, which take turns
//   move r0, r2!; loop

#include "vm/regions/plan_memory.h"

#include <algorithm>
#include <map>

#include "absl/container/btree_set.h"
#include "absl/container/inlined_vector.h"
#include "support/arithmetic.h"

namespace limber::vm {
namespace {

using kernels::Region;
using kernels::Step;
using Kind = Step::Kind;
using Set = absl::btree_set<int>;

constexpr int kMaxOccupants = 8;
// Where a tensor's memory came from: a step, by its number, or this.
constexpr int kOutside = -1;

bool WritesInteger(const Step& step) {
  return step.kind == Kind::kCompute || step.kind == Kind::kLoad || step.kind == Kind::kSame ||
         step.kind == Kind::kLoop;
}
bool WritesTensor(const Step& step) { return step.result >= 0 && !WritesInteger(step); }
bool TakesMemory(const Step& step) {
  return step.kind == Kind::kAllocate || step.kind == Kind::kOwn || step.kind == Kind::kAppend;
}

// The steps that may follow this one. The end of the region counts as a step.
absl::InlinedVector<int, 2> Successors(const Region& region, int s) {
  const Step& step = region.steps[s];
  if (step.kind == Kind::kFail) return {};
  if (step.kind == Kind::kJump && step.integers.empty()) return {step.target};
  if (step.kind == Kind::kJump || step.kind == Kind::kLoop) return {s + 1, step.target};
  return {s + 1};
}

// Whether that added any.
bool AddAll(const Set& from, Set& to) {
  const size_t before = to.size();
  to.insert(from.begin(), from.end());
  return to.size() > before;
}

// For each step, the registers of one bank whose values may still be read when it starts. Those
// that the region never writes are left out.
std::vector<Set> FindLive(const Region& region, std::vector<Region::Register>& bank,
                          std::vector<int> Step::* reads, bool (*writes)(const Step&)) {
  for (const Step& step : region.steps) {
    if (writes(step))
      bank[step.result] = {.is_written = true, .is_output = bank[step.result].is_output};
  }
  std::vector<Set> live(region.steps.size() + 1);
  for (int r = 0; r < Count(bank); ++r) {
    if (bank[r].is_written && bank[r].is_output) live.back().insert(r);
  }
  for (bool changed = true; changed;) {
    // What one run of the region leaves, the next may read.
    changed = AddAll(live.front(), live.back());
    for (int s = Count(region.steps) - 1; s >= 0; --s) {
      const Step& step = region.steps[s];
      Set now;
      for (const int next : Successors(region, s)) AddAll(live[next], now);
      if (writes(step)) now.erase(step.result);
      for (const int r : step.*reads) {
        if (bank[r].is_written) now.insert(r);
      }
      changed |= now.size() > live[s].size();
      live[s] = std::move(now);
    }
  }
  for (int r = 0; r < Count(bank); ++r) {
    bank[r].is_input = !bank[r].is_written || live.front().contains(r);
    bank[r].is_output = live.back().contains(r);
  }
  return live;
}

class Planner {
 public:
  Planner(Region& region, std::vector<Set> live)
      : region_(region), live_(std::move(live)), origins_(live_.size()) {}

  bool Run(bool shares_slots) {
    TraceOrigins();
    Set lasting;  // The steps whose tensors outlive an iteration.
    std::map<int, Set> conflicts;
    for (int s = 0; s < Count(region_.steps); ++s) {
      Step& step = region_.steps[s];
      for (const auto& [tensor, origins] : origins_[s]) {
        if (step.kind == Kind::kLoop) AddAll(origins, lasting);
        if (!TakesMemory(step)) continue;
        if (origins.contains(s)) step.occupants.push_back(tensor);
        if (step.kind != Kind::kAllocate && MayShare(s, tensor)) step.sharers.push_back(tensor);
        for (const int other : origins) {
          conflicts[s].insert(other);
          conflicts[other].insert(s);
        }
      }
      if (Count(step.occupants) > kMaxOccupants) return false;
    }
    AssignSlots(shares_slots, lasting, conflicts);
    return true;
  }

 private:
  using Origins = std::map<int, Set>;  // By live register.

  Set OriginsOf(int s, int tensor) const {
    const auto found = origins_[s].find(tensor);
    if (found != origins_[s].end()) return found->second;
    return region_.tensors[tensor].is_written ? Set() : Set{kOutside};
  }

  bool MayShare(int s, int tensor) const {
    const int target = region_.steps[s].result;
    const Set& origins = origins_[s].at(tensor);
    return tensor != target && std::ranges::any_of(OriginsOf(s, target), [&](int origin) {
             return origins.contains(origin);
           });
  }

  Set OriginsOfResult(int s) const {
    const Step& step = region_.steps[s];
    Set origins = step.tensors.empty() ? Set() : OriginsOf(s, step.tensors.front());
    if (TakesMemory(step)) origins.insert(s);
    return origins;
  }

  void TraceOrigins() {
    for (const int tensor : live_.front()) origins_.front()[tensor] = {kOutside};
    for (bool changed = true; std::exchange(changed, false);) {
      for (int s = 0; s < Count(region_.steps); ++s) {
        const Step& step = region_.steps[s];
        for (const int next : Successors(region_, s)) {
          for (const int tensor : live_[next]) {
            const bool is_result = WritesTensor(step) && tensor == step.result;
            changed |= AddAll(is_result ? OriginsOfResult(s) : OriginsOf(s, tensor),
                              origins_[next][tensor]);
          }
        }
      }
    }
  }

  // Temporaries that are never live together share a slot, and so stay in the cache.
  void AssignSlots(bool shares_slots, const Set& lasting, std::map<int, Set>& conflicts) {
    std::map<int, std::vector<int>> shared;  // The steps of each such slot.
    for (int s = 0; s < Count(region_.steps); ++s) {
      Step& step = region_.steps[s];
      if (!TakesMemory(step)) continue;
      const bool is_temporary = shares_slots && !lasting.contains(s) && step.occupants.empty();
      const auto is_free = [&](const auto& slot) {
        return std::ranges::none_of(slot.second,
                                    [&](int other) { return conflicts[s].contains(other); });
      };
      const auto found = is_temporary ? std::ranges::find_if(shared, is_free) : shared.end();
      step.slot = found != shared.end() ? found->first : region_.num_slots;
      if (found == shared.end()) region_.num_slots += 1 + Count(step.occupants);
      if (is_temporary) shared[step.slot].push_back(s);
    }
  }

  Region& region_;
  const std::vector<Set> live_;
  std::vector<Origins> origins_;  // As each step starts.
};

}  // namespace

bool PlanMemory(Region& region, bool shares_slots) {
  FindLive(region, region.integers, &Step::integers, WritesInteger);
  return Planner(region, FindLive(region, region.tensors, &Step::tensors, WritesTensor))
      .Run(shares_slots);
}

}  // namespace limber::vm
