// The second half of a block: the excitation's gates, the projection and the residual.
//
// A warp makes a group of OCTETS octets for 32 pixels. Lane L works on the pixels L / 4 + 8 * run,
// for runs 0 to 3. It reads one pair of each plane, and `weights.py` orders the outputs so that it
// ends with whole octets. The grid is (groups * runs of 128 pixels, images). `residual` may be
// null.
template <int OCTETS>
__device__ void project(const Pair* __restrict__ input, int count, int octets,
                        const Pair* __restrict__ gates, const Octet* __restrict__ weights,
                        const float2* __restrict__ bias, const Octet* __restrict__ residual,
                        Octet* __restrict__ output, int out_octets) {
  int groups = (out_octets + OCTETS - 1) / OCTETS, group = blockIdx.x % groups;
  int lane = threadIdx.x % 32, first = blockIdx.x / groups * 128 + threadIdx.x - lane;
  if (first >= count) return;
  long long image = blockIdx.y;
  int plane = 4 * plane_size(count);
  input += image * octets * plane + 4 * first + lane;
  gates += image * octets * 4 + lane % 4;
  weights += group * ((octets + 3) / 4) * OCTETS * 32 + lane;

  // The next four planes are on their way while these are multiplied.
  Pair next[4][4], next_gates[4];
  auto fetch = [&](int first_octet) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      int octet = min(first_octet + i, octets - 1);  // Past the last channel the weights are zero.
      next_gates[i] = gates[4 * octet];
#pragma unroll
      for (int run = 0; run < 4; run++) next[i][run] = (input + octet * plane)[32 * run];
    }
  };
  fetch(0);

  // Where a lane's octet number `i` goes in its image, or -1.
  auto place = [&](int i) {
    int pixel = first + lane / 4 + 8 * (i % 4), octet = group * OCTETS + i / 4 * 4 + lane % 4;
    return pixel < count && octet < out_octets ? pixel * out_octets + octet : -1;
  };
  float sums[OCTETS][2][4];
  auto sum_of = [&](int i, int pair) { return sums[i / 4 * 4 + pair][i % 4 / 2] + i % 2 * 2; };
#pragma unroll
  for (int i = 0; i < OCTETS; i++) {
    Octet old = residual ? residual[image * count * out_octets + max(place(i), 0)] : Octet{};
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      float2 start = bias[(group * OCTETS + i / 4 * 4 + pair) * 4 + lane % 4];
      sum_of(i, pair)[0] = start.x + unpack(old.pairs[pair]).x;
      sum_of(i, pair)[1] = start.y + unpack(old.pairs[pair]).y;
    }
  }

#pragma unroll 1
  for (int octet = 0; octet < octets; octet += 4, weights += OCTETS * 32) {
    Pair a[4][4];
#pragma unroll
    for (int i = 0; i < 16; i++) a[i / 4][i % 4] = times(next[i / 4][i % 4], next_gates[i / 4]);
    fetch(octet + 4);
#pragma unroll
    for (int part = 0; part < OCTETS; part++) {
      Octet b = weights[part * 32];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        int k = i / 2 * 2, run = i % 2 * 2;
        mma16(sums[part][i % 2], a[k][run], a[k][run + 1], a[k + 1][run], a[k + 1][run + 1],
              b.pairs[k], b.pairs[k + 1]);
      }
    }
  }

  output += image * count * out_octets;
#pragma unroll
  for (int i = 0; i < OCTETS; i++) {
    Octet values;
#pragma unroll
    for (int pair = 0; pair < 4; pair++)
      values.pairs[pair] = pack(sum_of(i, pair)[0], sum_of(i, pair)[1]);
    if (place(i) >= 0) output[place(i)] = values;
  }
}

#define PROJECT(NAME, OCTETS)                                                                    \
  extern "C" __global__ void __launch_bounds__(128, 3)                                           \
      NAME(const Pair* input, int count, int octets, const Pair* gates, const Octet* weights,    \
           const float2* bias, const Octet* residual, Octet* output, int out_octets) {           \
    project<OCTETS>(input, count, octets, gates, weights, bias, residual, output, out_octets);   \
  }

PROJECT(project_32, 4)
PROJECT(project_64, 8)
