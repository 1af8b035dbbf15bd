// The second half of an EfficientNet's block: the projection and the residual.
//
// A warp makes a group of OCTETS octets for 32 pixels, from 32 channels at a step. Lane L works on
// the pixels L / 4 + 8 * run, for runs 0 to 3, and `weights.py` orders the outputs so that it ends
// with whole octets. The grid is (groups * runs of 128 pixels, images).

// The two kinds of input. `fetch` asks for a step's values, which are on their way while the last
// are multiplied, and `take` gives them as four pairs for each run. Past the last channel the
// weights are zero, so any finite input will do.

// The planes of `depthwise`, times the excitation's gates. A lane reads one pair of each plane.
struct Gated {
  const Pair *planes, *gates;
  int plane, octets, pixels[4];
  Pair next[4][4], next_gates[4];

  __device__ void fetch(int first_octet) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      int octet = min(first_octet + i, octets - 1);
      next_gates[i] = gates[4 * octet];
#pragma unroll
      for (int run = 0; run < 4; run++) next[i][run] = planes[4 * (octet * plane + pixels[run])];
    }
  }

  __device__ Pair take(int i, int run) const { return times(next[i][run], next_gates[i]); }
};

// A convolution's sums from cuDNN, after their bias and SiLU. A lane reads every fourth octet.
struct Activated {
  const Octet* image;
  const Floats* bias;
  int octets, pixels[4];
  Octet next[4];
  Floats next_bias;

  __device__ void fetch(int first_octet) {
    int octet = min(first_octet + (int)threadIdx.x % 4, octets - 1);
    next_bias = bias[octet];
#pragma unroll
    for (int run = 0; run < 4; run++) next[run] = image[pixels[run] * octets + octet];
  }

  __device__ Pair take(int i, int run) const { return activated(next[run], next_bias).pairs[i]; }
};

// `source_of` gives the pixel of the input that holds a pixel's values. `residual` may be null.
template <int OCTETS, typename Input, typename SourceOf>
__device__ void project(Input input, SourceOf source_of, int count,
                        const Octet* __restrict__ weights, const float2* __restrict__ bias,
                        const Octet* __restrict__ residual, Octet* __restrict__ output,
                        int out_octets) {
  int groups = (out_octets + OCTETS - 1) / OCTETS, group = blockIdx.x % groups;
  int lane = threadIdx.x % 32, first = blockIdx.x / groups * 128 + threadIdx.x - lane;
  if (first >= count) return;
  long long image = blockIdx.y;
  weights += group * ((input.octets + 3) / 4) * OCTETS * 32 + lane;
  int source = source_of(min(first + lane, count - 1));
#pragma unroll
  for (int run = 0; run < 4; run++)
    input.pixels[run] = __shfl_sync(~0u, source, lane / 4 + 8 * run);
  input.fetch(0);

  // Where a lane's octet number `i` goes in its image, or -1.
  auto place = [&](int i) {
    int pixel = first + lane / 4 + 8 * (i % 4), octet = group * OCTETS + i / 4 * 4 + lane % 4;
    return pixel < count && octet < out_octets ? pixel * out_octets + octet : -1;
  };
  float sums[OCTETS][2][4];
  auto sum_of = [&](int i, int pair) { return sums[i / 4 * 4 + pair][i % 4 / 2] + i % 2 * 2; };
#pragma unroll
  for (int i = 0; i < OCTETS; i++) {
    Octet old = residual ? residual[image * count * out_octets + max(place(i), 0)] : Octet{};
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      float2 start = bias[(group * OCTETS + i / 4 * 4 + pair) * 4 + lane % 4];
      sum_of(i, pair)[0] = start.x + unpack(old.pairs[pair]).x;
      sum_of(i, pair)[1] = start.y + unpack(old.pairs[pair]).y;
    }
  }

#pragma unroll 1
  for (int octet = 0; octet < input.octets; octet += 4, weights += OCTETS * 32) {
    Pair a[4][4];
#pragma unroll
    for (int i = 0; i < 16; i++) a[i / 4][i % 4] = input.take(i / 4, i % 4);
    input.fetch(octet + 4);
#pragma unroll
    for (int part = 0; part < OCTETS; part++) {
      Octet b = weights[part * 32];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        int k = i / 2 * 2, run = i % 2 * 2;
        mma16(sums[part][i % 2], a[k][run], a[k][run + 1], a[k + 1][run], a[k + 1][run + 1],
              b.pairs[k], b.pairs[k + 1]);
      }
    }
  }

  output += image * count * out_octets;
#pragma unroll
  for (int i = 0; i < OCTETS; i++) {
    Octet values;
#pragma unroll
    for (int pair = 0; pair < 4; pair++)
      values.pairs[pair] = pack(sum_of(i, pair)[0], sum_of(i, pair)[1]);
    if (place(i) >= 0) output[place(i)] = values;
  }
}

// The pixel itself, or one with the same values in the tile that was computed for its own.
__device__ int computed(int pixel, int height, int width, const TilePlan* plans, int tile_rows) {
  if (!plans) return pixel;
  int y = pixel / width, x = pixel - y * width, down = (height + tile_rows - 1) / tile_rows;
  int across = (width + TILE_COLUMNS - 1) / TILE_COLUMNS;
  TilePlan plan = plans[(blockIdx.y * down + y / tile_rows) * across + x / TILE_COLUMNS];
  return (plan.y < 0 ? y : plan.y) * width + (plan.x < 0 ? x : plan.x);
}

// `plans` are those that `depthwise` had, or null.
#define PROJECT_GATED(NAME, OCTETS, BLOCKS)                                                      \
  extern "C" __global__ void __launch_bounds__(128, BLOCKS)                                      \
      NAME(const Pair* __restrict__ planes, int height, int width, int octets,                   \
           const Pair* __restrict__ gates, const TilePlan* __restrict__ plans, int rows,         \
           const Octet* weights, const float2* bias, const Octet* residual, Octet* output,       \
           int out_octets) {                                                                     \
    int count = height * width, plane = plane_size(count), pair = threadIdx.x % 4;               \
    long long first = (long long)blockIdx.y * octets;                                            \
    Gated input{planes + 4 * first * plane + pair, gates + 4 * first + pair, plane, octets};     \
    auto source_of = [&](int pixel) { return computed(pixel, height, width, plans, rows); };     \
    project<OCTETS>(input, source_of, count, weights, bias, residual, output, out_octets);       \
  }

#define PROJECT_ACTIVATED(NAME, OCTETS)                                                          \
  extern "C" __global__ void __launch_bounds__(128, 3)                                           \
      NAME(const Octet* __restrict__ sums, int count, int octets,                                \
           const Floats* __restrict__ sum_bias, const Octet* weights, const float2* bias,        \
           const Octet* residual, Octet* output, int out_octets) {                               \
    Activated input{sums + (long long)blockIdx.y * count * octets, sum_bias, octets};            \
    auto source_of = [](int pixel) { return pixel; };                                            \
    project<OCTETS>(input, source_of, count, weights, bias, residual, output, out_octets);       \
  }

PROJECT_GATED(project_gated_32, 4, 4)
PROJECT_GATED(project_gated_64, 8, 3)
PROJECT_ACTIVATED(project_activated_32, 4)
PROJECT_ACTIVATED(project_activated_64, 8)
