#include "vm/format/file.h"

#include <cstddef>
#include <cstring>

#include "absl/strings/match.h"
#include "support/arithmetic.h"
#include "support/file_kind.h"
#include "support/files.h"
#include "support/status.h"
#include "support/text.h"
#include "vm/format/description.h"

namespace limber::vm {
namespace {

constexpr size_t kAlignment = 64;

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t reserved;
  uint64_t checksum;  // Of all that follows this field.
  uint64_t file_bytes;
  uint64_t description_bytes;
};
constexpr size_t kChecksummedFrom = offsetof(Header, file_bytes);

size_t Padding(size_t offset) { return -offset % kAlignment; }

// A file as the pieces that it is written from, so that the weights are never copied.
class Image {
 public:
  Image(std::string description, absl::Span<const Bytes> constants)
      : description_(std::move(description)) {
    header_.version = kFormatVersion;
    header_.description_bytes = description_.size();
    kExecutableMagic.copy(header_.magic, sizeof header_.magic);
    Add({reinterpret_cast<const char*>(&header_), sizeof header_});
    Add(description_);
    for (const Bytes& constant : constants) {
      static constexpr char kZeros[kAlignment] = {};
      Add({kZeros, Padding(header_.file_bytes)});
      Add(constant.view());
    }
    std::vector<absl::string_view> checksummed = pieces_;
    checksummed[0].remove_prefix(kChecksummedFrom);
    header_.checksum = StableHashOfPieces(checksummed);
  }
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;

  const std::vector<absl::string_view>& pieces() const { return pieces_; }
  size_t size() const { return header_.file_bytes; }

 private:
  void Add(absl::string_view piece) {
    pieces_.push_back(piece);
    header_.file_bytes += piece.size();
  }

  Header header_ = {};
  std::string description_;
  std::vector<absl::string_view> pieces_;
};

absl::Status NotAnExecutable(absl::string_view content) {
  if (const std::string kind = DescribeMistakenFile(content); !kind.empty()) return Invalid(kind);
  // An ONNX file starts with field 1, its IR version.
  if (content.size() > 1 && content[0] == '\x08' && content[1] > 0 && content[1] < 32) {
    return Invalid(
        "looks like an ONNX model, not a Limber executable\n  hint: compile it with vmcompile");
  }
  return Invalid("is not a Limber executable");
}

absl::StatusOr<Header> ParseHeader(absl::string_view file) {
  if (!absl::StartsWith(file, kExecutableMagic)) return NotAnExecutable(file);
  if (file.size() < sizeof(Header)) return absl::DataLossError("is cut short within its header");
  const auto header = LoadUnaligned<Header>(file.data());
  if (header.version > kFormatVersion) {
    return Unsupported("has format version ", header.version, ", but this Limber reads only up to ",
                       kFormatVersion,
                       "\n  hint: use a newer Limber, or compile the model again with this one");
  }
  if (header.file_bytes > file.size()) {
    return absl::DataLossError(absl::StrCat("is cut short or damaged: it has ", file.size(),
                                            " of its ", header.file_bytes, " bytes"));
  }
  if (header.version == 0 || header.reserved != 0 || header.file_bytes != file.size() ||
      header.checksum != StableHash(file.substr(kChecksummedFrom))) {
    return absl::DataLossError("is damaged: its checksum does not match");
  }
  return header;
}

}  // namespace

absl::Status SaveProgram(const Program& program, const std::string& path) {
  return WriteFileAtomically(path, Image(WriteDescription(program), program.constants).pieces());
}

Bytes SerializeProgram(const Program& program) {
  return AssembleFile(WriteDescription(program), program.constants);
}

Bytes AssembleFile(std::string description, absl::Span<const Bytes> constants) {
  const Image image(std::move(description), constants);
  char* next = nullptr;
  Bytes file = Bytes::Allocate(image.size(), &next);
  for (const absl::string_view piece : image.pieces()) {
    CopyBytes(next, piece.data(), piece.size());
    next += piece.size();
  }
  return file;
}

absl::StatusOr<Program> ParseProgram(const Bytes& file) {
  ASSIGN_OR_RETURN(const Header header, ParseHeader(file.view()));
  const absl::string_view bytes = file.view().substr(sizeof header, header.description_bytes);
  ASSIGN_OR_RETURN(Description description,
                   header.version == 1 ? ReadDescriptionOfVersion1(bytes) : ReadDescription(bytes));
  Program program = std::move(description.program);
  size_t offset = sizeof header + bytes.size();
  for (const uint64_t size : description.constant_bytes) {
    offset += Padding(offset);
    if (offset > file.size() || size > file.size() - offset)
      return Invalid("is malformed: a constant lies outside it");
    program.constants.push_back(file.Slice(offset, size));
    offset += size;
  }
  RETURN_IF_ERROR(Prefixed("is malformed: ", Verify(program)));
  return program;
}

absl::StatusOr<Program> ReadProgram(const std::string& path) {
  ASSIGN_OR_RETURN(const Bytes file, MapFile(path));
  absl::StatusOr<Program> program = ParseProgram(file);
  RETURN_IF_ERROR(Prefixed(Quoted(path) + " ", program.status()));
  return program;
}

void RepairChecksum(std::string& file) {
  if (file.size() < sizeof(Header)) return;
  auto header = LoadUnaligned<Header>(file.data());
  header.file_bytes = file.size();
  std::memcpy(file.data(), &header, sizeof header);
  header.checksum = StableHash(absl::string_view(file).substr(kChecksummedFrom));
  std::memcpy(file.data(), &header, sizeof header);
}

}  // namespace limber::vm
