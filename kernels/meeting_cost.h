#ifndef LIMBER_KERNELS_MEETING_COST_H_
#define LIMBER_KERNELS_MEETING_COST_H_

namespace limber::kernels {

// What it costs threads to share a job. That is several times more between cores that share no
// cache than between neighbours, and a virtual machine's cores move as it runs, so it is estimated
// again and again from the round trip of an empty job. All times are in microseconds.
class MeetingCost {
 public:
  static constexpr double kMost = 10;

  // How many of these threads get more of the work than it costs to meet. At least one.
  int Repaid(int threads, double work) const;

  // Counts work that relies on the estimate, and says when there has been enough to repay a trip.
  bool IsDueAfter(double work);
  void Record(double trip);

 private:
  double cost_ = 0;
  double last_trip_ = 0;
  double work_until_due_ = 0;
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_MEETING_COST_H_
