// What the checks on a decoded image need, row by row. Each row has `lanes` threads.

// `found` is (2, height), zeroed. It gets 65535 less the lowest value, and the highest value.
extern "C" __global__ void row_extremes(int threads, const unsigned short* pixels, int height,
                                        int width, int lanes, unsigned* found) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= threads) return;
  int y = thread / lanes;
  unsigned low = 65535, high = 0;
  for (int x = thread % lanes; x < width; x += lanes) {
    unsigned value = pixels[y * width + x];
    low = min(low, value);
    high = max(high, value);
  }
  atomicMax(found + y, 65535 - low);
  atomicMax(found + height + y, high);
}

// The bits that each row takes in JPEG Lossless with predictor 1; see scan.py. `bits` is zeroed.
extern "C" __global__ void row_bits(int threads, const unsigned short* pixels, int width,
                                    int lanes, const unsigned char* costs, int interval,
                                    int start, unsigned* bits) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= threads) return;
  int y = thread / lanes;
  const unsigned short* row = pixels + y * width;
  unsigned total = 0;
  for (int x = thread % lanes; x < width; x += lanes) {
    int prediction = x ? row[x - 1] : y % interval ? row[-width] : start;
    total += costs[(unsigned short)(row[x] - prediction)];
  }
  atomicAdd(bits + y, total);
}
