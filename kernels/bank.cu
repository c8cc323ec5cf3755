// Products with each slot's bank of vectors. The definitions, with shapes, are in bank.py.

// One block an inner product. `out` starts as zeros.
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

// One plane a head of a slot.
extern "C" __global__ void bank_add(float* bank, const float* weights, const int* slots,
                                    const int* used, i64 planes, int heads, int vectors, int size) {
    PLANE_LOOP(plane, i, planes, size) {
        const unsigned which = plane / heads;
        float* own = bank + (i64)slots[which] * vectors * size + i;
        const float* shares = weights + (i64)plane * (vectors - heads);
        float sum = 0.0f;
        for (int v = heads; v < used[which]; ++v) sum += shares[v - heads] * own[(i64)v * size];
        own[(i64)(plane % heads) * size] += sum;
    }
}
