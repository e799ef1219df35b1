#include "compiler/ops/loop.h"

#include <algorithm>
#include <functional>

#include "compiler/ops/branch.h"
#include "compiler/ops/layout.h"
#include "ir/analysis.h"

namespace limber::ops {
namespace {

// For one nest. Real ones take a few for each loop.
constexpr int64_t kMaxAttempts = 20'000;

// The class of a number that is assumed never to change.
constexpr int kInvariant = -1;

// Scalars are counters and flags, and always live in integer registers.
Layout LayoutOf(const Item& item) { return Layout::Of(item, Scalars::kAsDims); }

// Whether a carry's first value only holds a place, with a shape unlike those that follow: it has
// another rank, or it is empty and differs on more than the axis that grows.
bool IsPlaceholder(const Item& first, const Item& second) {
  if (!CanJoin(first, second)) return false;
  if (!AgreeInRank(first, second)) return !second.is_choice();
  if (!first.is_tensor() || !second.is_tensor() || Product(first.value->dims()) != 0) return false;
  int changes = 0;
  for (int axis = 0; axis < first.rank; ++axis)
    changes += first.value->dims()[axis] != second.value->dims()[axis];
  return changes > 1;
}

// Builds iteration `counter` in the current scope.
LoopStep BuildIteration(Composer& c, const Dim& counter, const Items& carries, LoopBody body) {
  Composer::LoopNest& nest = c.loop_nest();
  if (Count(nest.counters) >= kMaxLoopNesting || ++nest.attempts > kMaxAttempts) {
    c.Fail(Message::Of("lies in loops that are nested more than ", kMaxLoopNesting,
                       " deep, or whose shapes do not settle"),
           absl::StatusCode::kUnimplemented);
    return {carries};
  }
  const Composer::Context context = c.context();
  ir::Builder::Scope* scope = c.scope();
  nest.counters.push_back(counter);
  LoopStep step = body(counter, carries);
  nest.counters.pop_back();
  c.Enter(context);
  c.set_scope(scope);
  return step;
}

struct Carry {
  Layout layout;
  Parts first;
  std::vector<int> classes = std::vector<int>(first.numbers.size(), kInvariant);
  Parts next = {};
};

// Numbers that are assumed to be equal in every iteration, and so share a symbol.
struct NumberClass {
  Dim first;
  Dim next;
  Range range;
  int previous;  // The class that it came from.
};

class LoopBuilder {
 public:
  // `skipped` iterations have run before the loop, whose body counts on from there.
  LoopBuilder(Composer& c, const Dim& trip_count, const Dim& condition, const Items& initial,
              int skipped)
      : c_(c),
        outer_(c.scope()),
        trip_count_(trip_count),
        condition_(condition),
        initial_(initial),
        skipped_(skipped) {
    for (const Item& item : initial)
      carries_.push_back({LayoutOf(item), TakeApart(c, item, LayoutOf(item))});
  }

  // Gives nothing after a failure, or if the first iteration is better built apart.
  std::optional<Items> Run(LoopBody build_body) {
    for (bool is_first_attempt = true; !c_.failed(); is_first_attempt = false) {
      const Items parameters = OpenBody();
      const Dim counter = ir::LoopOp::CounterOf(*body_->block);
      const LoopStep step = BuildIteration(c_, counter + skipped_, parameters, build_body);
      const bool gives_up = c_.failed() || (is_first_attempt && HasPlaceholder(step.carries));
      const bool layouts_hold = !gives_up && ReviseLayouts(step.carries);
      c_.set_scope(outer_);
      if (gives_up) break;
      if (!c_.failed() && ReviseClasses() && layouts_hold) return Finish(step.continues);
    }
    return std::nullopt;
  }

 private:
  bool HasPlaceholder(const Items& next) const {
    return skipped_ == 0 && !std::ranges::equal(initial_, next, std::not_fn(IsPlaceholder));
  }

  // The carry's numbers, given a dim for each class.
  static Dims NumbersOf(const Carry& carry, absl::Span<const Dim> class_values) {
    Dims numbers = carry.first.numbers;
    for (int n = 0; n < Count(numbers); ++n) {
      if (carry.classes[n] != kInvariant) numbers[n] = class_values[carry.classes[n]];
    }
    return numbers;
  }

