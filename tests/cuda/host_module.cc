#include "tests/cuda/host_module.h"

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/codegen/compile.h"
#include "kernels/codegen/emitter.h"
#include "kernels/cuda/llvm/entries.h"
#include "kernels/cuda/llvm/ptx.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "support/status.h"

namespace limber::kernels::cuda {
namespace {

using cuda_double::Register;
namespace intrinsic = llvm::Intrinsic;

std::optional<Register> RegisterOf(intrinsic::ID id) {
  switch (id) {
    case intrinsic::nvvm_read_ptx_sreg_tid_x: return Register::kTidX;
    case intrinsic::nvvm_read_ptx_sreg_tid_y: return Register::kTidY;
    case intrinsic::nvvm_read_ptx_sreg_ntid_x: return Register::kNtidX;
    case intrinsic::nvvm_read_ptx_sreg_ntid_y: return Register::kNtidY;
    case intrinsic::nvvm_read_ptx_sreg_ctaid_x: return Register::kCtaidX;
    case intrinsic::nvvm_read_ptx_sreg_nctaid_x: return Register::kNctaidX;
    default: return std::nullopt;
  }
}

template <typename Function>
void Replace(llvm::CallInst& call, Function* shim, llvm::ArrayRef<llvm::Value*> arguments) {
  llvm::IRBuilder<> builder(&call);
  const std::vector<llvm::Type*> types(arguments.size(), builder.getInt32Ty());
  llvm::Value* address = builder.CreateIntToPtr(builder.getInt64(reinterpret_cast<uintptr_t>(shim)),
                                                builder.getPtrTy());
  call.replaceAllUsesWith(builder.CreateCall(llvm::FunctionType::get(call.getType(), types, false),
                                             address, arguments));
  call.eraseFromParent();
}

// Gives whether the entry's threads meet.
bool ShimIntrinsics(llvm::Function& entry) {
  bool meets = false;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(entry))) {
    auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (call == nullptr || !call->getCalledFunction()->isTargetIntrinsic()) continue;
    if (const std::optional<Register> which = RegisterOf(call->getIntrinsicID())) {
      Replace(*call, cuda_double::ReadRegister,
              {llvm::ConstantInt::get(call->getType(), static_cast<int>(*which))});
      continue;
    }
    meets = true;
    if (call->getIntrinsicID() == intrinsic::nvvm_barrier0) {
      Replace(*call, cuda_double::Barrier, {});
    } else {
      LIMBER_CHECK(call->getIntrinsicID() == intrinsic::nvvm_shfl_sync_bfly_i32);
      Replace(*call, cuda_double::ShuffleButterfly, llvm::SmallVector<llvm::Value*>(call->args()));
    }
  }
  return meets;
}

OpaqueFunction Adapt(llvm::Function& entry, const std::string& name) {
  OpaqueFunction function;
  function.meets = ShimIntrinsics(entry);
  codegen::Emitter e(*entry.getParent());
  llvm::Value* packed = e.Begin("run_" + name, {e.getPtrTy()})->getArg(0);
  std::vector<llvm::Value*> arguments;
  for (const llvm::Argument& argument : entry.args()) {
    arguments.push_back(e.LoadField(argument.getType(), packed, 8 * arguments.size()));
    function.is_pointer.push_back(argument.getType()->isPointerTy());
  }
  e.CreateCall(&entry, arguments);
  e.CreateRetVoid();
  return function;
}

// The annotations say which functions are entries, and how many threads their blocks may have.
std::map<std::string, OpaqueFunction> AdaptEntries(llvm::Module& module) {
  std::map<std::string, OpaqueFunction> entries;
  for (const llvm::MDNode* note : module.getNamedMetadata("nvvm.annotations")->operands()) {
    auto* entry = llvm::mdconst::extract<llvm::Function>(note->getOperand(0));
    const std::string name = entry->getName().str();
    if (note->getOperand(1).equalsStr("kernel")) {
      entries[name] = Adapt(*entry, name);
    } else {
      entries.at(name).max_threads =
          llvm::mdconst::extract<llvm::ConstantInt>(note->getOperand(2))->getZExtValue();
    }
  }
  // Other threads write shared memory while this one is in a shim.
  for (llvm::GlobalVariable& shared : module.globals()) {
    shared.setLinkage(llvm::GlobalValue::ExternalLinkage);
    shared.setVisibility(llvm::GlobalValue::HiddenVisibility);
  }
  return entries;
}

}  // namespace

OpaqueModule::OpaqueModule(const std::string& ptx) {
  absl::string_view heading = absl::string_view(ptx).substr(0, ptx.find('\n'));
  LIMBER_CHECK(absl::ConsumePrefix(&heading, kPtxHeading));
  const std::string description = absl::HexStringToBytes(heading);
  const Kernel kernel = description.empty() ? Kernel() : DecodeKernel(description).value();

  const cpu::Target& host = cpu::HostTarget();
  const absl::StatusOr<std::string> object =
      codegen::Compile({host.triple, host.cpu, host.features}, llvm::CodeGenFileType::ObjectFile,
                       [&](llvm::Module& module) {
                         EmitModule(description.empty() ? nullptr : &kernel, module);
                         entries = AdaptEntries(module);
                       });
  code = cpu::LinkedCode::Link({object.value()}).value();
  for (auto& [name, function] : entries) {
    LIMBER_CHECK(absl::StrContains(ptx, ".entry " + name + "("));
    function.run = reinterpret_cast<cuda_double::ThreadFunction>(code->Find("run_" + name).value());
  }
}

}  // namespace limber::kernels::cuda
