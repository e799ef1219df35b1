#ifndef LIMBER_BINDINGS_CPP_WORKSPACE_H_
#define LIMBER_BINDINGS_CPP_WORKSPACE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "bindings/cpp/carried_state.h"
#include "bindings/cpp/loans.h"
#include "bindings/cpp/random_keys.h"
#include "limber/limber.h"
#include "vm/interpreter.h"

namespace limber {

// All that a run needs but its threads and its session's state: scratch memory, an interpreter,
// and a stream if there is a device. One thread may use it at a time.
class Workspace {
 public:
  // The program must outlive it.
  static absl::StatusOr<std::unique_ptr<Workspace>> Create(const vm::LoadedProgram& loaded,
                                                           const allocator::PoolOptions& options);

  const allocator::Pool& pool() const { return *pool_; }

  // The inputs are as many as the program takes. The state and the keys move on if it succeeds.
  absl::StatusOr<std::vector<Value>> Run(absl::Span<const Value> inputs, const RunOptions& options,
                                         const vm::RunControl& control, CarriedState& state,
                                         RandomKeys& keys);
  absl::StatusOr<std::vector<Value>> GetState(const CarriedState& state);
  absl::Status SetState(absl::Span<const Value> values, CarriedState& state);

 private:
  Workspace(const vm::LoadedProgram& loaded, std::unique_ptr<allocator::Pool> pool,
            std::unique_ptr<kernels::Stream> stream);

  // All that touches tensors goes through here. The device has finished it on return.
  absl::Status Perform(absl::FunctionRef<absl::Status()> work, void* callers_stream = nullptr);
  absl::Status Bind(int input, const Value& value);
  absl::Status Bind(absl::Span<const Value> inputs, const std::map<std::string, Value>& overrides);
  absl::Status Collect(Device device, std::vector<Value>& outputs);
  void ShedSurplus();

  const Signature& signature_;
  const std::vector<int> positional_;
  std::vector<std::pair<int, Value>> defaults_;
  const std::unique_ptr<allocator::Pool> pool_;
  const std::unique_ptr<kernels::Stream> stream_;  // Null for the CPU.
  vm::Interpreter interpreter_;
  Marshaller marshaller_;
  Loans loans_;
  std::vector<vm::Ref> records_;  // The inputs of a run, and then its outputs.
  int64_t runs_ = 0;
};

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_WORKSPACE_H_
