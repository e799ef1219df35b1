#include "kernels/cpu/native_backend.h"

#include <dlfcn.h>

#include <algorithm>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/cpu/helpers.h"
#include "kernels/cpu/manifest.h"
#include "support/files.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::kernels::cpu {
namespace {

template <typename... Parts>
absl::Status Unfit(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

absl::Status CheckProcessor(const Processor& wanted) {
  constexpr char kHint[] = "\n  hint: choose the CPU with vmcompile --cpu";
  const Processor& host = HostProcessor();
  if (wanted.architecture != host.architecture) {
    return Unfit("was made for another CPU: it is for ", Printable(wanted.architecture),
                 ", and this one is ", host.architecture, kHint);
  }
  std::vector<std::string> missing;
  std::ranges::set_difference(wanted.features, host.features, std::back_inserter(missing));
  if (missing.empty()) return absl::OkStatus();
  return Unfit("was made for another CPU: this one lacks ", Printable(absl::StrJoin(missing, ", ")),
               kHint);
}

// The system's loader replaces these words, and would run another file than the one checked.
absl::Status CheckPathIsLiteral(absl::string_view path) {
  for (const char* word : {"$ORIGIN", "${ORIGIN}", "$LIB", "${LIB}", "$PLATFORM", "${PLATFORM}"}) {
    if (absl::StrContains(path, word))
      return Invalid("cannot be loaded from a path with ", word, " in it");
  }
  return absl::OkStatus();
}

class Library : public Code {
 public:
  static absl::StatusOr<std::shared_ptr<Library>> Open(const std::string& path,
                                                       const Manifest& manifest) {
    RETURN_IF_ERROR(CheckPathIsLiteral(path));
    // The loader searches for a name without a slash. For one that it has open, it gives the same
    // library again, though the file may have been replaced. Another spelling gets past both.
    constexpr int kMaxVersionsOpen = 256;
    const std::string note = NoteOf(manifest);
    std::string name = path;
    for (int version = 0; version < kMaxVersionsOpen; ++version) {
      name.insert(0, absl::StartsWith(name, "/") ? "/." : "./");
      void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle == nullptr) return Invalid("cannot be loaded: ", Printable(dlerror()));
      auto library = std::make_shared<Library>(handle);
      ASSIGN_OR_RETURN(const void* loaded_note, library->Find(kNoteName));
      if (!StartsWith(static_cast<const char*>(loaded_note), note)) continue;
      RETURN_IF_ERROR(library->OfferHelpers());
      return library;
    }
    return Unfit("was overwritten while it was loaded");
  }

  explicit Library(void* handle) : handle_(handle, dlclose) {}

  absl::StatusOr<void*> Find(const std::string& symbol) override {
    void* address = dlsym(handle_.get(), symbol.c_str());
    if (address == nullptr) return absl::DataLossError("is damaged: it lacks " + Quoted(symbol));
    return address;
  }

 private:
  // It reads no further than the first difference, and a note begins with its size.
  static bool StartsWith(const char* memory, const std::string& note) {
    return std::ranges::all_of(note, [&](char byte) { return *memory++ == byte; });
  }

  // Another executable may be running this very code, so what is in place is not written again.
  absl::Status OfferHelpers() {
    ASSIGN_OR_RETURN(void* table, Find(kHelpersName));
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    auto* slot = static_cast<void**>(table);
    for (const Helper& helper : Helpers()) {
      if (*slot != helper.address) *slot = helper.address;
      ++slot;
    }
    return absl::OkStatus();
  }

  std::unique_ptr<void, int (*)(void*)> handle_;
};

}  // namespace

absl::StatusOr<LoadedKernels> NativeBackend::Load(KernelList kernels, RegionList regions) const {
  ASSIGN_OR_RETURN(const Bytes file, MapFile(options_.library));
  absl::StatusOr<LoadedKernels> loaded = LoadFrom(file.view(), kernels, regions);
  RETURN_IF_ERROR(Prefixed(Quoted(options_.library) + " ", loaded.status()));
  return loaded;
}

absl::StatusOr<LoadedKernels> NativeBackend::LoadFrom(absl::string_view file, KernelList kernels,
                                                      RegionList regions) const {
  constexpr char kHint[] = "\n  hint: make it again with vmcompile --native";
  ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(file));
  if (manifest.release != ThisRelease()) {
    return Unfit("was made for another release of Limber: it is for ", Printable(manifest.release),
                 ", and this one is ", ThisRelease(), kHint);
  }
  RETURN_IF_ERROR(CheckProcessor(manifest.processor));
  if (manifest.executable != options_.fingerprint)
    return Unfit("was made for another executable file than ", Quoted(options_.executable), kHint);
  ASSIGN_OR_RETURN(std::shared_ptr<Library> library, Library::Open(options_.library, manifest));
  const Target target = TargetOf(manifest.processor);
  return Bind(Listing(kernels, regions, target, Listing::Naming::kByPosition), std::move(library),
              options_.load_faster);
}

}  // namespace limber::kernels::cpu
