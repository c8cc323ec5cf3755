// Windows of the noise table. The definition is in noise.py.

extern "C" __global__ void read_noise(float* out, const float* table, const int* offsets, i64 rows,
                                      int length) {
    PLANE_LOOP(row, i, rows, length) out[(i64)row * length + i] = table[offsets[row] + i];
}
