#include "bindings/python/values.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "bindings/cpp/convert.h"
#include "bindings/cpp/tensors.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::python {
namespace {

constexpr char kTuple[] = "Tuple";

nb::dlpack::dtype ToDlpack(DType type) {
  using enum nb::dlpack::dtype_code;
  const nb::dlpack::dtype_code code = type == DType::kBool    ? Bool
                                      : type == DType::kBF16  ? Bfloat
                                      : IsFloat(type)         ? Float
                                      : IsSignedInteger(type) ? Int
                                                              : UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(type)), 1};
}

std::optional<DType> FromDlpack(const nb::dlpack::dtype& type) {
  for (int t = 0; t < kNumDTypes; ++t) {
    if (ToDlpack(static_cast<DType>(t)) == type) return static_cast<DType>(t);
  }
  return std::nullopt;
}

// NumPy has neither bfloat16 nor a GPU.
nb::object ToArray(const Tensor& given) {
  const bool is_on_host = given.device() == Device::kCpu;
  const bool widens = is_on_host && given.type() == ElementType::kBFloat16;
  auto* tensor = new Tensor(widens ? CastTensor(given, DType::kF32) : given);
  const nb::capsule owner(tensor, [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor->shape().begin(), tensor->shape().end());
  void* data = const_cast<void*>(tensor->data());
  const nb::dlpack::dtype type = ToDlpack(ToDType(tensor->type()));
  if (is_on_host)
    return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, type).cast();
  return nb::ndarray<nb::array_api>(data, shape.size(), shape.data(), owner, nullptr, type,
                                    nb::device::cuda::value)
      .cast();
}

const ConstructorSpec* FindConstructor(const AdtSpec& adt, const std::string& name) {
  const auto found = std::ranges::find(adt.constructors, name, &ConstructorSpec::name);
  return found == adt.constructors.end() ? nullptr : &*found;
}

// The constructors of a cell and of the end, if the type is a linked list.
std::pair<const ConstructorSpec*, const ConstructorSpec*> AsLinkedList(const AdtSpec& adt,
                                                                       int index) {
  if (adt.constructors.size() != 2) return {};
  const ConstructorSpec* cell = adt.constructors.data();
  const ConstructorSpec* end = cell + 1;
  if (cell->fields.empty()) std::swap(cell, end);
  const bool links = end->fields.empty() && cell->fields.size() == 2 &&
                     cell->fields[1].kind == ValueKind::kAdt && cell->fields[1].adt == index;
  if (!links) return {};
  return {cell, end};
}

}  // namespace

nb::object PythonPart(const char* name) {
  return nb::module_::import_("limber._values").attr(name);
}

std::string TextOf(nb::handle object) {
  const nb::str text(object);
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes == nullptr) throw nb::python_error();
  return {bytes, static_cast<size_t>(size)};
}

