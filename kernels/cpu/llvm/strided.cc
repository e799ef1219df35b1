#include "kernels/cpu/llvm/strided.h"

#include <array>
#include <vector>

#include "kernels/description.h"
#include "llvm/Analysis/VectorUtils.h"

namespace limber::kernels::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;

constexpr llvm::Align kAnyAlignment;
constexpr int64_t kStepBytes = int64_t{4} * kPanelWidth;

// Floats `k` and on from `start`, with zeros outside the mask, if there is one.
Value* LoadFloats(Emitter& e, Value* start, Value* k, int lanes, Value* mask) {
  llvm::Type* vector = Emitter::VectorOf(e.getFloatTy(), lanes);
  Value* address = e.CreateGEP(e.getFloatTy(), start, k);
  if (mask == nullptr) return e.CreateAlignedLoad(vector, address, kAnyAlignment);
  return e.CreateMaskedLoad(vector, address, kAnyAlignment, mask,
                            llvm::Constant::getNullValue(vector));
}

// Calls `body` with the start of each run of `lanes` from `begin`, which is a multiple of them, to
// `end`, and for a last, short run also with its mask.
void ForRuns(Emitter& e, Value* begin, Value* end, int lanes,
             absl::FunctionRef<void(Value*, Value*)> body) {
  Value* whole = e.CreateAnd(end, e.Int(-lanes));
  e.For(begin, whole, lanes, [&](Value* first) { body(first, nullptr); });
  e.If(e.CreateICmpNE(whole, end),
       [&] { body(whole, e.FirstLanes(e.CreateSub(end, whole), lanes)); });
}

// Each round interleaves the first half of the vectors with the second. After log2(n) rounds, the
// bits of an element's vector and of its lane have changed places.
void Transpose(Emitter& e, std::vector<Value*>& square) {
  const int n = static_cast<int>(square.size());
  const llvm::SmallVector<int, 16> zip = llvm::createInterleaveMask(n, 2);
  for (int round = 1; round < n; round *= 2) {
    std::vector<Value*> next;
    for (int i = 0; i < n; ++i) {
      next.push_back(e.CreateShuffleVector(square[i / 2], square[(i + n) / 2],
                                           llvm::ArrayRef(zip).slice(i % 2 ? n : 0, n)));
    }
    square = std::move(next);
  }
}

// The sum of each of four vectors. The shuffles stay within groups of four lanes, where they are
// cheap.
Value* SumEach(Emitter& e, absl::Span<Value* const> vectors, int lanes) {
  const auto add_shuffled = [&](Value* a, Value* b, std::array<int, 4> pattern, int gap) {
    llvm::SmallVector<int> left;
    llvm::SmallVector<int> right;
    for (int lane = 0; lane < lanes; ++lane) {
      const int from = pattern[lane % 4];
      left.push_back(from / 4 * lanes + lane / 4 * 4 + from % 4);
      right.push_back(left.back() + gap);
    }
    return e.CreateFAdd(e.CreateShuffleVector(a, b, left), e.CreateShuffleVector(a, b, right));
  };
  Value* sums =
      add_shuffled(add_shuffled(vectors[0], vectors[1], {0, 4, 1, 5}, 2),
                   add_shuffled(vectors[2], vectors[3], {0, 4, 1, 5}, 2), {0, 1, 4, 5}, 2);
  for (int half = lanes / 2; half >= 4; half /= 2) {
    sums = e.CreateFAdd(e.CreateShuffleVector(sums, llvm::createSequentialMask(0, half, 0)),
                        e.CreateShuffleVector(sums, llvm::createSequentialMask(half, half, 0)));
  }
  return sums;
}

