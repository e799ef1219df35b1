#include <zip.h>

#include <deque>
#include <memory>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "bindings/cli/array_files.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::cli {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

// The archive holds a reference of its own to the source.
Archive Open(const Source& source, int flags) {
  zip_t* archive = source ? zip_open_from_source(source.get(), flags, nullptr) : nullptr;
  if (archive != nullptr) zip_source_keep(source.get());
  return {archive, zip_discard};
}

// Grows with what is really there, since the size that an entry declares may be a lie.
template <typename Handle, typename Read>
std::optional<std::string> ReadAll(Handle* handle, Read read) {
  std::string content;
  char chunk[1 << 16];
  while (const zip_int64_t count = read(handle, chunk, sizeof chunk)) {
    if (count < 0) return std::nullopt;
    content.append(chunk, count);
  }
  return content;
}

// Unpacking the archive must not write outside its folder, whatever the model calls its outputs.
std::string EntryName(const std::string& name) {
  std::vector<std::string> parts = absl::StrSplit(Printable(name), '/');
  std::ranges::replace(parts, std::string(".."), std::string("__"));
  return absl::StrJoin(parts, "/") + ".npy";
}

}  // namespace

bool IsNpz(absl::string_view file) { return absl::StartsWith(file, "PK"); }

absl::StatusOr<NamedTensors> ParseNpz(absl::string_view file, OtherEntries* others) {
  const Source source(zip_source_buffer_create(file.data(), file.size(), 0, nullptr),
                      zip_source_free);
  const Archive archive = Open(source, ZIP_RDONLY);
  if (!archive) return Invalid("is an archive that is cut short or damaged");
  NamedTensors tensors;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* entry = zip_get_name(archive.get(), i, ZIP_FL_ENC_RAW);
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
        zip_fopen_index(archive.get(), i, 0), zip_fclose);
    const std::optional<std::string> content =
        member && entry ? ReadAll(member.get(), zip_fread) : std::nullopt;
    if (!content) return Invalid("is an archive with a damaged entry");
    if (absl::EndsWith(entry, "data.pkl"))
      return Invalid("is a PyTorch file\n  hint: save the tensors with numpy.savez");
    const std::string name(absl::StripSuffix(entry, ".npy"));
    absl::StatusOr<Tensor> tensor = ParseNpy(*content);
    if (tensor.ok()) {
      tensors.emplace_back(name, *std::move(tensor));
      continue;
    }
    absl::Status refusal =
        Prefixed(absl::StrCat("has an entry ", Quoted(name), " that "), tensor.status());
    if (others == nullptr) return refusal;
    others->emplace(name, std::move(refusal));
  }
  return tensors;
}

absl::StatusOr<std::string> FormatNpz(const NamedTensors& tensors) {
  // libzip writes nothing at all for an archive without entries.
  if (tensors.empty()) return std::string("PK\x05\x06") + std::string(18, '\0');
  absl::Status failed = absl::InternalError("cannot build the archive");
  const Source buffer(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  Archive archive = Open(buffer, ZIP_TRUNCATE);
  if (!archive) return failed;
  std::deque<std::string> contents;  // They are read when the archive is closed.
  for (const auto& [name, tensor] : tensors) {
    const std::string& content = contents.emplace_back(FormatNpy(tensor));
    Source entry(zip_source_buffer(archive.get(), content.data(), content.size(), 0),
                 zip_source_free);
    const zip_int64_t index = entry ? zip_file_add(archive.get(), EntryName(name).c_str(),
                                                   entry.get(), ZIP_FL_OVERWRITE | ZIP_FL_ENC_UTF_8)
                                    : -1;
    if (index < 0) return failed;
    std::ignore = entry.release();
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
  }
  if (zip_close(archive.get()) != 0) return failed;
  std::ignore = archive.release();
  if (zip_source_open(buffer.get()) != 0) return failed;
  std::optional<std::string> bytes = ReadAll(buffer.get(), zip_source_read);
  zip_source_close(buffer.get());
  if (!bytes) return failed;
  return *std::move(bytes);
}

}  // namespace limber::cli
