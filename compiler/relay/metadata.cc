#include "compiler/relay/metadata.h"

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::relay {
namespace {

using Json = nlohmann::json;

// In an attrs node every value is a string. It is the index of another node if the field is an
// object in TVM's C++ (an Array, Integer, Bool, String or Expr), which the file does not say.
// These fields are lists or objects in every class that has them, or else text that is no number.
constexpr absl::string_view kObjectFields =
    " axes batch_axis batch_dims begin block_shape channels crop_size crops data_layout dilation "
    "dilations end equation exclusive index_rank indices_or_sections inverse k kernel_layout "
    "kernel_size layout lhs_end method mode newshape offsets out_layout output_padding "
    "output_shape output_size pad_mode pad_width padding padding_mode paddings pool_size "
    "pooled_size ratios reduction repeats reps rhs_end roi seq_axis shape sizes slice_mode start "
    "step steps stop strides target_shape units variances window_shape ";

// These are objects in the classes listed, and plain numbers elsewhere.
constexpr std::pair<absl::string_view, absl::string_view> kObjectFieldsOfClasses[] = {
    {"axis",
     " ArgReduce Cumsum Gather Hardmax L2Normalize Reduce Repeat Reverse Scanop Scatter ScatterAdd "
     "ScatterElements Squeeze Stack Take Variance "},
    {"score_threshold", " GetValidCounts "},
    {"size", " Resize1D Resize2D Resize3D "},
};

bool IsObjectField(absl::string_view class_name, absl::string_view field) {
  const auto lists = [](absl::string_view words, absl::string_view word) {
    return absl::StrContains(words, absl::StrCat(" ", word, " "));
  };
  for (const auto& [name, classes] : kObjectFieldsOfClasses) {
    if (name == field) return lists(classes, class_name);
  }
  return lists(kObjectFields, field);
}

const Json& Nothing() {
  static const Json* const nothing = new Json();
  return *nothing;
}
const Json& Field(const Json& object, const char* name) {
  return object.is_object() && object.contains(name) ? object[name] : Nothing();
}
std::string TextOf(const Json& json) { return json.is_string() ? json.get<std::string>() : ""; }

// Indices are numbers in some places and strings in others.
const Json& Element(const Json& array, const Json& index) {
  size_t at = 0;
  if (index.is_number_unsigned()) at = index.get<size_t>();
  const bool is_index = index.is_number_unsigned() || absl::SimpleAtoi(TextOf(index), &at);
  return is_index && array.is_array() && at < array.size() ? array[at] : Nothing();
}

absl::StatusOr<ops::TensorData> DecodeArray(const std::string& base64) {
  constexpr uint64_t kMagic = 0xDD5E40F096B4A13F;
  constexpr size_t kShapeAt = 32;
  const auto record = std::make_shared<std::string>();
  if (!absl::Base64Unescape(base64, record.get()) || record->size() < kShapeAt + 8 ||
      LoadUnaligned<uint64_t>(record->data()) != kMagic) {
    return Invalid("is not an encoded array");
  }
  const char* bytes = record->data();
  const size_t rank = LoadUnaligned<uint32_t>(bytes + 24);
  const size_t data_at = kShapeAt + 8 * rank + 8;
  if (rank > kMaxRank || data_at > record->size()) return Invalid("has the rank ", rank);
  constexpr const char* kFamilies[] = {"int", "uint", "float", "?", "bfloat", "?", "bool"};
  const auto code = static_cast<uint8_t>(bytes[28]);
  const auto bits = static_cast<uint8_t>(bytes[29]);
  const std::optional<DType> dtype =
      bits == 1 || code == 6 ? DType::kBool
                             : DTypeNamed(absl::StrCat(code < 6 ? kFamilies[code] : "?", bits));
  if (!dtype || LoadUnaligned<uint16_t>(bytes + 30) != 1)
    return Invalid("has an element type that is not supported");
  ops::TensorData tensor = {*dtype, std::vector<int64_t>(rank),
                            Bytes(record, bytes + data_at, record->size() - data_at)};
  CopyBytes(tensor.shape.data(), bytes + kShapeAt, 8 * rank);
  if (CheckedProduct(tensor.shape, SizeOf(*dtype)) != std::ssize(tensor.data) ||
      std::ranges::any_of(tensor.shape, [](int64_t n) { return n > kMaxExtent; })) {
    return Invalid("has a shape that does not match its size");
  }
  return tensor;
}

void AppendText(const std::string& text, Attribute& attribute) {
  int64_t integer = 0;
  double real = 0;
  if (absl::SimpleAtoi(text, &integer)) {
    attribute.numbers.push_back(Scalar::FromInt(DType::kI64, integer));
  } else if (absl::SimpleAtod(text, &real)) {
    attribute.numbers.push_back(Scalar::FromDouble(DType::kF64, real));
  } else {
    attribute.text = text;
  }
}

void AppendNode(const Json& nodes, const Json& node, int depth, Attribute& attribute) {
  constexpr int kMaxDepth = 2;
  constexpr size_t kMaxNumbers = 8192;
  const std::string type = TextOf(Field(node, "type_key"));
  if (type == "IntImm" || type == "FloatImm") {
    AppendText(TextOf(Field(Field(node, "attrs"), "value")), attribute);
  } else if (type == "runtime.String" && !node.contains("repr_b64")) {
    attribute.text += TextOf(Field(node, "repr_str"));
  } else if (absl::StartsWith(type, "runtime.Box") && node.contains("repr_str")) {
    const std::string text = TextOf(Field(node, "repr_str"));
    AppendText(text == "true" ? "1" : text == "false" ? "0" : text, attribute);
  } else if (type == "Array" && depth < kMaxDepth &&
             attribute.numbers.size() + Field(node, "data").size() <= kMaxNumbers) {
    attribute.is_list = true;
    for (const Json& index : Field(node, "data")) {
      if (attribute.text.empty()) AppendNode(nodes, Element(nodes, index), depth + 1, attribute);
    }
  } else {
    attribute.text = absl::StrCat("a node of the type '", type, "'");
  }
}

absl::StatusOr<Attributes> DecodeAttributes(const Json& nodes, absl::string_view key,
                                            const Json& node) {
  if (TextOf(Field(node, "type_key")) != key) return Invalid("is not a node of that type");
  const absl::string_view class_name =
      absl::StripSuffix(absl::StripPrefix(key, "relay.attrs."), "Attrs");
  Attributes attributes;
  for (const auto& [name, value] : Field(node, "attrs").items()) {
    if (!value.is_string()) return Invalid("has a value for ", Quoted(name), " that is no string");
    size_t index = 0;
    if (!IsObjectField(class_name, name) || !absl::SimpleAtoi(TextOf(value), &index)) {
      AppendText(TextOf(value), attributes[name]);
    } else if (index != 0) {  // Node 0 is None.
      AppendNode(nodes, Element(nodes, value), 0, attributes[name]);
    }
  }
  // Defaults are listed too, so this is from before the flag, when the operand was always turned.
  if (class_name == "BatchMatmul" && !attributes.contains("transpose_b"))
    AppendText("1", attributes["transpose_b"]);
  return attributes;
}

}  // namespace

absl::StatusOr<Metadata> ReadMetadata(absl::string_view text) {
  const Json json = Json::parse(text.begin(), text.end(), nullptr, false);
  const Json& nodes = Field(json, "nodes");
  const Json& root = Element(nodes, Field(json, "root"));
  if (!root.is_object())
    return Invalid("expected the metadata as JSON with a root node; the file may be cut short");
  Metadata metadata;
  const Json& keys = Field(root, "keys");
  for (size_t k = 0; keys.is_array() && k < keys.size(); ++k) {
    const std::string key = TextOf(keys[k]);
    for (const Json& index : Field(Element(nodes, Element(Field(root, "data"), k)), "data")) {
      const Json& node = Element(nodes, index);
      if (absl::StartsWith(key, "relay.attrs.")) {
        std::vector<Attributes>& sets = metadata.attributes[key];
        absl::StatusOr<Attributes> attributes = DecodeAttributes(nodes, key, node);
        RETURN_IF_ERROR(Prefixed(absl::StrCat("meta[", Printable(key), "][", sets.size(), "] "),
                                 attributes.status()));
        sets.push_back(*std::move(attributes));
      }
      if (key != "relay.Constant") continue;
      absl::StatusOr<ops::TensorData> constant = DecodeArray(
          TextOf(Element(Field(json, "b64ndarrays"), Field(Field(node, "attrs"), "data"))));
      RETURN_IF_ERROR(
          Prefixed(absl::StrCat("meta[relay.Constant][", metadata.constants.size(), "] "),
                   constant.status()));
      metadata.constants.push_back(*std::move(constant));
    }
  }
  return metadata;
}

std::string MissingMetadata(const Program& program, const std::string& key, int64_t index) {
  const std::string reference = absl::StrCat("meta[", Printable(key), "][", index, "]");
  if (program.metadata)
    return reference + " is not among the constants and attributes of the #[metadata] section";
  return reference +
         " needs a #[metadata] section, which print(mod) leaves out; write the file with "
         "mod.astext(show_meta_data=True)";
}

}  // namespace limber::relay
