#include "compiler/emit/bytecode.h"

#include <algorithm>

#include "compiler/emit/assembler.h"
#include "compiler/emit/lifetimes.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "ir/core/message.h"
#include "support/status.h"

namespace limber::emit {
namespace {

using ir::Block;
using ir::Op;
using ir::OpKind;
using ir::Value;
using vm::Opcode;
using ScopeKind = Assembler::ScopeKind;

// The program's constants and messages, each stored once.
class Tables {
 public:
  explicit Tables(vm::Program& program) : program_(program) {}

  int Constant(const Bytes& data) {
    const auto [entry, is_new] = constants_.try_emplace(data.view(), Count(program_.constants));
    if (is_new) program_.constants.push_back(data);
    return entry->second;
  }

  Word Text(const std::string& text) {
    const auto [entry, is_new] = messages_.try_emplace(text, Count(program_.messages));
    if (is_new) program_.messages.push_back(text);
    return entry->second;
  }

 private:
  // Weights are told apart by their size and their ends; equal ones are then compared in full.
  struct SampledHash {
    size_t operator()(absl::string_view bytes) const {
      const size_t sample = std::min<size_t>(bytes.size(), 256);
      return absl::HashOf(bytes.size(), bytes.substr(0, sample),
                          bytes.substr((bytes.size() - sample) / 2, sample));
    }
  };

  vm::Program& program_;
  absl::flat_hash_map<absl::string_view, int, SampledHash> constants_;
  absl::flat_hash_map<std::string, Word> messages_;
};

// Precomputed constants follow the stored ones, whose number is known only at the end.
int PlaceholderFor(ir::PrecomputedOp op) { return -1 - op.number(); }

void AddStartup(const ir::Module& module, vm::Program& program) {
  program.startup = {*module.startup, {}};
  for (const Value* result : module.functions[*module.startup].body->yields.values)
    program.startup->result_bytes.push_back(*ir::StaticElementCount(result->type) *
                                            SizeOf(result->dtype()));
  for (vm::Function& function : program.functions) {
    for (vm::ConstantRegister& entry : function.constants) {
      if (entry.constant < 0) entry.constant = Count(program.constants) - 1 - entry.constant;
    }
  }
}

struct Registers {
  // Where there is one of the kind.
  Word reference() const { return references.front(); }
  Word integer() const { return integers.front(); }

  Words references;
  Words integers;
};

class FunctionEmitter {
 public:
  // The regions of pairs become functions, which go to the end of `functions`.
  FunctionEmitter(const ir::Module& module, Tables& tables, std::vector<vm::Function>& functions)
      : module_(module), tables_(tables), functions_(functions) {}

  // `captures` are further parameters.
  vm::Function Run(const std::string& name, const Block& body, const ir::Bundle& captures = {}) && {
    ir::Bundle parameters = body.params;
    parameters.Append(captures);
    Define(parameters, NewRegisters(parameters));
    EmitBlock(body, captures.values, nullptr);
    vm::Function function = std::move(as_).Finish();
    function.name = name;
    function.parameters = {Count(parameters.values), Count(parameters.dims)};
    function.results = {Count(body.yields.values), Count(body.yields.dims)};
    return function;
  }

 private:
  Registers NewRegisters(const ir::Bundle& bundle) {
    Registers registers = {Words(bundle.values.size()), Words(bundle.dims.size())};
    std::ranges::generate(registers.references, [&] { return as_.NewReference(); });
    std::ranges::generate(registers.integers, [&] { return as_.NewInteger(); });
    return registers;
  }

  void Define(const ir::Bundle& bundle, const Registers& registers) {
    for (int i = 0; i < Count(bundle.values); ++i)
      references_[bundle.values[i]] = registers.references[i];
    for (int i = 0; i < Count(bundle.dims); ++i) as_.Define(bundle.dims[i], registers.integers[i]);
  }

  Word Reference(const Value* value) {
    const auto [entry, is_new] = references_.try_emplace(value);
    if (is_new)
      entry->second =
          as_.ConstantReference(tables_.Constant(value->MadeBy<ir::ConstantOp>().data()));
    return entry->second;
  }

  // 't' operands for `values`. Each that ends here is handed over at its last appearance, unless it
  // is among `also_read`.
  Words Transfers(const ir::Values& values, const ir::Values& also_read = {}) {
    Words words(values.size());
    for (int i = Count(values) - 1; i >= 0; --i) {
      const bool takes =
          std::ranges::count(also_read, values[i]) == 0 && std::erase(ending_, values[i]) != 0;
      words[i] = Reference(values[i]) * 2 + takes;
    }
    return words;
  }

  void Drop(const ir::Values& values) {
    for (const Value* value : values) as_.Emit(Opcode::kDrop, {Reference(value)});
  }

