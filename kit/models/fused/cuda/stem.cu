// From uint8 pixels through normalisation, the 3x3 convolution of stride 2 and SiLU, in FP32.
//
// `taps` is (19, channels): nine slopes, nine offsets and the bias. A tap adds slope * pixel +
// offset, but nothing outside the image, because the network pads after normalising.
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
#pragma unroll
  for (int tap = 0; tap < 9; tap++) {
    Channels slope = table[tap * octets], offset = table[(9 + tap) * octets];
    int y = 2 * blockIdx.y - pad_top + tap / 3;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      int x = 2 * (left + i) - pad_left + tap % 3;
      if (y < 0 || y >= height || x < 0 || x >= width) continue;
      float pixel = images[y * width + x];
#pragma unroll
      for (int c = 0; c < 8; c++) sums[i].values[c] += slope.values[c] * pixel + offset.values[c];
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
