// The first half of a block: expansion, SiLU, depthwise convolution, SiLU and the squeeze sums.
//
// A thread block makes OCTETS planes of one tile of the output. It expands the pixels under the
// tile into shared memory, and then each warp convolves one plane. The grid is (chunks of planes
// * tiles across, images, tiles down): blocks that read the same pixels run together, and few
// add to the same sums at once.

template <int SIZE, int STRIDE, int ROWS, int OCTETS>
struct Tile {
  static constexpr int COLUMNS = 16, THREADS = 32 * OCTETS;
  static constexpr int INPUT_ROWS = (ROWS - 1) * STRIDE + SIZE;
  static constexpr int INPUT_COLUMNS = (COLUMNS - 1) * STRIDE + SIZE;
  static constexpr int INPUTS = INPUT_ROWS * INPUT_COLUMNS;
  static constexpr int PLANE = (INPUTS + 31) / 32 * 32 + 1;  // Odd, so stores spread over banks.

  Octet (*planes)[PLANE];  // Zero outside the image.
  int top, left, height, width;

  // The place in the image of one of the tile's input pixels, or -1.
  __device__ int locate(unsigned pixel) const {
    unsigned y = top + pixel / INPUT_COLUMNS, x = left + pixel % INPUT_COLUMNS;
    return y < (unsigned)height && x < (unsigned)width ? (int)(y * width + x) : -1;
  }

  // For a block with no expansion, whose planes are one chunk.
  __device__ void copy(const Octet* __restrict__ image) const {
#pragma unroll
    for (int first = 0; first < INPUTS; first += 32) {
      int pixel = first + threadIdx.x / OCTETS, octet = threadIdx.x % OCTETS, place = locate(pixel);
      planes[octet][pixel] = place < 0 ? Octet{} : image[place * OCTETS + octet];
    }
  }

  __device__ void expand(const Octet* __restrict__ image, int octets, const Octet* weights,
                         const float2* bias, int chunk) const {
    int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int first = threadIdx.x - lane; first < INPUTS; first += THREADS) {
      int place = locate(first + lane);
      if (top + first / INPUT_COLUMNS < height) {  // Otherwise all 32 are below the image.
        Pair* corner = &planes[lane / 16][first].pairs[lane / 4 % 4];
        widen<OCTETS / 2>(image, max(place, 0), octets, weights, bias, chunk,
                          [&](int pixel, int tile, Pair value) {
                            corner[4 * (2 * tile * PLANE + pixel)] = value;
                          });
      }
      __syncwarp();
      if (place < 0)
        for (int octet = 0; octet < OCTETS; octet++) planes[octet][first + lane] = Octet{};
    }
  }

  // On the tensor cores: a tap multiplies 16 pixels of a row by a diagonal matrix. That wastes
  // seven products of eight, and still takes far fewer instructions than one for each product.
  // `finish` gets the sums of each row of the output in turn, up to `rows` of them.
  template <typename Finish>
  __device__ void convolve(const Pair (&taps)[SIZE][SIZE], float2 bias, int rows,
                           Finish finish) const {
    int lane = threadIdx.x % 32;
    const Pair* corner = &planes[threadIdx.x / 32][lane / 4 * STRIDE].pairs[lane % 4];
    float sums[ROWS][4];
#pragma unroll
    for (int y = 0; y < INPUT_ROWS; y++) {
      Pair near[SIZE], far[SIZE];
#pragma unroll
      for (int x = 0; x < SIZE; x++) {
        near[x] = corner[4 * (y * INPUT_COLUMNS + x)];
        far[x] = corner[4 * (y * INPUT_COLUMNS + x + 8 * STRIDE)];
      }
#pragma unroll
      for (int i = SIZE - 1; i >= 0; i--) {
        int row = (y - i) / STRIDE;
        if (y < i || (y - i) % STRIDE || row >= ROWS) continue;
        float(&sum)[4] = sums[row];
        if (i == 0) sum[0] = sum[2] = bias.x, sum[1] = sum[3] = bias.y;
#pragma unroll
        for (int x = 0; x < SIZE - 1; x += 2)
          mma16(sum, near[x], far[x], near[x + 1], far[x + 1], taps[i][x], taps[i][x + 1]);
        mma8(sum, near[SIZE - 1], far[SIZE - 1], taps[i][SIZE - 1]);
        if (i < SIZE - 1) continue;
        finish(sum);
        if (row + 1 == rows) return;
      }
    }
  }
};

