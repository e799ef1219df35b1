#ifndef LIMBER_VM_REGIONS_PLAN_MEMORY_H_
#define LIMBER_VM_REGIONS_PLAN_MEMORY_H_

#include "kernels/region.h"

namespace limber::vm {

// Gives each step that needs memory its slots, and settles which registers are inputs and outputs.
// On entry, `is_output` says only that code outside names the register. Gives false if the region
// would keep too many generations of one tensor. With `shares_slots`, temporaries that are never
// live together have the same.
bool PlanMemory(kernels::Region& region, bool shares_slots);

}  // namespace limber::vm

#endif  // LIMBER_VM_REGIONS_PLAN_MEMORY_H_
