/* Limber's inference API for C. It follows limber/limber.h, which says more about each part.
 *
 * A function that can fail returns NULL for success, or an error that the caller frees. Handles
 * that a function makes belong to the caller, and may be freed in any order. Pointers into a handle
 * last as long as it does. The free functions accept NULL. */

#ifndef LIMBER_C_API_H_
#define LIMBER_C_API_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct LimberError LimberError;
typedef struct LimberExecutable LimberExecutable;
typedef struct LimberSession LimberSession;
typedef struct LimberValue LimberValue;

typedef enum {
  LIMBER_BOOL,
  LIMBER_INT8,
  LIMBER_INT16,
  LIMBER_INT32,
  LIMBER_INT64,
  LIMBER_UINT8,
  LIMBER_UINT16,
  LIMBER_UINT32,
  LIMBER_UINT64,
  LIMBER_FLOAT16,
  LIMBER_BFLOAT16,
  LIMBER_FLOAT32,
  LIMBER_FLOAT64
} LimberElementType;

typedef enum { LIMBER_CPU, LIMBER_CUDA } LimberDevice;
typedef enum { LIMBER_INPUTS, LIMBER_OUTPUTS, LIMBER_STATES, LIMBER_DEFAULTS } LimberPorts;

/* A dense row-major array. */
typedef struct {
  LimberElementType type;
  size_t rank;
  const int64_t* shape;
  const void* data;
  size_t size_in_bytes;
  LimberDevice device;
} LimberTensor;

/* The number of the absl::StatusCode, such as 3 for an invalid argument. */
int limber_error_code(const LimberError* error);
const char* limber_error_message(const LimberError* error);
void limber_error_free(LimberError* error);

LimberError* limber_executable_load(const char* path, LimberExecutable** executable);
/* The same, with the library that `vmcompile --native` made for it. The lite runtime needs this. */
LimberError* limber_executable_load_native(const char* path, const char* native_code,
                                           LimberExecutable** executable);
void limber_executable_free(LimberExecutable* executable);
size_t limber_port_count(const LimberExecutable* executable, LimberPorts ports);
/* These give NULL for an index that is too large. A description is like "int64[batch, seq]". */
const char* limber_port_name(const LimberExecutable* executable, LimberPorts ports, size_t index);
const char* limber_port_description(const LimberExecutable* executable, LimberPorts ports,
                                    size_t index);
/* If the port is a tensor of one rank, fills in its type and shape, with -1 for a size that varies,
 * and gives 1. Else gives 0. */
int limber_port_as_tensor(const LimberExecutable* executable, LimberPorts ports, size_t index,
                          LimberTensor* tensor);

/* The shape is copied. The elements are not, and must outlive the runs that are given them. */
LimberValue* limber_value_tensor(const LimberTensor* tensor);
/* A node of an algebraic data type, or for a NULL constructor, a list. */
LimberValue* limber_value_node(const char* constructor, LimberValue* const* children, size_t count);
void limber_value_free(LimberValue* value);
/* Fills `tensor` and gives 1 if the value is one, and else gives 0. */
int limber_value_as_tensor(const LimberValue* value, LimberTensor* tensor);
/* Empty unless the value is a node. */
const char* limber_value_constructor(const LimberValue* value);
size_t limber_value_child_count(const LimberValue* value);
/* A new handle, or NULL for an index that is too large. */
LimberValue* limber_value_child(const LimberValue* value, size_t index);

/* Zero gives each its default: all cores, no limit on memory, and ten million nested calls. */
LimberSession* limber_session_new(const LimberExecutable* executable, int threads,
                                  size_t memory_limit, int64_t recursion_limit);
void limber_session_free(LimberSession* session);
/* These hold for later runs. A timeout of zero is none. */
void limber_session_set_timeout(LimberSession* session, double seconds);
void limber_session_set_output_device(LimberSession* session, LimberDevice device);
/* Starts the sequence of random values for this seed. Without one, they are unpredictable. */
void limber_session_set_seed(LimberSession* session, uint64_t seed);
/* Gives a list with a value for each output. */
LimberError* limber_session_run(LimberSession* session, LimberValue* const* inputs, size_t count,
                                LimberValue** outputs);
/* The same, with values for some of the executable's defaults, each with its name. */
LimberError* limber_session_run_overriding(LimberSession* session, LimberValue* const* inputs,
                                           size_t count, const char* const* names,
                                           LimberValue* const* overrides, size_t override_count,
                                           LimberValue** outputs);
/* Ends the run that is under way, if any. Another thread or a signal handler may call it. */
void limber_session_cancel(LimberSession* session);

/* One call for limber_run_together, which fills in one of the last two and sets the other to NULL.
 */
typedef struct {
  LimberSession* session;
  LimberValue* const* inputs;
  size_t count;
  LimberValue* outputs;
  LimberError* error;
} LimberCall;

/* Runs the calls as limber_session_run would, but `together` at a time, so that each product with
 * the weights serves them all. Each fails, times out or is cancelled alone. Calls of one session
 * run in their order. Zero gives each option its default: 32 calls, and all cores. */
void limber_run_together(LimberCall* calls, size_t count, int together, int threads);

/* The state is a list with a tensor for each of the executable's states, or an empty one. */
void limber_session_reset_state(LimberSession* session);
LimberError* limber_session_get_state(LimberSession* session, LimberValue** state);
LimberError* limber_session_set_state(LimberSession* session, const LimberValue* state);

#ifdef __cplusplus
}
#endif

#endif /* LIMBER_C_API_H_ */
