#ifndef LIMBER_BINDINGS_PYTHON_CACHE_H_
#define LIMBER_BINDINGS_PYTHON_CACHE_H_

#include <nanobind/nanobind.h>

namespace limber::python {

// Adds the functions that limber/_cache.py needs.
void DefineCacheFunctions(nanobind::module_& module);

}  // namespace limber::python

#endif  // LIMBER_BINDINGS_PYTHON_CACHE_H_