  Dims NewSymbols() const {
    Dims symbols;
    for (const NumberClass& number : classes_)
      symbols.push_back(c_.module().NewSymbol(number.range));
    return symbols;
  }

  Items OpenBody() {
    body_ = c_.NewScope(outer_, ir::LoopOp::NewBody(c_.module(), trip_count_));
    c_.set_scope(body_);
    symbols_ = NewSymbols();
    ir::Bundle current = {.dims = symbols_};
    Items items;
    for (const Carry& carry : carries_) {
      Parts parts = {.numbers = NumbersOf(carry, symbols_)};
      for (const ir::Type& type : TypesOfValues(carry.layout, parts.numbers))
        parts.values.push_back(current.values.emplace_back(c_.module().NewValue(type)));
      items.push_back(PutTogether(c_, carry.layout, parts));
    }
    ir::LoopOp::Bind(*body_->block, current);
    return items;
  }

  // Takes the body's results apart, and says whether they fit the layouts that were assumed.
  bool ReviseLayouts(const Items& next) {
    bool holds = true;
    for (int i = 0; i < Count(carries_); ++i) {
      Carry& carry = carries_[i];
      std::optional<Layout> layout = CommonLayout(carry.layout, LayoutOf(next[i]));
      if (!layout) {
        c_.Fail(Message::Of("carries ", Describe(initial_[i]), ", but its body makes that ",
                            Describe(next[i])),
                absl::StatusCode::kUnimplemented);
        return false;
      }
      carry.next =
          TakeApart(c_, next[i], *layout, *layout == carry.layout ? carry.first.numbers : Dims());
      if (*layout == carry.layout) continue;
      holds = false;
      // A first value without a shape takes the body's, if that is known outside.
      const Dims borrowed = KnownOutside(*body_->block, carry.next.numbers);
      c_.set_scope(outer_);
      carry = {.layout = *layout,
               .first = TakeApart(c_, initial_[i], *layout, borrowed),
               .next = carry.next};
      c_.set_scope(body_);
    }
    return holds;
  }

  // Splits classes whose members changed differently, and says whether none was.
  bool ReviseClasses() {
    bool holds = true;
    std::vector<NumberClass> revised;
    for (Carry& carry : carries_) {
      const std::vector<Range> ranges = RangesOfNumbers(carry.layout);
      for (int n = 0; n < Count(carry.classes); ++n) {
        const NumberClass number = {carry.first.numbers[n], carry.next.numbers[n], ranges[n],
                                    carry.classes[n]};
        if (number.previous == kInvariant && number.next == number.first) continue;
        const auto found = std::ranges::find_if(revised, [&](const NumberClass& other) {
          return other.previous == number.previous && other.first == number.first &&
                 other.next == number.next && other.range.max == number.range.max;
        });
        carry.classes[n] = static_cast<int>(found - revised.begin());
        holds &= carry.classes[n] == number.previous;
        if (found == revised.end()) revised.push_back(number);
      }
    }
    classes_ = std::move(revised);
    return holds;
  }

  // `while (i < n) i += 1` is a counted loop, in int32 too, where i < n rules out wrapping.
  void RecognizeCounting(Dim& continues) {
    const Atom* test = continues.AsAtom();
    if (test == nullptr || test->kind != AtomKind::kLess) return;
    const Dim bound = test->operands[1];
    for (int k = 0; k < Count(classes_); ++k) {
      NumberClass& number = classes_[k];
      const Dim stepped = symbols_[k] + 1;
      const bool is_int32 = number.range.min == INT32_MIN && bound.range().Within(number.range);
      const bool counts =
          number.next ==
          (is_int32 ? FloorMod(stepped - INT32_MIN, int64_t{1} << 32) + INT32_MIN : stepped);
      if (!counts || number.next != test->operands[0] ||
          (!is_int32 && number.first.range().min < 0) || condition_ != Less(number.first, bound) ||
          ir::Definitions(*body_->block).UsedBy(bound)) {
        continue;
      }
      trip_count_ = Min(trip_count_, Max(bound, number.first) - number.first);
      number.next = stepped;
      condition_ = continues = 1;
      return;
    }
  }

