// A signature as the table of signature.fbs, and back.

#ifndef LIMBER_VM_FORMAT_SIGNATURE_H_
#define LIMBER_VM_FORMAT_SIGNATURE_H_

#include "ir/core/signature.h"
#include "support/tables.h"
#include "vm/format/signature_generated.h"

namespace limber::vm {

flatbuffers::Offset<schema::Signature> WriteSignature(TableWriter& out, const Signature& signature);

// The result has yet to be verified.
Signature ReadSignature(TableReader& in, const schema::Signature& table);

}  // namespace limber::vm

#endif  // LIMBER_VM_FORMAT_SIGNATURE_H_