nb::object ErrorOf(const absl::Status& status) {
  const nb::object type = PythonPart(absl::IsDeadlineExceeded(status) ? "Timeout" : "Error");
  const absl::string_view text = status.message();
  return type(nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")));
}

void Raise(const absl::Status& status) {
  const nb::object error = ErrorOf(status);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

// A list or a node whose children are being read.
struct Reader::Open {
  const ValueSpec& SpecOfNext() const { return fields ? (*fields)[children.size()] : *element; }

  Value Finish() && {
    if (end == nullptr) return Value::Node(constructor, std::move(children));
    Value list = Value::Node(end->name);
    for (auto child = children.rbegin(); child != children.rend(); ++child)
      list = Value::Node(constructor, {*child, list});
    return list;
  }

  nb::tuple objects;
  const ValueSpec* element = nullptr;
  const std::vector<ValueSpec>* fields = nullptr;
  std::string constructor = {};
  const ConstructorSpec* end = nullptr;  // Of a linked list.
  std::vector<Value> children = {};
};

Reader::Open Reader::Start(nb::handle object, const ValueSpec& spec,
                           const std::string& name) const {
  if (spec.kind == ValueKind::kOptional)
    return {object.is_none() ? nb::tuple() : nb::make_tuple(object), spec.element.data()};
  const bool is_node = nb::isinstance(object, PythonPart("Node"));
  const bool is_sequence =
      !is_node && PySequence_Check(object.ptr()) && !nb::isinstance<nb::str>(object);
  if (spec.kind == ValueKind::kList && is_sequence) return {nb::tuple(object), spec.element.data()};
  std::string found = nb::inst_name(object).c_str();
  if (spec.kind == ValueKind::kAdt && (is_node || is_sequence)) {
    const AdtSpec& adt = signature_.adts[spec.adt];
    if (const auto [cell, end] = AsLinkedList(adt, spec.adt); cell && is_sequence)
      return {nb::tuple(object), cell->fields.data(), nullptr, cell->name, end};
    const std::string called = is_node ? TextOf(object[0]) : kTuple;
    const nb::tuple objects(is_node ? nb::handle(object[1]) : object);
    const ConstructorSpec* constructor = FindConstructor(adt, called);
    if (constructor && constructor->fields.size() == objects.size())
      return {objects, nullptr, &constructor->fields, called};
    found = absl::StrCat(Quoted(called), " with ", Plural(objects.size(), "field"));
  }
  Raise(
      Invalid("input ", Quoted(name), " needs ", ToString(spec, signature_), ", but has ", found));
}

Value Reader::ReadTensor(nb::handle object, DType type, const std::string& name) {
  nb::ndarray<nb::ro, nb::c_contig>& array = arrays_.emplace_back();
  const auto is_usable = [&] {
    return array.device_type() != nb::device::cuda::value &&
           reinterpret_cast<uintptr_t>(array.data()) % std::max<size_t>(array.itemsize(), 1) == 0;
  };
  const bool is_text = nb::isinstance<nb::bytes>(object) && type != DType::kU8;
  if (is_text || (!(nb::try_cast(object, array, false) && is_usable()) &&
                  !nb::try_cast(PythonPart("as_array")(object, NameOf(type)), array, false))) {
    Raise(Invalid("input ", Quoted(name),
                  nb::hasattr(object, "__cuda_array_interface__") ? " needs a contiguous tensor"
                                                                  : " needs numbers",
                  ", but has ", nb::inst_name(object).c_str()));
  }
  const std::optional<DType> given = FromDlpack(array.dtype());
  if (!given) Raise(Invalid("input ", Quoted(name), " has an element type that Limber lacks"));
  const bool is_on_gpu = array.device_type() == nb::device::cuda::value;
  const bool is_on_host = array.device_type() == nb::device::cpu::value ||
                          array.device_type() == nb::device::cuda_host::value;
  if (!is_on_host && !(is_on_gpu && array.device_id() == 0))
    Raise(Invalid("input ", Quoted(name), " is neither in the host's memory nor on the first GPU"));
  const Tensor tensor(ToElementType(*given), {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                      array.data(), array.nbytes(), nullptr,
                      is_on_gpu ? Device::kCuda : Device::kCpu);
  if (given == type || is_on_gpu) return tensor;
  std::vector<std::string> roundings;
  return OrRaise(ConvertTensor(tensor, type, "input " + Quoted(name), roundings));
}

Value Reader::Read(nb::handle object, const NamedSpec& input) {
  if (input.spec.kind == ValueKind::kTensor)
    return ReadTensor(object, input.spec.dtype, input.name);
  std::vector<Open> path = {Start(object, input.spec, input.name)};
  while (true) {
    Open& open = path.back();
    if (open.children.size() == open.objects.size()) {
      Value value = std::move(open).Finish();
      path.pop_back();
      if (path.empty()) return value;
      path.back().children.push_back(std::move(value));
      continue;
    }
    // A value that holds itself would never end.
    if (path.size() % 4096 == 0 && PyErr_CheckSignals() != 0) throw nb::python_error();
    const nb::object child = open.objects[open.children.size()];
    const ValueSpec& spec = open.SpecOfNext();
    if (spec.kind == ValueKind::kTensor) {
      open.children.push_back(ReadTensor(child, spec.dtype, input.name));
    } else {
      path.push_back(Start(child, spec, input.name));
    }
  }
}

nb::object ToPython(const Value& root, const ValueSpec& root_spec, const Signature& signature) {
  if (root.tensor() != nullptr) return ToArray(*root.tensor());
  struct Open {
    const Value* value;
    const ValueSpec* spec;
    size_t next = 0;
    nb::list children = {};
  };
  const nb::object node = PythonPart("Node");
  std::vector<Open> path = {{&root, &root_spec}};
  while (true) {
    Open& open = path.back();
    const bool is_adt = open.spec->kind == ValueKind::kAdt;
    const AdtSpec* adt = is_adt ? &signature.adts[open.spec->adt] : nullptr;
    const bool is_linked = is_adt && AsLinkedList(*adt, open.spec->adt).first != nullptr;
    if (is_linked && open.next == 1) {
      open.value = &open.value->children()[1];
      open.next = 0;
    }
    const std::string& constructor = open.value->constructor();
    if (open.next < open.value->children().size()) {
      const ValueSpec& spec =
          is_adt ? FindConstructor(*adt, constructor)->fields[open.next] : open.spec->element[0];
      const Value& child = open.value->children()[open.next++];
      child.tensor() ? open.children.append(ToArray(*child.tensor()))
                     : path.push_back({&child, &spec});
      continue;
    }
    nb::object done = open.children;
    if (open.spec->kind == ValueKind::kOptional)
      done = open.next == 0 ? nb::none() : nb::object(open.children[0]);
    if (is_adt && !is_linked)
      done = constructor == kTuple ? nb::tuple(done) : node(constructor, nb::tuple(done));
    path.pop_back();
    if (path.empty()) return done;
    path.back().children.append(done);
  }
}

}  // namespace limber::python
