// From uint8 pixels through normalisation, the 3x3 convolution of stride 2 and SiLU, in FP32.
//
// `taps` is (19, channels): nine slopes, nine offsets, and the bias with the offsets added. A tap
// outside the image takes its offset back, because the network pads after normalising.
// A thread makes one octet of four pixels in a row. The grid is (runs of threads, rows, images).
extern "C" __global__ void __launch_bounds__(128)
    stem(const unsigned char* __restrict__ images, int height, int width, int pad_top,
         int pad_left, const float* __restrict__ taps, Octet* __restrict__ output, int out_width,
         int octets) {
  struct __align__(16) Channels {
    float values[8];
  };
  int thread = blockIdx.x * 128 + threadIdx.x, octet = thread % octets, left = thread / octets * 4;
  if (left >= out_width) return;
  const Channels* table = (const Channels*)taps + octet;
  images += (long long)blockIdx.z * height * width;
  Channels bias = table[18 * octets], sums[4] = {bias, bias, bias, bias};
  int top = 2 * blockIdx.y - pad_top, first = 2 * left - pad_left;
#pragma unroll
  for (int row = 0; row < 3; row++) {
    float pixels[9];
#pragma unroll
    for (int i = 0; i < 9; i++) {
      unsigned y = top + row, x = first + i;
      pixels[i] = y < (unsigned)height && x < (unsigned)width ? images[y * width + x] : 0;
    }
#pragma unroll
    for (int column = 0; column < 3; column++) {
      Channels slope = table[(3 * row + column) * octets];
#pragma unroll
      for (int i = 0; i < 32; i++)
        sums[i / 8].values[i % 8] += slope.values[i % 8] * pixels[i / 8 * 2 + column];
    }
  }
  if (top < 0 || top + 3 > height || first < 0 || first + 9 > width) {
    for (int tap = 0; tap < 9; tap++) {
      Channels offset = table[(9 + tap) * octets];
#pragma unroll
      for (int i = 0; i < 32; i++) {
        int y = top + tap / 3, x = first + i / 8 * 2 + tap % 3;
        if (y < 0 || y >= height || x < 0 || x >= width)
          sums[i / 8].values[i % 8] -= offset.values[i % 8];
      }
    }
  }
  output += (((long long)blockIdx.z * gridDim.y + blockIdx.y) * out_width + left) * octets + octet;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    if (left + i >= out_width) break;
    Octet values;
#pragma unroll
    for (int pair = 0; pair < 4; pair++)
      values.pairs[pair] = pack(silu(sums[i].values[2 * pair]), silu(sums[i].values[2 * pair + 1]));
    output[i * octets] = values;
  }
}
