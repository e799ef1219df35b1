#include <cmath>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_replace.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/shape.h"
#include "kernels/cpu/backend.h"
#include "tests/harness/graph.h"

namespace limber::testing {
namespace {

namespace fs = std::filesystem;

std::vector<double> EdgeValues() {
  return {0,    1,   -1,   2,      -2,    0.5, -0.5, 2.5,  -3.5,  7,        63,        64, 127,
          -128, 255, 1e-3, -1e-20, 65519, 3e9, -3e9, 1e19, -1e30, HUGE_VAL, -HUGE_VAL, NAN};
}

// Applies every function that takes the type to all pairs of edge values.
void ExpectJitMatchesReference(DType type) {
  const std::vector<double> edges = EdgeValues();
  const auto program = [&] {
    Graph graph({.simplify = false});
    const ops::Tensor a = graph.Input("a", type, {Count(edges), 1});
    const ops::Tensor b = graph.Input("b", type, {Count(edges)});
    ops::Items outputs;
    for (int to = 0; to < kNumDTypes; ++to) outputs.emplace_back(Cast(b, static_cast<DType>(to)));
    for (size_t f = static_cast<size_t>(ScalarFn::kAdd); f < std::size(kScalarFns); ++f) {
      const auto fn = static_cast<ScalarFn>(f);
      if (Accepts(fn, type))
        outputs.emplace_back(InfoOf(fn).arity == 1 ? ops::Apply(fn, {b}) : ops::Apply(fn, {a, b}));
    }
    return std::move(graph).Finish(outputs);
  };
  const std::vector<Value> inputs = {MakeTensor(type, {Count(edges), 1}, edges),
                                     MakeTensor(type, {Count(edges)}, edges)};
  const std::vector<Value> got = *GuardedSession(Build(program())).Run(inputs);
  const std::vector<Value> expected =
      *GuardedSession(Build(program(), Mode::kPlainReference)).Run(inputs);
  for (size_t output = 0; output < got.size(); ++output) {
    const std::vector<double> x = ElementsOf(got[output]);
    const std::vector<double> y = ElementsOf(expected[output]);
    for (size_t i = 0; i < x.size(); ++i) {
      const bool is_close = std::isfinite(y[i]) && IsFloat(type) &&
                            std::abs(x[i] - y[i]) <= 1e-6 * std::abs(y[i]) + 3e-38;
      ASSERT_TRUE(x[i] == y[i] || is_close || (std::isnan(x[i]) && std::isnan(y[i])))
          << NameOf(type) << " output " << output << " element " << i << ": " << x[i] << " against "
          << y[i];
    }
  }
}

TEST(KernelTest, ScalarFunctionsMatchTheReferenceAtTheEdges) {
  for (int type = 0; type < kNumDTypes; ++type) ExpectJitMatchesReference(static_cast<DType>(type));
}

TEST(KernelTest, InlineTranscendentalsAreWithinAMillionthOfTheCLibrary) {
  Graph graph;
  const ops::Tensor x = graph.Input("x", DType::kF32, {-1});
  Session session(Build(std::move(graph).Finish(
      {Exp(x), Log(Abs(x)), Tanh(x), Sigmoid(x), ops::Apply(ScalarFn::kErf, {x})})));
  const Tensor input = MakeTensor(DType::kF32, {200'000}, [](int64_t i) {
    return Scalar::FromDouble(DType::kF64,
                              (i % 2 ? 85 : -85) * std::pow(0.9999, static_cast<double>(i)));
  });
  const std::vector<Value> outputs = *session.Run({input});
  const std::function<double(double)> exact[] = {
      [](double v) { return std::exp(v); }, [](double v) { return std::log(std::abs(v)); },
      [](double v) { return std::tanh(v); }, [](double v) { return 1 / (1 + std::exp(-v)); },
      [](double v) { return std::erf(v); }};
  for (size_t f = 0; f < std::size(exact); ++f) {
    const absl::Span<const float> got = outputs[f].tensor()->elements<float>();
    for (size_t i = 0; i < got.size(); ++i) {
      const double expected = exact[f](input.elements<float>()[i]);
      ASSERT_NEAR(got[i], expected, 1e-6 * std::abs(expected))
          << "function " << f << " at " << input.elements<float>()[i];
    }
  }
}

ir::Module Products(int64_t depth, int64_t columns) {
  std::mt19937 random(0);
  Graph graph;
  const ops::Tensor a = graph.Input("a", DType::kF32, {-1, depth});
  const ops::Tensor b = graph.Input("b", DType::kF32, {depth, columns});
  const ops::Tensor c = graph.Input("c", DType::kF32, {columns, depth});
  const ops::Tensor weights = graph.Weights({depth, columns}, random);
  return std::move(graph).Finish({Tanh(MatMul(a, weights)), MatMul(Maximum(a - 0.5, 0), weights),
                                  MatMul(a, b), MatMul(a, Transposed(c))});
}

// The tiles of NEON and AVX-512 are compiled for the host, which splits or widens their vectors.
std::vector<Session> SessionsOnEveryTarget(absl::FunctionRef<ir::Module()> program,
                                           DType weights = DType::kF32) {
  std::vector<Session> sessions;
  for (const auto [bits, registers, is_plain] : {std::tuple(128, 16, false),
                                                 {128, 32, true},
                                                 {256, 16, false},
                                                 {256, 16, true},
                                                 {512, 32, false},
                                                 {512, 32, true}}) {
    kernels::cpu::CpuOptions options;
    options.target.vector_bits = bits;
    options.target.vector_registers = registers;
    options.target.prefers_many_streams = !is_plain;
    if (is_plain)
      absl::StrReplaceAll({{"+avx512vnni", "-avx512vnni"}, {"+avxvnni,", "-avxvnni,"}},
                          &options.target.features);
    const Executable model = *Internals::Load(Compile(program(), Mode::kOptimizedJit, weights),
                                              kernels::cpu::CpuBackend(options));
    for (const int threads : {1, 3}) sessions.push_back(GuardedSession(model, threads));
  }
  return sessions;
}

TEST(KernelTest, EveryScheduleAndVectorWidthMultipliesRight) {
  constexpr int64_t kDepth = 797;
  constexpr int64_t kColumns = 147;
  std::mt19937 random(1);
  Session reference(Build(Products(kDepth, kColumns), Mode::kPlainReference));
  std::vector<Session> sessions = SessionsOnEveryTarget([] { return Products(kDepth, kColumns); });
  for (const int64_t rows : {0, 1, 2, 3, 4, 5, 6, 7, 13, 201}) {
    const std::vector<Value> inputs = {RandomFloats({rows, kDepth}, random),
                                       RandomFloats({kDepth, kColumns}, random),
                                       RandomFloats({kColumns, kDepth}, random)};
    const Value expected = Value::List(*reference.Run(inputs));
    for (Session& session : sessions)
      EXPECT_TRUE(Agrees(Value::List(*session.Run(inputs)), expected, 1e-5)) << rows << " rows";
  }
}

constexpr int64_t kCellWidth = 167;

// Its weights are multiples of 1 / 256, which every float format holds.
ir::Module WideCell() {
  Graph graph;
  std::mt19937 random(4);
  std::vector<float> elements(kCellWidth * kCellWidth);
  for (float& element : elements) element = static_cast<float>(random() % 65) / 256 - 0.125F;
  const ops::Tensor weights = MakeConstant(
      graph.composer(),
      {DType::kF32,
       {kCellWidth, kCellWidth},
       Bytes::CopyOf({reinterpret_cast<const char*>(elements.data()), 4 * elements.size()})});
  const ops::Tensor x = graph.Input("x", DType::kF32, {kCellWidth});
  const Dim steps = ReadDim(graph.Input("n", DType::kI64, {}));
  const ops::Items last =
      BuildLoop(graph.composer(), steps, 1, {x}, [&](const Dim&, const ops::Items& carries) {
        return ops::LoopStep{{Tanh(MatMul(x.With(carries[0].value), weights) + x)}};
      });
  return std::move(graph).Finish(last);
}

TEST(KernelTest, ACellLooksAheadAtEveryVectorWidth) {
  std::mt19937 random(5);
  const std::vector<Value> inputs = {RandomFloats({kCellWidth}, random),
                                     MakeTensor(DType::kI64, {}, {7})};
  const Value expected = Session(Build(WideCell(), Mode::kPlainReference)).Run(inputs)->front();
  for (const DType weights : {DType::kF32, DType::kF16, DType::kBF16}) {
    for (Session& session : SessionsOnEveryTarget(WideCell, weights)) {
      const allocator::Pool& pool = Internals::PoolOf(session);
      EXPECT_TRUE(Agrees(session.Run(inputs)->front(), expected, 1e-5)) << NameOf(weights);
      // The sums that it keeps are the only thing so large.
      EXPECT_GT(pool.peak_bytes_in_use(), kCellWidth * kCellWidth / 6);
    }
  }
}

// The weights are too many for a cache, and often at the ends of their range, as the rows are.
void ExpectExactProductsOfBytes(int least_weight, int most_weight) {
  constexpr int64_t kDepth = 14'311;
  constexpr int64_t kColumns = 147;
  std::mt19937 random(3);
  const auto draw = [&](int64_t count, int least, int most) {
    std::vector<double> bytes(count);
    for (double& byte : bytes)
      byte = std::clamp(static_cast<int>(random() % 1024) - 400, least, most);
    return bytes;
  };
  const std::vector<double> weights = draw(kDepth * kColumns, least_weight, most_weight);
  std::vector<Session> sessions = SessionsOnEveryTarget([&] {
    Graph graph;
    const ops::Tensor a = graph.Input("a", DType::kU8, {-1, kDepth});
    const std::vector<int8_t> bytes(weights.begin(), weights.end());
    const ops::Tensor b =
        MakeConstant(graph.composer(),
                     {DType::kI8,
                      {kDepth, kColumns},
                      Bytes::CopyOf({reinterpret_cast<const char*>(bytes.data()), bytes.size()})});
    const ops::Tensor zero = Full(graph.composer(), DType::kU8, {}, 3);
    return std::move(graph).Finish({IntegerMatMul(a, zero, b, {})});
  });
  for (const int64_t rows : {1, 2, 5, 13}) {
    const std::vector<double> a = draw(rows * kDepth, 0, UINT8_MAX);
    std::vector<double> expected(rows * kColumns);
    for (int64_t i = 0; i < rows * kDepth; ++i) {
      for (int64_t c = 0; c < kColumns; ++c)
        expected[i / kDepth * kColumns + c] += (a[i] - 3) * weights[i % kDepth * kColumns + c];
    }
    const Tensor input = MakeTensor(DType::kU8, {rows, kDepth}, a);
    for (Session& session : sessions)
      EXPECT_EQ(ElementsOf(session.Run({input})->front()), expected) << rows << " rows";
  }
}

TEST(KernelTest, EveryScheduleAndVectorWidthMultipliesBytesExactly) {
  ExpectExactProductsOfBytes(INT8_MIN, INT8_MAX);
  ExpectExactProductsOfBytes(-64, 64);  // Small pairs.
  ExpectExactProductsOfBytes(-65, 64);  // Not quite.
}

TEST(KernelTest, ThreadsDoNotChangeABit) {
  std::mt19937 random(2);
  Graph graph;
  const ops::Tensor a = graph.Input("a", DType::kF32, {3, -1, 300});
  const ops::Tensor b = graph.Input("b", DType::kF32, {3, 300, 300});
  const ops::Tensor weights = graph.Weights({300, 40}, random);
  const Executable model =
      Build(std::move(graph).Finish({MatMul(a, Transposed(b)), MatMul(a * 3, weights)}));
  for (const int64_t rows : {1, 3, 6, 50}) {
    const std::vector<Value> inputs = {RandomFloats({3, rows, 300}, random),
                                       RandomFloats({3, 300, 300}, random)};
    const Value alone = Value::List(*GuardedSession(model, 1).Run(inputs));
    for (const int threads : {2, 7})
      EXPECT_TRUE(Agrees(Value::List(*GuardedSession(model, threads).Run(inputs)), alone, 0));
  }
}

TEST(KernelTest, AZeroTimesAnInfiniteWeightIsStillNan) {
  Graph graph;
  const ops::Tensor x = graph.Input("x", DType::kF32, {4});
  const ops::Tensor weights = 1 / Cast(ops::IotaAlong(graph.composer(), {4, 2}, 0), DType::kF32);
  const std::vector<Value> outputs =
      *GuardedSession(Build(std::move(graph).Finish({MatMul(Maximum(x, 0), weights)})))
           .Run({MakeTensor(DType::kF32, {4}, {-1, -1, -1, 1})});
  EXPECT_THAT(ElementsOf(outputs[0]), ::testing::Each(::testing::IsNan()));
}

TEST(ObjectCacheTest, DamageOnlyCostsAnEntryAndTheSizeIsBounded) {
  const fs::path folder = fs::path(::testing::TempDir()) / absl::StrCat("limber-cache-", getpid());
  const kernels::ObjectCache cache(folder, 1000);
  cache.Insert("key", "object");
  EXPECT_EQ(cache.Find("key"), "object");
  EXPECT_EQ(cache.Find("other"), std::nullopt);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  std::ofstream(fs::directory_iterator(folder)->path(), std::ios::app) << "x";
  EXPECT_EQ(cache.Find("key"), std::nullopt);

  for (int i = 0; i < 20; ++i) cache.Insert(absl::StrCat(i), std::string(300, 'x'));
  cache.Trim();
  EXPECT_LE(std::distance(fs::directory_iterator(folder), {}), 4);

  cache.Insert("key", "object");
  fs::permissions(folder, fs::perms::all);
  EXPECT_EQ(kernels::ObjectCache(folder).Find("key"), std::nullopt);
  fs::remove_all(folder);
}

}  // namespace
}  // namespace limber::testing
