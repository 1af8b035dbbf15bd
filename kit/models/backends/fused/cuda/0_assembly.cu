// Every GPU instruction that C++ lacks. They are written out because cuda_fp16.h is not on
// every machine. The tests replace this file, and only this file, to run the rest on a CPU.

// Two FP16 values, the first in the low half.
typedef unsigned Pair;

__device__ Pair pack(float first, float second) {
  Pair pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
  asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
      : "=r"(pair) : "f"(first), "f"(second));
#endif
  return pair;
}

__device__ float2 unpack(Pair pair) {
  float2 values;
  asm("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
      : "=f"(values.x), "=f"(values.y) : "r"(pair));
  return values;
}

__device__ Pair times(Pair a, Pair b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

__device__ float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// A warp adds the product of a 16x8 and an 8x8 matrix to a 16x8 one. With row = lane / 4 and
// k = 2 * (lane % 4), a lane holds, of each, the elements k and k + 1 of:
// `a0`, `sums[0..1]`: that row; `a1`, `sums[2..3]`: row + 8; `b`: the column numbered `row`.
__device__ void mma8(float (&sums)[4], Pair a0, Pair a1, Pair b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a0), "r"(a1), "r"(b));
}

#if !TURING
// The same as mma8 of (a0, a1, b0) and then of (a2, a3, b1).
__device__ void mma16(float (&sums)[4], Pair a0, Pair a1, Pair a2, Pair a3, Pair b0, Pair b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif
