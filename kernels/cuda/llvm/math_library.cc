#include "kernels/cuda/llvm/math_library.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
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

}  // namespace

llvm::Value* CallMathLibrary(codegen::Emitter& e, ScalarFn fn,
                             llvm::ArrayRef<llvm::Value*> operands) {
  llvm::Type* type = operands.front()->getType();
  if (fn == ScalarFn::kSigmoid) {
    llvm::Value* one = llvm::ConstantFP::get(type, 1);
    return e.CreateFDiv(
        one, e.CreateFAdd(one, CallMathLibrary(e, ScalarFn::kExp, {e.CreateFNeg(operands[0])})));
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
  for (llvm::CallInst* call : calls) {
    llvm::InlineFunctionInfo unused;
    LIMBER_CHECK(llvm::InlineFunction(*call, unused).isSuccess());
  }
  for (llvm::Function& function : llvm::make_early_inc_range(module)) {
    if (IsFromLibrary(&function) && function.use_empty()) function.eraseFromParent();
  }
  for (llvm::GlobalVariable& table : module.globals()) {
    if (table.isConstant()) table.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
}

}  // namespace limber::kernels::cuda