// Four columns share each load of the row, and hide one another's latency. Past the last column,
// the first of the four stands in.
void EmitDots(Emitter& e) {
  constexpr int kColumns = 4;
  llvm::Type* number = e.getInt64Ty();
  llvm::Function* function =
      e.Begin(kDotsName, {e.getPtrTy(), e.getPtrTy(), number, number, number, e.getPtrTy()});
  Value* stride = function->getArg(2);
  Value* depth = function->getArg(3);
  Value* count = function->getArg(4);
  llvm::Type* vector = Emitter::VectorOf(e.getFloatTy(), kPanelWidth);
  const auto sum_chain = [&](absl::Span<Value* const> columns, Value* begin, Value* end) {
    std::vector<llvm::AllocaInst*> sums(kColumns);
    for (llvm::AllocaInst*& sum : sums) sum = e.Variable(llvm::Constant::getNullValue(vector));
    ForRuns(e, begin, end, kPanelWidth, [&](Value* k, Value* mask) {
      Value* row = LoadFloats(e, function->getArg(0), k, kPanelWidth, mask);
      for (int c = 0; c < kColumns; ++c) {
        e.Set(sums[c],
              e.MultiplyAdd(row, LoadFloats(e, columns[c], k, kPanelWidth, mask), e.Get(sums[c])));
      }
    });
    std::vector<Value*> halves;
    for (llvm::AllocaInst* sum : sums) {
      constexpr int kHalf = kPanelWidth / 2;
      halves.push_back(e.CreateFAdd(
          e.CreateShuffleVector(e.Get(sum), llvm::createSequentialMask(0, kHalf, 0)),
          e.CreateShuffleVector(e.Get(sum), llvm::createSequentialMask(kHalf, kHalf, 0))));
    }
    return SumEach(e, halves, kPanelWidth / 2);
  };
  const auto take_columns = [&](Value* first, bool is_whole, bool is_one_chain) {
    std::vector<Value*> columns = {e.Offset(function->getArg(1), e.CreateMul(first, stride))};
    for (int c = 1; c < kColumns; ++c) {
      Value* next = e.Offset(columns.back(), stride);
      columns.push_back(is_whole
                            ? next
                            : e.CreateSelect(e.CreateICmpSLT(e.CreateAdd(first, e.Int(c)), count),
                                             next, columns[0]));
    }
    llvm::AllocaInst* totals =
        e.Variable(llvm::Constant::getNullValue(Emitter::VectorOf(e.getFloatTy(), kColumns)));
    const auto add_chain = [&](Value* begin, Value* end) {
      e.Set(totals, e.CreateFAdd(e.Get(totals), sum_chain(columns, begin, end)));
    };
    is_one_chain ? add_chain(e.Int(0), depth)
                 : e.ForPieces(depth, kChainSteps * kPanelWidth, add_chain);
    e.CreateAlignedStore(e.Get(totals), e.CreateGEP(e.getFloatTy(), function->getArg(5), first),
                         kAnyAlignment);
  };
  // Short columns, such as one head's keys, have no time for the general case's arithmetic.
  Value* simple = e.CreateSelect(e.CreateICmpSLE(depth, e.Int(kChainSteps * kPanelWidth)),
                                 e.CreateAnd(count, -kColumns), e.Int(0));
  e.For(e.Int(0), simple, kColumns, [&](Value* first) { take_columns(first, true, true); });
  e.For(simple, count, kColumns, [&](Value* first) { take_columns(first, false, false); });
  e.CreateRetVoid();
}

// Begins a PackFunction, and names its arguments.
struct Packing {
  Packing(Emitter& e, const char* name) {
    llvm::Type* number = e.getInt64Ty();
    llvm::Function* function = e.Begin(name, {e.getPtrTy(), number, number, number, e.getPtrTy()});
    matrix = function->getArg(0);
    stride = function->getArg(1);
    steps = function->getArg(2);
    columns = function->getArg(3);
    panels = function->getArg(4);
  }

  // Stores at step `k` of the panel that starts with column `first`, from its column `within` on.
  void Store(Emitter& e, Value* vector, Value* k, Value* first, Value* within) const {
    Value* panel =
        e.CreateGEP(e.getFloatTy(), panels, e.CreateAdd(e.CreateMul(first, steps), within));
    e.CreateAlignedStore(vector, e.Offset(panel, e.CreateMul(k, e.Int(kStepBytes))), kAnyAlignment);
  }

  Value* matrix;
  Value* stride;
  Value* steps;
  Value* columns;
  Value* panels;
};

void EmitPackRows(Emitter& e) {
  const Packing p(e, kPackRowsName);
  e.For(e.Int(0), p.steps, 1, [&](Value* k) {
    Value* row = e.Offset(p.matrix, e.CreateMul(k, p.stride));
    ForRuns(e, e.Int(0), p.columns, kPanelWidth, [&](Value* first, Value* mask) {
      p.Store(e, LoadFloats(e, row, first, kPanelWidth, mask), k, first, e.Int(0));
    });
  });
  e.CreateRetVoid();
}

// Transposes squares of one machine vector. The last column stands in for those past it.
void EmitPackColumns(Emitter& e, int lanes) {
  const Packing p(e, kPackColumnsName);
  Value* last = e.CreateSub(p.columns, e.Int(1));
  e.For(e.Int(0), p.columns, kPanelWidth, [&](Value* first) {
    e.For(e.Int(0), e.Int(kPanelWidth), lanes, [&](Value* within) {
      std::vector<Value*> starts;
      for (int c = 0; c < lanes; ++c) {
        Value* column = e.CreateAdd(e.CreateAdd(first, within), e.Int(c));
        column = e.CreateBinaryIntrinsic(llvm::Intrinsic::smin, column, last);
        starts.push_back(e.Offset(p.matrix, e.CreateMul(column, p.stride)));
      }
      ForRuns(e, e.Int(0), p.steps, lanes, [&](Value* k, Value* mask) {
        std::vector<Value*> square;
        for (Value* start : starts) square.push_back(LoadFloats(e, start, k, lanes, mask));
        Transpose(e, square);
        for (int i = 0; i < lanes; ++i)
          p.Store(e, square[i], e.CreateAdd(k, e.Int(i)), first, within);
      });
    });
  });
  e.CreateRetVoid();
}

}  // namespace

void EmitStridedFunctions(Emitter& e) {
  EmitDots(e);
  EmitPackRows(e);
}

void EmitTransposingPack(Emitter& e, const Target& target) {
  EmitPackColumns(e, target.vector_bits / 32);
}

}  // namespace limber::kernels::cpu
