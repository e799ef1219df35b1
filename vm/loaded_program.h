#ifndef LIMBER_VM_LOADED_PROGRAM_H_
#define LIMBER_VM_LOADED_PROGRAM_H_

#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "support/arithmetic.h"
#include "vm/heap.h"
#include "vm/program.h"
#include "vm/regions/find.h"

namespace limber::vm {

// A verified program with its kernels compiled and its constants where they need them. Immutable.
class LoadedProgram {
 public:
  static absl::StatusOr<std::unique_ptr<const LoadedProgram>> Load(Program program,
                                                                   const kernels::Backend& backend);

  const Program& program() const { return program_; }
  // Null if tensors live on the host.
  const kernels::Device* device() const { return kernels_.device.get(); }

  const kernels::LoadedKernel& kernel(int index) const { return *kernels_.kernels[index]; }
  // Only if there is a device.
  bool is_on_device(int kernel) const { return kernels_.is_on_device[kernel]; }

  const Ref& constant(int index) const { return constants_[index]; }
  size_t constant_bytes() const { return constant_bytes_; }
  // Where the host has the bytes of a constant on the device, or of a part of one that is not
  // empty.
  Ref OnHost(const Ref& part) const;

  // The program's functions, but that the first word of each loop which the back end has taken is
  // this plus the number of its region. With a device, that is so of each `loop` in it instead.
  static constexpr Word kFirstRegionOpcode = std::size(kInstructions);
  const std::vector<Function>& functions_with_regions() const {
    return functions_with_regions_.empty() ? program_.functions : functions_with_regions_;
  }
  int num_regions() const { return Count(regions_); }
  const LoopRegion& region(int number) const { return regions_[number]; }
  const kernels::LoadedRegion& region_code(int number) const { return *kernels_.regions[number]; }

 private:
  explicit LoadedProgram(Program program) : program_(std::move(program)) {}

  absl::Status LoadCode(const kernels::Backend& backend);
  absl::Status UploadConstants();
  // Fills the constants that follow the stored ones.
  absl::Status RunStartup();

  const Program program_;
  std::vector<LoopRegion> regions_;
  std::vector<Function> functions_with_regions_;
  kernels::LoadedKernels kernels_;
  std::shared_ptr<char> device_constants_;
  std::vector<Ref> constants_;
  size_t constant_bytes_ = 0;
  std::vector<Bytes> host_constants_;  // The stored ones, and then the startup function's.
};

}  // namespace limber::vm

#endif  // LIMBER_VM_LOADED_PROGRAM_H_
