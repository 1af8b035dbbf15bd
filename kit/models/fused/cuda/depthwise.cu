// The first half of a block: expansion, SiLU, depthwise convolution, SiLU and the squeeze sums.
//
// A thread block makes CHUNK channels of one tile of the output. It expands the pixels under the
// tile into shared memory, and convolves them there. The grid is (chunks * tiles across, tiles
// down, images), so blocks that read the same pixels run together.

template <int SIZE, int STRIDE, int CHUNK>
struct Tile {
  static constexpr int PAIRS = CHUNK / 2, THREADS = 8 * PAIRS;
  // A thread convolves one pair of channels over a patch, in registers. Turing's tiles are half
  // as high, so that two blocks fit its 64 KB of shared memory.
  static constexpr int PATCH_ROWS = TURING ? 2 : 4, PATCH_COLUMNS = 4 / STRIDE;
  static constexpr int ROWS = 4 * PATCH_ROWS / STRIDE, COLUMNS = 4 * PATCH_COLUMNS;
  static constexpr int INPUT_COLUMNS = (COLUMNS - 1) * STRIDE + SIZE;
  static constexpr int INPUTS = ((ROWS - 1) * STRIDE + SIZE) * INPUT_COLUMNS;

  Pair (*values)[PAIRS];  // One row for each input pixel, and zero outside the image.
  int top, left, height, width;

  // The place in the image of one of the tile's input pixels, or -1.
  __device__ int locate(int pixel) const {
    int y = top + pixel / INPUT_COLUMNS, x = left + pixel % INPUT_COLUMNS;
    return y >= 0 && y < height && x >= 0 && x < width ? y * width + x : -1;
  }

  // For a block with no expansion, whose channels are one chunk.
  __device__ void copy(const Octet* __restrict__ image) const {
    constexpr int OCTETS = CHUNK / 8;
#pragma unroll 4
    for (int i = threadIdx.x; i < INPUTS * OCTETS; i += THREADS) {
      int place = locate(i / OCTETS);
      ((Octet*)values)[i] = place < 0 ? Octet{} : image[place * OCTETS + i % OCTETS];
    }
  }

  __device__ void expand(const Octet* __restrict__ image, int octets, const Octet* weights,
                         const float2* bias, int chunk) const {
    int lane = threadIdx.x % 32;
    for (int first = threadIdx.x - lane; first < INPUTS; first += THREADS) {
      if (top + first / INPUT_COLUMNS >= height) {  // All 32 are below the image.
        if (first + lane < INPUTS)
          for (int i = 0; i < CHUNK / 8; i++) ((Octet*)values[first + lane])[i] = Octet{};
        continue;
      }
      int pixels[4], inside = 0;
#pragma unroll
      for (int row = 0; row < 4; row++) {
        int place = locate(first + lane / 4 + 8 * row);
        inside |= (place >= 0) << row;
        pixels[row] = max(place, 0) * octets;
      }
      Pointwise<PAIRS / 4> product(bias, chunk);
      product.template add<false>(image, pixels, octets, nullptr, weights, chunk);
#pragma unroll
      for (int row = 0; row < 4; row++) {
        int pixel = first + lane / 4 + 8 * row;
        if (pixel >= INPUTS) break;
#pragma unroll
        for (int pair = 0; pair < PAIRS / 4; pair++) {
          float2 sum = product.result(row, pair);
          Pair value = pack(silu(sum.x), silu(sum.y));
          values[pixel][lane % 4 * (PAIRS / 4) + pair] = inside >> row & 1 ? value : 0;
        }
      }
    }
  }

  // Adds to the sums of the patch whose first output is at (y, x) of the tile.
  __device__ void convolve(float2 (&sums)[PATCH_ROWS][PATCH_COLUMNS], int y, int x, int pair,
                           const float2 (&taps)[SIZE * SIZE]) const {
    const Pair* corner = &values[(y * INPUT_COLUMNS + x) * STRIDE][pair];
#pragma unroll
    for (int down = 0; down < (PATCH_ROWS - 1) * STRIDE + SIZE; down++) {
#pragma unroll
      for (int across = 0; across < (PATCH_COLUMNS - 1) * STRIDE + SIZE; across++) {
        float2 value = unpack(corner[(down * INPUT_COLUMNS + across) * PAIRS]);
#pragma unroll
        for (int output = 0; output < PATCH_ROWS * PATCH_COLUMNS; output++) {
          int row = output / PATCH_COLUMNS, column = output % PATCH_COLUMNS;
          int i = down - row * STRIDE, j = across - column * STRIDE;
          if (i < 0 || i >= SIZE || j < 0 || j >= SIZE) continue;
          sums[row][column].x += value.x * taps[i * SIZE + j].x;
          sums[row][column].y += value.y * taps[i * SIZE + j].y;
        }
      }
    }
  }
};

