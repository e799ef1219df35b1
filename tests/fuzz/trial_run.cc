#include "tests/fuzz/trial_run.h"

#include <random>

#include "bindings/cpp/internals.h"
#include "bindings/cpp/tensors.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::fuzz {
namespace {

constexpr int64_t kMaxInputElements = 4096;
constexpr int kMaxInputParts = 40;
constexpr double kMaxKernelSteps = 200'000;

// Of a convolution's six numbers for an axis, only the kernel and the positions do.
bool MultipliesWork(Routine routine, int parameter) {
  if (routine != Routine::kConvolution || parameter < 4) return true;
  const int field = (parameter - 4) % 6;
  return field == 1 || field == 5;
}

// A deadline cannot stop a kernel, so this one refuses long calls as if they had too little memory.
class BoundedKernel : public kernels::LoadedKernel {
 public:
  BoundedKernel(const kernels::Kernel& kernel, std::unique_ptr<const LoadedKernel> inner)
      : kernel_(kernel), inner_(std::move(inner)) {}

  kernels::Outcome Run(const kernels::Launch& launch) const override {
    double steps = Count(kernel_.nodes) + 1;
    const auto repeat = [&](const kernels::Size& times) {
      steps *= std::max(static_cast<double>(times.Resolve(launch.parameters)), 1.0);
    };
    std::ranges::for_each(kernel_.extents, repeat);
    if (!kernel_.products.empty()) {
      repeat(std::ranges::max(kernel_.products, {}, [&](const kernels::Product& product) {
               return product.depth.Resolve(launch.parameters);
             }).depth);
    }
    for (int p = 0; kernel_.routine && p < kernel_.num_parameters; ++p) {
      if (MultipliesWork(*kernel_.routine, p)) repeat(kernels::Size::Parameter(p));
    }
    return steps > kMaxKernelSteps ? kernels::Outcome::kOutOfMemory : inner_->Run(launch);
  }

 private:
  const kernels::Kernel& kernel_;
  std::unique_ptr<const LoadedKernel> inner_;
};

class BoundedBackend : public kernels::Backend {
 public:
  explicit BoundedBackend(const Backend& inner) : inner_(inner) {}

  absl::StatusOr<kernels::LoadedKernels> Load(kernels::KernelList kernels,
                                              kernels::RegionList regions) const override {
    ASSIGN_OR_RETURN(kernels::LoadedKernels loaded, inner_.Load(kernels, regions));
    for (size_t k = 0; k < kernels.size(); ++k)
      loaded.kernels[k] =
          std::make_unique<BoundedKernel>(*kernels[k], std::move(loaded.kernels[k]));
    return loaded;
  }

 private:
  const Backend& inner_;
};

// Where a spec asks for too much, it gives a value that the session refuses.
class InputMaker {
 public:
  InputMaker(const Signature& signature, uint64_t seed) : signature_(signature), random_(seed) {}

  Value Make(const ValueSpec& spec) {
    if (++parts_ > kMaxInputParts) return Value::List({});
    if (spec.kind == ValueKind::kTensor) return MakeTensor(spec);
    std::vector<Value> children;
    if (spec.kind != ValueKind::kAdt) {
      for (uint64_t n = random_() % (spec.kind == ValueKind::kList ? 3 : 2); n > 0; --n)
        children.push_back(Make(spec.element[0]));
      return Value::List(std::move(children));
    }
    const std::vector<ConstructorSpec>& choices = signature_.adts[spec.adt].constructors;
    if (choices.empty()) return Value::List({});
    const ConstructorSpec& constructor = choices[random_() % choices.size()];
    for (const ValueSpec& field : constructor.fields) children.push_back(Make(field));
    return Value::Node(constructor.name, std::move(children));
  }

 private:
  Value MakeTensor(const ValueSpec& spec) {
    std::vector<int64_t> shape;
    for (const AxisSpec& axis : spec.axes)
      shape.push_back(axis.extent >= 0 ? axis.extent : static_cast<int64_t>(random_() % 4));
    const int64_t count = CheckedProduct(shape).value_or(INT64_MAX);
    if (count > kMaxInputElements) return Value::List({});
    char* data = nullptr;
    const Tensor tensor = AllocateTensor(spec.dtype, shape, &data);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t element = static_cast<int64_t>(random_() % 5) - 1;
      Scalar::FromInt(DType::kI64, element).CastTo(spec.dtype).Store(data, i);
    }
    return tensor;
  }

  const Signature& signature_;
  std::minstd_rand random_;
  int parts_ = 0;
};

}  // namespace

absl::Status TrialRun(vm::Program program, const kernels::Backend& backend, uint64_t seed) {
  ASSIGN_OR_RETURN(const Executable executable,
                   Internals::Load(std::move(program), BoundedBackend(backend)));
  const Signature& signature = Internals::SignatureOf(executable);
  InputMaker maker(signature, seed);
  std::vector<Value> inputs;
  for (const NamedSpec& input : signature.inputs) inputs.push_back(maker.Make(input.spec));
  Session session = Internals::NewSession(
      executable, {.threads = 1, .recursion_limit = 1000},
      {.source = &allocator::GuardedPages(), .limit = 4 << 20, .recycle = false});
  absl::Status status =
      session.Run(inputs, {.deadline = vm::Clock::now() + std::chrono::milliseconds(20)}).status();
  session.GetState().IgnoreError();
  session.ResetState();
  LIMBER_CHECK(Internals::PoolOf(session).bytes_in_use() == 0);
  return status;
}

}  // namespace limber::fuzz
