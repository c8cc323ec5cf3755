// Each slot's bank of vectors. The definitions, with shapes, are in bank.py.

#define MEMORY 16
#define VECTORS (GAPS + MEMORY)

extern "C" __global__ void bank_store(float* bank, float* gains, const float* moves,
                                      const float* variances, const int* slots, const int* places,
                                      const int* stages, i64 rows, int size) {
    PLANE_LOOP(row, i, rows, size) {
        const float gain = variances[(i64)stages[row] * size + i] * moves[(i64)row * size + i];
        gains[(i64)row * size + i] = gain;
        bank[((i64)slots[row] * VECTORS + GAPS + places[row]) * size + i] = gain;
    }
}

// Each inner product has one block.
extern "C" __global__ void bank_dots(float* out, const float* bank, const float* rows,
                                     const int* slot_of_row, const int* used_of_row, i64 products,
                                     int vectors, int size) {
    BLOCK_LOOP(product, products) {
        const i64 row = product / vectors;
        const int vector = product % vectors;
        const float* own = bank + ((i64)slot_of_row[row] * vectors + vector) * size;
        float sum = 0.0f;
        if (vector < used_of_row[row]) THREAD_LOOP(i, size) sum += own[i] * rows[row * size + i];
        sum = block_reduce(sum, Sum());
        if (threadIdx.x == 0) out[product] = sum;
    }
}

// Reduce [matrix | right-hand sides] by Gauss-Jordan elimination with partial pivoting. Unknown k
// is then the right-hand side of row pivots[k] over that row's entry k.
__device__ void eliminate(float (*system)[VECTORS], int* pivots) {
    for (unsigned k = 0, taken = 0; k < MEMORY; ++k) {
        __syncthreads();
        int pivot = -1;
        for (int row = 0; row < MEMORY; ++row) {
            if (taken >> row & 1) continue;
            if (pivot < 0 || fabsf(system[row][k]) > fabsf(system[pivot][k])) pivot = row;
        }
        taken |= 1u << pivot;
        if (threadIdx.x == 0) pivots[k] = pivot;
        THREAD_LOOP(i, MEMORY * VECTORS) {  // which writes neither column k nor the pivot's row
            const int row = i / VECTORS, column = i % VECTORS;
            if (row != pivot && column > (int)k) {
                system[row][column] -= system[row][k] / system[pivot][k] * system[pivot][column];
            }
        }
    }
    __syncthreads();
}

// Each population has one block. The nugget conditions the system well enough for float32.
// `columns` is null if no population is changing.
extern "C" __global__ void bank_weights(float* weights, float* surprises, float* grams,
                                        const float* dots, const float* columns, const float* gaps,
                                        const float* best_gaps, const int* slots, const int* starts,
                                        const int* sizes, const int* places, const bool* changing,
                                        float nugget, i64 count) {
    __shared__ float system[MEMORY][VECTORS];
    __shared__ int pivots[MEMORY];
    BLOCK_LOOP(population, count) {
        const i64 slot = slots[population], first = starts[population];
        float* gram = grams + slot * MEMORY * MEMORY;
        THREAD_LOOP(i, sizes[population] * MEMORY) {
            const i64 row = first + i / MEMORY;
            gram[places[row] * MEMORY + i % MEMORY] = dots[row * VECTORS + GAPS + i % MEMORY];
        }
        __syncthreads();
        THREAD_LOOP(i, sizes[population] * MEMORY) {
            const i64 row = first + i / MEMORY, k = i % MEMORY;
            gram[k * MEMORY + places[row]] =
                changing[population] ? columns[row * MEMORY + k] : dots[row * VECTORS + GAPS + k];
        }
        __syncthreads();
        THREAD_LOOP(i, MEMORY * VECTORS) {
            const int row = i / VECTORS, column = i % VECTORS;
            const float entry = column < MEMORY ? gram[row * MEMORY + column] : 0.0f;
            system[row][column] = row == column ? entry + (nugget * entry + 1e-3f) : entry;
        }
        __syncthreads();
        THREAD_LOOP(i, sizes[population] * GAPS) {
            const i64 row = first + i / GAPS, gap = i % GAPS;
            const float change = gaps[row * GAPS + gap] - best_gaps[slot * GAPS + gap];
            surprises[row * GAPS + gap] = change - dots[row * VECTORS + gap];
            system[places[row]][MEMORY + gap] = surprises[row * GAPS + gap];
        }
        eliminate(system, pivots);
        THREAD_LOOP(i, GAPS * MEMORY) {
            const float* row = system[pivots[i % MEMORY]];
            weights[population * GAPS * MEMORY + i] = row[MEMORY + i / MEMORY] / row[i % MEMORY];
        }
    }
}

// A thread reads one value of each vector once, for all the slopes.
extern "C" __global__ void bank_add(float* bank, const float* weights, const int* slots,
                                    const int* used, const float* fades, i64 count, int size) {
    PLANE_LOOP(which, i, count, size) {
        float* own = bank + (i64)slots[which] * VECTORS * size + i;
        const float* shares = weights + (i64)which * GAPS * MEMORY;
        float sums[GAPS] = {};
        for (int k = 0; k < used[which] - GAPS; ++k) {
            const float value = own[(i64)(GAPS + k) * size];
            for (int gap = 0; gap < GAPS; ++gap) sums[gap] += shares[gap * MEMORY + k] * value;
        }
        for (int gap = 0; gap < GAPS; ++gap) {
            own[(i64)gap * size] = (own[(i64)gap * size] + sums[gap]) * fades[which];
        }
    }
}

// Each slope of each slot is one plane.
extern "C" __global__ void bank_catch_up(float* bank, const float* table, const float* signs,
                                         const int* slots, const int* stages, float scale,
                                         i64 planes, int classes, int values, int size) {
    PLANE_LOOP(plane, i, planes, values) {
        const unsigned which = plane / GAPS;
        const i64 old = stages[2 * which], now = stages[2 * which + 1];
        float sum = 0.0f;
        for (int k = 0; k < classes; ++k) {
            const float sign = signs[(i64)plane * classes + k];
            if (sign == 0.0f) continue;
            const float known = old < 0 ? 0.0f : table[(old * classes + k) * values + i];
            sum += sign * ((table[(now * classes + k) * values + i] - known) * scale);
        }
        bank[((i64)slots[which] * VECTORS + plane % GAPS) * size + i] += sum;
    }
}
