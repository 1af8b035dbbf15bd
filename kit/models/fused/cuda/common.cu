// What the kernels share. A feature map is (images, height, width, channels) in FP16.

// Eight channels of one pixel: the unit of every wide load and store.
struct __align__(16) Octet {
  Pair pairs[4];
};

// Squeeze sums are integers in these units, so the order of their additions cannot move a score.
constexpr float SUM_UNITS = 1 << 20;

__device__ float sigmoid(float x) { return reciprocal(1 + power_of_two(x * -1.44269504f)); }

__device__ float silu(float x) { return x * sigmoid(x); }

#if TURING
__device__ void mma16(float (&sums)[4], Pair a0, Pair a1, Pair a2, Pair a3, Pair b0, Pair b1) {
  mma8(sums, a0, a1, b0);
  mma8(sums, a2, a3, b1);
}
#endif

// A 1x1 convolution of 32 pixels to a group of 8 * PAIRS channels, by one warp.
//
// Lane L works on the pixels L / 4 + 8 * row, for rows 0 to 3. It reads every fourth octet of
// them, and ends with PAIRS consecutive pairs of their outputs, from pair PAIRS * (L % 4) on.
// That is not the order of channels that the instruction has in mind, but `weights.py` puts the
// weights in the same one, so operands go straight from memory to the tensor cores.
template <int PAIRS>
struct Pointwise {
  float sums[2][PAIRS][4];

  __device__ Pointwise(const float2* bias, int group) {
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) {
      float2 start = bias[(4 * group + threadIdx.x % 4) * PAIRS + pair];
#pragma unroll
      for (int half = 0; half < 2; half++) {
        sums[half][pair][0] = sums[half][pair][2] = start.x;
        sums[half][pair][1] = sums[half][pair][3] = start.y;
      }
    }
  }

  // `pixels` are offsets into `image`. With GATED, each channel is first multiplied by its `gate`.
  template <bool GATED>
  __device__ void add(const Octet* __restrict__ image, const int (&pixels)[4], int octets,
                      const Octet* gate, const Octet* __restrict__ weights, int group) {
    int step = 0, steps = (octets + 3) / 4;
    weights += group * steps * PAIRS * 32 + threadIdx.x % 32;
#pragma unroll(GATED ? 2 : 1)  // The expansion has no registers to spare.
    do {
      // Past the last channel the weights are zero, so any finite input will do.
      int octet = min(4 * step + (int)threadIdx.x % 4, octets - 1);
      Octet a[4];
#pragma unroll
      for (int row = 0; row < 4; row++) a[row] = image[pixels[row] + octet];
      if (GATED) {
        Octet scale = gate[octet];
#pragma unroll
        for (int i = 0; i < 16; i++)
          a[i / 4].pairs[i % 4] = times(a[i / 4].pairs[i % 4], scale.pairs[i % 4]);
      }
#pragma unroll
      for (int pair = 0; pair < PAIRS; pair++) {
        Octet b = weights[pair * 32];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const Pair *upper = a[i % 2 * 2].pairs, *lower = a[i % 2 * 2 + 1].pairs;
          int k = i / 2 * 2;
          mma16(sums[i % 2][pair], upper[k], lower[k], upper[k + 1], lower[k + 1], b.pairs[k],
                b.pairs[k + 1]);
        }
      }
      weights += PAIRS * 32;
    } while (++step < steps);
  }

  __device__ float2 result(int row, int pair) const {
    return {sums[row / 2][pair][row % 2 * 2], sums[row / 2][pair][row % 2 * 2 + 1]};
  }
};
