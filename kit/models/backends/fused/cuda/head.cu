// The network's last convolution, with its SiLU. A thread block makes 64 channels of 128 pixels.
// The grid is (groups of channels * runs of pixels, images).
extern "C" __global__ void __launch_bounds__(128)
    head(const Octet* input, int count, int octets, const Octet* weights, const float2* bias,
         Pair* __restrict__ output, int groups) {
  int lane = threadIdx.x % 32, first = blockIdx.x / groups * 128 + threadIdx.x - lane;
  int group = blockIdx.x % groups;
  if (first >= count) return;
  long long before = (long long)blockIdx.y * count;
  output += ((before + first) * groups + group) * 32 + lane / 4;
  widen<4>(input + before * octets, min(first + lane, count - 1), octets, weights, bias, group,
           [&](int pixel, int tile, Pair value) {
             if (first + pixel < count) output[pixel * groups * 32 + 8 * tile] = value;
           });
}
