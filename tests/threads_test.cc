#include <unistd.h>

#include <fstream>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "kernels/cores.h"
#include "kernels/thread_team.h"

namespace limber::kernels {
namespace {

namespace fs = std::filesystem;

// Takes the content of each file, by its path from the root.
std::optional<int> QuotaWith(const std::map<std::string, std::string>& files) {
  const fs::path root = absl::StrCat(::testing::TempDir(), "/root-", getpid());
  for (const auto& [path, content] : files) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << content << "\n";
  }
  const std::optional<int> cores = QuotaCores(root);
  fs::remove_all(root);
  return cores;
}

TEST(CoresTest, TheTightestOfNestedQuotasCounts) {
  EXPECT_EQ(QuotaWith({{"proc/self/cgroup", "0::/pods/a:b/app"},
                       {"sys/fs/cgroup/pods/cpu.max", "800000 100000"},
                       {"sys/fs/cgroup/pods/a:b/cpu.max", "350000 100000"},
                       {"sys/fs/cgroup/pods/a:b/app/cpu.max", "max 100000"},
                       {"sys/fs/cgroup/other/cpu.max", "100000 100000"}}),
            3);
  EXPECT_EQ(QuotaWith({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "50000 100000"}}),
            1);
  EXPECT_EQ(QuotaWith({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}),
            std::nullopt);
  EXPECT_EQ(QuotaWith({}), std::nullopt);
}

TEST(CoresTest, InVersionOneAContainersGroupMayBeTheRoot) {
  EXPECT_EQ(QuotaWith({{"proc/self/cgroup", "5:cpuset:/set\n4:cpu,cpuacct:/docker/1f"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"},
                       {"sys/fs/cgroup/cpu/set/cpu.cfs_quota_us", "100000"},
                       {"sys/fs/cgroup/cpu/set/cpu.cfs_period_us", "100000"}}),
            2);
}

int64_t ThreadsOfProcess() {
  return std::distance(fs::directory_iterator("/proc/self/task"), fs::directory_iterator());
}

TEST(ThreadTeamTest, TeamsTakeTurnsWithTheSameWorkers) {
  const int threads = AvailableCores() + 2;
  ThreadTeam first(threads);
  ThreadTeam second(threads);
  EXPECT_EQ(first.Muster(threads), threads);
  const int64_t started = ThreadsOfProcess();
  EXPECT_EQ(second.Muster(threads), 1);
  first.Dismiss();
  EXPECT_EQ(second.Muster(threads), threads);
  EXPECT_EQ(ThreadsOfProcess(), started);
  std::vector<int> visits(threads);
  second.Run(threads, [&](int part) { ++visits[part]; });
  EXPECT_EQ(visits, std::vector<int>(threads, 1));
}

TEST(ThreadTeamTest, OnlyARunWithWorkEnoughOrTheOneAfterItWakesAWorker) {
  ThreadTeam team(2);
  const auto muster = [&] { return team.Muster(2, MeetingCost::kMost); };
  const auto rest_and_end = [&] {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    team.Dismiss();
  };
  for (int run = 0; run < 100; ++run, rest_and_end()) EXPECT_EQ(muster(), 1);
  for (int job = 0; job < 100; ++job) muster();
  EXPECT_EQ(muster(), 2);
  rest_and_end();
  EXPECT_EQ(muster(), 2);
  rest_and_end();
  EXPECT_EQ(muster(), 1);
}

TEST(ThreadTeamTest, ShortRunsInQuickSuccessionWakeAWorker) {
  ThreadTeam team(2);
  int threads = 1;
  for (int run = 0; run < 1'000'000 && threads == 1; ++run, team.Dismiss())
    threads = team.Muster(2, MeetingCost::kMost);
  EXPECT_EQ(threads, 2);
}

TEST(ThreadTeamTest, NoPartIsLostBetweenRoundTrips) {
  constexpr int kJobs = 5000;
  ThreadTeam team(3);
  std::vector<int> wanted(3);
  std::vector<int> visits(3);
  for (int job = 0; job < kJobs; ++job) {
    const int parts = team.Muster(3, MeetingCost::kMost / 2);
    for (int part = 0; part < parts; ++part) ++wanted[part];
    team.Run(parts, [&](int part) { ++visits[part]; });
  }
  EXPECT_EQ(visits, wanted);
  EXPECT_EQ(visits[0], kJobs);
}

TEST(MeetingCostTest, FarCoresShareOnlyLongJobsUntilTheyAreNearAgain) {
  MeetingCost meeting;
  meeting.Record(0.12);
  meeting.Record(0.6);
  EXPECT_EQ(meeting.Repaid(2, 3), 2);
  meeting.Record(0.6);
  EXPECT_EQ(meeting.Repaid(2, 3), 1);
  EXPECT_EQ(meeting.Repaid(8, 18), 3);
  EXPECT_EQ(meeting.Repaid(8, 100), 8);
  meeting.Record(0.12);
  EXPECT_EQ(meeting.Repaid(2, 3), 2);
}

}  // namespace

}  // namespace limber::kernels
