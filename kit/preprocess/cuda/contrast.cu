// CLAHE and histogram equalisation, with OpenCV's roundings. Equalisation is one tile.

// Reflection that does not repeat the edge, for tiles that overhang the image.
__device__ int reflect(int index, int size) {
  index %= 2 * size - 2;
  return index < size ? index : 2 * size - 2 - index;
}

// One thread for each pixel of the tiled area. `counts` is (tiles, tiles, 256), zeroed.
extern "C" __global__ void tile_histograms(int threads, const unsigned char* image, int height,
                                           int width, int tiles, int tile_height, int tile_width,
                                           unsigned* counts) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= threads) return;
  int y = thread / (tiles * tile_width), x = thread % (tiles * tile_width);
  int grey = image[reflect(y, height) * width + reflect(x, width)];
  atomicAdd(counts + (y / tile_height * tiles + x / tile_width) * 256 + grey, 1u);
}

// One thread for each tile: clip its histogram, spread the excess, and accumulate.
extern "C" __global__ void clahe_tables(int threads, const unsigned* counts, int area, int limit,
                                        unsigned char* tables) {
  int tile = blockIdx.x * blockDim.x + threadIdx.x;
  if (tile >= threads) return;
  counts += tile * 256;
  int excess = 0;
  for (int grey = 0; grey < 256; grey++) excess += max((int)counts[grey] - limit, 0);
  int rest = excess % 256, step = rest ? 256 / rest : 1, total = 0;
  for (int grey = 0; grey < 256; grey++) {
    total += min((int)counts[grey], limit) + excess / 256;
    total += grey % step == 0 && grey / step < rest;
    tables[tile * 256 + grey] = min((int)rintf(total * (255.f / area)), 255);
  }
}

// One thread for each pixel: blend the tables of the four nearest tiles, in place.
extern "C" __global__ void clahe_blend(int threads, unsigned char* image, int width, int tiles,
                                       int tile_height, int tile_width,
                                       const unsigned char* tables) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= threads) return;
  float y = (thread / width) * (1.f / tile_height) - 0.5f;
  float x = (thread % width) * (1.f / tile_width) - 0.5f;
  int row = (int)floorf(y), column = (int)floorf(x), grey = image[thread];
  float down = y - row, across = x - column;
  auto blend_row = [&](int tile_row) -> float {
    const unsigned char* line = tables + tile_row * tiles * 256 + grey;
    return line[max(column, 0) * 256] * (1.f - across) +
           line[min(column + 1, tiles - 1) * 256] * across;
  };
  float level = blend_row(max(row, 0)) * (1.f - down) + blend_row(min(row + 1, tiles - 1)) * down;
  image[thread] = min((int)rintf(level), 255);
}

// One thread for each grey level.
extern "C" __global__ void equalize_table(int threads, const unsigned* counts, int area,
                                          unsigned char* table) {
  int grey = blockIdx.x * blockDim.x + threadIdx.x;
  if (grey >= threads) return;
  int darkest = 0, total = 0;
  while (!counts[darkest]) darkest++;
  for (int level = darkest + 1; level <= grey; level++) total += counts[level];
  int others = area - counts[darkest];
  table[grey] = others ? min((int)rintf(total * (255.f / others)), 255) : grey;
}

extern "C" __global__ void apply_table(int threads, unsigned char* image,
                                       const unsigned char* table) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread < threads) image[thread] = table[image[thread]];
}
