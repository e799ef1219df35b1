#include "kernels/cuda/llvm/team.h"

#include "kernels/codegen/scalar_fns.h"
#include "kernels/cuda/mapping.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

namespace limber::kernels::cuda {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

void Annotate(Emitter& e, llvm::Function* entry, const char* key, int value) {
  e.module()
      .getOrInsertNamedMetadata("nvvm.annotations")
      ->addOperand(llvm::MDNode::get(
          e.getContext(),
          {llvm::ValueAsMetadata::get(entry), llvm::MDString::get(e.getContext(), key),
           llvm::ValueAsMetadata::get(e.getInt32(value))}));
}

// That of a thread in one of the blocks that share some work.
Team::Place PlaceAmong(Emitter& e, Value* block, Value* blocks) {
  Value* in_block = ReadRegister(e, intrinsic::nvvm_read_ptx_sreg_ntid_y);
  Value* first = e.CreateMul(block, in_block);
  return {.member = ReadRegister(e, intrinsic::nvvm_read_ptx_sreg_tid_x),
          .members = ReadRegister(e, intrinsic::nvvm_read_ptx_sreg_ntid_x),
          .team = e.CreateAdd(first, ReadRegister(e, intrinsic::nvvm_read_ptx_sreg_tid_y)),
          .teams = e.CreateMul(blocks, in_block)};
}

}  // namespace

llvm::Function* BeginEntry(Emitter& e, const std::string& name,
                           llvm::ArrayRef<llvm::Type*> arguments, int max_threads) {
  llvm::Function* entry = e.Begin(name, arguments);
  entry->addFnAttr(llvm::Attribute::Convergent);
  Annotate(e, entry, "kernel", 1);
  // This bounds its registers, so that the largest block can always be launched.
  Annotate(e, entry, "maxntidx", max_threads);
  // Else ptxas may spill to fit several blocks on a multiprocessor.
  Annotate(e, entry, "minctasm", 1);
  return entry;
}

Value* ReadRegister(Emitter& e, intrinsic::ID id) {
  return e.CreateZExt(e.CreateIntrinsic(id, {}, {}), e.getInt64Ty());
}

Value* AsGlobal(Emitter& e, Value* pointer) {
  return e.CreateAddrSpaceCast(pointer, e.getPtrTy(kGlobalMemory));
}

Team Team::OfNewEntry(Emitter& e, const std::string& name, int pointers, int integers,
                      bool last_pointer) {
  std::vector<llvm::Type*> types(pointers, e.getPtrTy());
  types.insert(types.end(), integers, e.getInt64Ty());
  if (last_pointer) types.push_back(e.getPtrTy());
  std::vector<Value*> arguments;
  for (llvm::Argument& argument : BeginEntry(e, name, types, kMaxBlockThreads)->args())
    arguments.push_back(argument.getType()->isPointerTy() ? AsGlobal(e, &argument) : &argument);
  return {e, std::move(arguments),
          PlaceAmong(e, ReadRegister(e, intrinsic::nvvm_read_ptx_sreg_ctaid_x),
                     ReadRegister(e, intrinsic::nvvm_read_ptx_sreg_nctaid_x))};
}

// Neighbouring blocks work for different calls on the same columns, and so share their weights.
Team Team::OfNewEntryForCalls(Emitter& e, const std::string& name, int pointers, int integers) {
  llvm::Function* entry = BeginEntry(e, name, {e.getPtrTy(), e.getInt64Ty()}, kMaxBlockThreads);
  Value* calls = entry->getArg(1);
  Value* block = ReadRegister(e, intrinsic::nvvm_read_ptx_sreg_ctaid_x);
  Value* blocks = ReadRegister(e, intrinsic::nvvm_read_ptx_sreg_nctaid_x);
  Value* first = e.CreateMul(e.CreateURem(block, calls), e.Int(pointers + integers));
  Value* own = e.CreateGEP(e.getInt64Ty(), AsGlobal(e, entry->getArg(0)), first);
  std::vector<Value*> arguments;
  for (int a = 0; a < pointers + integers; ++a) {
    Value* word = e.CreateLoad(e.getInt64Ty(), e.CreateConstGEP1_64(e.getInt64Ty(), own, a));
    arguments.push_back(a < pointers ? AsGlobal(e, e.CreateIntToPtr(word, e.getPtrTy())) : word);
  }
  return {e, std::move(arguments),
          PlaceAmong(e, e.CreateUDiv(block, calls), e.CreateUDiv(blocks, calls))};
}

void Team::IfWarp(absl::FunctionRef<void()> body, absl::FunctionRef<void()> otherwise,
                  bool is_always_warp) {
  const auto knowing = [&](int members, absl::FunctionRef<void()> emit) {
    Value* unknown = std::exchange(place_.members, e_.Int(members));
    emit();
    place_.members = unknown;
  };
  e_.If(
      is_always_warp ? e_.getTrue() : e_.CreateICmpEQ(place_.members, e_.Int(kWarpThreads)),
      [&] { knowing(kWarpThreads, body); }, [&] { knowing(kMaxBlockThreads, otherwise); });
}

void Team::AcrossThreads(Value* count, Body body) {
  Value* thread = e_.CreateAdd(e_.CreateMul(place_.team, place_.members), place_.member);
  e_.For(thread, count, e_.CreateMul(place_.teams, place_.members), body);
}

void Team::AcrossTeams(Value* count, Body body) { e_.For(place_.team, count, place_.teams, body); }

