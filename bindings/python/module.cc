// The extension behind the package, and its limber.Executable. limber/_native.pyi documents it.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/cpp/internals.h"
#include "bindings/python/cache.h"
#include "bindings/python/gil.h"
#include "bindings/python/metadata.h"
#include "bindings/python/session.h"
#include "bindings/python/values.h"
#include "support/status.h"
#include "vm/format/file.h"

namespace limber::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

struct PyExecutable {
  explicit PyExecutable(const Executable& loaded) : model(loaded) {}

  Executable model;
  std::optional<PySession> own_session;  // Made when it is called, since it keeps scratch alive.
};

absl::StatusOr<Executable> LoadBytes(absl::string_view content) {
  absl::StatusOr<vm::Program> program = vm::ParseProgram(Bytes::CopyOf(content));
  RETURN_IF_ERROR(Prefixed("the pickled executable ", program.status()));
  return Internals::Load(*std::move(program));
}

nb::tuple PortsOf(const std::vector<Port>& ports) {
  nb::list result;
  for (const Port& port : ports) {
    const nb::object type = port.type ? nb::str(NameOf(*port.type)) : nb::none();
    const nb::object shape = port.shape ? nb::tuple(nb::cast(*port.shape)) : nb::none();
    result.append(PythonPart("Port")("name"_a = port.name, "description"_a = port.description,
                                     "dtype"_a = type, "shape"_a = shape));
  }
  return nb::tuple(result);
}

void DefineSession(nb::module_& module) {
  nb::class_<PySession> session(module, "Session");
  session.def(
      "__init__",
      [](PySession* self, const PyExecutable& executable, int threads,
         std::optional<size_t> memory_limit, int64_t recursion_limit,
         std::optional<uint64_t> seed) {
        new (self) PySession(executable.model,
                             {threads, memory_limit.value_or(SIZE_MAX), recursion_limit, seed});
      },
      "executable"_a, nb::kw_only(), "threads"_a = 0, "memory_limit"_a = nb::none(),
      "recursion_limit"_a = SessionOptions().recursion_limit, "seed"_a = nb::none());
  DefineSessionMethods(module, session);
}

void DefineExecutable(nb::module_& module) {
  nb::class_<PyExecutable>(module, "Executable")
      .def_prop_ro("inputs", [](const PyExecutable& self) { return PortsOf(self.model.inputs()); })
      .def_prop_ro("outputs",
                   [](const PyExecutable& self) { return PortsOf(self.model.outputs()); })
      .def_prop_ro("states", [](const PyExecutable& self) { return PortsOf(self.model.states()); })
      .def_prop_ro("defaults",
                   [](const PyExecutable& self) { return PortsOf(self.model.defaults()); })
      .def_prop_ro("device",
                   [](const PyExecutable& self) {
                     return self.model.device() == Device::kCpu ? "cpu" : "cuda";
                   })
      .def_prop_ro(
          "_metadata",
          [](const PyExecutable& self) { return MetadataOf(Internals::ProgramOf(self.model)); })
      .def("__call__",
           [](PyExecutable& self, const nb::args& positional, const nb::kwargs& named) {
             if (!self.model.states().empty())
               Raise(Invalid(
                   "the model has state\n  hint: call a limber.Session(model), which carries it"));
             if (!self.own_session) self.own_session.emplace(self.model, SessionOptions());
             return self.own_session->Call(positional, named);
           })
      .def(
          "save",
          [](const PyExecutable& self, const std::filesystem::path& path) {
            const absl::Status status = InBackground(
                [&] { return vm::SaveProgram(Internals::ProgramOf(self.model), path); });
            if (!status.ok()) Raise(status);
          },
          "path"_a)
      .def("__getstate__",
           [](const PyExecutable& self) {
             const Bytes file = vm::SerializeProgram(Internals::ProgramOf(self.model));
             return nb::bytes(file.data(), file.size());
           })
      .def("__setstate__", [](PyExecutable* self, const nb::bytes& file) {
        const absl::string_view content(file.c_str(), file.size());
        new (self) PyExecutable(OrRaise(InBackground([&] { return LoadBytes(content); })));
      });
  module.def(
      "load",
      [](const std::filesystem::path& path) {
        return std::make_unique<PyExecutable>(
            OrRaise(InBackground([&] { return Executable::Load(path); })));
      },
      "path"_a);
}

}  // namespace

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  nb::set_leak_warnings(false);
  SignalWatch::main_thread =
      nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  module.attr("__version__") = LIMBER_VERSION;
  DefineExecutable(module);
  DefineSession(module);
  DefineTogether(module);
  DefineCacheFunctions(module);
}

}  // namespace limber::python
