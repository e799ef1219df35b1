#include <atomic>
#include <csignal>
#include <functional>
#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "bindings/cli/folder.h"
#include "bindings/cli/inputs.h"
#include "bindings/cli/outputs.h"
#include "bindings/cli/progress.h"
#include "bindings/cli/streaming.h"
#include "bindings/cli/timing.h"
#include "bindings/cli/tool.h"
#include "bindings/cpp/call_queue.h"
#include "bindings/cpp/internals.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::cli {
namespace {

struct Flags {
  std::string model;
  std::string native;
  std::vector<std::string> inputs;
  std::string output;
  std::string each;
  int together = 1;
  Chunking chunking;
  std::string load_state;
  std::string save_state;
  std::string expect;
  Tolerance tolerance;
  SessionOptions session;
  double timeout = 0;
  bool check_nan = false;
  double bench = 0;
  bool json = false;
  bool profile = false;
  bool no_regions = false;
  std::string trace;
};

std::atomic<bool> interrupted = false;

// The first Ctrl-C ends the run cleanly, and a second ends the process.
void OnInterrupt(int) {
  interrupted = true;
  std::signal(SIGINT, SIG_DFL);
}

// Runs a model on whole inputs, each time from the same state.
class Job {
 public:
  Job(const Flags& flags, const Executable& model, std::vector<Value> first_state)
      : flags_(flags),
        model_(model),
        session_(NewSession()),
        first_state_(std::move(first_state)) {}

  const Flags& flags() const { return flags_; }
  const Executable& model() const { return model_; }
  Session& session() { return session_; }

  absl::StatusOr<Inputs> Read(const std::vector<std::string>& arguments,
                              std::vector<std::string>& notes) const {
    return BindInputs(arguments, Internals::ProgramOf(model_).signature, notes);
  }

  absl::StatusOr<std::vector<Value>> Run(const Inputs& inputs, Session& session,
                                         vm::Scheduler* scheduler = nullptr) const {
    RunOptions options = {
        .cancelled = &interrupted, .check_nan = flags_.check_nan, .overrides = inputs.overrides};
    if (flags_.timeout > 0) options.deadline = DeadlineAfter(flags_.timeout);
    if (!model_.states().empty()) RETURN_IF_ERROR(session.SetState(first_state_));
    const auto run = [&](absl::Span<const Value> values) {
      return scheduler != nullptr ? Internals::RunAsTask(*scheduler, session, values, options)
                                  : session.Run(values, options);
    };
    if (flags_.chunking.input_and_size.empty()) return run(inputs.positional);
    return RunInChunks(run, inputs.positional, Internals::SignatureOf(model_), flags_.chunking);
  }

  // With a session of its own, a file draws the same random values whatever else is in its folder.
  absl::Status RunFile(const std::string& input, const std::string& output,
                       vm::Scheduler* scheduler, std::vector<std::string>& notes) const {
    std::vector<std::string> arguments = flags_.inputs;
    arguments.push_back(input);
    ASSIGN_OR_RETURN(const Inputs inputs, Read(arguments, notes));
    Session session = NewSession();
    ASSIGN_OR_RETURN(const std::vector<Value> outputs, Run(inputs, session, scheduler));
    return SaveOutputs(model_.outputs(), outputs, output);
  }

 private:
  Session NewSession() const {
    Session session(model_, flags_.session);
    if (flags_.no_regions) Internals::ForbidRegions(session);
    return session;
  }

