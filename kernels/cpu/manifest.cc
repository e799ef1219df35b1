#include "kernels/cpu/manifest.h"

#include <elf.h>

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "support/arithmetic.h"
#include "support/bytes.h"
#include "support/status.h"

namespace limber::kernels::cpu {
namespace {

constexpr absl::string_view kOwner("Limber\0", 8);  // Padded to whole words.
constexpr int64_t kWordBytes = 4;

absl::Status NotNativeCode() {
  return Invalid("is not native code from Limber\n  hint: make it with vmcompile --native");
}

// The text is lines, of which later releases may add more.
absl::StatusOr<Manifest> Parse(absl::string_view text) {
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  if (lines.size() < 4) return NotNativeCode();
  return Manifest{lines[0], lines[1], {lines[2], absl::StrSplit(lines[3], ' ', absl::SkipEmpty())}};
}

// Empty if none of the notes is Limber's.
absl::string_view FindText(absl::string_view notes) {
  const auto take = [&](int64_t bytes) {
    const absl::string_view part = notes.substr(0, RoundUp(bytes, kWordBytes));
    notes.remove_prefix(part.size());
    return part;
  };
  while (notes.size() >= sizeof(Elf64_Nhdr)) {
    const auto header = LoadUnaligned<Elf64_Nhdr>(take(sizeof(Elf64_Nhdr)).data());
    const absl::string_view owner = take(header.n_namesz);
    const absl::string_view text = take(header.n_descsz).substr(0, header.n_descsz);
    if (owner == kOwner) return text;
  }
  return {};
}

}  // namespace

const char* ThisRelease() { return LIMBER_VERSION "+" LIMBER_GENERATOR_HASH; }

std::string NoteOf(const Manifest& manifest) {
  const std::string text = absl::StrCat(manifest.release, "\n", manifest.executable, "\n",
                                        manifest.processor.architecture, "\n",
                                        absl::StrJoin(manifest.processor.features, " "));
  const Elf64_Nhdr header = {static_cast<Elf64_Word>(kOwner.find('\0') + 1),
                             static_cast<Elf64_Word>(text.size()), NT_VERSION};
  std::string note = absl::StrCat(
      absl::string_view(reinterpret_cast<const char*>(&header), sizeof header), kOwner, text);
  note.resize(RoundUp(std::ssize(note), kWordBytes));
  return note;
}

absl::StatusOr<Manifest> ReadManifest(absl::string_view library) {
  if (library.size() < sizeof(Elf64_Ehdr) || !absl::StartsWith(library, ELFMAG))
    return NotNativeCode();
  const auto header = LoadUnaligned<Elf64_Ehdr>(library.data());
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB)
    return NotNativeCode();
  const auto holds = [&](uint64_t offset, uint64_t bytes) {
    return offset <= library.size() && bytes <= library.size() - offset;
  };
  // The system's loader would map what is missing, and die on touching it.
  const auto cut_short = [] { return absl::DataLossError("is cut short or damaged"); };
  if (!holds(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr))) return cut_short();
  absl::string_view text;
  for (size_t s = 0; s < header.e_phnum; ++s) {
    const auto segment =
        LoadUnaligned<Elf64_Phdr>(library.data() + header.e_phoff + s * sizeof(Elf64_Phdr));
    if (!holds(segment.p_offset, segment.p_filesz)) return cut_short();
    if (segment.p_type == PT_NOTE && text.empty())
      text = FindText(library.substr(segment.p_offset, segment.p_filesz));
  }
  return Parse(text);
}

}  // namespace limber::kernels::cpu
