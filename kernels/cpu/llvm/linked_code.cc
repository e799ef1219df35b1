#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "kernels/cpu/helpers.h"
#include "kernels/cpu/llvm/jit.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "support/status.h"

namespace limber::kernels::cpu {
namespace {

namespace orc = llvm::orc;

absl::Status ToStatus(llvm::Error error) {
  return error ? absl::InternalError("cannot link generated code: " +
                                     llvm::toString(std::move(error)))
               : absl::OkStatus();
}

// Lists each function in the file where `perf` looks for the names of generated code.
class PerfMapWriter : public orc::ObjectLinkingLayer::Plugin {
 public:
  void modifyPassConfig(orc::MaterializationResponsibility&, llvm::jitlink::LinkGraph&,
                        llvm::jitlink::PassConfiguration& config) override {
    config.PostFixupPasses.emplace_back([](llvm::jitlink::LinkGraph& graph) {
      std::ofstream map(absl::StrCat("/tmp/perf-", getpid(), ".map"), std::ios::app);
      for (const llvm::jitlink::Symbol* symbol : graph.defined_symbols()) {
        if (!symbol->hasName() || !symbol->isCallable()) continue;
        map << std::hex << symbol->getAddress().getValue() << ' ' << symbol->getSize() << ' '
            << symbol->getName().str() << '\n';
      }
      return llvm::Error::success();
    });
  }
  llvm::Error notifyFailed(orc::MaterializationResponsibility&) override {
    return llvm::Error::success();
  }
  llvm::Error notifyRemovingResources(orc::JITDylib&, orc::ResourceKey) override {
    return llvm::Error::success();
  }
  void notifyTransferringResources(orc::JITDylib&, orc::ResourceKey, orc::ResourceKey) override {}
};

// Kernels never unwind and have no initialisers, so they need no more than a bare linker.
llvm::Expected<std::unique_ptr<orc::ObjectLayer>> MakeLinker(orc::ExecutionSession& session,
                                                             const llvm::Triple&) {
  auto linker = std::make_unique<orc::ObjectLinkingLayer>(session);
  if (std::getenv("LIMBER_PERF_MAP") != nullptr)
    linker->addPlugin(std::make_unique<PerfMapWriter>());
  return linker;
}

class OrcCode : public LinkedCode {
 public:
  explicit OrcCode(std::unique_ptr<orc::LLJIT> jit) : jit_(std::move(jit)) {}

  absl::StatusOr<void*> Find(const std::string& symbol) override {
    llvm::Expected<orc::ExecutorAddr> address = jit_->lookup(symbol);
    if (!address) return ToStatus(address.takeError());
    return address->toPtr<void*>();
  }

 private:
  std::unique_ptr<orc::LLJIT> jit_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LinkedCode>> LinkedCode::Link(
    absl::Span<const std::string> objects) {
  HostTarget();  // Registers the native back end.
  llvm::Expected<std::unique_ptr<orc::LLJIT>> created =
      orc::LLJITBuilder()
          .setObjectLinkingLayerCreator(MakeLinker)
          .setPlatformSetUp(orc::setUpInactivePlatform)
          .create();
  if (!created) return ToStatus(created.takeError());
  orc::LLJIT& jit = **created;
  orc::SymbolMap helpers;
  for (const auto& [name, address] : Helpers()) {
    helpers[jit.mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(address),
                                          llvm::JITSymbolFlags::Exported};
  }
  RETURN_IF_ERROR(ToStatus(jit.getMainJITDylib().define(orc::absoluteSymbols(std::move(helpers)))));
  for (const std::string& object : objects) {
    RETURN_IF_ERROR(ToStatus(jit.addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object))));
  }
  return std::make_unique<OrcCode>(std::move(*created));
}

}  // namespace limber::kernels::cpu
