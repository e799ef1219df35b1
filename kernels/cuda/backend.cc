#include "kernels/cuda/backend.h"

#include "kernels/codegen/version.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/llvm/ptx.h"
#include "kernels/cuda/mapping.h"
#include "kernels/cuda/region_launcher.h"
#include "kernels/cuda/region_layout.h"
#include "support/status.h"

namespace limber::kernels::cuda {
namespace {

class CudaDevice : public Device {
 public:
  explicit CudaDevice(StreamSetup setup) : setup_(std::move(setup)) {}

  absl::StatusOr<std::unique_ptr<Stream>> NewStream(allocator::Pool* host) const override {
    return CudaStream::Create(setup_, host);
  }
  absl::StatusOr<std::shared_ptr<char>> Allocate(int64_t bytes) const override {
    return setup_.context->Allocate(bytes);
  }
  void Free(char* block) const override {
    const Context& context = *setup_.context;
    const auto free = [&] { return LIMBER_CALL(context.driver(), cuMemFree_v2, block); };
    context.While(free).IgnoreError();  // There is nobody left to tell.
  }

 private:
  StreamSetup setup_;
};

ObjectCache::Recipe RecipeFor(const Kernel* kernel) {
  const std::string what = kernel ? Encode(*kernel) : "";
  return {absl::StrCat(codegen::GeneratorVersion(), " PTX ", what.size(), " ", what),
          [kernel] { return CompilePtx(kernel); }};
}

ObjectCache::Recipe RecipeFor(const Region& region) {
  const std::string what = Encode(region);
  return {absl::StrCat(codegen::GeneratorVersion(), " PTX region ", what.size(), " ", what),
          [&region] { return CompilePtx(region); }};
}

absl::StatusOr<Function> LoadFunction(const Context& context, const std::string& ptx,
                                      const std::string& name) {
  Function function;
  ASSIGN_OR_RETURN(function.module, context.LoadModule(ptx));
  ASSIGN_OR_RETURN(function.handle, context.FindFunction(function.module.get(), name));
  return function;
}

absl::StatusOr<std::unique_ptr<LoadedKernel>> LoadOnDevice(const Context& context,
                                                           const Kernel& kernel,
                                                           const std::string& ptx) {
  ASSIGN_OR_RETURN(const std::shared_ptr<OpaqueModule> module, context.LoadModule(ptx));
  Entries entries;
  for (const Entry entry : EntriesOf(kernel)) {
    ASSIGN_OR_RETURN(const FunctionHandle handle,
                     context.FindFunction(module.get(), EntryName(kernel, entry)));
    entries[entry] = {module, handle};
  }
  return MakeLauncher(kernel, std::move(entries));
}

}  // namespace

absl::StatusOr<LoadedKernels> CudaBackend::Load(KernelList kernels, RegionList regions) const {
  ASSIGN_OR_RETURN(const std::shared_ptr<const Context> context, Context::Open());
  StreamSetup setup = {context, {}, std::nullopt, options_.allow_tf32};
  std::vector<const Kernel*> left_over;
  std::vector<ObjectCache::Recipe> recipes = {RecipeFor(nullptr)};
  for (const Kernel* kernel : kernels) {
    if (MissingOnDevice(*kernel)) {
      left_over.push_back(kernel);
      continue;
    }
    recipes.push_back(RecipeFor(kernel));
    if (!kernel->products.empty() && !setup.blas) {
      ASSIGN_OR_RETURN(setup.blas, LoadBlas(context->driver()));
    }
  }
  for (const Region* region : regions) {
    if (SuitsDevice(*region)) recipes.push_back(RecipeFor(*region));
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> modules,
                   ObjectCache(options_.cache_folder).FindOrBuild(recipes));
  ASSIGN_OR_RETURN(LoadedKernels on_host, host_.Load(left_over, {}));

  auto next_module = modules.begin();
  auto next_on_host = on_host.kernels.begin();
  ASSIGN_OR_RETURN(setup.check_inside, LoadFunction(*context, *next_module++, kCheckInsideName));
  LoadedKernels loaded = {.device = std::make_shared<CudaDevice>(std::move(setup))};
  for (const Kernel* kernel : kernels) {
    loaded.is_on_device.push_back(!MissingOnDevice(*kernel));
    if (loaded.is_on_device.back()) {
      ASSIGN_OR_RETURN(loaded.kernels.emplace_back(),
                       LoadOnDevice(*context, *kernel, *next_module++));
    } else {
      loaded.kernels.push_back(std::move(*next_on_host++));
    }
  }
  for (const Region* region : regions) {
    loaded.regions.emplace_back();
    if (!SuitsDevice(*region)) continue;
    ASSIGN_OR_RETURN(Function entry, LoadFunction(*context, *next_module++, EntryName(*region)));
    ASSIGN_OR_RETURN(loaded.regions.back(),
                     MakeRegionLauncher(*context, *region, std::move(entry)));
  }
  return loaded;
}

}  // namespace limber::kernels::cuda
