// Sampling and the NES update. The definitions, with shapes, are in nes.py.

// Where pixel `at` of `target` falls among `source` pixels: the left neighbour and the right's share.
__device__ inline int locate(int at, int target, int source, float* share) {
    const int twice = 2 * target, numerator = (2 * at + 1) * source - target;
    const int left = numerator < 0 ? 0 : numerator / twice;
    const bool between = numerator > 0 && left < source - 1;
    *share = between ? (float)(numerator - left * twice) / (float)twice : 0.0f;
    return left;
}

// One pixel of a (seed_h, seed_w) plane, resized bilinearly to (height, width).
__device__ inline float upsampled(const float* seed, int pixel, int height, int width, int seed_h,
                                  int seed_w) {
    if (seed_h == height && seed_w == width) return seed[pixel];
    float down, across;
    const int y = locate(pixel / width, height, seed_h, &down);
    const int x = locate(pixel % width, width, seed_w, &across);
    const float* top = seed + y * seed_w + x;
    const float* bottom = down > 0.0f ? top + seed_w : top;
    const int right = across > 0.0f;
    const float upper = top[0] + across * (top[right] - top[0]);
    const float lower = bottom[0] + across * (bottom[right] - bottom[0]);
    return upper + down * (lower - upper);
}

// Noise, upsampling and the tanh mapping in one pass. `shift` may be null.
extern "C" __global__ void sample(float* out, const float* mean, const float* shift,
                                  const float* table, const int* offsets, const float* scales,
                                  const int* slot_of_row, float amplitude, i64 planes, int channels,
                                  int height, int width, int seed_h, int seed_w) {
    const int area = height * width;
    PLANE_LOOP(plane, pixel, planes, area) {
        const unsigned row = plane / channels;
        const i64 own = ((i64)slot_of_row[row] * channels + plane % channels) * area + pixel;
        const float noise = upsampled(table + offsets[plane], pixel, height, width, seed_h, seed_w);
        const float value = amplitude * tanhf(mean[own] + scales[row] * noise);
        out[(i64)plane * area + pixel] = shift ? value + shift[own] : value;
    }
}

// One block a population.
extern "C" __global__ void z_scores(float* out, const float* losses, float* spread,
                                    const int* slots, const int* starts, const int* sizes,
                                    float memory, i64 populations) {
    BLOCK_LOOP(population, populations) {
        const float* loss = losses + starts[population];
        const int size = sizes[population];
        const float old = spread[slots[population]];
        float sum = 0.0f, squares = 0.0f;
        THREAD_LOOP(i, size) sum += loss[i] - loss[0];
        const float centre = block_reduce(sum, Sum()) / (float)size;
        THREAD_LOOP(i, size) {
            const float centred = loss[i] - loss[0] - centre;
            squares += centred * centred;
        }
        float variance = block_reduce(squares, Sum()) / (float)size;
        if (old > 0.0f) variance += memory * (old - variance);
        if (threadIdx.x == 0) spread[slots[population]] = variance;
        const float deviation = variance > 0.0f ? sqrtf(variance) : 1.0f;
        THREAD_LOOP(i, size) out[starts[population] + i] = (loss[i] - loss[0] - centre) / deviation;
    }
}

// The weighted sum of each population's seeds, at the seed's resolution.
extern "C" __global__ void combine(float* step, const float* weights, const float* table,
                                   const int* offsets, const float* scales, const int* starts,
                                   const int* sizes, const float* rate, i64 planes, int channels,
                                   int area) {
    PLANE_LOOP(plane, pixel, planes, area) {
        const unsigned population = plane / channels, channel = plane % channels;
        const int first = starts[population], end = first + sizes[population];
        float sum = 0.0f;
        for (int row = first; row < end; ++row) {
            const float share = weights[row] * scales[row] * rate[population];
            sum += share * table[offsets[row * channels + channel] + pixel];
        }
        step[(i64)plane * area + pixel] = sum;
    }
}

extern "C" __global__ void move_mean(float* mean, const float* step, const int* slots,
                                     const float* keep, i64 planes, int channels, int height,
                                     int width, int seed_h, int seed_w) {
    const int area = height * width;
    PLANE_LOOP(plane, pixel, planes, area) {
        const unsigned population = plane / channels;
        const i64 own = ((i64)slots[population] * channels + plane % channels) * area + pixel;
        const float* seed = step + (i64)plane * seed_h * seed_w;
        mean[own] = keep[population] * mean[own] +
                    upsampled(seed, pixel, height, width, seed_h, seed_w);
    }
}
