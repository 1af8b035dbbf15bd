// What the kernels share. Feature maps are FP16. Between blocks they are (images, height, width,
// channels). Inside a block they are planar: (images, octets, height * width, 8 channels).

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

#if TURING
__device__ void mma16(float (&sums)[4], Pair a0, Pair a1, Pair a2, Pair a3, Pair b0, Pair b1) {
  mma8(sums, a0, a1, b0);
  mma8(sums, a2, a3, b1);
}
#endif

// A 1x1 convolution and SiLU, from 32 pixels of a map between blocks to a group of 16 * TILES
// channels, by one warp.
//
// Each lane names one of the pixels. Lane L then reads every fourth octet of the pixels L / 4 +
// 8 * run, for runs 0 to 3. That is not the order of channels that the instruction has in mind, but
// `weights.py` puts the weights in the same one, so operands go straight from memory to the tensor
// cores. `store` gets a pixel of the 32, a tile, and pair L / 4 of that tile's channels.
template <int TILES, typename Store>
__device__ void widen(const Octet* __restrict__ image, int own_pixel, int octets,
                      const Octet* __restrict__ weights, const float2* __restrict__ bias, int group,
                      Store store) {
  int lane = threadIdx.x % 32, left = octets - lane % 4;
  const Octet* pixels[4];
#pragma unroll
  for (int run = 0; run < 4; run++)
    pixels[run] = image + (__shfl_sync(~0u, own_pixel * octets, lane / 4 + 8 * run) + lane % 4);
  weights += group * ((octets + 3) / 4) * TILES * 64 + lane;
  bias += group * TILES * 8 + lane / 4;

  float sums[TILES][4][4];
#pragma unroll
  for (int i = 0; i < 4 * TILES; i++) {
    float(&sum)[4] = sums[i / 4][i % 4];
    sum[0] = sum[1] = bias[i / 4 * 8].x, sum[2] = sum[3] = bias[i / 4 * 8].y;
  }
  Octet b[4] = {};  // Past the last channel the weights are zero, so any finite input will do.
  auto step = [&](int first) {
#pragma unroll
    for (int run = 0; run < 4; run++)
      if (first < left) b[run] = pixels[run][first];
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
      Octet a = weights[(first / 2 * TILES + i) * 32];
#pragma unroll
      for (int run = 0; run < 4; run++) {
        const Pair *w = a.pairs, *half = b[run].pairs + i / TILES * 2;
        mma16(sums[i % TILES][run], w[0], w[1], w[2], w[3], half[0], half[1]);
      }
    }
  };
  step(0);  // Apart, so that it reads the bias where it is.
#pragma unroll 1
  for (int first = 4; first < octets; first += 4) step(first);

#pragma unroll
  for (int i = 0; i < 8 * TILES; i++) {
    int tile = i / 8, run = i % 8 / 2, odd = i % 2;
    Pair value = pack(silu(sums[tile][run][odd]), silu(sums[tile][run][2 + odd]));
    store(8 * run + lane % 4 * 2 + odd, tile, value);
  }
}
