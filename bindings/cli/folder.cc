#include "bindings/cli/folder.h"

#include <filesystem>
#include <set>

#include "bindings/cli/progress.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::cli {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::set<fs::path>> ListInputs(const std::string& folder) {
  std::error_code error;
  std::set<fs::path> files;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    const fs::path extension = it->path().extension();
    if (extension == ".npy" || extension == ".npz" || extension == ".json")
      files.insert(it->path());
  }
  if (error) return Invalid("cannot read the folder ", Quoted(folder), ": ", error.message());
  if (files.empty()) return Invalid(Quoted(folder), " has no .npy, .npz or .json files");
  return files;
}

// Runs files, and tells the user how they go.
class FolderRun {
 public:
  FolderRun(fs::path outputs, size_t total, FileRunner run)
      : outputs_(std::move(outputs)), total_(total), run_(run) {
    progress_.ShowBar(0, total_);
  }

  void Run(const fs::path& file, vm::Scheduler* scheduler) {
    fs::path output = outputs_ / file.filename();
    if (output.extension() == ".npy") output += ".npz";
    std::vector<std::string> notes;
    absl::Status status;
    try {
      status = run_(file, output, scheduler, notes);
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError("out of memory");
    }
    for (const std::string& note : notes) {
      if (noted_.insert(note).second) progress_.Interrupt("note: " + Printable(note));
    }
    Count(file, status);
  }

  void Count(const fs::path& file, const absl::Status& status) {
    progress_.ShowBar(++done_, total_);
    if (absl::IsCancelled(status)) cancellation_ = status;
    if (status.ok() || is_cancelled()) return;
    ++failed_;
    const absl::string_view cause = status.message().substr(0, status.message().find('\n'));
    progress_.Interrupt(Printable(absl::StrCat(file.string(), ": ", cause)));
  }

  bool is_cancelled() const { return !cancellation_.ok(); }
  absl::Status status() const {
    if (is_cancelled() || failed_ == 0) return cancellation_;
    return Invalid(failed_, " of ", Plural(total_, "file"), " failed");
  }

 private:
  const fs::path outputs_;
  const size_t total_;
  const FileRunner run_;
  Progress progress_;
  std::set<std::string> noted_;
  size_t done_ = 0;
  size_t failed_ = 0;
  absl::Status cancellation_;
};

}  // namespace

absl::Status RunFolder(const std::string& inputs, const std::string& outputs,
                       const TogetherOptions& options, FileRunner run) {
  ASSIGN_OR_RETURN(const std::set<fs::path> files, ListInputs(inputs));
  std::error_code error;
  if (fs::equivalent(inputs, outputs, error))
    return Invalid("the outputs would replace the inputs in ", Quoted(inputs));
  if (!fs::create_directories(outputs, error) && error)
    return Invalid("cannot make the folder ", Quoted(outputs), ": ", error.message());

  FolderRun folder(outputs, files.size(), run);
  vm::Scheduler scheduler(options.threads, vm::Scheduler::Aim::kThroughput);
  for (const fs::path& file : files) {
    while (scheduler.size() >= options.together) scheduler.Turn();
    if (folder.is_cancelled()) break;
    if (options.together == 1) {
      folder.Run(file, nullptr);
    } else if (absl::Status added = scheduler.Add([&] { folder.Run(file, &scheduler); });
               !added.ok()) {
      folder.Count(file, added);
    }
  }
  while (scheduler.size() > 0) scheduler.Turn();
  return folder.status();
}

}  // namespace limber::cli
