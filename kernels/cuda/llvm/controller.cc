#include "kernels/cuda/llvm/controller.h"

#include <algorithm>
#include <cstddef>

#include "kernels/codegen/call_bounds.h"
#include "kernels/codegen/region_emitter.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "support/arithmetic.h"

namespace limber::kernels::cuda {
namespace {

using llvm::Value;

// A tensor up to this size starts out with a copy for each block, and a call of up to this many
// elements of work is repeated in each. That takes less time than a barrier does.
constexpr int64_t kMaxRepeatedBytes = 16 << 10;
constexpr int64_t kMaxRepeatedWork = 8192;
// With more rows, cuBLAS repays leaving the region.
constexpr int64_t kMaxProductRows = 128;
// The controller reads them alone.
constexpr int64_t kMaxCheckedBytes = 8 << 10;
// Blocks that have finished wait for the others, but not for ever, so no stage may take seconds.
constexpr int64_t kMaxVolume = 1 << 26;
constexpr int64_t kMaxLoop = 1 << 18;
// As powers of two: work that takes about as long as the smallest stage.
constexpr int kElementsInStage = 19;
constexpr int kLoopInStage = 8;
constexpr int kMultiplicationsInStage = 23;
constexpr int64_t kSlotAlignment = 256;

class Controller : public codegen::RegionEmitter {
 public:
  Controller(Emitter& e, const Region& region, const RegionLayout& layout, Value* state,
             Value* command)
      : RegionEmitter(region, e), layout_(layout), state_(state), command_(command) {
    for (int r = 0; r < Count(region.integers); ++r)
      integers_.push_back(At(layout.integers + int64_t{8} * r));
    for (int r = 0; r < Count(region.tensors); ++r) {
      const int64_t at = layout.tensors + int64_t{sizeof(RegionTensor)} * r;
      tensors_.push_back({At(at + int64_t{offsetof(RegionTensor, memory)}),
                          At(at + int64_t{offsetof(RegionTensor, data)}),
                          At(at + int64_t{offsetof(RegionTensor, bytes)})});
    }
  }

  void Emit() {
    blocks_ = ReadRegister(e_, llvm::Intrinsic::nvvm_read_ptx_sreg_nctaid_x);
    block_ = ReadRegister(e_, llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x);
    done_ = e_.NewBlock();
    resume_ = e_.CreateSwitch(e_.CreateTrunc(Header(offsetof(RegionHeader, step)), e_.getInt32Ty()),
                              Label(0));
    for (const Step& step : region_.steps) {
      if (step.kind == Step::Kind::kLoop) AllowResuming(step.target, Label(step.target));
    }
    e_.SetInsertPoint(e_.NewBlock());
    EmitSteps();
    e_.SetInsertPoint(done_);
  }

 private:
  // How much a call has to do.
  struct Effort {
    Value* teams;
    Value* longest_loop;
    bool has_teams;  // Whether a team shares that loop.
    Value* elements;
    Value* multiplications;
  };

  Value* At(int64_t offset) { return e_.Offset(state_, e_.Int(offset)); }
  Value* Header(size_t field) { return Number(state_, field); }
  void AddToHeader(size_t field, Value* more) {
    Store(e_.CreateAdd(Header(field), more), state_, field);
  }
  Value* Max(Value* a, Value* b) { return e_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, a, b); }

  // Commands.

  void AllowResuming(int place, llvm::BasicBlock* block) {
    if (resume_->findCaseValue(e_.getInt32(place)) == resume_->case_default())
      resume_->addCase(e_.getInt32(place), block);
  }

  // Terminates the current block.
  void Issue(int64_t stage, Value* needs_barrier, int next) {
    Store(e_.Int(stage), command_, offsetof(Command, stage));
    Store(e_.CreateZExt(needs_barrier, e_.getInt64Ty()), command_,
          offsetof(Command, needs_barrier));
    Store(e_.Int(next), state_, offsetof(RegionHeader, step));
    e_.CreateBr(done_);
  }

  void IssueWork(int64_t stage, absl::Span<Value* const> arguments,
                 absl::Span<const Tensor> buffers, int num_outputs, Value* members, Value* cost) {
    for (size_t a = 0; a < arguments.size(); ++a)
      Store(arguments[a], command_, sizeof(Command) + 8 * a);
    Store(members, command_, offsetof(Command, members));
    Store(e_.CreateZExt(IsOwn(buffers.front()), e_.getInt64Ty()), command_,
          offsetof(Command, is_repeated));
    AddToHeader(offsetof(RegionHeader, budget), e_.CreateSub(e_.Int(-1), cost));
    AllowResuming(current_step() + 1, Label(current_step() + 1));
    Issue(stage, NoteAccesses(buffers, num_outputs), current_step() + 1);
    e_.SetInsertPoint(e_.NewBlock());
  }

