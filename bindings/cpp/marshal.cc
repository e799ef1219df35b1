#include "bindings/cpp/marshal.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "bindings/cpp/tensors.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"

namespace limber {
namespace {

absl::Status MalformedResult() {
  return absl::DataLossError("the executable is malformed: a result does not match its signature");
}

std::string Describe(const Value& value) {
  if (const Tensor* tensor = value.tensor()) return TypeOf(*tensor);
  const std::string count =
      Plural(value.children().size(), value.constructor().empty() ? "element" : "field");
  return value.constructor().empty() ? "a list of " + count
                                     : absl::StrCat(Quoted(value.constructor()), " with ", count);
}

bool Matches(const Tensor& tensor, const ValueSpec& spec) {
  return ToDType(tensor.type()) == spec.dtype && ShapeFits(tensor.shape(), spec);
}

// The spec of child `index` of a record with this tag.
const ValueSpec& ChildSpec(const ValueSpec& spec, int tag, size_t index,
                           const Signature& signature) {
  return spec.kind == ValueKind::kAdt ? signature.adts[spec.adt].constructors[tag].fields[index]
                                      : spec.element[0];
}

bool HasRightChildren(const ValueSpec& spec, int tag, size_t count, const Signature& signature) {
  if (spec.kind != ValueKind::kAdt) return spec.kind == ValueKind::kList || count <= 1;
  const std::vector<ConstructorSpec>& constructors = signature.adts[spec.adt].constructors;
  return tag >= 0 && tag < Count(constructors) && constructors[tag].fields.size() == count;
}

class Packer {
 public:
  Packer(const NamedSpec& input, const Signature& signature, vm::Heap& heap,
         vm::Placement& placement)
      : input_(input), signature_(signature), heap_(heap), placement_(placement) {}

  // On failure, `root` holds what was built so far.
  absl::Status Run(const Value& value, vm::Ref& root) {
    RETURN_IF_ERROR(Pack({&value, &input_.spec, &root}));
    while (!pending_.empty()) {
      const Task task = pending_.back();
      pending_.pop_back();
      RETURN_IF_ERROR(Pack(task));
    }
    return absl::OkStatus();
  }

 private:
  struct Task {
    const Value* value;
    const ValueSpec* spec;
    vm::Ref* target;
  };

  template <typename... Parts>
  absl::Status Refuse(const Task& task, const Parts&... why) const {
    return Invalid(task.spec == &input_.spec ? "" : "a part of ", "input ", Quoted(input_.name),
                   why...);
  }

  absl::Status Mismatch(const Task& task) const {
    std::string choices;
    if (task.spec->kind == ValueKind::kAdt) {
      choices = absl::StrJoin(signature_.adts[task.spec->adt].constructors, ", ",
                              [](std::string* out, const ConstructorSpec& c) {
                                absl::StrAppend(out, Quoted(c.name), " with ",
                                                Plural(c.fields.size(), "field"));
                              });
    }
    return Refuse(task, " must be ", ToString(*task.spec, signature_),
                  choices.empty() ? "" : " (" + choices + ")", ", but is ", Describe(*task.value));
  }

  absl::Status PackTensor(const Task& task) {
    const Tensor* tensor = task.value->tensor();
    if (tensor == nullptr || !Matches(*tensor, *task.spec)) return Mismatch(task);
    const std::vector<int64_t>& shape = tensor->shape();
    const int element_size = SizeOf(task.spec->dtype);
    const int64_t bytes = CheckedProduct(shape, element_size).value_or(INT64_MAX);
    if (bytes > kMaxTensorBytes ||
        std::ranges::any_of(shape, [](int64_t extent) { return extent > kMaxExtent; })) {
      return Refuse(task, " is ", Describe(*task.value),
                    ", which is negative or beyond the limits on sizes");
    }
    if (static_cast<size_t>(bytes) != tensor->size_in_bytes() ||
        (bytes > 0 && tensor->data() == nullptr)) {
      return Refuse(task, " is ", Describe(*task.value), ", which takes ", bytes,
                    " bytes, but has ", tensor->data() ? tensor->size_in_bytes() : 0);
    }
    if (reinterpret_cast<uintptr_t>(tensor->data()) % element_size != 0)
      return Refuse(task, " is not aligned to its element type");
    const bool is_on_device = tensor->device() != Device::kCpu;
    if (is_on_device && placement_.device() == nullptr)
      return Refuse(task, " is on a GPU, but the model is compiled for the CPU");
    const int rank = Count(shape);
    vm::Record* record = vm::AsRecord(*task.target = heap_.NewRecord(rank, 1, rank));
    if (record == nullptr) return heap_.OutOfMemory();
    ASSIGN_OR_RETURN(
        record->fields()[0],
        placement_.Borrow(static_cast<const char*>(tensor->data()), bytes, is_on_device));
    std::ranges::copy(shape, record->integers());
    return absl::OkStatus();
  }