  // The block's yields go to `targets`, or are returned from the function if that is null.
  void EmitBlock(const Block& block, const ir::Values& inherited, const Registers* targets) {
    const Lifetimes lifetimes(block, inherited);
    Drop(lifetimes.unused);
    for (int i = 0; i < Count(block.ops); ++i) {
      const Op& op = *block.ops[i];
      ending_ = lifetimes.last_used[i];
      const bool is_tail = targets == nullptr && i + 1 == Count(block.ops) &&
                           op.results.values == block.yields.values &&
                           op.results.dims == block.yields.dims;
      if (is_tail && op.kind == OpKind::kIf) return EmitIf(ir::IfOp(op), nullptr);
      if (const auto call = op.As<ir::CallOp>(); is_tail && call) {
        return as_.Emit(Opcode::kTailCall,
                        {Number(call.function()), Transfers(call.arguments().values),
                         as_.Integers(call.arguments().dims)});
      }
      EmitOp(op);
      Drop(ending_);
      Drop(lifetimes.stillborn[i]);
    }
    ending_ = lifetimes.yielded;
    if (targets == nullptr)
      return as_.Emit(Opcode::kReturn,
                      {Transfers(block.yields.values), as_.Integers(block.yields.dims)});
    Assign(*targets, block.yields);
  }

  // Assigns all at once: a target may be the source of another.
  void Assign(const Registers& targets, const ir::Bundle& sources, ir::Values also_read = {}) {
    for (int i = 0; i < Count(sources.values); ++i) {
      if (Reference(sources.values[i]) == targets.references[i])
        also_read.push_back(sources.values[i]);
    }
    const Words integers = as_.Integers(sources.dims);
    AssignBank(Opcode::kMove, targets.references, Transfers(sources.values, also_read));
    AssignBank(Opcode::kSet, targets.integers, integers);
  }

  void AssignBank(Opcode opcode, const Words& targets, Words sources) {
    const bool moves = opcode == Opcode::kMove;
    const auto source_register = [&](int i) { return moves ? sources[i] / 2 : sources[i]; };
    for (int i = 0; i < Count(targets); ++i) {
      if (source_register(i) == targets[i] || std::ranges::count(targets, source_register(i)) == 0)
        continue;
      const Word spare = moves ? as_.NewReference() : as_.NewInteger();
      as_.Emit(opcode, {spare, sources[i]});
      sources[i] = moves ? spare * 2 + 1 : spare;
    }
    for (int i = 0; i < Count(targets); ++i) {
      if (source_register(i) != targets[i]) as_.Emit(opcode, {targets[i], sources[i]});
    }
  }

  static Word Number(int number) { return number; }
  static Word TypeOf(const Value* value) { return static_cast<Word>(value->dtype()); }

  // Moves a value to `target`, for an instruction that changes it there and reads some others.
  void Take(Value* value, Word target, const ir::Values& also_read = {}) {
    as_.Emit(Opcode::kMove, {target, Transfers({value}, also_read).front()});
  }

  void EmitOp(const Op& op) {
    if (const auto let = op.As<ir::LetOp>())
      return as_.Define(let.symbol(), as_.Integer(let.value()));
    if (const auto precomputed = op.As<ir::PrecomputedOp>())
      return Define(op.results, {{as_.ConstantReference(PlaceholderFor(precomputed))}, {}});
    const Registers results = NewRegisters(op.results);
    switch (op.kind) {
#define LIMBER_CASE(name) \
  case OpKind::k##name: Emit(ir::name##Op(op), results); break;
      LIMBER_IR_OPS(LIMBER_CASE)
#undef LIMBER_CASE
    }
    Define(op.results, results);
  }

  // Fusion has left none of the ops that lack a method below.
  template <typename Handle>
  void Emit(Handle /*op*/, const Registers& /*results*/) {
    LIMBER_UNREACHABLE();
  }

  void Emit(ir::UndefinedOp /*op*/, const Registers& /*results*/) {}

  void Emit(ir::KernelOp op, const Registers& results) {
    EmitKernel(op.site(), op->results.values, results.references, 0, op.inputs(), op.parameters());
  }

  void Emit(ir::UpdateOp op, const Registers& results) {
    Take(op.target(), results.reference(), op.inputs());
    as_.Emit(Opcode::kOwn, {results.reference()});
    EmitKernel(op.site(), op->results.values, results.references, 1, op.inputs(), op.parameters());
  }