  // Whatever is wrong, the interpreter runs the step again and says so.
  void End(int ending) override {
    Issue(Command::kEnd, e_.getFalse(), ending == kRegionFinished ? ending : current_step());
  }

  void BeforeLooping() override {
    EndUnless(e_.CreateICmpSGT(Header(offsetof(RegionHeader, budget)), e_.Int(0)), current_step());
    AddToHeader(offsetof(RegionHeader, budget), e_.Int(-1));
    AddToHeader(offsetof(RegionHeader, iterations), e_.Int(1));
  }

  // Memory.

  Value* Slot(int number) override {
    return e_.CreateIntToPtr(e_.Int(layout_.memories + int64_t{sizeof(DeviceMemory)} * number),
                             e_.getPtrTy());
  }
  Value* RecordOf(Value* memory) override {
    return e_.Offset(state_, e_.CreatePtrToInt(memory, e_.getInt64Ty()));
  }
  Value* Field(const Tensor& tensor, size_t field) {
    return Number(RecordOf(tensor.memory), field);
  }
  // Whether this block has a copy of its own.
  Value* IsOwn(const Tensor& tensor) {
    return e_.CreateIsNotNull(Field(tensor, offsetof(DeviceMemory, stride)));
  }

  // A slot that has been shared stays so. What it had before is not used again, but it grows by a
  // factor, so that is a bounded share of the arena.
  void Reserve(const Step& step, Value* memory, Value* bytes) override {
    Value* record = RecordOf(memory);
    Value* is_new = e_.CreateIsNeg(Number(record, offsetof(RegionMemory, capacity)));
    Value* spare = step.kind == Step::Kind::kAppend
                       ? bytes
                       : e_.CreateSelect(is_new, e_.Int(0), e_.CreateLShr(bytes, 1));
    Value* capacity = e_.CreateAnd(
        e_.CreateAdd(Max(e_.CreateAdd(bytes, spare), e_.Int(1)), e_.Int(kSlotAlignment - 1)),
        -kSlotAlignment);
    Value* is_own = e_.CreateAnd({e_.getInt1(step.kind == Step::Kind::kAllocate),
                                  e_.CreateICmpSLE(capacity, e_.Int(kMaxRepeatedBytes)),
                                  e_.CreateOr(is_new, IsOwn({memory, nullptr, nullptr}))});
    Value* stride = e_.CreateSelect(is_own, capacity, e_.Int(0));
    Value* total = e_.CreateSelect(is_own, e_.CreateMul(capacity, blocks_), capacity);
    Value* fits = e_.CreateICmpSLE(total, Header(offsetof(RegionHeader, arena_bytes)));
    Store(e_.CreateSelect(fits, e_.Int(0), total), state_,
          offsetof(RegionHeader, arena_bytes_wanted));
    EndUnless(fits, current_step());
    Value* arena = Pointer(state_, offsetof(RegionHeader, arena));
    Store(e_.Offset(arena, e_.CreateMul(stride, block_)), record, offsetof(RegionMemory, begin));
    Store(capacity, record, offsetof(RegionMemory, capacity));
    Store(stride, record, offsetof(DeviceMemory, stride));
    Store(e_.Offset(arena, total), state_, offsetof(RegionHeader, arena));
    AddToHeader(offsetof(RegionHeader, arena_bytes), e_.CreateNeg(total));
  }

  // Makes block 0's copy that of all. The barrier that the next use of it causes lets the others
  // see it.
  void Share(const Tensor& tensor) {
    Value* record = RecordOf(tensor.memory);
    Value* shift =
        e_.CreateNeg(e_.CreateMul(Field(tensor, offsetof(DeviceMemory, stride)), block_));
    const auto move = [&](Value* in, size_t field) {
      Store(e_.Offset(Pointer(in, field), shift), in, field);
    };
    const int64_t end = layout_.tensors + int64_t{sizeof(RegionTensor)} * Count(region_.tensors);
    e_.For(e_.Int(layout_.tensors), e_.Int(end), sizeof(RegionTensor), [&](Value* offset) {
      Value* other = e_.Offset(state_, offset);
      e_.If(e_.CreateICmpEQ(Pointer(other, offsetof(RegionTensor, memory)), tensor.memory),
            [&] { move(other, offsetof(RegionTensor, data)); });
    });
    move(record, offsetof(RegionMemory, begin));
    move(record, offsetof(RegionMemory, fill));
    Store(e_.Int(0), record, offsetof(DeviceMemory, stride));
    Store(Header(offsetof(RegionHeader, epoch)), record, offsetof(DeviceMemory, last_write));
  }

