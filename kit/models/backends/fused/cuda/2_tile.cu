// One tile of a depthwise convolution, for a chunk of OCTETS planes. A thread block brings the
// pixels under the tile into shared memory, and then each warp convolves one plane.

// A 1x1 convolution and SiLU, from 32 pixels of a map between blocks to a group of 16 * TILES
// channels, by one warp. The map has at most 32 * STEPS channels.
//
// Each lane names one of the pixels. Lane L then reads every fourth octet of the pixels L / 4 +
// 8 * run, for runs 0 to 3. That is not the order of channels that the instruction has in mind, but
// `weights.py` puts the weights in the same one, so operands go straight from memory to the tensor
// cores. `store` gets a pixel of the 32, a tile, and pair L / 4 of that tile's channels.
template <int TILES, int STEPS, typename Store>
__device__ void widen(const Octet* __restrict__ image, int own_pixel, int octets,
                      const Octet* __restrict__ weights, const float2* __restrict__ bias, int group,
                      Store store) {
  int lane = threadIdx.x % 32;
  Octet b[STEPS][4];
#pragma unroll
  for (int run = 0; run < 4; run++) {
    int pixel = __shfl_sync(~0u, own_pixel * octets, lane / 4 + 8 * run);
#pragma unroll
    for (int step = 0; step < STEPS; step++)  // Past the last channel the weights are zero.
      b[step][run] = image[pixel + min(4 * step + lane % 4, octets - 1)];
  }
  weights += group * STEPS * TILES * 64 + lane;
  bias += group * TILES * 8 + lane / 4;

#pragma unroll
  for (int tile = 0; tile < TILES; tile++) {
    float2 start = bias[8 * tile];
    float sums[4][4];
#pragma unroll
    for (int i = 0; i < 16; i++) sums[i / 4][i % 4] = i % 4 < 2 ? start.x : start.y;
#pragma unroll
    for (int i = 0; i < 2 * STEPS; i++) {
      Octet a = weights[(i * TILES + tile) * 32];
#pragma unroll
      for (int run = 0; run < 4; run++) {
        const Pair *w = a.pairs, *half = b[i / 2][run].pairs + i % 2 * 2;
        mma16(sums[run], w[0], w[1], w[2], w[3], half[0], half[1]);
      }
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
      int run = i / 2, odd = i % 2;
      Pair value = pack(silu(sums[run][odd]), silu(sums[run][2 + odd]));
      store(8 * run + lane % 4 * 2 + odd, tile, value);
    }
  }
}

template <int SIZE, int STRIDE, int ROWS, int OCTETS>
struct Tile {
  static constexpr int COLUMNS = TILE_COLUMNS, THREADS = 32 * OCTETS;
  static constexpr int INPUT_ROWS = (ROWS - 1) * STRIDE + SIZE;
  static constexpr int INPUT_COLUMNS = (COLUMNS - 1) * STRIDE + SIZE;
  static constexpr int INPUTS = INPUT_ROWS * INPUT_COLUMNS, TURNS = (INPUTS + 31) / 32;
  static constexpr int PLANE = 32 * TURNS + 1;  // Odd, so stores spread over banks.

  Octet (*planes)[PLANE];  // Zero outside the image.
  int top, left, height, width;

  // The place in the image of one of the tile's input pixels, or -1.
  __device__ int locate(unsigned pixel) const {
    unsigned y = top + pixel / INPUT_COLUMNS, x = left + pixel % INPUT_COLUMNS;
    return y < (unsigned)height && x < (unsigned)width ? (int)(y * width + x) : -1;
  }

