// Finding the tiles that see nothing but background, so that one can stand for many.

constexpr int CELL = 8, PLAN_THREADS = 1024;

// Marks each square of CELL pixels that holds anything but the image's darkest corner. `marks` is
// (images, 1 + columns, 1 + rows), zeroed. A thread takes one float of a row, down one cell. The
// grid is (runs of threads, rows of cells, images).
extern "C" __global__ void __launch_bounds__(256)
    mark_cells(const float* __restrict__ images, int height, int width, int channels,
               int* __restrict__ marks) {
  int thread = blockIdx.x * 256 + threadIdx.x, row = width * channels;
  if (thread >= row) return;
  images += (long long)blockIdx.z * height * row;
  int darkest = 0;
#pragma unroll
  for (int i = 1; i < 4; i++) {
    int corner = i / 2 * (height - 1) * row + i % 2 * (row - channels);
    if (images[corner] < images[darkest]) darkest = corner;
  }
  float background = images[darkest + thread % channels];
  bool differs = false;
#pragma unroll
  for (int i = 0; i < CELL; i++)
    differs |= images[min((int)blockIdx.y * CELL + i, height - 1) * row + thread] != background;
  int column = blockIdx.z * ((width + CELL - 1) / CELL + 1) + 1 + thread / channels / CELL;
  if (differs) marks[column * (gridDim.y + 1) + 1 + blockIdx.y] = 1;
}

// Along one axis of the image, the pixels that a tile's values depend on.
struct Reach {
  int first_cell, end_cell;
  bool inside;  // Otherwise a layer's zero padding has a part in them.

  __device__ Reach(int first, int size, int side)
      : first_cell(max(first, 0) / CELL),
        end_cell((min(first + size, side) + CELL - 1) / CELL),
        inside(first >= 0 && first + size <= side) {}
};

struct Kind {
  int tiles, last;
};

// Tiles of background are equal if they lie alike to the image's border, so they come in kinds:
// one for each row of tiles near the top or the bottom, one for each column near a side, and one
// for all the rest. The last tile of each kind is computed for them all.
//
// `counts` has the marks above and to the left of each cell. Tile number n depends on `size` pixels
// from `start + n * step`. `kinds` is (images, down + across + 1), zeroed. A thread block takes an
// image.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS)
    plan_tiles(const int* __restrict__ counts, int height, int width, int y_step, int y_start,
               int y_size, int x_step, int x_start, int x_size, int down, int across, int tile_rows,
               Kind* kinds, TilePlan* __restrict__ plans) {
  int pitch = (width + CELL - 1) / CELL + 1, tiles = down * across, inner = down + across;
  counts += blockIdx.x * ((height + CELL - 1) / CELL + 1) * pitch;
  kinds += blockIdx.x * (inner + 1), plans += blockIdx.x * tiles;

  auto kind_of = [&](int tile) {  // -1 for a tile that stands for itself alone.
    Reach y(y_start + tile / across * y_step, y_size, height);
    Reach x(x_start + tile % across * x_step, x_size, width);
    const int *above = counts + y.first_cell * pitch, *below = counts + y.end_cell * pitch;
    int marks = below[x.end_cell] - below[x.first_cell] - above[x.end_cell] + above[x.first_cell];
    if (marks) return -1;
    if (y.inside) return x.inside ? inner : down + tile % across;
    return x.inside ? tile / across : -1;
  };
  for (int tile = threadIdx.x; tile < tiles; tile += PLAN_THREADS) {
    int kind = kind_of(tile);
    if (kind >= 0) atomicAdd(&kinds[kind].tiles, 1), atomicMax(&kinds[kind].last, tile);
  }
  __syncthreads();

  for (int tile = threadIdx.x; tile < tiles; tile += PLAN_THREADS) {
    int kind = kind_of(tile);
    TilePlan plan = {1, -1, -1};
    if (kind >= 0) {
      int last = kinds[kind].last;
      plan.copies = tile == last ? kinds[kind].tiles : 0;
      if (kind >= down) plan.y = last / across * tile_rows;
      if (kind < down || kind == inner) plan.x = last % across * TILE_COLUMNS;
    }
    plans[tile] = plan;
  }
}