  absl::Status Pack(const Task& task) {
    const ValueSpec& spec = *task.spec;
    if (spec.kind == ValueKind::kTensor) return PackTensor(task);
    const std::vector<Value>& children = task.value->children();
    int tag = 0;
    if (spec.kind == ValueKind::kAdt) {
      const std::vector<ConstructorSpec>& constructors = signature_.adts[spec.adt].constructors;
      tag = static_cast<int>(
          std::ranges::find(constructors, task.value->constructor(), &ConstructorSpec::name) -
          constructors.begin());
    }
    const bool is_misnamed = spec.kind != ValueKind::kAdt && !task.value->constructor().empty();
    if (task.value->tensor() || is_misnamed ||
        !HasRightChildren(spec, tag, children.size(), signature_))
      return Mismatch(task);
    vm::Record* record = vm::AsRecord(*task.target = heap_.NewRecord(tag, std::ssize(children), 0));
    if (record == nullptr) return heap_.OutOfMemory();
    for (size_t i = children.size(); i-- > 0;)
      pending_.push_back(
          {&children[i], &ChildSpec(spec, tag, i, signature_), &record->fields()[i]});
    return absl::OkStatus();
  }

  const NamedSpec& input_;
  const Signature& signature_;
  vm::Heap& heap_;
  vm::Placement& placement_;
  std::vector<Task> pending_;
};

}  // namespace

absl::Status CheckTensorRecord(vm::Record* record, DType type) {
  if (record == nullptr || record->num_fields != 1 || record->num_integers > kMaxRank)
    return MalformedResult();
  const absl::Span<const int64_t> shape(record->integers(), record->num_integers);
  return CheckedProduct(shape, SizeOf(type)) == record->fields()[0].bytes ? absl::OkStatus()
                                                                          : MalformedResult();
}

absl::StatusOr<Value> Marshaller::TakeTensor(vm::Record* record, DType type, Device device,
                                             Loans* loans) const {
  RETURN_IF_ERROR(CheckTensorRecord(record, type));
  const vm::Ref& elements = record->fields()[0];
  std::shared_ptr<const void> bytes =
      loans && device == Device::kCpu ? loans->Lend(*record) : nullptr;
  if (bytes == nullptr) {
    ASSIGN_OR_RETURN(bytes, placement_.CopyOut(elements, device != Device::kCpu));
  }
  return Value(Tensor(ToElementType(type),
                      {record->integers(), record->integers() + record->num_integers}, bytes.get(),
                      elements.bytes, bytes, device));
}

absl::StatusOr<vm::Ref> Marshaller::ToRecord(const Value& value, const NamedSpec& input) const {
  vm::Ref record;
  absl::Status status = Packer(input, signature_, heap_, placement_).Run(value, record);
  if (status.ok()) return record;
  heap_.Release(record);
  return status;
}

absl::StatusOr<Value> Marshaller::FromRecord(const vm::Ref& root, const ValueSpec& root_spec,
                                             Device device, Loans* loans) const {
  struct Open {
    vm::Record* record;
    const ValueSpec* spec;
    std::vector<Value> children;
  };
  std::vector<Open> path;
  const vm::Ref* ref = &root;
  const ValueSpec* spec = &root_spec;
  while (true) {
    vm::Record* record = vm::AsRecord(*ref);
    if (record == nullptr) return MalformedResult();
    if (spec->kind == ValueKind::kTensor) {
      ASSIGN_OR_RETURN(Value tensor,
                       TakeTensor(record, spec->dtype, device, path.empty() ? loans : nullptr));
      if (path.empty()) return tensor;
      path.back().children.push_back(std::move(tensor));
    } else {
      if (!HasRightChildren(*spec, record->tag, record->num_fields, signature_))
        return MalformedResult();
      path.push_back({record, spec, {}});
    }
    while (std::ssize(path.back().children) == path.back().record->num_fields) {
      Open& done = path.back();
      const bool is_adt = done.spec->kind == ValueKind::kAdt;
      Value value = Value::Node(
          is_adt ? signature_.adts[done.spec->adt].constructors[done.record->tag].name : "",
          std::move(done.children));
      path.pop_back();
      if (path.empty()) return value;
      path.back().children.push_back(std::move(value));
    }
    const Open& parent = path.back();
    ref = &parent.record->fields()[parent.children.size()];
    spec = &ChildSpec(*parent.spec, parent.record->tag, parent.children.size(), signature_);
  }
}

}  // namespace limber