  // Gives whether the grid must meet before these are touched. The first `num_written` are written.
  Value* NoteAccesses(absl::Span<const Tensor> tensors, int num_written) {
    Value* epoch = Header(offsetof(RegionHeader, epoch));
    Value* needs_barrier = e_.getFalse();
    for (int t = 0; t < Count(tensors); ++t) {
      Value* last = Field(tensors[t], offsetof(DeviceMemory, last_write));
      if (t < num_written) last = Max(last, Field(tensors[t], offsetof(DeviceMemory, last_read)));
      needs_barrier =
          e_.CreateOr(e_.CreateAnd(e_.CreateICmpEQ(last, epoch), e_.CreateNot(IsOwn(tensors[t]))),
                      needs_barrier);
    }
    epoch = e_.CreateAdd(epoch, e_.CreateZExt(needs_barrier, e_.getInt64Ty()));
    Store(epoch, state_, offsetof(RegionHeader, epoch));
    for (int t = 0; t < Count(tensors); ++t) {
      Store(
          epoch, RecordOf(tensors[t].memory),
          t < num_written ? offsetof(DeviceMemory, last_write) : offsetof(DeviceMemory, last_read));
    }
    return needs_barrier;
  }

  // The workers may still be writing it, so the controller first lets them finish.
  void BeforeReading(int r) override {
    const Tensor tensor = Get(r);
    if (region_.steps[current_step()].kind == Step::Kind::kCheck)
      EndUnless(e_.CreateICmpSLE(tensor.bytes, e_.Int(kMaxCheckedBytes)), current_step());
    Value* needs_barrier = NoteAccesses({tensor}, 0);
    llvm::BasicBlock* wait = e_.NewBlock();
    llvm::BasicBlock* read = e_.NewBlock();
    e_.CreateCondBr(e_.CreateIsNull(Field(tensor, offsetof(DeviceMemory, last_write))), read, wait);
    const int place = Count(region_.steps) + 1 + current_step();
    AllowResuming(place, read);
    e_.SetInsertPoint(wait);
    Issue(Command::kNothing, needs_barrier, place);
    e_.SetInsertPoint(read);
  }

  // Work.

  void Copy(const Tensor& to, absl::Span<const Tensor> pieces) override {
    std::vector<Tensor> buffers = {to};
    buffers.insert(buffers.end(), pieces.begin(), pieces.end());
    Value* second_bytes = pieces.size() > 1 ? pieces.back().bytes : e_.Int(0);
    IssueWork(
        Command::kCopy,
        {to.data, pieces.front().data, pieces.back().data, pieces.front().bytes, second_bytes},
        buffers, 1, e_.Int(kWarpThreads), e_.CreateLShr(to.bytes, kElementsInStage + 2));
  }

  // Both routines take (x[a, n, b]) or (x[a, n]) as their last buffer.
  Effort EffortOfRoutine(const Kernel& kernel, absl::Span<Value* const> bytes,
                         codegen::CallBounds& bounds) {
    const Size a = Size::Parameter(0), n = Size::Parameter(1), b = Size::Parameter(2);
    const bool is_top_k = kernel.routine == Routine::kTopK;
    for (int buffer = 0; buffer < Count(bytes); ++buffer) {
      const bool is_result = buffer < kernel.num_outputs;
      Value* elements = is_top_k ? bounds.Volume({a, is_result ? b : n}, kMaxVolume)
                                 : bounds.Volume({a, n, b}, kMaxVolume);
      const int size = is_top_k && buffer == 1 ? 8 : SizeOf(kernel.buffers.back());
      bounds.Require(e_.CreateICmpSLE(e_.CreateMul(elements, e_.Int(size)), bytes[buffer]));
    }
    return {bounds.Volume({a}, kMaxVolume), bounds.Volume({n}, kMaxLoop), is_top_k,
            bounds.Volume({a, n, b}, kMaxVolume), e_.Int(0)};
  }

