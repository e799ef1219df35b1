#include "kernels/kernel_table.h"

#include "support/status.h"

namespace limber::kernels {
namespace {

template <typename Enum>
flatbuffers::Optional<uint8_t> NumberOf(const std::optional<Enum>& item) {
  return item ? flatbuffers::Optional<uint8_t>(static_cast<uint8_t>(*item)) : flatbuffers::nullopt;
}

template <typename Enum>
std::optional<Enum> Numbered(const flatbuffers::Optional<uint8_t>& number) {
  return number ? std::optional(static_cast<Enum>(*number)) : std::nullopt;
}

// Lends a size to a table as it is made. A zero is left out.
class SizeField {
 public:
  explicit SizeField(const Size& size)
      : size_(size.value, size.is_parameter), is_zero_(size.Is(0)) {}
  const schema::Size* get() const { return is_zero_ ? nullptr : &size_; }

 private:
  schema::Size size_;
  bool is_zero_;
};

class Writer {
 public:
  explicit Writer(TableWriter& out) : out_(out) {}

  flatbuffers::Offset<schema::Kernel> Write(const Kernel& kernel) {
    const auto buffers =
        WriteEach(out_, kernel.buffers, [](DType type) { return static_cast<uint8_t>(type); });
    const auto extents = Write(kernel.extents);
    const auto nodes = WriteAll(kernel.nodes);
    const auto stores = WriteAll(kernel.stores);
    const auto products = WriteAll(kernel.products);
    const auto mixing = kernel.mixing ? Write(*kernel.mixing) : 0;
    return schema::CreateKernel(out_, buffers, kernel.num_outputs, kernel.num_parameters,
                                NumberOf(kernel.routine), extents, kernel.rank, nodes, stores,
                                products, mixing);
  }

 private:
  flatbuffers::Offset<flatbuffers::Vector<const schema::Size*>> Write(
      const std::vector<Size>& sizes) {
    return WriteEach(out_, sizes,
                     [](const Size& size) { return schema::Size(size.value, size.is_parameter); });
  }

  flatbuffers::Offset<schema::Subscript> Write(const Subscript& subscript) {
    return schema::CreateSubscript(out_, subscript.coordinate, SizeField(subscript.extent).get(),
                                   SizeField(subscript.stride).get());
  }

  flatbuffers::Offset<schema::Access> Write(const Access& access) {
    return schema::CreateAccess(out_, access.buffer, SizeField(access.offset).get(),
                                WriteAll(access.subscripts));
  }

  flatbuffers::Offset<schema::Node> Write(const Node& node) {
    const auto operands = WriteNumbers(out_, node.operands);
    const auto variables = WriteNumbers(out_, node.variables);
    return schema::CreateNode(out_, static_cast<uint8_t>(node.kind),
                              static_cast<uint8_t>(node.type), node.value,
                              static_cast<uint8_t>(node.fn), operands, variables,
                              node.kind == NodeKind::kLoad ? Write(node.access) : 0);
  }

  flatbuffers::Offset<schema::Store> Write(const Store& store) {
    return schema::CreateStore(out_, Write(store.access), store.value, NumberOf(store.combine));
  }

  flatbuffers::Offset<schema::Matrix> Write(const Matrix& matrix) {
    return schema::CreateMatrix(out_, matrix.buffer, SizeField(matrix.offset).get(),
                                Write(matrix.row_strides));
  }

  flatbuffers::Offset<schema::Product> Write(const Product& product) {
    const auto lhs = Write(product.lhs);
    const auto rhs = Write(product.rhs);
    return schema::CreateProduct(
        out_, SizeField(product.depth).get(), lhs, rhs, static_cast<uint8_t>(product.layout),
        SizeField(product.depth_stride).get(), SizeField(product.column_stride).get(),
        product.skips_zeros, product.has_small_pairs, product.block);
  }

  flatbuffers::Offset<schema::Mixing> Write(const Mixing& mixing) {
    const auto values = Write(mixing.values);
    const auto out = Write(mixing.out);
    return schema::CreateMixing(out_, mixing.scores, SizeField(mixing.width).get(), values,
                                SizeField(mixing.value_stride).get(), out, mixing.zeroes_nan);
  }

  template <typename T>
  auto WriteAll(const std::vector<T>& items)
      -> flatbuffers::Offset<flatbuffers::Vector<decltype(Write(items[0]))>> {
    return WriteEach(out_, items, [&](const T& item) { return Write(item); });
  }

