// What the kernels share. Feature maps are FP16. Between blocks they are (images, height, width,
// channels). From `depthwise` to `project` they are planar: (images, octets, height * width, 8).

// Eight channels of one pixel: the unit of every wide load and store.
struct __align__(16) Octet {
  Pair pairs[4];
};

// Squeeze sums are integers in these units, so the order of their additions cannot move a score.
constexpr float SUM_UNITS = 1 << 20;

// The pixels from one plane to the next. Nothing writes the spare ones, and no result needs them.
__device__ int plane_size(int pixels) { return (pixels + 31) / 32 * 32; }

// SiLU of 2 * half. `weights.py` halves the weights of the layers that end in it.
__device__ float silu(float half) { return half + half * fast_tanh(half); }

// A float for each of an octet's channels.
struct __align__(16) Floats {
  float2 pairs[4];
};

// The octet whose values are `change` of each value and its float.
template <typename Change>
__device__ Octet mapped(Octet octet, const Floats& floats, Change change) {
#pragma unroll
  for (int i = 0; i < 4; i++) {
    float2 values = unpack(octet.pairs[i]);
    octet.pairs[i] = pack(change(values.x, floats.pairs[i].x), change(values.y, floats.pairs[i].y));
  }
  return octet;
}

__device__ Octet shifted(Octet octet, const Floats& bias) {
  return mapped(octet, bias, [](float value, float more) { return value + more; });
}

__device__ Octet activated(Octet octet, const Floats& bias) {
  return mapped(octet, bias, [](float value, float more) { return silu(value + more); });
}

// The width of a tile of a depthwise convolution's output.
constexpr int TILE_COLUMNS = 16;

// What `plan_tiles` has decided for one such tile.
struct __align__(16) TilePlan {
  int copies;  // How many tiles it stands for. With 0, it is not computed.
  int y, x;    // Where the values of its pixels are then found, or -1 for a pixel's own y or x.
};

#if TURING
__device__ void mma16(float (&sums)[4], Pair a0, Pair a1, Pair a2, Pair a3, Pair b0, Pair b1) {
  mma8(sums, a0, a1, b0);
  mma8(sums, a2, a3, b1);
}
#endif
