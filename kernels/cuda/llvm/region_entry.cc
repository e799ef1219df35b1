// A region's cooperative kernel. region_layout.h says how it works. Every thread runs this:
//
//   do {
//     workers: obey the current command       controller: write the next
//     barrier of the block
//     if (the next needs it) { controller: barrier of the grid; barrier of the block }
//   } while (the next is not the end)

#include <cstddef>

#include "kernels/cuda/llvm/controller.h"
#include "kernels/cuda/llvm/entries.h"
#include "kernels/cuda/llvm/math_library.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "support/arithmetic.h"

namespace limber::kernels::cuda {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

// A block that has looked so often, for some seconds, fails the launch and does not hang the card.
// Only a malformed file, whose blocks read different garbage, can bring that about.
constexpr int kMaxLooks = 1 << 25;

class RegionEntry {
 public:
  RegionEntry(const Region& region, llvm::Module& module) : region_(region), e_(module) {}

  void Emit() {
    llvm::Type* pointer = e_.getPtrTy();
    llvm::Function* entry =
        BeginEntry(e_, EntryName(region_), {pointer, pointer, pointer}, kRegionThreads);
    auto* shared =
        new llvm::GlobalVariable(e_.module(), llvm::ArrayType::get(e_.getInt8Ty(), 0), false,
                                 llvm::GlobalValue::ExternalLinkage, nullptr, "region_state",
                                 nullptr, llvm::GlobalValue::NotThreadLocal, kSharedMemory);
    shared->setAlignment(llvm::Align(16));
    state_ = shared;
    thread_ = ReadRegister(e_, intrinsic::nvvm_read_ptx_sreg_tid_x);
    block_ = ReadRegister(e_, intrinsic::nvvm_read_ptx_sreg_ctaid_x);
    blocks_ = ReadRegister(e_, intrinsic::nvvm_read_ptx_sreg_nctaid_x);

    CopyState(state_, AsGlobal(e_, entry->getArg(1)));
    e_.If(e_.CreateIsNull(thread_),
          [&] { e_.CreateStore(e_.Int(Command::kNothing), CommandAt(e_.Int(0))); });
    MeetAll();
    RunCommands(AsGlobal(e_, entry->getArg(0)));
    e_.If(e_.CreateIsNull(block_), [&] { CopyState(AsGlobal(e_, entry->getArg(2)), state_); });
    e_.CreateRetVoid();
  }

 private:
  Value* Number(Value* record, size_t offset) {
    return e_.LoadField(e_.getInt64Ty(), record, offset);
  }
  Value* CommandAt(Value* offset) {
    return e_.Offset(state_, e_.CreateAdd(offset, e_.Int(layout_.commands)));
  }
  void MeetAll() { e_.CreateIntrinsic(intrinsic::nvvm_barrier0, {}, {}); }

  void CopyState(Value* to, Value* from) {
    e_.For(e_.CreateShl(thread_, 3), e_.Int(layout_.commands), int64_t{8} * kRegionThreads,
           [&](Value* at) { e_.CreateStore(Number(e_.Offset(from, at), 0), e_.Offset(to, at)); });
  }

  void RunCommands(Value* arrivals) {
    llvm::AllocaInst* turn = e_.Variable(e_.Int(0));
    llvm::BasicBlock* round = e_.NewBlock();
    llvm::BasicBlock* end = e_.NewBlock();
    e_.CreateBr(round);
    e_.SetInsertPoint(round);
    Value* current = CommandAt(e_.Get(turn));
    e_.Set(turn, e_.CreateXor(e_.Get(turn), layout_.command_bytes));
    Value* next = CommandAt(e_.Get(turn));
    Value* is_controller = e_.CreateICmpEQ(thread_, e_.Int(kMaxBlockThreads));
    e_.If(
        e_.CreateICmpULT(thread_, e_.Int(kMaxBlockThreads)), [&] { Obey(current); },
        [&] { e_.If(is_controller, [&] { EmitController(e_, region_, layout_, state_, next); }); });
    MeetAll();
    e_.If(e_.CreateIsNotNull(Number(next, offsetof(Command, needs_barrier))), [&] {
      e_.If(is_controller, [&] { MeetGrid(arrivals); });
      MeetAll();
    });
    e_.CreateCondBr(e_.CreateICmpEQ(Number(next, offsetof(Command, stage)), e_.Int(Command::kEnd)),
                    end, round);
    e_.SetInsertPoint(end);
  }