// `filters` is (octets, SIZE * SIZE, lanes). `totals` is (images, channels), zeroed.
template <int SIZE, int STRIDE, int ROWS, int OCTETS, bool EXPANDS>
__device__ void depthwise(const Octet* input, int height, int width, int octets, int pad_top,
                          int pad_left, const Octet* weights, const float2* bias,
                          const Pair* __restrict__ filters, const float2* __restrict__ filter_bias,
                          Pair* __restrict__ output, int out_height, int out_width, int chunks,
                          unsigned long long* totals) {
  using T = Tile<SIZE, STRIDE, ROWS, OCTETS>;
  __shared__ Octet planes[OCTETS][T::PLANE];
  int chunk = blockIdx.x % chunks, top = blockIdx.z * ROWS, left = blockIdx.x / chunks * T::COLUMNS;
  T tile{planes, top * STRIDE - pad_top, left * STRIDE - pad_left, height, width};
  input += (long long)blockIdx.y * height * width * octets;
  if constexpr (EXPANDS)
    tile.expand(input, octets, weights, bias, chunk);
  else
    tile.copy(input);

  int lane = threadIdx.x % 32, octet = chunk * OCTETS + threadIdx.x / 32;
  Pair taps[SIZE][SIZE];
#pragma unroll
  for (int tap = 0; tap < SIZE * SIZE; tap++)
    taps[tap / SIZE][tap % SIZE] = filters[(octet * SIZE * SIZE + tap) * 32 + lane];
  float2 start = filter_bias[4 * octet + lane % 4], total = {0, 0};
  long long plane = blockIdx.y * chunks * OCTETS + octet;
  output += 4 * (plane * plane_size(out_height * out_width) + top * out_width + left) + lane;
  int rows = out_height - top, columns = out_width - left - lane / 4;
  __syncthreads();

  tile.convolve(taps, start, rows, [&](const float(&sums)[4]) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float2 value = {silu(sums[2 * half]), silu(sums[2 * half + 1])};
      float counts = columns > 8 * half;  // A product is cheaper than a branch.
      total.x += counts * value.x;
      total.y += counts * value.y;
      Pair pair = pack(value.x, value.y);
      if (columns > 8 * half) output[32 * half] = pair;
    }
    output += 4 * out_width;
  });

#pragma unroll
  for (int other = 4; other < 32; other *= 2) {
    total.x += __shfl_xor_sync(~0u, total.x, other);
    total.y += __shfl_xor_sync(~0u, total.y, other);
  }
  if (lane < 8)
    atomicAdd(totals + 8 * plane + lane % 4 * 2 + lane / 4,
              (unsigned long long)llrintf((lane < 4 ? total.x : total.y) * SUM_UNITS));
}

// The heights of the tiles come from `launch.py`.
#define DEPTHWISE(NAME, SIZE, STRIDE, OCTETS, EXPANDS)                                           \
  extern "C" __global__ void __launch_bounds__(32 * OCTETS, TURING ? 2 : 3)                      \
      NAME(const Octet* input, int height, int width, int octets, int pad_top, int pad_left,     \
           const Octet* weights, const float2* bias, const Pair* filters,                        \
           const float2* filter_bias, Pair* output, int out_height, int out_width, int chunks,   \
           unsigned long long* totals) {                                                         \
    depthwise<SIZE, STRIDE, ROWS_##SIZE##_BY_##STRIDE, OCTETS, EXPANDS>(                         \
        input, height, width, octets, pad_top, pad_left, weights, bias, filters, filter_bias,    \
        output, out_height, out_width, chunks, totals);                                          \
  }

// An expansion is sixfold, of a multiple of 8 channels, so 6 divides its octets.
DEPTHWISE(expand_3x3_by_1, 3, 1, 6, true)
DEPTHWISE(expand_3x3_by_2, 3, 2, 6, true)
DEPTHWISE(expand_5x5_by_1, 5, 1, 6, true)
DEPTHWISE(expand_5x5_by_2, 5, 2, 6, true)
// The first stage, in the widths that B0 to B5 have.
DEPTHWISE(separable_16, 3, 1, 2, false)
DEPTHWISE(separable_24, 3, 1, 3, false)
DEPTHWISE(separable_32, 3, 1, 4, false)
DEPTHWISE(separable_40, 3, 1, 5, false)
DEPTHWISE(separable_48, 3, 1, 6, false)