  Effort EffortOfNest(const Kernel& kernel, absl::Span<Value* const> bytes,
                      codegen::CallBounds& bounds) {
    bounds.RequireFootprint(kernel, bytes);
    const Mapping mapping = MappingOf(kernel, Entry::kWhole);
    Value* points =
        bounds.Volume(absl::MakeConstSpan(kernel.extents).first(kernel.rank), kMaxVolume);
    Value* teams = bounds.Volume(ExtentsOf(kernel, mapping.parallel), kMaxVolume);
    Value* longest = e_.Int(1);
    for (const std::vector<Size>& loop : mapping.loops)
      longest = Max(bounds.Volume(loop, kMaxLoop), longest);
    Effort effort = {teams, longest, mapping.kind != Mapping::Kind::kThreadPerPoint,
                     e_.CreateMul(teams, longest), e_.Int(0)};
    for (const Product& product : kernel.products) {
      Value* depth = bounds.Volume({product.depth}, kMaxLoop);
      effort.multiplications = e_.CreateAdd(effort.multiplications, e_.CreateMul(points, depth));
      effort.longest_loop = Max(effort.longest_loop,
                                e_.CreateUDiv(depth, e_.Int(kMaxDepthForWarp / kMaxLoopForWarp)));
    }
    if (!kernel.products.empty() && SharesWeights(kernel))
      bounds.Volume(RowExtentsOf(kernel), kMaxProductRows);
    return effort;
  }

  void Call(const Step& step, absl::Span<const Tensor> buffers) override {
    const Kernel& kernel = *region_.calls[step.target];
    const int64_t stage = std::ranges::find(layout_.stages, &kernel) - layout_.stages.begin();
    if (stage == Count(layout_.stages)) return EndUnless(e_.getFalse(), current_step());
    const std::vector<Value*> parameters = Integers(step);
    std::vector<Value*> bytes;
    for (const Tensor& buffer : buffers) bytes.push_back(buffer.bytes);
    codegen::CallBounds bounds(e_, parameters);
    const Effort effort = kernel.routine ? EffortOfRoutine(kernel, bytes, bounds)
                                         : EffortOfNest(kernel, bytes, bounds);
    EndUnless(bounds.all(), current_step());

    const absl::Span<const Tensor> outputs = buffers.first(kernel.num_outputs);
    Value* is_repeated = e_.CreateAnd(e_.CreateICmpSLE(effort.elements, e_.Int(kMaxRepeatedWork)),
                                      e_.getInt1(kernel.products.empty()));
    for (const Tensor& output : outputs) is_repeated = e_.CreateAnd(is_repeated, IsOwn(output));
    for (const Tensor& output : outputs)
      e_.Rarely(e_.CreateAnd(IsOwn(output), e_.CreateNot(is_repeated)), [&] { Share(output); });

    std::vector<Value*> arguments;
    std::vector<Tensor> touched;
    for (int b = 0; b < Count(buffers); ++b) {
      arguments.push_back(Get(step.tensors[b]).data);
      if (b < kernel.num_outputs || !region_.tensors[step.tensors[b]].constant)
        touched.push_back(buffers[b]);
    }
    arguments.insert(arguments.end(), parameters.begin(), parameters.end());
    if (KeptColumnBytes(kernel) > 0) {
      Value* kept = At(layout_.kept_weights + int64_t{8} * step.target);
      Store(Number(kept, 0), command_, offsetof(Command, kept_weights));
      Store(Max(Number(kept, 0), e_.CreateNeg(Number(kept, 0))), kept, 0);
    }
    Value* sharers = e_.CreateSelect(is_repeated, e_.Int(1), blocks_);
    Value* needs_block =
        e_.CreateAnd({e_.getInt1(effort.has_teams),
                      e_.CreateICmpSGT(effort.longest_loop, e_.Int(kMaxLoopForWarp)),
                      e_.CreateICmpSLE(effort.teams, e_.CreateShl(sharers, 1))});
    Value* cost = e_.CreateAdd(e_.CreateLShr(effort.elements, kElementsInStage),
                               e_.CreateLShr(effort.multiplications, kMultiplicationsInStage));
    IssueWork(stage, arguments, touched, kernel.num_outputs,
              e_.CreateSelect(needs_block, e_.Int(kMaxBlockThreads), e_.Int(kWarpThreads)),
              e_.CreateAdd(cost, e_.CreateLShr(effort.longest_loop,
                                               kLoopInStage + (effort.has_teams ? 5 : 0))));
  }

  const RegionLayout& layout_;
  Value* const state_;
  Value* const command_;
  Value* blocks_ = nullptr;
  Value* block_ = nullptr;
  llvm::SwitchInst* resume_ = nullptr;
  llvm::BasicBlock* done_ = nullptr;
};

}  // namespace

void EmitController(Emitter& e, const Region& region, const RegionLayout& layout, Value* state,
                    Value* command) {
  Controller(e, region, layout, state, command).Emit();
}

}  // namespace limber::kernels::cuda