  // The outputs before `first_new` are already in their buffers.
  void EmitKernel(int site, const ir::Values& outputs, Words buffers, int first_new,
                  const ir::Values& inputs, const Dims& parameters) {
    for (int i = first_new; i < Count(outputs); ++i)
      as_.Emit(Opcode::kAllocate,
               {buffers[i], TypeOf(outputs[i]), as_.Integers(outputs[i]->dims())});
    for (const Value* input : inputs) buffers.push_back(Reference(input));
    as_.Emit(Opcode::kKernel, {Number(site), buffers, as_.Integers(parameters)});
  }

  void Emit(ir::AliasOp op, const Registers& results) {
    const Dim count = Product(op.result()->dims());
    if (op.offset() == 0 && count == Product(op.source()->dims()))
      return Take(op.source(), results.reference());
    as_.Emit(Opcode::kSlice, {results.reference(), Reference(op.source()), TypeOf(op.result()),
                              as_.Integer(op.offset()), as_.Integer(count)});
  }

  void Emit(ir::AppendOp op, const Registers& results) {
    Take(op.head(), results.reference(), {op.tail()});
    as_.Emit(Opcode::kAppend, {results.reference(), Reference(op.tail())});
  }

  void Emit(ir::ReadOp op, const Registers& results) {
    for (int i = 0; i < Count(results.integers); ++i)
      as_.Emit(Opcode::kLoad,
               {results.integers[i], Reference(op.source()), TypeOf(op.source()), as_.Integer(i)});
  }

  void Emit(ir::PackOp op, const Registers& results) {
    as_.Emit(Opcode::kPack, {results.reference(), Number(op.tag()), Transfers(op.fields()),
                             as_.Integers(op.integers())});
  }

  void Emit(ir::UnpackOp op, const Registers& results) {
    as_.Emit(Opcode::kUnpack, {results.references, results.integers, Reference(op.record())});
  }

  void Emit(ir::TagOp op, const Registers& results) {
    as_.Emit(Opcode::kTag, {results.integer(), Reference(op.record())});
  }

  void Emit(ir::ListLengthOp op, const Registers& results) {
    as_.Emit(Opcode::kLength, {results.integer(), Reference(op.record())});
  }

  void Emit(ir::ListGetOp op, const Registers& results) {
    as_.Emit(Opcode::kGet, {results.reference(), Reference(op.list()), as_.Integer(op.position())});
  }

  void Emit(ir::ListInsertOp op, const Registers& results) {
    EmitPut(Opcode::kInsert, op, results.reference());
  }
  void Emit(ir::ListReplaceOp op, const Registers& results) {
    EmitPut(Opcode::kReplace, op, results.reference());
  }

  void EmitPut(Opcode opcode, const auto& op, Word list) {
    Take(op.list(), list, {op.element()});
    as_.Emit(opcode, {list, Transfers({op.element()}).front(), as_.Integer(op.position())});
  }

  void Emit(ir::ListEraseOp op, const Registers& results) {
    Take(op.list(), results.reference());
    as_.Emit(Opcode::kErase, {results.reference(), as_.Integer(op.position())});
  }

  void Emit(ir::CallOp op, const Registers& results) {
    as_.Emit(Opcode::kCall, {results.references, results.integers, Number(op.function()),
                             Transfers(op.arguments().values), as_.Integers(op.arguments().dims)});
  }

  void Emit(ir::CheckOp op, const Registers& /*results*/) {
    const Word passed = as_.NewLabel();
    as_.JumpWhen(op.condition(), true, passed);
    as_.Open(ScopeKind::kFailure);
    as_.Emit(Opcode::kFail, {tables_.Text(op.message()), as_.Integers(op.blanks())});
    as_.Close();
    as_.Place(passed);
  }

  void Emit(ir::CheckElementsOp op, const Registers& /*results*/) {
    as_.Emit(Opcode::kCheck,
             {Reference(op.elements()), as_.Integer(op.low()), as_.Integer(op.end()),
              tables_.Text(op.message()), as_.Integers(op.blanks())});
  }

  void Emit(ir::IfOp op, const Registers& results) { EmitIf(op, &results); }

  void EmitIf(ir::IfOp op, const Registers* results) {
    const ir::Values inherited = std::exchange(ending_, {});
    const auto emit_side = [&](const Block& side) {
      as_.Open(ScopeKind::kBranch);
      EmitBlock(side, inherited, results);
      as_.Close();
    };
    const Word otherwise = as_.NewLabel();
    const Word after = as_.NewLabel();
    as_.JumpWhen(op.condition(), false, otherwise);
    emit_side(op.then_block());
    if (results != nullptr) as_.Emit(Opcode::kJump, {after});
    as_.Place(otherwise);
    emit_side(op.else_block());
    as_.Place(after);
    ending_.clear();
  }

