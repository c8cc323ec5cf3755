// Projection, rounding and preprocessing. The definitions, with shapes, are in project.py
// and sphere.py.

#define LEVELS 255.0f
#define TRIES 40
#define AIM 0.98f
#define ENOUGH 0.951f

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
extern "C" __global__ void project_linf(float* rows, const float* clean, const int* slot_of_row,
                                       const bool* probes, float radius, int grid, i64 planes,
                                       FEED_PARAMETERS) {
    PLANE_LOOP(plane, pixel, planes, area) {
        const unsigned row = plane / channels, channel = plane % channels;
        const i64 at = (i64)plane * area + pixel;
        const bool probe = probes && probes[row];
        float value = probe ? rows[at] : clamp(rows[at], -radius, radius);
        value += clean[((i64)slot_of_row[row] * channels + channel) * area + pixel];
        value = clamp(value, 0.0f, 1.0f);
        if (grid && !probe) value = rintf(value * LEVELS) / LEVELS;
        rows[at] = value;
        emit(value, row, channel, pixel, FEED);
    }
}

// In levels if there is a dither, as `scale` then is.
__device__ inline float place(const float* move, const float* centre, const float* dither, int i,
                              float scale) {
    if (!dither) return clamp(move[i] * scale + centre[i], 0.0f, 1.0f);
    return clamp(rintf(move[i] * scale + centre[i] * LEVELS + dither[i]), 0.0f, LEVELS);
}

// The last scale tried that kept the row inside the ball, or 0. All threads take the same branches.
__device__ float fit_to_sphere(const float* move, const float* centre, const float* dither,
                               int size, float radius, float first_aim) {
    const float unit = dither ? LEVELS : 1.0f, limit = (radius * unit) * (radius * unit);
    float squares = 0.0f;
    THREAD_LOOP(i, size) squares += move[i] * move[i];
    const float asked = sqrtf(block_reduce(squares, Sum()));
    const float enough = asked >= radius ? ENOUGH * limit : 0.0f;
    float scale = unit * fminf(1.0f, first_aim / fmaxf(asked, radius / 2.0f));
    float inner = 0.0f, inner_length = 0.0f, outer = 0.0f, outer_length = 0.0f;
    for (int attempt = 1; attempt <= TRIES; ++attempt) {
        squares = 0.0f;
        THREAD_LOOP(i, size) {
            const float offset = place(move, centre, dither, i, scale) - centre[i] * unit;
            squares += offset * offset;
        }
        const float length = block_reduce(squares, Sum());
        if (length <= limit) {
            inner = scale, inner_length = length;
            if (length >= enough) break;
        } else {
            outer = scale, outer_length = length;
        }
        if (inner > 0.0f && outer > 0.0f) {
            const float share = (AIM * limit - inner_length) / (outer_length - inner_length);
            scale = inner + (outer - inner) * (attempt < 8 ? clamp(share, 0.05f, 0.95f) : 0.5f);
        } else if (attempt < 4) {
            scale *= sqrtf(AIM * limit / fmaxf(length, limit / 2.0f));
        } else {
            scale *= length <= limit ? 2.0f : 0.5f;
        }
    }
    return inner;
}

// One block a row. `dither` is null off the 8-bit grid; `probes` may be null.
extern "C" __global__ void project_l2(float* rows, const float* clean, const float* dither,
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
            float value = place(move, centre, probe ? nullptr : dither, i, factor);
            if (dither && !probe) value /= LEVELS;
            move[i] = value;
            emit(value, row, i / area, i % area, FEED);
        }
    }
}
