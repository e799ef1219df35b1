#include "compiler/relay/import.h"

#include <algorithm>

#include "compiler/fusion/fold.h"
#include "compiler/ops/boundary.h"
#include "compiler/relay/evaluator.h"
#include "compiler/relay/patterns.h"
#include "compiler/relay/survey.h"
#include "compiler/relay/tensor_arrays.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::relay {
namespace {

using Kind = Type::Kind;

constexpr int kMaxAttempts = 100;
constexpr size_t kMaxTypesInSignature = 256;

absl::StatusOr<const Function*> FindMain(const Program& program) {
  const auto main = program.globals.find("@main");
  if (main == program.globals.end())
    return Invalid(Quoted(program.sources.front().path), " does not define @main");
  return main->second;
}

// A misspelt type would otherwise pass for a type variable.
absl::Status CheckNames(const Program& program, const TypeExpr& type,
                        const std::set<std::string>& variables) {
  if (type.kind == TypeExpr::Kind::kNamed && !variables.contains(type.name) &&
      !IsWrapperType(type.name)) {
    const auto adt = program.types.find(type.name);
    if (adt == program.types.end())
      return type.location.Error("expected a type, but found " + Quoted(type.name));
    if (const size_t count = adt->second->parameters.size(); count != type.arguments.size()) {
      return type.location.Error(absl::StrCat("expected ", Plural(count, "type argument"), " for ",
                                              type.name, ", but found ", type.arguments.size()));
    }
  }
  for (const TypeExpr& argument : type.arguments)
    RETURN_IF_ERROR(CheckNames(program, argument, variables));
  return absl::OkStatus();
}

absl::Status CheckTypeNames(const Program& program) {
  for (const Adt& adt : program.adts) {
    for (const Constructor& constructor : adt.constructors) {
      for (const TypeExpr& field : constructor.fields) {
        if (!field.location.source->is_prelude)
          RETURN_IF_ERROR(
              CheckNames(program, field, {adt.parameters.begin(), adt.parameters.end()}));
      }
    }
  }
  std::set<std::string> variables;
  for (const Function& function : program.functions) {
    if (function.name[0] == '@') variables.clear();
    variables.insert(function.type_parameters.begin(), function.type_parameters.end());
    for (const Binder& parameter : function.parameters)
      RETURN_IF_ERROR(CheckNames(program, parameter.type, variables));
    RETURN_IF_ERROR(CheckNames(program, function.result, variables));
  }
  return absl::OkStatus();
}

// Describes types in the signature. A tuple is an ADT with the one constructor "Tuple".
class Boundary {
 public:
  explicit Boundary(Context& context)
      : context_(context), adts_(context.c.module().signature.adts) {}

  ValueSpec SpecOf(const Type& type, const Location& location) {
    if (type.can_be_tensor()) {
      ValueSpec spec = {.dtype = type.dtype, .has_rank = !type.is_never()};
      for (const int64_t extent : type.shape) spec.axes.push_back({extent});
      return spec;
    }
    if ((type.kind != Kind::kAdt && type.kind != Kind::kTuple) ||
        adts_.size() > kMaxTypesInSignature || CountNodes(type) > kMaxNesting) {
      context_.Fail(
          location,
          absl::StrCat(
              "expected tensors, tuples and data types at the model's boundary, but found ",
              ToString(type)));
      return {};
    }
    const std::string name = ToString(type);
    const int index =
        static_cast<int>(std::ranges::find(adts_, name, &AdtSpec::name) - adts_.begin());
    if (index == Count(adts_)) {
      adts_.push_back({name, {}});
      std::vector<ConstructorSpec> constructors = ConstructorsOf(type, location);
      adts_[index].constructors = std::move(constructors);
    }
    return {.kind = ValueKind::kAdt, .adt = index};
  }

 private:
  std::vector<ConstructorSpec> ConstructorsOf(const Type& type, const Location& location) {
    std::vector<ConstructorSpec> constructors;
    if (type.kind == Kind::kTuple) {
      constructors.push_back({"Tuple", {}});
      for (const Type& part : type.parts) constructors[0].fields.push_back(SpecOf(part, location));
      return constructors;
    }
    for (const Constructor& constructor : type.adt->constructors) {
      constructors.push_back({constructor.name, {}});
      for (int i = 0; i < Count(constructor.fields) && !context_.c.failed(); ++i) {
        constructors.back().fields.push_back(
            SpecOf(context_.FieldType(constructor, i, type), location));
      }
    }
    return constructors;
  }

