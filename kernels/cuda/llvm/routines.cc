// The GPU code that is no loop nest. ir/core/routine.h says what the routines compute.

#include <cstddef>

#include "kernels/codegen/scalar_fns.h"
#include "kernels/cuda/llvm/entries.h"
#include "support/arithmetic.h"

namespace limber::kernels::cuda {
namespace {

using llvm::Value;

// A signed integer that orders as the element does, with NaN largest and the zeros equal.
Value* OrderKey(Emitter& e, Value* x, DType type) {
  if (type == DType::kI64) return x;
  if (type == DType::kU64) return e.CreateXor(x, e.Int(INT64_MIN));
  Value* bits = e.CreateBitCast(e.CreateFPCast(x, e.getDoubleTy()), e.getInt64Ty());
  Value* magnitude = e.CreateAnd(bits, e.Int(INT64_MAX));
  Value* key = e.CreateSelect(e.CreateIsNeg(bits), e.CreateNeg(magnitude), magnitude);
  return e.CreateSelect(e.CreateFCmpUNO(x, x), e.Int(INT64_MAX), key);
}

// An element's place in the order of a top-k: by falling key, and then by rising index.
struct Rank {
  Value* key;
  Value* index;
};

Value* Precedes(Emitter& e, const Rank& a, const Rank& b) {
  return e.CreateSelect(e.CreateICmpEQ(a.key, b.key), e.CreateICmpSLT(a.index, b.index),
                        e.CreateICmpSGT(a.key, b.key));
}

class RankVariable {
 public:
  RankVariable(Emitter& e, int64_t key, int64_t index)
      : e_(e), key_(e.Variable(e.Int(key))), index_(e.Variable(e.Int(index))) {}

  Rank Get() const { return {e_.Get(key_), e_.Get(index_)}; }
  void Set(const Rank& rank) const {
    e_.Set(key_, rank.key);
    e_.Set(index_, rank.index);
  }

