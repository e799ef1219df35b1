#ifndef LIMBER_VM_REGIONS_FIND_H_
#define LIMBER_VM_REGIONS_FIND_H_

#include <vector>

#include "kernels/region.h"
#include "vm/program.h"

namespace limber::vm {

// A loop of a function's code, and where the parts of its region came from.
struct LoopRegion {
  int function = 0;
  Word begin = 0;  // The first instruction of its body.
  Word end = 0;    // The one after its `loop`.
  kernels::Region region;
  std::vector<Word> integer_registers;
  std::vector<Word> reference_registers;
  std::vector<Word> offsets;  // Of each step's instruction.
  std::vector<Word> sites;    // Of each call.
};

// The outermost loops that can be regions: those that touch no record and call no function. The
// program must be verified, and must outlive the result.
std::vector<LoopRegion> FindRegions(const Program& program);

}  // namespace limber::vm

#endif  // LIMBER_VM_REGIONS_FIND_H_
