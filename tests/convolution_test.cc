// The routine `convolution`, called as an untrusted file may call it.

#include <cmath>
#include <thread>

#include "kernels/cpu/backend.h"
#include "kernels/reference/evaluator.h"
#include "tests/harness/graph.h"

namespace limber::testing {
namespace {

using kernels::Outcome;

struct Problem {
  struct Axis {
    int64_t size = 1, kernel = 1, stride = 1, dilation = 1, before = 0, positions = 1;
  };

  std::vector<int64_t> Parameters() const {
    std::vector<int64_t> all = {batch, groups, channels, filters};
    for (const Axis& a : axes)
      all.insert(all.end(), {a.size, a.kernel, a.stride, a.dilation, a.before, a.positions});
    return all;
  }
  std::vector<int64_t> Along(int64_t Axis::* field, int64_t first, int64_t second_last,
                             int64_t last) const {
    return {first, axes[0].*field, axes[1].*field, axes[2].*field, second_last, last};
  }
  std::vector<int64_t> Input() const { return Along(&Axis::size, batch, groups, channels); }
  std::vector<int64_t> Weights() const { return Along(&Axis::kernel, groups, channels, filters); }
  std::vector<int64_t> Output() const { return Along(&Axis::positions, batch, groups, filters); }

  int64_t batch = 1, groups = 1, channels = 1, filters = 1;
  Axis axes[3] = {};
};

Problem RandomProblem(std::mt19937& random) {
  const auto pick = [&](const std::vector<int64_t>& from) { return from[random() % from.size()]; };
  Problem p = {pick({1, 1, 2}), pick({1, 2, 3, 12}), pick({1, 2, 4, 7, 17}),
               pick({1, 3, 4, 8, 16, 27, 40})};
  const int64_t rank = pick({1, 2, 2, 3});
  for (int64_t a = 3 - rank; a < 3; ++a) {
    const int64_t positions = rank == 1             ? pick({1, 33, 257, 600})
                              : rank == 2 && a == 2 ? pick({1, 7, 35, 70})
                                                    : pick({1, 2, 5, 9});
    const int64_t stride = pick({1, 1, 2, 5});
    p.axes[a] = {positions * stride + pick({-1, 0, 3}),
                 pick({1, 2, 3}),
                 stride,
                 pick({1, 1, 2, 40}),
                 pick({-2, 0, 1, 4}),
                 positions};
  }
  return p;
}

// The definition, in float64.
std::vector<double> Expected(const Problem& p, const Tensor& x, const Tensor& weights) {
  const auto* inputs = static_cast<const float*>(x.data());
  const auto* factors = static_cast<const float*>(weights.data());
  const std::vector<int64_t> shape = p.Output();
  const int64_t kernel[] = {p.axes[0].kernel, p.axes[1].kernel, p.axes[2].kernel};
  std::vector<double> y;
  std::vector<int64_t> i(shape.size());
  do {
    double sum = 0;
    int64_t tap[3] = {};
    do {
      int64_t pixel = i[0];
      int64_t row = i[4];
      bool is_inside = true;
      for (int a = 0; a < 3; ++a) {
        const Problem::Axis& axis = p.axes[a];
        const int64_t place = i[1 + a] * axis.stride + tap[a] * axis.dilation - axis.before;
        is_inside &= place >= 0 && place < axis.size;
        pixel = pixel * axis.size + place;
        row = row * axis.kernel + tap[a];
      }
      for (int64_t c = 0; is_inside && c < p.channels; ++c) {
        sum += double{inputs[(pixel * p.groups + i[4]) * p.channels + c]} *
               factors[(row * p.channels + c) * p.filters + i[5]];
      }
    } while (NextIndex(kernel, absl::MakeSpan(tap)));
    y.push_back(sum);
  } while (NextIndex(shape, absl::MakeSpan(i)));
  return y;
}

// The operands of one problem, which all end at guard pages.
struct Call {
  Call(const Problem& p, std::mt19937& random)
      : y(RandomFloats(p.Output(), random)),
        x(RandomFloats(p.Input(), random)),
        weights(RandomFloats(p.Weights(), random)),
        parameters(p.Parameters()) {}

  Outcome Run(const kernels::LoadedKernel& kernel, int threads = 1, size_t limit = SIZE_MAX) const {
    std::vector<char*> buffers;
    std::vector<int64_t> bytes;
    for (const Tensor* tensor : {&y, &x, &weights}) {
      buffers.push_back(const_cast<char*>(static_cast<const char*>(tensor->data())));
      bytes.push_back(static_cast<int64_t>(tensor->size_in_bytes()));
    }
    allocator::Pool scratch({&allocator::GuardedPages(), limit, /*recycle=*/false});
    kernels::ThreadTeam team(threads);
    return kernel.Run({buffers.data(), bytes.data(), parameters.data(), &scratch, &team, false});
  }
  std::vector<double> Results() const { return ElementsOf(Value(y)); }

