// A region as one function. Its registers become LLVM's values, so what does not vary is worked out
// once, and the checks of fixed sizes vanish.

#include "kernels/cpu/llvm/region_code.h"

#include <cstddef>

#include "ir/core/limits.h"
#include "kernels/codegen/call_bounds.h"
#include "kernels/codegen/region_emitter.h"
#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/map_cost.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;

// Iterations between looks at the deadline. So many weights count as one more.
constexpr int kIterationsPerPoll = 128;
constexpr int64_t kWeightsPerIteration = 1 << 15;
// A direct call is not followed by such a look, so even work that no thread would share counts.
constexpr int64_t kMaxDirectSteps = 1 << 16;

class CpuRegionEmitter : public codegen::RegionEmitter {
 public:
  CpuRegionEmitter(const Region& region, absl::Span<const std::string> callees,
                   const Target& target, Emitter& e)
      : RegionEmitter(region, e), callees_(callees), target_(target) {}

  void Emit(const std::string& name) {
    llvm::Function* function = e_.Begin(name, {e_.getPtrTy(), e_.getPtrTy()}, e_.getInt32Ty());
    Value* frame = function->getArg(0);
    products_ = function->getArg(1);
    runs_alone_ = e_.CreateIsNull(Number(frame, offsetof(RegionFrame, shares_products)));
    host_ = Pointer(frame, offsetof(RegionFrame, host));
    frame_integers_ = Pointer(frame, offsetof(RegionFrame, integers));
    frame_tensors_ = Pointer(frame, offsetof(RegionFrame, tensors));
    slots_ = Pointer(frame, offsetof(RegionFrame, memories));
    MakeVariables();
    EmitSteps();
  }

 private:
  Value* Array(size_t bytes) { return e_.CreateAlloca(e_.getInt64Ty(), e_.getInt64(bytes / 8)); }
  Value* InFrame(int r, size_t field) {
    return e_.Offset(frame_tensors_, e_.getInt64(sizeof(RegionTensor) * r + field));
  }

  void MakeVariables() {
    buffers_ = Array(8 * size_t{kMaxBuffers});
    buffer_bytes_ = Array(8 * size_t{kMaxBuffers});
    parameters_ = Array(8 * size_t{kMaxParameters});
    patch_ = Array(sizeof(Patch));
    for (size_t at = 0; at < sizeof(Patch); at += 8) Store(e_.Int(0), patch_, at);
    until_poll_ = e_.Variable(e_.Int(kIterationsPerPoll));
    for (size_t c = 0; c < region_.calls.size(); ++c) odd_calls_.push_back(e_.Variable(e_.Int(0)));
    for (size_t r = 0; r < region_.integers.size(); ++r) {
      integers_.push_back(
          e_.Variable(region_.integers[r].is_input ? Number(frame_integers_, 8 * r) : e_.Int(0)));
    }
    for (int r = 0; r < Count(region_.tensors); ++r) {
      const auto variable = [&](Value* empty, size_t field) -> Value* {
        return e_.Variable(region_.tensors[r].is_input
                               ? e_.CreateLoad(empty->getType(), InFrame(r, field))
                               : empty);
      };
      // The address of one that never changes is loaded where it is used, to spare the registers.
      tensors_.push_back({variable(Null(), offsetof(RegionTensor, memory)),
                          region_.tensors[r].is_written
                              ? variable(Null(), offsetof(RegionTensor, data))
                              : InFrame(r, offsetof(RegionTensor, data)),
                          variable(e_.Int(0), offsetof(RegionTensor, bytes))});
    }
  }

  void SaveInteger(int r) { Store(Integer(r), frame_integers_, size_t{8} * r); }
  void SaveTensor(int r) {
    const Tensor tensor = Get(r);
    e_.CreateStore(tensor.memory, InFrame(r, offsetof(RegionTensor, memory)));
    e_.CreateStore(tensor.data, InFrame(r, offsetof(RegionTensor, data)));
    e_.CreateStore(tensor.bytes, InFrame(r, offsetof(RegionTensor, bytes)));
  }

  void End(int ending) override {
    if (ending >= 0) {
      for (const int r : region_.steps[ending].integers) SaveInteger(r);
      for (const int r : region_.steps[ending].tensors) SaveTensor(r);
    } else if (ending == kRegionFinished) {
      for (int r = 0; r < Count(region_.integers); ++r) {
        if (region_.integers[r].is_output) SaveInteger(r);
      }
      for (int r = 0; r < Count(region_.tensors); ++r) {
        if (region_.tensors[r].is_output) SaveTensor(r);
      }
    }
    e_.CreateRet(e_.getInt32(ending));
  }

  Value* CallExternal(const std::string& name, llvm::Type* result,
                      llvm::ArrayRef<Value*> arguments) {
    std::vector<llvm::Type*> types;
    for (const Value* argument : arguments) types.push_back(argument->getType());
    return e_.CreateCall(
        e_.module().getOrInsertFunction(name, llvm::FunctionType::get(result, types, false)),
        arguments);
  }

  void AskHost(const char* name, std::vector<Value*> arguments) {
    arguments.insert(arguments.begin(), host_);
    EndUnless(e_.CreateIsNotNull(CallExternal(name, e_.getInt64Ty(), arguments)), kRegionHalted);
  }

  void CountTowardsPoll(int64_t iterations) {
    e_.Set(until_poll_, e_.CreateSub(e_.Get(until_poll_), e_.Int(iterations)));
    e_.Rarely(e_.CreateIsNeg(e_.Get(until_poll_)), [&] {
      AskHost(kPollName, {});
      e_.Set(until_poll_, e_.Int(kIterationsPerPoll));
    });
  }

