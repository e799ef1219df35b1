// Between Python's objects and the API's values. Neither direction recurses.

#ifndef LIMBER_BINDINGS_PYTHON_VALUES_H_
#define LIMBER_BINDINGS_PYTHON_VALUES_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/core/signature.h"
#include "limber/value.h"

namespace limber::python {

namespace nb = nanobind;

// An attribute of the module limber._values.
nb::object PythonPart(const char* name);

// Its str(), as UTF-8.
std::string TextOf(nb::handle object);

// The limber.Error for a failure.
nb::object ErrorOf(const absl::Status& status);
[[noreturn]] void Raise(const absl::Status& status);

template <typename T>
T OrRaise(absl::StatusOr<T> result) {
  if (!result.ok()) Raise(result.status());
  return *std::move(result);
}

// The values that it reads refer to Python's arrays, and last only as long as it does.
class Reader {
 public:
  explicit Reader(const Signature& signature) : signature_(signature) {}

  Value Read(nb::handle object, const NamedSpec& input);

 private:
  struct Open;

  Value ReadTensor(nb::handle object, DType type, const std::string& name);
  Open Start(nb::handle object, const ValueSpec& spec, const std::string& name) const;

  const Signature& signature_;
  std::vector<nb::ndarray<nb::ro, nb::c_contig>> arrays_;
};

nb::object ToPython(const Value& root, const ValueSpec& root_spec, const Signature& signature);

}  // namespace limber::python

#endif  // LIMBER_BINDINGS_PYTHON_VALUES_H_
