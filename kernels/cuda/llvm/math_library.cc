#include "kernels/cuda/llvm/math_library.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "support/status.h"

asm(".pushsection .rodata\n"
    ".balign 4\n"
    "limber_device_math: .incbin \"" LIMBER_DEVICE_MATH
    "\"\n"
    "limber_device_math_end:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char limber_device_math[], limber_device_math_end[];

namespace limber::kernels::cuda {
namespace {

bool IsFromLibrary(const llvm::Function* function) {
  return function != nullptr && function->getName().starts_with("_Z");
}

// libclc looks a table up before it tests its argument, and drops what it found out of range. It
// also reads vectors from any byte of its digits of pi, and past their end. A GPU would fault on
// those.
void MakeLookupsSafe(llvm::GlobalVariable& table) {
  constexpr int kWidestLoad = 16;
  llvm::Module& module = *table.getParent();
  const llvm::DataLayout& layout = module.getDataLayout();
  llvm::IRBuilder<> builder(module.getContext());
  llvm::Constant* contents = llvm::ConstantStruct::getAnon(
      {table.getInitializer(),
       llvm::Constant::getNullValue(llvm::ArrayType::get(builder.getInt8Ty(), kWidestLoad))});
  auto* padded = new llvm::GlobalVariable(
      module, contents->getType(), true, llvm::GlobalValue::InternalLinkage, contents, "table",
      nullptr, llvm::GlobalValue::NotThreadLocal, table.getAddressSpace());
  padded->setAlignment(llvm::Align(kWidestLoad));
  const llvm::Align step = layout.getABITypeAlign(table.getValueType());
  llvm::Value* size = builder.getInt64(layout.getTypeAllocSize(table.getValueType()));
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
      if (load == nullptr || llvm::getUnderlyingObject(load->getPointerOperand()) != &table)
        continue;
      builder.SetInsertPoint(load);
      llvm::Value* offset = builder.CreateBinaryIntrinsic(
          llvm::Intrinsic::umin,
          builder.CreatePtrDiff(builder.getInt8Ty(), load->getPointerOperand(), &table), size);
      load->setOperand(llvm::LoadInst::getPointerOperandIndex(),
                       builder.CreateGEP(builder.getInt8Ty(), padded, offset));
      load->setAlignment(std::min(load->getAlign(), step));
    }
  }
  table.replaceAllUsesWith(padded);
  table.eraseFromParent();
}

}  // namespace

llvm::Value* CallMathLibrary(codegen::Emitter& e, ScalarFn fn,
                             llvm::ArrayRef<llvm::Value*> operands) {
  llvm::Type* type = operands.front()->getType();
  if (fn == ScalarFn::kSigmoid) {
    llvm::Value* one = llvm::ConstantFP::get(type, 1);
    return e.CreateFDiv(
        one, e.CreateFAdd(one, CallMathLibrary(e, ScalarFn::kExp, {e.CreateFNeg(operands[0])})));
  }
  // libclc 19's own is wrong for large arguments.
  if (fn == ScalarFn::kTan && type->isDoubleTy()) {
    llvm::Value* sine = CallMathLibrary(e, ScalarFn::kSin, operands);
    return e.CreateFDiv(sine, CallMathLibrary(e, ScalarFn::kCos, operands));
  }
  const std::string name = fn == ScalarFn::kRem ? "fmod" : InfoOf(fn).name;
  const std::string mangled = absl::StrCat(
      "_Z", name.size(), name, std::string(operands.size(), type->isFloatTy() ? 'f' : 'd'));
  const std::vector<llvm::Type*> types(operands.size(), type);
  return e.CreateCall(
      e.module().getOrInsertFunction(mangled, llvm::FunctionType::get(type, types, false)),
      operands);
}

void InlineMathLibrary(llvm::Module& module) {
  std::vector<llvm::CallInst*> calls;
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
      if (call != nullptr && IsFromLibrary(call->getCalledFunction())) calls.push_back(call);
    }
  }
  if (calls.empty()) return;
  const llvm::StringRef bitcode(limber_device_math, limber_device_math_end - limber_device_math);
  std::unique_ptr<llvm::Module> library =
      llvm::cantFail(llvm::parseBitcodeFile({bitcode, "libclc"}, module.getContext()));
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  LIMBER_CHECK(
      !llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded));
  std::vector<llvm::GlobalVariable*> tables;
  for (llvm::GlobalVariable& variable : module.globals()) {
    if (variable.isConstant()) tables.push_back(&variable);
  }
  for (llvm::GlobalVariable* table : tables) MakeLookupsSafe(*table);
  for (llvm::CallInst* call : calls) {
    llvm::InlineFunctionInfo unused;
    LIMBER_CHECK(llvm::InlineFunction(*call, unused).isSuccess());
  }
  for (llvm::Function& function : llvm::make_early_inc_range(module)) {
    if (IsFromLibrary(&function) && function.use_empty()) function.eraseFromParent();
  }
}

}  // namespace limber::kernels::cuda
