#include "compiler/ops/block_formats.h"

#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"

namespace limber::ops {
namespace {

// These functions take and give tensors of [blocks, some values of each], and every integer an
// int32.

Tensor ShiftLeft(Tensor x, const Argument& bits) { return Apply(ScalarFn::kShiftLeft, {x, bits}); }
Tensor ShiftRight(Tensor x, const Argument& bits) {
  return Apply(ScalarFn::kShiftRight, {x, bits});
}
Tensor Reinterpret(Tensor x, DType type) {
  return x.With(x.composer().Map(ScalarFn::kBitcast, {x.value()}, type));
}

Tensor Unsigned(Tensor blocks, int offset, int count) {
  return Cast(Narrow(blocks, 1, offset, count), DType::kI32);
}
Tensor Signed(Tensor blocks, int offset, int count) {
  return Cast(Cast(Narrow(blocks, 1, offset, count), DType::kI8), DType::kI32);
}
Tensor LittleEndian(Tensor blocks, int offset, int bytes) {
  const Tensor low = Unsigned(blocks, offset, 1);
  return bytes == 1 ? low : low | ShiftLeft(LittleEndian(blocks, offset + 1, bytes - 1), 8);
}
Tensor Half(Tensor blocks, int offset) {
  return Widen(Reinterpret(Cast(LittleEndian(blocks, offset, 2), DType::kU16), DType::kF16));
}

// Fields of `bits` bits. Each run of bytes gives first the lowest field of every byte, then the
// next.
Tensor Fields(Tensor blocks, int offset, int count, int bits, int run) {
  const int bytes = count * bits / 8;
  const Tensor runs =
      Reshape(Unsigned(blocks, offset, bytes), {blocks.dim(0), bytes / run, 1, run});
  const Tensor shifts = Unsqueeze(Cast(Iota(blocks.composer(), 8 / bits), DType::kI32), 1) * bits;
  return Reshape(ShiftRight(runs, shifts) & ((1 << bits) - 1), {blocks.dim(0), count});
}

// The same for a run of fractions of 256, and their first digits in base 3.
Tensor Trits(Tensor blocks, int offset, int run, int digits) {
  const Tensor powers = IntegerTable(blocks.composer(), DType::kI32, {1, 3, 9, 27, 81});
  const Tensor moved =
      Unsqueeze(Unsigned(blocks, offset, run), 1) * Unsqueeze(Narrow(powers, 0, 0, digits), 1);
  return Reshape(ShiftRight((moved & 255) * 3, 8), {blocks.dim(0), Dim(run) * digits});
}

// Each scale, and each bias if there are any, is for an equal share of the codes.
Tensor Scaled(Tensor scales, Tensor codes, Tensor biases = {}) {
  const Dims shares = {codes.dim(0), scales.dim(1), FloorDiv(codes.dim(1), scales.dim(1))};
  const Tensor values = Unsqueeze(scales, 2) * Reshape(Cast(codes, DType::kF32), shares);
  return Reshape(biases ? values + Unsqueeze(biases, 2) : values, codes.dims());
}

Tensor FiveBits(Tensor blocks, int offset) {
  return Fields(blocks, offset + 4, 32, 4, 16) | ShiftLeft(Fields(blocks, offset, 32, 1, 1), 4);
}

Tensor NonLinear(Tensor codes) {
  return Entries(
      IntegerTable(codes.composer(), DType::kF32,
                   {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}),
      codes);
}

// Twice the value of a float of 4 bits.
Tensor DoubledFloat4(Tensor codes) {
  return Entries(IntegerTable(codes.composer(), DType::kF32,
                              {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}),
                 codes);
}

Tensor DecodeQ2K(Tensor b) {
  const Tensor pairs = Unsigned(b, 0, 16);
  return Scaled(Scaled(Half(b, 80), pairs & 15), Fields(b, 16, 256, 2, 32),
                -Scaled(Half(b, 82), ShiftRight(pairs, 4)));
}

Tensor DecodeQ3K(Tensor b) {
  const Tensor scales = Fields(b, 96, 16, 4, 8) | ShiftLeft(Fields(b, 104, 16, 2, 4), 4);
  const Tensor codes = Fields(b, 32, 256, 2, 32) | ShiftLeft(Fields(b, 0, 256, 1, 32), 2);
  return Scaled(Scaled(Half(b, 108), scales - 32), codes - 4);
}

// Eight scales and eight minima have 6 bits each. The last four of each borrow the top bits of the
// bytes of the first four.
Tensor WithSixBitScales(Tensor b, Tensor codes) {
  const auto factors = [&](int which) {
    const Tensor first = Unsigned(b, 4 + 4 * which, 4);
    const Tensor low = ShiftRight(Unsigned(b, 12, 4), 4 * which) & 15;
    return Scaled(Half(b, 2 * which),
                  Concat({first & 63, low | ShiftLeft(ShiftRight(first, 6), 4)}, 1));
  };
  return Scaled(factors(0), codes, -factors(1));
}

Tensor DecodeQ5K(Tensor b) {
  return WithSixBitScales(b, Fields(b, 48, 256, 4, 32) | ShiftLeft(Fields(b, 16, 256, 1, 32), 4));
}

Tensor DecodeQ6K(Tensor b) {
  const Tensor codes = Fields(b, 0, 256, 4, 64) | ShiftLeft(Fields(b, 128, 256, 2, 32), 4);
  return Scaled(Scaled(Half(b, 208), Signed(b, 192, 16)), codes - 32);
}

Tensor DecodeQ8K(Tensor b) {
  return Scaled(Reinterpret(LittleEndian(b, 0, 4), DType::kF32), Signed(b, 4, 256));
}

Tensor DecodeIq4Xs(Tensor b) {
  const Tensor scales = Fields(b, 4, 8, 4, 1) | ShiftLeft(Fields(b, 2, 8, 2, 1), 4);
  return Scaled(Scaled(Half(b, 0), scales - 32), NonLinear(Fields(b, 8, 256, 4, 16)));
}

Tensor DecodeTq1(Tensor b) {
  return Scaled(Half(b, 52),
                Concat({Trits(b, 0, 32, 5), Trits(b, 32, 16, 5), Trits(b, 48, 4, 4)}, 1) - 1);
}

// The scale is 2 to the power of its byte less 127.
Tensor DecodeMxFp4(Tensor b) {
  const Tensor exponent = Unsigned(b, 0, 1);
  const Tensor halved =
      Where(exponent < 2, (exponent + 1) * (1 << 21), ShiftLeft(exponent - 1, 23));
  return Scaled(Reinterpret(halved, DType::kF32), DoubledFloat4(Fields(b, 1, 32, 4, 16)));
}

// The scales are floats with 4 bits of exponent and 3 of mantissa, whose NaN counts as 0.
Tensor DecodeNvFp4(Tensor b) {
  const Tensor bytes = Unsigned(b, 0, 4);
  const Tensor exponent = ShiftRight(bytes, 3) & 15;
  const Tensor mantissa = bytes & 7;
  const Tensor steps = Where(exponent > 0, ShiftLeft(mantissa + 8, exponent), mantissa * 2);
  const Tensor halved = Cast(Where(IsEqual(bytes, 127), 0, steps), DType::kF32) / 2048;
  return Scaled(halved, DoubledFloat4(Fields(b, 4, 64, 4, 8)));
}

constexpr BlockFormat kFormats[] = {
    {"q1_0", 128, 18, [](Tensor b) { return Scaled(Half(b, 0), Fields(b, 2, 128, 1, 1) * 2 - 1); }},
    {"q2_0", 64, 18, [](Tensor b) { return Scaled(Half(b, 0), Fields(b, 2, 64, 2, 1) - 1); }},
    {"q4_0", 32, 18, [](Tensor b) { return Scaled(Half(b, 0), Fields(b, 2, 32, 4, 16) - 8); }},
    {"q4_1", 32, 20,
     [](Tensor b) { return Scaled(Half(b, 0), Fields(b, 4, 32, 4, 16), Half(b, 2)); }},
    {"q5_0", 32, 22, [](Tensor b) { return Scaled(Half(b, 0), FiveBits(b, 2) - 16); }},
    {"q5_1", 32, 24, [](Tensor b) { return Scaled(Half(b, 0), FiveBits(b, 4), Half(b, 2)); }},
    {"q8_0", 32, 34, [](Tensor b) { return Scaled(Half(b, 0), Signed(b, 2, 32)); }},
    {"q8_1", 32, 36, [](Tensor b) { return Scaled(Half(b, 0), Signed(b, 4, 32)); }},
    {"q2_k", 256, 84, DecodeQ2K},
    {"q3_k", 256, 110, DecodeQ3K},
    {"q4_k", 256, 144, [](Tensor b) { return WithSixBitScales(b, Fields(b, 16, 256, 4, 32)); }},
    {"q5_k", 256, 176, DecodeQ5K},
    {"q6_k", 256, 210, DecodeQ6K},
    {"q8_k", 256, 292, DecodeQ8K},
    {"iq4_nl", 32, 18,
     [](Tensor b) { return Scaled(Half(b, 0), NonLinear(Fields(b, 2, 32, 4, 16))); }},
    {"iq4_xs", 256, 136, DecodeIq4Xs},
    {"tq1_0", 256, 54, DecodeTq1},
    {"tq2_0", 256, 66, [](Tensor b) { return Scaled(Half(b, 64), Fields(b, 0, 256, 2, 32) - 1); }},
    {"mxfp4", 32, 17, DecodeMxFp4},
    {"nvfp4", 64, 36, DecodeNvFp4},
};

}  // namespace

absl::Span<const BlockFormat> BlockFormats() { return kFormats; }

}  // namespace limber::ops
