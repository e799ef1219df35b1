#include "kernels/cpu/llvm/vector_memory.h"

#include "kernels/description.h"
#include "llvm/Analysis/VectorUtils.h"

namespace limber::kernels::cpu {
namespace {

using llvm::Value;

// Callers' buffers need no alignment.
constexpr llvm::Align kAnyAlignment;

// Loads that must not happen are sent here, which is cheaper than a branch.
Value* Zeros(Emitter& e) {
  llvm::Type* type = llvm::ArrayType::get(e.getInt64Ty(), kPanelWidth);
  return e.module().getOrInsertGlobal("zeros", type, [&] {
    return new llvm::GlobalVariable(e.module(), type, true, llvm::GlobalValue::PrivateLinkage,
                                    llvm::Constant::getNullValue(type), "zeros");
  });
}

Value* FirstElement(Emitter& e, const Address& address) {
  return e.CreateGEP(e.StoredTypeOf(address.type), address.buffer, address.offset);
}

Value* LoadRun(Emitter& e, const Address& address, llvm::Type* type) {
  Value* pointer = FirstElement(e, address);
  if (address.guard) pointer = e.CreateSelect(address.guard, pointer, Zeros(e));
  if (!address.mask || !type->isVectorTy())
    return e.CreateAlignedLoad(type, pointer, kAnyAlignment);
  return e.CreateMaskedLoad(type, pointer, kAnyAlignment, address.mask,
                            llvm::Constant::getNullValue(type));
}

// Of each lane from the first element.
Value* LaneOffsets(Emitter& e, const Address& address, int lanes) {
  Value* offsets = e.Spread(e.Int(0), lanes);
  if (address.step)
    offsets = e.CreateMul(e.Spread(address.step, lanes), e.LaneNumbers(e.getInt64Ty(), lanes));
  return address.scattered ? e.CreateAdd(offsets, address.scattered) : offsets;
}

Value* Gather(Emitter& e, const Address& address, Value* offsets, int lanes) {
  llvm::Type* element = e.StoredTypeOf(address.type);
  Value* pointers = e.CreateGEP(element, FirstElement(e, address), offsets);
  for (Value* condition : {address.guard, address.mask}) {
    if (condition) pointers = e.CreateSelect(condition, pointers, e.Spread(Zeros(e), lanes));
  }
  return e.CreateMaskedGather(Emitter::VectorOf(element, lanes), pointers, kAnyAlignment);
}

Value* LoadEveryOther(Emitter& e, Address address, int lanes) {
  Value* wanted = address.mask ? address.mask : e.Spread(e.getTrue(), lanes);
  address.mask = e.CreateShuffleVector(wanted, llvm::createReplicatedMask(2, lanes));
  address.mask = e.CreateAnd(
      address.mask, e.CreateIsNull(e.CreateAnd(e.LaneNumbers(e.getInt32Ty(), 2 * lanes), 1)));
  return e.CreateShuffleVector(
      LoadRun(e, address, Emitter::VectorOf(e.StoredTypeOf(address.type), 2 * lanes)),
      llvm::createStrideMask(0, 2, lanes));
}

// Lanes that may lie anywhere mostly turn out to be neighbours: a step known only at run time comes
// from an axis that might broadcast, and a reflection or a tiling jumps only now and then.
Value* LoadStored(Emitter& e, const Address& address, int lanes) {
  llvm::Type* element = e.StoredTypeOf(address.type);
  if (!address.step && !address.scattered) return LoadRun(e, address, element);
  llvm::Type* vector = Emitter::VectorOf(element, lanes);
  Address run = address;
  if (!address.scattered && address.step == e.Int(2) && SizeOf(address.type) == 4)
    return LoadEveryOther(e, address, lanes);
  if (!address.scattered && address.step == e.Int(-1)) {
    run.offset = e.CreateSub(address.offset, e.Int(lanes - 1));
    if (run.mask) run.mask = e.CreateVectorReverse(run.mask);
    return e.CreateVectorReverse(LoadRun(e, run, vector));
  }
  Value* is_run = nullptr;
  if (address.scattered) {
    Value* offsets = LaneOffsets(e, address, lanes);
    Value* first = e.CreateExtractElement(offsets, uint64_t{0});
    run.offset = e.CreateAdd(address.offset, first);
    is_run = e.CreateAndReduce(e.CreateICmpEQ(
        offsets, e.CreateAdd(e.Spread(first, lanes), e.LaneNumbers(e.getInt64Ty(), lanes))));
  } else {
    is_run = e.CreateICmpEQ(address.step, e.Int(1));
  }
  llvm::AllocaInst* result = e.Variable(llvm::Constant::getNullValue(vector));
  e.If(
      is_run, [&] { e.Set(result, LoadRun(e, run, vector)); },
      [&] { e.Set(result, Gather(e, address, LaneOffsets(e, address, lanes), lanes)); });
  return e.Get(result);
}

Address WithOneMask(Emitter& e, Address address, int lanes) {
  if (address.live_lanes == nullptr) return address;
  Value* live = e.FirstLanes(address.live_lanes, lanes);
  address.mask = address.mask ? e.CreateAnd(address.mask, live) : live;
  return address;
}

// The first `count` lanes, as the whole, a half, a quarter and so on. A masked store takes
// AMD's cores tens of cycles, and holds up the loads that follow it.
void StoreFirstLanes(Emitter& e, Value* vector, Value* pointer, Value* count, int lanes) {
  e.If(e.CreateICmpEQ(count, e.Int(lanes)),
       [&] { e.CreateAlignedStore(vector, pointer, kAnyAlignment); });
  for (int half = lanes / 2; half > 0; half /= 2) {
    Value* taken = e.CreateAnd(count, half);
    Value* low = e.CreateShuffleVector(vector, llvm::createSequentialMask(0, half, 0));
    e.If(e.CreateIsNotNull(taken), [&] { e.CreateAlignedStore(low, pointer, kAnyAlignment); });
    pointer = e.CreateGEP(vector->getType()->getScalarType(), pointer, taken);
    vector =
        e.CreateSelect(e.CreateIsNull(taken), low,
                       e.CreateShuffleVector(vector, llvm::createSequentialMask(half, half, 0)));
  }
}

}  // namespace

Value* EmitLoad(Emitter& e, const Address& address, int lanes) {
  Value* stored = LoadStored(e, WithOneMask(e, address, lanes), lanes);
  return address.type == DType::kBool ? e.CreateIsNotNull(stored) : stored;
}

void EmitPrefetch(Emitter& e, const Address& address, Value* ahead) {
  Value* pointer = e.CreateGEP(e.StoredTypeOf(address.type), FirstElement(e, address), ahead);
  e.CreateIntrinsic(llvm::Intrinsic::prefetch, {e.getPtrTy()},
                    {pointer, e.getInt32(0), e.getInt32(2), e.getInt32(1)});
}

void EmitStore(Emitter& e, const Address& address, Value* value) {
  if (address.type == DType::kBool)
    value = e.CreateZExt(value, Emitter::Like(value, e.getInt8Ty()));
  e.If(address.guard ? address.guard : e.getTrue(), [&] {
    const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
    const int lanes = vector ? static_cast<int>(vector->getNumElements()) : 0;
    if (address.mask) {
      e.CreateMaskedStore(value, FirstElement(e, address), kAnyAlignment,
                          WithOneMask(e, address, lanes).mask);
    } else if (address.live_lanes) {
      StoreFirstLanes(e, value, FirstElement(e, address), address.live_lanes, lanes);
    } else {
      e.CreateAlignedStore(value, FirstElement(e, address), kAnyAlignment);
    }
  });
}

}  // namespace limber::kernels::cpu
