// The steps of a search that learns from one yes or no per row. The definitions are in votes.py.

#define MOST_VOTES 16

__device__ float extreme(float value, int corners, float factor) {
    return (corners ? (float)((value > 0.0f) - (value < 0.0f)) : value) * factor;
}

// Every thread of the block must call this.
__device__ float factor_for(const float* row, int corners, float length, int size) {
    if (corners) return length;
    float squares = 0.0f;
    THREAD_LOOP(i, size) squares += row[i] * row[i];
    return length / sqrtf(block_reduce(squares, Sum()) / size + 1e-30f);
}

// Each row has one block. `levelled`, `downhill` and `clean` may all be null.
extern "C" __global__ void set_lengths(float* out, const float* lengths, const bool* levelled,
                                       const float* downhill, const float* clean, const int* slots,
                                       const int* populations, int corners, i64 rows, int size) {
    BLOCK_LOOP(row, rows) {
        float* own = out + row * size;
        float factor = factor_for(own, corners, lengths[row], size);
        if (levelled && levelled[row]) {
            const float* direction = downhill + (i64)populations[row] * size;
            const float* centre = clean + (i64)slots[row] * size;
            const float straight = factor_for(direction, corners, lengths[row], size);
            float best = 0.0f, ours = 0.0f;
            THREAD_LOOP(i, size) {
                const float ideal = extreme(direction[i], corners, straight);
                const float move = extreme(own[i], corners, factor);
                best += (clamp(ideal + centre[i], 0.0f, 1.0f) - centre[i]) * direction[i];
                ours += (clamp(move + centre[i], 0.0f, 1.0f) - centre[i]) * direction[i];
            }
            best = block_reduce(best, Sum());
            factor *= clamp(best / (block_reduce(ours, Sum()) + 1e-20f), 0.6f, 1.7f);
        }
        THREAD_LOOP(i, size) own[i] = extreme(own[i], corners, factor);
    }
}

// Each population has one block.
extern "C" __global__ void count_votes(float* filters, const float* moves, const float* variances,
                                       const float* weights, const float* settings,
                                       const int* slots, const int* starts, const int* sizes,
                                       i64 count, int vectors, int size) {
    BLOCK_LOOP(population, count) {
        float* slope = filters + (i64)slots[population] * vectors * size;
        float *unknown = slope + size, *centre = slope + 2 * size, effects[MOST_VOTES];
        const float* own = moves + (i64)starts[population] * size;
        const float* shares = weights + (i64)starts[population] * 3;
        const float place = settings[2 * population], fade = settings[2 * population + 1];
        const auto variance_of = [=](int i) {
            return (variances[i] + place * (variances[size + i] - variances[i])) * unknown[i];
        };
        for (int row = 0; row < sizes[population]; ++row) {
            float sum = 0.0f;
            THREAD_LOOP(i, size) {
                const float move = own[(i64)row * size + i] - centre[i];
                sum += move * move * variance_of(i);
            }
            effects[row] = block_reduce(sum, Sum()) + 1e-12f;
        }
        THREAD_LOOP(i, size) {
            float step = 0.0f, explained = 0.0f, pull = 0.0f;
            for (int row = 0; row < sizes[population]; ++row) {
                const float move = own[(i64)row * size + i] - centre[i];
                step += shares[3 * row] / sqrtf(effects[row]) * move;
                explained += shares[3 * row + 1] / effects[row] * move * move;
                pull += shares[3 * row + 2] * move;
            }
            const float variance = variance_of(i);
            slope[i] = slope[i] * (1.0f - fade) + step * variance;
            unknown[i] += (1.0f - unknown[i]) * (2.0f * fade);
            unknown[i] /= 1.0f + explained * variance;
            centre[i] += pull;
        }
    }
}
