#include "compiler/ops/recurrent.h"

#include "absl/strings/ascii.h"
#include "compiler/onnx/op_table.h"
#include "compiler/ops/activation.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/shape.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

using ops::UnaryFunction;

enum Input : uint8_t {
  kX,
  kW,
  kR,
  kBias,
  kLengths,
  kFirstState,
  kPeepholes = 7,
  kWScale,
  kWZero,
  kRScale,
  kRZero
};

struct ActivationRow {
  const char* name;
  int num_parameters;
  double alpha, beta;  // Their defaults.
  Tensor (*apply)(Tensor x, double alpha, double beta);
};

constexpr ActivationRow kActivations[] = {
    {"sigmoid", 0, 0, 0, [](Tensor x, double, double) { return Sigmoid(x); }},
    {"tanh", 0, 0, 0, [](Tensor x, double, double) { return Tanh(x); }},
    {"relu", 0, 0, 0, [](Tensor x, double, double) { return Relu(x); }},
    {"softsign", 0, 0, 0, [](Tensor x, double, double) { return Softsign(x); }},
    {"softplus", 0, 0, 0, [](Tensor x, double, double) { return Softplus(x); }},
    {"elu", 1, 1, 0, [](Tensor x, double a, double) { return Elu(x, a); }},
    {"leakyrelu", 1, 0.01, 0, [](Tensor x, double a, double) { return LeakyRelu(x, a); }},
    {"thresholdedrelu", 1, 1, 0, [](Tensor x, double a, double) { return Where(x >= a, x, 0); }},
    {"affine", 2, 1, 0, [](Tensor x, double a, double b) { return a * x + b; }},
    {"scaledtanh", 2, 1, 1, [](Tensor x, double a, double b) { return a * Tanh(b * x); }},
    {"hardsigmoid", 2, 0.2, 0.5, ops::HardSigmoid},
};

// What the three kinds of layer share: their inputs, directions and layouts.
class Layer {
 public:
  Layer(Node& n, int num_gates, int num_states)
      : n_(n), num_gates_(num_gates), num_states_(num_states) {}

  const Dim& hidden() const { return hidden_; }

  absl::Status Read(const std::vector<std::string>& default_activations,
                    bool is_quantized = false) {
    ASSIGN_OR_RETURN(direction_, n_.Choice("direction", {"forward", "reverse", "bidirectional"}));
    ASSIGN_OR_RETURN(x_, n_.InputOfRank(kX, 3, 3));
    ASSIGN_OR_RETURN(w_, n_.InputOfRank(kW, 3, 3));
    ASSIGN_OR_RETURN(r_, n_.InputOfRank(kR, 3, 3));
    n_.Ignore({"output_sequence"});  // It only allowed the first output to be left out.
    is_quantized_ = is_quantized;
    if (is_quantized) std::tie(w_, r_) = std::pair(Transposed(w_), Transposed(r_));
    x_ = Swap(x_);
    hidden_ =
        n_.Find("hidden_size") ? AsExtent(n_.composer(), n_.Int("hidden_size", 0)) : r_.dim(2);
    w_ = Conform(w_, {num_directions(), num_gates_ * hidden_, w_.dim(2)}, "its input weights");
    r_ = Conform(r_, {num_directions(), num_gates_ * hidden_, hidden_}, "its recurrent weights");
    if (n_.HasInput(kBias))
      bias_ = Conform(n_[kBias], {num_directions(), 2 * num_gates_ * hidden_}, "its bias");
    return ReadActivations(default_activations);
  }

  int num_directions() const { return direction_ == 2 ? 2 : 1; }

  // Clipping applies to what goes into a gate, and not to the cell state on its way out.
  UnaryFunction Activation(int direction, int index, bool clips = true) const {
    UnaryFunction activation =
        activations_[direction * activations_.size() / num_directions() + index];
    const double bound = n_.Float("clip", 0);
    if (!clips || !n_.Find("clip")) return activation;
    return [=](Tensor x) { return activation(Clip(x, -bound, bound)); };
  }

  // Where both biases are simply added, they go with the input, whose projection is batched.
  ops::CellWeights Weights(int direction, bool can_merge_biases, int state_gates) const {
    const Tensor input_bias = BiasOf(direction, 0, num_gates_);
    if (!can_merge_biases || !bias_)
      return {Projection(kW, direction, 0, num_gates_, input_bias),
              StateProjection(direction, 0, state_gates)};
    return {Projection(kW, direction, 0, num_gates_,
                       input_bias + BiasOf(direction, num_gates_, num_gates_)),
            Projection(kR, direction, 0, state_gates, {})};
  }

  UnaryFunction Projection(Input which, int direction, int first_gate, int gates,
                           Tensor bias) const {
    const Tensor weights = Narrow(SelectAt(which == kW ? w_ : r_, 0, direction), 0,
                                  first_gate * hidden_, gates * hidden_);
    if (!is_quantized_) return [=](Tensor x) { return Dense(x, weights, bias); };
    const auto parameter = [&](int input) { return SelectAt(n_[input], 0, direction); };
    const ops::Quantized quantized = {Transposed(weights),
                                      parameter(which == kW ? kWScale : kRScale),
                                      parameter(which == kW ? kWZero : kRZero)};
    return [=](Tensor x) {
      const Tensor product = DynamicMatMul(x, {1}, quantized);
      return bias ? product + bias : product;
    };
  }

