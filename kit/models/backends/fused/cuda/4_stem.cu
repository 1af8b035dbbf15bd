// A network's first convolution, from a float32 image of a few channels, in FP32.
//
// `taps` is (inputs * SIZE * SIZE + 1, octets), and ends with the bias. A thread makes one octet of
// four pixels in a row. The grid is (runs of threads, rows, images).
template <int SIZE, int STRIDE, bool SILU>
__device__ void stem(const float* __restrict__ images, int height, int width, int inputs,
                     int pad_top, int pad_left, const Floats* __restrict__ taps,
                     Octet* __restrict__ output, int out_width, int octets) {
  int thread = blockIdx.x * 128 + threadIdx.x, octet = thread % octets, left = thread / octets * 4;
  if (left >= out_width) return;
  taps += octet;
  images += (long long)blockIdx.z * height * width * inputs;
  Floats bias = taps[inputs * SIZE * SIZE * octets], sums[4] = {bias, bias, bias, bias};
  int top = STRIDE * blockIdx.y - pad_top, first = STRIDE * left - pad_left;
#pragma unroll 1
  for (int input = 0; input < inputs; input++, taps += SIZE * SIZE * octets) {
#pragma unroll 1
    for (int row = 0; row < SIZE; row++) {
      float pixels[3 * STRIDE + SIZE];
#pragma unroll
      for (int i = 0; i < 3 * STRIDE + SIZE; i++) {
        unsigned y = top + row, x = first + i;
        bool inside = y < (unsigned)height && x < (unsigned)width;
        pixels[i] = inside ? images[(y * width + x) * inputs + input] : 0;
      }
#pragma unroll
      for (int column = 0; column < SIZE; column++) {
        Floats tap = taps[(SIZE * row + column) * octets];
#pragma unroll
        for (int i = 0; i < 16; i++) {
          float pixel = pixels[i / 4 * STRIDE + column];
          sums[i / 4].pairs[i % 4].x += tap.pairs[i % 4].x * pixel;
          sums[i / 4].pairs[i % 4].y += tap.pairs[i % 4].y * pixel;
        }
      }
    }
  }
  output += (((long long)blockIdx.z * gridDim.y + blockIdx.y) * out_width + left) * octets + octet;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    if (left + i >= out_width) break;
    Octet values;
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      float2 sum = sums[i].pairs[pair];
      values.pairs[pair] = SILU ? pack(silu(sum.x), silu(sum.y)) : pack(sum.x, sum.y);
    }
    output[i * octets] = values;
  }
}

#define STEM(NAME, SIZE, STRIDE, SILU)                                                           \
  extern "C" __global__ void __launch_bounds__(128, 5)                                           \
      NAME(const float* images, int height, int width, int inputs, int pad_top, int pad_left,    \
           const Floats* taps, Octet* output, int out_width, int octets) {                       \
    stem<SIZE, STRIDE, SILU>(images, height, width, inputs, pad_top, pad_left, taps, output,     \
                             out_width, octets);                                                 \
  }

STEM(stem_3x3, 3, 2, true)   // EfficientNet
STEM(stem_4x4, 4, 4, false)  // ConvNeXt
