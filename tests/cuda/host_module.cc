#include "tests/cuda/host_module.h"

#include <sstream>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/codegen/compile.h"
#include "kernels/codegen/emitter.h"
#include "kernels/cuda/llvm/entries.h"
#include "kernels/cuda/llvm/ptx.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/ReplaceConstant.h"
#include "support/status.h"
#include "tests/cuda/device.h"

namespace limber::kernels::cuda {
namespace {

using cuda_double::Register;
namespace intrinsic = llvm::Intrinsic;

constexpr unsigned kConstantMemory = 4;  // NVPTX's address space for it.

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
llvm::Value* CallShim(llvm::Instruction& before, Function* shim, llvm::Type* result,
                      llvm::ArrayRef<llvm::Value*> arguments) {
  llvm::IRBuilder<> builder(&before);
  std::vector<llvm::Type*> types;
  for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
  llvm::Value* address = builder.CreateIntToPtr(builder.getInt64(reinterpret_cast<uintptr_t>(shim)),
                                                builder.getPtrTy());
  return builder.CreateCall(llvm::FunctionType::get(result, types, false), address, arguments);
}

template <typename Function>
void Replace(llvm::CallInst& call, Function* shim, llvm::ArrayRef<llvm::Value*> arguments) {
  call.replaceAllUsesWith(CallShim(call, shim, call.getType(), arguments));
  call.eraseFromParent();
}

template <typename Function>
void Replace(llvm::CallInst& call, Function* shim) {
  Replace(call, shim, llvm::SmallVector<llvm::Value*>(call.args()));
}

void ShimInstruction(llvm::CallInst& call) {
  const std::string& text = llvm::cast<llvm::InlineAsm>(call.getCalledOperand())->getAsmString();
  if (text == "red.release.gpu.global.add.u32 [$0], 1;")
    return Replace(call, cuda_double::ReleaseAddOne);
  LIMBER_CHECK(text == "ld.acquire.gpu.global.u32 $0, [$1];");
  Replace(call, cuda_double::AcquireLoad);
}

// Gives whether the entry's threads meet.
bool ShimIntrinsics(llvm::Function& entry) {
  bool meets = false;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(entry))) {
    auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (call != nullptr && call->isInlineAsm()) {
      ShimInstruction(*call);
      continue;
    }
    if (!llvm::isa<llvm::IntrinsicInst>(instruction) ||
        !call->getCalledFunction()->isTargetIntrinsic())
      continue;
    if (const std::optional<Register> which = RegisterOf(call->getIntrinsicID())) {
      Replace(*call, cuda_double::ReadRegister,
              {llvm::ConstantInt::get(call->getType(), static_cast<int>(*which))});
      continue;
    }
    meets = true;
    if (call->getIntrinsicID() == intrinsic::nvvm_barrier0) {
      Replace(*call, cuda_double::Barrier);
    } else if (call->getIntrinsicID() == intrinsic::nvvm_barrier_sync_cnt) {
      Replace(*call, cuda_double::NamedBarrier);
    } else {
      LIMBER_CHECK(call->getIntrinsicID() == intrinsic::nvvm_shfl_sync_bfly_i32);
      Replace(*call, cuda_double::ShuffleButterfly);
    }
  }
  return meets;
}

// Makes each load and store go to where its device address really lies, and if the launch is
// cooperative, tells the double of it. A region's own state needs neither.
void TranslateAddresses(llvm::Function& entry, bool is_cooperative) {
  for (llvm::Instruction& instruction : llvm::instructions(entry)) {
    const bool writes = llvm::isa<llvm::StoreInst>(instruction);
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    const bool is_atomic = call != nullptr && call->isInlineAsm();
    if (!writes && !is_atomic && !llvm::isa<llvm::LoadInst>(instruction)) continue;
    llvm::Use& pointer = instruction.getOperandUse(writes ? 1 : 0);
    llvm::Type* type = instruction.getType()->isVoidTy() ? instruction.getOperand(0)->getType()
                                                         : instruction.getType();
    if (llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(pointer)) ||
        pointer->getType()->getPointerAddressSpace() == kConstantMemory ||
        (pointer->getType()->getPointerAddressSpace() == kSharedMemory && !type->isFloatTy()))
      continue;
    llvm::IRBuilder<> builder(&instruction);
    llvm::Value* address = builder.CreatePtrToInt(pointer, builder.getInt64Ty());
    pointer.set(builder.CreateIntToPtr(builder.CreateAnd(address, ~cuda_double::kDeviceBit),
                                       pointer->getType()));
    if (!is_cooperative || is_atomic) continue;
    CallShim(instruction, cuda_double::NoteAccess, builder.getVoidTy(),
             {pointer, builder.getInt32(entry.getDataLayout().getTypeStoreSize(type)),
              builder.getInt32(writes)});
  }
}

