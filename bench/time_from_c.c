/* Usage: time_lite MODEL NATIVE THREADS SECONDS OUTPUTS [SHAPE FILE]...
 *
 * Runs a model on inputs of raw elements, with shapes like "1 576", and writes the outputs'
 * elements to OUTPUTS. Prints the monotonic clock at the first answer, and then the time of each
 * warm run, in seconds. NATIVE may be empty for time_full, which is the same on the full runtime.
 */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "limber/c_api.h"

enum { kFirstInputArgument = 6, kMaxInputs = 16, kMaxRank = 8 };

static void Require(int holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "error: %s\n", complaint);
  exit(1);
}

static void ExitOn(LimberError* error) {
  if (error != NULL) Require(0, limber_error_message(error));
}

static double Now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Its elements last as long as the process. */
static LimberValue* ReadInput(LimberElementType type, char* sizes, const char* path) {
  int64_t shape[kMaxRank];
  size_t rank = 0;
  while (*sizes != '\0' && rank < kMaxRank) shape[rank++] = strtoll(sizes, &sizes, 10);
  FILE* file = fopen(path, "rb");
  Require(file != NULL && fseek(file, 0, SEEK_END) == 0, "cannot open an input");
  const size_t bytes = ftell(file);
  void* elements = malloc(bytes + 1);
  Require(fseek(file, 0, SEEK_SET) == 0 && fread(elements, 1, bytes, file) == bytes,
          "cannot read an input");
  fclose(file);
  const LimberTensor tensor = {type, rank, shape, elements, bytes, LIMBER_CPU};
  return limber_value_tensor(&tensor);
}

static void WriteOutputs(const LimberValue* outputs, const char* path) {
  FILE* file = fopen(path, "wb");
  Require(file != NULL, "cannot write the outputs");
  for (size_t i = 0; i < limber_value_child_count(outputs); ++i) {
    LimberValue* output = limber_value_child(outputs, i);
    LimberTensor tensor;
    Require(limber_value_as_tensor(output, &tensor), "an output is no tensor");
    fwrite(tensor.data, 1, tensor.size_in_bytes, file);
    limber_value_free(output);
  }
  fclose(file);
}

int main(int argc, char** argv) {
  Require(argc >= kFirstInputArgument, "too few arguments");
  LimberExecutable* model = NULL;
  ExitOn(*argv[2] ? limber_executable_load_native(argv[1], argv[2], &model)
                  : limber_executable_load(argv[1], &model));
  LimberSession* session = limber_session_new(model, atoi(argv[3]), 0, 0);
  LimberValue* inputs[kMaxInputs];
  size_t count = 0;
  for (int a = kFirstInputArgument; a + 1 < argc; a += 2, ++count) {
    LimberTensor port;
    Require(count < kMaxInputs && limber_port_as_tensor(model, LIMBER_INPUTS, count, &port),
            "the model takes no such input");
    inputs[count] = ReadInput(port.type, argv[a], argv[a + 1]);
  }

  LimberValue* outputs = NULL;
  ExitOn(limber_session_run(session, inputs, count, &outputs));
  printf("%.9f\n", Now());
  WriteOutputs(outputs, argv[5]);
  for (const double end = Now() + atof(argv[4]); Now() < end;) {
    limber_value_free(outputs);
    const double start = Now();
    ExitOn(limber_session_run(session, inputs, count, &outputs));
    printf("%.9f\n", Now() - start);
  }
  return 0;
}