  // From a map of `octets`. `image` is at the chunk. A thread reads octet threadIdx.x % OCTETS, of
  // AHEAD pixels before it needs the first.
  template <int AHEAD, typename Change>
  __device__ void copy(const Octet* __restrict__ image, int octets, Change change) const {
    int octet = threadIdx.x % OCTETS, own = threadIdx.x / OCTETS;
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn += AHEAD) {
      Octet values[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; i++)
        values[i] = image[max(locate(own + 32 * (turn + i)), 0) * octets + octet];
#pragma unroll
      for (int i = 0; i < AHEAD; i++) {
        int pixel = own + 32 * (turn + i);
        if (TURNS % AHEAD == 0 || turn + i < TURNS)
          planes[octet][pixel] = locate(pixel) < 0 ? Octet{} : change(values[i]);
      }
    }
  }

  __device__ void copy(const Octet* __restrict__ image, int octets) const {
    copy<TURNS>(image, octets, [](Octet value) { return value; });
  }

  template <int STEPS>
  __device__ void expand(const Octet* __restrict__ image, int octets, const Octet* weights,
                         const float2* bias, int chunk) const {
    int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int first = threadIdx.x - lane; first < INPUTS; first += THREADS) {
      int place = locate(first + lane);
      // This changes nothing, but keeps the compiler from holding the weights in scarce registers.
      chunk = __shfl_sync(~0u, chunk, first & 31);
      if (top + first / INPUT_COLUMNS < height) {  // Otherwise all 32 are below the image.
        Pair* corner = &planes[lane / 16][first].pairs[lane / 4 % 4];
        auto store = [&](int pixel, int tile, Pair value) {
          corner[4 * (2 * tile * PLANE + pixel)] = value;
        };
        widen<OCTETS / 2, STEPS>(image, max(place, 0), octets, weights, bias, chunk, store);
      }
      __syncwarp();
      if (place < 0)
        for (int octet = 0; octet < OCTETS; octet++) planes[octet][first + lane] = Octet{};
    }
  }

  // A lane's part of the filters of one plane. `filters` is (planes, SIZE * SIZE, lanes).
  __device__ static void read_taps(Pair (&taps)[SIZE][SIZE], const Pair* __restrict__ filters,
                                   int plane) {
#pragma unroll
    for (int tap = 0; tap < SIZE * SIZE; tap++)
      taps[tap / SIZE][tap % SIZE] = filters[(plane * SIZE * SIZE + tap) * 32 + threadIdx.x % 32];
  }

  // On the tensor cores: a tap multiplies 16 pixels of a row by a diagonal matrix. That wastes
  // seven products of eight, and still takes far fewer instructions than one for each product.
  // `finish` gets each row of the output in turn and its sums, up to `rows` of them.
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
        finish(row, sum);
        if (row + 1 == rows) return;
      }
    }
  }

  // Keeps a lane's pair of one half of a row of the output, over inputs that have been used.
  __device__ void keep(int row, int half, Pair pair) const {
    int lane = threadIdx.x % 32;
    planes[threadIdx.x / 32][row * COLUMNS + 8 * half + lane / 4].pairs[lane % 4] = pair;
  }

  // Calls `visit` with a row, a column and an octet, for `rows` and `columns` of the output.
  // Neighbouring threads get neighbouring octets, as a map between blocks has them.
  template <typename Visit>
  __device__ static void each_output(int rows, int columns, Visit visit) {
    int octet = threadIdx.x % OCTETS, x = threadIdx.x / OCTETS % COLUMNS;
    int first = threadIdx.x / OCTETS / COLUMNS;
#pragma unroll
    for (int y = 0; y < ROWS; y += 2)
      if (first + y < min(rows, ROWS) && x < columns) visit(first + y, x, octet);
  }

  // What `keep` has kept goes to a map of `octets`. `corner` is at the tile and the chunk.
  __device__ void write_kept(Octet* __restrict__ corner, int out_width, int octets, int rows,
                             int columns) const {
    __syncthreads();
    each_output(rows, columns, [&](int y, int x, int octet) {
      corner[(y * out_width + x) * octets + octet] = planes[octet][y * COLUMNS + x];
    });
  }
};