  Items Finish(Dim continues) {
    RecognizeCounting(continues);
    ir::Block& body = *body_->block;
    ir::Bundle entering;
    ir::Bundle leaving;
    for (const NumberClass& number : classes_) {
      entering.dims.push_back(number.first);
      leaving.dims.push_back(number.next);
    }
    for (const Carry& carry : carries_) {
      entering.Append({carry.first.values});
      leaving.Append({carry.next.values});
    }
    ir::LoopOp::Yield(body, continues, leaving);
    ir::Op loop = ir::LoopOp::Make(trip_count_, condition_, entering, &body);
    Dims last = loop.results.dims = NewSymbols();
    // What steps evenly through a counted loop ends at a known formula, such as a stack's length.
    const ir::Definitions in_body(body);
    const ir::LoopOp handle(loop);
    for (int k = 0; handle.is_counted() && k < Count(classes_); ++k) {
      if (const std::optional<Dim> step = ir::InductionStep(handle.integer(k), in_body))
        last[k] = classes_[k].first + *step * Max(trip_count_, 0);
    }
    std::vector<ir::Type> types;
    for (const Carry& carry : carries_) {
      std::ranges::move(TypesOfValues(carry.layout, NumbersOf(carry, last)),
                        std::back_inserter(types));
    }
    const ir::Values values = Create(std::move(loop), std::move(types));
    Items results;
    auto next = values.begin();
    for (const Carry& carry : carries_) {
      const auto first = std::exchange(next, next + Count(carry.first.values));
      results.push_back(PutTogether(c_, carry.layout, {{first, next}, NumbersOf(carry, last)}));
    }
    return results;
  }

  // A failed check cites the loop's own counter, so its source says where that starts.
  ir::Values Create(ir::Op loop, std::vector<ir::Type> types) {
    const Composer::Context context = c_.context();
    if (skipped_ > 0) c_.Enter({.subject = context.subject + ", not counting its first"});
    ir::Values values = c_.Create(std::move(loop), std::move(types)).values;
    c_.Enter(context);
    return values;
  }

  Composer& c_;
  ir::Builder::Scope* const outer_;
  Dim trip_count_;
  Dim condition_;
  const Items& initial_;
  const int skipped_;
  std::vector<Carry> carries_;
  std::vector<NumberClass> classes_;

  // Of the current attempt.
  ir::Builder::Scope* body_ = nullptr;
  Dims symbols_;
};

// if (entered) { first iteration; loop of the others }
Items BuildPeeled(Composer& c, const Dim& trip_count, const Dim& condition, const Items& initial,
                  LoopBody body) {
  // An error in the body is the loop's, whether it is entered or not.
  std::optional<Composer::Failure> failure;
  const auto run = [&] {
    const LoopStep first = BuildIteration(c, 0, initial, body);
    std::optional<Items> last;
    if (!c.failed())
      last = LoopBuilder(c, trip_count - 1, first.continues, first.carries, 1).Run(body);
    failure = c.TakeFailure();
    return last.value_or(initial);
  };
  Items results = BuildIf(c, And(Less(0, trip_count), condition), run, [&] { return initial; });
  if (failure) c.Resume(*failure);
  return results;
}

}  // namespace

Items BuildLoop(Composer& c, const Dim& trip_count, const Dim& condition, const Items& initial,
                LoopBody body) {
  if (c.failed()) return initial;
  if (c.loop_nest().counters.empty()) c.loop_nest().attempts = 0;
  std::optional<Items> results = LoopBuilder(c, trip_count, condition, initial, 0).Run(body);
  if (!results && !c.failed()) results = BuildPeeled(c, trip_count, condition, initial, body);
  const std::optional<Composer::Failure> failure = c.TakeFailure();
  if (!failure) return *std::move(results);
  // The failure's arguments may belong to the body.
  c.Resume({failure->code, Message::Of(failure->message.ToString())});
  return initial;
}

}  // namespace limber::ops