  TableWriter& out_;
};

class Reader {
 public:
  explicit Reader(TableReader& in) : in_(in) {}

  Kernel Read(const schema::Kernel* kernel) {
    return {.buffers =
                in_.Each(kernel->buffers(), [](uint8_t type) { return static_cast<DType>(type); }),
            .num_outputs = kernel->num_outputs(),
            .num_parameters = kernel->num_parameters(),
            .routine = Numbered<Routine>(kernel->routine()),
            .extents = ReadAll<Size>(kernel->extents()),
            .rank = kernel->rank(),
            .nodes = ReadAll<Node>(kernel->nodes()),
            .stores = ReadAll<Store>(kernel->stores()),
            .products = ReadAll<Product>(kernel->products()),
            .mixing = kernel->mixing() ? std::optional(Read(kernel->mixing())) : std::nullopt};
  }

 private:
  static Size Read(const schema::Size* size) {
    return size ? Size{size->value(), size->is_parameter()} : Size();
  }

  static Subscript Read(const schema::Subscript* subscript) {
    return {subscript->coordinate(), Read(subscript->extent()), Read(subscript->stride())};
  }

  Access Read(const schema::Access* access) {
    return {access->buffer(), Read(access->offset()), ReadAll<Subscript>(access->subscripts())};
  }

  Node Read(const schema::Node* table) {
    Node node = {.kind = static_cast<NodeKind>(table->kind()),
                 .type = static_cast<DType>(table->type())};
    if (node.kind == NodeKind::kLoad) {
      node.access = table->access() ? Read(table->access()) : Access{.buffer = -1};
    } else if (node.kind == NodeKind::kApply || node.kind == NodeKind::kReduce) {
      node.fn = static_cast<ScalarFn>(table->function());
      node.operands = in_.Numbers(table->operands());
      node.variables = in_.Numbers(table->variables());
    } else {
      node.value = table->value();
    }
    return node;
  }

  Store Read(const schema::Store* store) {
    return {Read(store->access()), store->value(), Numbered<ScalarFn>(store->combine())};
  }

  Matrix Read(const schema::Matrix* matrix) {
    return {matrix->buffer(), Read(matrix->offset()), ReadAll<Size>(matrix->row_strides())};
  }

  Product Read(const schema::Product* product) {
    return {.depth = Read(product->depth()),
            .lhs = Read(product->lhs()),
            .rhs = Read(product->rhs()),
            .layout = static_cast<Layout>(product->layout()),
            .depth_stride = Read(product->depth_stride()),
            .column_stride = Read(product->column_stride()),
            .skips_zeros = product->skips_zeros(),
            .has_small_pairs = product->has_small_pairs(),
            .block = product->block()};
  }

  Mixing Read(const schema::Mixing* mixing) {
    return {mixing->scores(),       Read(mixing->width()),
            Read(mixing->values()), Read(mixing->value_stride()),
            Read(mixing->out()),    mixing->zeroes_nan()};
  }

  template <typename T, typename Item>
  std::vector<T> ReadAll(const flatbuffers::Vector<Item>* items) {
    return in_.Each(items, [&](const auto* item) -> T { return this->Read(item); });
  }

  TableReader& in_;
};

}  // namespace

flatbuffers::Offset<schema::Kernel> WriteKernel(TableWriter& writer, const Kernel& kernel) {
  return Writer(writer).Write(kernel);
}

Kernel ReadKernel(TableReader& reader, const schema::Kernel& table) {
  return Reader(reader).Read(&table);
}

std::string Encode(const Kernel& kernel) {
  TableWriter writer;
  writer.Finish(WriteKernel(writer, kernel));
  return {reinterpret_cast<const char*>(writer.GetBufferPointer()), writer.GetSize()};
}

absl::StatusOr<Kernel> DecodeKernel(absl::string_view bytes) {
  const Bytes aligned = Bytes::CopyOf(bytes);
  TableReader reader(aligned.view());
  const auto* table = reader.Root<schema::Kernel>();
  if (table == nullptr) return Invalid("the bytes are no kernel description");
  Kernel kernel = ReadKernel(reader, *table);
  RETURN_IF_ERROR(Verify(kernel));
  return kernel;
}

}  // namespace limber::kernels
