#ifndef LIMBER_VM_FORMAT_METADATA_H_
#define LIMBER_VM_FORMAT_METADATA_H_

#include "support/tables.h"
#include "vm/metadata.h"

namespace limber::schema {
struct Metadata;
}  // namespace limber::schema

namespace limber::vm {

flatbuffers::Offset<schema::Metadata> WriteMetadata(TableWriter& out, const Metadata& metadata);
Metadata ReadMetadata(TableReader& in, const schema::Metadata& table);

}  // namespace limber::vm

#endif  // LIMBER_VM_FORMAT_METADATA_H_
