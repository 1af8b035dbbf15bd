// From a block's squeeze sums to the gate of each channel, in FP32.

constexpr int EXCITE_THREADS = 1024, MOST_CHANNELS = 3072;

// One thread block for each image. `reduce` is (channels + 1, units) and `restore` is
// (units + 1, channels), each with its bias last.
extern "C" __global__ void __launch_bounds__(EXCITE_THREADS)
    excite(const long long* totals, int pixels, int channels, int units,
           const float* __restrict__ reduce, const float2* __restrict__ restore, Pair* gates) {
  __shared__ float means[MOST_CHANNELS], partial[EXCITE_THREADS];
  int thread = threadIdx.x, pairs = channels / 2;
  for (int channel = thread; channel < channels; channel += EXCITE_THREADS)
    means[channel] = totals[blockIdx.x * channels + channel] / (SUM_UNITS * pixels);
  __syncthreads();

  int slices = min(EXCITE_THREADS / units, 32);  // Threads that share the sum of one unit.
  float sum = 0;
  if (thread < slices * units) {
#pragma unroll 8
    for (int channel = thread / units; channel < channels; channel += slices)
      sum += means[channel] * reduce[channel * units + thread % units];
  }
  partial[thread] = sum;
  __syncthreads();

  if (thread < units) {
    for (int slice = 1; slice < slices; slice++) sum += partial[slice * units + thread];
    partial[thread] = silu(sum + reduce[channels * units + thread]);
  }
  __syncthreads();

  for (int pair = thread; pair < pairs; pair += EXCITE_THREADS) {
    float2 logit = restore[units * pairs + pair];
#pragma unroll 8
    for (int unit = 0; unit < units; unit++) {
      float2 weight = restore[unit * pairs + pair];
      logit.x += partial[unit] * weight.x;
      logit.y += partial[unit] * weight.y;
    }
    gates[blockIdx.x * pairs + pair] = pack(sigmoid(logit.x), sigmoid(logit.y));
  }
}
