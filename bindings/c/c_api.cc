#include "limber/c_api.h"

#include "limber/limber.h"
#include "limber/together.h"

struct LimberError {
  int code;
  std::string message;
};
struct LimberExecutable {
  limber::Executable model;
};
struct LimberValue {
  limber::Value value;
};
struct LimberSession {
  limber::Session session;
  std::atomic<bool> cancelled = false;
  double timeout = 0;
  limber::Device output_device = limber::Device::kCpu;
};

namespace {

static_assert(LIMBER_FLOAT64 == static_cast<int>(limber::ElementType::kFloat64) &&
              LIMBER_CUDA == static_cast<int>(limber::Device::kCuda));

LimberError* ToError(const absl::Status& status) {
  if (status.ok()) return nullptr;
  return new LimberError{status.raw_code(), std::string(status.message())};
}

LimberError* GiveList(absl::StatusOr<std::vector<limber::Value>> values, LimberValue** list) {
  *list = values.ok() ? new LimberValue{limber::Value::List(*values)} : nullptr;
  return ToError(values.status());
}

LimberError* GiveModel(const absl::StatusOr<limber::Executable>& model, LimberExecutable** handle) {
  *handle = model.ok() ? new LimberExecutable{*model} : nullptr;
  return ToError(model.status());
}

const std::vector<limber::Port>& PortsOf(const LimberExecutable* executable, LimberPorts ports) {
  if (ports == LIMBER_INPUTS) return executable->model.inputs();
  if (ports == LIMBER_DEFAULTS) return executable->model.defaults();
  return ports == LIMBER_OUTPUTS ? executable->model.outputs() : executable->model.states();
}

std::vector<limber::Value> ValuesOf(LimberValue* const* handles, size_t count) {
  std::vector<limber::Value> values;
  for (size_t i = 0; i < count; ++i) values.push_back(handles[i]->value);
  return values;
}

limber::RunOptions BeginRun(LimberSession* session) {
  session->cancelled = false;
  limber::RunOptions options = {.cancelled = &session->cancelled,
                                .output_device = session->output_device};
  if (session->timeout > 0) options.deadline = limber::DeadlineAfter(session->timeout);
  return options;
}

}  // namespace

int limber_error_code(const LimberError* error) { return error->code; }
const char* limber_error_message(const LimberError* error) { return error->message.c_str(); }
void limber_error_free(LimberError* error) { delete error; }

LimberError* limber_executable_load(const char* path, LimberExecutable** executable) {
  return GiveModel(limber::Executable::Load(path), executable);
}

LimberError* limber_executable_load_native(const char* path, const char* native_code,
                                           LimberExecutable** executable) {
  return GiveModel(limber::Executable::Load(path, native_code), executable);
}

void limber_executable_free(LimberExecutable* executable) { delete executable; }

size_t limber_port_count(const LimberExecutable* executable, LimberPorts ports) {
  return PortsOf(executable, ports).size();
}

const char* limber_port_name(const LimberExecutable* executable, LimberPorts ports, size_t index) {
  const std::vector<limber::Port>& all = PortsOf(executable, ports);
  return index < all.size() ? all[index].name.c_str() : nullptr;
}

const char* limber_port_description(const LimberExecutable* executable, LimberPorts ports,
                                    size_t index) {
  const std::vector<limber::Port>& all = PortsOf(executable, ports);
  return index < all.size() ? all[index].description.c_str() : nullptr;
}

int limber_port_as_tensor(const LimberExecutable* executable, LimberPorts ports, size_t index,
                          LimberTensor* tensor) {
  const std::vector<limber::Port>& all = PortsOf(executable, ports);
  const limber::Port* port = index < all.size() ? &all[index] : nullptr;
  if (port == nullptr || !port->type || !port->shape) return 0;
  *tensor = {static_cast<LimberElementType>(*port->type),
             port->shape->size(),
             port->shape->data(),
             nullptr,
             0,
             LIMBER_CPU};
  return 1;
}

