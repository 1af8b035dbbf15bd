// From a block's squeeze sums to the gate of each channel, in FP32.

constexpr int EXCITE_THREADS = 256;

// A thread block makes one hidden unit of one image. `weights` is (units, channels). The grid is
// (units, images).
extern "C" __global__ void __launch_bounds__(EXCITE_THREADS)
    squeeze(const long long* __restrict__ totals, int pixels, int channels,
            const float* __restrict__ weights, const float* __restrict__ bias, float* hidden) {
  __shared__ float partial[EXCITE_THREADS / 32];
  int unit = blockIdx.x;
  float sum = 0;
#pragma unroll 4
  for (int channel = threadIdx.x; channel < channels; channel += EXCITE_THREADS)
    sum += (float)totals[blockIdx.y * channels + channel] * weights[unit * channels + channel];
#pragma unroll
  for (int other = 1; other < 32; other *= 2) sum += __shfl_xor_sync(~0u, sum, other);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x) return;
  for (int warp = 1; warp < EXCITE_THREADS / 32; warp++) sum += partial[warp];
  hidden[blockIdx.y * gridDim.x + unit] = silu(sum / (SUM_UNITS * pixels) + bias[unit]);
}

// Eight threads make one pair of gates, and zero its sums for the next batch. `weights` is
// (units, channels). The grid is (runs of pairs, images).
extern "C" __global__ void __launch_bounds__(EXCITE_THREADS)
    excite(const float* __restrict__ hidden, int pairs, int units,
           const float2* __restrict__ weights, const float2* __restrict__ bias, Pair* gates,
           long long* totals) {
  int thread = blockIdx.x * EXCITE_THREADS + threadIdx.x;
  int pair = thread / 32 * 4 + thread % 4, slice = thread % 32 / 4;
  if (pair >= pairs) return;
  float2 sum = slice ? float2{0, 0} : bias[pair];
#pragma unroll 8
  for (int unit = slice; unit < units; unit += 8) {
    float2 weight = weights[unit * pairs + pair];
    sum.x += hidden[blockIdx.y * units + unit] * weight.x;
    sum.y += hidden[blockIdx.y * units + unit] * weight.y;
  }
#pragma unroll
  for (int other = 4; other < 32; other *= 2) {
    sum.x += __shfl_xor_sync(~0u, sum.x, other);
    sum.y += __shfl_xor_sync(~0u, sum.y, other);
  }
  int place = blockIdx.y * pairs + pair;
  if (slice == 0) gates[place] = pack(1 / (1 + expf(-sum.x)), 1 / (1 + expf(-sum.y)));
  if (slice < 2) totals[2 * place + slice] = 0;
}
