// Tensors and types, from ONNX's messages.

#ifndef LIMBER_COMPILER_ONNX_PROTO_TENSORS_H_
#define LIMBER_COMPILER_ONNX_PROTO_TENSORS_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/onnx/model.h"
#include "onnx.pb.h"

namespace limber::onnx {

bool IsFourBit(const ::onnx::TensorProto& proto);

class TensorReader {
 public:
  // `owner` keeps the messages alive. External data lies beside the model at `model_path`.
  TensorReader(std::shared_ptr<const void> owner, std::string model_path)
      : owner_(std::move(owner)), model_path_(std::move(model_path)) {}

  absl::StatusOr<TensorData> Read(const ::onnx::TensorProto& proto);
  absl::StatusOr<TensorData> Read(const ::onnx::SparseTensorProto& proto);
  // A tensor of int4 or uint4, as int8 or uint8.
  absl::StatusOr<TensorData> ReadFourBit(const ::onnx::TensorProto& proto);
  // The locations of the external data that has been read so far.
  std::vector<std::string> ExternalFiles() const;

 private:
  absl::StatusOr<Bytes> ReadData(const ::onnx::TensorProto& proto, DType dtype, size_t size);
  absl::StatusOr<Bytes> ReadExternal(const ::onnx::TensorProto& proto, size_t size);
  absl::StatusOr<Bytes> MapBesideModel(const std::string& location);

  std::shared_ptr<const void> owner_;
  std::string model_path_;
  std::map<std::string, Bytes> files_;
};

absl::StatusOr<ValueSpec> ReadType(const ::onnx::TypeProto& proto);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_PROTO_TENSORS_H_
