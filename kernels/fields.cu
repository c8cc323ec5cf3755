// The two fields of the guided search. The definitions, with shapes, are in fields.py.
// A block holds one plane at a time in shared memory, so a whole transform is one launch.

#define MAX_AREA 4096

// The second field has `tall` by `wide` coefficients. For each field in turn, `factors` holds the
// left and right matrices of its transform, and then those of the transposed transform.
#define FIELD_PARAMETERS \
    const float *mixer, const float *factors, int channels, int height, int width, int tall, int wide
#define SECOND_FACTORS (factors + 2 * (height * height + width * width))

// out (rows, columns) = left (rows, h) @ in (h, w) @ right (w, columns), where `right` follows
// `left` in memory. `out` may be `in`.
__device__ void transform(float* out, const float* in, const float* left, int h, int w, int rows,
                          int columns) {
    __shared__ float product[MAX_AREA];
    const float* right = left + rows * h;
    __syncthreads();
    THREAD_LOOP(i, h * columns) {
        const float *a = in + i / columns * w, *b = right + i % columns;
        float sum = 0.0f;
        for (int k = 0; k < w; ++k) sum += a[k] * b[k * columns];
        product[i] = sum;
    }
    __syncthreads();
    THREAD_LOOP(i, rows * columns) {
        const float *a = left + i / columns * h, *b = product + i % columns;
        float sum = 0.0f;
        for (int k = 0; k < h; ++k) sum += a[k] * b[k * columns];
        out[i] = sum;
    }
    __syncthreads();
}

// The transposed transform of a field with `h` by `w` coefficients.
__device__ inline void to_pixels(float* out, const float* in, const float* factors, int h, int w,
                                 int height, int width) {
    transform(out, in, factors + h * height + w * width, h, w, height, width);
}

__device__ inline float root_mean_square(float squares, int size) {
    return sqrtf(block_reduce(squares, Sum()) / (float)size + 1e-30f);
}

// Each colour axis of each row has one block.
extern "C" __global__ void coefficients(float* out, const float* sent, const float* best,
                                        const float* contrast, const int* slots, float scale,
                                        i64 planes, FIELD_PARAMETERS) {
    __shared__ float plane[MAX_AREA];
    const int area = height * width, size = channels * (area + tall * wide);
    BLOCK_LOOP(index, planes) {
        const i64 row = index / channels, slot = slots[row];
        const int axis = index % channels;
        THREAD_LOOP(i, area) {
            float sum = 0.0f;
            for (int c = 0; c < channels; ++c) {
                const float move =
                    sent[(row * channels + c) * area + i] - best[(slot * channels + c) * area + i];
                sum += mixer[axis * channels + c] * move;
            }
            plane[i] = sum * scale;
        }
        float *first = out + row * size, *second = first + channels * area;
        transform(first + axis * area, plane, factors, height, width, height, width);
        THREAD_LOOP(i, area) plane[i] *= contrast[slot * area + i];
        transform(second + axis * tall * wide, plane, SECOND_FACTORS, height, width, tall, wide);
    }
}

// Fill `plane` with one channel of one field of the weighted slopes, which lie `size` apart.
__device__ void weigh_slopes(float* plane, const float* field, const float* weights,
                             const float* mixer, int channel, int channels, int area, int size) {
    THREAD_LOOP(i, area) {
        float sum = 0.0f;
        for (int gap = 0; gap < GAPS; ++gap) {
            for (int axis = 0; axis < channels && weights[gap] != 0.0f; ++axis) {
                const float share = weights[gap] * mixer[axis * channels + channel];
                sum += share * field[(i64)gap * size + axis * area + i];
            }
        }
        plane[i] = sum;
    }
}

// Each slot has one block.
extern "C" __global__ void means(float* out, const float* bank, const float* attention,
                                 const float* clean, const float* best, const float* contrast,
                                 const int* slots, float length, float pull, int vectors, i64 count,
                                 FIELD_PARAMETERS) {
    __shared__ float plane[MAX_AREA];
    const int area = height * width, values = channels * area;
    const int size = values + channels * tall * wide;
    BLOCK_LOOP(index, count) {
        const i64 slot = slots[index];
        const float *slopes = bank + slot * vectors * size, *weights = attention + index * GAPS;
        float *mean = out + index * values, squares = 0.0f;
        for (int c = 0; c < channels; ++c) {
            weigh_slopes(plane, slopes, weights, mixer, c, channels, area, size);
            to_pixels(mean + c * area, plane, factors, height, width, height, width);
            weigh_slopes(plane, slopes + values, weights, mixer, c, channels, tall * wide, size);
            to_pixels(plane, plane, SECOND_FACTORS, tall, wide, height, width);
            THREAD_LOOP(i, area) {
                const float value = mean[c * area + i] += plane[i] * contrast[slot * area + i];
                squares += value * value;
            }
        }
        const float factor = length / root_mean_square(squares, values);
        THREAD_LOOP(i, values) {
            mean[i] = mean[i] * factor + (best[slot * values + i] - clean[slot * values + i]) * pull;
        }
    }
}

// Each row has one block.
extern "C" __global__ void sample_textures(float* out, const float* means, const float* contrast,
                                           const float* table, const int* offsets,
                                           const float* spectra, const int* bands, const float* hues,
                                           const int* slots, const int* populations, int last_band,
                                           i64 rows, FIELD_PARAMETERS) {
    __shared__ float plane[MAX_AREA];
    const int area = height * width;
    BLOCK_LOOP(row, rows) {
        THREAD_LOOP(i, area) plane[i] = table[offsets[row] + i] * spectra[bands[row] * area + i];
        to_pixels(plane, plane, factors, height, width, height, width);
        float squares = 0.0f;
        THREAD_LOOP(i, area) {
            if (bands[row] == last_band) plane[i] *= contrast[(i64)slots[row] * area + i];
            squares += plane[i] * plane[i];
        }
        const float length = root_mean_square(squares, area);
        for (int c = 0; c < channels; ++c) {
            const float* mean = means + ((i64)populations[row] * channels + c) * area;
            const float hue = hues[row * channels + c] / length;
            THREAD_LOOP(i, area) out[(row * channels + c) * area + i] = plane[i] * hue + mean[i];
        }
    }
}
