#ifndef LIMBER_VM_GATHER_CONSTANTS_H_
#define LIMBER_VM_GATHER_CONSTANTS_H_

#include <vector>

#include "absl/types/span.h"
#include "support/bytes.h"
#include "vm/program.h"
#include "vm/regions/find.h"

namespace limber::vm {

// Replaces those of the program's constants that gain from huge pages by copies that lie in them.
void GatherConstants(const Program& program, absl::Span<const LoopRegion> regions,
                     std::vector<Bytes>& constants);

}  // namespace limber::vm

#endif  // LIMBER_VM_GATHER_CONSTANTS_H_
