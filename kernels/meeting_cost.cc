#include "kernels/meeting_cost.h"

#include <algorithm>
#include <utility>

namespace limber::kernels {
namespace {

// Fitted on an EPYC. Some of a trip is the clock and the polling, and the rest is the passing of
// cache lines, which a real job repeats for its arguments, its operands and its results.
constexpr double kLeastTrip = 0.1;
constexpr double kTripsInMeeting = 10;

// Timing takes under one percent, and finds that a core has moved well within a millisecond.
constexpr double kWorkBetweenTrips = 100;

}  // namespace

int MeetingCost::Repaid(int threads, double work) const {
  return work >= threads * cost_ ? threads : std::max(static_cast<int>(work / cost_), 1);
}

bool MeetingCost::IsDueAfter(double work) {
  work_until_due_ -= work;
  if (work_until_due_ > 0) return false;
  work_until_due_ = kWorkBetweenTrips;
  return true;
}

void MeetingCost::Record(double trip) {
  // One slow trip may have been interrupted, so it takes two to raise the estimate.
  const double usual = std::min(trip, std::exchange(last_trip_, trip));
  cost_ = std::clamp(kTripsInMeeting * (usual - kLeastTrip), 0.0, kMost);
}

}  // namespace limber::kernels
