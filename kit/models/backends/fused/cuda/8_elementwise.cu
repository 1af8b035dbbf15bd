// Steps around the libraries' products that PyTorch would take several times as long for.

// From pixels of 8 or 16 bits to a network's input, with `channels` floats for each. A thread makes
// four of the `count` floats. `scaling` has each channel's slope and offset.
extern "C" __global__ void __launch_bounds__(256)
    normalise(const unsigned char* __restrict__ pixels, int bytes, int channels,
              const float2* __restrict__ scaling, float* __restrict__ output, int count) {
  struct __align__(16) Four {
    float values[4];
  } made;
  unsigned first = 4 * (blockIdx.x * 256 + threadIdx.x);
  if (first >= (unsigned)count) return;
  unsigned pixel = first / channels, channel = first % channels, last = (count - 1u) / channels;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    unsigned place = pixel < last ? pixel : last;
    float value = bytes == 1 ? pixels[place] : ((const unsigned short*)pixels)[place];
    made.values[i] = value * scaling[channel].x + scaling[channel].y;
    if (++channel == (unsigned)channels) channel = 0, pixel++;
  }
  *(Four*)(output + first) = made;  // It has room for whole fours.
}

// In the rest, a thread takes one of an image's `count` octets, of which a row has `octets`. The
// grid is (runs of threads, images).

// A projection's weights times each image's gates.
extern "C" __global__ void __launch_bounds__(256)
    gate_weights(Octet* __restrict__ output, int count, int octets,
                 const Octet* __restrict__ weights, const Octet* __restrict__ gates) {
  int thread = blockIdx.x * 256 + threadIdx.x;
  if (thread >= count) return;
  Octet own = weights[thread], gate = gates[blockIdx.y * octets + thread % octets];
#pragma unroll
  for (int i = 0; i < 4; i++) own.pairs[i] = times(own.pairs[i], gate.pairs[i]);
  output[(long long)blockIdx.y * count + thread] = own;
}

// What cuBLAS adds a projection to: the bias, and any residual.
extern "C" __global__ void __launch_bounds__(256)
    start_sums(Octet* __restrict__ output, int count, int octets, const Floats* __restrict__ bias,
               const Octet* __restrict__ residual) {
  int thread = blockIdx.x * 256 + threadIdx.x;
  if (thread >= count) return;
  long long place = (long long)blockIdx.y * count + thread;
  output[place] = shifted(residual ? residual[place] : Octet{}, bias[thread % octets]);
}

// What follows a library's convolution, in place: the bias, SiLU and any residual.
extern "C" __global__ void __launch_bounds__(256)
    activate(Octet* __restrict__ values, int count, int octets, const Floats* __restrict__ bias,
             const Octet* __restrict__ residual) {
  int thread = blockIdx.x * 256 + threadIdx.x;
  if (thread >= count) return;
  long long place = (long long)blockIdx.y * count + thread;
  Octet own = values[place], old = residual ? residual[place] : Octet{};
  Floats more = bias[thread % octets];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    float2 sums = unpack(own.pairs[i]), before = unpack(old.pairs[i]);
    own.pairs[i] = pack(before.x + silu(sums.x + more.pairs[i].x),
                        before.y + silu(sums.y + more.pairs[i].y));
  }
  values[place] = own;
}