  absl::Status Run(absl::FunctionRef<ops::Cell(int direction)> make_cell) {
    const Dims state_dims = {num_directions(), x_.dim(1), hidden_};
    std::vector<Tensors> outputs(1 + num_states_);
    for (int d = 0; d < num_directions() && !n_.composer().failed(); ++d) {
      Tensors states;
      for (int s = kFirstState; s < kFirstState + num_states_; ++s) {
        const Tensor given = n_.HasInput(s) && n_[s].rank() == 3 ? Swap(n_[s]) : n_[s];
        states.push_back(SelectAt(given ? Conform(given, state_dims, "its initial state")
                                        : Full(n_.composer(), x_.dtype(), state_dims, 0),
                                  0, d));
      }
      const ops::LayerResult result =
          RunLayer(make_cell(d), x_, states, n_[kLengths], direction_ == 1 || d == 1);
      outputs[0].push_back(result.outputs);
      for (int s = 0; s < num_states_; ++s) outputs[1 + s].push_back(result.states[s]);
    }
    if (n_.composer().failed()) return absl::OkStatus();
    // The directions are joined next to the hidden axis, which is where exporters move them.
    const Tensor y = Stack(outputs[0], 2);
    Tensors results = {n_.Int("layout", 0) ? Swap(y) : MoveAxis(y, 2, 1)};
    for (int s = 0; s < num_states_; ++s) results.push_back(Swap(Stack(outputs[1 + s], 0)));
    return n_.Give(results);
  }

 private:
  Tensor Swap(Tensor x) const { return n_.Int("layout", 0) ? MoveAxis(x, 0, 1) : x; }

  Tensor BiasOf(int direction, int first_gate, int gates) const {
    return bias_ ? Narrow(SelectAt(bias_, 0, direction), 0, first_gate * hidden_, gates * hidden_)
                 : Tensor();
  }

  UnaryFunction StateProjection(int direction, int first_gate, int gates) const {
    return Projection(kR, direction, first_gate, gates,
                      BiasOf(direction, num_gates_ + first_gate, gates));
  }

  // The alphas and betas are handed out in order, to the functions that take them.
  absl::Status ReadActivations(const std::vector<std::string>& defaults) {
    const size_t needed = defaults.size() * num_directions();
    const Attribute* given = n_.Find("activations");
    if (given && given->strings.size() < needed)
      return Invalid("needs ", needed, " activations, but has ", given->strings.size());
    size_t used[2] = {};
    const auto next = [&](int which, bool takes, double fallback) -> double {
      const Attribute* values = n_.Find(which == 0 ? "activation_alpha" : "activation_beta");
      return takes && values && used[which] < values->floats.size() ? values->floats[used[which]++]
                                                                    : fallback;
    };
    for (size_t i = 0; i < needed; ++i) {
      const std::string name = given ? given->strings[i] : defaults[i % defaults.size()];
      const ActivationRow* row =
          std::ranges::find(kActivations, absl::AsciiStrToLower(name), &ActivationRow::name);
      if (row == std::end(kActivations))
        return Invalid("has the unknown activation ", Quoted(name));
      activations_.emplace_back([row, alpha = next(0, row->num_parameters > 0, row->alpha),
                                 beta = next(1, row->num_parameters > 1, row->beta)](Tensor x) {
        return row->apply(x, alpha, beta);
      });
    }
    return absl::OkStatus();
  }

  Node& n_;
  int num_gates_;
  int num_states_;
  int direction_ = 0;
  bool is_quantized_ = false;
  Tensor x_, w_, r_, bias_;
  Dim hidden_;
  std::vector<UnaryFunction> activations_;
};

absl::Status RNN(Node& n) {
  Layer layer(n, 1, 1);
  RETURN_IF_ERROR(layer.Read({"Tanh"}));
  return layer.Run(
      [&](int d) { return SimpleCell(layer.Weights(d, true, 1), layer.Activation(d, 0)); });
}

absl::Status GRU(Node& n) {
  Layer layer(n, 3, 1);
  RETURN_IF_ERROR(layer.Read({"Sigmoid", "Tanh"}));
  const bool resets_last = n.Int("linear_before_reset", 0) != 0;
  return layer.Run([&](int d) {
    return GruCell(layer.Weights(d, !resets_last, resets_last ? 3 : 2),
                   {layer.Activation(d, 0), layer.Activation(d, 1),
                    resets_last ? nullptr : layer.Projection(kR, d, 2, 1, {})});
  });
}

template <bool kIsQuantized>
absl::Status LSTM(Node& n) {
  Layer layer(n, 4, 2);
  RETURN_IF_ERROR(layer.Read({"Sigmoid", "Tanh", "Tanh"}, kIsQuantized));
  for (int i = kWScale; kIsQuantized && i <= kRZero; ++i) {
    ASSIGN_OR_RETURN(const Tensor parameter, n.InputOfRank(i, 1, 2));
    RequireEqual(n.composer(), parameter.dim(0), layer.num_directions(),
                 "its scales and its directions");
  }
  const Tensor peepholes =
      n.HasInput(kPeepholes)
          ? Conform(n[kPeepholes], {layer.num_directions(), 3 * layer.hidden()}, "its peepholes")
          : Tensor();
  return layer.Run([&](int d) {
    return LstmCell(
        layer.Weights(d, true, 4),
        {layer.Activation(d, 0), layer.Activation(d, 1), layer.Activation(d, 2, false),
         peepholes ? SelectAt(peepholes, 0, d) : Tensor(), n.Int("input_forget", 0) != 0});
  });
}

constexpr OpRow kRows[] = {
    {"GRU", GRU, 3},
    {"LSTM", LSTM<false>, 3},
    {"RNN", RNN, 3},
    {"com.microsoft::DynamicQuantizeLSTM", LSTM<true>, 3},
};

}  // namespace

OpFamily RecurrentOps() { return {"Recurrent layers", kRows}; }

}  // namespace limber::onnx
