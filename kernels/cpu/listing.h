#ifndef LIMBER_KERNELS_CPU_LISTING_H_
#define LIMBER_KERNELS_CPU_LISTING_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/abi.h"

namespace limber::kernels::cpu {

// The code that one executable needs on one target, and its symbols. It refers to its arguments.
struct Listing {
  enum class Naming : uint8_t {
    // Equal code has one name in every executable, so it can be cached.
    kByContent,
    // The names hold for this executable only, but do not depend on how the runtime was built.
    kByPosition,
  };
  Listing(KernelList kernels, RegionList regions, const Target& target, Naming naming);

  const KernelList kernels;
  const RegionList regions;
  const Target& target;
  std::set<std::pair<WeightKind, TileGroup>> tiles;
  std::map<const Kernel*, std::string> kernel_symbols;  // Routines have none.
  std::vector<std::string> region_symbols;
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LISTING_H_