  // The count only grows, so nothing is reset. The block's barrier before this orders its workers'
  // writes before the release, and the one after orders their reads after the acquire.
  void MeetGrid(Value* arrivals) {
    const auto run = [&](llvm::Type* result, const char* text, const char* constraints) {
      auto* type = llvm::FunctionType::get(result, {arrivals->getType()}, false);
      return e_.CreateCall(llvm::InlineAsm::get(type, text, constraints, true), {arrivals});
    };
    Value* barriers = e_.CreateSub(Number(state_, offsetof(RegionHeader, epoch)), e_.Int(1));
    Value* expected = e_.CreateTrunc(e_.CreateMul(barriers, blocks_), e_.getInt32Ty());
    run(e_.getVoidTy(), "red.release.gpu.global.add.u32 [$0], 1;", "l,~{memory}");
    llvm::BasicBlock* all_here = e_.NewBlock();
    e_.For(e_.getInt32(0), e_.getInt32(kMaxLooks), e_.getInt32(1), [&](Value*) {
      Value* seen = run(e_.getInt32Ty(), "ld.acquire.gpu.global.u32 $0, [$1];", "=r,l,~{memory}");
      llvm::BasicBlock* again = e_.NewBlock();
      e_.CreateCondBr(e_.CreateIsNeg(e_.CreateSub(seen, expected)), again, all_here);
      e_.SetInsertPoint(again);
    });
    e_.CreateIntrinsic(intrinsic::trap, {}, {});
    e_.CreateUnreachable();
    e_.SetInsertPoint(all_here);
  }

  void Obey(Value* command) {
    llvm::BasicBlock* done = e_.NewBlock();
    llvm::SwitchInst* stages = e_.CreateSwitch(
        e_.CreateTrunc(Number(command, offsetof(Command, stage)), e_.getInt32Ty()), done);
    const auto add_stage = [&](int stage, int pointers, int integers,
                               absl::FunctionRef<void(Team&)> emit) {
      e_.SetInsertPoint(e_.NewBlock());
      stages->addCase(e_.getInt32(stage), e_.GetInsertBlock());
      Team team = TeamFor(command, pointers, integers);
      emit(team);
      e_.CreateBr(done);
    };
    add_stage(Command::kCopy, 3, 2, EmitCopy);
    for (int stage = 0; stage < Count(layout_.stages); ++stage) {
      const Kernel& kernel = *layout_.stages[stage];
      add_stage(stage, Count(kernel.buffers), kernel.num_parameters,
                [&](Team& team) { EmitWork(kernel, team); });
    }
    e_.SetInsertPoint(done);
  }

  Team TeamFor(Value* command, int pointers, int integers) {
    std::vector<Value*> arguments;
    for (int a = 0; a < pointers + integers; ++a) {
      const size_t at = sizeof(Command) + size_t{8} * a;
      arguments.push_back(a < pointers ? AsGlobal(e_, e_.LoadField(e_.getPtrTy(), command, at))
                                       : Number(command, at));
    }
    Value* is_repeated = e_.CreateIsNotNull(Number(command, offsetof(Command, is_repeated)));
    Value* blocks = e_.CreateSelect(is_repeated, e_.Int(1), blocks_);
    Value* block = e_.CreateSelect(is_repeated, e_.Int(0), block_);
    Value* members = Number(command, offsetof(Command, members));
    // The shift gives 0. Were this plainly the thread, all that every stage derives from it would
    // be hoisted out of the loop of commands, into registers that the stages need.
    Value* worker = e_.CreateOr(thread_, e_.CreateLShr(members, 32));
    Value* is_warp = e_.CreateICmpEQ(members, e_.Int(kWarpThreads));
    Value* in_block =
        e_.CreateSelect(is_warp, e_.CreateUDiv(worker, e_.Int(kWarpThreads)), e_.Int(0));
    Value* per_block = e_.CreateSelect(is_warp, e_.Int(kMaxBlockThreads / kWarpThreads), e_.Int(1));
    Value* kept = Number(command, offsetof(Command, kept_weights));
    return {e_,
            std::move(arguments),
            {.member = e_.CreateAnd(worker, e_.CreateSub(members, e_.Int(1))),
             .members = members,
             .team = e_.CreateAdd(e_.CreateMul(in_block, blocks), block),
             .teams = e_.CreateMul(per_block, blocks)},
            Team::Stage{.blocks = blocks,
                        .block = block,
                        .worker = worker,
                        .kept_weights = e_.Offset(
                            state_, e_.CreateBinaryIntrinsic(intrinsic::abs, kept, e_.getFalse())),
                        .keeps_weights = e_.CreateIsNotNull(kept),
                        .fills_weights = e_.CreateIsNeg(kept)}};
  }

  const Region& region_;
  const RegionLayout layout_{region_};
  Emitter e_;
  Value* state_ = nullptr;
  Value* thread_ = nullptr;
  Value* block_ = nullptr;
  Value* blocks_ = nullptr;
};

}  // namespace

void EmitModule(const Region& region, llvm::Module& module) {
  RegionEntry(region, module).Emit();
  InlineMathLibrary(module);
}

}  // namespace limber::kernels::cuda
