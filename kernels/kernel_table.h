// A description as the table of kernel.fbs, and back.

#ifndef LIMBER_KERNELS_KERNEL_TABLE_H_
#define LIMBER_KERNELS_KERNEL_TABLE_H_

#include "kernels/description.h"
#include "kernels/kernel_generated.h"
#include "support/tables.h"

namespace limber::kernels {

flatbuffers::Offset<schema::Kernel> WriteKernel(TableWriter& writer, const Kernel& kernel);

// The result has yet to be verified.
Kernel ReadKernel(TableReader& reader, const schema::Kernel& table);

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_KERNEL_TABLE_H_
