#include "tests/harness/graph.h"

#include <cmath>

#include "bindings/cpp/convert.h"
#include "compiler/ops/boundary.h"
#include "compiler/pipeline.h"
#include "kernels/reference/evaluator.h"
#include "support/status.h"
#include "vm/format/file.h"

namespace limber::testing {
namespace {

template <typename T>
T OrDie(absl::StatusOr<T> result) {
  if (!result.ok()) ADD_FAILURE() << result.status();
  LIMBER_CHECK(result.ok());
  return *std::move(result);
}

}  // namespace

Graph::Graph(ir::BuilderOptions options) : composer_(&module_, options) {
  composer_.set_scope(composer_.NewScope(nullptr));
  module_.functions.push_back({"main", composer_.scope()->block});
}

ops::Tensor Graph::Input(const std::string& name, DType dtype, const std::vector<int64_t>& shape) {
  ValueSpec spec = {.dtype = dtype};
  for (const int64_t extent : shape)
    spec.axes.push_back({extent, absl::StrCat(name, spec.axes.size())});
  return {composer_, OrDie(ops::AddInput(composer_, {name, spec})).value};
}

ops::Tensor Graph::Weights(const std::vector<int64_t>& shape, std::mt19937& random) {
  const Tensor values = RandomFloats(shape, random);
  return MakeConstant(
      composer_,
      {DType::kF32, shape,
       Bytes::CopyOf({static_cast<const char*>(values.data()), values.size_in_bytes()})});
}

ir::Module Graph::Finish(const ops::Items& outputs) && {
  for (const ops::Item& output : outputs) {
    module_.signature.outputs.push_back(
        {absl::StrCat(module_.signature.outputs.size()), ops::SpecOf(output)});
    module_.functions[0].body->yields.values.push_back(ops::ToRecord(composer_, output));
  }
  if (const auto failure = composer_.TakeFailure()) OrDie<int>(failure->ToStatus());
  return std::move(module_);
}

vm::Program Compile(ir::Module module, Mode mode, DType weights) {
  return OrDie(CompileModule(std::move(module),
                             {.target = mode == Mode::kCuda ? vm::Target::kCuda : vm::Target::kCpu,
                              .optimize = mode != Mode::kPlainReference,
                              .weights = weights,
                              .verify_each = true}));
}

Executable Load(vm::Program program, Mode mode) {
  program = OrDie(vm::ParseProgram(vm::SerializeProgram(program)));
  if (mode == Mode::kPlainReference)
    return OrDie(Internals::Load(std::move(program), kernels::ReferenceBackend()));
  return OrDie(Internals::Load(std::move(program)));
}

Session GuardedSession(const Executable& executable, int threads) {
  return Internals::NewSession(executable, {.threads = threads},
                               {.source = &allocator::GuardedPages(), .recycle = false});
}

Tensor MakeTensor(DType dtype, std::vector<int64_t> shape,
                  const std::function<Scalar(int64_t)>& element) {
  const int64_t count = *CheckedProduct(shape);
  const size_t size = count * SizeOf(dtype);
  const std::shared_ptr<void> data(allocator::GuardedPages().Acquire(size),
                                   [size](void* p) { allocator::GuardedPages().Release(p, size); });
  for (int64_t i = 0; i < count; ++i) element(i).CastTo(dtype).Store(data.get(), i);
  return {ToElementType(dtype), std::move(shape), data.get(), size, data};
}

Tensor MakeTensor(DType dtype, std::vector<int64_t> shape, const std::vector<double>& elements) {
  return MakeTensor(dtype, std::move(shape),
                    [&](int64_t i) { return Scalar::FromDouble(DType::kF64, elements.at(i)); });
}

Tensor RandomFloats(std::vector<int64_t> shape, std::mt19937& random) {
  return MakeTensor(DType::kF32, std::move(shape), [&](int64_t) {
    return Scalar::FromDouble(DType::kF64, static_cast<double>(random() % 1025) / 1024 - 0.5);
  });
}

std::vector<double> ElementsOf(const Value& value) {
  std::vector<double> elements(ElementCount(*value.tensor()));
  for (int i = 0; i < Count(elements); ++i)
    elements[i] = limber::ElementAt(*value.tensor(), i).ToDouble();
  return elements;
}

::testing::AssertionResult Agrees(const Value& got, const Value& expected, double tolerance) {
  if (got.constructor() != expected.constructor() ||
      got.children().size() != expected.children().size()) {
    return ::testing::AssertionFailure() << "the structures differ";
  }
  for (size_t i = 0; i < got.children().size(); ++i) {
    if (auto result = Agrees(got.children()[i], expected.children()[i], tolerance); !result)
      return result << " in part " << i;
  }
  if (expected.tensor() == nullptr) return ::testing::AssertionSuccess();
  if (got.tensor()->shape() != expected.tensor()->shape() ||
      got.tensor()->type() != expected.tensor()->type()) {
    return ::testing::AssertionFailure()
           << "shape " << ::testing::PrintToString(got.tensor()->shape()) << " is not "
           << ::testing::PrintToString(expected.tensor()->shape());
  }
  double largest = 0;
  for (const double element : ElementsOf(expected))
    largest = std::isfinite(element) ? std::max(largest, std::abs(element)) : largest;
  for (int64_t i = 0; i < ElementCount(*got.tensor()); ++i) {
    const Scalar a = limber::ElementAt(*got.tensor(), i);
    const Scalar b = limber::ElementAt(*expected.tensor(), i);
    const bool is_close = std::abs(a.ToDouble() - b.ToDouble()) <= tolerance * (1 + largest) ||
                          (std::isnan(a.ToDouble()) && std::isnan(b.ToDouble()));
    if (a.bits() != b.bits() && !(IsFloat(a.type()) && is_close)) {
      return ::testing::AssertionFailure()
             << "element " << i << " is " << a.ToString() << ", not " << b.ToString();
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace limber::testing