void Team::AcrossMembers(Value* count, Body body) {
  e_.For(place_.member, count, place_.members, body);
}

void Team::OnFirstMember(absl::FunctionRef<void()> body) {
  e_.If(e_.CreateIsNull(place_.member), body);
}

// A region's block has a warp that is no worker, so its workers have a barrier of their own.
void Team::MeetBlock() {
  if (stage_) {
    e_.CreateIntrinsic(intrinsic::nvvm_barrier_sync_cnt, {},
                       {e_.getInt32(1), e_.getInt32(kMaxBlockThreads)});
  } else {
    e_.CreateIntrinsic(intrinsic::nvvm_barrier0, {}, {});
  }
}

// The value that the lane which differs in this bit has. A shuffle moves 32 bits.
Value* Team::Exchange(Value* value, int lane_bit) {
  const unsigned width = value->getType()->getScalarSizeInBits();
  Value* bits = e_.CreateZExt(e_.CreateBitCast(value, e_.getIntNTy(width)), e_.getInt64Ty());
  Value* result = e_.Int(0);
  for (unsigned shift = 0; shift < width; shift += 32) {
    Value* word = e_.CreateIntrinsic(
        intrinsic::nvvm_shfl_sync_bfly_i32, {},
        {e_.getInt32(~0U), e_.CreateTrunc(e_.CreateLShr(bits, shift), e_.getInt32Ty()),
         e_.getInt32(lane_bit), e_.getInt32(kWarpThreads - 1)});
    result = e_.CreateOr(result, e_.CreateShl(e_.CreateZExt(word, e_.getInt64Ty()), shift));
  }
  return e_.CreateBitCast(e_.CreateTrunc(result, e_.getIntNTy(width)), value->getType());
}

Value* Team::SharedSlot(Value* warp) {
  llvm::Type* type = llvm::ArrayType::get(e_.getInt64Ty(), kMaxBlockThreads / kWarpThreads);
  llvm::GlobalVariable* slots = e_.module().getNamedGlobal("warp_totals");
  if (slots == nullptr) {
    slots = new llvm::GlobalVariable(e_.module(), type, false, llvm::GlobalValue::InternalLinkage,
                                     llvm::UndefValue::get(type), "warp_totals", nullptr,
                                     llvm::GlobalValue::NotThreadLocal, kSharedMemory);
    slots->setAlignment(llvm::Align(8));
  }
  return e_.CreateGEP(e_.getInt64Ty(), slots, warp);
}

Value* Team::Reduce(ScalarFn fn, DType type, Value* value) {
  const auto combine = [&](Value* a, Value* b) {
    return codegen::EmitScalarFn(e_, fn, {a, b}, type, type);
  };
  for (int bit = kWarpThreads / 2; bit > 0; bit /= 2) value = combine(value, Exchange(value, bit));
  llvm::AllocaInst* total = e_.Variable(value);
  Value* warps = e_.CreateUDiv(place_.members, e_.Int(kWarpThreads));
  e_.If(e_.CreateICmpUGT(warps, e_.Int(1)), [&] {
    e_.If(e_.CreateIsNull(e_.CreateURem(place_.member, e_.Int(kWarpThreads))), [&] {
      Store(type, SharedSlot(e_.CreateUDiv(place_.member, e_.Int(kWarpThreads))), e_.Int(0), value);
    });
    MeetBlock();
    e_.Set(total, e_.Literal(IdentityOf(fn, type)));
    e_.For(e_.Int(0), warps, 1, [&](Value* warp) {
      e_.Set(total, combine(e_.Get(total), Load(type, SharedSlot(warp), e_.Int(0))));
    });
    // The next reduction writes the same slots.
    MeetBlock();
  });
  return e_.Get(total);
}

// At each level, a member keeps one half of its terms and hands the other to its partner.
Value* Team::SumEach(DType type, std::vector<Value*> terms) {
  for (int bit = kWarpThreads / 2; bit > 0; bit /= 2) {
    const size_t half = terms.size() / 2;
    Value* is_upper = e_.CreateIsNotNull(e_.CreateAnd(place_.member, bit));
    for (size_t i = 0; i < std::max<size_t>(half, 1); ++i) {
      Value* kept = half == 0 ? terms[0] : e_.CreateSelect(is_upper, terms[half + i], terms[i]);
      Value* given = half == 0 ? terms[0] : e_.CreateSelect(is_upper, terms[i], terms[half + i]);
      terms[i] =
          codegen::EmitScalarFn(e_, ScalarFn::kAdd, {kept, Exchange(given, bit)}, type, type);
    }
    terms.resize(std::max<size_t>(half, 1));
  }
  return terms.front();
}

Value* Team::Load(DType type, Value* buffer, Value* index) {
  llvm::Type* stored = e_.StoredTypeOf(type);
  Value* value =
      e_.CreateAlignedLoad(stored, e_.CreateGEP(stored, buffer, index), llvm::Align(SizeOf(type)));
  return type == DType::kBool ? e_.CreateIsNotNull(value) : value;
}

void Team::Store(DType type, Value* buffer, Value* index, Value* value) {
  llvm::Type* stored = e_.StoredTypeOf(type);
  e_.CreateAlignedStore(type == DType::kBool ? e_.CreateZExt(value, stored) : value,
                        e_.CreateGEP(stored, buffer, index), llvm::Align(SizeOf(type)));
}

}  // namespace limber::kernels::cuda