  Context& context_;
  std::vector<AdtSpec>& adts_;
};

Term BindParameter(Context& context, const Binder& parameter, const ops::Pins& pins,
                   const std::vector<NamedSpec>& tensors) {
  ops::Composer& c = context.c;
  const std::string name = parameter.name.substr(1);
  if (const auto constant = pins.constants.find(name); constant != pins.constants.end()) {
    return context.Annotated(MakeConstant(c, constant->second), parameter.type, parameter.location);
  }
  const std::optional<Type> type = Resolve(context.program, parameter.type);
  if (!type)
    return context.Fail(
        parameter.location,
        "expected a full type for this input, made of tensors, tuples and data types");
  const bool is_tensor = type->kind == Kind::kTensor;
  const ValueSpec spec = is_tensor ? std::ranges::find(tensors, name, &NamedSpec::name)->spec
                                   : Boundary(context).SpecOf(*type, parameter.location);
  const ops::Item item = *AddInput(c, {name, spec});
  return is_tensor ? ops::Tensor(c, item.value) : context.Unbox(item.value, *type);
}

void BuildMain(Context& context, Evaluator& evaluator, const Function& main, const ops::Pins& pins,
               const std::vector<NamedSpec>& tensors) {
  ops::Composer& c = context.c;
  ir::Module& module = c.module();
  ir::Builder::Scope* scope = c.NewScope(nullptr);
  c.set_scope(scope);
  module.functions = {{"main", scope->block}};
  module.signature = {};
  module.sources.resize(1);
  Terms arguments;
  for (const Binder& parameter : main.parameters)
    arguments.push_back(BindParameter(context, parameter, pins, tensors));
  if (c.failed()) return;
  const Term result = evaluator.Call(Term::Closure(&main, {}), arguments, main.location);
  for (const Term& part : result.kind == Kind::kTuple ? result.parts : Terms{result}) {
    const Term output = AsList(context, part);
    const ValueSpec spec = output.is_tensor()
                               ? ops::SpecOf(output.tensor)
                               : Boundary(context).SpecOf(TypeOf(output), main.location);
    module.signature.outputs.push_back({absl::StrCat(module.signature.outputs.size()), spec});
    scope->block->yields.values.push_back(context.Box(output));
  }
}

}  // namespace

absl::StatusOr<std::vector<NamedSpec>> TensorParameters(const Program& program) {
  ASSIGN_OR_RETURN(const Function* main, FindMain(program));
  std::vector<NamedSpec> tensors;
  for (const Binder& parameter : main->parameters) {
    if (parameter.type.kind == TypeExpr::Kind::kTensor)
      tensors.push_back({parameter.name.substr(1), parameter.type.tensor});
  }
  return tensors;
}

absl::StatusOr<ir::Module> Import(const Program& program, const ops::Pins& pins,
                                  std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(const Function* main, FindMain(program));
  ASSIGN_OR_RETURN(std::vector<NamedSpec> tensors, TensorParameters(program));
  RETURN_IF_ERROR(ops::PinExtents(pins.extents, tensors));
  RETURN_IF_ERROR(CheckTypeNames(program));
  ir::Module module;
  ops::Composer c(&module, {.folder = fusion::FoldConstant});
  Context context(program, c);
  Evaluator evaluator(context);
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    evaluator.BeginAttempt();
    BuildMain(context, evaluator, *main, pins, tensors);
    evaluator.BuildFunctions();
    const std::optional<ops::Composer::Failure> failure = c.TakeFailure();
    const bool has_learnt = context.types.TakeChanged();
    // An attempt on types that were too narrow may fail for no fault of the program's.
    if (failure && (!has_learnt || attempt >= 8)) {
      RETURN_IF_ERROR(CheckOperatorsExist(program, *main));
      return Invalid(failure->message.ToString());
    }
    if (has_learnt) continue;
    warnings.insert(warnings.end(), c.warnings().begin(), c.warnings().end());
    return module;
  }
  return main->location.Error(
      "the types of this program keep growing; polymorphic recursion is not supported");
}

}  // namespace limber::relay