  Tensor y, x, weights;
  std::vector<int64_t> parameters;
};

// With the CPU's back end, which has oneDNN if the build does, and with the reference.
class ConvolutionTest : public ::testing::TestWithParam<bool> {
 protected:
  ConvolutionTest() {
    description_.buffers.assign(3, DType::kF32);
    description_.num_outputs = 1;
    description_.num_parameters = InfoOf(Routine::kConvolution).parameters;
    description_.routine = Routine::kConvolution;
    kernel_ = GetParam()
                  ? std::move(kernels::cpu::CpuBackend().Load({&description_}, {})->kernels[0])
                  : kernels::LoadReference(description_);
  }

  void ExpectRight(const Problem& problem, const Call& call) const {
    ASSERT_EQ(call.Run(*kernel_), Outcome::kDone);
    EXPECT_THAT(call.Results(), ::testing::Pointwise(::testing::DoubleNear(1e-4),
                                                     Expected(problem, call.x, call.weights)))
        << ::testing::PrintToString(call.parameters);
  }

  static constexpr Problem kSmall = {
      2, 3, 4, 5, {{2, 2, 1, 1, 0, 1}, {3, 2, 1, 1, 1, 3}, {9, 3, 2, 1, 1, 5}}};

  kernels::Kernel description_;
  std::unique_ptr<const kernels::LoadedKernel> kernel_;
  std::mt19937 random_;
};

TEST_P(ConvolutionTest, FollowsTheDefinitionWithTheSameBitsOnAnyThreads) {
  for (int trial = 0; trial < 120 && !HasFailure(); ++trial) {
    const Problem problem = RandomProblem(random_);
    Call call(problem, random_);
    ExpectRight(problem, call);
    const std::vector<double> alone = call.Results();
    call.y = RandomFloats(problem.Output(), random_);
    ASSERT_EQ(call.Run(*kernel_, 3), Outcome::kDone);
    EXPECT_TRUE(call.Results() == alone) << ::testing::PrintToString(call.parameters);
  }
}

// Together they have more shapes than the kernel keeps code for.
TEST_P(ConvolutionTest, ServesSeveralCallersAtOnce) {
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([=, this] {
      std::mt19937 random(caller);
      for (int64_t shape = 0; shape < 300; ++shape) {
        Problem problem = {1, 2, 1 + shape / 30, 4};
        problem.axes[2] = {.size = 31, .kernel = 2, .positions = 1 + shape % 30};
        ExpectRight(problem, Call(problem, random));
      }
    });
  }
}

TEST_P(ConvolutionTest, KeepsNanInItsGroupAndWindow) {
  Problem problem = {1, 8, 4, 4};
  problem.axes[2] = {.size = 20, .kernel = 3, .before = 1, .positions = 20};
  Call call(problem, random_);
  std::vector<double> x = ElementsOf(Value(call.x));
  x[(10 * 8 + 3) * 4] = NAN;
  call.x = MakeTensor(DType::kF32, problem.Input(), x);
  ASSERT_EQ(call.Run(*kernel_), Outcome::kDone);
  EXPECT_THAT(call.Results(), ::testing::Pointwise(::testing::NanSensitiveDoubleNear(1e-4),
                                                   Expected(problem, call.x, call.weights)));
}

TEST_P(ConvolutionTest, RefusesParametersThatItsBuffersDoNotHold) {
  Call call(kSmall, random_);
  const std::vector<double> untouched = call.Results();
  for (int p = 0; p < Count(call.parameters); ++p) {
    const int field = p < 4 ? 0 : (p - 4) % 6;
    const bool is_extent = field < 2 || field == 5;
    std::vector<int64_t> wrong = {INT64_MIN, INT64_MAX, int64_t{1} << 32};
    if (is_extent) wrong.insert(wrong.end(), {-1, call.parameters[p] + 1});
    if (field >= 1 && field <= 3) wrong.push_back(0);
    for (const int64_t value : wrong) {
      call.parameters[p] = value;
      EXPECT_EQ(call.Run(*kernel_), Outcome::kOutOfBounds) << p << " is " << value;
    }
    call.parameters = kSmall.Parameters();
  }
  EXPECT_EQ(call.Results(), untouched);
}

TEST_P(ConvolutionTest, TakesTheLongestStepsWithLittleMemory) {
  Problem problem = {1, 2, 3, 4};
  problem.axes[2] = {5, 3, INT32_MAX, INT32_MAX, INT32_MAX, 4};
  const Call call(problem, random_);
  EXPECT_EQ(call.Run(*kernel_, 1, /*limit=*/1 << 20), Outcome::kDone);
  ExpectRight(problem, call);
}

TEST_P(ConvolutionTest, CountsItsScratchMemory) {
  EXPECT_EQ(Call(kSmall, random_).Run(*kernel_, 1, /*limit=*/256), Outcome::kOutOfMemory);
}

INSTANTIATE_TEST_SUITE_P(, ConvolutionTest, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Cpu" : "Reference"; });

}  // namespace
}  // namespace limber::testing