  Value* Slot(int number) override {
    return e_.Offset(slots_, e_.getInt64(sizeof(RegionMemory) * number));
  }
  Value* RecordOf(Value* memory) override { return memory; }
  void Reserve(const Step& step, Value* memory, Value* bytes) override {
    AskHost(kReserveName, {memory, bytes, e_.Int(step.kind == Step::Kind::kAppend)});
  }
  void BeforeReading(int /*tensor*/) override {}
  void BeforeLooping() override { CountTowardsPoll(1); }

  void Copy(const Tensor& to, absl::Span<const Tensor> pieces) override {
    Value* next = to.data;
    for (const Tensor& piece : pieces) {
      e_.CreateMemMove(next, llvm::Align(), piece.data, llvm::Align(), piece.bytes);
      next = e_.Offset(next, piece.bytes);
    }
  }

  // A call that is small and inside its buffers goes straight to its code. Any other goes through
  // the kernel's own checks and threads.
  void Call(const Step& step, absl::Span<const Tensor> buffers) override {
    const Kernel& kernel = *region_.calls[step.target];
    const std::vector<Value*> parameters = Integers(step);
    std::vector<Value*> bytes;
    for (size_t b = 0; b < buffers.size(); ++b) {
      Store(buffers[b].data, buffers_, 8 * b);
      bytes.push_back(buffers[b].bytes);
    }
    for (size_t p = 0; p < parameters.size(); ++p) Store(parameters[p], parameters_, 8 * p);
    const auto call_through_host = [&] {
      for (size_t b = 0; b < bytes.size(); ++b) Store(bytes[b], buffer_bytes_, 8 * b);
      AskHost(kCallName, {e_.Int(step.target), buffers_, buffer_bytes_, parameters_});
    };
    const bool multiplies = !kernel.products.empty();
    if (kernel.routine || kernel.mixing || (multiplies && !FewRows::Suits(kernel)))
      return call_through_host();

    codegen::CallBounds bounds(e_, parameters);
    bounds.RequireFootprint(kernel, bytes);
    Value* rows =
        bounds.Volume(RowExtentsOf(kernel), multiplies ? MaxTileRows(target_) : kMaxExtent);
    Value* columns = bounds.Volume({kernel.extents[kernel.rank - 1]}, kMaxExtent);
    if (!multiplies) RequireWorkForOneThread(kernel, bounds);
    for (const Node& node : kernel.nodes) {
      if (node.kind == NodeKind::kReduce)
        bounds.Volume(ExtentsOf(kernel, node.variables), multiplies ? 1 : kMaxDirectSteps);
    }
    const auto call_directly = [&] {
      if (multiplies) return Multiply(step, rows);
      Store(rows, patch_, offsetof(Patch, row_end));
      Store(columns, patch_, offsetof(Patch, column_end));
      CallExternal(callees_[step.target], e_.getVoidTy(), {buffers_, parameters_, patch_});
    };
    Value* is_direct = bounds.all();
    if (FewRows::IsWorthSharing(kernel)) is_direct = e_.CreateAnd(is_direct, runs_alone_);
    e_.If(is_direct, call_directly, call_through_host);
  }

  static void RequireWorkForOneThread(const Kernel& kernel, codegen::CallBounds& bounds) {
    const MapCost cost(kernel);
    std::vector<Size> loops = ExtentsOf(kernel, cost.point_loops);
    loops.insert(loops.end(), kernel.extents.begin(), kernel.extents.begin() + kernel.rank);
    bounds.Volume(loops, 2 * MapCost::kMinWorkPerThread / std::max<int64_t>(cost.per_point, 1));
  }

  void Multiply(const Step& step, Value* rows) {
    const Kernel& kernel = *region_.calls[step.target];
    llvm::AllocaInst* is_odd = odd_calls_[step.target];
    e_.Set(is_odd, e_.CreateXor(e_.Get(is_odd), 1));
    CallExternal(kMultiplyName, e_.getVoidTy(),
                 {products_, e_.Int(step.target), buffers_, parameters_, rows, e_.Get(is_odd)});
    int64_t depth = 0;
    for (const Product& product : kernel.products) depth += product.depth.value;
    const int64_t columns = kernel.extents[kernel.rank - 1].value;
    CountTowardsPoll(CheckedProduct({depth, columns}).value_or(INT64_MAX) / kWeightsPerIteration);
  }

  const absl::Span<const std::string> callees_;
  const Target& target_;
  std::vector<llvm::AllocaInst*> odd_calls_;
  llvm::AllocaInst* until_poll_ = nullptr;

  Value* host_ = nullptr;
  Value* products_ = nullptr;
  Value* runs_alone_ = nullptr;
  Value* frame_integers_ = nullptr;
  Value* frame_tensors_ = nullptr;
  Value* slots_ = nullptr;
  // The arguments of a call.
  Value* buffers_ = nullptr;
  Value* buffer_bytes_ = nullptr;
  Value* parameters_ = nullptr;
  Value* patch_ = nullptr;
};

}  // namespace

void EmitRegion(const Region& region, const std::string& name,
                absl::Span<const std::string> callees, const Target& target, llvm::Module& module) {
  Emitter e(module);
  CpuRegionEmitter(region, callees, target, e).Emit(name);
}

}  // namespace limber::kernels::cpu
