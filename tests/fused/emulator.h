// Runs kernels that use shared memory, barriers and tensor cores on one CPU thread.
//
// Every GPU thread is a fibre. A warp runs alone from one barrier to the next, so a missing
// barrier gives wrong numbers. This stands in for 0_assembly.cu, from the PTX manual's layouts.

#include <math.h>
#include <ucontext.h>

#define __device__ inline
#define __global__
#define __shared__ static
#define __align__(bytes) alignas(bytes)
#define __launch_bounds__(...)

struct alignas(8) float2 { float x, y; };
static struct { unsigned x, y, z; } threadIdx, blockIdx, gridDim;
static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }
template <typename T> static void atomicAdd(T* target, T value) { *target += value; }
static void atomicMax(int* target, int value) { *target = max(*target, value); }
static float rsqrtf(float x) { return 1 / sqrtf(x); }

typedef unsigned Pair;
union Halves { _Float16 values[2]; Pair pair; };
static Pair pack(float a, float b) { return Halves{{(_Float16)a, (_Float16)b}}.pair; }
static float2 unpack(Pair pair) {
  Halves halves{.pair = pair};
  return {(float)halves.values[0], (float)halves.values[1]};
}
static Pair times(Pair a, Pair b) {
  return pack(unpack(a).x * unpack(b).x, unpack(a).y * unpack(b).y);
}
static float fast_tanh(float x) { return 2 / (1 + expf(-2 * x)) - 1; }

enum State { READY, AT_MMA, AT_SHUFFLE, AT_BARRIER, DONE };
static struct Fibre {
  void* resume[5];
  State state;
  float* sums;
  Pair a[4], b[2];
  double offered;
  bool started;
  alignas(16) char stack[1 << 15];
} fibres[1024];
static void* scheduler[5];

// swapcontext would make two system calls for each switch.
__attribute__((noipa)) static void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noipa)) static void transfer(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}
static void pause_as(State state) {
  fibres[threadIdx.x].state = state;
  transfer(fibres[threadIdx.x].resume, scheduler);
}

static void __syncthreads() { pause_as(AT_BARRIER); }

static void __syncwarp() { pause_as(AT_SHUFFLE); }

template <typename T>
static T __shfl_sync(unsigned, T value, int lane) {
  fibres[threadIdx.x].offered = value;
  __syncwarp();
  value = fibres[threadIdx.x / 32 * 32 + lane].offered;
  __syncwarp();
  return value;
}

static float __shfl_xor_sync(unsigned mask, float value, int other) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ other);
}

static void multiply(float* sums, Pair a0, Pair a1, Pair a2, Pair a3, Pair b0, Pair b1) {
  Fibre& self = fibres[threadIdx.x];
  self.sums = sums;
  self.a[0] = a0, self.a[1] = a1, self.a[2] = a2, self.a[3] = a3, self.b[0] = b0, self.b[1] = b1;
  pause_as(AT_MMA);
}
static void mma8(float (&sums)[4], Pair a0, Pair a1, Pair b) { multiply(sums, a0, a1, 0, 0, b, 0); }
#if !TURING
#define mma16 multiply
#endif

__attribute__((no_sanitize("undefined"), optimize("O3"))) static void finish_mma(Fibre* warp) {
  float a[16][16], b[16][8], product[16][8] = {};
  for (int lane = 0; lane < 32; lane++) {
    int group = lane / 4, k = lane % 4 * 2;
    for (int i = 0; i < 4; i++) {
      float2 values = unpack(warp[lane].a[i]);
      float* row = a[group + i % 2 * 8] + k + i / 2 * 8;
      row[0] = values.x, row[1] = values.y;
    }
    for (int i = 0; i < 2; i++) {
      float2 values = unpack(warp[lane].b[i]);
      b[k + 8 * i][group] = values.x, b[k + 8 * i + 1][group] = values.y;
    }
  }
  for (int row = 0; row < 16; row++)
    for (int k = 0; k < 16; k++)
      for (int column = 0; column < 8; column++) product[row][column] += a[row][k] * b[k][column];
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++)
      warp[lane].sums[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
}

// On 64-bit Linux an int and a pointer are passed alike, and arguments to spare do no harm.
static void (*kernel)(...);
static long long* arguments;

static void serve() {
  for (;;) {
    long long* a = arguments;
    kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13],
           a[14], a[15]);
    pause_as(DONE);
  }
}

__attribute__((noipa)) static void start(Fibre& fibre) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibre.stack, .ss_size = sizeof fibre.stack};
  makecontext(&context, serve, 0);
  fibre.started = true;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Runs a warp to a barrier or its end. False if only some lanes reach an instruction for them all.
static bool advance(int first) {
  for (;;) {
    int at_mma = 0, at_shuffle = 0;
    for (threadIdx.x = first; threadIdx.x < first + 32u; threadIdx.x++) {
      Fibre& fibre = fibres[threadIdx.x];
      if (fibre.state == DONE) continue;
      fibre.started ? transfer(scheduler, fibre.resume) : start(fibre);
      at_mma += fibre.state == AT_MMA, at_shuffle += fibre.state == AT_SHUFFLE;
    }
    if (at_mma == 32) finish_mma(fibres + first);
    else if (at_shuffle < 32) return !at_mma && !at_shuffle;
  }
}

// False if threads diverge where the hardware does not allow it.
extern "C" bool launch(void (*function)(...), unsigned x, unsigned y, unsigned z, int threads,
                       long long* values) {
  kernel = function, arguments = values, gridDim = {x, y, z};
  for (unsigned block = 0; block < x * y * z; block++) {
    blockIdx = {block % x, block / x % y, block / x / y};
    for (int thread = 0; thread < threads; thread++) fibres[thread].state = READY;
    for (int waiting = threads; waiting;) {
      // Odd blocks go backwards, so that neither order of the warps hides a race.
      for (int i = 0; i < threads; i += 32)
        if (!advance(block % 2 ? threads - 32 - i : i)) return false;
      waiting = 0;
      for (int thread = 0; thread < threads; thread++) waiting += fibres[thread].state != DONE;
      if (waiting % threads) return false;
    }
  }
  return true;
}
