// Table, flip, crop, padding and OpenCV's INTER_AREA in one pass.
//
// INTER_AREA is three algorithms, each with its own rounding. All are followed operation for
// operation, which needs --fmad=false: the JPEG step would amplify a difference of one level.

enum Mode { AREA, BOX, ENLARGE };  // any shrink; whole factors; either side grows

// The canvas lines [first, last] behind one output line. Between the ends, each weighs `body`.
struct Taps {
  int first, last;
  float head, body, tail;
  __device__ float weight(int line) const {
    return line == first ? head : line == last ? tail : body;
  }
};

__device__ Taps shrinking_taps(int index, int source, double scale) {
  double from = index * scale, to = from + scale, cell = fmin(scale, source - from);
  int stop = min((int)floor(to), source - 1), start = min((int)ceil(from), stop);
  float body = (float)(1.0 / cell);
  Taps taps = {start, stop - 1, body, body, body};
  if (to - stop > 1e-3) {
    taps.last = stop;
    taps.tail = (float)(fmin(fmin(to - stop, 1.0), cell) / cell);
    if (start == stop) taps.head = taps.tail;
  }
  if (start - from > 1e-3) {
    taps.first = start - 1;
    taps.head = (float)((start - from) / cell);
  }
  return taps;
}

// Two lines, with weights in 2048ths.
__device__ Taps enlarging_taps(int index, int source, double zoom, bool across) {
  int first = (int)floor(index * (1.0 / zoom));
  float part = (float)((index + 1) - (first + 1) * zoom);
  part = part <= 0 || (across && first >= source - 1) ? 0.f : part - floorf(part);
  Taps taps = {min(first, source - 1), min(first + 1, source - 1), rintf((1.f - part) * 2048.f),
               0.f, rintf(part * 2048.f)};
  return taps;
}

// One thread for each output row, then one for each output column.
extern "C" __global__ void resize_taps(int threads, int mode, int canvas_height, int canvas_width,
                                       int out_height, int out_width, Taps* taps) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= threads) return;
  bool across = thread >= out_height;
  int index = across ? thread - out_height : thread;
  int source = across ? canvas_width : canvas_height, target = across ? out_width : out_height;
  double zoom = (double)target / source;
  if (mode == BOX) {
    int factor = source / target;
    Taps box = {index * factor, (index + 1) * factor - 1, 1.f, 1.f, 1.f};
    taps[thread] = box;
  } else {
    taps[thread] = mode == AREA ? shrinking_taps(index, source, 1.0 / zoom)
                                : enlarging_taps(index, source, zoom, across);
  }
}

// One thread for each output pixel.
extern "C" __global__ void resize(int threads, int mode, const unsigned short* pixels, int width,
                                  const unsigned char* table, int low, int flip, int top,
                                  int bottom, int right, int pad_rows, const Taps* taps,
                                  int out_height, int out_width, unsigned char* out) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= threads) return;
  Taps down = taps[thread / out_width], across = taps[out_height + thread % out_width];
  auto canvas = [&](int y, int x) -> int {
    y += top - pad_rows;
    if (y < top || y >= bottom || x >= right) return 0;
    return table[pixels[y * width + (flip ? width - 1 - x : x)] - low];
  };

  int level;
  if (mode == AREA) {
    float total = 0;
    for (int y = down.first; y <= down.last; y++) {
      float line = 0;
      for (int x = across.first; x <= across.last; x++) line += canvas(y, x) * across.weight(x);
      total += line * down.weight(y);
    }
    level = (int)rintf(total);
  } else if (mode == BOX) {
    int total = 0, rows = down.last - down.first + 1, columns = across.last - across.first + 1;
    for (int y = down.first; y <= down.last; y++)
      for (int x = across.first; x <= across.last; x++) total += canvas(y, x);
    level = rows == 2 && columns == 2 ? (total + 2) >> 2
                                      : (int)rintf(total * (1.f / (rows * columns)));
  } else {
    auto share = [&](int y, float weight) -> int {
      int line = canvas(y, across.first) * (int)across.head +
                 canvas(y, across.last) * (int)across.tail;
      return ((int)weight * (line >> 4)) >> 16;
    };
    level = (share(down.first, down.head) + share(down.last, down.tail) + 2) >> 2;
  }
  out[thread] = min(level, 255);
}