 private:
  Emitter& e_;
  llvm::AllocaInst* key_;
  llvm::AllocaInst* index_;
};

// The first of the members' ranks.
Rank FirstOfTeam(Emitter& e, Team& team, const Rank& own) {
  Value* key = team.Reduce(ScalarFn::kMax, DType::kI64, own.key);
  Value* index = e.CreateSelect(e.CreateICmpEQ(own.key, key), own.index, e.Int(INT64_MAX));
  return {key, team.Reduce(ScalarFn::kMin, DType::kI64, index)};
}

}  // namespace

// Each of k passes finds the first element that comes after the last one found.
void EmitTopK(const Kernel& kernel, Team& team) {
  Emitter& e = team.emitter();
  const DType type = kernel.buffers[2];
  Value* n = team.argument(4);
  Value* k = e.CreateBinaryIntrinsic(llvm::Intrinsic::smin, team.argument(5), n);
  Value* flip = e.CreateSExt(e.CreateIsNull(team.argument(6)), e.getInt64Ty());
  team.AcrossTeams(team.argument(3), [&](Value* row) {
    const auto element = [&](Value* i) {
      return team.Load(type, team.argument(2), e.CreateAdd(e.CreateMul(row, n), i));
    };
    const RankVariable last(e, INT64_MAX, -1);
    e.For(e.Int(0), k, 1, [&](Value* place) {
      const RankVariable best(e, INT64_MIN, INT64_MAX);
      team.AcrossMembers(n, [&](Value* i) {
        const Rank rank = {e.CreateXor(OrderKey(e, element(i), type), flip), i};
        Value* is_left = Precedes(e, last.Get(), rank);
        e.If(e.CreateAnd(is_left, Precedes(e, rank, best.Get())), [&] { best.Set(rank); });
      });
      const Rank next = FirstOfTeam(e, team, best.Get());
      last.Set(next);
      team.OnFirstMember([&] {
        Value* at = e.CreateAdd(e.CreateMul(row, k), place);
        team.Store(type, team.argument(0), at, element(next.index));
        team.Store(DType::kI64, team.argument(1), at, next.index);
      });
    });
  });
}

void EmitCumulative(const Kernel& kernel, Team& team) {
  Emitter& e = team.emitter();
  const DType type = kernel.buffers[1];
  Value* n = team.argument(3);
  Value* inner = team.argument(4);
  Value* multiplies = e.CreateIsNotNull(team.argument(5));
  team.AcrossThreads(e.CreateMul(team.argument(2), inner), [&](Value* line) {
    Value* within = e.CreateURem(line, inner);
    Value* start = e.CreateAdd(e.CreateMul(e.CreateSub(line, within), n), within);
    llvm::AllocaInst* total = e.Variable(team.Load(type, team.argument(1), start));
    team.Store(type, team.argument(0), start, e.Get(total));
    e.For(e.Int(1), n, 1, [&](Value* i) {
      Value* at = e.CreateAdd(start, e.CreateMul(i, inner));
      Value* item = team.Load(type, team.argument(1), at);
      const auto with = [&](ScalarFn fn) {
        return codegen::EmitScalarFn(e, fn, {e.Get(total), item}, type, type);
      };
      Value* product = with(ScalarFn::kMul);
      e.Set(total, e.CreateSelect(multiplies, product, with(ScalarFn::kAdd)));
      team.Store(type, team.argument(0), at, e.Get(total));
    });
  });
}

void EmitCheckInside(Team& team) {
  Emitter& e = team.emitter();
  Value* offence = team.argument(1);
  Value* count = team.argument(2);
  const auto element = [&](Value* i) { return team.Load(DType::kI64, team.argument(0), i); };
  llvm::AllocaInst* own_first = e.Variable(count);
  team.AcrossMembers(count, [&](Value* i) {
    Value* x = element(i);
    Value* is_low = e.CreateICmpSLT(x, team.argument(3));
    e.If(e.CreateOr(is_low, e.CreateICmpSGE(x, team.argument(4))), [&] {
      e.Set(own_first, e.CreateBinaryIntrinsic(llvm::Intrinsic::smin, e.Get(own_first), i));
    });
  });
  Value* first = team.Reduce(ScalarFn::kMin, DType::kI64, e.Get(own_first));
  team.OnFirstMember([&] {
    e.If(e.CreateICmpSLT(first, count), [&] {
      e.If(e.CreateICmpEQ(team.Load(DType::kI64, offence, e.Int(0)), e.Int(kNoTicket)), [&] {
        team.Store(DType::kI64, offence, e.Int(0), team.argument(5));
        team.Store(DType::kI64, offence, e.Int(1), element(first));
      });
    });
  });
}

// Each piece moves in the widest words that its ends allow.
void EmitCopy(Team& team) {
  Emitter& e = team.emitter();
  e.For(e.Int(0), e.Int(2), 1, [&](Value* piece) {
    Value* is_first = e.CreateIsNull(piece);
    Value* to = e.Offset(team.argument(0), e.CreateSelect(is_first, e.Int(0), team.argument(3)));
    Value* from = e.CreateSelect(is_first, team.argument(1), team.argument(2));
    Value* bytes = e.CreateSelect(is_first, team.argument(3), team.argument(4));
    Value* ends = e.CreateOr(
        {e.CreatePtrToInt(to, e.getInt64Ty()), e.CreatePtrToInt(from, e.getInt64Ty()), bytes});
    const auto copy_as = [&](llvm::Type* word, int size) {
      team.AcrossThreads(e.CreateUDiv(bytes, e.Int(size)), [&](Value* i) {
        e.CreateAlignedStore(
            e.CreateAlignedLoad(word, e.CreateGEP(word, from, i), llvm::Align(size)),
            e.CreateGEP(word, to, i), llvm::Align(size));
      });
    };
    const auto allows = [&](int size) { return e.CreateIsNull(e.CreateAnd(ends, size - 1)); };
    e.If(
        allows(16), [&] { copy_as(Emitter::VectorOf(e.getInt32Ty(), 4), 16); },
        [&] {
          e.If(allows(4), [&] { copy_as(e.getInt32Ty(), 4); }, [&] { copy_as(e.getInt8Ty(), 1); });
        });
  });
}

}  // namespace limber::kernels::cuda
