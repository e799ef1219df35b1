#include "compiler/pipeline.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "compiler/emit/bytecode.h"
#include "compiler/fusion/lower.h"
#include "ir/verifier.h"
#include "support/status.h"
#include "support/text.h"

namespace limber {
namespace {

template <auto kFunction>
void Call(ir::Module& module, const passes::Options& options) {
  if constexpr (requires { kFunction(module); }) {
    kFunction(module);
  } else {
    kFunction(module, options);
  }
}

struct Pass {
  absl::string_view name;
  void (*run)(ir::Module&, const passes::Options&);
  bool is_optional = true;
};

constexpr Pass kSimplify = {"simplify", Call<passes::Simplify>};
constexpr Pass kOfferComposites = {"offer_composites", Call<passes::OfferComposites>};
constexpr Pass kHoist = {"hoist", Call<passes::HoistInvariants>};

// Most passes leave it to the next `simplify` to tidy up.
constexpr Pass kBeforeFusion[] = {
    {"dead_code", Call<passes::RemoveDeadCode>},
    kSimplify,
    {"share_taps", Call<passes::ShareTaps>},
    kOfferComposites,
    kSimplify,
    {"split_products", Call<passes::SplitProducts>},
    {"tabulate", Call<passes::TabulateLookups>},
    {"fold_mirrors", Call<passes::FoldMirrors>},
    {"grow_states", Call<passes::GrowStates>},
    {"grow_in_place", Call<passes::GrowInPlace>},
    kSimplify,
    // Attention is plain to see only once the reshapes around its heads have cancelled.
    {"specialize", Call<passes::SpecializeForUsualSizes>},
    {"recognize_attention", Call<passes::RecognizeAttention>},
    {"read_caches", Call<passes::ReadCachesInPlace>},
    kOfferComposites,
    {"defer_division", Call<passes::DeferDivision>},
    kSimplify,
    kHoist,
    {"cite_iterations", Call<passes::CiteIterations>, false},
    {"sink", Call<passes::SinkIntoReads>},
    {"batch_levels", Call<passes::BatchLevels>},
    {"split_range", Call<passes::SplitRanges>},
    kSimplify,
    kHoist,
    {"distribute", Call<passes::DistributeLoops>},
    kSimplify,
    {"batch", Call<passes::BatchIterations>},
    kSimplify,
    {"screen", Call<passes::ScreenColumns>},
    kSimplify,
    {"precompute", Call<passes::PrecomputeConstants>},
    {"memoize", Call<passes::MemoizeProducts>},
    {"narrow_weights", Call<passes::NarrowWeights>},
    kSimplify,
};
constexpr char kFuse[] = "fuse";
constexpr Pass kPairLoops = {"pair_loops", Call<passes::PairLoops>};

class Pipeline {
 public:
  Pipeline(ir::Module module, const PipelineOptions& options)
      : module_(std::move(module)),
        options_(options),
        pass_options_{TargetInfo::Of(options.target), options.weights, options.warn} {}

  absl::StatusOr<vm::Program> Run() && {
    RETURN_IF_ERROR(Finished("import"));
    for (const Pass& pass : kBeforeFusion) RETURN_IF_ERROR(Apply(pass));
    // Some are left if the pass that offers them is disabled.
    passes::DecomposeComposites(module_, pass_options_);
    RETURN_IF_ERROR(Prefixed("internal error: before fusion: ", ir::Verify(module_)));

    vm::Program program;
    program.target = options_.target;
    if (options_.before_pass) options_.before_pass(kFuse);
    fusion::LowerToKernels(module_, pass_options_.target, IsEnabled(kFuse), program);
    RETURN_IF_ERROR(Finished(kFuse));
    RETURN_IF_ERROR(Apply(kPairLoops));
    emit::EmitBytecode(module_, program);
    if (const absl::Status status = vm::Verify(program); !status.ok()) {
      return absl::InternalError(absl::StrCat(
          "internal error: the compiler wrote an invalid program: ", status.message()));
    }
    return program;
  }

 private:
  bool IsEnabled(const std::string& name) const {
    return options_.optimize && !options_.disabled_passes.contains(name);
  }

  absl::Status Apply(const Pass& pass) {
    const std::string name(pass.name);
    const bool is_idle = name == kSimplify.name && ops_when_simplified_ == module_.num_ops();
    if ((pass.is_optional && !IsEnabled(name)) || is_idle) return absl::OkStatus();
    if (options_.before_pass) options_.before_pass(name);
    pass.run(module_, pass_options_);
    // The first one learns things that a second can use.
    if (name == kSimplify.name && std::exchange(has_simplified_, true))
      ops_when_simplified_ = module_.num_ops();
    return Finished(name);
  }

  absl::Status Finished(const std::string& pass) const {
    if (options_.after_pass) options_.after_pass(pass, module_);
    return options_.verify_each
               ? Prefixed(absl::StrCat("internal error: after ", pass, ": "), ir::Verify(module_))
               : absl::OkStatus();
  }

  ir::Module module_;
  const PipelineOptions& options_;
  const passes::Options pass_options_;
  bool has_simplified_ = false;
  int ops_when_simplified_ = -1;  // Passes that make no op leave nothing to tidy.
};

}  // namespace

absl::StatusOr<vm::Program> CompileModule(ir::Module module, const PipelineOptions& options) {
  const std::vector<std::string> names = PassNames();
  for (const std::string& name : options.disabled_passes) {
    if (std::ranges::count(names, name) == 0)
      return Invalid("there is no pass ", Quoted(name), "; the passes are ",
                     absl::StrJoin(names, ", "));
  }
  return Pipeline(std::move(module), options).Run();
}

std::vector<std::string> PassNames() {
  std::vector<std::string> names;
  for (const Pass& pass : kBeforeFusion) {
    if (pass.is_optional && std::ranges::count(names, pass.name) == 0)
      names.emplace_back(pass.name);
  }
  names.insert(names.end(), {kFuse, std::string(kPairLoops.name)});
  return names;
}

void RunPass(const std::string& name, ir::Module& module, const passes::Options& options) {
  if (name == kFuse) {
    vm::Program unused;
    return fusion::LowerToKernels(module, options.target, true, unused);
  }
  const Pass* found = std::ranges::find(kBeforeFusion, name, &Pass::name);
  LIMBER_CHECK(found != std::end(kBeforeFusion) || name == kPairLoops.name);
  (found != std::end(kBeforeFusion) ? *found : kPairLoops).run(module, options);
}

}  // namespace limber