  const Flags& flags_;
  const Executable& model_;
  Session session_;
  std::vector<Value> first_state_;
};

absl::Status RunOnce(Job& job) {
  const Flags& flags = job.flags();
  const Executable& model = job.model();
  Session& session = job.session();
  std::vector<std::string> notes;
  ASSIGN_OR_RETURN(const Inputs inputs, job.Read(flags.inputs, notes));
  Report("note", notes);
  const auto run = [&] { return job.Run(inputs, session); };
  const auto run_again = [&] { return run().status(); };
  ASSIGN_OR_RETURN(const std::vector<Value> outputs, run());
  if (!flags.output.empty()) RETURN_IF_ERROR(SaveOutputs(model.outputs(), outputs, flags.output));

  if (!flags.save_state.empty()) RETURN_IF_ERROR(SaveState(model, session, flags.save_state));

  std::string report;
  if (!flags.expect.empty()) {
    RETURN_IF_ERROR(CompareOutputs(model.outputs(), outputs, flags.expect, flags.tolerance));
    if (!flags.json) report = "the outputs match\n";
  }
  if (flags.bench > 0) {
    ASSIGN_OR_RETURN(const std::string times, Benchmark(run_again, flags.bench, flags.json));
    report += times;
  }
  if (flags.profile || !flags.trace.empty()) {
    ASSIGN_OR_RETURN(const std::string profile, Profile(run_again, model, session, flags.trace));
    report += profile;
  }
  std::cout << (report.empty() && flags.output.empty() ? FormatOutputs(model.outputs(), outputs)
                                                       : report);
  return absl::OkStatus();
}

absl::StatusOr<Executable> LoadWithProgress(const Flags& flags) {
  if (!flags.native.empty()) return Executable::Load(flags.model, flags.native);
  Progress progress;
  progress.Show("compiling kernels");
  return Executable::Load(flags.model);
}

absl::Status Run(const Flags& flags) {
  if (flags.each.empty()) RETURN_IF_ERROR(CheckOutputPath(flags.output));
  ASSIGN_OR_RETURN(const Executable model, LoadWithProgress(flags));
  if (model.states().empty() && !(flags.load_state + flags.save_state).empty())
    return Invalid("the model has no state\n  hint: compile it with --state INPUT=OUTPUT");
  std::vector<std::string> notes;
  ASSIGN_OR_RETURN(std::vector<Value> state, flags.load_state.empty()
                                                 ? std::vector<Value>()
                                                 : ReadState(model, flags.load_state, notes));
  Report("note", notes);
  Job job(flags, model, std::move(state));
  std::signal(SIGINT, OnInterrupt);
  if (flags.each.empty()) return RunOnce(job);
  return RunFolder(flags.each, flags.output, {flags.together, flags.session.threads},
                   std::bind_front(&Job::RunFile, &job));
}

void AddStreamingFlags(CLI::App& app, Flags& flags) {
  const std::string group = "Streams and folders";
  CLI::Option* chunk =
      app.add_option(
             "--chunk", flags.chunking.input_and_size,
             "Feed an input in pieces of this size, carrying the state, and join the outputs")
          ->option_text("NAME=SIZE")
          ->group(group);
  app.add_option("--chunk-axis", flags.chunking.axis, "The axis to cut (default: the last)")
      ->needs(chunk)
      ->option_text("N")
      ->group(group);
  app.add_option("--overlap", flags.chunking.overlap,
                 "Start each chunk with this many earlier elements, or zeros")
      ->check(CLI::Range(0, INT32_MAX))
      ->needs(chunk)
      ->option_text("N")
      ->group(group);
  app.add_flag("--pad", flags.chunking.pad, "Fill a short last chunk with zeros")
      ->needs(chunk)
      ->group(group);
  app.add_option("--load-state", flags.load_state, "Start from a saved state")
      ->option_text("FILE")
      ->group(group);
  app.add_option("--save-state", flags.save_state, "Save the last state, as .npz")
      ->option_text("FILE")
      ->group(group);
  app.add_option("--each", flags.each, "Run each input file in a folder, into the folder --output")
      ->needs("--output")
      ->excludes("--save-state", "--expect", "--bench", "--profile", "--trace")
      ->option_text("FOLDER")
      ->group(group);
  app.add_option("--together", flags.together,
                 "Run this many of the files at once, which read the weights once between them")
      ->check(CLI::Range(1, kMostTogether))
      ->needs("--each")
      ->option_text("N")
      ->group(group);
}

}  // namespace
}  // namespace limber::cli

