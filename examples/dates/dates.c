/* Usage: dates_c dates.vmexe "3rd of March 2021"
 * or, with native code: dates_lite dates.vmexe "3rd of March 2021" dates.so */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "limber/c_api.h"

static void ExitOn(LimberError* error) {
  if (error == NULL) return;
  fprintf(stderr, "error: %s\n", limber_error_message(error));
  limber_error_free(error);
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    fputs("usage: dates_c MODEL TEXT [NATIVE_CODE]\n", stderr);
    return 1;
  }
  LimberExecutable* model = NULL;
  ExitOn(argc == 4 ? limber_executable_load_native(argv[1], argv[3], &model)
                   : limber_executable_load(argv[1], &model));
  LimberTensor takes;
  if (!limber_port_as_tensor(model, LIMBER_INPUTS, 0, &takes) || takes.type != LIMBER_INT64 ||
      takes.rank != 1) {
    fputs("error: the model does not take a vector of character codes\n", stderr);
    limber_executable_free(model);
    return 1;
  }
  LimberSession* session = limber_session_new(model, 0, 0, 0);

  const int64_t length = (int64_t)strlen(argv[2]);
  int64_t* codes = calloc(length + 1, sizeof *codes);
  for (int64_t i = 0; codes != NULL && i < length; ++i) codes[i] = (unsigned char)argv[2][i];
  const LimberTensor text = {LIMBER_INT64, 1, &length, codes, length * sizeof *codes, LIMBER_CPU};
  LimberValue* input = limber_value_tensor(&text);
  LimberValue* outputs = NULL;
  ExitOn(limber_session_run(session, &input, 1, &outputs));

  LimberValue* output = limber_value_child(outputs, 0);
  LimberTensor date;
  limber_value_as_tensor(output, &date);
  printf("%s -> ", argv[2]);
  for (int64_t i = 0; i < date.shape[0]; ++i) putchar((int)((const int64_t*)date.data)[i]);
  putchar('\n');

  limber_value_free(output);
  limber_value_free(outputs);
  limber_value_free(input);
  free(codes);
  limber_session_free(session);
  limber_executable_free(model);
  return 0;
}
