// What cuBLAS lacks for a ConvNeXt: the 7x7 depthwise convolution, and the layer norm.

// It also starts the block's output, as the input plus `out_bias`, for cuBLAS to add to.
// The grid is (chunks of 32 channels * tiles across, tiles down, images).
extern "C" __global__ void __launch_bounds__(128, TURING ? 2 : 4)
    depthwise_7x7(const Octet* input, int height, int width, int octets, const Pair* filters,
                  const Floats* __restrict__ filter_bias, Octet* convolved,
                  const Floats* __restrict__ out_bias, Octet* __restrict__ output) {
  using T = Tile<7, 1, ROWS_7_BY_1, 4>;
  __shared__ Octet planes[4][T::PLANE];
  int chunks = octets / 4, first = blockIdx.x % chunks * 4;
  int top = blockIdx.y * ROWS_7_BY_1, left = blockIdx.x / chunks * T::COLUMNS;
  long long image = (long long)blockIdx.z * height * width * octets + first;
  long long corner = image + (top * width + left) * octets;
  T tile{planes, top - 3, left - 3, height, width};
  tile.copy(input + image, octets);
  Pair taps[7][7];
  T::read_taps(taps, filters, first + threadIdx.x / 32);
  float2 start = filter_bias[first + threadIdx.x / 32].pairs[threadIdx.x % 4];
  Floats bias = out_bias[first + threadIdx.x % 4];
  __syncthreads();

  T::each_output(height - top, width - left, [&](int y, int x, int octet) {
    Octet value = planes[octet][(y + 3) * T::INPUT_COLUMNS + x + 3];
    output[corner + (y * width + x) * octets + octet] = shifted(value, bias);
  });
  __syncthreads();

  tile.convolve(taps, start, height - top, [&](int row, const float(&sums)[4]) {
    tile.keep(row, 0, pack(sums[0], sums[1]));
    tile.keep(row, 1, pack(sums[2], sums[3]));
  });
  tile.write_kept(convolved + corner, width, octets, height - top, width - left);
}

// Over the channels of each pixel. `lanes` threads share a pixel, and hold four octets each at
// most. `scale` and `shift` may both be null, and `output` may be `input`.
extern "C" __global__ void __launch_bounds__(256)
    layer_norm(const Octet* input, int pixels, int octets, int lanes,
               const float* __restrict__ epsilon, const Floats* __restrict__ scale,
               const Floats* __restrict__ shift, Octet* output) {
  int pixel = blockIdx.x * (256 / lanes) + threadIdx.x / lanes, first = threadIdx.x % lanes;
  long long place = (long long)pixel * octets;
  auto holds = [&](int i) { return pixel < pixels && first + i * lanes < octets; };
  auto mean_of = [&](float sum) {
    for (int other = 1; other < lanes; other *= 2) sum += __shfl_xor_sync(~0u, sum, other);
    return sum / (8 * octets);
  };

  Octet held[4];
#pragma unroll
  for (int i = 0; i < 4; i++) held[i] = holds(i) ? input[place + first + i * lanes] : Octet{};
  float sum = 0, squares = 0;
#pragma unroll
  for (int i = 0; i < 16; i++) {
    float2 values = unpack(held[i / 4].pairs[i % 4]);
    sum += values.x + values.y;
  }
  float mean = mean_of(sum);
#pragma unroll
  for (int i = 0; i < 16; i++) {
    float2 values = unpack(held[i / 4].pairs[i % 4]);
    float x = values.x - mean, y = values.y - mean;
    if (holds(i / 4)) squares += x * x + y * y;
  }
  float factor = rsqrtf(mean_of(squares) + *epsilon);

#pragma unroll
  for (int i = 0; i < 4; i++) {
    if (!holds(i)) break;
    int octet = first + i * lanes;
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      float2 values = unpack(held[i].pairs[pair]);
      float x = (values.x - mean) * factor, y = (values.y - mean) * factor;
      if (scale) {
        float2 gain = scale[octet].pairs[pair], more = shift[octet].pairs[pair];
        x = x * gain.x + more.x, y = y * gain.y + more.y;
      }
      held[i].pairs[pair] = pack(x, y);
    }
    output[place + octet] = held[i];
  }
}