// Each block has its own. A module has at most one variable of fixed size, and one that is dynamic.
void PlaceInSharedMemory(llvm::GlobalVariable& variable) {
  const uint64_t bytes = variable.getDataLayout().getTypeAllocSize(variable.getValueType());
  LIMBER_CHECK(bytes <= cuda_double::kFixedSharedBytes);
  llvm::convertUsersOfConstantsToInstructions({&variable});
  std::map<llvm::Function*, llvm::Value*> addresses;
  for (llvm::Use& use : llvm::make_early_inc_range(variable.uses())) {
    llvm::Function* function = llvm::cast<llvm::Instruction>(use.getUser())->getFunction();
    llvm::Value*& address = addresses[function];
    if (address == nullptr) {
      llvm::Instruction& first = function->getEntryBlock().front();
      llvm::IRBuilder<> builder(&first);
      address = builder.CreateConstGEP1_64(
          builder.getInt8Ty(), CallShim(first, cuda_double::SharedMemory, variable.getType(), {}),
          bytes == 0 ? cuda_double::kFixedSharedBytes : 0);
    }
    use.set(address);
  }
  variable.eraseFromParent();
}

OpaqueFunction Adapt(llvm::Function& entry, const std::string& name) {
  OpaqueFunction function;
  TranslateAddresses(entry, entry.getName().starts_with("region_"));
  function.meets = ShimIntrinsics(entry);
  codegen::Emitter e(*entry.getParent());
  llvm::Value* packed = e.Begin("run_" + name, {e.getPtrTy()})->getArg(0);
  std::vector<llvm::Value*> arguments;
  for (const llvm::Argument& argument : entry.args()) {
    arguments.push_back(e.LoadField(argument.getType(), packed, 8 * arguments.size()));
    ++function.num_arguments;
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
    } else if (note->getOperand(1).equalsStr("maxntidx")) {
      entries.at(name).max_threads =
          llvm::mdconst::extract<llvm::ConstantInt>(note->getOperand(2))->getZExtValue();
    }
  }
  for (llvm::GlobalVariable& variable : llvm::make_early_inc_range(module.globals())) {
    if (variable.getAddressSpace() == kSharedMemory) PlaceInSharedMemory(variable);
  }
  return entries;
}

// The inverse of Encode for a region.
class RegionReader {
 public:
  explicit RegionReader(const std::string& text) : in_(text) {
    VisitFields(region_, *this);
    for (Kernel& kernel : List(kernels_)) {
      std::string description(Next(), '\0');
      in_.read(description.data(), std::ssize(description));
      kernel = DecodeKernel(description).value();
      // Equal kernels are one object, as in a program.
      region_.calls.push_back(distinct_.try_emplace(description, &kernel).first->second);
    }
  }

  const Region& region() const { return region_; }

  template <typename... T>
  void Number(T&... numbers) {
    ((numbers = static_cast<T>(Next())), ...);
  }
  void Optional(std::optional<int64_t>& number) {
    const bool has_value = Next() != 0;
    number = Next();
    if (!has_value) number.reset();
  }
  template <typename T>
  std::vector<T>& List(std::vector<T>& list) {
    list.resize(Next());
    return list;
  }

 private:
  int64_t Next() {
    int64_t number = 0;
    LIMBER_CHECK(in_ >> number && in_.get() == ' ');
    return number;
  }

  std::istringstream in_;
  Region region_;
  std::vector<Kernel> kernels_;
  std::map<std::string, const Kernel*> distinct_;
};

void EmitAgain(const std::string& ptx, llvm::Module& module) {
  absl::string_view heading = absl::string_view(ptx).substr(0, ptx.find('\n'));
  if (absl::ConsumePrefix(&heading, kRegionPtxHeading))
    return EmitModule(RegionReader(absl::HexStringToBytes(heading)).region(), module);
  LIMBER_CHECK(absl::ConsumePrefix(&heading, kPtxHeading));
  if (heading.empty()) return EmitModule(nullptr, module);
  const Kernel kernel = DecodeKernel(absl::HexStringToBytes(heading)).value();
  EmitModule(&kernel, module);
}

}  // namespace

OpaqueModule::OpaqueModule(const std::string& ptx) {
  // Such a load would not see what other blocks have written.
  LIMBER_CHECK(!absl::StrContains(ptx, "ld.global.nc"));
  const cpu::Target& host = cpu::HostTarget();
  const absl::StatusOr<std::string> object = codegen::Compile(
      {host.triple, host.cpu, host.features}, llvm::CodeGenFileType::ObjectFile,
      [&](llvm::Module& module) {
        EmitAgain(ptx, module);
        entries = AdaptEntries(module);
      },
      llvm::CodeGenOptLevel::None);
  code = cpu::LinkedCode::Link({object.value()}).value();
  for (auto& [name, function] : entries) {
    LIMBER_CHECK(absl::StrContains(ptx, ".entry " + name + "("));
    function.run = reinterpret_cast<cuda_double::ThreadFunction>(code->Find("run_" + name).value());
  }
}

}  // namespace limber::kernels::cuda
