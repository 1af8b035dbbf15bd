// The first half of an EfficientNet's block: expansion, SiLU, depthwise convolution, SiLU and the
// squeeze sums.
//
// The grid is (chunks of planes * tiles across, images, tiles down): thread blocks that read the
// same pixels run together, and few add to the same sums at once.

enum Source {
  AS_IT_IS,   // The block has no expansion.
  NARROW_32,  // The tile expands up to so many channels, so that the wide map is never stored.
  NARROW_64,
  WIDE,  // cuBLAS has expanded it, but for the bias and SiLU. It will project the output too.
};

// `totals` is (images, channels), zeroed. `plans` is (images, tiles down, tiles across), or null.
// The output is in planes for `project`, or for cuBLAS as between blocks.
template <int SIZE, int STRIDE, int ROWS, int OCTETS, Source SOURCE>
__device__ void depthwise(const Octet* input, int height, int width, int octets, int pad_top,
                          int pad_left, const Octet* weights, const Floats* bias,
                          const Pair* filters, const Floats* __restrict__ filter_bias,
                          Octet* __restrict__ output, int out_height, int out_width, int chunks,
                          unsigned long long* totals, const TilePlan* __restrict__ plans) {
  using T = Tile<SIZE, STRIDE, ROWS, OCTETS>;
  __shared__ Octet planes[OCTETS][T::PLANE];
  int chunk = blockIdx.x % chunks, across = blockIdx.x / chunks;
  int number = (blockIdx.y * gridDim.z + blockIdx.z) * (gridDim.x / chunks) + across;
  int copies = plans ? plans[number].copies : 1;
  if (!copies) return;

  int top = blockIdx.z * ROWS, left = across * T::COLUMNS;
  T tile{planes, top * STRIDE - pad_top, left * STRIDE - pad_left, height, width};
  input += (long long)blockIdx.y * height * width * octets;
  if constexpr (SOURCE == AS_IT_IS) {
    tile.copy(input + chunk * OCTETS, octets);
  } else if constexpr (SOURCE == WIDE) {
    Floats own = bias[chunk * OCTETS + threadIdx.x % OCTETS];
    auto finished = [&](Octet sums) { return activated(sums, own); };
    tile.template copy<4>(input + chunk * OCTETS, octets, finished);
  } else {
    tile.template expand<SOURCE == NARROW_32 ? 1 : 2>(input, octets, weights, bias->pairs, chunk);
  }

  int lane = threadIdx.x % 32, octet = chunk * OCTETS + threadIdx.x / 32;
  Pair taps[SIZE][SIZE];
  T::read_taps(taps, filters, octet);
  float2 start = filter_bias[octet].pairs[lane % 4], total = {0, 0};
  long long plane = blockIdx.y * chunks * OCTETS + octet;
  Pair* in_plane = (Pair*)(output + plane * plane_size(out_height * out_width)) + lane;
  in_plane += 4 * (top * out_width + left);
  int rows = out_height - top, columns = out_width - left - lane / 4;
  __syncthreads();

  tile.convolve(taps, start, rows, [&](int row, const float(&sums)[4]) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float2 value = {silu(sums[2 * half]), silu(sums[2 * half + 1])};
      float counts = columns > 8 * half;  // A product is cheaper than a branch.
      total.x += counts * value.x;
      total.y += counts * value.y;
      Pair pair = pack(value.x, value.y);
      if (SOURCE == WIDE)
        tile.keep(row, half, pair);
      else if (columns > 8 * half)
        in_plane[32 * half] = pair;
    }
    in_plane += 4 * out_width;
  });

#pragma unroll
  for (int other = 4; other < 32; other *= 2) {
    total.x += __shfl_xor_sync(~0u, total.x, other);
    total.y += __shfl_xor_sync(~0u, total.y, other);
  }
  if (lane < 8)
    atomicAdd(totals + 8 * plane + lane % 4 * 2 + lane / 4,
              (unsigned long long)llrintf((lane < 4 ? total.x : total.y) * SUM_UNITS) * copies);
  if constexpr (SOURCE == WIDE) {
    long long pixel = ((long long)blockIdx.y * out_height + top) * out_width + left;
    tile.write_kept(output + (pixel * chunks + chunk) * OCTETS, out_width, chunks * OCTETS, rows,
                    out_width - left);
  }
}

// How many thread blocks must fit a multiprocessor, which limits their registers.
#define RESIDENT(OCTETS, SOURCE) (TURING ? 2 : SOURCE == NARROW_32 ? 5 : 24 / OCTETS)

// The heights of the tiles come from `kernels.py`.
#define DEPTHWISE(NAME, SIZE, STRIDE, OCTETS, SOURCE)                                            \
  extern "C" __global__ void __launch_bounds__(32 * OCTETS, RESIDENT(OCTETS, SOURCE))            \
      NAME(const Octet* input, int height, int width, int octets, int pad_top, int pad_left,     \
           const Octet* weights, const Floats* bias, const Pair* filters,                        \
           const Floats* filter_bias, Octet* output, int out_height, int out_width, int chunks,  \
           unsigned long long* totals, const TilePlan* plans) {                                  \
    depthwise<SIZE, STRIDE, ROWS_##SIZE##_BY_##STRIDE, OCTETS, SOURCE>(                          \
        input, height, width, octets, pad_top, pad_left, weights, bias, filters, filter_bias,    \
        output, out_height, out_width, chunks, totals, plans);                                   \
  }

// An expansion is padded to chunks of six octets.
#define EXPANDED(NAME, SOURCE)                \
  DEPTHWISE(NAME##_3x3_by_1, 3, 1, 6, SOURCE) \
  DEPTHWISE(NAME##_3x3_by_2, 3, 2, 6, SOURCE) \
  DEPTHWISE(NAME##_5x5_by_1, 5, 1, 6, SOURCE) \
  DEPTHWISE(NAME##_5x5_by_2, 5, 2, 6, SOURCE)

EXPANDED(narrow_32, NARROW_32)
EXPANDED(narrow_64, NARROW_64)
EXPANDED(wide, WIDE)
// A block with no expansion, by the width of a chunk.
DEPTHWISE(separable_16, 3, 1, 2, AS_IT_IS)
DEPTHWISE(separable_24, 3, 1, 3, AS_IT_IS)
DEPTHWISE(separable_32, 3, 1, 4, AS_IT_IS)
DEPTHWISE(separable_40, 3, 1, 5, AS_IT_IS)
DEPTHWISE(separable_48, 3, 1, 6, AS_IT_IS)
