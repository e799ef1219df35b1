#include "bindings/cpp/workspace.h"

#include "bindings/cpp/tensors.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber {
namespace {

// Memory that so many runs in a row have had no need of goes back to the system.
constexpr int64_t kRecentRuns = 16;

}  // namespace

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create(
    const vm::LoadedProgram& loaded, const allocator::PoolOptions& options) {
  auto pool = std::make_unique<allocator::Pool>(options);
  std::unique_ptr<kernels::Stream> stream;
  if (loaded.device() != nullptr) {
    ASSIGN_OR_RETURN(stream, loaded.device()->NewStream(pool.get()));
  }
  return std::unique_ptr<Workspace>(new Workspace(loaded, std::move(pool), std::move(stream)));
}

Workspace::Workspace(const vm::LoadedProgram& loaded, std::unique_ptr<allocator::Pool> pool,
                     std::unique_ptr<kernels::Stream> stream)
    : signature_(loaded.program().signature),
      positional_(signature_.PositionalInputs()),
      pool_(std::move(pool)),
      stream_(std::move(stream)),
      interpreter_(&loaded, pool_.get(), stream_.get()),
      marshaller_(&signature_, &interpreter_.heap(), &interpreter_.placement()),
      loans_(&interpreter_.heap(), pool_.get()) {
  for (const DefaultSpec& fallback : signature_.defaults) {
    if (!signature_.IsStateInput(fallback.input))
      defaults_.emplace_back(fallback.input, TensorOf(fallback, signature_));
  }
}

absl::Status Workspace::Perform(absl::FunctionRef<absl::Status()> work, void* callers_stream) {
  if (stream_ != nullptr) stream_->Begin(callers_stream);
  absl::Status status;
  try {
    status = work();
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of memory");
  }
  if (stream_ != nullptr) status.Update(stream_->End());
  return status;
}

absl::StatusOr<std::vector<Value>> Workspace::Run(absl::Span<const Value> inputs,
                                                  const RunOptions& options,
                                                  const vm::RunControl& control,
                                                  CarriedState& state, RandomKeys& keys) {
  std::vector<Value> outputs;
  absl::Status status = Perform(
      [&] {
        loans_.Settle();
        RETURN_IF_ERROR(Bind(inputs, options.overrides));
        if (signature_.random_key) RETURN_IF_ERROR(Bind(*signature_.random_key, keys.Peek()));
        RETURN_IF_ERROR(state.Lend(marshaller_, records_));
        RETURN_IF_ERROR(interpreter_.Run(records_, control));
        RETURN_IF_ERROR(Collect(options.output_device, outputs));
        RETURN_IF_ERROR(state.Prepare(marshaller_, records_));
        const bool moves_on = !signature_.states.empty() || signature_.random_key;
        const bool is_cancelled = moves_on && control.should_stop && (*control.should_stop)(true);
        return is_cancelled ? absl::CancelledError("the run was cancelled") : absl::OkStatus();
      },
      options.cuda_stream);
  for (const vm::Ref& record : records_) interpreter_.heap().Release(record);
  records_.clear();
  state.Conclude(status.ok(), interpreter_.heap());
  if (++runs_ % kRecentRuns == 0) ShedSurplus();
  if (!status.ok()) return status;
  keys.Advance();
  return outputs;
}

absl::StatusOr<std::vector<Value>> Workspace::GetState(const CarriedState& state) {
  std::vector<Value> values;
  RETURN_IF_ERROR(Perform([&] {
    ASSIGN_OR_RETURN(values, state.Get(marshaller_));
    return absl::OkStatus();
  }));
  return values;
}

absl::Status Workspace::SetState(absl::Span<const Value> values, CarriedState& state) {
  absl::Status status = Perform([&] {
    loans_.Settle();  // The new state can then lie where results did.
    return state.Prepare(marshaller_, values);
  });
  state.Conclude(status.ok(), interpreter_.heap());
  return status;
}

absl::Status Workspace::Bind(int input, const Value& value) {
  ASSIGN_OR_RETURN(records_[input], marshaller_.ToRecord(value, signature_.inputs[input]));
  return absl::OkStatus();
}

absl::Status Workspace::Bind(absl::Span<const Value> inputs,
                             const std::map<std::string, Value>& overrides) {
  records_.resize(signature_.inputs.size());
  for (int i = 0; i < Count(positional_); ++i) RETURN_IF_ERROR(Bind(positional_[i], inputs[i]));
  for (const auto& [input, fallback] : defaults_) {
    const auto given = overrides.find(signature_.inputs[input].name);
    RETURN_IF_ERROR(Bind(input, given == overrides.end() ? fallback : given->second));
  }
  return absl::OkStatus();
}

absl::Status Workspace::Collect(Device device, std::vector<Value>& outputs) {
  outputs.reserve(records_.size());
  for (int i = 0; i < Count(records_); ++i) {
    if (signature_.IsStateOutput(i)) continue;
    ASSIGN_OR_RETURN(Value output, marshaller_.FromRecord(records_[i], signature_.outputs[i].spec,
                                                          device, &loans_));
    outputs.push_back(std::move(output));
  }
  return absl::OkStatus();
}

void Workspace::ShedSurplus() {
  interpreter_.ShedSurplus();
  if (stream_ != nullptr) stream_->pool().ShedSurplus();
  pool_->ShedSurplus();
}

}  // namespace limber
