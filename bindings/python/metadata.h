#ifndef LIMBER_BINDINGS_PYTHON_METADATA_H_
#define LIMBER_BINDINGS_PYTHON_METADATA_H_

#include <nanobind/nanobind.h>

#include "vm/program.h"

namespace limber::python {

// Executable._metadata, as limber/_native.pyi describes it.
nanobind::object MetadataOf(const vm::Program& program);

}  // namespace limber::python

#endif  // LIMBER_BINDINGS_PYTHON_METADATA_H_
