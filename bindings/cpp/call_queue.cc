#include "bindings/cpp/call_queue.h"

#include "bindings/cpp/internals.h"
#include "support/status.h"

namespace limber {
namespace {

absl::Status WhyAbandoned(const Job& job) {
  const vm::RunControl control = {.deadline = job.call.options.deadline,
                                  .cancelled = job.call.options.cancelled,
                                  .should_stop = job.should_stop ? &job.should_stop : nullptr};
  if (control.is_cancelled()) return absl::CancelledError("the run was cancelled");
  if (control.is_late())
    return absl::DeadlineExceededError("the run did not start by its deadline");
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOptions(const TogetherOptions& options) {
  if (options.together >= 1 && options.together <= kMostTogether) return absl::OkStatus();
  return Invalid("from 1 to ", kMostTogether, " calls can run together, and not ",
                 options.together);
}

void CallQueue::Add(Job job) {
  Session* session = job.call.session;
  if (session == nullptr) return job.finish(Invalid("the call has no session"));
  const auto [line, is_new] = by_session_.try_emplace(session);
  line->second.jobs.push_back(std::move(job));
  if (is_new) startable_.push_back(session);
}

void CallQueue::Turn() {
  for (; !startable_.empty() && scheduler_.size() < most_running_; startable_.pop_front())
    Start(startable_.front());
  scheduler_.Turn();
  for (Session* session : ended_) Finish(session);
  ended_.clear();
}

void CallQueue::Start(Session* session) {
  Line& line = by_session_.at(session);
  line.is_running = true;
  ended_.reserve(most_running_);
  const absl::Status added = scheduler_.Add([this, &line] {
    const auto& [call, finish, should_stop] = line.jobs.front();
    line.result =
        Internals::RunAsTask(scheduler_, *call.session, call.inputs, call.options, should_stop);
    ended_.push_back(call.session);
  });
  if (added.ok()) return;
  line.result = added;
  Finish(session);
}

void CallQueue::Finish(Session* session) {
  Line& line = by_session_.at(session);
  const auto finish = std::move(line.jobs.front().finish);
  CallResult result = std::move(line.result);
  line.jobs.pop_front();
  line.is_running = false;
  if (line.jobs.empty()) {
    by_session_.erase(session);
  } else {
    startable_.push_back(session);
  }
  finish(std::move(result));
}

void CallQueue::DropAbandoned() {
  for (auto& [session, line] : by_session_) {
    for (auto job = std::next(line.jobs.begin(), line.is_running); job != line.jobs.end();) {
      absl::Status why = WhyAbandoned(*job);
      if (why.ok()) {
        ++job;
        continue;
      }
      const auto finish = std::move(job->finish);
      job = line.jobs.erase(job);
      finish(std::move(why));
    }
  }
  std::erase_if(startable_, [&](Session* session) {
    return by_session_.at(session).jobs.empty() && by_session_.erase(session);
  });
}

}  // namespace limber