LimberValue* limber_value_tensor(const LimberTensor* tensor) {
  // A run refuses a type that is not known.
  const auto type = static_cast<limber::ElementType>(std::min<unsigned>(tensor->type, UINT8_MAX));
  return new LimberValue{limber::Tensor(type, {tensor->shape, tensor->shape + tensor->rank},
                                        tensor->data, tensor->size_in_bytes, nullptr,
                                        static_cast<limber::Device>(tensor->device))};
}

LimberValue* limber_value_node(const char* constructor, LimberValue* const* children,
                               size_t count) {
  return new LimberValue{
      limber::Value::Node(constructor ? constructor : "", ValuesOf(children, count))};
}

void limber_value_free(LimberValue* value) { delete value; }

int limber_value_as_tensor(const LimberValue* value, LimberTensor* tensor) {
  const limber::Tensor* held = value->value.tensor();
  if (held == nullptr) return 0;
  *tensor = {static_cast<LimberElementType>(held->type()),
             held->shape().size(),
             held->shape().data(),
             held->data(),
             held->size_in_bytes(),
             static_cast<LimberDevice>(held->device())};
  return 1;
}

const char* limber_value_constructor(const LimberValue* value) {
  return value->value.constructor().c_str();
}

size_t limber_value_child_count(const LimberValue* value) { return value->value.children().size(); }

LimberValue* limber_value_child(const LimberValue* value, size_t index) {
  const std::vector<limber::Value>& children = value->value.children();
  return index < children.size() ? new LimberValue{children[index]} : nullptr;
}

LimberSession* limber_session_new(const LimberExecutable* executable, int threads,
                                  size_t memory_limit, int64_t recursion_limit) {
  limber::SessionOptions options = {.threads = threads};
  if (memory_limit != 0) options.memory_limit = memory_limit;
  if (recursion_limit != 0) options.recursion_limit = recursion_limit;
  return new LimberSession{limber::Session(executable->model, options)};
}

void limber_session_free(LimberSession* session) { delete session; }

void limber_session_set_timeout(LimberSession* session, double seconds) {
  session->timeout = seconds;
}

void limber_session_set_output_device(LimberSession* session, LimberDevice device) {
  session->output_device = static_cast<limber::Device>(device);
}

void limber_session_set_seed(LimberSession* session, uint64_t seed) {
  session->session.SetSeed(seed);
}

LimberError* limber_session_run(LimberSession* session, LimberValue* const* inputs, size_t count,
                                LimberValue** outputs) {
  return limber_session_run_overriding(session, inputs, count, nullptr, nullptr, 0, outputs);
}

LimberError* limber_session_run_overriding(LimberSession* session, LimberValue* const* inputs,
                                           size_t count, const char* const* names,
                                           LimberValue* const* overrides, size_t override_count,
                                           LimberValue** outputs) {
  limber::RunOptions options = BeginRun(session);
  for (size_t i = 0; i < override_count; ++i)
    options.overrides.insert_or_assign(names[i], overrides[i]->value);
  return GiveList(session->session.Run(ValuesOf(inputs, count), options), outputs);
}

void limber_run_together(LimberCall* calls, size_t count, int together, int threads) {
  std::vector<limber::Call> all;
  for (const LimberCall& call : absl::MakeSpan(calls, count))
    all.push_back(
        {&call.session->session, ValuesOf(call.inputs, call.count), BeginRun(call.session)});
  limber::TogetherOptions options = {.threads = threads};
  if (together != 0) options.together = together;
  std::vector<limber::CallResult> results = limber::RunTogether(all, options);
  for (size_t c = 0; c < count; ++c)
    calls[c].error = GiveList(std::move(results[c]), &calls[c].outputs);
}

void limber_session_cancel(LimberSession* session) { session->cancelled = true; }

void limber_session_reset_state(LimberSession* session) { session->session.ResetState(); }

LimberError* limber_session_get_state(LimberSession* session, LimberValue** state) {
  return GiveList(session->session.GetState(), state);
}

LimberError* limber_session_set_state(LimberSession* session, const LimberValue* state) {
  if (state->value.tensor() != nullptr)
    return ToError(absl::InvalidArgumentError("the state must be a list of tensors"));
  return ToError(session->session.SetState(state->value.children()));
}
