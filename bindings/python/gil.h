#ifndef LIMBER_BINDINGS_PYTHON_GIL_H_
#define LIMBER_BINDINGS_PYTHON_GIL_H_

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

namespace limber::python {

// Releases the GIL for a scope.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (const abi::__forced_unwind&) {
      // Python is exiting, and ends its daemon threads here. Unwinding further would abort.
      while (true) pause();
    }
  }

 private:
  PyThreadState* thread_;
};

template <typename Work>
auto InBackground(Work work) {
  const WithoutGil release;
  return work();
}

}  // namespace limber::python

#endif  // LIMBER_BINDINGS_PYTHON_GIL_H_
