// The steps of a random program that spell what one pass or schedule looks for, and that chance
// would hardly ever write.

#ifndef LIMBER_TESTS_HARNESS_PASS_STEPS_H_
#define LIMBER_TESTS_HARNESS_PASS_STEPS_H_

#include "tests/harness/random_parts.h"

namespace limber::ops {

class PassSteps : public RandomParts {
 public:
  using RandomParts::RandomParts;

 protected:
  // A pattern that one pass looks for. It is drawn last, so that a new one leaves the rest of each
  // seed's program as it was.
  Tensor Idiom();
  Tensor Extra();
  Tensor Layer();
  // Loops and branches inside one another, each of which gives back a product of something from
  // further out, or a carry as it came, or a new value.
  Tensor Nest();

 private:
  using Step = Tensor (PassSteps::*)(Tensor);

  Tensor AttendInTiles(Tensor x);
  static Tensor RepeatOnce(Tensor heads);
  Tensor ProjectInBlocks(Tensor x);
  Tensor Transform(Tensor x);
  Tensor FilterChannels(Tensor x);
  Tensor FilterImage(Tensor x);
  Tensor UseLargeTable(Tensor x);
  Tensor AttendToRepeats(Tensor x);
  Tensor JoinMany(Tensor x);
  Tensor NestFrom(Tensors at_hand, Tensor weights, int depth);
  Tensor Filter(Tensor x);
  Tensor ProjectRectified(Tensor x);
  Tensor AttendToSelf(Tensor x);
  Tensor AttendAsExported(Tensor x);
  Tensor RunBothWays(Tensor x);
  Tensor ProjectSometimes(Tensor x);
};

}  // namespace limber::ops

#endif  // LIMBER_TESTS_HARNESS_PASS_STEPS_H_