  // The carries live in the results' registers throughout.
  void Emit(ir::LoopOp loop, const Registers& carries) {
    const ir::Bundle first = loop.first();
    ir::Values captured;
    ir::ForEachUsedValue({.regions = loop->regions}, [&](Value* value) {
      if (std::ranges::count(first.values, value) != 0) captured.push_back(value);
    });
    Assign(carries, first, captured);
    const ir::Values ending_after = ending_;

    const Word trip_count = as_.Integer(loop.trip_count());
    const Word counter = as_.NewInteger();
    const Word top = as_.NewLabel();
    const Word after = as_.NewLabel();
    as_.Emit(Opcode::kSet, {counter, as_.Integer(0)});
    const Word entered = as_.Integer(loop.is_entered());
    // Dims hoisted from the body land before this scope, so the test for entry is part of it.
    as_.Open(ScopeKind::kLoop);
    as_.Emit(Opcode::kJumpUnless, {entered, after});
    as_.Place(top);
    as_.Define(loop.counter(), counter);
    Define(loop.current(), carries);

    const Word continues = loop.continues() == 1 ? as_.Integer(1) : as_.NewInteger();
    Registers yielded = carries;
    yielded.integers.insert(yielded.integers.begin(), continues);
    EmitBlock(loop.body(), {}, &yielded);
    as_.Emit(Opcode::kLoop, {counter, trip_count, continues, top});
    as_.Close();
    as_.Place(after);
    ending_ = ending_after;
  }

  void Emit(ir::MemoOp memo, const Registers& results) {
    const ir::Values ending_after = std::exchange(ending_, {});
    const ir::Bundle keys = memo.keys();
    const Registers last = NewRegisters(keys);
    const Word has_run = as_.NewInteger();
    const Word same = as_.NewInteger();
    const Word miss = as_.NewLabel();
    const Word after = as_.NewLabel();
    const Words integers = as_.Integers(keys.dims);
    as_.Emit(Opcode::kJumpUnless, {has_run, miss});
    const auto compare = [&](Opcode opcode, Word a, Word b) {
      as_.Emit(opcode, {same, a, b});
      as_.Emit(Opcode::kJumpUnless, {same, miss});
    };
    for (int i = 0; i < Count(keys.values); ++i)
      compare(Opcode::kSame, last.references[i], Reference(keys.values[i]));
    for (int i = 0; i < Count(integers); ++i)
      compare(Opcode::kEqual, last.integers[i], integers[i]);
    as_.Emit(Opcode::kJump, {after});

    as_.Place(miss);
    as_.Open(ScopeKind::kBranch);
    Assign(last, keys);
    as_.Emit(Opcode::kSet, {has_run, as_.Integer(1)});
    EmitBlock(memo.body(), {}, &results);
    as_.Close();
    as_.Place(after);
    ending_ = ending_after;
  }

  // Nothing may come between the fork and its two calls.
  void Emit(ir::PairOp pair, Registers results) {
    const Block* sides[] = {&pair.first(), &pair.second()};
    const ir::Bundle captures[] = {ir::CapturesOf(pair.first()), ir::CapturesOf(pair.second())};
    const Words integers[] = {as_.Integers(captures[0].dims), as_.Integers(captures[1].dims)};
    const auto take_front = [](Words& words, size_t count) {
      const auto end = words.begin() + static_cast<ptrdiff_t>(count);
      Words front(words.begin(), end);
      words.erase(words.begin(), end);
      return front;
    };
    as_.Emit(Opcode::kFork, {});
    for (const int side : {0, 1}) {
      const Block& region = *sides[side];
      vm::Function function =
          FunctionEmitter(module_, tables_, functions_)
              .Run(absl::StrCat("side", functions_.size()), region, captures[side]);
      as_.Emit(Opcode::kCall,
               {take_front(results.references, region.yields.values.size()),
                take_front(results.integers, region.yields.dims.size()),
                static_cast<Word>(functions_.size()),
                Transfers(captures[side].values, side == 0 ? captures[1].values : ir::Values()),
                integers[side]});
      functions_.push_back(std::move(function));
    }
  }

  const ir::Module& module_;
  Tables& tables_;
  std::vector<vm::Function>& functions_;
  Assembler as_;
  absl::flat_hash_map<const Value*, Word> references_;
  // The values whose last use is the op at hand, and that it has not taken yet.
  ir::Values ending_;
};

}  // namespace

void EmitBytecode(const ir::Module& module, vm::Program& program) {
  program.signature = module.signature;
  program.sources = module.sources;
  Tables tables(program);
  program.functions.resize(module.functions.size());
  for (int f = 0; f < Count(module.functions); ++f) {
    const ir::Function& source = module.functions[f];
    vm::Function function =
        FunctionEmitter(module, tables, program.functions).Run(source.name, *source.body);
    program.functions[f] = std::move(function);
  }
  if (module.startup) AddStartup(module, program);
}

}  // namespace limber::emit