// `filters` is (SIZE * SIZE + 1, channels), with the bias last. `totals` is (images, channels),
// zeroed.
template <int SIZE, int STRIDE, int CHUNK, bool EXPANDS>
__device__ void depthwise(const Octet* input, int height, int width, int octets, int pad_top,
                          int pad_left, const Octet* weights, const float2* bias,
                          const float2* __restrict__ filters, Pair* __restrict__ output,
                          int out_height, int out_width, int chunks, unsigned long long* totals) {
  using T = Tile<SIZE, STRIDE, CHUNK>;
  __shared__ Octet values[T::INPUTS * CHUNK / 8];
  __shared__ float partial[8][CHUNK];
  int chunk = blockIdx.x % chunks, pairs = chunks * T::PAIRS;
  int top = blockIdx.y * T::ROWS, left = blockIdx.x / chunks * T::COLUMNS;
  T tile{(Pair(*)[T::PAIRS])values, top * STRIDE - pad_top, left * STRIDE - pad_left, height, width};
  input += (long long)blockIdx.z * height * width * octets;
  if constexpr (EXPANDS)
    tile.expand(input, octets, weights, bias, chunk);
  else
    tile.copy(input);

  int pair = threadIdx.x % T::PAIRS, team = threadIdx.x / T::PAIRS;
  filters += chunk * T::PAIRS + pair;
  output += (long long)blockIdx.z * out_height * out_width * pairs + chunk * T::PAIRS + pair;
  float2 taps[SIZE * SIZE], start = filters[SIZE * SIZE * pairs], total = {0, 0};
#pragma unroll
  for (int tap = 0; tap < SIZE * SIZE; tap++) taps[tap] = filters[tap * pairs];
  __syncthreads();

#pragma unroll 1
  for (int patch = team; patch < 16 / STRIDE; patch += 8) {
    int y = patch / 4 * T::PATCH_ROWS, x = patch % 4 * T::PATCH_COLUMNS;
    int rows = out_height - top - y, columns = out_width - left - x;
    if (rows <= 0 || columns <= 0) break;
    float2 sums[T::PATCH_ROWS][T::PATCH_COLUMNS];
#pragma unroll
    for (int i = 0; i < T::PATCH_ROWS * T::PATCH_COLUMNS; i++)
      sums[i / T::PATCH_COLUMNS][i % T::PATCH_COLUMNS] = start;
    tile.convolve(sums, y, x, pair, taps);
    Pair* corner = output + ((top + y) * out_width + left + x) * pairs;
#pragma unroll
    for (int i = 0; i < T::PATCH_ROWS * T::PATCH_COLUMNS; i++) {
      int row = i / T::PATCH_COLUMNS, column = i % T::PATCH_COLUMNS;
      float2 value = {silu(sums[row][column].x), silu(sums[row][column].y)};
      if (row >= rows || column >= columns) continue;
      corner[(row * out_width + column) * pairs] = pack(value.x, value.y);
      total.x += value.x;
      total.y += value.y;
    }
  }

  partial[team][2 * pair] = total.x;
  partial[team][2 * pair + 1] = total.y;
  __syncthreads();
  if (threadIdx.x >= CHUNK) return;
  float sum = 0;
  for (int other = 0; other < 8; other++) sum += partial[other][threadIdx.x];
  atomicAdd(totals + (blockIdx.z * chunks + chunk) * CHUNK + threadIdx.x,
            (unsigned long long)llrintf(sum * SUM_UNITS));
}

#define DEPTHWISE(NAME, SIZE, STRIDE, CHUNK, EXPANDS)                                            \
  extern "C" __global__ void __launch_bounds__(4 * CHUNK, TURING ? 2 : 3)                        \
      NAME(const Octet* input, int height, int width, int octets, int pad_top, int pad_left,     \
           const Octet* weights, const float2* bias, const float2* filters, Pair* output,        \
           int out_height, int out_width, int chunks, unsigned long long* totals) {              \
    depthwise<SIZE, STRIDE, CHUNK, EXPANDS>(input, height, width, octets, pad_top, pad_left,     \
                                            weights, bias, filters, output, out_height,          \
                                            out_width, chunks, totals);                          \
  }

// An expansion is sixfold, of a multiple of 8 channels, so 48 divides it.
DEPTHWISE(expand_3x3_by_1, 3, 1, 48, true)
DEPTHWISE(expand_3x3_by_2, 3, 2, 48, true)
DEPTHWISE(expand_5x5_by_1, 5, 1, 48, true)
DEPTHWISE(expand_5x5_by_2, 5, 2, 48, true)
// The first stage, in the widths that B0 to B5 have.
DEPTHWISE(separable_16, 3, 1, 16, false)
DEPTHWISE(separable_24, 3, 1, 24, false)
DEPTHWISE(separable_32, 3, 1, 32, false)
DEPTHWISE(separable_40, 3, 1, 40, false)
DEPTHWISE(separable_48, 3, 1, 48, false)
