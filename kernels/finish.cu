// Projection, rounding and preprocessing. The definitions, with shapes, are in finish.py.

#define LEVELS 255.0f
#define L2_TRIES 40
#define L2_AIM 0.99f
#define L2_ENOUGH 0.975f

// `fed` is null when the model takes the pixels as they are. `statistics` is means, then deviations.
#define FEED_PARAMETERS \
    float *fed, const float *statistics, float scale, int reverse, int last, int channels, int area
#define FEED fed, statistics, scale, reverse, last, channels, area

__device__ inline void emit(float value, i64 row, int channel, int pixel, FEED_PARAMETERS) {
    if (!fed) return;
    if (reverse) channel = channels - 1 - channel;
    const int at = last ? pixel * channels + channel : channel * area + pixel;
    fed[row * channels * area + at] =
        (value * scale - statistics[channel]) / statistics[channels + channel];
}

extern "C" __global__ void preprocess(const float* rows, i64 planes, FEED_PARAMETERS) {
    PLANE_LOOP(plane, pixel, planes, area) {
        emit(rows[(i64)plane * area + pixel], plane / channels, plane % channels, pixel, FEED);
    }
}

// `probes` may be null.
extern "C" __global__ void finish_linf(float* rows, const float* clean, const float* low,
                                       const float* high, const int* slot_of_row,
                                       const bool* probes, int grid, i64 planes, FEED_PARAMETERS) {
    PLANE_LOOP(plane, pixel, planes, area) {
        const unsigned row = plane / channels, channel = plane % channels;
        const i64 at = (i64)plane * area + pixel;
        const i64 own = ((i64)slot_of_row[row] * channels + channel) * area + pixel;
        float value = rows[at] + clean[own];
        if (probes && probes[row]) {
            value = clamp(value, 0.0f, 1.0f);
        } else {
            value = clamp(value, low[own], high[own]);
            if (grid) value = rintf(value * LEVELS) / LEVELS;
        }
        rows[at] = value;
        emit(value, row, channel, pixel, FEED);
    }
}

__device__ inline float place(const float* move, const float* centre, const float* dither, int i,
                              float factor) {
    const float value = clamp(move[i] * factor + centre[i], 0.0f, 1.0f);
    return dither ? rintf(value * LEVELS + dither[i]) / LEVELS : value;
}

// The last factor tried that kept the row inside the ball, or 0. All threads take the same branches.
__device__ float fit_to_sphere(const float* move, const float* centre, const float* dither,
                               int size, float radius, float first_aim) {
    float squares = 0.0f;
    THREAD_LOOP(i, size) squares += move[i] * move[i];
    const float asked = sqrtf(block_reduce(squares, Sum()));
    const float enough = asked >= radius ? L2_ENOUGH * radius : 0.0f;
    float factor = fminf(1.0f, first_aim / fmaxf(asked, radius / 2.0f));
    float low = 0.0f, high = -1.0f;  // negative until some factor is too large
    for (int attempt = 1; attempt <= L2_TRIES; ++attempt) {
        squares = 0.0f;
        THREAD_LOOP(i, size) {
            const float offset = place(move, centre, dither, i, factor) - centre[i];
            squares += offset * offset;
        }
        const float length = sqrtf(block_reduce(squares, Sum()));
        if (length <= radius) {
            low = factor;
            if (length >= enough) break;
        } else {
            high = factor;
        }
        const float guess = factor * (L2_AIM * radius / fmaxf(length, radius / 2.0f));
        if (attempt < 4 && low < guess && (high < 0.0f || guess < high)) {
            factor = guess;
        } else {
            factor = high < 0.0f ? 2.0f * factor : (low + high) / 2.0f;
        }
    }
    return low;
}

// One block a row. `dither` is null off the 8-bit grid; `probes` may be null.
extern "C" __global__ void finish_l2(float* rows, const float* clean, const float* dither,
                                     const int* slot_of_row, const bool* probes, float radius,
                                     float first_aim, i64 count, FEED_PARAMETERS) {
    const int size = channels * area;
    BLOCK_LOOP(row, count) {
        float* move = rows + row * size;
        const float* centre = clean + (i64)slot_of_row[row] * size;
        const bool probe = probes && probes[row];
        const float factor =
            probe ? 1.0f : fit_to_sphere(move, centre, dither, size, radius, first_aim);
        THREAD_LOOP(i, size) {
            const float value = place(move, centre, probe ? nullptr : dither, i, factor);
            move[i] = value;
            emit(value, row, i / area, i % area, FEED);
        }
    }
}