int main(int argc, char** argv) {
  limber::cli::Flags flags;
  CLI::App app("Runs a compiled model, and prints or saves its outputs.", "vmrun");
  app.footer(
      "Examples:\n  vmrun model.vmexe --input text=ids.npy\n  vmrun model.vmexe --input all.npz "
      "--input sr=16000 --output out.npz");
  const auto is_unsigned = [](const std::string& text) {
    return text.find_first_of("0123456789.") == 0 ? ""
                                                  : "must be a positive number, but is " + text;
  };
  const CLI::Validator seconds = CLI::Validator(is_unsigned, "") & CLI::Range(1e-9, 1e9, "");
  app.add_option("model", flags.model, "A file from vmcompile")->required()->option_text("FILE");
  app.add_option("--native", flags.native,
                 "Run this trusted code from vmcompile --native, and compile nothing")
      ->option_text("FILE");
  app.add_option("-i,--input", flags.inputs,
                 "NAME=FILE for an .npy, .npz or JSON file, NAME=LITERAL such as sr=16000,\nor "
                 "FILE.npz to bind each array by its name. May be repeated")
      ->allow_extra_args(false)
      ->option_text("SOURCE");
  app.add_option("-o,--output", flags.output, "Save the outputs as .npz, .npy or .json")
      ->option_text("FILE");
  app.add_option("--threads", flags.session.threads,
                 "Threads to use (default: all available cores)")
      ->check(CLI::Range(1, 1024))
      ->option_text("N");
  const auto read_seed = [&](const std::string& text) {
    if (!absl::SimpleAtoi(text, &flags.session.seed.emplace()))
      throw CLI::ValidationError("--seed", "must be a whole number from 0 to 2^64 - 1");
  };
  app.add_option_function<std::string>("--seed", read_seed,
                                       "Draw the same random values each time (default: new ones)")
      ->option_text("N");

  const std::string checks = "Checking";
  CLI::Option* expect =
      app.add_option("--expect", flags.expect, "Fail unless the outputs match these arrays")
          ->option_text("FILE")
          ->group(checks);
  app.add_option("--tolerance", flags.tolerance.relative,
                 "Relative error that --expect allows (default: 0.001)")
      ->check(CLI::NonNegativeNumber)
      ->needs(expect)
      ->option_text("X")
      ->group(checks);
  app.add_flag("--check-nan", flags.check_nan,
               "Fail at the first NaN, naming the node that made it")
      ->group(checks);

  const std::string limits = "Limits";
  app.add_option("--timeout", flags.timeout, "Stop a run after this long")
      ->check(seconds)
      ->option_text("SECONDS")
      ->group(limits);
  app.add_option("--memory-limit", flags.session.memory_limit,
                 "Working memory allowed, such as 512MB")
      ->transform(CLI::AsSizeValue(false))
      ->transform(CLI::Validator(is_unsigned, ""))
      ->option_text("SIZE")
      ->group(limits);
  app.add_option("--recursion-limit", flags.session.recursion_limit,
                 "Nested calls allowed (default: 10000000)")
      ->check(CLI::NonNegativeNumber)
      ->option_text("N")
      ->group(limits);

  const std::string timing = "Timing";
  CLI::Option* bench = app.add_option("--bench", flags.bench, "Time warm runs for this long")
                           ->check(seconds)
                           ->option_text("SECONDS")
                           ->group(timing);
  app.add_flag("--json", flags.json, "Report --bench as one JSON object")
      ->needs(bench)
      ->group(timing);
  app.add_flag("--profile", flags.profile, "Show the time by kernel and by source node")
      ->group(timing);
  app.add_option("--trace", flags.trace, "Also save one run as a trace for Perfetto")
      ->option_text("FILE")
      ->group(timing);
  app.add_flag("--no-regions", flags.no_regions,
               "Interpret loops, and launch each of their kernels apart")
      ->group(timing);
  limber::cli::AddStreamingFlags(app, flags);
  return limber::cli::RunTool(app, argc, argv, [&] { return limber::cli::Run(flags); });
}
