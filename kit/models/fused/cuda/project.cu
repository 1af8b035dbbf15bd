// The second half of a block: the excitation's gates, the projection and the residual. With HEAD
// it is the network's last convolution instead, which has no gates and ends in SiLU.
//
// A thread block makes 8 * PAIRS channels of 128 pixels. The grid is (groups of channels * runs
// of pixels, images). `residual` may be null.
template <int PAIRS, bool HEAD>
__device__ void project(const Octet* __restrict__ input, int count, int octets,
                        const Octet* __restrict__ gates, const Octet* weights, const float2* bias,
                        const Octet* __restrict__ residual, Octet* __restrict__ output,
                        int out_octets) {
  int groups = (out_octets + PAIRS - 1) / PAIRS, group = blockIdx.x % groups;
  int lane = threadIdx.x % 32, first = blockIdx.x / groups * 128 + threadIdx.x - lane;
  if (first >= count) return;
  long long before = (long long)blockIdx.y * count;
  int pixels[4];
#pragma unroll
  for (int row = 0; row < 4; row++) pixels[row] = min(first + lane / 4 + 8 * row, count - 1) * octets;
  Pointwise<PAIRS> product(bias, group);
  product.template add<!HEAD>(input + before * octets, pixels, octets,
                              HEAD ? nullptr : gates + blockIdx.y * octets, weights, group);

#pragma unroll
  for (int i = 0; i < PAIRS; i++) {
    int row = i % 4, part = i / 4, pixel = first + lane / 4 + 8 * row;
    int octet = group * PAIRS + lane % 4 * (PAIRS / 4) + part;
    if (pixel >= count || octet >= out_octets) continue;
    long long place = (before + pixel) * out_octets + octet;
    Octet values = residual ? residual[place] : Octet{};
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      float2 sum = product.result(row, 4 * part + pair), old = unpack(values.pairs[pair]);
      values.pairs[pair] =
          HEAD ? pack(silu(sum.x), silu(sum.y)) : pack(sum.x + old.x, sum.y + old.y);
    }
    output[place] = values;
  }
}

#define PROJECT(NAME, PAIRS, HEAD)                                                               \
  extern "C" __global__ void __launch_bounds__(128)                                              \
      NAME(const Octet* input, int count, int octets, const Octet* gates, const Octet* weights,  \
           const float2* bias, const Octet* residual, Octet* output, int out_octets) {           \
    project<PAIRS, HEAD>(input, count, octets, gates, weights, bias, residual, output,           \
                         out_octets);                                                            \
  }

PROJECT(project_32, 4, false)
PROJECT(project_64, 8, false)
PROJECT(head_64, 8, true)
